//! The Works of a rollout's objects, and which of them it still needs.
//!
//! A Work names the stored part that it was made from, so its health is known to describe that part and no other.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::ObjectRef;
use navarch_api::rollout::{Deleted, Part, RolloutStatus, StagedRollout};

use super::whereabouts::{is_gone, is_unnoted};
use crate::index::{Index, TrackedWork};
use crate::stored::StoredWork;

/// One object's Works by cluster, and the clusters that its bindings ask for.
pub struct Copies<'a> {
    works: BTreeMap<&'a str, &'a TrackedWork>,
    pub placed: BTreeSet<&'a str>,
    /// Where its release keeps it, if it has left the hub.
    former: Option<(&'a RolloutStatus, &'a Deleted)>,
}

impl<'a> Copies<'a> {
    /// The Works of a deleted object are found too.
    pub fn of(index: &'a Index, object: &ObjectRef) -> Self {
        let works = index.possible_bindings(object).into_iter().flat_map(|binding| index.works_of(&binding));
        Self::among(index, object, works, targets(index, object))
    }

    /// For a question about one cluster, which must not cost as much as one about all.
    fn in_cluster(index: &'a Index, object: &ObjectRef, cluster: &str) -> Self {
        let bindings = index.possible_bindings(object);
        let works = bindings.into_iter().flat_map(|binding| index.works_of_in(&binding, cluster));
        Self::among(index, object, works, targets(index, object).find(|name| *name == cluster).into_iter())
    }

    fn among(
        index: &'a Index,
        object: &ObjectRef,
        works: impl Iterator<Item = &'a TrackedWork>,
        placed: impl Iterator<Item = &'a str>,
    ) -> Self {
        let works = works.filter(|work| work.object.as_ref().is_some_and(|it| it.is(&object.group, &object.kind)));
        let release = index.rollout_of(object);
        let former = release
            .and_then(|it| Some((&it.status, it.status.deleted.iter().find(|gone| it.names(&gone.resource, object))?)));
        Self {
            former,
            works: works.map(|work| (work.cluster(), work)).collect(),
            placed: placed.filter(|cluster| index.open_cluster(cluster).is_some()).collect(),
        }
    }

    pub fn get(&self, cluster: &str) -> Option<&'a TrackedWork> {
        self.works.get(cluster).copied().filter(|work| !work.terminating)
    }

    /// The cluster's Work, if it was made from this part.
    pub fn holding(&self, cluster: &str, part: &Part) -> Option<&'a TrackedWork> {
        self.get(cluster).filter(|work| work.part == part.stored_as)
    }

    /// Also those that are on their way out.
    pub fn works(&self) -> impl Iterator<Item = &'a TrackedWork> {
        self.works.values().copied()
    }

    pub fn has_work_in(&self, cluster: &str) -> bool {
        self.works.contains_key(cluster)
    }

    pub fn has_works(&self) -> bool {
        !self.works.is_empty()
    }

    /// Whether the object is in the cluster, or on its way there.
    pub fn reaches(&self, cluster: &str) -> bool {
        self.placed.contains(cluster) || self.get(cluster).is_some() || self.is_kept_in(cluster)
    }

    fn is_kept_in(&self, cluster: &str) -> bool {
        self.former.is_some_and(|(status, it)| status.former_share(it, cluster, status.has_cluster(cluster)).is_some())
    }
}

fn targets<'a>(index: &'a Index, object: &ObjectRef) -> impl Iterator<Item = &'a str> + use<'a> {
    let bindings = index.bindings_of(object).filter(|binding| !binding.is_terminating());
    bindings.flat_map(|binding| binding.spec.target_names())
}

/// A rollout other than this one that wants something else of the part's object in the cluster.
pub fn opponent(index: &Index, rollout: &StagedRollout, cluster: &str, part: &Part) -> Option<ObjectRef> {
    let object = rollout.locate(&part.resource);
    let mut others = index.rollouts_involving(&object).filter(|other| other.key() != rollout.key());
    let opposes = |other: &StagedRollout| {
        let theirs = other.part_in(cluster, &object).filter(|theirs| theirs.stored_as != part.stored_as);
        theirs.is_some_and(|theirs| {
            theirs.released || other.object() == object || is_needed(index, other, theirs, cluster)
        })
    };
    others.find(|other| opposes(other)).map(|other| other.object())
}

fn is_needed(index: &Index, rollout: &StagedRollout, part: &Part, cluster: &str) -> bool {
    rollout.dependents(part).iter().any(|workload| Copies::in_cluster(index, workload, cluster).reaches(cluster))
}

/// Whether a release is placed in the cluster by more than its Jobs and what they may take along.
fn stays_in(index: &Index, rollout: &StagedRollout, cluster: &str) -> bool {
    let mut lasting = rollout.status.parts().filter(|it| it.released && it.run.is_none() && it.needed_by.is_empty());
    lasting.any(|part| targets(index, &rollout.locate(&part.resource)).any(|name| name == cluster))
}

/// Whether a Work that its own binding no longer asks for must stay: its deletion is staged and has not reached the
/// cluster, or the revision that the cluster has depends on it.
pub fn is_held_by_rollout(index: &Index, work: &StoredWork) -> bool {
    let (Some(object), cluster) = (&work.object, work.cluster()) else { return false };
    let is_deleted = is_gone(index, object);
    index.rollouts_involving(object).any(|rollout| {
        let (status, revision) = (&rollout.status, rollout.status.revision_of(cluster));
        let is_deletion = revision.is_some_and(|it| it.is_deletion());
        if rollout.object() == *object {
            return status.policy.spec.stage_deletion && is_deleted && !is_deletion;
        }
        if let Some(part) = rollout.part_in(cluster, object) {
            // A Job that has run goes with the next revision, or when the rest of its release leaves the cluster.
            let is_kept = || {
                is_unnoted(index, object)
                    || Copies::in_cluster(index, object, cluster).is_kept_in(cluster)
                    || (status.has_run(part, cluster) && stays_in(index, rollout, cluster))
            };
            return (part.released && is_deleted && is_kept()) || is_needed(index, rollout, part, cluster);
        }
        // What a revision drops goes last, and what the old pods need only when the new ones are healthy.
        let number = revision.map(|revision| revision.number);
        let gate = index.gate(&rollout.object(), cluster).filter(|gate| Some(gate.revision) == number);
        let earlier = Vec::from_iter(status.parts().filter(|part| rollout.names(&part.resource, object)));
        let is_on_trial = !is_deletion && (number.is_none() || number != status.stable_revision);
        let is_dropped =
            is_deleted && earlier.iter().any(|part| part.released) && !gate.is_some_and(|it| it.is_delivered);
        // A rollback could not bring data back.
        let keeps_data = work.holds_data && (is_deleted || earlier.iter().all(|part| !part.released));
        if is_on_trial && (is_dropped || keeps_data) {
            return true;
        }
        let is_running = |workload: &ObjectRef| Copies::in_cluster(index, workload, cluster).get(cluster).is_some();
        let is_changing =
            revision.is_none() || (status.assignment(cluster).is_some() && !gate.is_some_and(|it| it.is_healthy));
        is_changing && earlier.iter().any(|part| rollout.dependents(part).iter().any(is_running))
    })
}
