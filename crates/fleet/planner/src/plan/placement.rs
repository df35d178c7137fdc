//! Gathers what the scheduler needs for one binding from the index, and says what it has decided.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::{Binding, BindingSpec, TargetCluster};
use navarch_api::condition;
use navarch_api::keys::condition::SETTLED;

use super::binding::Draft;
use super::snapshot::Snapshot;
use super::usage::Meter;
use crate::action::{Placement, Plan};
use crate::allowed::AllowedClusters;
use crate::brake;
use crate::index::Index;
use crate::pass::Needs;
use crate::quota::{Budget, record_usage, usage};
use crate::reason::Reason;
use crate::reschedule::{Observed, may_move, reschedule};
use crate::schedule::{self, Outcome, Request, Schedule};
use crate::status;

/// Schedules the template's binding, and adds the Events and the timer that follow from that to `plan`. Also returns what
/// holds back every cluster now: the draft's own reason, or a quota.
pub fn schedule(snapshot: &Snapshot, draft: Draft, plan: &mut Plan) -> Result<(Placement, Option<Reason>), Needs> {
    let (index, stored) = (snapshot.index, draft.stored.map(Arc::as_ref));
    let (placement, hold) = place_within_quota(snapshot, draft)?;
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
    Ok((placement, hold))
}

fn place_within_quota(snapshot: &Snapshot, draft: Draft) -> Result<(Placement, Option<Reason>), Needs> {
    let (&Snapshot { index, allowed, now, .. }, Draft { mut binding, stored, hold }) = (snapshot, draft);
    let stored = stored.map(Arc::as_ref);
    let terms =
        Terms { allowed, is_undeliverable: hold.is_some(), explains: snapshot.pass.explains_decisions, quota: None };
    let Some(allowance) = index.allowance(&binding) else {
        record_usage(&mut binding, None);
        return Ok((place(index, binding, stored, terms, now), hold));
    };
    // Its clusters get nothing, so it counts as it did.
    if hold.is_some() {
        return Ok((place(index, binding, stored, terms, now), hold));
    }
    let meter = Meter::new(snapshot, &binding)?;
    let (before, usage) = (meter.allowed(stored), |spec: &BindingSpec| meter.usage(spec));
    let quota =
        Some(Budget { allowance: &allowance, allowed: &before, stored: stored.map(|it| &it.spec), usage: &usage });
    let mut placement = place(index, binding.clone(), stored, Terms { quota, ..terms }, now);
    let withheld = placement.decision.withheld.clone().map(|it| Reason::QuotaExceeded(Box::new(it)));
    let uncountable = meter.finish(&mut placement.binding, before, withheld.is_some())?;
    Ok((placement, withheld.or(uncountable)))
}

/// What a binding is placed under, besides its own spec.
#[derive(Clone, Copy)]
struct Terms<'a> {
    allowed: &'a AllowedClusters,
    is_undeliverable: bool,
    explains: bool,
    quota: Option<Budget<'a>>,
}

/// For a stored binding whose template is not at hand. Its quota goes by what the binding says.
pub fn place_stored(
    index: &Index,
    binding: &Binding,
    allowed: &AllowedClusters,
    is_undeliverable: bool,
    now: Timestamp,
) -> Placement {
    let (allowance, before) = (index.allowance(binding), usage(&binding.spec));
    let budget = |allowance| Budget { allowance, allowed: &before, stored: Some(&binding.spec), usage: &usage };
    let terms = Terms { allowed, is_undeliverable, explains: false, quota: allowance.as_ref().map(budget) };
    place(index, binding.clone(), Some(binding), terms, now)
}

/// Each binding sees the choices that were reserved before it, even those not stored yet. That is what keeps capacity
/// and quotas exact in a burst.
fn place(index: &Index, mut binding: Binding, stored: Option<&Binding>, terms: Terms, now: Timestamp) -> Placement {
    let Terms { allowed, is_undeliverable, explains, quota } = terms;
    if let Some(stored) = stored {
        binding.status = index.scheduling_of(stored);
        binding.status.aggregated_status.clone_from(&stored.status.aggregated_status);
    }
    let (fleet, reservations, neighbours) = (index.fleet(), index.reservations(), index.neighbours());
    let request = Request { binding: &binding, fleet, reservations, neighbours, allowed, now };
    let watched = stored.filter(|_| may_move(&request));
    let copies = watched.and_then(|stored| status::copies(index, stored));
    let observed = Observed {
        // They describe the stored binding, and say nothing of one that differs.
        copies: copies.as_deref().filter(|_| stored.is_some_and(|stored| stored.spec == binding.spec)),
        is_undeliverable,
        keeps_placement: false,
        is_needed_in: &|cluster| is_needed_in(index, &binding, cluster),
        is_idle_in: &|cluster| is_idle_in(index, &binding, cluster),
        quota,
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
    match binding.namespace() {
        Some(namespace) => index.workloads_in(cluster, Some(namespace)).any(|other| other.spec.runs_pods()),
        None => index.has_namespaced_copy(cluster),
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
