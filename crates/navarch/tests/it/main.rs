//! Tests of the built `navarch`, most of them against real etcd and Kubernetes processes. Start with [`harness`].

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod aggregated_status;
mod harness;
mod interpret_command;
mod simulated_nodes;
mod up;
