//! The metrics of a FederatedHPA, in the shapes of `autoscaling/v2`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reference;
use crate::selector::LabelSelector;
use crate::{Quantity, is_default};

/// One metric and its target. Exactly the source that `type` names is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricSpec {
    /// Which source is set.
    #[serde(rename = "type")]
    pub type_: MetricType,
    /// What each pod uses of a resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource: Option<ResourceSource>,
    /// What one container of each pod uses of a resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_resource: Option<ContainerSource>,
    /// A custom metric of each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: Option<Box<NamedSource>>,
    /// A custom metric of one object, summed over the clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: Option<Box<ObjectSource>>,
    /// A metric from outside Kubernetes. The largest of the clusters' answers counts, or their sum if the annotation
    /// navarch.io/external-metrics is sum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external: Option<Box<NamedSource>>,
}

/// Where a metric comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MetricType {
    #[default]
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
}

/// What each pod uses of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceSource {
    /// The resource: cpu or memory.
    pub name: String,
    /// An averageUtilization or an averageValue.
    pub target: MetricTarget,
}

/// What one container of each pod uses of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerSource {
    /// The resource: cpu or memory.
    pub name: String,
    /// The container's name.
    pub container: String,
    /// An averageUtilization or an averageValue.
    pub target: MetricTarget,
}

/// A custom metric of pods, or an external one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedSource {
    /// The metric.
    pub metric: MetricName,
    /// An averageValue, or for an external metric also a value.
    pub target: MetricTarget,
}

/// A custom metric of one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectSource {
    /// The object, in each cluster.
    pub described_object: Reference,
    /// The metric.
    pub metric: MetricName,
    /// A value or an averageValue.
    pub target: MetricTarget,
}

/// Identifies a metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MetricName {
    /// Its name.
    pub name: String,
    /// Narrows it to the series with these labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: Option<LabelSelector>,
}

/// The value at which a metric is to be kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricTarget {
    /// Which of the other fields is set.
    #[serde(rename = "type")]
    pub type_: TargetType,
    /// For the metric as a whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Quantity>,
    /// For each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub average_value: Option<Quantity>,
    /// As a percentage of the pods' requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub average_utilization: Option<i32>,
}

/// How a target is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetType {
    #[default]
    Utilization,
    Value,
    AverageValue,
}

/// What a metric measures.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Resource { name: &'a str, container: Option<&'a str> },
    Pods(&'a MetricName),
    Object(&'a Reference, &'a MetricName),
    External(&'a MetricName),
}

/// A target, by the one number that counts.
#[derive(Clone, Copy)]
pub enum Goal {
    Utilization(i32),
    Average(Quantity),
    Total(Quantity),
}

impl MetricSpec {
    /// `None` if the source that its type names is not set.
    pub fn source(&self) -> Option<(Source<'_>, &MetricTarget)> {
        match self.type_ {
            MetricType::Resource => {
                self.resource.as_ref().map(|it| (Source::Resource { name: &it.name, container: None }, &it.target))
            }
            MetricType::ContainerResource => {
                let it = self.container_resource.as_ref()?;
                Some((Source::Resource { name: &it.name, container: Some(&it.container) }, &it.target))
            }
            MetricType::Pods => self.pods.as_ref().map(|it| (Source::Pods(&it.metric), &it.target)),
            MetricType::Object => {
                self.object.as_ref().map(|it| (Source::Object(&it.described_object, &it.metric), &it.target))
            }
            MetricType::External => self.external.as_ref().map(|it| (Source::External(&it.metric), &it.target)),
        }
    }

    /// As in Kubernetes, the number that is set counts for more than the target's type. `None` if none suits the source.
    pub fn goal(&self) -> Option<Goal> {
        let (source, target) = self.source()?;
        let (average, total) = (target.average_value.map(Goal::Average), target.value.map(Goal::Total));
        match source {
            Source::Resource { .. } => average.or(target.average_utilization.map(Goal::Utilization)),
            Source::Pods(_) => average,
            Source::Object(..) | Source::External(_) if target.type_ == TargetType::Value => total.or(average),
            Source::Object(..) | Source::External(_) => average.or(total),
        }
    }
}

impl fmt::Display for MetricSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source().map(|(source, _)| source) {
            Some(Source::Resource { name, container: None }) => write!(f, "{name}"),
            Some(Source::Resource { name, container: Some(container) }) => write!(f, "{name} of container {container}"),
            Some(Source::Pods(metric)) => write!(f, "{} of the pods", metric.name),
            Some(Source::Object(object, metric)) => write!(f, "{} of {} {}", metric.name, object.kind, object.name),
            Some(Source::External(metric)) => write!(f, "external {}", metric.name),
            None => write!(f, "{:?}", self.type_),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Utilization(percent) => write!(f, "{percent}%"),
            Self::Average(amount) => write!(f, "{amount} a pod"),
            Self::Total(amount) => write!(f, "{amount}"),
        }
    }
}
