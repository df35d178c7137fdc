//! The pieces of an aggregated status: sums, phases and conditions. Nothing here reads a clock, so the same reports
//! always give the same status.

use navarch_api::abridge;
use navarch_api::binding::{AggregatedStatusItem, ReasonCode};
use serde_json::{Value, json};

use super::Outcome;
use crate::json;

/// The statuses of the clusters that have reported one.
pub(super) fn reports(items: &[AggregatedStatusItem]) -> impl Iterator<Item = &Value> + Clone {
    items.iter().filter_map(report)
}

pub(super) fn report(item: &AggregatedStatusItem) -> Option<&Value> {
    item.status.as_deref().filter(|status| status.is_object())
}

/// Whether the cluster has no copy because it has run this Job or Pod before.
pub(super) fn ran_earlier(item: &AggregatedStatusItem) -> bool {
    item.reason == Some(ReasonCode::Finished) && report(item).is_none()
}

pub(super) fn sum(items: &[AggregatedStatusItem], field: &str) -> Outcome<i32> {
    json::total(reports(items), &format!("/{field}"))
}

/// A kind's counters, by whether kube-apiserver stores them when they are zero.
pub(super) struct Counters {
    pub always: &'static [&'static str],
    pub unless_zero: &'static [&'static str],
}

impl Counters {
    pub(super) fn pick(&self, status: &Value) -> Value {
        json::pick(status, &[self.always, self.unless_zero].concat()).into()
    }

    pub(super) fn write_sums(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
        for field in self.always {
            json::set(template, &format!("/status/{field}"), sum(items, field)?)?;
        }
        self.unless_zero.iter().try_for_each(|field| write(template, field, sum(items, field)?))
    }
}

/// Sets a status field, or removes it if the value is zero or empty.
pub(super) fn write(template: &mut Value, field: &str, value: impl Into<Value>) -> Outcome {
    let (path, value) = (format!("/status/{field}"), value.into());
    if [Value::Null, json!(0), json!(""), json!([]), json!({})].contains(&value) {
        json::remove(template, &path);
        return Ok(());
    }
    json::set(template, &path, value)
}

/// The first of `order` that some cluster is in. A cluster that has not reported is Pending, as is an empty fleet.
pub(super) fn phase(items: &[AggregatedStatusItem], order: &[&'static str]) -> &'static str {
    let known = |item| report(item).map(|status| json::text(status, "/phase")).filter(|phase| order.contains(phase));
    let phases: Vec<&str> = items
        .iter()
        .map(|item| known(item).unwrap_or(if ran_earlier(item) { "Succeeded" } else { "Pending" }))
        .collect();
    order.iter().copied().find(|phase| phases.contains(phase)).unwrap_or("Pending")
}

/// The values of a timestamp field. Kubernetes writes them in UTC at a fixed width, so they sort as text.
pub(super) fn times<'a>(items: &'a [AggregatedStatusItem], field: &'a str) -> impl Iterator<Item = &'a str> {
    reports(items).filter_map(move |status| status[field].as_str())
}

/// `a, b, c and 4 more`: a message stays short in a fleet of hundreds.
pub(super) fn name_some<'a>(clusters: impl IntoIterator<Item = &'a str>) -> String {
    let clusters: Vec<&str> = clusters.into_iter().collect();
    abridge(&clusters, 3)
}

pub(super) struct Condition {
    pub kind: &'static str,
    pub status: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    /// Adds or replaces this condition. Its transition time stays while its status does, and is otherwise the latest
    /// that the template or a member knows. `twin` is the kind's second time field, which gets the same value.
    pub(super) fn write(self, template: &mut Value, items: &[AggregatedStatusItem], twin: &str) -> Outcome {
        let previous = json::condition(&template["status"], self.kind);
        let kept = previous.filter(|previous| previous["status"] == self.status).and_then(transition_time);
        let theirs = reports(items).filter_map(|status| json::condition(status, self.kind));
        let created = template["metadata"]["creationTimestamp"].as_str();
        let time = kept.or_else(|| theirs.chain(previous).filter_map(transition_time).chain(created).max());
        let new = json!({
            "type": self.kind, "status": self.status, "reason": self.reason, "message": self.message,
            "lastTransitionTime": time, twin: time,
        });
        let mut conditions = json::list(template, "/status/conditions").to_vec();
        match conditions.iter_mut().find(|condition| condition["type"] == self.kind) {
            Some(condition) => *condition = new,
            None => conditions.push(new),
        }
        write(template, "conditions", conditions)
    }
}

pub(super) fn remove_condition(template: &mut Value, kind: &str) -> Outcome {
    let mut conditions = json::list(template, "/status/conditions").to_vec();
    conditions.retain(|condition| condition["type"] != kind);
    write(template, "conditions", conditions)
}

fn transition_time(condition: &Value) -> Option<&str> {
    condition["lastTransitionTime"].as_str()
}
