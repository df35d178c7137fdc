//! Pull mode: a member whose agent fetches its Works, so that the hub holds no credential of it.
//!
//! A bootstrap token buys one certificate request. The hub approves it only for a name that is free, and itself
//! creates the Cluster and the agent's rights.

pub mod bootstrap;
mod identity;

pub use self::identity::Identity;
