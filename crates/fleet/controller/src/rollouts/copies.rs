//! What the Works say of a rollout, and which of them it still needs.
//!
//! A Work names the stored part that it was made from, so its health is known to describe that part and no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::names;
use navarch_api::rollout::{Part, Phase, RolloutStatus};
use navarch_api::work::{ManifestStatus, ResourceHealth, ResourceIdentifier};
use navarch_planner::rollout::{Health, Report};
use navarch_runtime::Key;

use super::Tracked;
use crate::hub::Hub;
use crate::templates::TemplateKey;
use crate::works::StoredWork;

/// One object's Works by cluster, and the clusters that its bindings ask for.
pub struct Copies {
    works: BTreeMap<String, Arc<StoredWork>>,
    pub placed: BTreeSet<String>,
}

impl Copies {
    /// The Works of a deleted object are found too.
    pub fn of(hub: &Hub, object: &TemplateKey) -> Self {
        let works = Self::owners(hub, object).into_iter().flat_map(|binding| hub.works_of(&binding));
        let works = works.filter(|work| work.object.as_ref().is_some_and(|it| it.kind == object.kind));
        let mut placed = BTreeSet::new();
        for binding in hub.bindings_of(object).iter().filter(|binding| !binding.is_terminating()) {
            let required = binding.spec.required_by.iter().flat_map(|parent| &parent.clusters);
            placed.extend(binding.spec.clusters.iter().chain(required).map(|it| it.name.clone()));
        }
        placed.retain(|cluster| hub.open_cluster(cluster).is_some());
        Self { works: works.map(|work| (work.cluster().to_owned(), work)).collect(), placed }
    }

    /// The bindings that the object has, or may have had.
    pub(super) fn owners(hub: &Hub, object: &TemplateKey) -> BTreeSet<Key> {
        let TemplateKey { kind, key: Key { namespace, name } } = object;
        let alternative = names::alternative_binding_name(&kind.group, &kind.kind, namespace, name);
        let usual = [names::binding_name(&kind.kind, name), alternative].map(|name| Key::new(namespace, name));
        hub.bindings_by_template.get(object).into_iter().chain(usual).collect()
    }

    pub fn get(&self, cluster: &str) -> Option<&Arc<StoredWork>> {
        self.works.get(cluster).filter(|work| !work.terminating)
    }

    /// The cluster's Work, if it was made from this part.
    pub fn holding(&self, cluster: &str, part: &Part) -> Option<&Arc<StoredWork>> {
        self.get(cluster).filter(|work| work.part == part.stored_as)
    }

    pub fn works(&self) -> impl Iterator<Item = &Arc<StoredWork>> {
        self.works.values()
    }

    /// Whether the object is in the cluster, or on its way there.
    pub fn reaches(&self, cluster: &str) -> bool {
        self.placed.contains(cluster) || self.get(cluster).is_some()
    }
}

impl Tracked {
    /// Whether another rollout wants something else of a dependency in the cluster.
    pub fn is_opposed(&self, hub: &Hub, cluster: &str, part: &Part) -> bool {
        let object = self.locate(&part.resource);
        hub.rollouts.involving(&object).iter().filter(|other| other.key() != self.key()).any(|other| {
            other.part_in(cluster, &object).is_some_and(|theirs| theirs.stored_as != part.stored_as)
                && Copies::of(hub, &other.object()).reaches(cluster)
        })
    }

    /// What each cluster says of the revision that `status` gives it.
    pub(super) fn reports(&self, hub: &Hub, status: &RolloutStatus) -> BTreeMap<String, Option<Report>> {
        let own = Copies::of(hub, &self.object());
        let mut clusters = own.placed.clone();
        if status.latest().is_some_and(|latest| latest.is_deletion()) {
            let emptied = status.clusters.iter().filter(|it| it.revision == status.revision).map(|it| &it.name);
            clusters = own.works.keys().chain(emptied).filter(|it| hub.open_cluster(it).is_some()).cloned().collect();
        }
        let objects: BTreeSet<_> = status.parts().map(|part| self.locate(&part.resource)).collect();
        let copies = objects.into_iter().map(|object| (object.clone(), Copies::of(hub, &object))).collect();
        let observer = Observer { hub, rollout: self, status, own, copies };
        clusters.into_iter().map(|cluster| (cluster.clone(), observer.report(&cluster))).collect()
    }
}

struct Observer<'a> {
    hub: &'a Hub,
    rollout: &'a Tracked,
    status: &'a RolloutStatus,
    own: Copies,
    copies: BTreeMap<TemplateKey, Copies>,
}

impl Observer<'_> {
    fn report(&self, cluster: &str) -> Option<Report> {
        let revision = self.status.numbered(self.status.assignment(cluster)?.revision)?;
        let report = |health| Some(Report { revision: revision.number, health });
        let Some((workload, dependencies)) = revision.parts.split_first() else {
            return report(Health::Healthy).filter(|_| !self.own.works.contains_key(cluster));
        };
        for part in dependencies.iter().filter(|part| part.stored_as.is_some()) {
            let is_changed = || self.status.stable().is_some_and(|stable| !stable.parts.contains(part));
            match self.copies.get(&self.rollout.locate(&part.resource))?.holding(cluster, part) {
                None if self.rollout.is_opposed(self.hub, cluster, part) => return report(Health::Blocked),
                Some(work) if work.answered && !work.applied && is_changed() => return report(Health::Unhealthy),
                Some(work) if work.answered => {}
                _ => return None,
            }
        }
        // A suspended Work has answered without having been tried.
        let work = self.own.holding(cluster, workload).filter(|it| it.applied || (it.answered && !it.suspended))?;
        let observed = work.without_spec().status.manifest_statuses.into_iter().find(|it| it.identifier.ordinal == 0);
        match observed.as_ref().and_then(|observed| observed.health) {
            _ if !work.applied || observed.as_ref().is_some_and(has_old_pods) => report(Health::Unhealthy),
            Some(ResourceHealth::Healthy) => report(Health::Healthy),
            Some(ResourceHealth::Unhealthy) => report(Health::Unhealthy),
            Some(ResourceHealth::Unknown) | None => None,
        }
    }
}

/// A Deployment's health rule counts the available pods of all its versions, so it calls a single replica healthy
/// whose successor never starts.
fn has_old_pods(observed: &ManifestStatus) -> bool {
    let count = |field: &str| observed.status.as_ref().and_then(|status| status[field].as_i64()).unwrap_or_default();
    let ResourceIdentifier { group, kind, .. } = &observed.identifier;
    (group.as_str(), kind.as_str()) == ("apps", "Deployment") && count("replicas") > count("updatedReplicas")
}

/// Whether a Work that its own binding no longer asks for must stay: its deletion is staged and has not reached the
/// cluster, or the revision that the cluster has depends on it.
pub fn holds(hub: &Hub, work: &StoredWork) -> bool {
    let (Some(object), cluster) = (&work.object, work.cluster()) else { return false };
    hub.rollouts.involving(object).iter().any(|rollout| {
        let (status, workload) = (rollout.status(), rollout.object());
        let revision = status.revision_of(cluster);
        if workload == *object {
            let is_deleted = hub.templates.get(object).is_none_or(|template| template.terminating);
            return status.policy.spec.stage_deletion && is_deleted && !revision.is_some_and(|it| it.is_deletion());
        }
        let copies = Copies::of(hub, &workload);
        let has_moved_on = || {
            let next = revision.and_then(|it| it.parts.first());
            next.and_then(|part| copies.holding(cluster, part)).is_some_and(|work| work.applied)
        };
        match rollout.part_in(cluster, object) {
            Some(_) => copies.reaches(cluster),
            None => status.phase != Phase::Complete && copies.get(cluster).is_some() && !has_moved_on(),
        }
    })
}
