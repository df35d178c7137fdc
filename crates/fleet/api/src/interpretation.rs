//! What the planner asks about a kind, and what the interpreter answers. With these, neither depends on the other.

use serde_json::Value;

use crate::binding::{Component, ReplicaRequirements};
use crate::config::DependentObjectReference;

/// A question about one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Shape(Division),
    Replicas,
    Dependencies,
    /// The pods that a member would run for this manifest.
    Pods,
    /// The object with this count of replicas written into it.
    ReviseReplicas(i32),
}

/// The answer to the [`Question`] of the same name.
#[derive(Clone, Debug)]
pub enum Answer {
    Shape(Shape),
    Replicas(i32),
    Dependencies(Vec<DependentObjectReference>),
    Pods(Vec<PodSet>),
    ReviseReplicas(Value),
    /// The kind has no rule for it.
    NoRule,
}

/// A rule failed. The message never holds the data of a Secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct RuleError(pub String);

/// Whether the workload's policy divides its replicas among clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Division {
    Divided,
    Other,
    /// Only a rule for replicas counts, as in Karmada with its default gates: no components, and no `scale` subresource.
    ByRuleOnly,
}

/// What a template runs. The default describes an object that runs nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// `None` if the kind has no replicas, which differs from being scaled to zero.
    pub replicas: Option<i32>,
    pub requirements: Option<ReplicaRequirements>,
    /// If there are any, they take the place of the other two.
    pub components: Vec<Component>,
}

/// Pods that are all alike.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub count: PodCount,
    pub requirements: ReplicaRequirements,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodCount {
    Exactly(i32),
    OnEachNode,
}
