//! Tests of the built `navarch`, most of them against real etcd and Kubernetes processes. Start with [`harness`].

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod admission;
mod aggregated_status;
mod autoscalers;
mod availability;
mod boundary;
mod chart;
mod claims;
mod cluster_api;
mod command_line;
mod crds;
mod datastores;
mod dependencies;
mod docs;
mod doctor;
mod failover;
mod faults;
mod get;
mod grpc;
mod harness;
mod hosted;
mod init;
mod interpret_command;
mod interpreter;
mod join;
mod mesh;
mod operator;
mod ownership;
mod placement;
mod plan_files;
mod plan_live;
mod pods;
mod promote;
mod propagation;
mod proxy;
mod pull;
mod quota;
mod renewal;
mod rollouts;
mod safeguards;
mod simulated_nodes;
mod success_events;
mod up;
mod versions;
mod workload_status;
