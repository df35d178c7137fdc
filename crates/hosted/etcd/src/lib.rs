//! One tenant's share of an etcd: its user, its keys, their copy and their backup. Also the cluster's members.
//!
//! This crate speaks the part of etcd's v3 API that versions 3.4 to 3.6 have in common, and knows no Kubernetes client.
//! Every operation can be run again after an interruption at any point. A tenant's keys begin with `/`; navarch's own
//! begin with `navarch/v1/`, where no tenant can reach them.

pub mod archive;
mod auth;
mod error;
mod etcd;
mod keys;
mod members;
mod proto;
mod revision;
mod share;
mod upload;
mod version;

pub use auth::Access;
pub use error::{Error, Taken};
pub use etcd::{Address, Dial, Etcd, Stream, Tls, direct};
pub use keys::{Entry, Lease, Reader, Writer};
pub use members::Member;
pub use revision::{RAISE_LIMIT, Raised};
pub use share::{Existing, Share, Sharing, check_name};
pub use upload::Upload;
pub use version::{FIXED_VERSIONS, Versions, enforces_roles, member_versions};
