//! What any Kubernetes controller needs: a client, watch caches, queues, leader election, Events, health and metrics.
//!
//! This crate knows no kind of navarch's. Every remote call has a timeout, and every loop ends when its future is
//! dropped.

mod apply;
mod aside;
mod cache;
mod client;
mod connect;
mod discovery;
mod error;
mod events;
mod health;
mod lease;
mod queue;
mod resource;
mod watch;

pub use apply::{Ensured, covers, ensure};
pub use aside::aside;
pub use cache::Cache;
pub use client::{Client, FIELD_MANAGER, Patch, Precondition};
pub use connect::{ConnectError, TokenAccess, load_config};
pub use discovery::{Discovery, Served};
pub use error::Error;
pub use events::{Recorder, Subject};
pub use health::{Health, Pending};
pub use lease::Elector;
pub use queue::{Next, Queue};
pub use resource::{Key, Resource};
pub use watch::Scope;
