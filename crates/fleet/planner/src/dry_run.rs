//! Carries plans out on the index alone, as a hub would that accepts every write.
//!
//! `navarch plan`, `explain`, the dashboard and the planner's own simulation all run the controllers' plans this way.

mod entries;

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::{ManifestStatus, ResourceHealth, Work};
use navarch_api::{Key, ObjectRef};

use crate::action::{Action, BindingChange, Placement, Plan, Terms};
use crate::allowed::AllowedClusters;
use crate::bind::add_finalizer;
use crate::index::{Dirty, Index};
use crate::pass::{Needs, Pass};
use crate::plan::{place_stored, plan};
use crate::stored::{StoredTemplate, StoredWork};

pub struct DryRun {
    pub index: Index,
    pub now: Timestamp,
}

impl DryRun {
    /// Plans the template's next step, and takes it. Call this again while [`Pass::advance`] says so.
    pub fn step(&mut self, template: &ObjectRef, pass: &Pass) -> Result<Plan, Needs> {
        // An explanation says where things end, so nothing in it waits for a fresh decision to be taken back.
        if pass.explains_decisions {
            self.index.age_bindings_of(template);
        }
        let plan = plan(&self.index, template, pass, self.now)?;
        if pass.is_current(&self.index, template) {
            self.index.retain_dirty(|dirty| !matches!(dirty, Dirty::Template { template: it, .. } if it == template));
        }
        self.carry_out(&plan);
        Ok(plan)
    }

    pub fn carry_out(&mut self, plan: &Plan) {
        self.index.reserve(plan, self.now);
        if let Some(claim) = &plan.claim {
            let mut object = claim.template.value();
            claim.changes.apply(&mut object);
            // The value has lost its `managedFields`, which a hub would keep, and which tell what the hub chose.
            let mut claimed = StoredTemplate::new(object);
            claimed.hub_values.clone_from(&claim.template.hub_values);
            self.index.set_template(&claim.template.reference(), Some(Arc::new(claimed)));
        }
        let mut shared = Vec::new();
        for step in &plan.clusters {
            match &step.action {
                Action::Apply(manifest) if manifest.is_shared && !manifest.is_stored => shared.push(&**manifest),
                action => self.act(action),
            }
        }
        self.store_entries(shared);
        match &plan.binding {
            Some(BindingChange::Create(binding) | BindingChange::Update(binding)) => self.store_binding(binding),
            Some(BindingChange::Delete(binding)) => self.delete_binding(&binding.key()),
            Some(BindingChange::Finalize { binding, .. }) => self.index.set_binding(&binding.key(), None, self.now),
            None => {}
        }
        self.index.record(plan);
    }

    pub fn act(&mut self, action: &Action) {
        match action {
            Action::Apply(manifest) if !manifest.is_stored => self.store_work(manifest.work().into_owned()),
            Action::Apply(_) | Action::Blocked(_) => {}
            Action::Keep { work, terms, .. } => self.set_terms(work, *terms),
            Action::Release(work, terms) | Action::Remove(work, terms) => {
                self.set_terms(work, *terms);
                self.delete_work(&work.key);
            }
        }
    }

    /// Takes only the scheduler's step for a stored binding, which needs no template.
    pub fn reschedule(&mut self, binding: &Binding) -> Placement {
        let anywhere = AllowedClusters::default();
        let namespace = binding.namespace().and_then(|name| self.index.namespace(name));
        let allowed = namespace.map_or(&anywhere, |namespace| &namespace.allowed);
        let mut codes = binding.status.aggregated_status.iter().filter_map(|item| item.reason);
        let is_undeliverable = codes.any(|code| code.is_undeliverable());
        let placement = place_stored(&self.index, binding, allowed, is_undeliverable, self.now);
        self.store_binding(&placement.binding);
        placement
    }

    /// Adds a binding as a hub has it, for someone who may not read Works. Its stored status stands in for what its
    /// members observe, if nothing has changed since that was written.
    pub fn load_binding(&mut self, binding: Arc<Binding>) {
        let key = binding.key();
        let is_reported =
            binding.status.scheduler_observed_generation == binding.metadata.generation.unwrap_or_default();
        self.index.set_binding(&key, Some(binding), self.now);
        if is_reported {
            self.index.trust_status(&key);
        }
    }

    /// The Work's member does as it is asked: it applies the Work, with this health, or removes a deleted one.
    pub fn answer(&mut self, key: &Key, health: ResourceHealth) {
        let Some(work) = self.index.work(key).map(|tracked| tracked.work.clone()) else { return };
        if work.terminating {
            return self.index.set_work(key, None, self.now);
        }
        let outcome = (!work.suspended).then_some(Outcome::Applied { recreated: false });
        let objects = vec![ManifestStatus { health: Some(health), ..ManifestStatus::default() }];
        self.index.observe(key, &work.uid, Observation { generation: work.generation, outcome, objects }, self.now);
    }

    pub fn delete_binding(&mut self, key: &Key) {
        let Some(mut binding) = self.index.binding(key).map(|binding| Binding::clone(binding)) else { return };
        let finalizer = binding.finalizer();
        add_finalizer(&mut binding.metadata, finalizer);
        binding.metadata.deletion_timestamp = Some(self.now.into());
        self.index.set_binding(key, Some(Arc::new(binding)), self.now);
    }

    /// The Work stays, terminating, until its member has answered.
    pub fn delete_work(&mut self, key: &Key) {
        let Some(mut work) = self.index.work(key).map(|work| work.full()) else { return };
        work.metadata.deletion_timestamp = Some(self.now.into());
        self.store_work(work);
    }

    fn store_binding(&mut self, planned: &Binding) {
        let (key, mut binding) = (planned.key(), planned.clone());
        let stored = self.index.binding(&key);
        if stored.is_none_or(|stored| stored.spec != binding.spec) {
            *binding.metadata.generation.get_or_insert(0) += 1;
        }
        binding.status = stored.map(|stored| stored.status.clone()).unwrap_or_default();
        self.index.set_binding(&key, Some(Arc::new(binding)), self.now);
    }

    fn set_terms(&mut self, stored: &StoredWork, terms: Terms) {
        if Terms::of(stored) != terms {
            let mut work = stored.full();
            terms.apply(&mut work);
            self.store_work(work);
        }
    }

    fn store_work(&mut self, mut work: Work) {
        let key = work.key();
        *work.metadata.generation.get_or_insert(0) += 1;
        if let Some(stored) = self.index.work(&key) {
            work.status = stored.status().into_owned();
        }
        self.load_work(&work);
    }

    /// Adds a Work as it is. One that the controllers could not read is left out, as it is there.
    pub fn load_work(&mut self, work: &Work) {
        let json = serde_json::to_string(work).expect("API types serialize");
        if let Ok(stored) = StoredWork::decode(&json) {
            self.index.set_work(&work.key(), Some(Arc::new(stored)), self.now);
        }
    }
}
