//! The releases, each with its stages, its objects and its last revisions.

use navarch_api::rollout::{Phase, STAGED_ROLLOUT, StagedRollout};
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::{Page, matcher};
use super::row::Row;
use crate::Reading;
use crate::workload_state::WorkloadState;

const SHOWN_OBJECTS: usize = 12;
const SHOWN_REVISIONS: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    search: String,
    page: usize,
}

pub fn view(reading: &Reading, filter: &Filter) -> Value {
    let matches = matcher(&filter.search);
    let mut releases =
        Vec::from_iter(reading.releases.iter().filter(|it| matches(&it.object().to_string().to_lowercase())));
    releases.sort_by_key(|release| (state(release.status.phase), release.object()));
    json!({
        "notices": reading.rights.notices(&[STAGED_ROLLOUT.plural], "releases are not shown"),
        "empty": reading.releases.is_empty(),
        "rows": Page::of(&releases, filter.page, |release| describe(reading, release)),
    })
}

fn state(phase: Phase) -> WorkloadState {
    WorkloadState::of_phase(phase).unwrap_or(WorkloadState::Healthy)
}

fn describe(reading: &Reading, release: &StagedRollout) -> Value {
    let (id, status) = (release.object(), &release.status);
    let is_member = |object| reading.rollouts.get(object).is_some_and(|it| it.metadata.uid == release.metadata.uid);
    let objects = Vec::from_iter(reading.workloads.iter().filter(|workload| is_member(&workload.status.id)));
    let revisions = status.history.iter().rev().take(SHOWN_REVISIONS).map(|entry| {
        let requests = release.spec.log.iter().filter(|request| request.revision == entry.revision);
        let events = entry.changes.iter().cloned().chain(requests.map(ToString::to_string));
        json!({"number": entry.revision, "time": entry.time, "outcome": entry.outcome(status), "events": Vec::from_iter(events)})
    });
    json!({
        "namespace": id.namespace,
        "name": id.name,
        "arguments": release.arguments(),
        "state": state(status.phase),
        "message": status.summary(),
        "stages": status.stages,
        "objects": Vec::from_iter(objects.iter().take(SHOWN_OBJECTS).map(|it| Row::brief(it))),
        "total": objects.len(),
        "revisions": Vec::from_iter(revisions),
    })
}
