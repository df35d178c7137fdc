//! One description of a Kubernetes control plane.
//!
//! A [`Plane`] and the [`Etcd`] that stores its data say which [`Component`]s run, with which flags, and which keys,
//! certificates and kubeconfigs they read from a [`Bundle`]. Nothing here knows whether a component is a process or a
//! container, or whether a bundle is a folder or a Secret, and nothing here does I/O or reads a clock.
//!
//! Hubs and tenants both make their pods from [`objects`] and [`pods::Pod`].
//!
//! Each component has its own key and identity. A cluster, its front proxy and etcd each have their own authority.
//! The flags are those that Kubernetes 1.29 to 1.34 and etcd 3.4 to 3.6 have in common.

mod bundle;
mod component;
mod etcd;
pub mod identity;
mod kubeconfig;
pub mod objects;
mod plane;
pub mod pods;
mod role;
pub mod tenant;
pub mod trust;

pub use bundle::{AUTHORITY_LIFETIME, Bundle, Error, LEAF_LIFETIME};
pub use component::{Component, Program};
pub use etcd::Etcd;
pub use identity::{ADMIN_USER, Identity};
pub use kubeconfig::{Access, Naming, kubeconfig};
pub use plane::{Credentials, Plane, Replication};
pub use role::Role;
