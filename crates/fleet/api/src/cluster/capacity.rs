//! How much room a cluster has: in total, by grade of node, and node by node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::taint::Taint;
use crate::{Labels, Quantity, ResourceList, is_default};

/// How many nodes a cluster has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    /// All nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total_num: i32,
    /// The nodes that are Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready_num: i32,
}

/// A cluster's resources, summed over nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSummary {
    /// What the nodes offer to pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocatable: ResourceList,
    /// What pods that wait for a node request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocating: ResourceList,
    /// What pods on nodes request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocated: ResourceList,
    /// How many nodes are in each grade of spec.resourceModels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocatable_modelings: Vec<AllocatableModeling>,
}

/// The number of nodes in one grade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllocatableModeling {
    /// The grade.
    #[serde(default)]
    pub grade: u32,
    /// The number of nodes.
    #[serde(default)]
    pub count: i64,
}

/// One grade of node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModel {
    /// Higher grades have more free.
    #[serde(default)]
    pub grade: u32,
    /// How much of each resource a node of this grade has free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ranges: Vec<ResourceModelRange>,
}

/// Bounds on the free amount of one resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModelRange {
    /// The resource, such as cpu or memory.
    pub name: String,
    /// The lower bound, which is included.
    #[serde(default)]
    pub min: Quantity,
    /// The upper bound, which is not.
    #[serde(default)]
    pub max: Quantity,
}

/// The free resources of each usable node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCapacity {
    /// The version of this format. A reader ignores one that it does not know.
    pub version: u32,
    /// The nodes, grouped by their labels and taints.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pools: Vec<NodePool>,
}

impl NodeCapacity {
    /// The format described here.
    pub const VERSION: u32 = 1;
    /// The label that pools leave out. Readers take a node's name for its value.
    pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
}

/// Nodes with equal taints, and equal labels but for the host name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePool {
    /// The labels that they share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The taints that they share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// The resources that each node's `free` lists, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
    /// The nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<NodeRoom>,
}

/// What one node has free.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRoom {
    /// The node's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Amounts in the order of the pool's `resources`: cpu in millicores, all others in whole units.
    #[serde(default, skip_serializing_if = "is_default")]
    pub free: Vec<i64>,
}

/// What a cluster's ResourceQuotas leave for new pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuotaRoom {
    /// The version of this format. A reader ignores one that it does not know.
    pub version: u32,
    /// For each namespace that has a quota, what is left of each resource that it limits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: BTreeMap<String, ResourceList>,
}

impl QuotaRoom {
    /// The format described here.
    pub const VERSION: u32 = 1;
}

/// A Deployment whose pods wait for a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unschedulable {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub deployment: String,
    /// How many of its pods wait.
    pub replicas: i32,
}
