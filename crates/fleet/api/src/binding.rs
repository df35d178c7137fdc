//! ResourceBinding and ClusterResourceBinding: where one template is placed, and how it fares there.

pub mod legacy;
mod reason;
mod requirements;
mod status;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::reason::*;
pub use self::requirements::*;
pub use self::status::*;
use crate::keys::{finalizer, label};
use crate::object;
use crate::policy::{ConflictResolution, FailoverBehavior, Placement, PurgeMode, SpreadFieldValue, SuspendClusters};
use crate::{Gvk, Key, Labels, ObjectRef, Subject, Time, is_default, kinds};

object! {
    /// Records which member clusters get one object of the hub, and how it fares in each.
    pub struct Binding {
        /// The object, its policy's terms, and the clusters chosen.
        pub spec: BindingSpec,
        /// What scheduling and the members report.
        #[serde(default, deserialize_with = "BindingStatus::expanded", skip_serializing_if = "is_default")]
        pub status: BindingStatus,
    }
    kind = |namespaced| if namespaced { &kinds::RESOURCE_BINDING } else { &kinds::CLUSTER_RESOURCE_BINDING };
}

impl Binding {
    /// The kind of the bindings of a namespace's objects, or of cluster-scoped ones for the empty name.
    pub fn kind_in(namespace: &str) -> &'static kinds::Kind {
        if namespace.is_empty() { &kinds::CLUSTER_RESOURCE_BINDING } else { &kinds::RESOURCE_BINDING }
    }

    /// Whether a policy, or whoever wrote it by hand, has it scheduled.
    pub fn is_claimed(&self) -> bool {
        [label::POLICY_ID, label::CLUSTER_POLICY_ID, label::BINDING_MANAGED_BY]
            .iter()
            .any(|key| self.label(key).is_some())
    }

    /// The label that holds the permanent id, on this binding and on its Works.
    pub fn id_label(&self) -> &'static str {
        if self.namespace().is_some() { label::BINDING_ID } else { label::CLUSTER_BINDING_ID }
    }

    pub fn permanent_id(&self) -> Option<&str> {
        self.label(self.id_label())
    }

    /// The object that it places.
    pub fn template(&self) -> ObjectRef {
        self.spec.resource.object()
    }

    pub fn finalizer(&self) -> &'static str {
        if self.namespace().is_some() { finalizer::BINDING } else { finalizer::CLUSTER_BINDING }
    }
}

/// An object, its policy's terms, and the clusters chosen for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    /// The object on the hub.
    pub resource: ObjectReference,
    /// Whether the object's dependencies follow it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagate_deps: bool,
    /// What one replica needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica_requirements: Option<ReplicaRequirements>,
    /// How many replicas the object asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    /// The parts of a workload that has several pod templates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Vec<Component>,
    /// The clusters chosen, each with its share of the replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
    /// The policy's placement. Absent if the object is only another's dependency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    /// Clusters that the workload is leaving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub graceful_eviction_tasks: Vec<GracefulEvictionTask>,
    /// The bindings that depend on this object, which also goes to their clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_by: Vec<BindingSnapshot>,
    /// The scheduler that places the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler_name: String,
    /// The policy's failover terms.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover: Option<FailoverBehavior>,
    /// If a member already has such an object, Abort leaves it alone and Overwrite adopts it.
    #[serde(default)]
    pub conflict_resolution: ConflictResolution,
    /// Set this later than status.lastScheduledTime to have the object placed afresh.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedule_triggered_at: Option<Time>,
    /// Pauses scheduling or delivery.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspension: Option<Suspension>,
    /// Leave the copies in members when their Works are deleted.
    // Written even when false, because Karmada's clients read it through a pointer.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
    /// Decides which workloads are placed first when several wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule_priority: Option<SchedulePriority>,
    /// The groups of workloads that this one stays with or away from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload_affinity_groups: Option<WorkloadAffinityGroups>,
}

impl BindingSpec {
    /// Whether the object has a replica count. One that is scaled to zero still has its requirements.
    pub fn has_replicas(&self) -> bool {
        self.replicas > 0 || self.replica_requirements.is_some()
    }

    pub fn runs_pods(&self) -> bool {
        self.has_replicas() || !self.components.is_empty()
    }

    /// What a chosen cluster lists under `components`.
    pub fn target_components(&self) -> Vec<TargetComponent> {
        let mut constraints = self.placement.iter().flat_map(|placement| &placement.spread_constraints);
        let is_in_one_cluster = constraints.any(|it| {
            let is_by_cluster = it.spread_by_field.unwrap_or_default() == SpreadFieldValue::Cluster;
            is_by_cluster && it.spread_by_label.is_empty() && (it.min_groups.max(1), it.max_groups) == (1, 1)
        });
        if self.components.len() < 2 || !is_in_one_cluster {
            return Vec::new();
        }
        self.components.iter().map(|it| TargetComponent { name: it.name.clone(), replicas: it.replicas }).collect()
    }

    /// Its own clusters, then those of the workloads that depend on it. A name may come more than once.
    pub fn target_names(&self) -> impl Iterator<Item = &str> {
        let required = self.required_by.iter().flat_map(|parent| &parent.clusters);
        self.clusters.iter().chain(required).map(|target| target.name.as_str())
    }

    /// Whether dispatching to the cluster is suspended.
    pub fn suspends(&self, cluster: &str) -> bool {
        self.suspension.as_ref().is_some_and(|suspension| suspension.suspends(cluster))
    }
}

/// Identifies an object on the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    /// The object's apiVersion.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace, which is the binding's own. Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The object's UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
    /// The version of the object that this binding describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_version: String,
}

impl ObjectReference {
    pub fn gvk(&self) -> Gvk {
        Gvk::new(&self.api_version, &self.kind)
    }

    pub fn subject(&self) -> Subject {
        Subject::new(self.gvk(), Key::new(&self.namespace, &self.name), &self.uid)
    }

    pub fn object(&self) -> ObjectRef {
        ObjectRef::new(self.gvk(), &self.namespace, &self.name)
    }
}

/// A cluster, and its share of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetCluster {
    /// The cluster's name.
    pub name: String,
    /// How many replicas it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    /// How many replicas of each component it runs, if the workload has several and is kept to one cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Vec<TargetComponent>,
}

impl TargetCluster {
    pub fn new(name: impl Into<String>, replicas: i32) -> Self {
        Self { name: name.into(), replicas, components: Vec::new() }
    }
}

/// A cluster's share of one component.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetComponent {
    /// The component's name in spec.components.
    pub name: String,
    /// How many of its replicas the cluster runs.
    pub replicas: i32,
}

/// Where another binding is placed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSnapshot {
    /// That binding's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// That binding's name.
    pub name: String,
    /// That binding's clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
}

/// A workload's departure from one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GracefulEvictionTask {
    /// The cluster being left.
    pub from_cluster: String,
    /// When the copy there is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purge_mode: Option<PurgeMode>,
    /// How many replicas ran there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    /// Why, as one CamelCase word.
    #[schemars(length(min = 1, max = 32))]
    pub reason: String,
    /// Why, for a person to read.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub message: String,
    /// Who started the eviction.
    pub producer: String,
    /// When a replacement that is not healthy yet is reported as overdue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace_period_seconds: Option<i32>,
    /// True keeps the old copy until this is set to false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suppress_deletion: Option<bool>,
    /// Labels for the replacement, taken from the old copy's status.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserved_label_state: Labels,
    /// When the eviction started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<Time>,
    /// The workload's clusters before the eviction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters_before_failover: Vec<String>,
}

/// Pauses scheduling or delivery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suspension {
    /// Pause delivery to every cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatching: bool,
    /// Pause delivery to some clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatching_on_clusters: Option<SuspendClusters>,
    /// Choose no clusters until this is cleared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: bool,
}

impl Suspension {
    /// Whether delivery to the cluster is paused.
    pub fn suspends(&self, cluster: &str) -> bool {
        self.dispatching || self.dispatching_on_clusters.iter().flat_map(|it| &it.cluster_names).any(|it| it == cluster)
    }
}

/// The priority with which a workload is placed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulePriority {
    /// Higher goes first.
    #[serde(default)]
    pub priority: i32,
}

/// The groups that a workload belongs to, each written `label=value`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinityGroups {
    /// The group whose clusters it shares.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity_group: String,
    /// The group whose clusters it avoids.
    #[serde(default, skip_serializing_if = "is_default")]
    pub anti_affinity_group: String,
}
