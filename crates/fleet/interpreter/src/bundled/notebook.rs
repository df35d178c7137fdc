//! Kubeflow Notebooks: one pod, whose container's state is the status.

use serde_json::{Value, json};

use super::health::{has, is_one_of};
use super::kind::Kind;
use super::merge::Merge::{Count, With};
use super::merge::{self, Report};
use super::status::{Reflect, Status};
use super::{conditions, pods};
use crate::json;

pub(super) const KINDS: &[Kind] = &[Kind {
    replicas: Some(|notebook| pods::replicas(1, &notebook["spec"]["template"]["spec"])),
    status: Status::mirrored(&[
        (Count, &["readyReplicas"]),
        (With(container_state), &["containerState"]),
        (With(outcome), &["conditions"]),
    ])
    .reflecting(Reflect::FieldsCounting(&["readyReplicas"])),
    healthy: Some(is_healthy),
    ..Kind::new("kubeflow.org", &["v1", "v1beta1"], "Notebook")
}];

fn is_healthy(notebook: &Value) -> bool {
    let container = &notebook["status"]["containerState"];
    has(container, "/running")
        || is_one_of(container, "/waiting/reason", &["ContainerCreating"])
        || container["terminated"]["reason"] == "Completed" && json::int(container, "/terminated/exitCode") == 0
}

/// The members that have reported, but have no running container.
fn not_running<'a>(reports: &[Report<'a>]) -> Vec<Report<'a>> {
    let is_down = |report: &Report| !report.status.is_null() && !has(report.status, "/containerState/running");
    reports.iter().copied().filter(is_down).collect()
}

/// That of the last member in which it does not run, or else of the one in which it started last.
fn container_state(reports: &[Report]) -> Option<Value> {
    let Some(down) = not_running(reports).pop() else {
        let started = |state: &&Value| merge::time(&state["running"]["startedAt"]);
        return merge::values(reports, "containerState").max_by_key(started).cloned();
    };
    // A pod that has no node has no container.
    let state =
        Some(&down.status["containerState"]).filter(|state| has(state, "/waiting") || has(state, "/terminated"));
    Some(state.cloned().unwrap_or_else(|| json!({"waiting": {"reason": "Unschedulable"}})))
}

fn outcome(reports: &[Report]) -> Option<Value> {
    let ready = reports.iter().all(|report| json::int(report.status, "/readyReplicas") > 0);
    let outcome = conditions::failed("Notebook", "NotebookFailed", &not_running(reports))
        .or_else(|| ready.then(|| conditions::new("Ready", "Ready", "All notebooks are ready")));
    Some(vec![conditions::dated(outcome?, reports)].into())
}
