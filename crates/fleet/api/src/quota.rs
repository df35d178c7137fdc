//! FederatedResourceQuota: what a namespace may use across the fleet, and in each cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ResourceList, is_default, kinds, object};

object! {
    /// Limits what one namespace's workloads may request, across the fleet and in single clusters.
    pub struct Quota {
        /// The limits.
        pub spec: QuotaSpec,
        /// What is in use.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: QuotaStatus,
    }
    kind = |_| &kinds::QUOTA;
}

/// The limits of one namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaSpec {
    /// The most that all placed replicas may request together, by resource, such as cpu or memory.
    pub overall: ResourceList,
    /// Parts of it that become a ResourceQuota in one cluster each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub static_assignments: Vec<StaticAssignment>,
}

/// One cluster's part of a quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticAssignment {
    /// The cluster's name.
    pub cluster_name: String,
    /// The limits of its ResourceQuota.
    pub hard: ResourceList,
}

/// What a namespace uses of its quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The limits in force.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overall: ResourceList,
    /// What the placed replicas request, or what the clusters report if that is more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overall_used: ResourceList,
    /// What each assigned cluster reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<ClusterQuotaStatus>,
}

/// The state of one cluster's ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQuotaStatus {
    /// The cluster's name.
    #[serde(default)]
    #[schemars(!default)]
    pub cluster_name: String,
    /// The limits in force there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: ResourceList,
    /// What is in use there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub used: ResourceList,
}
