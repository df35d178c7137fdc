//! The rollout policies, the StagedRollouts, and the stored parts of their revisions.
//!
//! For an object under no policy, each trigger here is one failed lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::rollout::{Phase, RolloutPolicy, RolloutStatus, StagedRollout};
use navarch_api::{Key, ObjectRef, names};

use super::multimap::MultiMap;
use super::{Dirty, Index, Urgency, replace};
use crate::rollout::RolloutPolicies;
use crate::stored::{StoredPart, StoredWork};

#[derive(Default)]
pub(super) struct Rollouts {
    policies: RolloutPolicies,
    all: BTreeMap<Key, Arc<StagedRollout>>,
    parts: BTreeMap<String, Arc<StoredPart>>,
    /// The rollouts of an object, and those of which it is a dependency.
    pub by_object: MultiMap<ObjectRef, Key>,
    by_part: MultiMap<String, Key>,
}

impl Index {
    pub(crate) fn rollout_policies(&self) -> &RolloutPolicies {
        &self.rollouts.policies
    }

    pub(crate) fn rollout(&self, key: &Key) -> Option<&Arc<StagedRollout>> {
        self.rollouts.all.get(key)
    }

    /// The object's own rollout.
    pub fn rollout_of(&self, object: &ObjectRef) -> Option<&Arc<StagedRollout>> {
        self.rollouts_involving(object).find(|rollout| rollout.object() == *object)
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
            self.mark_selected(key.scope(), &policy.spec.resource_selectors);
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
        self.rollouts.by_object.refile(key, objects(old), objects(new));
        self.rollouts.by_part.refile(key, parts(old), parts(new));
        let dropped = parts(old).into_iter().filter(|name| self.rollouts.by_part.get(name).is_empty());
        self.dirty.extend(dropped.map(Dirty::Revision));
        self.dirty.extend(old.into_iter().chain(new).map(|rollout| Dirty::Rollout(rollout.object())));
        if old.map(|it| orders(&it.status)) != new.map(|it| orders(&it.status)) {
            for object in objects(old).union(&objects(new)) {
                self.mark_copies(object);
            }
        }
    }

    /// The object, its overrides or its placement may have changed.
    pub(super) fn mark_rollouts_of(&mut self, object: &ObjectRef) {
        let mut concerned: Vec<_> = self.rollouts_involving(object).map(|rollout| rollout.object()).collect();
        if self.template(object).is_some_and(|template| self.rollouts.policies.select(&template.facts).is_some()) {
            concerned.push(object.clone());
        }
        self.dirty.extend(concerned.into_iter().map(Dirty::Rollout));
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
            let (workload, is_under_way) = (rollout.object(), rollout.status.phase != Phase::Complete);
            if is_news || is_under_way {
                self.dirty.push(Dirty::Rollout(workload.clone()));
            }
            // A workload waits for its dependencies to arrive, and they wait for it to let go of them.
            let is_awaited = self.bindings_of(&workload).any(|binding| self.awaits_member(&binding.key()));
            if is_news && (is_under_way || is_awaited || work.terminating) {
                for other in BTreeSet::from_iter(rollout.objects().filter(|other| *other != object)) {
                    self.mark_copies(&other);
                }
            }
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
    let phase = (status.phase.has_failed(), status.phase == Phase::Complete);
    (&status.revisions, status.stable_revision, given, phase, status.policy.spec.stage_deletion, &status.template_uid)
}
