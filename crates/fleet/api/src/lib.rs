//! Types, CRDs, defaults, validation, names and quantities. Nothing here does I/O or reads a clock.
//!
//! Each namespaced kind and its cluster-scoped twin share one struct ([`policy::Policy`], [`overrides::Override`],
//! [`binding::Binding`]): an object without a namespace is of the cluster-scoped kind.

mod abridge;
pub mod autoscaling;
pub mod binding;
pub mod cluster;
pub mod condition;
pub mod config;
pub mod crds;
pub mod defaults;
pub mod drift;
pub mod ending;
pub mod hold;
pub mod interpretation;
pub mod keys;
pub mod kinds;
pub mod mask;
pub mod members_only;
pub mod metrics;
pub mod names;
mod object;
pub mod observation;
pub mod overrides;
pub mod pod_requests;
pub mod policy;
pub mod quantity;
pub mod quota;
pub mod reach;
pub mod reaction;
pub mod rebalancer;
pub mod refusals;
pub mod removal;
pub mod rollout;
pub mod search;
pub mod selector;
pub mod service;
pub mod shared_work;
pub mod taint;
mod time;
pub mod tracking;
pub mod validate;
pub mod warnings;
pub mod work;

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
pub use navarch_object::{Digest, GroupKind, Gvk, Key, ObjectRef, Subject};

pub use crate::abridge::abridge;
pub use crate::crds::crds;
pub use crate::quantity::{Quantity, ResourceList};
pub use crate::time::Time;

/// Labels, annotations, or any other map of text.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Whether a field is left out of JSON, as Go's `omitempty` would.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads a choice that a chart has left as `""`, which to Karmada is the same as leaving it out.
pub fn blank_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + serde::de::DeserializeOwned,
{
    match serde::Deserialize::deserialize(deserializer)? {
        serde_json::Value::String(text) if text.is_empty() => Ok(T::default()),
        value => serde_json::from_value(value).map_err(serde::de::Error::custom),
    }
}

/// Property tests that try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
