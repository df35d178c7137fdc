//! Pull mode: a member whose agent fetches its Works, so that the hub holds no credential of it.
//!
//! A bootstrap token buys one certificate request. The hub approves it only for a name that is free, and itself
//! creates the Cluster and the agent's rights.
//!
//! - `token` and [`bootstrap`] prepare a hub; `discovery` lets a member trust it.
//! - `request` asks for a certificate, and [`csr`] is how the hub reads that request.
//! - `credential` keeps the certificate in the member, and `renewal` keeps it valid.
//! - [`authority`] takes an agent through a rotation of the hub's authority.
//! - [`replacement`] gives a cluster another agent while it stays a member.

pub mod authority;
pub mod bootstrap;
mod credential;
pub mod csr;
mod deployment;
mod discovery;
mod identity;
mod impersonator;
mod register;
mod renewal;
pub mod replacement;
pub mod request;
pub mod rights;
pub mod token;
mod unregister;

pub use self::credential::AgentCredential;
pub use self::deployment::AgentPods;
pub use self::discovery::{HubAddress, Pin, Trust};
pub use self::identity::Identity;
pub use self::impersonator::Impersonator;
pub use self::register::{RegisterOptions, register};
pub use self::renewal::Renewal;
pub use self::unregister::unregister;
