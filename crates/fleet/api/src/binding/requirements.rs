//! What a workload's replicas need from a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::selector::NodeSelector;
use crate::taint::Toleration;
use crate::{Labels, ResourceList, is_default};

/// What one replica needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRequirements {
    /// The nodes that it can run on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_claim: Option<NodeClaim>,
    /// The resources that it requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_request: ResourceList,
    /// The namespace whose quota it counts against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The priority class of its pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: String,
}

/// The nodes that a replica can run on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaim {
    /// The pod's required node affinity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard_node_affinity: Option<NodeSelector>,
    /// Labels that the node must have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: Labels,
    /// The node taints that the pod tolerates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
}

/// One pod template of a workload that has several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    /// Names the component, uniquely within the workload.
    #[serde(default)]
    #[schemars(!default, length(max = 32))]
    pub name: String,
    /// How many replicas it has.
    #[serde(default)]
    #[schemars(!default)]
    pub replicas: i32,
    /// What one of them needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica_requirements: Option<ComponentReplicaRequirements>,
}

/// What one replica of a component needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentReplicaRequirements {
    /// The nodes that it can run on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_claim: Option<NodeClaim>,
    /// The resources that it requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_request: ResourceList,
    /// The priority class of its pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: String,
}
