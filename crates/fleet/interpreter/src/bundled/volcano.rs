//! Volcano's batch jobs.

use jiff::SignedDuration;
use navarch_api::binding::Component;
use serde_json::{Value, json};

use super::health::is_one_of;
use super::kind::Kind;
use super::merge::Merge::{Largest, Sum, United, With};
use super::merge::{self, Report};
use super::status::Status;
use super::{conditions, pods};
use crate::{Cause, json};

pub(super) const KINDS: &[Kind] = &[Kind {
    components: Some(tasks),
    status: Status::mirrored(&[
        (With(outcome), &["state"]),
        (With(history), &["conditions"]),
        (Sum, &["pending", "running", "succeeded", "failed", "terminating", "unknown"]),
        (Sum, &["minAvailable", "retryCount", "taskStatusCount"]),
        (Largest, &["version"]),
        (United, &["controlledResources"]),
        (With(longest_run), &["runningDuration"]),
    ]),
    healthy: Some(|job| is_one_of(job, "/status/state/phase", HEALTHY)),
    ..Kind::new("batch.volcano.sh", &["v1alpha1"], "Job")
}];

/// Every phase but `Failed`. A job is aborted or terminated by a command or by its own policies.
const HEALTHY: &[&str] = &[
    "Pending",
    "Running",
    "Restarting",
    "Completing",
    "Completed",
    "Aborting",
    "Aborted",
    "Terminating",
    "Terminated",
];

/// A task needs room for the pods without which its gang does not start.
fn tasks(job: &Value) -> Result<Vec<Component>, Cause> {
    let components = json::list(job, "/spec/tasks").iter().enumerate().map(|(index, task)| {
        let name = task["name"].as_str().filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("task-{index}"), str::to_owned);
        let count = pods::count(task, "/minAvailable")?.unwrap_or(1);
        pods::component(&name, count, &task["template"]["spec"])
    });
    components.collect()
}

/// Over several members, a job has a state only once it has failed somewhere or completed everywhere.
fn outcome(reports: &[Report]) -> Option<Value> {
    let failed = in_phase(reports, &["Failed", "Aborted"]);
    let (state, members) = if !failed.is_empty() {
        let clusters: Vec<&str> = failed.iter().map(|report| report.cluster).collect();
        let message = format!("Job failed in clusters: {}", clusters.join(","));
        (json!({"phase": "Failed", "reason": "VolcanoJobFailed", "message": message}), &*failed)
    } else if reports.iter().all(|report| report.status["state"]["phase"] == "Completed") {
        (json!({"phase": "Completed", "reason": "Completed", "message": "Job completed successfully"}), reports)
    } else {
        return None;
    };
    let time = merge::latest(members.iter().map(|report| &report.status["state"]["lastTransitionTime"]));
    Some(conditions::with_times(state, &["lastTransitionTime"], |_| time))
}

/// The conditions list the phases passed: those of the first member to stop short, or else each phase at its latest.
fn history(reports: &[Report]) -> Option<Value> {
    let stopped = in_phase(reports, &["Failed", "Aborting", "Aborted", "Terminating", "Terminated"]);
    if let Some(first) = stopped.first() {
        return json::get(first.status, "/conditions").cloned();
    }
    let all = reports.iter().flat_map(|report| conditions::of(report.status));
    let time = |condition: &Value| merge::time(&condition["lastTransitionTime"]);
    merge::listed(conditions::by_key(all, "status", |next, held| time(next) > time(held)))
}

fn in_phase<'a>(reports: &[Report<'a>], phases: &[&str]) -> Vec<Report<'a>> {
    reports.iter().copied().filter(|report| is_one_of(report.status, "/state/phase", phases)).collect()
}

fn longest_run(reports: &[Report]) -> Option<Value> {
    let length = |duration: &&Value| duration.as_str()?.parse::<SignedDuration>().ok();
    merge::values(reports, "runningDuration").max_by_key(length).cloned()
}
