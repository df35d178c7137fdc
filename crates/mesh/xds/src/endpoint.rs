//! The places that calls can go to.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceId {
    pub mesh: String,
    /// The value of `dubbo.io/service`.
    pub tag: String,
}

/// A ready inbound. Several may share an address, when it is a gateway's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// What rules know of the provider.
    pub tags: Arc<Tags>,
    /// If set, `address` is an [alias](crate::ingress::alias) that only this proxy understands.
    pub ingress: Option<SocketAddr>,
}
