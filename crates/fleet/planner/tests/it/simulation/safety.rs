//! What must hold of every plan, checked before it is carried out.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::Binding;
use navarch_api::policy::PurgeMode;
use navarch_api::{Key, ResourceList};
use navarch_planner::annotation::TEMPLATE_DIGEST;
use navarch_planner::quota::{total, usage};
use navarch_planner::{Action, BindingChange, Manifest, Plan, StoredWork, declared_dependencies};

use crate::hub::{Hub, config_map, quota_key};

/// What the checks remember. Unlike the index, it outlasts a restart.
#[derive(Default)]
pub struct Safety {
    /// The Works of which a member holds some version.
    applied: BTreeSet<Key>,
    /// The Works of dependencies that were last needed only by workloads that preserve, each with the binding of one.
    preserved: BTreeMap<Key, Key>,
}

impl Safety {
    pub fn note_answer(&mut self, work: &StoredWork) {
        if work.terminating {
            self.applied.remove(&work.key);
            self.preserved.remove(&work.key);
        } else if !work.suspended {
            self.applied.insert(work.key.clone());
        }
    }

    pub fn check(&mut self, hub: &Hub, plan: &Plan) -> Result<(), String> {
        self.note_preserved_dependencies(hub);
        for step in &plan.clusters {
            match &step.action {
                Action::Apply(manifest) => dependencies_come_first(hub, plan, &step.cluster, manifest)?,
                Action::Release(work, _) => self.move_is_safe(hub, plan, work)?,
                Action::Remove(work, _) => {
                    self.move_is_safe(hub, plan, work)?;
                    self.is_not_preserved(hub, work)?;
                }
                Action::Keep { .. } | Action::Blocked(_) => {}
            }
        }
        match &plan.binding {
            Some(BindingChange::Create(binding) | BindingChange::Update(binding)) => fits_quota(hub, binding),
            _ => Ok(()),
        }
    }

    fn move_is_safe(&self, hub: &Hub, plan: &Plan, work: &StoredWork) -> Result<(), String> {
        // A plan that places nothing is a deletion, and no move.
        let Some(binding) = plan.placement.as_ref().map(|placement| &placement.binding) else { return Ok(()) };
        let spec = &binding.spec;
        if spec.suspends(work.cluster()) {
            return Err(format!("{} leaves a suspended cluster", work.key));
        }
        let mut tasks = spec.graceful_eviction_tasks.iter().filter(|task| task.from_cluster == work.cluster());
        let is_purged = tasks.any(|task| task.purge_mode.is_some_and(PurgeMode::is_direct));
        let is_wanted_nowhere = spec.target_names().next().is_none();
        if is_purged || is_wanted_nowhere || !self.applied.contains(&work.key) {
            return Ok(());
        }
        let goes = |key: &Key| {
            plan.clusters
                .iter()
                .any(|it| matches!(&it.action, Action::Remove(it, _) | Action::Release(it, _) if it.key == *key))
        };
        let mut staying = hub.index().works_of(&binding.key()).filter(|it| !it.terminating && !goes(&it.key));
        if staying.any(|other| self.applied.contains(&other.key)) {
            return Ok(());
        }
        Err(format!("{} was the last applied copy", work.key))
    }

    fn is_not_preserved(&self, hub: &Hub, work: &StoredWork) -> Result<(), String> {
        let binding = work.binding.as_ref().and_then(|key| hub.index().binding(key));
        if binding.map_or(work.preserves, |binding| binding.spec.preserve_resources_on_deletion) {
            return Err(format!("{} is removed, though it is preserved", work.key));
        }
        if self.preserved.contains_key(&work.key) {
            return Err(format!("{} is removed, though the workload that needs it is preserved", work.key));
        }
        Ok(())
    }

    fn note_preserved_dependencies(&mut self, hub: &Hub) {
        let index = hub.index();
        for work in hub.works() {
            let Some(object) = work.object.as_ref().filter(|object| object.kind == "ConfigMap") else { continue };
            let needs_it = |parent: &Binding| declared_dependencies(parent).iter().any(|it| it.object == *object);
            let parents = Vec::from_iter(index.bindings().filter(|parent| needs_it(parent)));
            // A dependency that a policy has bound follows that policy's terms.
            let has_own_terms = hub.binding(object).is_some_and(|it| it.annotation(TEMPLATE_DIGEST).is_some());
            let is_there =
                |parent: &Binding| hub.work(&parent.template(), work.cluster()).is_some_and(|it| it.preserves);
            let last_parent = self.preserved.get(&work.key).and_then(|parent| index.binding(parent));
            let is_dropped = last_parent.is_some_and(|parent| !needs_it(parent));
            if has_own_terms || is_dropped || parents.iter().any(|parent| !parent.spec.preserve_resources_on_deletion) {
                self.preserved.remove(&work.key);
            } else if let Some(parent) = parents.iter().find(|parent| is_there(parent)) {
                self.preserved.insert(work.key.clone(), parent.key());
            }
        }
    }
}

fn dependencies_come_first(hub: &Hub, plan: &Plan, cluster: &str, manifest: &Manifest) -> Result<(), String> {
    let spec = &manifest.model.spec;
    let propagates = plan.placement.as_ref().is_some_and(|placement| placement.binding.spec.propagate_deps);
    // Nothing reaches the member from a suspended Work.
    if manifest.existing.is_some() || spec.suspend_dispatching || !propagates {
        return Ok(());
    }
    let Some(needed) = spec.workload.manifests[0]["spec"]["config"].as_str().map(config_map) else { return Ok(()) };
    let mut works = hub.index().works_in(cluster).filter(|work| work.object.as_ref() == Some(&needed));
    if hub.index().template(&needed).is_none() || works.any(|work| work.is_answered() && !work.terminating) {
        return Ok(());
    }
    Err(format!("{} is written before {needed} is there", manifest.key))
}

fn fits_quota(hub: &Hub, planned: &Binding) -> Result<(), String> {
    let Some(quota) = hub.index().quota(&quota_key()) else { return Ok(()) };
    let cpu = |list: &ResourceList| list.get("cpu").copied().unwrap_or_default();
    let before = total(hub.index().bindings().map(|binding| usage(&binding.spec)));
    let others = hub.index().bindings().filter(|binding| binding.key() != planned.key());
    let after = total(others.map(|binding| usage(&binding.spec)).chain([usage(&planned.spec)]));
    if cpu(&after) > cpu(&before) && cpu(&after) > cpu(&quota.spec.overall) {
        return Err(format!("{} takes the namespace over its quota, to {}", planned.key(), cpu(&after)));
    }
    Ok(())
}
