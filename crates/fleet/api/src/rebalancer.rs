//! WorkloadRebalancer: a request to place some workloads afresh.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, is_default, kinds, object};

object! {
    /// Has some workloads placed afresh, once each, as if they ran nowhere yet.
    pub struct Rebalancer {
        /// The workloads.
        pub spec: RebalancerSpec,
        /// Which of them have been asked to move.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: RebalancerStatus,
    }
    kind = |_| &kinds::REBALANCER;
}

/// The workloads to place afresh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebalancerSpec {
    /// The workloads' templates on the hub.
    #[schemars(length(min = 1))]
    pub workloads: Vec<WorkloadReference>,
    /// Delete this object so long after it has finished. Absent means never.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl_seconds_after_finished: Option<i32>,
}

/// Identifies a template.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace. Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// How far a rebalancer has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebalancerStatus {
    /// The result for each workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_workloads: Vec<ObservedWorkload>,
    /// The generation that these results are for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// When the last workload got its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish_time: Option<Time>,
}

/// The result for one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedWorkload {
    /// The workload.
    pub workload: WorkloadReference,
    /// Successful once its binding has been asked to move, or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: String,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

impl ObservedWorkload {
    pub const SUCCESSFUL: &str = "Successful";
    pub const FAILED: &str = "Failed";
    pub const NO_BINDING: &str = "ReferencedBindingNotFound";
}
