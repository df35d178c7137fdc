//! The hub's own objects, and joining clusters to it.
//!
//! Every operation compares before it writes, and can be run again after an interruption at any point.

pub mod hub;
mod join;
mod member;
mod objects;
mod unjoin;
mod wait;

pub use crate::join::{JoinOptions, Joined, join};
pub use crate::member::Member;
pub use crate::unjoin::{UnjoinOptions, Unjoined, unjoin};

/// A request that no retry can satisfy. Callers tell it from a failed job by downcasting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRequest(String);
