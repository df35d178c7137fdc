//! PropagationPolicy and ClusterPropagationPolicy: which objects go to members, and on what terms.

mod failover;
mod placement;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::failover::*;
pub use self::placement::*;
use crate::keys::{self, finalizer, label};
use crate::object;
use crate::selector::LabelSelector;
use crate::{is_default, kinds};

object! {
    /// Selects objects on the hub, and says which member clusters get them.
    pub struct Policy {
        /// What to propagate, and where.
        pub spec: PropagationSpec,
    }
    kind = |namespaced| if namespaced { &kinds::PROPAGATION_POLICY } else { &kinds::CLUSTER_PROPAGATION_POLICY };
}

impl Policy {
    /// The label that holds the permanent id, on this policy and on what it claims.
    pub fn id_label(&self) -> &'static str {
        match self.namespace() {
            _ if self.spec.is_of_service => label::SERVICE_ID,
            Some(_) => label::POLICY_ID,
            None => label::CLUSTER_POLICY_ID,
        }
    }

    pub fn permanent_id(&self) -> Option<&str> {
        self.label(self.id_label())
    }

    pub fn finalizer(&self) -> &'static str {
        if self.namespace().is_some() { finalizer::POLICY } else { finalizer::CLUSTER_POLICY }
    }
}

/// What to propagate, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PropagationSpec {
    /// The objects to propagate: those that match any entry.
    #[schemars(length(min = 1))]
    pub resource_selectors: Vec<ResourceSelector>,
    /// Has no effect. Use propagateDeps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub association: bool,
    /// Also propagate what each object needs, such as the ConfigMaps and Secrets that its pods mount.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagate_deps: bool,
    /// Which clusters get the objects, and how replicas are shared between them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Placement,
    /// Among policies that match an unclaimed object, the highest priority claims it.
    #[serde(default)]
    pub priority: i32,
    /// Always takes the named objects from policies of lower priority. Never leaves claims as they are.
    #[serde(default, deserialize_with = "crate::blank_as_default")]
    pub preemption: PreemptionBehavior,
    /// Override policies, of this policy's scope, that must exist before anything is delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependent_overrides: Vec<String>,
    /// The scheduler that places the objects. It cannot be changed later.
    #[serde(default = "default_scheduler")]
    pub scheduler_name: String,
    /// When and how to move a workload away from a cluster where it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover: Option<FailoverBehavior>,
    /// If a member already has such an object, Abort leaves it alone and Overwrite adopts it.
    #[serde(default, deserialize_with = "crate::blank_as_default")]
    pub conflict_resolution: ConflictResolution,
    /// Lazy holds a change of this policy back from each object until that object next changes.
    #[serde(default, deserialize_with = "crate::blank_as_default", skip_serializing_if = "is_default")]
    pub activation_preference: Option<ActivationPreference>,
    /// Pauses delivery to some or all clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspension: Option<Suspension>,
    /// Leave the copies in members when the object is deleted from the hub or placed elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
    /// Decides which workloads are placed first when several wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule_priority: Option<SchedulePriority>,
    /// Whether these are the terms of a MultiClusterService, whose metadata the policy has. No stored policy says so.
    #[serde(skip)]
    pub is_of_service: bool,
}

fn default_scheduler() -> String {
    keys::DEFAULT_SCHEDULER.into()
}

/// Selects objects of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSelector {
    /// The objects' apiVersion, such as apps/v1.
    #[serde(default)]
    #[schemars(!default)]
    pub api_version: String,
    /// The objects' kind, such as Deployment.
    #[serde(default)]
    #[schemars(!default)]
    pub kind: String,
    /// The objects' namespace. Empty means a namespaced policy's own, and any for a cluster-wide policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Selects one object by name. The label selector is then ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Selects objects by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
}

/// Whether a policy takes objects that another has claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PreemptionBehavior {
    Always,
    #[default]
    Never,
}

/// What to do about an object that a member had before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    #[default]
    Abort,
    Overwrite,
}

impl ConflictResolution {
    /// The spelling in [`keys::annotation::CONFLICT_RESOLUTION`].
    pub fn as_annotation(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Overwrite => "overwrite",
        }
    }

    pub fn from_annotation(value: &str) -> Option<Self> {
        [Self::Abort, Self::Overwrite].into_iter().find(|it| it.as_annotation() == value)
    }
}

/// When a change of policy reaches its objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ActivationPreference {
    #[default]
    Lazy,
}

/// Pauses delivery. Status is still collected, and deletion still goes ahead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suspension {
    /// Pause delivery to every cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatching: bool,
    /// Pause delivery to some clusters. Cannot be combined with dispatching.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatching_on_clusters: Option<SuspendClusters>,
}

/// The clusters to which delivery is paused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuspendClusters {
    /// Their names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
}

/// Refers to the priority with which workloads are placed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulePriority {
    /// Where the class is defined. KubePriorityClass means a PriorityClass on the hub.
    pub priority_class_source: PriorityClassSource,
    /// The name of the class.
    #[serde(default)]
    #[schemars(!default)]
    pub priority_class_name: String,
}

/// Where a priority class is defined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityClassSource {
    #[default]
    KubePriorityClass,
}
