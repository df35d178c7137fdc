//! Notes in a binding how much of its work is done, so that none of it is ever run again.

use navarch_api::binding::Binding;
use navarch_api::ending::{Ending, Sign};
use navarch_api::keys::annotation::FINISHED;
use navarch_api::rollout::{PER_CLUSTER_ANNOTATION, is_release};

use super::snapshot::Snapshot;
use crate::MetadataChanges;
use crate::index::TrackedWork;
use crate::render::Share;
use crate::reschedule::is_job;
use crate::rollout::{Attempt, run_id};
use crate::schedule::{Completions, has_finished};

/// Comes before the binding is scheduled.
pub fn note_progress(snapshot: &Snapshot, binding: &mut Binding) {
    if Sign::of(&snapshot.reference.group, &snapshot.reference.kind).is_none() {
        return;
    }
    let key = binding.key();
    let is_in_release =
        snapshot.index.rollout_policies().subject_of(snapshot.facts()).is_some_and(|it| is_release(&it));
    // A release keeps the copies of an earlier Job of this name until their turn.
    let run = is_in_release.then(|| run_id(&snapshot.document().value)).flatten();
    let is_this_run =
        |work: &&TrackedWork| run.as_ref().is_none_or(|run| Attempt::of(work).is_none_or(|made| made.run == *run));
    let report_of = |cluster: &str| {
        let mut works = snapshot.index.works_of_in(&key, cluster).filter(|work| !work.terminating);
        let observation = works.find(is_this_run)?.observation();
        observation.first().map(|object| object.ending())
    };
    let reports = Vec::from_iter(binding.spec.clusters.iter().map(|target| report_of(&target.name)));
    let mut completions = Completions::of(binding);
    if let Some(completions) = &mut completions {
        let done = binding.spec.clusters.iter().zip(&reports).filter(|(_, it)| **it == Some(Some(Ending::Succeeded)));
        completions.done.extend(done.map(|(target, _)| target.name.clone()));
        completions.store(binding);
    }
    // A policy may ask for another try elsewhere. The hub could not show that of a Job, whose end is final there.
    let retries = !is_job(&binding.spec) && binding.spec.failover.as_ref().is_some_and(|it| it.application.is_some());
    let is_final = |ending: Option<Ending>| ending.is_some_and(|ending| ending == Ending::Succeeded || !retries);
    let has_ended_everywhere =
        !reports.is_empty() && completions.is_none() && reports.iter().all(|report| is_final(report.flatten()));
    // Some kinds run again when they are edited.
    let stays_ended = has_finished(binding) && reports.iter().flatten().all(|ending| ending.is_some());
    let is_finished = is_final(snapshot.template().ending) || has_ended_everywhere || stays_ended;
    let is_per_cluster = run.is_some() && Share::of(&binding.spec) == Share::Whole;
    let switch = |is_on: bool| is_on.then(|| "true".to_owned());
    let annotations = [(FINISHED, switch(is_finished)), (PER_CLUSTER_ANNOTATION, switch(is_per_cluster))].into();
    MetadataChanges { annotations, labels: [].into() }.apply_to(&mut binding.metadata);
    if binding.spec.clusters.is_empty() && snapshot.document().value["spec"]["completionMode"] == "Indexed" {
        // A member's Job counts its indexes from zero, so a part of one would run another part's.
        fix_completions(snapshot, binding, Completions::unplaced);
    }
}

/// Comes after it has been scheduled.
pub fn note_shares(snapshot: &Snapshot, binding: &mut Binding) {
    if is_job(&binding.spec) && !binding.spec.clusters.is_empty() {
        let (clusters, uid) = (binding.spec.clusters.clone(), &snapshot.facts().uid);
        fix_completions(snapshot, binding, |total| Completions::divided(total, &clusters, uid));
    }
}

fn fix_completions(snapshot: &Snapshot, binding: &mut Binding, divide: impl FnOnce(i32) -> Completions) {
    let is_open =
        is_job(&binding.spec) && Share::of(&binding.spec) != Share::Whole && Completions::of(binding).is_none();
    if is_open && let Some(total) = snapshot.document().value["spec"]["completions"].as_i64() {
        divide(total.try_into().unwrap_or_default()).store(binding);
    }
}
