//! Real fleets for tests, and short, synchronous ways to use them.
//!
//! ```ignore
//! let test = shared().namespace("scale");
//! test.hub.apply(DEPLOYMENT_AND_POLICY);
//! test.hub.patch("deployment", "web", json!({"spec": {"replicas": 12}}));
//! test.member(3).wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 6);
//! ```
//!
//! Tests share three fleets, each started at its first use and purged when the test process ends, however it ends:
//!
//! - [`shared`] has three members with simulated nodes. Tests run on it side by side, each in a namespace of its own.
//! - [`bare`] has three members without nodes. One test has it at a time, so that test may kill or freeze processes
//!   and change Clusters. It must undo its changes to Clusters; processes are repaired for it.
//! - [`meshed`] is another such fleet, with the mesh on.
//!
//! To skip the start, name the folder of a running `navarch up` in `NAVARCH_TEST_FLEET`, or of a running
//! `navarch up --no-nodes` in `NAVARCH_TEST_BARE_FLEET` (with `--mesh`, in `NAVARCH_TEST_MESH_FLEET`). Its navarch
//! processes are replaced if they are of another build. `NAVARCH_TEST_SHARE_WORKS=always` has them store every Work that
//! they can in a SharedWork.

mod api;
mod backup_key;
mod command;
mod etcd;
mod fleet;
pub mod grpc;
mod http;
mod namespace;
mod objects;
mod port;
mod running;
mod setting;
mod usage;
mod wait;
mod works;

pub use api::{Api, block_on, condition};
pub use backup_key::BackupKey;
pub use command::{NAVARCH, Outcome, navarch, run};
pub use etcd::{ApiServers, Etcd, Snapshot};
pub use fleet::{Fleet, bare, meshed, shared, signal};
pub use http::http_get;
pub use namespace::Namespace;
pub use objects::{any_policy, config_map, deployment, deployment_with, grant, only, policy, yaml};
pub use port::free_port;
pub use running::Running;
pub use rustix::process::Signal;
pub use setting::setting;
pub use usage::{cpu_time, memory};
pub use wait::{eventually, eventually_eq};
