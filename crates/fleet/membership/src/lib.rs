//! Joins clusters to a hub, and takes them out again.
//!
//! Every operation compares before it writes, and can be run again after an interruption at any point.

pub mod account_token;
mod address;
pub mod follow;
pub mod grant;
mod join;
pub mod join_secret;
pub mod maintenance;
mod member;
pub mod objects;
pub mod pull;
pub mod services;
mod stored_kubeconfig;
mod unjoin;
pub mod works;

pub use crate::address::address;
pub use crate::join::{JoinOptions, Joined, decode_cluster, join, token_shortfall};
pub use crate::member::Member;
pub use crate::unjoin::{UnjoinOptions, Unjoined, unjoin};

/// A request that no retry can satisfy. Callers tell it from a failed job by downcasting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRequest(pub String);

/// The right on the hub to reach a cluster through its proxy. The cluster's name is the object's.
pub fn proxy_use(verb: &str) -> navarch_runtime::Action<'_> {
    let navarch_api::kinds::Kind { group, plural: resource, .. } = navarch_api::kinds::CLUSTER;
    navarch_runtime::Action { verb, group, resource, subresource: "proxy", namespace: "" }
}
