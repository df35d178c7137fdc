//! Work: manifests for one member cluster, and what became of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::condition::Condition;
use crate::drift::Drift;
use crate::ending::{Ending, Sign};
use crate::keys::label;
use crate::object;
use crate::{is_default, kinds, names};

object! {
    /// Carries manifests to the member cluster in whose execution namespace it is.
    pub struct Work {
        /// What the member should have.
        pub spec: WorkSpec,
        /// What the member reports.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: WorkStatus,
    }
    kind = |_| &kinds::WORK;
}

impl Work {
    /// The cluster that this Work is for.
    pub fn cluster(&self) -> Option<&str> {
        names::cluster_of_namespace(self.namespace()?)
    }

    pub fn permanent_id(&self) -> Option<&str> {
        self.label(label::WORK_ID)
    }
}

/// What a member should have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkSpec {
    /// The objects to apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload: WorkloadTemplate,
    /// Stop creating and updating the objects. Status is still collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend_dispatching: bool,
    /// Leave the objects in the member when this Work is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
}

/// The objects of a Work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadTemplate {
    /// Whole Kubernetes objects.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub manifests: Vec<Value>,
}

/// What a member reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkStatus {
    /// Applied says whether the member accepted the objects, and Dispatching whether delivery is on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The state of each object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifest_statuses: Vec<ManifestStatus>,
    /// What an agent has measured for a FederatedHPA.
    #[serde(default, rename = "navarch.io/usage", skip_serializing_if = "is_default")]
    #[schemars(extend("type" = "object"))]
    pub usage: Option<Box<Value>>,
}

/// The state of one object in the member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestStatus {
    /// The object.
    pub identifier: ResourceIdentifier,
    /// The part of its status that is reported to the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("type" = "object"))]
    pub status: Option<Value>,
    /// Whether it works.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<ResourceHealth>,
    /// How it differs from its manifest, and its last repair.
    #[serde(default, rename = "navarch.io/drift", skip_serializing_if = "is_default")]
    pub drift: Option<Box<Drift>>,
}

/// Identifies an object of a Work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceIdentifier {
    /// Its position among the manifests, from 0.
    pub ordinal: i64,
    /// Its API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// Its API version, without the group.
    pub version: String,
    /// Its kind.
    pub kind: String,
    /// The plural name of its kind. May be empty.
    pub resource: String,
    /// Its namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// Whether an object works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ResourceHealth {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

impl ManifestStatus {
    pub fn ending(&self) -> Option<Ending> {
        let ResourceIdentifier { group, kind, .. } = &self.identifier;
        Sign::of(group, kind)?.read(self.status.as_ref()?)
    }
}

/// How an update of a workload that is not healthy stands. It is an entry of the status that a member reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    /// Whether as many pods are available as the workload's own strategy asks for meanwhile.
    pub serving: bool,
    /// Whether its controller has given up, or cannot create pods.
    pub stuck: bool,
}

impl Update {
    pub const KEY: &str = "navarch.io/update";

    pub fn of(status: Option<&Value>) -> Option<Self> {
        Self::deserialize(status?.get(Self::KEY)?).ok()
    }
}
