//! The questions from which health rules are put together. Each takes the member's whole object.

use serde_json::Value;

use crate::json;

pub(super) fn has(object: &Value, path: &str) -> bool {
    json::get(object, path).is_some()
}

/// The controller has seen the latest spec.
pub(super) fn is_current(object: &Value) -> bool {
    has(object, "/status")
        && json::int(object, "/status/observedGeneration") == json::int(object, "/metadata/generation")
}

/// The status says that it describes an older spec.
pub(super) fn is_stale(object: &Value) -> bool {
    has(object, "/status/observedGeneration")
        && json::int(object, "/status/observedGeneration") < json::int(object, "/metadata/generation")
}

/// Each of these counts is at least the one before it.
pub(super) fn reaches(object: &Value, counts: &[&str]) -> bool {
    counts.iter().map(|path| json::int(object, path)).is_sorted()
}

pub(super) fn is_one_of(object: &Value, path: &str, states: &[&str]) -> bool {
    states.contains(&json::text(object, path))
}

pub(super) fn holds(object: &Value, condition: &str) -> bool {
    json::is_true(&object["status"], condition)
}

/// `Ready` is true for one of these reasons.
pub(super) fn is_ready(object: &Value, reasons: &[&str]) -> bool {
    json::list(object, "/status/conditions").iter().any(|condition| {
        condition["type"] == "Ready" && condition["status"] == "True" && is_one_of(condition, "/reason", reasons)
    })
}
