//! A hub as pods in a host cluster. `init`, the operator and the chart all describe it with a [`Hub`].
//!
//! [`manifests`] renders a description, [`converge`] takes the host one pass towards it, and [`remove`] takes the hub
//! one pass towards being gone. Neither waits: each says what it would wait for, and is called again.
//!
//! The authorities and the encryption key stay wherever the data stays. Only a [`rotation`] replaces one, and a
//! [`backup`] holds them with the data. Those two take many passes, through a [`Waiter`].

pub mod backup;
mod beside;
mod cause;
mod converge;
mod credentials;
mod description;
mod encryption;
mod endpoint;
mod etcd;
mod host;
mod hosting;
mod hub_objects;
mod key_secret;
mod layout;
mod names;
mod part;
mod preflight;
mod record;
mod remove;
mod render;
pub mod rotation;
mod rotator;
mod stuck_pods;
#[cfg(test)]
mod tests;
mod validate;
mod versions;
mod waiter;

pub use beside::Beside;
pub use cause::rollout;
pub use converge::{Report, Waiting, converge};
pub use credentials::CONTEXT;
pub use description::{Certificates, ExternalEtcd, Hub, Images, SecretRef, Service, ServiceType};
pub use endpoint::Reach;
pub use etcd::replace::replace_etcd_members;
pub use host::{BUDGETS, CLAIMS, namespaced_kinds, rights};
pub use names::{HUB_LABEL, KUBECONFIG_KEY, Names};
pub use navarch_controlplane::pods::{Budget, Settings, Storage};
pub use part::{Part, account};
pub use record::stored;
pub use remove::{Data, removable, remove};
pub use render::{Step, manifests};
pub use rotator::rotate_certificates;
pub use waiter::Waiter;
