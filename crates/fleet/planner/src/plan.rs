//! The planner: what to do about one template, in each cluster, and why.
//!
//! A plan goes only as far as the next write that the rest depends on. The claim comes first, because writing it can
//! change the template's generation. The binding comes before the Works, so that no decision is acted on before it is
//! recorded. When a step cannot be taken, what runs stays as it is, and the plan says why.

mod binding;
mod claiming;
mod copies;
mod deletion;
mod delivery;
mod dependencies;
mod dropped_secrets;
mod finishing;
mod holds;
mod leaving;
mod manifest;
mod membership;
mod models;
mod placement;
mod quotas;
mod removal;
mod restore;
mod revisions;
mod rollout;
mod scale_down;
pub(crate) mod services;
mod snapshot;
mod staging;
mod survey;
mod unbound;
mod usage;
mod whereabouts;

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::binding::Binding;

use self::binding::Draft;
pub use self::deletion::{plan_cluster_removal, plan_orphans};
pub(crate) use self::delivery::is_scaled;
pub(crate) use self::leaving::{is_workload, policy_of};
pub(crate) use self::placement::place_stored;
pub use self::quotas::{plan_quota, quota_status};
pub use self::revisions::NewPart;
pub use self::rollout::{RolloutChange, RolloutPlan, event_subject, plan_rollout};
use self::snapshot::Snapshot;
pub use self::unbound::{ProxyUsers, plan_namespace, plan_unified_auth};
pub(crate) use self::unbound::{is_in_every_cluster, work_key};
use crate::action::{BindingChange, Plan, Then};
use crate::bind::{is_own, only_follows_edit};
use crate::index::Index;
use crate::pass::{Needs, Pass};

/// Plans the next step for a template. Carry the plan out, and call this again while [`Pass::advance`] says so.
pub fn plan(index: &Index, template: &ObjectRef, pass: &Pass, now: Timestamp) -> Result<Plan, Needs> {
    // 1. A binding that is deleted, or whose template is, takes its Works along.
    if let Some(plan) = deletion::plan_deletions(index, template, pass)? {
        return Ok(plan);
    }
    let Some(snapshot) = Snapshot::of(index, template, pass, now) else { return Ok(Plan::default()) };
    let (own, hand_written): (Vec<_>, Vec<_>) = snapshot.bindings().partition(|it| is_own(snapshot.facts(), it));
    let own = own.first().copied();
    let mut plan = Plan::default();

    // 2. The best policy claims the template.
    let claimed = claiming::claim_template(&snapshot, own, &mut plan)?;
    if plan.claim.is_some() {
        return Ok(Plan { then: Then::PlanAgain, ..plan });
    }

    // 3. Its binding takes the policy's terms, and lists the workloads that depend on the template.
    let mut remaining = hand_written.into_iter().filter(|it| !pass.has_finished(&it.key()));
    let draft = match binding::draft_own(&snapshot, &claimed, own, &mut plan)? {
        Some(draft) => Some(draft),
        None => remaining.next().map(|stored| Draft::hand_written(stored, &claimed)),
    };
    let Some(mut draft) = draft else { return Ok(plan) };
    binding::add_bookkeeping(&snapshot, &mut draft.binding);
    let hold_ends = holds::expire(&snapshot, &mut draft.binding, &mut plan);
    if let (None, Some(revived)) = (draft.stored, binding::revived(&snapshot, &draft.binding)) {
        return Ok(Plan { binding: Some(BindingChange::Create(revived)), then: Then::PlanAgain, ..plan });
    }

    // 4. The binding declares what the template depends on.
    let trimmed_declaration = dependencies::declare(&snapshot, &mut draft, &mut plan)?;

    // 5. The scheduler chooses its clusters, with failover, failback, quota and the brake.
    let stored = draft.stored;
    finishing::note_progress(&snapshot, &mut draft.binding);
    let (mut placement, hold) = placement::schedule(&snapshot, draft, &mut plan)?;
    plan.requeue_at = plan.requeue_at.into_iter().chain(hold_ends).min();
    finishing::note_shares(&snapshot, &mut placement.binding);
    if let Some(explanation) = &mut plan.explanation {
        explanation.hold.clone_from(&hold);
    }

    // 6. A decision is stored before it is acted on. An edit that moves nothing decides nothing, and goes first.
    let planned = &placement.binding;
    match stored {
        Some(stored) if is_stored(planned, stored) || pass.is_unchangeable(&stored.key()) => {
            // 7. Each cluster gets its Work, and the Works that are no longer needed go.
            let delivery = delivery::deliver(&snapshot, stored, hold, &mut plan)?;
            delivery.conclude(&snapshot, stored, &placement, trimmed_declaration, &mut plan);
            if plan.then == Then::Stop && remaining.next().is_some() {
                plan.then = Then::NextBinding(stored.key());
            }
        }
        Some(stored) => {
            if only_follows_edit(stored, planned) {
                delivery::deliver(&snapshot, planned, hold, &mut plan)?;
            }
            (plan.binding, plan.then) =
                (Some(BindingChange::Update(binding::without_status(planned))), Then::PlanAgain);
        }
        None => {
            (plan.binding, plan.then) =
                (Some(BindingChange::Create(binding::without_status(planned))), Then::PlanAgain);
        }
    }
    Ok(Plan { placement: Some(placement), ..plan })
}

fn is_stored(planned: &Binding, stored: &Arc<Binding>) -> bool {
    planned.metadata == stored.metadata && planned.spec == stored.spec
}
