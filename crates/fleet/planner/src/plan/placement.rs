//! Gathers what the scheduler needs for one binding from the index, and says what it has decided.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::{Binding, TargetCluster};
use navarch_api::condition;
use navarch_api::keys::condition::SETTLED;

use super::snapshot::Snapshot;
use crate::action::{Placement, Plan};
use crate::allowed::AllowedClusters;
use crate::brake;
use crate::index::Index;
use crate::reschedule::{Observed, may_move, reschedule};
use crate::schedule::{self, Outcome, Request, Schedule};
use crate::status;

/// Schedules the template's binding, and adds the Events and the timer that follow from that to `plan`.
pub fn schedule(
    snapshot: &Snapshot,
    binding: Binding,
    stored: Option<&Arc<Binding>>,
    is_undeliverable: bool,
    plan: &mut Plan,
) -> Placement {
    let Snapshot { index, allowed, now, .. } = *snapshot;
    let stored = stored.map(Arc::as_ref);
    let placement = place(index, binding, stored, allowed, is_undeliverable, snapshot.pass.explains, now);
    let (decision, subject) = (&placement.decision, snapshot.template().subject());
    if let Outcome::Failed(failure) = &decision.schedule.outcome {
        plan.warn(subject.clone(), "ScheduleBindingFailed", failure);
    }
    for step in &decision.moves {
        plan.note(subject.clone(), step.reason(), step);
    }
    for (edited, message) in &placement.braked {
        plan.warn(edited.clone(), "RemovalHeld", message);
    }
    // A wait that the binding shows already has had its Event.
    let before = stored.map(|stored| index.scheduling_of(stored)).unwrap_or_default();
    if condition::find(&before.conditions, SETTLED) != condition::find(&placement.binding.status.conditions, SETTLED) {
        for wait in decision.waits.iter().filter(|wait| wait.is_trouble()) {
            plan.warn(subject.clone(), "EvictWorkloadFromClusterFailed", wait);
        }
    }
    plan.requeue_at = decision.again;
    placement
}

/// Each binding sees the choices that were reserved before it, even those not stored yet. That is what keeps capacity
/// and quotas exact in a burst.
pub fn place(
    index: &Index,
    mut binding: Binding,
    stored: Option<&Binding>,
    allowed: &AllowedClusters,
    is_undeliverable: bool,
    explains: bool,
    now: Timestamp,
) -> Placement {
    if let Some(stored) = stored {
        binding.status = index.scheduling_of(stored);
        binding.status.aggregated_status.clone_from(&stored.status.aggregated_status);
    }
    let (fleet, reservations, neighbours) = (index.fleet(), index.reservations(), index.neighbours());
    let request = Request { binding: &binding, fleet, reservations, neighbours, allowed, now };
    let watched = stored.filter(|_| may_move(&request));
    let copies = watched.and_then(|stored| status::copies(index, stored));
    let allowance = index.allowance(&binding);
    let observed = Observed {
        // They describe the stored binding, and say nothing of one that differs.
        copies: copies.as_deref().filter(|_| stored.is_some_and(|stored| stored.spec == binding.spec)),
        is_undeliverable,
        keeps_placement: false,
        is_needed_in: &|cluster| is_needed_in(index, &binding, cluster),
        is_idle_in: &|cluster| is_idle_in(index, &binding, cluster),
        quota: allowance.as_ref().map(|allowance| (allowance, stored.map(|stored| &stored.spec))),
    };
    let mut decision = reschedule(&request, &observed);
    let review = stored.map(|stored| brake::review(index, stored, &binding, &decision, now)).unwrap_or_default();
    if review.keeps_placement(&binding, &decision) {
        decision = reschedule(&request, &Observed { keeps_placement: true, ..observed });
    }
    // This pass finds out how the copies stand, as the first after a restart must, and the next one acts on it.
    if watched.is_some() && copies.is_none() {
        decision.again = Some(now);
    }
    let (verdicts, tie) = match explains {
        true => (decision.verdicts(&request), other_side_of_tie(&request, &decision.schedule)),
        false => (Vec::new(), None),
    };
    decision.apply(&mut binding);
    review.held.store(&mut binding);
    Placement { binding, decision, verdicts, tie, braked: review.news }
}

/// What runs no pods leaves a cluster after the workloads of its namespace, and what has no namespace leaves last.
fn is_needed_in(index: &Index, binding: &Binding, cluster: &str) -> bool {
    if binding.spec.runs_pods() {
        return false;
    }
    let works = index.works_in(cluster).filter(|work| !work.terminating);
    let mut others = works.filter_map(|work| index.binding(work.binding.as_ref()?));
    match binding.namespace() {
        Some(namespace) => others.any(|other| other.namespace() == Some(namespace) && other.spec.runs_pods()),
        None => others.any(|other| other.namespace().is_some()),
    }
}

/// Not for a workload that is itself scaled to zero.
fn is_idle_in(index: &Index, binding: &Binding, cluster: &str) -> bool {
    let mut manifests = index.works_of_in(&binding.key(), cluster).flat_map(|work| work.full().spec.workload.manifests);
    binding.spec.replicas > 0 && manifests.any(|manifest| manifest["spec"]["replicas"] == 0)
}

/// Ties are broken by the template's UID, which only the hub can choose. For one that has none, this tries the other way.
fn other_side_of_tie(request: &Request, chosen: &Schedule) -> Option<Vec<TargetCluster>> {
    const UID_OF_THE_OTHER_PARITY: &str = "b";
    if !request.binding.spec.resource.uid.is_empty() || !chosen.is_scheduled() || may_move(request) {
        return None;
    }
    let mut binding = request.binding.clone();
    binding.spec.resource.uid = UID_OF_THE_OTHER_PARITY.into();
    let other = schedule::schedule(&Request { binding: &binding, ..*request }).clusters;
    (other != chosen.clusters).then_some(other)
}
