//! A dry run of a hub that has delivered nothing yet, which stores only the Works that a later plan will read.
//!
//! Storing a Work costs more than planning it. One that is left out is merely not written yet: if its template becomes
//! a dependency, that is planned again, and then its Works are stored.

use navarch_api::ObjectRef;

use crate::action::{Action, Plan};
use crate::dry_run::DryRun;
use crate::index::Dirty;
use crate::overrides::may_change_selection;
use crate::pass::{Needs, Pass};
use crate::plan::plan;

impl DryRun {
    /// Whether nothing is placed, and so nothing can move, and no override can give two copies the same name.
    pub fn is_first_delivery(&self) -> bool {
        self.index.bindings().next().is_none() && !self.index.overrides().iter().any(|it| may_change_selection(it))
    }

    /// As [`Self::step`], if [`Self::is_first_delivery`] held at the start and no cluster is to be lost afterwards.
    pub fn step_first_delivery(&mut self, template: &ObjectRef, pass: &Pass) -> Result<Plan, Needs> {
        let mut plan = plan(&self.index, template, pass, self.now)?;
        if pass.is_current(&self.index, template) {
            self.index.retain_dirty(|dirty| !matches!(dirty, Dirty::Template { template: it, .. } if it == template));
        }
        // A policy takes a Namespace's Works over from namespace sync, which then reads them.
        let is_unread = !template.is_namespace() && self.only_creates_unread_works(&plan);
        let unstored = if is_unread { std::mem::take(&mut plan.clusters) } else { Vec::new() };
        self.carry_out(&plan);
        plan.clusters.extend(unstored);
        Ok(plan)
    }

    /// Workloads wait for the Works of a dependency, and a plan with a timer may wait for its own.
    fn only_creates_unread_works(&self, plan: &Plan) -> bool {
        let Some(binding) = plan.placement.as_ref().map(|placement| &placement.binding) else { return false };
        binding.spec.required_by.is_empty()
            && plan.requeue_at.is_none()
            && self.index.works_of(&binding.key()).next().is_none()
            && plan.clusters.iter().all(|step| matches!(step.action, Action::Apply(_) | Action::Blocked(_)))
    }
}
