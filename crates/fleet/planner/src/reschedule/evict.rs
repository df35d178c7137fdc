//! Starts evictions: from a cluster with a NoExecute taint, and from one where the workload stays unhealthy.

use std::collections::BTreeSet;

use jiff::Timestamp;
use navarch_api::binding::{GracefulEvictionTask, TargetCluster};
use navarch_api::cluster::Cluster;
use navarch_api::condition;
use navarch_api::keys::condition::READY;
use navarch_api::policy::{PurgeMode, StatePreservation};
use navarch_api::taint::{self, Taint};

use super::{Move, Rescheduler, Wait, after, evicted_clusters, state};
use crate::{Fleet, Outcome, Schedule};

pub(super) const TAINT_UNTOLERATED: &str = "TaintUntolerated";
pub(super) const APPLICATION_FAILURE: &str = "ApplicationFailure";
/// Clusters are probed at different moments, so those that fail or return together change within this time.
const PROBE_SPREAD_SECONDS: i64 = 12;

/// Why a workload must leave a cluster, and on what terms.
pub(super) struct Cause<'a> {
    pub reason: &'static str,
    pub producer: &'static str,
    pub message: String,
    pub mode: PurgeMode,
    pub grace_period_seconds: Option<i32>,
    pub state: Option<&'a StatePreservation>,
}

impl<'a> Rescheduler<'a> {
    /// Evicts from all clusters that are due, or from none.
    pub(super) fn evict(&mut self) -> Option<Schedule> {
        self.time_unhealthy_copies();
        let mut tasks = Vec::new();
        let evicting: BTreeSet<_> = evicted_clusters(&self.plan.binding.spec).into_iter().map(str::to_owned).collect();
        for target in &self.request.binding.spec.clusters {
            let Some(cluster) = self.request.fleet.get(&target.name).filter(|it| !it.is_terminating()) else {
                continue;
            };
            if !evicting.contains(&target.name)
                && let Some(cause) = self.tainted(cluster).or_else(|| self.failed(cluster))
            {
                tasks.extend(self.task(target, cause));
            }
        }
        if tasks.is_empty() {
            return None;
        }
        let mut plan = self.plan.clone();
        plan.binding.spec.graceful_eviction_tasks.extend(tasks.iter().cloned());
        let (mut plan, schedule) = self.attempt_leniently(plan);
        let clusters = Vec::from_iter(tasks.iter().map(|task| task.from_cluster.as_str())).join(", ");
        if let Outcome::Failed(failure) = schedule.outcome {
            self.poll(Wait::NoReplacement { clusters, failure });
            return None;
        }
        if tasks.iter().all(|task| task.reason == APPLICATION_FAILURE) && !self.promises_better(&schedule) {
            self.waits.push(Wait::UnhealthyEverywhere { clusters });
            return None;
        }
        for GracefulEvictionTask { from_cluster: cluster, reason, message: why, .. } in tasks {
            plan.record.unhealthy.remove(&cluster);
            plan.record.returning.remove(&cluster);
            if plan.record.failback && reason == TAINT_UNTOLERATED {
                plan.record.away.entry(cluster.clone()).or_default().home = true;
            }
            self.moves.push(Move::Evicting { cluster, why });
        }
        self.adopt_gracefully(plan, &schedule);
        Some(schedule)
    }

    /// Whether a task's cluster is fit again, so that it may be taken back.
    pub(super) fn is_obsolete(&self, task: &GracefulEvictionTask) -> bool {
        task.reason == TAINT_UNTOLERATED && self.request.fleet.get(&task.from_cluster).is_some_and(|it| self.is_fit(it))
    }

    fn tainted(&mut self, cluster: &Cluster) -> Option<Cause<'a>> {
        let spec = &self.request.binding.spec;
        let tolerations = spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
        let ends = cluster.spec.taints.iter().filter_map(|it| Some((taint::evicts_at(tolerations, it)?, it)));
        let (end, taint): (Timestamp, &Taint) = ends.min_by_key(|(end, _)| *end)?;
        let name = cluster.name().to_owned();
        // A cluster turns Ready a moment before its ClusterTaintPolicy takes back the taint of the outage.
        let may_pass = !cluster.is_ready() || taint.time_added.is_some_and(|added| added.0 < changed(cluster));
        let due = if may_pass { end.max(after(changed(cluster), PROBE_SPREAD_SECONDS)) } else { end };
        if !self.is_past(due) {
            self.waits.push(Wait::Countdown { cluster: name, at: due.into() });
            return None;
        }
        if !cluster.is_ready()
            && *self.is_fleet_down.get_or_init(|| is_mostly_down(self.request.fleet, self.request.now))
        {
            self.poll(Wait::FleetDown { cluster: name });
            return None;
        }
        Some(self.cluster_terms(TAINT_UNTOLERATED, format!("the cluster has the taint {taint}")))
    }

    /// The terms of the policy's `failover.cluster`.
    pub(super) fn cluster_terms(&self, reason: &'static str, message: String) -> Cause<'a> {
        let terms = self.request.binding.spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        let (mode, state) = terms.map(|it| (it.purge_mode, it.state_preservation.as_ref())).unwrap_or_default();
        Cause { reason, producer: "TaintManager", message, mode, grace_period_seconds: None, state }
    }

    fn time_unhealthy_copies(&mut self) {
        let spec = &self.request.binding.spec;
        let is_timed = spec.failover.as_ref().is_some_and(|failover| failover.application.is_some());
        let mut timers = std::mem::take(&mut self.plan.record.unhealthy);
        timers.retain(|name, _| is_timed && self.placed.contains_key(name.as_str()));
        for target in spec.clusters.iter().filter(|_| is_timed && self.observed.copies.is_some()) {
            if self.is_failing(&target.name) {
                timers.entry(target.name.clone()).or_insert(self.request.now.into());
            } else {
                timers.remove(&target.name);
            }
        }
        self.plan.record.unhealthy = timers;
    }

    fn failed(&mut self, cluster: &Cluster) -> Option<Cause<'a>> {
        let binding = self.request.binding;
        let terms = binding.spec.failover.as_ref()?.application.as_ref()?;
        let seconds = terms.decision_conditions.toleration_seconds;
        let due = after(self.plan.record.unhealthy.get(cluster.name())?.0, seconds.into());
        if !self.is_past(due) {
            self.waits.push(Wait::Countdown { cluster: cluster.name().to_owned(), at: due.into() });
            return None;
        }
        self.is_failing(cluster.name()).then(|| Cause {
            reason: APPLICATION_FAILURE,
            producer: match binding.namespace() {
                Some(_) => "resource-binding-application-failover-controller",
                None => "cluster-resource-binding-application-failover-controller",
            },
            message: format!("it has been unhealthy there for {seconds} s"),
            mode: terms.purge_mode,
            grace_period_seconds: terms.grace_period_seconds.filter(|_| terms.purge_mode.is_graceful()),
            state: terms.state_preservation.as_ref(),
        })
    }

    /// The task that evicts from `target`, unless something must be waited for.
    pub(super) fn task(&mut self, target: &TargetCluster, cause: Cause) -> Option<GracefulEvictionTask> {
        let (spec, cluster) = (&self.request.binding.spec, target.name.clone());
        // A held copy stays. That would keep its replacement out, or move away what someone is mending.
        let needs_removal = cause.mode.is_direct() || cause.reason == APPLICATION_FAILURE;
        let is_held = needs_removal && self.request.binding.hold_in(&cluster).is_some();
        if self.observed.is_undeliverable || spec.suspends(&cluster) || is_held {
            self.waits.push(Wait::Undeliverable { cluster });
            return None;
        }
        let rules = cause.state.map_or(&[][..], |state| &state.rules);
        let preserved_label_state = match state::labels(rules, self.copy(&cluster).and_then(|it| it.status.as_deref()))
        {
            Ok(labels) => labels,
            Err(why) => {
                self.poll(Wait::NoState { cluster, why });
                return None;
            }
        };
        let before = spec.clusters.iter().filter(|_| !rules.is_empty()).map(|target| target.name.clone());
        Some(GracefulEvictionTask {
            from_cluster: cluster,
            purge_mode: Some(cause.mode.respelled()),
            replicas: self.shares.get(&target.name).copied().filter(|replicas| *replicas > 0),
            reason: cause.reason.to_owned(),
            message: cause.message,
            producer: cause.producer.to_owned(),
            grace_period_seconds: cause.grace_period_seconds,
            suppress_deletion: (cause.mode == PurgeMode::Never).then_some(true),
            preserved_label_state,
            creation_timestamp: Some(self.request.now.into()),
            clusters_before_failover: before.collect(),
        })
    }

    /// Whether the new placement has a cluster where the workload is not known to fail.
    fn promises_better(&self, schedule: &Schedule) -> bool {
        schedule.clusters.iter().any(|target| !self.is_failing(&target.name))
    }
}

/// When the cluster's readiness last changed.
pub(super) fn changed(cluster: &Cluster) -> Timestamp {
    condition::find(&cluster.status.conditions, READY).map_or(Timestamp::UNIX_EPOCH, |it| it.last_transition_time.0)
}

/// A cluster that has only just returned still counts as down, since the others may be about to follow it. One that
/// has never answered does not count at all.
fn is_mostly_down(fleet: &Fleet, now: Timestamp) -> bool {
    let has_answered = |it: &&std::sync::Arc<Cluster>| it.is_ready() || !it.status.kubernetes_version.is_empty();
    let counted: Vec<_> = fleet.clusters().filter(|it| !it.is_terminating()).filter(has_answered).collect();
    let down = counted.iter().filter(|it| !it.is_ready() || now < after(changed(it), PROBE_SPREAD_SECONDS));
    2 * down.count() > counted.len()
}
