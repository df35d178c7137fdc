//! Routing rules as xDS resources, and the server that hands them to gRPC clients.
//!
//! The caller tells a [`Catalog`] of endpoints and rules, and a [`Server`] answers clients from it. Nothing here knows
//! Kubernetes: who a client is, and what to do with news of it, is up to the caller's [`Authenticator`].

mod ads;
mod bootstrap;
mod catalog;
mod client;
mod endpoint;
mod memo;
pub mod rules;
mod translate;

pub use self::ads::{Handshake, Server};
pub use self::bootstrap::{Bootstrap, Credentials, TOKEN_VARIABLE};
pub use self::catalog::Catalog;
pub use self::client::{
    Authenticator, Client, ClientCredential, Counts, Event, Identity, Node, Refusal, Rejection, ResourceType,
};
pub use self::endpoint::{Endpoint, ServiceId, Tags};
