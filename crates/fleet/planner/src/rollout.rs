//! Staged rollouts: which revision of an object or a release each cluster is to have.
//!
//! 1. [`RolloutPolicies::govern`] finds the policy in force.
//! 2. [`Content`] tells whether an object has changed, and [`begin`] and [`revise`] number its revisions.
//!    A release's edits [`settle`] first.
//! 3. [`advance`] lets the latest revision into the clusters whose turn it is, or takes it back.
//! 4. A cluster's [`Gate`] says which of that revision's objects may change there so far.
//!
//! All that these remember is in the [`RolloutStatus`] that they return. It is stored before anything is delivered.

mod advance;
mod content;
mod gate;
mod history;
mod policies;
mod runs;
mod settle;
mod stages;

use std::collections::BTreeSet;

use navarch_api::rollout::{ClusterState, Part, Phase, Revision, RolloutStatus, STATUS_VERSION, members};

pub use self::advance::{Advanced, Health, Report, Situation, advance};
pub use self::content::Content;
pub use self::gate::{Gate, Gates, MissingDependency};
pub(crate) use self::history::record_history;
pub use self::policies::{Activity, RolloutPolicies};
pub(crate) use self::runs::{Attempt, forget_runs, record_run, run_id, spare_runs};
pub(crate) use self::settle::settle;
pub use self::stages::{Outline, outline};

/// What the clusters have when an object comes under a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// The object as it is, or nothing while its first delivery needs no staging.
    Current,
    /// Something of which there is no revision, or nothing. They keep that until their stage's turn.
    Unknown,
}

/// The status of an object's first revision.
pub fn begin(parts: Vec<Part>, baseline: Baseline) -> RolloutStatus {
    RolloutStatus {
        version: STATUS_VERSION,
        revision: 1,
        stable_revision: (baseline == Baseline::Current).then_some(1),
        revisions: vec![Revision { number: 1, parts, restores: None }],
        ..RolloutStatus::default()
    }
}

/// Takes `parts` for the object as it is now, or for its deletion if there are none. A change starts a revision from
/// the first stage, and every cluster keeps what it has until its turn.
pub fn revise(status: &mut RolloutStatus, parts: Vec<Part>) {
    admit_dependencies(status, &parts);
    let is_stable = status.stable_revision == Some(status.revision);
    if status.latest().is_some_and(|latest| latest.parts.len() == parts.len() && is_made_of(latest, &parts)) {
        return;
    }
    // Going back to a good state is a rollback, which waits for nothing.
    let to_stable = status.stable().filter(|stable| !is_stable && is_made_of(stable, &parts)).cloned();
    if to_stable.is_none() && status.latest().is_some_and(|it| is_made_of(it, &parts)) && !awaits_clusters(status) {
        return;
    }
    let to_previous = || status.previous.take_if(|it| it.parts.iter().any(|it| it.released) && is_made_of(it, &parts));
    let number = status.revision.saturating_add(1);
    let revision = match to_stable.or_else(to_previous) {
        Some(good) => {
            status.stable_revision = Some(number);
            Revision { number, parts: good.parts, restores: Some(good.number) }
        }
        None => Revision { number, parts, restores: None },
    };
    status.revisions.push(revision);
    (status.revision, status.phase, status.failure) = (number, Phase::Progressing, String::new());
}

/// Makes `parts` the good revision at once, with none to go back to. The history, and where Jobs have run, stay.
pub(crate) fn start_over(status: &mut RolloutStatus, parts: Vec<Part>) {
    let number = status.revision.saturating_add(1);
    status.revisions.push(Revision { number, parts, restores: None });
    (status.revision, status.stable_revision, status.previous) = (number, Some(number), None);
    (status.phase, status.failure) = (Phase::Progressing, String::new());
}

/// Whether the latest revision is yet to be given to some cluster, where a Job that has been deleted must not run.
fn awaits_clusters(status: &RolloutStatus) -> bool {
    let mut clusters = status.stages.iter().flat_map(|stage| &stage.clusters);
    !status.phase.has_failed() && clusters.any(|it| it.state == ClusterState::Waiting)
}

/// A dependency that has only just appeared is a first delivery: the revisions that lacked it get it at once.
fn admit_dependencies(status: &mut RolloutStatus, parts: &[Part]) {
    let (own, dependencies) = parts.split_at(members(parts).len());
    let known = BTreeSet::from_iter(status.parts().map(|part| part.resource.identity()));
    let is_new = |part: &&Part| !known.contains(&part.resource.identity());
    let arrivals: Vec<_> = dependencies.iter().filter(is_new).cloned().collect();
    for revision in status.revisions.iter_mut().filter(|it| !arrivals.is_empty() && are_alike(it.members(), own)) {
        revision.parts.extend_from_slice(&arrivals);
    }
}

fn is_made_of(revision: &Revision, parts: &[Part]) -> bool {
    revision.is_deletion() == parts.is_empty() && are_alike(&revision.parts, parts)
}

/// A release's Job may be missing from `now`, with what only it needs. Helm and the hub's own controllers delete those
/// that have finished.
fn are_alike(before: &[Part], now: &[Part]) -> bool {
    let states = |parts| BTreeSet::from_iter(<[Part]>::iter(parts).map(|it| (&it.stored_as, it.resource.identity())));
    let (old, new) = (states(before), states(now));
    let jobs = BTreeSet::from_iter(before.iter().filter(|it| it.run.is_some()).map(|it| it.resource.identity()));
    let serves_jobs = |part: &Part| {
        !part.released && !part.needed_by.is_empty() && part.needed_by.iter().all(|it| jobs.contains(&it.identity()))
    };
    let is_kept = |part: &Part| new.contains(&(&part.stored_as, part.resource.identity()));
    new.is_subset(&old) && before.iter().all(|part| is_kept(part) || part.run.is_some() || serves_jobs(part))
}
