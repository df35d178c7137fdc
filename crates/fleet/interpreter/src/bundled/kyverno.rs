//! Kyverno's policies.

use serde_json::Value;

use super::health::is_ready;
use super::kind::Kind;
use super::merge::Merge::{Conditions, Last, Sum, With};
use super::merge::{self, Report};
use super::status::{Instead, Status};

pub(super) const KINDS: &[Kind] = &[policy("ClusterPolicy"), policy("Policy")];

const STATUS: Status = Status::merged(&[
    (With(ready_everywhere), &["ready"]),
    (Conditions, &["conditions"]),
    (With(rule_counts), &["rulecount"]),
    (Last, &["autogen"]),
])
.unplaced(Instead::Only(&[]));

const fn policy(name: &'static str) -> Kind {
    Kind {
        status: STATUS,
        // Newer releases have only the condition.
        healthy: Some(|policy| policy["status"]["ready"].as_bool().unwrap_or_else(|| is_ready(policy, &["Succeeded"]))),
        ..Kind::new("kyverno.io", &["v1", "v2beta1"], name)
    }
}

fn rule_counts(reports: &[Report]) -> Option<Value> {
    let sums = Sum.apply(reports, "rulecount").unwrap_or_default();
    Some(merge::counts(&sums, &["validate", "generate", "mutate", "verifyimages"]))
}

fn ready_everywhere(reports: &[Report]) -> Option<Value> {
    merge::values(reports, "ready").next()?;
    let is_ready = |status: &Value| status["ready"].as_bool().unwrap_or_else(|| crate::json::is_true(status, "Ready"));
    Some(reports.iter().all(|report| is_ready(report.status)).into())
}
