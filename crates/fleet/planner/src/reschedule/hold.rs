//! Makes before it breaks: what a move shrinks or drops keeps its old size until the clusters that gain are healthy.

use navarch_api::binding::{BindingSpec, TargetCluster};
use navarch_api::removal::is_data_kind;
use navarch_api::work::ResourceHealth;

use super::{Plan, Rescheduler, after, evicted_clusters, is_job};
use crate::affinity::names_cluster;
use crate::brake::HeldRemovals;
use crate::{Outcome, Schedule, Skipped, Trigger, by_cluster};

impl Rescheduler<'_> {
    /// Goes where the placement says. That is a move if some cluster gains from it.
    pub(super) fn follow_placement(&mut self) -> Schedule {
        if self.observed.keeps_placement {
            return Schedule::keeping(self.request, Outcome::Skipped(Skipped::RemovalHeld));
        }
        let (mut plan, schedule) = self.attempt_leniently(self.plan.clone());
        let (spec, clusters) = (&self.request.binding.spec, &schedule.clusters);
        let Outcome::Placed(trigger) = &schedule.outcome else {
            self.plan = plan;
            return schedule;
        };
        let is_still_gaining = clusters.iter().any(|target| plan.record.gained.contains(&target.name));
        let gains = shrinks(clusters, &spec.clusters) || (is_still_gaining && *trigger != Trigger::ReplicasChanged);
        if gains && waits_for_replacement(spec) {
            self.adopt_gracefully(plan, &schedule);
            return schedule;
        }
        if *trigger == Trigger::PlacementChanged {
            plan.record.held.clear();
        }
        self.plan = plan;
        schedule
    }

    /// Takes `plan`, and keeps every cluster that it shrinks or drops at its old size for now.
    pub(super) fn adopt_gracefully(&mut self, mut plan: Plan, schedule: &Schedule) {
        let spec = &plan.binding.spec;
        let (evicted, chosen) = (evicted_clusters(spec), by_cluster::replicas(&schedule.clusters));
        // A Job's completions follow its share, and cannot be changed twice.
        for (name, old) in self.shares.iter().filter(|_| !is_job(spec)) {
            let shrinks = chosen.get(name.as_str()).is_none_or(|new| new < old);
            if shrinks && !evicted.contains(name.as_str()) && self.can_wait_in(name) {
                plan.record.held.insert(name.clone(), *old);
            } else {
                plan.record.held.remove(name);
            }
        }
        self.plan = plan;
    }

    /// A cluster that is leaving the fleet is waited for only while it answers.
    pub(super) fn can_wait_in(&self, name: &str) -> bool {
        self.request.fleet.get(name).is_some_and(|cluster| !cluster.is_terminating() || cluster.is_ready())
    }

    /// Only the cluster's own word counts, so a copy whose state is unknown may be serving.
    pub(super) fn serves_nothing(&self, cluster: &str) -> bool {
        let object = self.request.binding.template();
        let Some(copy) = self.copy(cluster).filter(|copy| copy.health == Some(ResourceHealth::Unhealthy)) else {
            return false;
        };
        let count = |field: &str| copy.status.as_ref().map(|status| status[field].as_i64().unwrap_or_default());
        match (object.group.as_str(), object.kind.as_str()) {
            ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => count("readyReplicas") == Some(0),
            ("apps", "DaemonSet") => count("numberReady") == Some(0),
            // Without an address these take no traffic from outside, and they stay for the pods that are leaving.
            ("", "Pod" | "Service") | ("networking.k8s.io", "Ingress") => true,
            _ => false,
        }
    }

    /// Goes back to the clusters that the brake holds it in, once their edit is undone. Nothing else would give a
    /// divided workload a share there again.
    pub(super) fn return_to_held(&mut self) -> Option<Schedule> {
        let (binding, held) = (self.request.binding, HeldRemovals::of(self.request.binding));
        let (placement, fleet) = (binding.spec.placement.as_ref()?, self.request.fleet);
        let is_welcome = |name: &&str| {
            let cluster = fleet.get(name).filter(|it| names_cluster(placement, it) && self.request.allowed.keeps(it));
            cluster.is_some() && !self.placed.contains_key(name)
        };
        let homes: Vec<_> = held.clusters().filter(is_welcome).collect();
        if homes.is_empty() {
            return None;
        }
        let mut plan = self.plan.clone();
        plan.record.returning.extend(homes.iter().map(|name| (*name).to_owned()));
        let last = plan.binding.status.last_scheduled_time.get_or_insert_default().0;
        plan.binding.spec.reschedule_triggered_at = Some(after(last, 1).max(self.request.now).into());
        let schedule = self.attempt(&mut plan);
        let chosen = by_cluster::replicas(&schedule.clusters);
        if homes.iter().all(|name| !chosen.contains_key(name)) {
            return None;
        }
        self.adopt_gracefully(plan, &schedule);
        Some(schedule)
    }
}

/// Whether `new` lacks a cluster of `old`, or has fewer replicas in one.
pub(super) fn shrinks(old: &[TargetCluster], new: &[TargetCluster]) -> bool {
    if old == new {
        return false;
    }
    let new = by_cluster::replicas(new);
    old.iter().any(|old| new.get(old.name.as_str()).is_none_or(|new| *new < old.replicas))
}

/// Not for what must never run twice, nor for what is only released.
fn waits_for_replacement(spec: &BindingSpec) -> bool {
    !never_runs_twice(spec) && !is_data_kind(&spec.resource.object())
}

/// Whether it has pods that must serve before those that they replace may go.
pub fn waits_for_health(spec: &BindingSpec) -> bool {
    spec.runs_pods() && !is_job(spec) && !never_runs_twice(spec)
}

pub fn never_runs_twice(spec: &BindingSpec) -> bool {
    let failover = spec.failover.as_ref();
    let cluster = failover.and_then(|it| it.cluster.as_ref()).map(|terms| terms.purge_mode);
    let application = failover.and_then(|it| it.application.as_ref()).map(|terms| terms.purge_mode);
    cluster.into_iter().chain(application).any(|mode| mode.is_direct())
}
