//! Kubeflow Notebooks: one pod, whose container's state is the status.

use serde_json::Value;

use super::health::{has, is_one_of};
use super::kind::Kind;
use super::merge::Merge::{Count, With};
use super::merge::Report;
use super::status::{Reflect, Status};
use super::{conditions, pods};
use crate::json;

pub(super) const KINDS: &[Kind] = &[Kind {
    replicas: Some(|notebook| pods::replicas(1, &notebook["spec"]["template"]["spec"])),
    status: Status::mirrored(&[
        (Count, &["readyReplicas"]),
        (With(worst_state), &["containerState"]),
        (With(outcome), &["conditions"]),
    ])
    .reflecting(Reflect::FieldsCounting("readyReplicas")),
    healthy: Some(|notebook| !matches!(state(&notebook["status"]), State::Failed | State::Unknown)),
    ..Kind::new("kubeflow.org", &["v1", "v1beta1"], "Notebook")
}];

/// In order of how much a user needs to see it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Unknown,
    Running,
    Starting,
    Exited,
    Failed,
}

fn state(status: &Value) -> State {
    let container = &status["containerState"];
    if has(container, "/running") {
        State::Running
    } else if is_one_of(container, "/waiting/reason", &["ContainerCreating", "PodInitializing"]) {
        State::Starting
    } else if container["terminated"]["reason"] == "Completed" && json::int(container, "/terminated/exitCode") == 0 {
        State::Exited
    } else if has(container, "/waiting") || has(container, "/terminated") {
        State::Failed
    } else {
        State::Unknown
    }
}

fn worst_state(reports: &[Report]) -> Option<Value> {
    let worst = reports.iter().max_by_key(|report| state(report.status))?;
    json::get(worst.status, "/containerState").cloned()
}

fn outcome(reports: &[Report]) -> Option<Value> {
    let failed: Vec<Report> = reports.iter().copied().filter(|report| state(report.status) == State::Failed).collect();
    let ready = reports.iter().all(|report| json::int(report.status, "/readyReplicas") > 0);
    let outcome = conditions::failed("Notebook", "NotebookFailed", &failed)
        .or_else(|| ready.then(|| conditions::new("Ready", "Ready", "All notebooks are ready")));
    Some(vec![conditions::dated(outcome?, reports, &["lastTransitionTime"])].into())
}
