//! The bindings, and what planning has found for each that its stored status does not show yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::{Binding, BindingStatus};
use navarch_api::keys::annotation;
use navarch_api::keys::condition::{SCHEDULED, SETTLED};
use navarch_api::{Key, ObjectRef, condition};

use super::multimap::MultiMap;
use super::{Dirty, Index, Urgency, in_namespace};
use crate::action::{Placement, Plan, Progress};
use crate::dependency::declared_dependencies;
use crate::plan::is_workload;
use crate::reason::{Keep, Reason};
use crate::reschedule::follows_health;
use crate::schedule::{Outcome, Skipped};
use crate::stored::StoredTemplate;

#[derive(Default)]
pub(super) struct Bindings {
    all: BTreeMap<Key, Entry>,
    pub by_template: MultiMap<ObjectRef, Key>,
    /// The bindings that depend on an object. One that selects by label is filed under an empty name.
    pub by_dependency: MultiMap<ObjectRef, Key>,
    /// The bindings that keep a copy until the workloads that leave with it have gone.
    serving: BTreeSet<Key>,
}

struct Entry {
    binding: Arc<Binding>,
    /// The scheduler's part of the status, until that is stored.
    scheduling: Option<Box<BindingStatus>>,
    progress: Option<Box<Progress>>,
    awaits_member: bool,
    /// Whether its stored status stands in for observations that this index will never have.
    trusts_status: bool,
    /// When more than its status last changed, as far as this process has seen.
    changed_at: Timestamp,
}

impl Index {
    pub fn binding(&self, key: &Key) -> Option<&Arc<Binding>> {
        Some(&self.bindings.all.get(key)?.binding)
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.all.values().map(|entry| &entry.binding)
    }

    pub fn bindings_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        in_namespace(&self.bindings.all, namespace).map(|entry| &entry.binding)
    }

    pub fn bindings_of(&self, template: &ObjectRef) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.bindings.by_template.get(template).iter().filter_map(|key| self.binding(key))
    }

    /// The bindings that depend on the template, by name.
    pub fn parents_of(&self, template: &StoredTemplate) -> Vec<&Arc<Binding>> {
        let reference = template.reference();
        let mut parents = self.possible_parents(&reference);
        parents.retain(|parent| {
            !parent.is_terminating()
                && parent.template() != reference
                && declared_dependencies(parent).iter().any(|dependency| dependency.matches(self, template))
        });
        parents
    }

    /// How the last plan left the binding, unless it has changed since.
    pub fn progress(&self, binding: &Binding) -> Option<&Progress> {
        let progress = self.bindings.all.get(&binding.key())?.progress.as_deref()?;
        let is_current = (&progress.uid, progress.generation) == (&binding.metadata.uid, binding.metadata.generation);
        is_current.then_some(progress)
    }

    /// The binding's status without its clusters' reports, and with what the scheduler has decided since it was stored.
    pub fn scheduling_of(&self, binding: &Binding) -> BindingStatus {
        let mut status = without_reports(&binding.status);
        let entry = self.bindings.all.get(&binding.key()).filter(|it| it.binding.metadata.uid == binding.metadata.uid);
        if let Some(scheduling) = entry.and_then(|entry| entry.scheduling.as_ref()) {
            overlay(&mut status, scheduling);
        }
        status
    }

    pub(crate) fn trusts_status(&self, binding: &Key) -> bool {
        self.bindings.all.get(binding).is_some_and(|entry| entry.trusts_status)
    }

    /// For an index that has no members: takes the binding's stored status for its observations, until it is planned.
    pub(crate) fn trust_status(&mut self, binding: &Key) {
        if let Some(entry) = self.bindings.all.get_mut(binding) {
            entry.trusts_status = true;
        }
    }

    pub fn set_binding(&mut self, key: &Key, new: Option<Arc<Binding>>, now: Timestamp) {
        let old = self.store_binding(key, new.clone());
        if let (Some(old), None) = (&old, &new) {
            self.works.deleted_bindings.insert(key.clone(), old.clone());
        }
        let (old, new) = (old.as_deref(), new.as_deref());
        self.dirty.push(Dirty::Reservation(key.clone()));
        self.mark_autoscalers(&key.namespace);
        if old.zip(new).is_some_and(|(old, new)| differs_only_in_status(old, new)) {
            return self.dirty.push(Dirty::Status(key.clone()));
        }
        self.bindings.by_template.refile(key, old.map(Binding::template), new.map(Binding::template));
        if let Some(entry) = self.bindings.all.get_mut(key) {
            entry.changed_at = now;
        } else {
            self.bindings.serving.remove(key);
        }
        if old.is_some_and(is_workload) {
            self.mark_serving(&key.namespace);
        }
        new.into_iter().for_each(|new| self.expire_gates(old, new));
        self.refile_held(key, old, new);
        self.refresh_unbound(key);
        self.dirty.extend(self.finalizers_due(self.works_of(key)));
        self.dirty.extend(self.misfiled_among(self.works_of(key)));
        self.account_for(key, old, new, now);
        self.mark_quotas(&key.namespace);
        for template in BTreeSet::from_iter(old.into_iter().chain(new).map(Binding::template)) {
            self.want_kind(&template.group_kind());
            self.mark_template(template, Urgency::Recheck);
        }
        self.refile_dependencies(key, old, new);
        if new.is_none() {
            self.dirty.extend([Dirty::Orphans(key.clone()), Dirty::Status(key.clone())]);
        }
    }

    /// Call this under the lock that the plan was made under. The next plan then sees the room as taken, and no
    /// member's answer can come between the plan and its interest in one.
    pub fn reserve(&mut self, plan: &Plan, now: Timestamp) {
        if let Some(placement) = &plan.placement {
            self.reserve_room(placement, now);
        }
        if let Some(progress) = &plan.progress
            && let Some(entry) = self.bindings.all.get_mut(&progress.binding)
        {
            entry.awaits_member = progress.awaits_member;
            if progress.clusters.iter().any(|(_, reason)| *reason == Some(Reason::Leaving(Keep::Serving))) {
                self.bindings.serving.insert(progress.binding.clone());
            } else {
                self.bindings.serving.remove(&progress.binding);
            }
        }
    }

    /// The plan has been carried out.
    pub fn record(&mut self, plan: &Plan) {
        if let Some(placement) = &plan.placement {
            self.record_scheduling(placement);
        }
        let Some(progress) = &plan.progress else { return };
        let Some(entry) = self.bindings.all.get_mut(&progress.binding) else { return };
        let (template, before) = (entry.binding.template(), entry.progress.replace(Box::new(progress.clone())));
        entry.trusts_status = false;
        // Failover has judged the copies' health by the earlier progress, and a blocked copy has none.
        if before.as_ref().is_some_and(|it| it.clusters != progress.clusters) && follows_health(&entry.binding) {
            self.mark_template(template.clone(), Urgency::Recheck);
        }
        self.dirty.push(Dirty::Status(progress.binding.clone()));
        // A workload does not wait for a dependency that no Work can hold.
        let is_oversized = progress.clusters.iter().filter_map(|(_, reason)| reason.as_ref()).any(Reason::is_oversized);
        if is_oversized && before.as_deref() != Some(progress) {
            self.mark_parents(&template);
        }
    }

    pub(crate) fn changed_at(&self, binding: &Binding) -> Timestamp {
        self.bindings.all.get(&binding.key()).map_or(Timestamp::UNIX_EPOCH, |entry| entry.changed_at)
    }

    /// Takes the template's bindings to have been as they are for long.
    pub(crate) fn age_bindings_of(&mut self, template: &ObjectRef) {
        for key in self.bindings.by_template.get(template) {
            if let Some(entry) = self.bindings.all.get_mut(key) {
                entry.changed_at = Timestamp::UNIX_EPOCH;
            }
        }
    }

    /// Marks what stays for the workloads of a namespace, and what stays for those of any.
    pub(super) fn mark_serving(&mut self, namespace: &str) {
        let within = |namespace| {
            self.bindings.serving.range(Key::new(namespace, "")..).take_while(move |key| key.namespace == namespace)
        };
        let serving = within(namespace).chain(within("")).filter_map(|key| self.binding(key));
        let templates: Vec<_> = serving.map(|binding| binding.template()).collect();
        self.mark_templates(templates, Urgency::Recheck);
    }

    pub(super) fn awaits_member(&self, binding: &Key) -> bool {
        self.bindings.all.get(binding).is_some_and(|entry| entry.awaits_member)
    }

    pub(super) fn mark_bindings(&mut self, is_concerned: impl Fn(&Binding) -> bool) {
        let concerned: Vec<_> = self.bindings().filter(|it| is_concerned(it)).map(|it| it.template()).collect();
        self.mark_templates(concerned, Urgency::Recheck);
    }

    /// Marks the workloads that wait for a dependency, and the rollouts that may have to record it.
    pub(super) fn mark_parents(&mut self, dependency: &ObjectRef) {
        for parent in self.possible_parents(dependency).into_iter().cloned().collect::<Vec<_>>() {
            if self.awaits_member(&parent.key()) {
                self.mark_template(parent.template(), Urgency::New);
            } else {
                self.mark_rollouts_of(&parent.template());
            }
        }
    }

    pub(super) fn mark_dependencies(&mut self, parent: &Binding) {
        let declared = declared_dependencies(parent);
        let existing: Vec<_> = declared.iter().flat_map(|it| self.resolve(it)).map(|it| it.reference()).collect();
        self.mark_templates(existing, Urgency::New);
    }

    /// The same for a workload whose binding is gone, so that only its dependencies can tell.
    pub(super) fn mark_required_by(&mut self, parent: &Key) {
        let lists_it = |binding: &&Arc<Binding>| binding.spec.required_by.iter().any(|it| it.name == parent.name);
        let dependencies: Vec<_> =
            self.bindings_in(&parent.namespace).filter(lists_it).map(|it| it.template()).collect();
        self.mark_templates(dependencies, Urgency::Recheck);
    }

    fn possible_parents(&self, template: &ObjectRef) -> Vec<&Arc<Binding>> {
        let by_label = ObjectRef { name: String::new(), ..template.clone() };
        let filed = &self.bindings.by_dependency;
        let keys: BTreeSet<_> = filed.get(template).iter().chain(filed.get(&by_label)).collect();
        keys.into_iter().filter_map(|key| self.binding(key)).collect()
    }

    /// Returns the version that it replaces.
    fn store_binding(&mut self, key: &Key, new: Option<Arc<Binding>>) -> Option<Arc<Binding>> {
        let all = &mut self.bindings.all;
        let Some(binding) = new else { return all.remove(key).map(|entry| entry.binding) };
        if let Some(entry) = all.get_mut(key).filter(|entry| entry.binding.metadata.uid == binding.metadata.uid) {
            entry.scheduling.take_if(|scheduling| is_stored(scheduling, &binding.status));
            entry.trusts_status &= entry.binding.spec == binding.spec;
            return Some(std::mem::replace(&mut entry.binding, binding));
        }
        let entry = Entry {
            binding,
            scheduling: None,
            progress: None,
            awaits_member: false,
            trusts_status: false,
            changed_at: Timestamp::UNIX_EPOCH,
        };
        all.insert(key.clone(), entry).map(|entry| entry.binding)
    }

    fn refile_dependencies(&mut self, key: &Key, old: Option<&Binding>, new: Option<&Binding>) {
        let declares = |binding: &Binding| binding.annotation(annotation::DEPENDENCIES).is_some();
        if !old.is_some_and(declares) && !new.is_some_and(declares) {
            return;
        }
        let objects = |binding: Option<&Binding>| {
            Vec::from_iter(binding.into_iter().flat_map(declared_dependencies).map(|dependency| dependency.object))
        };
        for object in objects(new) {
            self.want_kind(&object.group_kind());
        }
        self.bindings.by_dependency.refile(key, objects(old), objects(new));
        for binding in old.into_iter().chain(new) {
            self.mark_dependencies(binding);
            // A dependency that has dependencies of its own is not waited for.
            self.mark_parents(&binding.template());
        }
    }

    fn record_scheduling(&mut self, Placement { binding, decision, .. }: &Placement) {
        let Some(entry) = self.bindings.all.get_mut(&binding.key()) else { return };
        let mut scheduling = without_reports(&binding.status);
        let outcome = &decision.schedule.outcome;
        if !matches!(outcome, Outcome::Skipped(_)) {
            scheduling.scheduler_observed_generation = binding.metadata.generation.unwrap_or_default();
        }
        let is_ours = !matches!(outcome, Outcome::Skipped(Skipped::OtherScheduler { .. }));
        let is_news = is_ours && !is_stored(&scheduling, &entry.binding.status);
        entry.scheduling = is_news.then(|| Box::new(scheduling));
    }
}

fn differs_only_in_status(old: &Binding, new: &Binding) -> bool {
    let (before, after) = (&old.metadata, &new.metadata);
    old.spec == new.spec
        && before.uid == after.uid
        && before.generation == after.generation
        && before.labels == after.labels
        && before.annotations == after.annotations
        && before.owner_references == after.owner_references
        && old.is_terminating() == new.is_terminating()
}

fn without_reports(status: &BindingStatus) -> BindingStatus {
    BindingStatus {
        scheduler_observed_generation: status.scheduler_observed_generation,
        scheduler_observed_affinity_name: status.scheduler_observed_affinity_name.clone(),
        last_scheduled_time: status.last_scheduled_time,
        conditions: status.conditions.clone(),
        ..BindingStatus::default()
    }
}

fn is_stored(scheduling: &BindingStatus, stored: &BindingStatus) -> bool {
    let before = without_reports(stored);
    let mut after = before.clone();
    overlay(&mut after, scheduling);
    after == before
}

fn overlay(status: &mut BindingStatus, scheduling: &BindingStatus) {
    status.scheduler_observed_generation = scheduling.scheduler_observed_generation;
    status.scheduler_observed_affinity_name.clone_from(&scheduling.scheduler_observed_affinity_name);
    status.last_scheduled_time = scheduling.last_scheduled_time;
    if condition::find(&scheduling.conditions, SETTLED).is_none() {
        status.conditions.retain(|condition| condition.type_ != SETTLED);
    }
    for own in [SCHEDULED, SETTLED].into_iter().filter_map(|type_| condition::find(&scheduling.conditions, type_)) {
        condition::set(&mut status.conditions, own.clone(), own.last_transition_time);
    }
}
