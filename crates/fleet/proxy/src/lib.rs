//! The objects that run in members, as a user of the hub may see them.
//!
//! Members are reached through the hub's Cluster proxy, so always with the caller's own rights. Nothing here prints.
//!
//! - [`cause`] says why an object's copies are not well.
//! - [`get`] reads any kind in many members at once, and watches it. [`describe`] adds each object's Events.
//! - [`logs`] and [`exec`] reach a workload's pods.
//! - [`top`] reads what pods and nodes use.
//! - [`fanout`] chooses the clusters for all of these, and puts the question to each.
//! - [`promote`] has the hub take over an object that already runs in one.
//! - [`prune`] removes what the hub has left in one.

pub mod cause;
mod clusters;
pub mod describe;
pub mod event;
pub mod exec;
pub mod fanout;
pub mod get;
pub mod logs;
pub mod pods;
pub mod promote;
pub mod prune;
pub mod survey;
pub mod top;
mod watch;
mod workload;

/// An argument names something that cannot be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadArgument(pub String);
