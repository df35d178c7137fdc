//! What a FederatedHPA last measured and decided.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MetricName, MetricSpec, Reference, Source};
use crate::condition::Condition;
use crate::{Quantity, Time, is_default};

pub const ABLE_TO_SCALE: &str = "AbleToScale";
pub const SCALING_ACTIVE: &str = "ScalingActive";
pub const SCALING_LIMITED: &str = "ScalingLimited";

/// What was last measured and decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HpaStatus {
    /// The generation that this status is for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// When the count was last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_scale_time: Option<Time>,
    /// The template's replicas.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_default")]
    pub current_replicas: i32,
    /// The replicas that the template is to have.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_default")]
    pub desired_replicas: i32,
    /// The value of each metric, in the order of the spec. It can be a minute old.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current_metrics: Vec<MetricStatus>,
    /// AbleToScale, ScalingActive and ScalingLimited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// How the count was reached, as `navarch explain` shows it.
    #[serde(default, rename = "navarch.io/decision", skip_serializing_if = "is_default")]
    pub decision: Option<Reasoning>,
}

/// The value of one metric. No source is set if it could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricStatus {
    /// As in the spec.
    #[serde(rename = "type")]
    pub type_: String,
    /// For the type Resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource: Option<Box<ResourceStatus>>,
    /// For the type ContainerResource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_resource: Option<Box<ResourceStatus>>,
    /// For the type Pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: Option<Box<NamedStatus>>,
    /// For the type Object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: Option<Box<NamedStatus>>,
    /// For the type External.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external: Option<Box<NamedStatus>>,
}

/// What the pods use of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceStatus {
    /// The resource.
    pub name: String,
    /// The container, if only one counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// The value.
    pub current: MetricValue,
}

/// The value of a custom or external metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedStatus {
    /// The metric.
    pub metric: MetricName,
    /// The object, if the metric is of one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub described_object: Option<Reference>,
    /// The value.
    pub current: MetricValue,
}

/// A metric's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricValue {
    /// As a whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Quantity>,
    /// For each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub average_value: Option<Quantity>,
    /// As a percentage of the pods' requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub average_utilization: Option<i32>,
}

impl MetricStatus {
    pub fn of(spec: &MetricSpec, current: Option<MetricValue>) -> Self {
        let mut status = Self { type_: format!("{:?}", spec.type_), ..Self::default() };
        let Some(((source, _), current)) = spec.source().zip(current) else { return status };
        let named = |metric: &MetricName, object: Option<&Reference>| {
            let (metric, described_object) = (metric.clone(), object.cloned());
            Some(Box::new(NamedStatus { metric, described_object, current: current.clone() }))
        };
        match source {
            Source::Resource { name, container } => {
                let field = if container.is_some() { &mut status.container_resource } else { &mut status.resource };
                let container = container.map(str::to_owned);
                *field = Some(Box::new(ResourceStatus { name: name.to_owned(), container, current }));
            }
            Source::Pods(metric) => status.pods = named(metric, None),
            Source::Object(object, metric) => status.object = named(metric, Some(object)),
            Source::External(metric) => status.external = named(metric, None),
        }
        status
    }
}

/// How a count was reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reasoning {
    /// The version of this format: 1.
    pub version: i32,
    /// When this was recorded. It is written again only when it changes.
    pub time: Time,
    /// What the clusters said, the silent ones first. A long list is cut.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<ClusterReading>,
    /// How many further clusters were asked.
    #[serde(default, rename = "moreClusters", skip_serializing_if = "is_default")]
    pub more_clusters: u32,
    /// What each metric proposed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics: Vec<Proposal>,
    /// What then led to the count, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<String>,
    /// The changes that still count against the policies of spec.behavior.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
}

/// What one cluster said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterReading {
    /// The cluster.
    pub name: String,
    /// Whether some or all of its answer is lacking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silent: bool,
    /// Its pods and their metrics, or why there are none.
    pub detail: String,
}

/// What one metric proposed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    /// The metric.
    pub metric: String,
    /// Its target.
    pub target: String,
    /// Its value over all clusters, or why it has none.
    pub current: String,
    /// The count that it calls for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
}

/// One change of the count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// When it was made.
    pub time: Time,
    /// The replicas that it added, or if negative removed.
    pub replicas: i32,
}
