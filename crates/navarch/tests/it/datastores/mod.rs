//! DataStores, moves and backups, with real etcds. No tenant's pods run here; `pods/cluster.rs` has those.

mod backups;
pub mod etcd;
pub mod host;
mod moves;
mod shares;
mod tenancy;
