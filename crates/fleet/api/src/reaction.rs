//! ClusterTaintPolicy and Remedy: what follows from a Cluster's conditions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::ClusterAffinity;
use crate::taint::TaintEffect;
use crate::{is_default, kinds, object};

object! {
    /// Adds taints to clusters, and removes them, as their conditions change.
    pub struct TaintPolicy {
        /// The clusters, conditions and taints.
        pub spec: TaintPolicySpec,
    }
    kind = |_| &kinds::TAINT_POLICY;
}

/// Which clusters get which taints, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaintPolicySpec {
    /// The clusters that it applies to. Absent means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_clusters: Option<ClusterAffinity>,
    /// The taints are added while all of these hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub add_on_conditions: Vec<MatchCondition>,
    /// The taints are removed while all of these hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove_on_conditions: Vec<MatchCondition>,
    /// The taints, each known by its key and effect.
    #[schemars(length(min = 1))]
    pub taints: Vec<PolicyTaint>,
}

/// A test of one of a Cluster's conditions. A condition that the Cluster lacks passes no test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchCondition {
    /// The condition, such as Ready.
    pub condition_type: String,
    /// In or NotIn.
    pub operator: String,
    /// Any of True, False and Unknown.
    pub status_values: Vec<String>,
}

/// A taint that a policy manages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyTaint {
    /// Names the taint.
    pub key: String,
    /// Qualifies the key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// NoSchedule keeps new workloads away. NoExecute also moves running ones.
    pub effect: TaintEffect,
}

object! {
    /// Lists actions in the status of clusters whose conditions match, for other tools to carry out.
    pub struct Remedy {
        /// The clusters, conditions and actions.
        pub spec: RemedySpec,
    }
    kind = |_| &kinds::REMEDY;
}

/// Which clusters need which actions, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemedySpec {
    /// The clusters that it applies to. Absent means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_affinity: Option<RemedyClusters>,
    /// The actions are listed while any of these holds. Absent means always.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decision_matches: Option<Vec<DecisionMatch>>,
    /// What to list in the Cluster's status.remedyActions, such as TrafficControl.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<String>,
}

/// Clusters by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemedyClusters {
    /// The clusters' names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
}

/// One reason for a remedy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionMatch {
    /// A test of one of the Cluster's conditions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_condition_match: Option<ConditionRequirement>,
}

/// A test of one of a Cluster's conditions. A condition that the Cluster lacks passes no test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRequirement {
    /// The condition, such as ServiceDomainNameResolutionReady.
    pub condition_type: String,
    /// Equal or NotEqual.
    pub operator: String,
    /// True, False or Unknown.
    pub condition_status: String,
}
