//! The objects that run in members, as a user of the hub may see them.
//!
//! Members are reached through the hub's Cluster proxy, so always with the caller's own rights. Nothing here prints.
//!
//! - [`cause`] says why an object's copies are not well.
//! - [`get`] reads any kind in many members at once.
//! - [`promote`] has the hub take over an object that already runs in one.
//! - [`prune`] removes what the hub has left in one, and is the only one that writes there.

pub mod cause;
mod clusters;
pub mod event;
pub mod fanout;
pub mod get;
pub mod promote;
pub mod prune;
pub mod survey;
mod workload;

/// An argument names something that cannot be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadArgument(pub String);
