//! Moves replicas that a member reports as unschedulable, for placements that divide by room.

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::policy::{Placement, ReplicaDivisionPreference};
use navarch_api::work::ResourceHealth;

use super::{Move, Rescheduler, after};
use crate::Schedule;

/// How long a cluster where the workload did not run gets no more of it.
const AVOIDED_SECONDS: i64 = 300;

impl Rescheduler<'_> {
    pub(super) fn deschedule(&mut self) -> Option<Schedule> {
        let (mut plan, mut moves) = (self.plan.clone(), Vec::new());
        let until = after(self.request.now, AVOIDED_SECONDS).into();
        for target in &mut plan.binding.spec.clusters {
            let stuck = self.request.fleet.get(&target.name).map_or(0, |it| stuck_replicas(self.request.binding, it));
            // The report lags behind a move, so one is acted on once.
            if stuck == 0 || plan.record.avoided.contains_key(&target.name) {
                continue;
            }
            self.is_past(after(self.request.now, AVOIDED_SECONDS / 10));
            let Some(status) = self
                .copy(&target.name)
                .filter(|it| it.health != Some(ResourceHealth::Unknown))
                .and_then(|it| it.status.as_ref())
            else {
                continue;
            };
            let ready = status["readyReplicas"].as_i64().unwrap_or_default().try_into().unwrap_or(i32::MAX);
            let replicas = stuck.min(target.replicas.saturating_sub(ready));
            if replicas > 0 {
                target.replicas -= replicas;
                plan.record.avoided.insert(target.name.clone(), until);
                moves.push(Move::Descheduled { cluster: target.name.clone(), replicas });
            }
        }
        if moves.is_empty() || self.observed.is_undeliverable {
            return None;
        }
        let schedule = Some(self.attempt(&mut plan)).filter(Schedule::is_scheduled)?;
        self.plan = plan;
        self.moves.extend(moves);
        self.expire_avoided();
        Some(schedule)
    }

    pub(super) fn avoid(&mut self, cluster: &str) {
        self.plan.record.avoided.insert(cluster.to_owned(), after(self.request.now, AVOIDED_SECONDS).into());
    }

    /// A request for a fresh placement forgives every cluster.
    pub(super) fn expire_avoided(&mut self) {
        let binding = self.request.binding;
        let is_requested = binding.spec.reschedule_triggered_at > binding.status.last_scheduled_time;
        let mut avoided = std::mem::take(&mut self.plan.record.avoided);
        avoided.retain(|_, until| !is_requested && !self.is_past(until.0));
        self.plan.record.avoided = avoided;
    }
}

/// How many of the workload's pods have long been unschedulable in the cluster, if it is one that can be descheduled.
pub(super) fn stuck_replicas(binding: &Binding, cluster: &Cluster) -> i32 {
    let resource = &binding.spec.resource;
    let mut reports = cluster.status.unschedulable.iter();
    let report = reports.find(|it| (&it.namespace, &it.deployment) == (&resource.namespace, &resource.name));
    let is_deployment = || (resource.api_version.as_str(), resource.kind.as_str()) == ("apps/v1", "Deployment");
    let is_movable = || cluster.is_ready() && binding.spec.placement.as_ref().is_some_and(divides_by_room);
    report.filter(|_| is_deployment() && is_movable()).map_or(0, |report| report.replicas.max(0))
}

fn divides_by_room(placement: &Placement) -> bool {
    placement.replica_scheduling.as_ref().filter(|_| placement.is_divided()).is_some_and(|it| {
        it.replica_division_preference == Some(ReplicaDivisionPreference::Aggregated)
            || it.weight_preference.as_ref().is_some_and(|weights| weights.dynamic_weight.is_some())
    })
}
