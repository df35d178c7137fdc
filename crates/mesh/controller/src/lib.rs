//! The service mesh on Kubernetes: Dataplanes and certificates, their admission, and their exchange between zones.
//!
//! A [`zone`] turns its pods into Dataplanes and serves them to gRPC clients. The hub, which is [`global`], has the
//! fleet deliver Meshes and rules, and gives each zone a place for its summaries. No zone needs the hub to serve.

pub mod admission;
mod announcement;
mod certificates;
mod convert;
mod crds;
pub mod files;
pub mod global;
mod keys;
mod kinds;
mod leader;
mod namespace;
mod rights;
mod spec;
mod summary;
pub mod survey;
pub mod zone;

pub use self::announcement::{Announcement, Server};
pub use self::certificates::root::Roots;
pub use self::convert::Conversion;
pub use self::crds::crds;
pub use self::leader::Leadership;
pub use self::rights::{rights, user_roles};

/// The namespace of ingress and egress pods, unless another is chosen.
pub const SYSTEM_NAMESPACE: &str = "dubbo-system";
