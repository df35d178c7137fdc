//! The Flink Kubernetes operator.

use navarch_api::Quantity;
use navarch_api::binding::Component;
use serde_json::{Map, Value};

use super::health::is_one_of;
use super::kind::Kind;
use super::merge::Merge::{Count, OfLastMember};
use super::merge::NAME;
use super::status::{Instead, Status};
use super::{java_size, pods};
use crate::rules::Replicas;
use crate::{Cause, json};

pub(super) const KINDS: &[Kind] = &[Kind {
    replicas: Some(replicas),
    components: Some(components),
    // A job runs in one cluster at a time, so there is nothing to add up.
    status: Status::merged(&[
        (OfLastMember, STATES),
        (OfLastMember, &["jobStatus", "reconciliationStatus", "clusterInfo", "taskManager", "observedGeneration"]),
    ])
    .unplaced(Instead::Unchanged)
    .unreported(Instead::Only(&[(NAME, STATES), (Count, &["observedGeneration"])])),
    healthy: Some(is_healthy),
    ..Kind::new("flink.apache.org", &["v1beta1"], "FlinkDeployment")
}];

const STATES: &[&str] = &["jobManagerDeploymentStatus", "lifecycleState", "error"];

/// Errors that would follow the job to any cluster.
const USER_ERRORS: &[&str] = &[
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CrashLoopBackOff",
    "ValidationException",
];

/// Health decides failover, so it asks whether another cluster might do better: only for a job that is stuck starting
/// through no fault of its own.
fn is_healthy(deployment: &Value) -> bool {
    let status = &deployment["status"];
    match json::text(status, "/jobStatus/state") {
        "" => is_stable(deployment),
        "CREATED" | "INITIALIZING" | "RECONCILING" => {
            USER_ERRORS.iter().any(|error| json::text(status, "/error").contains(error))
        }
        _ => true,
    }
}

fn is_stable(deployment: &Value) -> bool {
    is_one_of(deployment, "/status/jobManagerDeploymentStatus", &["READY"])
        && is_one_of(deployment, "/status/lifecycleState", &["STABLE"])
}

fn replicas(deployment: &Value) -> Result<Replicas, Cause> {
    let count = job_managers(deployment)?.saturating_add(task_managers(deployment)?);
    let mut requirements = pods::largest(&[pod(deployment, "taskManager"), pod(deployment, "jobManager")])?;
    let all = requirements.get_or_insert_default();
    all.namespace = json::text(deployment, "/metadata/namespace").to_owned();
    all.priority_class_name = json::text(&pod(deployment, "taskManager"), "/priorityClassName").to_owned();
    Ok(Replicas { count, requirements })
}

fn components(deployment: &Value) -> Result<Vec<Component>, Cause> {
    let roles = [("jobManager", job_managers(deployment)?), ("taskManager", task_managers(deployment)?)];
    let component =
        |(role, count): (&str, i32)| pods::prioritised_component(&role.to_lowercase(), count, &pod(deployment, role));
    roles.into_iter().map(component).collect()
}

fn job_managers(deployment: &Value) -> Result<i32, Cause> {
    Ok(pods::count(deployment, "/spec/jobManager/replicas")?.unwrap_or(1))
}

/// As many as are asked for, or else enough to give each parallel task a slot. Without a slot count, one.
fn task_managers(deployment: &Value) -> Result<i32, Cause> {
    if let Some(count) = pods::count(deployment, "/spec/taskManager/replicas")? {
        return Ok(count);
    }
    let flat = pods::count(deployment, "/spec/flinkConfiguration/taskmanager.numberOfTaskSlots")?;
    let nested = pods::count(deployment, "/spec/flinkConfiguration/taskmanager/numberOfTaskSlots")?;
    let parallelism = pods::count(deployment, "/spec/job/parallelism")?.unwrap_or(1).max(1);
    Ok((parallelism - 1).checked_div(flat.or(nested).unwrap_or(0)).map_or(1, |full| full + 1))
}

fn pod(deployment: &Value, role: &str) -> Value {
    let (spec, role) = (&deployment["spec"], &deployment["spec"][role]);
    let mut requests: Map<_, _> = json::pick(&role["resource"], &["cpu", "memory"]);
    if let Some(memory) = requests.get_mut("memory") {
        // A size that is also a quantity is read as one, as Karmada reads it.
        let text = memory.as_str().filter(|text| text.parse::<Quantity>().is_err());
        if let Some(bytes) = text.and_then(|text| java_size::parse(text, 1)) {
            *memory = java_size::quantity(bytes).into();
        }
    }
    pods::synthesise(requests, &[&spec["podTemplate"]["spec"], &role["podTemplate"]["spec"]])
}
