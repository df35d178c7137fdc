//! Volcano's batch jobs.

use jiff::SignedDuration;
use navarch_api::binding::Component;
use serde_json::Value;

use super::health::is_one_of;
use super::kind::Kind;
use super::merge::Merge::{Largest, Sum, United, With, Worst};
use super::merge::{self, Ranking, Report};
use super::pods;
use super::status::Status;
use crate::{Cause, json};

pub(super) const KINDS: &[Kind] = &[Kind {
    components: Some(tasks),
    status: Status::mirrored(&[
        // The conditions are the history of the state, so both come from the same member.
        (Worst(&PHASES), &["state", "conditions"]),
        (Sum, &["pending", "running", "succeeded", "failed", "terminating", "unknown"]),
        (Sum, &["minAvailable", "retryCount", "taskStatusCount"]),
        (Largest, &["version"]),
        (United, &["controlledResources"]),
        (With(longest_run), &["runningDuration"]),
    ]),
    healthy: Some(|job| is_one_of(job, "/status/state/phase", &["Running", "Completing", "Completed"])),
    ..Kind::new("batch.volcano.sh", &["v1alpha1"], "Job")
}];

const PHASES: Ranking = Ranking(
    "/state/phase",
    &[
        "Failed",
        "Aborted",
        "Terminated",
        "Aborting",
        "Terminating",
        "Restarting",
        "Pending",
        "Running",
        "Completing",
        "Completed",
    ],
);

/// A task needs room for the pods without which its gang does not start.
fn tasks(job: &Value) -> Result<Vec<Component>, Cause> {
    let components = json::list(job, "/spec/tasks").iter().enumerate().map(|(index, task)| {
        let name = task["name"].as_str().filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("task-{index}"), str::to_owned);
        let count = pods::count(task, "/minAvailable")?.or(pods::count(task, "/replicas")?).unwrap_or(1);
        pods::component(&name, count, &task["template"]["spec"])
    });
    components.collect()
}

fn longest_run(reports: &[Report]) -> Option<Value> {
    let length = |duration: &&Value| duration.as_str()?.parse::<SignedDuration>().ok();
    merge::values(reports, "runningDuration").max_by_key(length).cloned()
}
