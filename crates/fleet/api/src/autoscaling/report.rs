//! What one cluster says of a workload: sums, and never its pods.
//!
//! The hub reads a Push cluster itself. For a Pull cluster it puts a [`Request`] on the workload's Work, and the agent
//! answers with an [`AgentReport`] in that Work's status. Amounts are in thousandths.

use serde::{Deserialize, Serialize};

use super::MetricSpec;
use crate::{Labels, Time, is_default};

/// The annotation of a Work that holds a [`Request`].
pub const REQUEST: &str = "navarch.io/measure";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The FederatedHPA, in the namespace of the Work's binding.
    pub autoscaler: String,
    pub metrics: Vec<MetricSpec>,
}

impl Request {
    pub fn encode(&self) -> String {
        format!("v1:{}", serde_json::json!(self))
    }

    pub fn decode(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation.strip_prefix("v1:")?).ok()
    }

    /// Tells one request from another.
    pub fn id(annotation: &str) -> u32 {
        crate::names::fnv1a(annotation.as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub version: u32,
    /// The [`Request::id`] that it answers.
    pub request: u32,
    /// By the agent's clock.
    pub time: Time,
    pub result: Result<Report, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// What the copy's scale subresource says.
    pub spec_replicas: i32,
    pub status_replicas: i32,
    pub selector: String,
    /// The labels that all of its pods have.
    pub labels: Labels,
    pub ready_pods: u32,
    /// Whether it has pods that no node takes.
    #[serde(skip_serializing_if = "is_default")]
    pub unschedulable: bool,
    /// A HorizontalPodAutoscaler of the cluster that scales the copy too.
    #[serde(skip_serializing_if = "is_default")]
    pub rival: Option<String>,
    /// One for each metric.
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reading {
    Pods(PodSums),
    Value(i64),
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSums {
    /// Of the ready pods.
    pub usage: i64,
    pub ready: PodGroup,
    /// Pending, or so new that their use of CPU says nothing.
    pub unready: PodGroup,
    /// Without a sample.
    pub missing: PodGroup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodGroup {
    pub pods: u32,
    /// Zero unless the target is a utilization.
    pub requests: i64,
}

impl PodGroup {
    pub fn plus(self, other: Self) -> Self {
        Self { pods: self.pods.saturating_add(other.pods), requests: self.requests.saturating_add(other.requests) }
    }
}

impl PodSums {
    pub fn plus(self, other: Self) -> Self {
        Self {
            usage: self.usage.saturating_add(other.usage),
            ready: self.ready.plus(other.ready),
            unready: self.unready.plus(other.unready),
            missing: self.missing.plus(other.missing),
        }
    }
}

impl Report {
    /// Whether it is the same as `earlier`, but for amounts that have moved by less than 5%.
    pub fn is_close_to(&self, earlier: &Self) -> bool {
        let is_close = |new: i64, old: i64| new == old || new.abs_diff(old).saturating_mul(20) < old.unsigned_abs();
        let agree = |pair: (&Reading, &Reading)| match pair {
            (Reading::Pods(new), Reading::Pods(old)) => {
                is_close(new.usage, old.usage) && PodSums { usage: old.usage, ..*new } == *old
            }
            (Reading::Value(new), Reading::Value(old)) => is_close(*new, *old),
            (new, old) => new == old,
        };
        self.readings.len() == earlier.readings.len()
            && self.readings.iter().zip(&earlier.readings).all(agree)
            && Self { readings: earlier.readings.clone(), ..self.clone() } == *earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_news_when_a_count_changes_or_a_sum_moves_by_a_twentieth() {
        let report = |ready_pods, usage| {
            let readings = vec![Reading::Pods(PodSums { usage, ..PodSums::default() }), Reading::Value(0)];
            Report { ready_pods, readings, ..Report::default() }
        };
        let close =
            [(2, 1049), (2, 951), (2, 1050), (3, 1000)].map(|(a, b)| report(a, b).is_close_to(&report(2, 1000)));
        assert_eq!(close, [true, true, false, false]);
    }
}
