//! TenantControlPlanes on a cluster that runs no pods. `pods/hosted.rs` has the tests whose pods run.

mod admission;
mod certificates;
pub mod cluster_api;
mod exposure;
mod inside;
mod joining;
mod objects;
mod sleep;
pub mod tenant;
