//! The settings that every program's pods share.

use navarch_api::{Labels, ResourceList, is_default};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::components::free_form;

/// How a program is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// The image, without its tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_repository: String,
    /// The image's tag, which `@sha256:...` may follow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_tag: String,
    /// Always, IfNotPresent or Never. The default is IfNotPresent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_pull_policy: String,
    /// How many pods to run. The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    /// Labels for the workload and its pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Annotations for the workload and its pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// What the container asks for and may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// The pods' PriorityClass. By default they have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: String,
    /// Make a PodDisruptionBudget with one of these limits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_disruption_budget_config: Option<Budget>,
    /// The taints of nodes that the pods put up with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    /// Which nodes and neighbours the pods seek or avoid, as in a Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "free_form")]
    pub affinity: Map<String, Value>,
}

/// What a container asks for and may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// What a node must set aside.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: ResourceList,
    /// The most that it may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: ResourceList,
    /// Accepted without effect: the pods have no resource claims.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims: Vec<Claim>,
}

/// A share in one of a pod's resource claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The claim's name in the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// One request of that claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: String,
}

/// How many pods a drain may stop at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// The number or percentage of pods that must stay.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "number_or_percentage")]
    pub min_available: Value,
    /// The number or percentage of pods that may be away.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "number_or_percentage")]
    pub max_unavailable: Value,
}

/// A taint that pods put up with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key, or nothing for every key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: String,
    /// Equal compares the value, and Exists does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// The taint's effect, or nothing for every effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effect: String,
    /// How long a pod stays on a node with a NoExecute taint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

/// Where a container sees a volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    /// The volume's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// The path in the container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mount_path: String,
    /// Forbid writing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// Whether that also holds for mounts below it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recursive_read_only: String,
    /// Mount only this path of the volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_path: String,
    /// The same, with environment variables expanded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_path_expr: String,
    /// Whether later mounts pass between the node and the container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mount_propagation: String,
}

fn number_or_percentage(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true})
}
