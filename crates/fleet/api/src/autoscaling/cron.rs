//! CronFederatedHPA: sets a workload's replicas, or a FederatedHPA's bounds, at given times.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CRON_FEDERATED_HPA, FEDERATED_HPA, Reference};
use crate::{ObjectRef, Time, is_default, object};

object! {
    /// Sets a workload's replicas, or a FederatedHPA's bounds, at given times.
    pub struct CronFederatedHpa {
        /// What to set, and when.
        pub spec: CronSpec,
        /// When each rule has run, and runs next.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: CronStatus,
    }
    kind = |_| &CRON_FEDERATED_HPA;
}

impl CronFederatedHpa {
    pub fn target(&self) -> ObjectRef {
        self.spec.scale_target_ref.within(self.namespace().unwrap_or_default())
    }

    pub fn sets_bounds(&self) -> bool {
        FEDERATED_HPA.includes(&self.target())
    }
}

/// What to set, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronSpec {
    /// A FederatedHPA, or an object with a scale subresource, in this namespace.
    pub scale_target_ref: Reference,
    /// Those that are due together run in this order.
    pub rules: Vec<CronRule>,
}

/// One value, and the times at which it is set. Nothing holds it there in between.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronRule {
    /// Unique among the rules, and at most 32 characters long.
    pub name: String,
    /// Five fields of cron, such as `0 8 * * mon-fri`, or a word such as `@daily`.
    pub schedule: String,
    /// Such as Europe/Oslo. The default is UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// For a workload: its replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_replicas: Option<i32>,
    /// For a FederatedHPA: its minReplicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_min_replicas: Option<i32>,
    /// For a FederatedHPA: its maxReplicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_max_replicas: Option<i32>,
    /// Skip this rule. The times that pass meanwhile are not made up for.
    #[serde(default)]
    pub suspend: bool,
    /// How many successful runs the status keeps, from 1 to 32.
    #[serde(default = "usual_limit")]
    pub successful_history_limit: i32,
    /// How many failed runs the status keeps, from 0 to 32.
    #[serde(default = "usual_limit")]
    pub failed_history_limit: i32,
}

fn usual_limit() -> i32 {
    3
}

/// When each rule has run, and runs next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronStatus {
    /// One for each rule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub execution_histories: Vec<ExecutionHistory>,
}

/// The runs of one rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionHistory {
    /// The rule's name.
    pub rule_name: String,
    /// When it is due. If that time is missed, it runs as soon as it can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_execution_time: Option<Time>,
    /// Stands for the rule as it was when that time was set, so that an edit cancels it.
    #[serde(default, rename = "navarch.io/rule", skip_serializing_if = "is_default")]
    pub rule_digest: Option<String>,
    /// The newest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successful_executions: Vec<Success>,
    /// The newest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_executions: Vec<Failure>,
}

/// A run that set its value, or found it set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Success {
    /// When it was due.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule_time: Option<Time>,
    /// When it ran.
    pub execution_time: Time,
    /// The workload's replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_replicas: Option<i32>,
    /// The FederatedHPA's minReplicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_min_replicas: Option<i32>,
    /// The FederatedHPA's maxReplicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_max_replicas: Option<i32>,
}

/// A run that could not set its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// When it was due.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule_time: Option<Time>,
    /// When it ran.
    pub execution_time: Time,
    /// Why it failed.
    pub message: String,
}
