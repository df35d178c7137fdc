//! The members' conditions, merged or summed up for the hub. Every time in a result comes from a member.

use serde_json::{Value, json};

use super::merge::{self, Report};
use crate::json;

/// The longest message that the schema of a standard condition accepts.
const MESSAGE_LIMIT: usize = 32_768;

/// One condition for each type, status and reason, with the message `eu=..., us=...`.
pub(super) fn by_cluster(reports: &[Report]) -> Vec<Value> {
    let mut groups: Vec<(&Value, Vec<String>)> = Vec::new();
    for report in reports {
        for condition in of(report.status) {
            let message = format!("{}={}", report.cluster, json::text(condition, "/message"));
            let alike = |other: &Value| ["type", "status", "reason"].iter().all(|key| other[key] == condition[key]);
            match groups.iter_mut().find(|(first, _)| alike(first)) {
                Some((_, messages)) => messages.push(message),
                None => groups.push((condition, vec![message])),
            }
        }
    }
    groups.into_iter().map(|(first, messages)| with_message(first, messages.join(", "))).collect()
}

/// One condition for each type, in order of first appearance. Within a type, the first with the highest `weight` wins.
pub(super) fn by_type<'a, W: Ord>(all: impl Iterator<Item = &'a Value>, weight: impl Fn(&Value) -> W) -> Vec<Value> {
    by_key(all, "type", |next, held| weight(next) > weight(held))
}

/// One condition for each value of `key`, in order of first appearance. `replaces` takes the next and the one held.
pub(super) fn by_key<'a>(
    all: impl Iterator<Item = &'a Value>,
    key: &str,
    replaces: impl Fn(&Value, &Value) -> bool,
) -> Vec<Value> {
    let mut chosen: Vec<&Value> = Vec::new();
    for condition in all {
        match chosen.iter_mut().find(|other| other[key] == condition[key]) {
            Some(other) if replaces(condition, other) => *other = condition,
            Some(_) => {}
            None => chosen.push(condition),
        }
    }
    chosen.into_iter().cloned().collect()
}

pub(super) fn of(status: &Value) -> impl Iterator<Item = &Value> {
    json::list(status, "/conditions").iter().filter(|condition| condition.is_object())
}

/// The members in which a condition is true.
pub(super) fn holding<'a>(reports: &[Report<'a>], kind: &str) -> Vec<Report<'a>> {
    reports.iter().copied().filter(|report| json::is_true(report.status, kind)).collect()
}

pub(super) fn holds_everywhere(reports: &[Report], kind: &str) -> bool {
    !reports.is_empty() && reports.iter().all(|report| json::is_true(report.status, kind))
}

/// A true condition of the hub's own.
pub(super) fn new(kind: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": message})
}

/// `Failed`, naming the members that it comes from.
pub(super) fn failed(subject: &str, reason: &str, members: &[Report]) -> Option<Value> {
    let clusters: Vec<&str> = members.iter().map(|report| report.cluster).collect();
    let message = format!("{subject} executed failed in member clusters: {}", clusters.join(", "));
    (!members.is_empty()).then(|| new("Failed", reason, &message))
}

/// Gives `condition` the latest time at which a member's condition of its type became true.
pub(super) fn dated(condition: Value, reports: &[Report]) -> Value {
    let kind = json::text(&condition, "/type");
    let members = holding(reports, kind);
    let times = members.iter().filter_map(|report| json::condition(report.status, kind)?.get("lastTransitionTime"));
    let time = merge::latest(times);
    with_times(condition, &["lastTransitionTime"], |_| time)
}

/// Sets each of the times for which `time` has a value.
pub(super) fn with_times<'a>(mut condition: Value, names: &[&str], time: impl Fn(&str) -> Option<&'a Value>) -> Value {
    if let Some(fields) = condition.as_object_mut() {
        fields.extend(names.iter().filter_map(|name| Some(((*name).to_owned(), time(name)?.clone()))));
    }
    condition
}

fn with_message(condition: &Value, mut message: String) -> Value {
    message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
    let mut fields = condition.as_object().cloned().unwrap_or_default();
    fields.insert("message".into(), message.into());
    fields.into()
}
