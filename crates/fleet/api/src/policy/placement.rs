//! Which clusters a workload may use, and how its replicas are shared between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::selector::{LabelSelector, Requirement};
use crate::taint::Toleration;

/// Which clusters get an object, and how its replicas are shared between them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The clusters that may be used. With neither this nor clusterAffinities, all may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_affinity: Option<ClusterAffinity>,
    /// Groups of clusters, tried in order until one can take the workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_affinities: Vec<ClusterAffinityTerm>,
    /// The cluster taints to ignore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_tolerations: Vec<Toleration>,
    /// Bounds on how many clusters, regions, zones or providers are used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread_constraints: Vec<SpreadConstraint>,
    /// How replicas are shared. Without it, each cluster runs all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica_scheduling: Option<ReplicaSchedulingStrategy>,
    /// Keeps workloads of one namespace together or apart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload_affinity: Option<WorkloadAffinity>,
}

impl Placement {
    /// Whether the clusters share the replicas, rather than each running all of them.
    pub fn is_divided(&self) -> bool {
        self.replica_scheduling.as_ref().is_some_and(|it| it.replica_scheduling_type == ReplicaSchedulingType::Divided)
    }
}

/// Selects clusters. Every part that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinity {
    /// Selects clusters by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
    /// Selects clusters by provider, region or zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: Option<FieldSelector>,
    /// Only the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
    /// Never the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
}

/// Selects clusters by where they run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldSelector {
    /// Requirements on the keys provider, region and zone, with the operators In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

/// A named group of clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinityTerm {
    /// Names the group, uniquely within the placement.
    #[schemars(length(min = 1, max = 32))]
    pub affinity_name: String,
    /// Selects clusters by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
    /// Selects clusters by provider, region or zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: Option<FieldSelector>,
    /// Only the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
    /// Never the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
    /// Further groups that take, in order, the replicas for which this one has no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overflow_affinities: Vec<OverflowClusterAffinity>,
}

/// A named group of clusters that takes what earlier groups have no room for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverflowClusterAffinity {
    /// Names the group, uniquely within its term.
    #[schemars(length(min = 1, max = 32))]
    pub affinity_name: String,
    /// Selects clusters by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
    /// Selects clusters by provider, region or zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: Option<FieldSelector>,
    /// Only the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
    /// Never the clusters with these names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
}

// The named groups repeat `ClusterAffinity`'s fields because `serde(flatten)` would hide misspelt ones.
macro_rules! selects_clusters {
    ($($group:ty),*) => {$(
        impl $group {
            /// The clusters of this group itself.
            pub fn affinity(&self) -> ClusterAffinity {
                ClusterAffinity {
                    label_selector: self.label_selector.clone(),
                    field_selector: self.field_selector.clone(),
                    cluster_names: self.cluster_names.clone(),
                    exclude: self.exclude.clone(),
                }
            }
        }
    )*};
}

selects_clusters!(ClusterAffinityTerm, OverflowClusterAffinity);

/// Sorts clusters into groups, and bounds how many groups are used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    /// Group by cluster, region, zone or provider. The default is cluster.
    #[serde(default, deserialize_with = "crate::blank_as_default", skip_serializing_if = "is_default")]
    pub spread_by_field: Option<SpreadFieldValue>,
    /// Group by the value of this cluster label instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread_by_label: String,
    /// The most groups to use. Zero or absent means no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_groups: i64,
    /// The fewest groups to use. The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_groups: i64,
}

/// A property by which clusters are grouped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadFieldValue {
    #[default]
    Cluster,
    Region,
    Zone,
    Provider,
}

/// How a workload's replicas are shared between its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSchedulingStrategy {
    /// Duplicated runs all replicas in each cluster. Divided shares them out.
    #[serde(default, deserialize_with = "crate::blank_as_default")]
    pub replica_scheduling_type: ReplicaSchedulingType,
    /// Weighted, the default, divides in proportion. Aggregated fills as few clusters as it can.
    #[serde(default, deserialize_with = "crate::blank_as_default", skip_serializing_if = "is_default")]
    pub replica_division_preference: Option<ReplicaDivisionPreference>,
    /// The proportions for Weighted. Without it, all clusters weigh the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight_preference: Option<ClusterPreferences>,
}

/// Whether replicas are copied or shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaSchedulingType {
    Duplicated,
    #[default]
    Divided,
}

/// How replicas are shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaDivisionPreference {
    Aggregated,
    #[default]
    Weighted,
}

/// The weight of each cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPreferences {
    /// Fixed weights. A cluster has the largest one that it matches, and gets nothing if it matches none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub static_weight_list: Vec<StaticClusterWeight>,
    /// AvailableReplicas weighs each cluster by how many replicas it has room for, in place of fixed weights.
    #[serde(default, deserialize_with = "crate::blank_as_default", skip_serializing_if = "is_default")]
    pub dynamic_weight: Option<DynamicWeightFactor>,
}

/// A fixed weight for some clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticClusterWeight {
    /// The clusters that have this weight.
    #[serde(default)]
    #[schemars(!default)]
    pub target_cluster: ClusterAffinity,
    /// The weight of each of them.
    #[schemars(range(min = 1))]
    pub weight: i64,
}

/// A measure by which clusters are weighed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DynamicWeightFactor {
    #[default]
    AvailableReplicas,
}

/// Keeps workloads of one namespace together or apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinity {
    /// Workloads of one group go to the same clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Option<WorkloadAffinityTerm>,
    /// Workloads of one group go to different clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub anti_affinity: Option<WorkloadAffinityTerm>,
}

/// Sorts workloads into groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinityTerm {
    /// Workloads with the same value of this label form a group.
    pub group_by_label_key: String,
}
