//! Scheduling over time: eviction, failback, replicas that cannot start, and quota.
//!
//! [`reschedule`] wraps [`schedule`]. Every timer is in the binding, so it can be called at any moment, by any process.
//! It keeps to two rules:
//!
//! - A move starts only if the workload has somewhere to go. Until then it stays, and a [`Wait`] says why.
//! - In a move nothing shrinks or goes until the clusters that take over are healthy at their new size.

mod deschedule;
mod evict;
mod failback;
mod finish;
mod hold;
mod record;
mod state;
mod wait;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingSpec, GracefulEvictionTask, TargetCluster};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::annotation::HELD_REMOVALS;
use navarch_api::keys::condition::{SCHEDULED, SETTLED};
use navarch_api::keys::reason;
use navarch_api::policy::PurgeMode;
use navarch_api::taint::{self, TaintEffect};
use navarch_api::work::{ResourceHealth, Update};

pub(crate) use self::hold::{never_runs_twice, waits_for_health};
pub(crate) use self::record::Record;
pub use self::state::hand_over_state;
pub use self::wait::{Move, Wait};
use crate::annotation::{FAILBACK_AFTER, MOVES};
use crate::quota::{Budget, Exceeded};
use crate::{Failure, Fleet, Outcome, Request, Schedule, Share, Trigger, Verdict, by_cluster, schedule};

/// What is known of a binding beyond its [`Request`].
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    /// How its copies fare. `None` unless their Works are known to hold what the binding now says.
    pub copies: Option<&'a [AggregatedStatusItem]>,
    /// Whether the template cannot be delivered, so that a new cluster would get nothing.
    pub is_undeliverable: bool,
    /// Whether the brake keeps it in its clusters, whatever its placement says.
    pub keeps_placement: bool,
    /// Whether something in a cluster may still need this object, as a workload needs its namespace.
    pub is_needed_in: &'a dyn Fn(&str) -> bool,
    /// Whether a cluster's copy is given no replicas, as by an override. It is healthy, and serves nothing.
    pub is_idle_in: &'a dyn Fn(&str) -> bool,
    /// `None` if the namespace has no quota.
    pub quota: Option<Budget<'a>>,
}

/// What to do with a binding now.
#[derive(Clone, Debug)]
pub struct Decision {
    pub schedule: Schedule,
    /// What this step starts or ends.
    pub moves: Vec<Move>,
    pub waits: Vec<Wait>,
    /// When to look again, if nothing changes before.
    pub again: Option<Timestamp>,
    /// Set if the template's new requests exceed a quota even in the old clusters, which must keep their manifests.
    pub withheld: Option<Exceeded>,
    /// The binding that `schedule` was made for, if that is not the request's.
    basis: Option<Binding>,
    at: Timestamp,
}

pub fn reschedule(request: &Request, observed: &Observed) -> Decision {
    let decision = within_quota(request, observed);
    let Outcome::Failed(failure) = &decision.schedule.outcome else { return decision };
    let smaller = at_placed_size(request, observed, failure);
    smaller.unwrap_or(decision)
}

/// A workload that cannot grow still moves at the size that it has. The outcome stays the `failure` to grow.
fn at_placed_size(request: &Request, observed: &Observed, failure: &Failure) -> Option<Decision> {
    let spec = &request.binding.spec;
    let shares = spec.clusters.iter().map(|target| target.replicas);
    let placed = match Share::of(spec) {
        Share::Divided(_) => shares.fold(0, i32::saturating_add),
        Share::Whole => shares.max()?,
    };
    if !(1..spec.replicas).contains(&placed) || !may_move(request) {
        return None;
    }
    let mut binding = request.binding.clone();
    binding.spec.replicas = placed;
    // At that size it is placed, and calls for no new attempt.
    let scheduled = Condition::new(SCHEDULED, true, reason::SUCCESS, "");
    condition::set(&mut binding.status.conditions, scheduled, request.now.into());
    let smaller = Request { binding: &binding, ..*request };
    // Shares that were made under another placement do not tell the size.
    if matches!(schedule(&smaller).outcome, Outcome::Placed(Trigger::New | Trigger::PlacementChanged)) {
        return None;
    }
    let mut decision = within_quota(&smaller, observed);
    if matches!(decision.schedule.outcome, Outcome::Failed(Failure::Quota(_))) {
        return None;
    }
    decision.basis.as_mut()?.spec.replicas = spec.replicas;
    decision.schedule.outcome = Outcome::Failed(failure.clone());
    Some(decision)
}

fn within_quota(request: &Request, observed: &Observed) -> Decision {
    let unmoved = schedule(request);
    let shrinks = hold::shrinks(&request.binding.spec.clusters, &unmoved.clusters);
    let decision = match may_move(request) || shrinks {
        true => Rescheduler::new(request, observed).run(unmoved),
        false => plain(request, unmoved),
    };
    let Some(Budget { allowance, allowed, stored, usage }) = observed.quota else { return decision };
    let after = usage(&BindingSpec { clusters: decision.schedule.clusters.clone(), ..request.binding.spec.clone() });
    let Err(exceeded) = allowance.admit(allowed, &after) else { return decision };
    // Clusters that someone else chooses are not the scheduler's to refuse, but they get nothing.
    let outcome = match decision.schedule.outcome {
        skipped @ Outcome::Skipped(_) => skipped,
        _ => Outcome::Failed(Failure::Quota(exceeded)),
    };
    let mut refused = plain(request, Schedule::keeping(request, outcome));
    refused.withheld = allowance.admit(allowed, &usage(&request.binding.spec)).err();
    if let Some(counted) = stored.filter(|_| refused.withheld.is_some()) {
        let spec = &mut refused.basis.insert(request.binding.clone()).spec;
        (spec.replica_requirements, spec.components) =
            (counted.replica_requirements.clone(), counted.components.clone());
    }
    refused
}

/// Whether a change in the health of the binding's copies can call for another step.
pub fn follows_health(binding: &Binding) -> bool {
    is_moving(binding) || binding.spec.failover.as_ref().is_some_and(|failover| failover.application.is_some())
}

/// Whether the binding keeps a copy, or a larger share, until the clusters that take over are healthy.
pub fn is_moving(binding: &Binding) -> bool {
    !binding.spec.graceful_eviction_tasks.is_empty()
        || binding.annotation(MOVES).is_some() && Record::of(binding).is_moving()
}

/// Whether any cluster's turning Ready, or ceasing to be, can call for another step.
pub fn follows_readiness(binding: &Binding) -> bool {
    binding.annotation(MOVES).is_some()
        || follows_health(binding)
        || condition::find(&binding.status.conditions, SETTLED).is_some()
}

/// Whether the binding is leaving a cluster, or is in one whose taint will make it leave.
pub(crate) fn is_evicting(binding: &Binding, fleet: &Fleet) -> bool {
    let tolerations = binding.spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    let clusters = fleet.evicting().filter(|it| binding.spec.clusters.iter().any(|target| target.name == it.name()));
    let mut taints = clusters.flat_map(|cluster| &cluster.spec.taints);
    !binding.spec.graceful_eviction_tasks.is_empty()
        || taints.any(|it| taint::evicts_at(tolerations, it).is_some())
        || binding.annotation(MOVES).is_some() && !Record::of(binding).unhealthy.is_empty()
}

/// The clusters that must have the template, with their replicas: the placement, and what a move still holds.
pub fn shares(binding: &Binding) -> Vec<TargetCluster> {
    let mut shares = binding.spec.clusters.clone();
    let mut held = Record::of(binding).held;
    held.values_mut().for_each(|replicas| *replicas = (*replicas).min(binding.spec.replicas).max(0));
    for share in &mut shares {
        if let Some(replicas) = held.remove(&share.name) {
            share.replicas = share.replicas.max(replicas);
        }
    }
    shares.extend(held.into_iter().map(|(name, replicas)| TargetCluster::new(name, replicas)));
    shares
}

impl Decision {
    /// As [`Schedule::apply`], and also writes the eviction tasks, the timers and the `Settled` condition.
    pub fn apply(&self, binding: &mut Binding) {
        if let Some(basis) = &self.basis {
            (binding.metadata, binding.spec) = (basis.metadata.clone(), basis.spec.clone());
        }
        self.schedule.apply(binding);
        let conditions = &mut binding.status.conditions;
        match self.waits.first() {
            None => conditions.retain(|condition| condition.type_ != SETTLED),
            Some(first) => {
                let message = Vec::from_iter(self.waits.iter().map(Wait::to_string)).join("; ");
                condition::set(conditions, Condition::new(SETTLED, false, first.reason(), message), self.at.into());
            }
        }
    }

    pub(crate) fn evicted_clusters(&self) -> BTreeSet<&str> {
        self.basis.as_ref().map(|basis| evicted_clusters(&basis.spec)).unwrap_or_default()
    }

    /// See [`Schedule::verdicts`].
    pub fn verdicts(&self, request: &Request) -> Vec<Verdict> {
        self.schedule.verdicts(&Request { binding: self.basis.as_ref().unwrap_or(request.binding), ..*request })
    }
}

fn plain(request: &Request, schedule: Schedule) -> Decision {
    Decision { schedule, moves: vec![], waits: vec![], again: None, withheld: None, basis: None, at: request.now }
}

/// Whether [`Observed::copies`] can matter. For most bindings it cannot, and they cost no more than scheduling does.
pub fn may_move(Request { binding, fleet, .. }: &Request) -> bool {
    let mut clusters = binding.spec.clusters.iter().filter_map(|target| fleet.get(&target.name));
    [MOVES, FAILBACK_AFTER, HELD_REMOVALS].iter().any(|key| binding.annotation(key).is_some())
        || follows_health(binding)
        || clusters.any(|cluster| {
            cluster.spec.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute)
                || deschedule::stuck_replicas(binding, cluster) > 0
        })
}

/// One step of one binding.
struct Rescheduler<'a> {
    request: &'a Request<'a>,
    observed: &'a Observed<'a>,
    /// The replicas in each cluster of the request's binding, and the same with what a move still holds.
    placed: BTreeMap<&'a str, i32>,
    shares: BTreeMap<String, i32>,
    copies: BTreeMap<&'a str, &'a AggregatedStatusItem>,
    is_fleet_down: OnceCell<bool>,
    plan: Plan,
    moves: Vec<Move>,
    waits: Vec<Wait>,
    again: Option<Timestamp>,
}

/// A binding as it might be stored.
#[derive(Clone)]
struct Plan {
    binding: Binding,
    record: Record,
}

impl Plan {
    /// Ends evictions, and keeps their copies at full size until the move that replaces them has ended.
    fn call_off(&mut self, chosen: impl Fn(&GracefulEvictionTask) -> bool) {
        for task in self.binding.spec.graceful_eviction_tasks.extract_if(.., |task| chosen(task)) {
            if !task.purge_mode.is_some_and(PurgeMode::is_direct) {
                self.record.held.insert(task.from_cluster, task.replicas.unwrap_or_default());
            }
        }
    }
}

impl<'a> Rescheduler<'a> {
    fn new(request: &'a Request<'a>, observed: &'a Observed<'a>) -> Self {
        let plan = Plan { binding: request.binding.clone(), record: Record::of(request.binding) };
        Self {
            request,
            observed,
            placed: by_cluster::replicas(&request.binding.spec.clusters),
            shares: shares(request.binding).into_iter().rev().map(|share| (share.name, share.replicas)).collect(),
            copies: by_cluster::reports(observed.copies.unwrap_or_default()),
            is_fleet_down: OnceCell::new(),
            plan,
            moves: vec![],
            waits: vec![],
            again: None,
        }
    }

    /// `unmoved` is where the binding would go if no move began or ended.
    fn run(mut self, unmoved: Schedule) -> Decision {
        self.finish(&unmoved);
        let schedule = if matches!(unmoved.outcome, Outcome::Skipped(_)) {
            unmoved
        } else {
            self.follow_recovery(&unmoved);
            self.expire_avoided();
            let moved = self
                .evict()
                .or_else(|| self.stay_where_needed())
                .or_else(|| self.fail_back())
                .or_else(|| self.deschedule())
                .or_else(|| self.return_to_held());
            moved.unwrap_or_else(|| self.follow_placement())
        };
        self.await_replacements(&schedule);
        let Self { plan: Plan { mut binding, record }, moves, mut waits, again, request, .. } = self;
        record.store(&mut binding);
        waits.sort_by_key(Wait::rank);
        Decision { schedule, moves, waits, again, withheld: None, basis: Some(binding), at: request.now }
    }

    fn attempt(&self, plan: &mut Plan) -> Schedule {
        plan.record.store(&mut plan.binding);
        schedule(&Request { binding: &plan.binding, ..*self.request })
    }

    /// A cluster that has recovered only just now is better than none.
    fn attempt_leniently(&self, mut plan: Plan) -> (Plan, Schedule) {
        let schedule = self.attempt(&mut plan);
        if schedule.is_scheduled() {
            return (plan, schedule);
        }
        let mut lenient = plan.clone();
        lenient.record.away.clear();
        lenient.call_off(|task| self.is_obsolete(task));
        let second = self.attempt(&mut lenient);
        if !second.is_scheduled() {
            return (plan, schedule);
        }
        lenient.record.away = plan.record.away;
        for target in &second.clusters {
            lenient.record.away.remove(&target.name);
        }
        (lenient, second)
    }

    fn copy(&self, cluster: &str) -> Option<&'a AggregatedStatusItem> {
        self.copies.get(cluster).copied()
    }

    fn health(&self, cluster: &str) -> ResourceHealth {
        self.copy(cluster).and_then(|copy| copy.health).unwrap_or(ResourceHealth::Unknown)
    }

    /// A copy that serves while it is being updated has not failed, even if the update never ends.
    fn is_failing(&self, cluster: &str) -> bool {
        let update = self.copy(cluster).and_then(|copy| Update::of(copy.status.as_deref()));
        self.health(cluster) == ResourceHealth::Unhealthy && !update.is_some_and(|update| update.serving)
    }

    /// Whether `moment` has come. If not, the next step is due by then.
    fn is_past(&mut self, moment: Timestamp) -> bool {
        let is_past = moment <= self.request.now;
        if !is_past {
            self.again = Some(self.again.map_or(moment, |again| again.min(moment)));
        }
        is_past
    }

    /// Waits for something that no change of the binding or its clusters announces.
    fn poll(&mut self, wait: Wait) {
        const INTERVAL_SECONDS: i64 = 5;
        self.is_past(after(self.request.now, INTERVAL_SECONDS));
        self.waits.push(wait);
    }
}

pub(crate) fn is_job(spec: &BindingSpec) -> bool {
    spec.resource.api_version == "batch/v1" && spec.resource.kind == "Job"
}

fn evicted_clusters(spec: &BindingSpec) -> BTreeSet<&str> {
    spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str()).collect()
}

pub(crate) fn after(moment: Timestamp, seconds: i64) -> Timestamp {
    moment.checked_add(jiff::SignedDuration::from_secs(seconds.max(0))).unwrap_or(Timestamp::MAX)
}
