//! Routing rules as xDS resources, and the server that hands them to gRPC clients.
//!
//! The caller tells a [`Catalog`] of endpoints and rules, and a [`Server`] answers clients from it. Nothing here knows
//! Kubernetes: who a client is, and what to do with news of it, is up to the caller's [`Authenticator`].
//!
//! Two small proxies stand beside the server: the [`ingress`] for calls from other zones, and the [`Relay`] for xDS.

mod ads;
pub mod authorization;
mod bootstrap;
mod catalog;
mod client;
mod endpoint;
pub mod ingress;
mod memo;
mod relay;
pub mod rules;
mod security;
mod translate;

pub use self::ads::{Handshake, Server};
pub use self::bootstrap::{Bootstrap, Certificates, Credentials, FLAGS, TOKEN_VARIABLE};
pub use self::catalog::Catalog;
pub use self::client::{
    Authenticator, Client, ClientCredential, Counts, Event, Identity, Node, Refusal, Rejection, ResourceType,
};
pub use self::endpoint::{Endpoint, ServiceId, Tags};
pub use self::relay::Relay;
pub use self::security::{Features, Library, MTLS_TAG, Mtls, Workload};
pub use self::translate::namespace_of;
