//! The interface between the chain and the layers that are written in Rust: bundled, native and inferred.
//!
//! Such rules are synchronous and pure: no clock, no I/O, no panic on any JSON.

use navarch_api::binding::{AggregatedStatusItem, Component, ReplicaRequirements};
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use crate::{Cause, Operation};

/// How many identical pods an object asks for, and what each needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicas {
    pub count: i32,
    pub requirements: Option<ReplicaRequirements>,
}

/// The rules of one kind. The chain calls a method only if `has` is true of its operation.
pub(crate) trait Rules: Send + Sync {
    fn has(&self, operation: Operation) -> bool;

    fn replicas(&self, object: &Value) -> Result<Replicas, Cause>;

    fn components(&self, object: &Value) -> Result<Vec<Component>, Cause>;

    /// Edits `object`, a copy of the template.
    fn revise_replicas(&self, object: &mut Value, replicas: i32) -> Result<(), Cause>;

    /// Edits `desired`, a copy of the manifest.
    fn retain(&self, desired: &mut Value, observed: &Value) -> Result<(), Cause>;

    /// `None` means that there is nothing to report.
    fn status(&self, observed: &Value) -> Result<Option<Value>, Cause>;

    /// Edits the status of `template`, a copy. `items` has one entry per target cluster, reported or not.
    /// Running it again on its own result must change nothing.
    fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Result<(), Cause>;

    fn health(&self, observed: &Value) -> Result<bool, Cause>;

    /// In any order, repeats allowed: the chain validates, sorts and removes repeats.
    fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Cause>;
}
