//! The little that capacity needs to know of a member's nodes and pods.
//!
//! Both deserialize straight from the object's JSON and skip the rest of it. Two values are equal unless the
//! summary could differ, so heartbeats and most pod updates compare equal.

use std::sync::Arc;

use navarch_api::cluster::NodeCapacity;
use navarch_api::pod_requests::PodSpec;
use navarch_api::taint::{Taint, TaintEffect};
use navarch_api::{Labels, ResourceList, Time, condition};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::resources::Resources;
use super::unschedulable::Stuck;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Node")]
pub struct NodeFacts {
    pub(super) name: String,
    pub(super) traits: Arc<Traits>,
    pub(super) allocatable: Resources,
    pub(super) ready: bool,
    pub(super) cordoned: bool,
}

/// What the nodes of one pool have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    pub(super) labels: Labels,
    pub(super) taints: Vec<Taint>,
}

impl NodeFacts {
    /// A malformed node reads as one that is not ready.
    pub fn of(node: &Value) -> Self {
        Self::deserialize(node).unwrap_or_default()
    }

    /// Drops this node's copy of its labels and taints if one of `others` has the same.
    pub fn share_labels<'a>(&mut self, others: impl IntoIterator<Item = &'a Self>) {
        if let Some(twin) = others.into_iter().find(|other| other.traits == self.traits) {
            self.traits = twin.traits.clone();
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Pod")]
pub struct PodFacts {
    /// Empty while the pod waits for one.
    pub(super) node: Box<str>,
    /// Nothing once the pod has finished.
    pub(super) requests: Resources,
    pub(super) stuck: Option<Box<Stuck>>,
}

impl PodFacts {
    /// A malformed pod reads as one that takes nothing.
    pub fn of(pod: &Value) -> Self {
        Self::deserialize(pod).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: NodeMetadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeMetadata {
    name: String,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: ResourceList,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    last_transition_time: Option<Time>,
}

impl From<Node> for NodeFacts {
    fn from(Node { mut metadata, spec, status }: Node) -> Self {
        metadata.labels.remove(NodeCapacity::HOSTNAME_LABEL);
        let repelling = spec.taints.into_iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        let mut taints: Vec<_> = repelling.map(|taint| Taint { time_added: None, ..taint }).collect();
        taints.sort();
        Self {
            name: metadata.name,
            traits: Arc::new(Traits { labels: metadata.labels, taints }),
            allocatable: Resources::of(&status.allocatable),
            ready: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == condition::TRUE),
            cordoned: spec.unschedulable,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: PodMetadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMetadata {
    namespace: String,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

impl From<Pod> for PodFacts {
    fn from(Pod { metadata, mut spec, status }: Pod) -> Self {
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return Self::default();
        }
        let node = spec.node_name.take().unwrap_or_default();
        Self { requests: Resources::of_pod(&spec.requests()), node, stuck: stuck(metadata, &status).map(Box::new) }
    }
}

fn stuck(metadata: PodMetadata, status: &PodStatus) -> Option<Stuck> {
    let waiting = status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.reason == "Unschedulable")?;
    let is_stuck = waiting.status == condition::FALSE && metadata.deletion_timestamp.is_none();
    let owner = metadata.owner_references.iter().find(|owner| is_stuck && owner.kind == "ReplicaSet")?;
    // A Deployment names its ReplicaSets after itself and a hash.
    let deployment = owner.name.rsplit_once('-')?.0.to_owned();
    Some(Stuck { namespace: metadata.namespace, deployment, since: waiting.last_transition_time? })
}
