//! The Spark operator.

use navarch_api::binding::Component;
use serde_json::{Map, Value};

use super::health::is_one_of;
use super::java_size::{self, MEBIBYTE};
use super::kind::Kind;
use super::merge::Merge::{Count, Dropped, Latest, OrBlank, United, Worst};
use super::merge::Ranking;
use super::pods;
use super::status::Status;
use crate::{Cause, json};

pub(super) const GROUP: &str = "sparkoperator.k8s.io";

pub(super) const KINDS: &[Kind] = &[Kind {
    components: Some(components),
    status: Status::mirrored(&[
        (Worst(&STATES), &["applicationState"]),
        (Count, &["executionAttempts", "submissionAttempts"]),
        (OrBlank(&Latest), &["lastSubmissionAttemptTime", "terminationTime"]),
        (United, &["executorState"]),
        (Dropped, &["driverInfo", "sparkApplicationId", "submissionID"]),
    ]),
    // After the other failures, the operator either tries again or moves on to FAILED.
    healthy: Some(|application| {
        application["status"]["applicationState"]["state"].as_str().is_some_and(|state| state != "FAILED")
    }),
    ..Kind::new(GROUP, &["v1beta2"], "SparkApplication")
}];

const STATES: Ranking = Ranking(
    "/applicationState/state",
    &[
        "FAILED SUBMISSION_FAILED FAILING",
        "INVALIDATING",
        "RESUMING RUNNING",
        "SUCCEEDING",
        "SUSPENDING SUSPENDED",
        "PENDING_RERUN SUBMITTED",
        "UNKNOWN",
        "COMPLETED",
    ],
);

// Spark's own defaults.
const HEAP: f64 = (1024 * MEBIBYTE) as f64;
const LEAST_OVERHEAD: f64 = (384 * MEBIBYTE) as f64;
const JVM_OVERHEAD: f64 = 0.1;
const OTHER_OVERHEAD: f64 = 0.4;

fn components(application: &Value) -> Result<Vec<Component>, Cause> {
    let component = |role, count| pods::prioritised_component(role, count, &pod(application, role)?);
    Ok(vec![component("driver", 1)?, component("executor", executors(application)?)?])
}

/// With dynamic allocation, Spark starts with the largest of three counts.
fn executors(application: &Value) -> Result<i32, Cause> {
    let mut count = pods::count(application, "/spec/executor/instances")?;
    if application["spec"]["dynamicAllocation"]["enabled"] == true {
        for path in ["/spec/dynamicAllocation/initialExecutors", "/spec/dynamicAllocation/minExecutors"] {
            count = count.max(pods::count(application, path)?);
        }
    }
    Ok(count.unwrap_or(1))
}

fn pod(application: &Value, role: &str) -> Result<Value, Cause> {
    let spec = &application["spec"][role];
    let cpu = json::get(spec, "/cores").cloned().unwrap_or(1.into());
    let memory = java_size::quantity(memory(application, role)?);
    let mut requests = Map::from_iter([("cpu".to_owned(), cpu), ("memory".to_owned(), memory.into())]);
    if let (Some(name), count @ 1..) = (spec["gpu"]["name"].as_str(), json::int(spec, "/gpu/quantity")) {
        requests.insert(name.to_owned(), count.into());
    }
    Ok(pods::synthesise(requests, &[&application["spec"], &spec["template"]["spec"], spec]))
}

/// The heap and its overhead, in bytes.
fn memory(application: &Value, role: &str) -> Result<f64, Cause> {
    let heap = size(application, role, "memory")?.unwrap_or(HEAP);
    let default = if is_one_of(application, "/spec/type", &["Python", "R"]) { OTHER_OVERHEAD } else { JVM_OVERHEAD };
    let factor = &application["spec"]["memoryOverheadFactor"];
    let factor = factor.as_f64().or_else(|| factor.as_str()?.parse().ok()).unwrap_or(default);
    Ok(heap + size(application, role, "memoryOverhead")?.unwrap_or((heap * factor).max(LEAST_OVERHEAD)))
}

fn size(application: &Value, role: &str, field: &str) -> Result<Option<f64>, Cause> {
    let text = match &application["spec"][role][field] {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let malformed = || Cause::Malformed(format!("spec.{role}.{field} must be a size such as 512m or 2g"));
    java_size::parse(&text, MEBIBYTE).map(Some).ok_or_else(malformed)
}
