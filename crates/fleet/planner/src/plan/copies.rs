//! What the Works say of a rollout, and which of them it still needs.
//!
//! A Work names the stored part that it was made from, so its health is known to describe that part and no other.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::ObjectRef;
use navarch_api::rollout::{Part, Phase, RolloutStatus, StagedRollout};
use navarch_api::work::{ManifestStatus, ResourceHealth, ResourceIdentifier};

use crate::index::{Index, TrackedWork};
use crate::rollout::{Health, Report};
use crate::stored::StoredWork;

/// One object's Works by cluster, and the clusters that its bindings ask for.
pub struct Copies<'a> {
    works: BTreeMap<&'a str, &'a TrackedWork>,
    pub placed: BTreeSet<&'a str>,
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
        index: &Index,
        object: &ObjectRef,
        works: impl Iterator<Item = &'a TrackedWork>,
        placed: impl Iterator<Item = &'a str>,
    ) -> Self {
        let works = works.filter(|work| work.object.as_ref().is_some_and(|it| it.is(&object.group, &object.kind)));
        Self {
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

    pub fn has_works(&self) -> bool {
        !self.works.is_empty()
    }

    /// Whether the object is in the cluster, or on its way there.
    pub fn reaches(&self, cluster: &str) -> bool {
        self.placed.contains(cluster) || self.get(cluster).is_some()
    }
}

fn targets<'a>(index: &'a Index, object: &ObjectRef) -> impl Iterator<Item = &'a str> + use<'a> {
    let bindings = index.bindings_of(object).filter(|binding| !binding.is_terminating());
    bindings.flat_map(|binding| binding.spec.target_names())
}

/// Whether a rollout other than this one wants something else of a dependency in the cluster.
pub fn is_opposed(index: &Index, rollout: &StagedRollout, cluster: &str, part: &Part) -> bool {
    let object = rollout.locate(&part.resource);
    index.rollouts_involving(&object).filter(|other| other.key() != rollout.key()).any(|other| {
        other.part_in(cluster, &object).is_some_and(|theirs| theirs.stored_as != part.stored_as)
            && Copies::in_cluster(index, &other.object(), cluster).reaches(cluster)
    })
}

/// Whether a Work that its own binding no longer asks for must stay: its deletion is staged and has not reached the
/// cluster, or the revision that the cluster has depends on it.
pub fn is_held_by_rollout(index: &Index, work: &StoredWork) -> bool {
    let (Some(object), cluster) = (&work.object, work.cluster()) else { return false };
    index.rollouts_involving(object).any(|rollout| {
        let (status, workload) = (&rollout.status, rollout.object());
        let revision = status.revision_of(cluster);
        if workload == *object {
            let is_deleted = index.template(object).is_none_or(|template| template.terminating);
            return status.policy.spec.stage_deletion && is_deleted && !revision.is_some_and(|it| it.is_deletion());
        }
        let copies = Copies::in_cluster(index, &workload, cluster);
        if rollout.part_in(cluster, object).is_some() {
            return copies.reaches(cluster);
        }
        let next = revision.and_then(|revision| revision.parts.first());
        let has_moved_on = next.and_then(|part| copies.holding(cluster, part)).is_some_and(|work| work.is_applied());
        status.phase != Phase::Complete && copies.get(cluster).is_some() && !has_moved_on
    })
}

/// What each cluster says of the revision that `status` gives it.
pub fn reports(index: &Index, rollout: &StagedRollout, status: &RolloutStatus) -> BTreeMap<String, Option<Report>> {
    let own = Copies::of(index, &rollout.object());
    let mut clusters = own.placed.clone();
    if status.latest().is_some_and(|latest| latest.is_deletion()) {
        let emptied = status.clusters.iter().filter(|it| it.revision == status.revision).map(|it| it.name.as_str());
        clusters = own.works.keys().copied().chain(emptied).filter(|it| index.open_cluster(it).is_some()).collect();
    }
    let objects: BTreeSet<_> = status.parts().map(|part| rollout.locate(&part.resource)).collect();
    let copies = objects.into_iter().map(|object| (object.clone(), Copies::of(index, &object))).collect();
    let reporter = Reporter { index, rollout, status, own, copies };
    clusters.into_iter().map(|cluster| (cluster.to_owned(), reporter.report(cluster))).collect()
}

struct Reporter<'a> {
    index: &'a Index,
    rollout: &'a StagedRollout,
    status: &'a RolloutStatus,
    own: Copies<'a>,
    copies: BTreeMap<ObjectRef, Copies<'a>>,
}

impl Reporter<'_> {
    fn report(&self, cluster: &str) -> Option<Report> {
        let revision = self.status.numbered(self.status.assignment(cluster)?.revision)?;
        let health = match revision.parts.split_first() {
            Some((workload, dependencies)) => self.health(cluster, workload, dependencies)?,
            // A deletion is done when the Work is gone.
            None if self.own.works.contains_key(cluster) => return None,
            None => Health::Healthy,
        };
        Some(Report { revision: revision.number, health })
    }

    /// `None` while the cluster has not answered for all of them.
    fn health(&self, cluster: &str, workload: &Part, dependencies: &[Part]) -> Option<Health> {
        for part in dependencies.iter().filter(|part| part.stored_as.is_some()) {
            let Some(work) = self.copies.get(&self.rollout.locate(&part.resource))?.holding(cluster, part) else {
                return is_opposed(self.index, self.rollout, cluster, part).then_some(Health::Blocked);
            };
            if !work.is_answered() {
                return None;
            }
            let is_changed = self.status.stable().is_some_and(|stable| !stable.parts.contains(part));
            if is_changed && !work.is_applied() {
                return Some(Health::Unhealthy);
            }
        }
        let work = self.own.holding(cluster, workload)?;
        if !work.is_applied() {
            // A suspended Work has answered without having been tried.
            return (work.is_answered() && !work.suspended).then_some(Health::Unhealthy);
        }
        let observation = work.observation();
        let observed = observation.first()?;
        match observed.health {
            _ if has_old_pods(observed) => Some(Health::Unhealthy),
            Some(ResourceHealth::Healthy) => Some(Health::Healthy),
            Some(ResourceHealth::Unhealthy) => Some(Health::Unhealthy),
            Some(ResourceHealth::Unknown) | None => None,
        }
    }
}

/// Karmada's agent counts a Deployment's available pods of all versions, so it calls a single replica healthy whose
/// successor never starts.
fn has_old_pods(observed: &ManifestStatus) -> bool {
    let count = |field: &str| observed.status.as_ref().and_then(|status| status[field].as_i64()).unwrap_or_default();
    let ResourceIdentifier { group, kind, .. } = &observed.identifier;
    (group.as_str(), kind.as_str()) == ("apps", "Deployment") && count("replicas") > count("updatedReplicas")
}
