//! Kyverno's policies.

use serde_json::Value;

use super::health::is_ready;
use super::kind::Kind;
use super::merge::Merge::{Conditions, Last, Sum, With};
use super::merge::{self, Report};
use super::status::Status;

pub(super) const KINDS: &[Kind] = &[policy("ClusterPolicy"), policy("Policy")];

const STATUS: Status = Status::merged(&[
    (With(ready_everywhere), &["ready"]),
    (Conditions, &["conditions"]),
    (Sum, &["rulecount"]),
    (Last, &["autogen", "validatingadmissionpolicy"]),
]);

const fn policy(name: &'static str) -> Kind {
    Kind {
        status: STATUS,
        // Newer releases have only the condition.
        healthy: Some(|policy| policy["status"]["ready"].as_bool().unwrap_or_else(|| is_ready(policy, &["Succeeded"]))),
        ..Kind::new("kyverno.io", &["v1", "v2beta1"], name)
    }
}

fn ready_everywhere(reports: &[Report]) -> Option<Value> {
    merge::values(reports, "ready").next()?;
    let is_ready = |status: &Value| status["ready"].as_bool().unwrap_or_else(|| crate::json::is_true(status, "Ready"));
    Some(reports.iter().all(|report| is_ready(report.status)).into())
}
