//! What scheduling and the members report about a binding.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::ReasonCode;
use crate::condition::Condition;
use crate::drift::{Drift, Repair};
use crate::work::ResourceHealth;
use crate::{Digest, Time, is_default};

/// What scheduling and the members report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// The generation of the binding that the scheduler last considered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler_observed_generation: i64,
    /// The entry of clusterAffinities that is in use.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "schedulerObservingAffinityName")]
    pub scheduler_observed_affinity_name: String,
    /// When clusters were last chosen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_scheduled_time: Option<Time>,
    /// Scheduled says whether clusters were found, and FullyApplied whether all have the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The state of the copy in each cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<AggregatedStatusItem>,
    /// The status of each healthy copy whose item in aggregatedStatus has none. Only a wide workload has this.
    #[serde(default, rename = "navarch.io/commonStatus", skip_serializing_if = "is_default")]
    #[schemars(extend("type" = "object"))]
    pub common_status: Option<Arc<Value>>,
    /// Stands for the copies' statuses in a binding that the controllers hold, whose items keep only a few counts.
    #[serde(skip)]
    pub reports_digest: Option<Digest>,
}

impl BindingStatus {
    /// As it is stored: without the items' statuses that [`Self::common_status`] stands for.
    pub fn abridged(mut self) -> Self {
        for item in self.aggregated_status.iter_mut().filter(|item| item.is_well()) {
            item.status.take_if(|status| Some(&*status) == self.common_status.as_ref());
        }
        self
    }

    /// Reads a status, and gives each item its own again.
    pub(super) fn expanded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut status = Self::deserialize(deserializer)?;
        for item in status.aggregated_status.iter_mut().filter(|item| item.is_well() && item.status.is_none()) {
            item.status.clone_from(&status.common_status);
        }
        Ok(status)
    }
}

/// The state of the copy in one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AggregatedStatusItem {
    /// The cluster's name.
    #[serde(default)]
    #[schemars(!default)]
    pub cluster_name: String,
    /// The part of the copy's status that is reported to the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("type" = "object"))]
    pub status: Option<Arc<Value>>,
    /// Whether the cluster accepted the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: bool,
    /// Why it did not, or how the copy has drifted since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_message: String,
    /// The same as one CamelCase word, for programs.
    #[serde(default, rename = "navarch.io/reason", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<ReasonCode>,
    /// Whether the copy works.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<ResourceHealth>,
    /// How the copy differs from its manifest, and its last repair.
    #[serde(default, rename = "navarch.io/drift", skip_serializing_if = "is_default")]
    pub drift: Option<Box<Drift>>,
}

impl AggregatedStatusItem {
    pub fn last_repair(&self) -> Option<&Repair> {
        self.drift.as_ref()?.last_repair.as_ref()
    }

    pub fn is_well(&self) -> bool {
        self.applied && self.health == Some(ResourceHealth::Healthy)
    }
}
