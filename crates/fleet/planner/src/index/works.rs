//! The Works, and what the members have observed of each. Every status that the hub acts on comes through here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::ending::Sign;
use navarch_api::observation::Observation;
use navarch_api::{Key, names};

use super::multimap::MultiMap;
use super::tracked::TrackedWork;
use super::{Dirty, Index, Urgency, in_namespace};
use crate::plan::is_workload;
use crate::reschedule::follows_health;
use crate::stored::{StoredWork, WorkState};

#[derive(Default)]
pub(super) struct Works {
    all: BTreeMap<Key, TrackedWork>,
    by_binding: MultiMap<Key, Key>,
    /// The bindings that are gone or being deleted, and whose Works are not.
    unbound: BTreeSet<Key>,
    /// What those that are gone said last.
    pub deleted_bindings: HashMap<Key, Arc<Binding>>,
    /// When each cluster last answered for a Work.
    pub last_heard: HashMap<String, Timestamp>,
}

type Owners = BTreeMap<Key, Changes>;

/// What has just happened to some Works of one binding.
#[derive(Default)]
struct Changes {
    /// Whether one of them existed before, and whether that was not being deleted.
    is_edited: bool,
    was_live: bool,
    created_in: BTreeSet<String>,
    /// The namespace of a copy that is on its way out.
    left: Option<String>,
}

impl Index {
    pub fn work(&self, key: &Key) -> Option<&TrackedWork> {
        self.works.all.get(key)
    }

    pub(super) fn all_works(&self) -> impl Iterator<Item = &TrackedWork> {
        self.works.all.values()
    }

    pub fn works_in(&self, cluster: &str) -> impl Iterator<Item = &TrackedWork> + use<'_> {
        in_namespace(&self.works.all, &names::execution_namespace(cluster))
    }

    /// In the order of their clusters' names.
    pub fn works_of(&self, binding: &Key) -> impl Iterator<Item = &TrackedWork> + use<'_> {
        self.works.by_binding.get(binding).iter().filter_map(|key| self.work(key))
    }

    /// The binding's Works in one cluster. There is more than one only while a copy changes its name.
    pub(crate) fn works_of_in(&self, binding: &Key, cluster: &str) -> impl Iterator<Item = &TrackedWork> + use<'_> {
        let keys = self.works.by_binding.get(binding);
        let cluster_of = |key: &Key| names::cluster_of_namespace(&key.namespace).unwrap_or_default().cmp(cluster);
        let rest = &keys[keys.partition_point(|key| cluster_of(key).is_lt())..];
        rest[..rest.partition_point(|key| cluster_of(key).is_eq())].iter().filter_map(|key| self.work(key))
    }

    /// The Works of a namespace in one cluster that have lost their binding, and stay.
    pub(crate) fn unbound_works(&self, namespace: &str, cluster: &str) -> Vec<&TrackedWork> {
        let owners = self.works.unbound.range(Key::new(namespace, "")..).take_while(|key| key.namespace == namespace);
        owners.flat_map(|owner| self.works_of_in(owner, cluster)).filter(|work| !work.terminating).collect()
    }

    /// Whether the binding is gone or being deleted, and has left Works that stay.
    pub(crate) fn is_unbound(&self, binding: &Key) -> bool {
        self.works.unbound.contains(binding)
    }

    pub(super) fn refresh_unbound(&mut self, key: &Key) {
        let is_bound = self.binding(key).is_some_and(|binding| !binding.is_terminating());
        if !is_bound && self.works_of(key).any(|work| !work.terminating) {
            self.works.unbound.insert(key.clone());
        } else {
            self.works.unbound.remove(key);
            self.works.deleted_bindings.remove(key);
        }
    }

    /// A binding that was deleted while this process watched, and whose Works stay.
    pub(crate) fn deleted_binding(&self, key: &Key) -> Option<&Binding> {
        self.works.deleted_bindings.get(key).map(Arc::as_ref)
    }

    /// Whether the Work's member can do no more until the finalizer is added, or waits for it to be removed.
    pub fn awaits_finalizer_change(&self, work: &TrackedWork) -> bool {
        match work.state() {
            // Its other form would take its place.
            _ if self.shadowed(&work.key).is_some() => false,
            _ if !work.terminating && work.endpoints.as_ref().is_some_and(|it| !it.delivers()) => false,
            _ if !work.terminating => !work.has_finalizer,
            // Its successor takes over a copy that lands late, and needs its name.
            WorkState::Vacated => self.has_successor(work),
            state => state == WorkState::Removed,
        }
    }

    fn has_successor(&self, work: &StoredWork) -> bool {
        let binding = work.binding.as_ref().and_then(|key| self.binding(key)).filter(|it| !it.is_terminating());
        let namespace = work.object.as_ref().filter(|object| object.is_namespace());
        binding.is_some_and(|binding| binding.spec.target_names().any(|name| name == work.cluster()))
            || namespace.is_some_and(|namespace| self.synced_namespace(&namespace.name).is_ok())
    }

    pub(super) fn finalizers_due<'a>(&self, works: impl Iterator<Item = &'a TrackedWork>) -> Vec<Dirty> {
        let due = works.filter(|work| self.awaits_finalizer_change(work));
        due.map(|work| Dirty::WorkFinalizer(work.key.clone())).collect()
    }

    pub(crate) fn last_heard(&self, cluster: &str) -> Option<Timestamp> {
        self.works.last_heard.get(cluster).copied()
    }

    /// Takes the Works that count from now on. What follows for a binding is worked out once for all of its Works.
    pub(super) fn show_works(&mut self, works: Vec<(Key, Option<Arc<StoredWork>>)>, now: Timestamp) {
        let mut owners = BTreeMap::new();
        for (key, work) in works {
            self.show_work(&key, work, &mut owners, now);
        }
        for (owner, changes) in owners {
            self.works_changed(owner, changes);
        }
    }

    fn show_work(&mut self, key: &Key, new: Option<Arc<StoredWork>>, owners: &mut Owners, now: Timestamp) {
        if let Some((shown, new)) = self.works.all.get_mut(key).zip(new.as_ref())
            && (Arc::ptr_eq(&shown.work, new) || shown.is_same_entry(new) && shown.status() == new.status())
        {
            shown.work = new.clone();
            return;
        }
        let earlier = self.works.all.remove(key);
        let (old, before) = (earlier.as_ref().map(|it| it.work.clone()), earlier.as_ref().map(TrackedWork::state));
        let was_behind = earlier.as_ref().is_some_and(TrackedWork::is_behind);
        if let Some(work) = &new {
            self.works.all.insert(key.clone(), TrackedWork::new(work.clone(), earlier, now));
        }
        // The write was of an earlier observation.
        if self.work(key).is_some_and(TrackedWork::is_behind) {
            self.dirty.push(Dirty::Checkpoint { work: key.clone(), is_urgent: false });
        }
        let (old, new) = (old.as_deref(), new.as_deref());
        self.file_service_work(key, old, new);
        if old.zip(new).is_none_or(|(old, new)| !is_same_order(old, new)) {
            self.order_changed(key, old, new, owners);
        } else if let (Some(before), false) = (before, was_behind) {
            // An agent has reported. What the hub has written itself, it has known all along.
            self.observation_changed(key, before, now);
        }
    }

    /// A member has observed the objects of the Work with this `uid`. Returns whether that is news.
    pub fn observe(&mut self, key: &Key, uid: &str, observation: Observation, now: Timestamp) -> bool {
        let Some(work) = self.works.all.get_mut(key).filter(|work| work.uid == uid) else { return false };
        let before = work.state();
        let Some(is_urgent) = work.observe(observation, now) else { return false };
        self.dirty.push(Dirty::Checkpoint { work: key.clone(), is_urgent });
        self.observation_changed(key, before, now);
        true
    }

    /// The Work has been created, deleted, or changed in more than its status.
    fn order_changed(&mut self, key: &Key, old: Option<&StoredWork>, new: Option<&StoredWork>, owners: &mut Owners) {
        let owner = |work: Option<&StoredWork>| work?.binding.clone();
        // A Work outside the execution namespaces is for no cluster.
        if owner(old) != owner(new) && names::cluster_of_namespace(&key.namespace).is_some() {
            self.works.by_binding.refile(key, owner(old), owner(new));
        }
        let Some(work) = new.or(old) else { return };
        let is_edit = old.is_some() && new.is_some_and(|new| !new.terminating);
        self.dirty.push(Dirty::Delivery { work: key.clone(), is_edit });
        self.mark_work_owners(work);
        if self.fleet.get(work.cluster()).is_some_and(|cluster| cluster.is_terminating()) {
            self.dirty.push(Dirty::Cluster(work.cluster().to_owned()));
        }
        // Ours or not, an edit is checked against what the Work should hold.
        if let Some(object) = work.object.as_ref().filter(|object| old.is_some() && object.namespace.is_empty()) {
            self.dirty.push(match object.is_namespace() {
                true => Dirty::Namespace(object.name.clone()),
                false => Dirty::UnifiedAuth(work.cluster().to_owned()),
            });
        }
        for owner in owner(old).into_iter().chain(owner(new)) {
            self.refresh_presence(&owner, work.cluster());
            let changes = owners.entry(owner).or_default();
            changes.was_live |= old.is_some_and(|old| !old.terminating);
            changes.is_edited |= old.is_some();
            changes.created_in.extend(old.is_none().then(|| work.cluster().to_owned()));
            if work.terminating || new.is_none() {
                changes.left.get_or_insert_with(|| work.object_namespace().to_owned());
            }
        }
        self.mark_rollouts_of_work(work, true);
    }

    fn works_changed(&mut self, owner: Key, mut changes: Changes) {
        self.refresh_unbound(&owner);
        let Some(binding) = self.binding(&owner).cloned() else {
            if changes.was_live && !self.is_unbound(&owner) {
                self.mark_required_by(&owner);
            }
            return self.dirty.push(Dirty::Orphans(owner));
        };
        self.dirty.push(Dirty::Status(owner));
        // A write whose answer was lost can land after the binding has left the cluster.
        binding.spec.target_names().for_each(|name| _ = changes.created_in.remove(name));
        if changes.is_edited || binding.is_terminating() || !changes.created_in.is_empty() {
            self.mark_template(binding.template(), Urgency::Recheck);
        }
        if let Some(namespace) = changes.left {
            self.mark_dependencies(&binding);
            if is_workload(&binding) {
                self.mark_serving(&namespace);
            }
        }
    }

    fn observation_changed(&mut self, key: &Key, before: WorkState, now: Timestamp) {
        let Some(tracked) = self.work(key) else { return };
        let (work, after) = (tracked.work.clone(), tracked.state());
        let can_end = work.object.as_ref().is_some_and(|it| Sign::of(&it.group, &it.kind).is_some());
        let is_ending_news = can_end && tracked.observation().ending().is_some() != work.has_finished;
        let is_newly_answered = before == WorkState::Unanswered && after != before;
        if is_newly_answered {
            self.works.last_heard.insert(work.cluster().to_owned(), now);
        }
        self.mark_work_owners(&work);
        self.mark_rollouts_of_work(&work, after != before);
        let Some(binding) = work.binding.as_ref().and_then(|binding| self.binding(binding)).cloned() else { return };
        self.dirty.push(Dirty::Status(binding.key()));
        let is_newly_applied = after == WorkState::Applied && after != before;
        let is_renaming = || self.works_of_in(&binding.key(), work.cluster()).nth(1).is_some();
        if follows_health(&binding)
            || is_ending_news
            || (self.awaits_member(&binding.key()) && (is_newly_applied || is_renaming()))
        {
            self.mark_template(binding.template(), Urgency::Recheck);
        }
        if is_newly_answered {
            self.mark_parents(&binding.template());
        }
    }

    /// Marks what follows both the Work's spec and its observation.
    fn mark_work_owners(&mut self, work: &StoredWork) {
        self.dirty.extend(self.finalizers_due(self.work(&work.key).into_iter()));
        self.dirty.extend(work.quota.as_deref().cloned().map(Dirty::Quota));
        self.mark_service_of_work(work);
    }
}

fn is_same_order(old: &StoredWork, new: &StoredWork) -> bool {
    (&old.uid, &old.id, old.generation, old.terminating) == (&new.uid, &new.id, new.generation, new.terminating)
        && (old.has_finalizer, &old.binding, &old.part) == (new.has_finalizer, &new.binding, &new.part)
        && (old.removal, &old.drift) == (new.removal, &new.drift)
        // Whoever edits a SharedWork by hand leaves its generations as they are.
        && (!old.is_shared() || old.is_same_entry(new))
}
