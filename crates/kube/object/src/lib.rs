//! Kubernetes objects without a server: how to name one, notice that it changed, and hold it in little memory.
//!
//! The pure crates and those that call API servers share these types, so neither has to depend on the other.

mod digest;
mod gvk;
mod outline;
mod packed;
mod reference;

pub use crate::digest::Digest;
pub use crate::gvk::{GroupKind, Gvk};
pub use crate::outline::{Manager, Outline};
pub use crate::packed::{Packed, Packer};
pub use crate::reference::{Key, ObjectRef, Subject};

/// The name under which every write is recorded in `managedFields`.
pub const FIELD_MANAGER: &str = "navarch";
