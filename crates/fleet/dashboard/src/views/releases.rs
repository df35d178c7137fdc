//! The releases, each with its stages, its objects and its last revisions.

use std::collections::BTreeMap;

use navarch_api::rollout::{STAGED_ROLLOUT, StagedRollout};
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::{Page, matcher};
use super::row::Row;
use crate::Reading;
use crate::workload_state::{Group, WorkloadState};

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
    let words = |release: &StagedRollout| format!("{} {}", release.object(), release.arguments()).to_lowercase();
    let mut releases = Vec::from_iter(reading.releases.iter().filter(|it| matches(&words(it))));
    // A release whose rollout is complete can break later. The workloads come worst first.
    let mut worst = BTreeMap::new();
    for workload in reading.workloads.iter().take_while(|it| it.state.group() == Group::Attention) {
        if let Some(rollout) = reading.rollouts.get(&workload.status.id) {
            worst.entry(rollout.object()).or_insert(workload.state);
        }
    }
    let state = |release: &StagedRollout| {
        let stalled = release.status.settling.as_ref().filter(|it| it.is_stalled()).map(|_| WorkloadState::Stuck);
        let states = [WorkloadState::of_phase(release.status.phase), stalled, worst.get(&release.object()).copied()];
        states.into_iter().flatten().min().unwrap_or(WorkloadState::Healthy)
    };
    releases.sort_by_cached_key(|release| (state(release), release.object()));
    json!({
        "notices": reading.rights.notices(&[STAGED_ROLLOUT.plural], "releases are not shown"),
        "empty": reading.releases.is_empty(),
        "rows": Page::of(&releases, filter.page, |release| describe(reading, release, state(release))),
    })
}

fn describe(reading: &Reading, release: &StagedRollout, state: WorkloadState) -> Value {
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
        "state": state,
        "message": status.summary(),
        "stages": status.stages,
        "objects": Vec::from_iter(objects.iter().take(SHOWN_OBJECTS).map(|it| Row::brief(it))),
        "total": objects.len(),
        "revisions": Vec::from_iter(revisions),
    })
}
