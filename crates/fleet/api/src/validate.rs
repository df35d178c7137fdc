//! The rules that an object must meet to be admitted. Apply [`crate::defaults`] first.
//!
//! Each function returns every fault, with its field, cause and fix. The schemas' own limits are checked too, so that
//! a file is judged as a hub would judge it.

mod autoscaling;
mod binding;
mod cluster;
mod config;
mod field;
mod overrides;
mod placement;
mod policy;
mod quota;
mod reaction;
mod service;
mod syntax;
#[cfg(test)]
mod tests;

pub use self::autoscaling::{cron_federated_hpa, federated_hpa};
pub use self::binding::binding;
pub use self::cluster::{cluster, cluster_name};
pub use self::config::{customization_among, webhook_configuration};
pub use self::field::Fault;
pub(crate) use self::field::Field;
pub use self::overrides::overrides;
pub(crate) use self::overrides::{overriders, pointer};
pub(crate) use self::placement::cluster_affinity;
pub(crate) use self::policy::resource_selectors;
pub use self::policy::{policy, policy_update};
pub use self::quota::quota;
pub use self::reaction::taint_policy;
pub use self::service::{service, service_update};
pub use self::syntax::{is_label_key, is_label_value};
