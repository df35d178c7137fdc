//! FederatedHPA: scales one template by what its pods use in all of its clusters.

pub mod cron;
mod metrics;
pub mod report;
mod schedule;
mod status;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::metrics::*;
pub use self::schedule::Schedule;
pub use self::status::*;
use crate::crds::{self, column};
use crate::kinds::Kind;
use crate::{Gvk, ObjectRef, Quantity, is_default, object};

pub const GROUP: &str = "autoscaling.karmada.io";
pub const FEDERATED_HPA: Kind = Kind::namespaced(GROUP, "FederatedHPA", "federatedhpas");
pub const CRON_FEDERATED_HPA: Kind = Kind::namespaced(GROUP, "CronFederatedHPA", "cronfederatedhpas");

/// On a FederatedHPA: `sum` if each cluster sees its own part of an External metric, or `max` if all see the same.
pub const EXTERNAL_METRICS: &str = "navarch.io/external-metrics";

object! {
    /// Sets the replicas of a workload's template from the metrics of its pods in every cluster.
    pub struct FederatedHpa {
        /// What to scale, and by what.
        pub spec: HpaSpec,
        /// What was last measured and decided.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: HpaStatus,
    }
    kind = |_| &FEDERATED_HPA;
}

impl FederatedHpa {
    pub fn target(&self) -> ObjectRef {
        self.spec.scale_target_ref.within(self.namespace().unwrap_or_default())
    }

    pub fn sums_external_metrics(&self) -> bool {
        self.annotation(EXTERNAL_METRICS) == Some("sum")
    }
}

/// What to scale, and by what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HpaSpec {
    /// The template, in this namespace. Its kind must have a scale subresource.
    pub scale_target_ref: Reference,
    /// The fewest replicas: for the whole fleet if they are Divided, and for each cluster if Duplicated. The default is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_replicas: Option<i32>,
    /// The most replicas, counted like minReplicas.
    pub max_replicas: i32,
    /// Each proposes a count, and the largest wins. The default is 80% of the requested CPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics: Vec<MetricSpec>,
    /// How fast the count may change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub behavior: Option<Behavior>,
}

impl HpaSpec {
    pub fn min(&self) -> i32 {
        self.min_replicas.unwrap_or(1)
    }
}

/// Identifies an object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    /// Its apiVersion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
}

impl Reference {
    pub fn gvk(&self) -> Gvk {
        Gvk::new(&self.api_version, &self.kind)
    }

    pub fn within(&self, namespace: &str) -> ObjectRef {
        ObjectRef::new(self.gvk(), namespace, &self.name)
    }
}

/// How fast the count may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Behavior {
    /// By default at once, by 4 pods or 100% in 15 seconds, whichever is more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scale_up: Option<ScalingRules>,
    /// By default all the way, to the highest proposal of the last 300 seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scale_down: Option<ScalingRules>,
}

/// How fast the count may change in one direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingRules {
    /// The count moves only as far as every proposal of this long agrees. At most 3600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stabilization_window_seconds: Option<i32>,
    /// Max takes the policy that allows the largest change, Min the smallest, and Disabled allows none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub select_policy: Option<SelectPolicy>,
    /// Limits on the change within a period.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policies: Option<Vec<ScalingPolicy>>,
    /// How far a metric may be from its target without a change. The default is 0.1, which is 10%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: Option<Quantity>,
}

/// Which of several policies counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    #[default]
    Max,
    Min,
    Disabled,
}

/// A limit on the change within a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    /// Whether the value is a number of Pods, or a Percent of the count when the period began.
    #[serde(rename = "type")]
    pub type_: PolicyType,
    /// The largest change.
    pub value: i32,
    /// The length of the period. At most 1800.
    pub period_seconds: i32,
}

/// The unit of a policy's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PolicyType {
    Pods,
    Percent,
}

/// Fills in what admission does.
pub fn default(autoscaler: &mut FederatedHpa) {
    let spec = &mut autoscaler.spec;
    spec.min_replicas.get_or_insert(1);
    if spec.metrics.is_empty() {
        let target = MetricTarget { average_utilization: Some(80), ..MetricTarget::default() };
        let resource = Some(ResourceSource { name: "cpu".into(), target });
        spec.metrics.push(MetricSpec { resource, ..MetricSpec::default() });
    }
    let Some(behavior) = &mut spec.behavior else { return };
    let policy = |type_, value| ScalingPolicy { type_, value, period_seconds: 15 };
    let up = behavior.scale_up.get_or_insert_default();
    up.stabilization_window_seconds.get_or_insert(0);
    up.select_policy.get_or_insert_default();
    up.policies.get_or_insert_with(|| vec![policy(PolicyType::Pods, 4), policy(PolicyType::Percent, 100)]);
    let down = behavior.scale_down.get_or_insert_default();
    down.select_policy.get_or_insert_default();
    down.policies.get_or_insert_with(|| vec![policy(PolicyType::Percent, 100)]);
}

pub(crate) fn definitions() -> [Value; 2] {
    let target = [
        column("Reference-Kind", "string", ".spec.scaleTargetRef.kind"),
        column("Reference-Name", "string", ".spec.scaleTargetRef.name"),
    ];
    let counts = [
        column("MinPods", "integer", ".spec.minReplicas"),
        column("MaxPods", "integer", ".spec.maxReplicas"),
        column("Replicas", "integer", ".status.currentReplicas"),
        crds::message_column(SCALING_ACTIVE),
    ];
    [
        crds::of::<FederatedHpa>(&FEDERATED_HPA, &["fhpa"], &[&target[..], &counts[..]].concat()),
        crds::of::<cron::CronFederatedHpa>(&CRON_FEDERATED_HPA, &["cronfhpa"], &target),
    ]
}
