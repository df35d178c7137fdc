//! When a workload leaves a cluster in which it fails.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Reads the value of the annotation `navarch.io/failback-after`.
pub fn failback_after(text: &str) -> Option<SignedDuration> {
    text.parse().ok().filter(|delay: &SignedDuration| !delay.is_negative())
}

/// When and how to move a workload away from a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailoverBehavior {
    /// Applies when the workload is unhealthy in a cluster. Requires propagateDeps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub application: Option<ApplicationFailoverBehavior>,
    /// Applies when a cluster has a NoExecute taint that the workload does not tolerate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<ClusterFailoverBehavior>,
}

/// How to move a workload that is unhealthy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationFailoverBehavior {
    /// When the workload counts as failed.
    #[serde(default)]
    #[schemars(!default)]
    pub decision_conditions: DecisionConditions,
    /// When the failed copy is deleted: Directly, Gracefully (once its replacement is healthy) or Never.
    #[serde(default)]
    pub purge_mode: PurgeMode,
    /// When a replacement that is not healthy yet is reported as overdue. The default is 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace_period_seconds: Option<i32>,
    /// Status to carry from the failed copy to its replacement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state_preservation: Option<StatePreservation>,
}

/// When a workload counts as failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionConditions {
    /// How long it may stay unhealthy.
    #[serde(default = "default_toleration_seconds")]
    pub toleration_seconds: i32,
}

impl Default for DecisionConditions {
    fn default() -> Self {
        Self { toleration_seconds: default_toleration_seconds() }
    }
}

fn default_toleration_seconds() -> i32 {
    300
}

/// How to move a workload off a tainted cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFailoverBehavior {
    /// When the old copy is deleted: Directly, or Gracefully (once its replacement is healthy).
    #[serde(default, deserialize_with = "crate::blank_as_default")]
    #[schemars(extend("enum" = ["Directly", "Gracefully"]))]
    pub purge_mode: PurgeMode,
    /// Status to carry from the old copy to its replacement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state_preservation: Option<StatePreservation>,
}

/// When the copy in an abandoned cluster is deleted. Immediately and Graciously are older spellings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PurgeMode {
    Directly,
    #[default]
    Gracefully,
    Never,
    Immediately,
    Graciously,
}

impl PurgeMode {
    /// The spelling that Karmada 1.18 and 1.19 both know.
    pub fn respelled(self) -> Self {
        match self {
            Self::Immediately => Self::Directly,
            Self::Graciously => Self::Gracefully,
            current => current,
        }
    }

    pub fn is_direct(self) -> bool {
        matches!(self, Self::Directly | Self::Immediately)
    }

    pub fn is_graceful(self) -> bool {
        matches!(self, Self::Gracefully | Self::Graciously)
    }
}

/// Status to carry from one copy of a workload to its replacement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatePreservation {
    /// The values to carry.
    pub rules: Vec<StatePreservationRule>,
}

/// Turns one status value into a label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatePreservationRule {
    /// The label that the replacement gets.
    pub alias_label_name: String,
    /// Where the value is in the old copy's status, such as `{.jobStatus.jobId}`.
    #[serde(default)]
    #[schemars(!default)]
    pub json_path: String,
}
