//! The rollout policies, the StagedRollouts, and the stored parts of their revisions.
//!
//! For an object under no policy, each trigger here is one failed lookup.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::ending::Sign;
use navarch_api::rollout::{Part, Phase, RolloutPolicy, RolloutStatus, StagedRollout};
use navarch_api::{Key, ObjectRef, names};

use super::multimap::MultiMap;
use super::{Dirty, Index, Urgency, replace};
use crate::rollout::{Gate, Gates, RolloutPolicies};
use crate::stored::{StoredPart, StoredWork};

#[derive(Default)]
pub(super) struct Rollouts {
    policies: RolloutPolicies,
    all: BTreeMap<Key, Arc<StagedRollout>>,
    parts: BTreeMap<String, Arc<StoredPart>>,
    /// The rollouts of an object, and those of which it is a dependency.
    pub by_object: MultiMap<ObjectRef, Key>,
    by_subject: MultiMap<ObjectRef, Key>,
    by_member: MultiMap<ObjectRef, Key>,
    by_part: MultiMap<String, Key>,
    /// The rollouts that name a release in their `after`.
    by_awaited: MultiMap<ObjectRef, Key>,
    /// By subject.
    gates: HashMap<ObjectRef, Gates>,
}

impl Index {
    pub(crate) fn rollout_policies(&self) -> &RolloutPolicies {
        &self.rollouts.policies
    }

    pub(crate) fn rollout(&self, key: &Key) -> Option<&Arc<StagedRollout>> {
        self.rollouts.all.get(key)
    }

    /// The rollout of an object by itself, or of a release.
    pub fn rollout_for(&self, subject: &ObjectRef) -> Option<&Arc<StagedRollout>> {
        self.rollout(self.rollouts.by_subject.get(subject).first()?)
    }

    /// The object's own rollout, which may be its release's.
    pub fn rollout_of(&self, object: &ObjectRef) -> Option<&Arc<StagedRollout>> {
        self.rollout(self.rollouts.by_member.get(object).first()?)
    }

    pub(crate) fn gate(&self, subject: &ObjectRef, cluster: &str) -> Option<&Gate> {
        self.rollouts.gates.get(subject)?.clusters.get(cluster)
    }

    pub(crate) fn has_fresh_gates(&self, subject: &ObjectRef) -> bool {
        self.rollouts.gates.get(subject).is_some_and(|gates| gates.is_fresh)
    }

    pub fn set_gates(&mut self, subject: &ObjectRef, gates: &Gates) {
        let Some(rollout) = self.rollout_for(subject).cloned() else { return };
        let gates = Gates { is_fresh: gates.is_fresh || self.has_fresh_gates(subject), ..gates.clone() };
        let gates = Some(gates).filter(|gates| !gates.clusters.is_empty());
        if self.rollouts.gates.get(subject) == gates.as_ref() {
            return;
        }
        match gates {
            Some(gates) => self.rollouts.gates.insert(subject.clone(), gates),
            None => self.rollouts.gates.remove(subject),
        };
        // It delivers some objects itself.
        self.dirty.push(Dirty::Rollout(subject.clone()));
        let latest = rollout.status.latest().map_or(&[][..], |latest| &latest.parts);
        let current = BTreeSet::from_iter(latest.iter().map(|part| rollout.locate(&part.resource)));
        for object in BTreeSet::from_iter(rollout.objects()) {
            let is_waiting = self.bindings_of(&object).any(|binding| self.awaits_member(&binding.key()));
            if is_waiting || !current.contains(&object) {
                self.mark_copies(&object);
            }
        }
    }

    /// The gates say nothing of an object in a cluster that it is new to.
    pub(super) fn expire_gates(&mut self, old: Option<&Binding>, new: &Binding) {
        if self.rollouts.gates.is_empty() || old.is_some_and(|old| old.spec.target_names().eq(new.spec.target_names()))
        {
            return;
        }
        for subject in Vec::from_iter(self.rollouts_involving(&new.template()).map(|rollout| rollout.object())) {
            self.rollouts.gates.entry(subject).and_modify(|gates| gates.is_fresh = false);
        }
    }

    /// The object's own rollout, and those of which it is a dependency.
    pub(crate) fn rollouts_involving(&self, object: &ObjectRef) -> impl Iterator<Item = &Arc<StagedRollout>> + use<'_> {
        self.rollouts.by_object.get(object).iter().filter_map(|key| self.rollout(key))
    }

    /// A part that holds any other object is not found, so a rollout's status cannot bring in another namespace's.
    pub(crate) fn part(&self, name: &str, object: &ObjectRef) -> Option<&Arc<StoredPart>> {
        self.rollouts.parts.get(name).filter(|part| part.object == *object)
    }

    /// The part, if no rollout names it.
    pub fn unused_part(&self, name: &String) -> Option<&Arc<StoredPart>> {
        self.rollouts.parts.get(name).filter(|_| self.rollouts.by_part.get(name).is_empty())
    }

    /// The bindings that the object has, or may have had.
    pub(crate) fn possible_bindings(&self, object: &ObjectRef) -> BTreeSet<Key> {
        let ObjectRef { namespace, kind, group, name } = object;
        let usual = [names::binding_name(kind, name), names::alternative_binding_name(group, kind, namespace, name)];
        let usual = usual.map(|name| Key::new(namespace, name));
        self.bindings.by_template.get(object).iter().cloned().chain(usual).collect()
    }

    pub fn set_rollout_policy(&mut self, key: &Key, new: Option<Arc<RolloutPolicy>>) {
        let old = match &new {
            Some(policy) => self.rollouts.policies.insert(policy.clone()),
            None => self.rollouts.policies.remove(key.scope(), &key.name),
        };
        for policy in old.iter().chain(&new) {
            match policy.spec.resource_selectors.as_slice() {
                [] => self.mark_all_templates(key.scope()),
                selectors => self.mark_selected(key.scope(), selectors),
            }
        }
        let is_governed = |rollout: &&Arc<StagedRollout>| {
            rollout.status.policy.name == key.name && key.scope().is_none_or(|it| rollout.namespace() == Some(it))
        };
        self.dirty.extend(self.rollouts.all.values().filter(is_governed).map(|it| Dirty::Rollout(it.object())));
    }

    pub fn set_part(&mut self, name: &str, new: Option<Arc<StoredPart>>) {
        let old = replace(&mut self.rollouts.parts, &name.to_owned(), new.clone());
        if let Some(part) = new.or(old).filter(|part| !self.rollouts.by_part.get(&part.name).is_empty()) {
            self.mark_template(part.object.clone(), Urgency::Recheck);
        }
    }

    pub fn set_rollout(&mut self, key: &Key, new: Option<Arc<StagedRollout>>) {
        let old = replace(&mut self.rollouts.all, key, new.clone());
        let (old, new) = (old.as_deref(), new.as_deref());
        let objects =
            |rollout: Option<&StagedRollout>| BTreeSet::from_iter(rollout.into_iter().flat_map(|it| it.objects()));
        let parts = |rollout: Option<&StagedRollout>| {
            Vec::from_iter(rollout.into_iter().flat_map(|it| it.status.stored_parts()).cloned())
        };
        let members = |rollout: Option<&StagedRollout>| Vec::from_iter(rollout.into_iter().flat_map(|it| it.members()));
        let awaited = |rollout: Option<&StagedRollout>| {
            let spec = rollout.and_then(|it| Some((it.status.policy.spec.release.as_ref()?, it.object())));
            spec.map(|(spec, subject)| spec.awaited_by(&subject).concat()).unwrap_or_default()
        };
        let rollouts = &mut self.rollouts;
        rollouts.by_object.refile(key, objects(old), objects(new));
        rollouts.by_subject.refile(key, old.map(StagedRollout::object), new.map(StagedRollout::object));
        rollouts.by_member.refile(key, members(old), members(new));
        rollouts.by_part.refile(key, parts(old), parts(new));
        rollouts.by_awaited.refile(key, awaited(old), awaited(new));
        if let (Some(old), None) = (old, new) {
            rollouts.gates.remove(&old.object());
        }
        let dropped = parts(old).into_iter().filter(|name| self.rollouts.by_part.get(name).is_empty());
        self.dirty.extend(dropped.map(Dirty::Revision));
        old.into_iter().chain(new).for_each(|rollout| self.mark_rollout(rollout.object()));
        let has_new_orders = old.map(|it| orders(&it.status)) != new.map(|it| orders(&it.status));
        let has_new_runs = old.map(|it| &it.status.runs) != new.map(|it| &it.status.runs);
        let deleted = |rollout: Option<&StagedRollout>| rollout.map(|it| it.status.deleted.clone()).unwrap_or_default();
        let has_moved = || {
            !old.into_iter()
                .flat_map(|it| it.status.cluster_names())
                .eq(new.into_iter().flat_map(|it| it.status.cluster_names()))
        };
        // What has left the hub follows the release's clusters and runs, and takes its dependencies along.
        let has_new_orders = has_new_orders
            || deleted(old) != deleted(new)
            || (!deleted(new).is_empty() && (has_new_runs || has_moved()));
        for object in objects(old).union(&objects(new)) {
            if has_new_orders || (has_new_runs && can_end(object)) {
                self.mark_copies(object);
            }
        }
    }

    /// Also marks the releases that wait for it.
    pub(super) fn mark_rollout(&mut self, subject: ObjectRef) {
        let followers = self.rollouts.by_awaited.get(&subject).iter().filter_map(|key| self.rollouts.all.get(key));
        self.dirty.extend(followers.map(|rollout| rollout.object()).chain([subject]).map(Dirty::Rollout));
    }

    /// The object, its overrides or its placement may have changed.
    pub(super) fn mark_rollouts_of(&mut self, object: &ObjectRef) {
        let mut concerned: Vec<_> = self.rollouts_involving(object).map(|rollout| rollout.object()).collect();
        concerned.extend(self.template(object).and_then(|template| self.rollouts.policies.subject_of(&template.facts)));
        concerned.dedup();
        concerned.into_iter().for_each(|subject| self.mark_rollout(subject));
    }

    pub(super) fn mark_rollouts_under_way(&mut self) {
        let under_way = self.rollouts.all.values().filter(|rollout| rollout.status.phase != Phase::Complete);
        self.dirty.extend(under_way.map(|rollout| Dirty::Rollout(rollout.object())));
    }

    /// `is_news` says whether more has changed than the status of the Work's objects.
    pub(super) fn mark_rollouts_of_work(&mut self, work: &StoredWork, is_news: bool) {
        if self.rollouts.all.is_empty() {
            return;
        }
        let binding = work.binding.as_ref().and_then(|binding| self.binding(binding));
        let Some(object) = binding.map(|it| it.template()).or_else(|| work.object.clone()) else { return };
        for rollout in self.rollouts_involving(&object).cloned().collect::<Vec<_>>() {
            let (subject, is_under_way) = (rollout.object(), rollout.status.phase != Phase::Complete);
            let is_awaited = !self.rollouts.by_awaited.get(&subject).is_empty()
                || self.rollouts.gates.get(&subject).is_some_and(Gates::await_health);
            if is_news || is_under_way || is_awaited || can_end(&object) {
                self.mark_rollout(subject);
            }
            if !is_news || !work.terminating {
                continue;
            }
            // A workload's dependencies wait for it to let go of them, and finished Jobs leave with it.
            let follows = |part: &&Part| part.run.is_some() || rollout.dependents(part).contains(&object);
            let followers = rollout.status.parts().filter(follows).map(|it| rollout.locate(&it.resource));
            BTreeSet::from_iter(followers).iter().for_each(|follower| self.mark_copies(follower));
        }
    }

    /// Has the object's Works looked over, whether or not it still has a template and a binding.
    fn mark_copies(&mut self, object: &ObjectRef) {
        self.want_kind(&object.group_kind());
        self.mark_template(object.clone(), Urgency::New);
        let mut orphaned = self.possible_bindings(object);
        orphaned.retain(|key| self.binding(key).is_none() && self.works_of(key).next().is_some());
        self.dirty.extend(orphaned.into_iter().map(Dirty::Orphans));
    }
}

/// All of a status that deliveries depend on.
fn orders(status: &RolloutStatus) -> impl PartialEq {
    let given: Vec<_> = status.clusters.iter().map(|it| (&it.name, it.revision)).collect();
    let phase = (status.phase.has_failed(), status.phase == Phase::Complete, status.settling.is_some(), status.retries);
    (&status.revisions, status.stable_revision, given, phase, status.policy.spec.stage_deletion, &status.template_uid)
}

fn can_end(object: &ObjectRef) -> bool {
    Sign::of(&object.group, &object.kind).is_some()
}
