//! Both ends of the connection through which the proxy reaches a Pull member.
//!
//! The agent upgrades a request to the hub's `clusters/NAME/attach`, and then serves HTTP/2 on it. For each request to the
//! member, `serve` opens a stream and speaks HTTP/1.1 inside, so watches and upgrades pass as on any other connection.
//!
//! The tunnel ends at whichever replica of `serve` the hub chose. The others borrow its streams by the same way in.

mod agent;
mod attach;
mod hub;
mod metric;
mod mux;
mod splice;

use navarch_api::cluster::Cluster;
use navarch_membership::pull::Identity;

pub use crate::agent::Dialer;
pub use crate::hub::{Peer, Tunnels};
pub use crate::splice::splice;

/// The agent that may open a tunnel for the cluster, if one is asked for.
pub fn agent_of(cluster: &Cluster) -> Option<Identity> {
    Identity::of(cluster).filter(|_| cluster.has_tunnel())
}
