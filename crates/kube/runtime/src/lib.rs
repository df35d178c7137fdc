//! What any Kubernetes controller needs: a client, watch caches, queues, leader election, Events, health and metrics,
//! and the plumbing of admission webhooks.
//!
//! This crate knows no kind of navarch's. Every remote call has a timeout, and every loop ends when its future is
//! dropped.

mod access;
pub mod admission;
mod apply;
mod aside;
mod cache;
mod client;
mod client_certificate;
mod compare;
mod connect;
mod controller;
mod crowd;
mod discovery;
mod error;
mod events;
mod fence;
pub mod finalizers;
mod health;
mod history;
pub mod kubeconfig;
mod lease;
pub mod lines;
mod listing;
mod manager;
mod metrics;
pub mod openshift;
mod queue;
mod resource;
mod scheduler;
pub mod serving;
mod stale_cache;
mod stall;
mod throttling;
pub mod tls;
mod together;
mod transport;
pub mod wait;
mod watch;

pub use access::{Action, User};
pub use apply::{Applier, Ensured, ensure};
pub use aside::aside;
pub use cache::Cache;
pub use client::{Client, METADATA_ONLY, PageMeta, Patch, Precondition};
pub use compare::{Comparison, covers};
pub use connect::{ConnectError, TokenAccess, config_for, context_cluster, load_config};
pub use controller::{Controller, drive, drive_several};
pub use crowd::Crowd;
pub use discovery::{Discovery, Served};
pub use error::Error;
pub use events::Recorder;
pub use health::{Health, Pending};
pub use lease::Timing;
pub use listing::Listing;
pub use manager::{Manager, Term};
pub use metrics::label_value;
pub use navarch_object::{FIELD_MANAGER, Key, ObjectRef, Subject};
pub use queue::{Next, Queue};
pub use resource::{Resource, escape};
pub use scheduler::{Class, Rank};
pub use stale_cache::STALE_CACHE;
pub use stall::stalled_watch;
pub use together::together;
pub use watch::Scope;
