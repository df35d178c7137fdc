//! Who a client is, and what is known of its stream.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{Features, Tags, Workload};

/// Decides who may connect, and hears what becomes of them.
pub trait Authenticator: Send + Sync + 'static {
    /// Asked once for each stream, after the catalog is complete.
    fn identify<'a>(
        &'a self,
        credential: &'a ClientCredential,
        node: &'a Node,
    ) -> BoxFuture<'a, Result<Identity, Refusal>>;

    /// What a client is that serves at `listening` and connects from `peer`. Must not block.
    fn workload(&self, _client: &Identity, _peer: IpAddr, _listening: SocketAddr) -> Workload {
        Workload::default()
    }

    /// Must not block. An acknowledgement is no event: read those from [`Server::clients`](crate::Server::clients).
    fn observe(&self, event: Event, client: &Client);
}

/// What a stream offers as evidence of who opened it. It has no `Debug`, as it may hold a secret.
#[derive(Clone)]
pub enum ClientCredential {
    /// It came without TLS to a listener on loopback.
    Loopback,
    /// The client's certificates, its own first. It holds the key, but the chain is not yet verified.
    Certificate(Arc<[CertificateDer<'static>]>),
    /// A bearer token that came over TLS, not yet verified.
    Token(String),
}

/// What a client says of itself. Nothing vouches for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub id: String,
    pub zone: String,
    /// The text, numbers and booleans of `node.metadata`.
    pub metadata: Tags,
    /// The library and its version.
    pub user_agent: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// For people, and for the authenticator's own use.
    pub name: String,
    /// The only Mesh that the client sees.
    pub mesh: String,
    /// Whose policies protect it, if it is a server. Empty if that is not known.
    pub namespace: String,
    /// The zone whose endpoints it prefers.
    pub zone: String,
    /// What rules know of the consumer. `host` defaults to the connection's address, and `application` to
    /// `app.kubernetes.io/name`, then `app`.
    pub parameters: Tags,
    /// After this long the connection is closed, so that the client proves itself anew.
    pub valid_for: Option<Duration>,
    /// The server fills this in, from what the client declares.
    pub features: Features,
}

/// The text is sent to the client.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Unauthenticated(String),
    Forbidden(String),
    /// The credential cannot be checked just now.
    Unavailable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Connected,
    Rejected,
    Disconnected,
}

/// One stream. A process may have several: some libraries open one for each target.
#[derive(Clone, Debug)]
pub struct Client {
    /// Unique within this process.
    pub id: u64,
    pub identity: Arc<Identity>,
    pub node_id: String,
    pub user_agent: String,
    pub address: SocketAddr,
    pub connected: Timestamp,
    /// When a response was last sent or answered.
    pub updated: Timestamp,
    /// The tags of the services that it has asked for.
    pub services: Vec<String>,
    pub(crate) counts: [Counts; 4],
    pub last_rejection: Option<Rejection>,
}

impl Client {
    pub fn counts(&self, of: ResourceType) -> Counts {
        self.counts[of as usize]
    }

    pub fn total(&self) -> Counts {
        let sum = |count: fn(&Counts) -> u64| self.counts.iter().map(count).sum();
        Counts { sent: sum(|of| of.sent), acknowledged: sum(|of| of.acknowledged), rejected: sum(|of| of.rejected) }
    }
}

/// Of responses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sent: u64,
    pub acknowledged: u64,
    pub rejected: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub resource_type: ResourceType,
    pub time: Timestamp,
    /// The client's words, cut to a length that is fit for an object's status.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceType {
    Listener,
    Route,
    Cluster,
    Endpoint,
}

impl ResourceType {
    pub const ALL: [Self; 4] = [Self::Listener, Self::Route, Self::Cluster, Self::Endpoint];

    /// The name of its discovery service.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Listener => "lds",
            Self::Route => "rds",
            Self::Cluster => "cds",
            Self::Endpoint => "eds",
        }
    }

    pub fn url(self) -> &'static str {
        match self {
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Route => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoint => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
        }
    }
}
