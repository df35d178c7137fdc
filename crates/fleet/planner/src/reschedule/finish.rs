//! Ends a move once the clusters that took over are healthy. No timeout ends one.

use std::collections::BTreeSet;

use navarch_api::binding::{GracefulEvictionTask, TargetCluster};
use navarch_api::work::ResourceHealth;

use super::evict::APPLICATION_FAILURE;
use super::{Move, Rescheduler, Wait, after};
use crate::{Outcome, Schedule, Skipped, by_cluster};

/// When a replacement counts as overdue, unless its task says otherwise.
const GRACE_PERIOD_SECONDS: i32 = 600;

impl Rescheduler<'_> {
    pub(super) fn finish(&mut self, unmoved: &Schedule) {
        let (request, clusters) = (self.request, &self.request.binding.spec.clusters);
        // Copies that no policy claims do not change at all.
        let may_end = unmoved.outcome != Outcome::Skipped(Skipped::NoPolicy);
        let is_replaced = may_end
            && unmoved.clusters == *clusters
            && !matches!(unmoved.outcome, Outcome::Failed(_))
            && self.unready(clusters).is_empty()
            && clusters.iter().any(|target| self.health(&target.name) == ResourceHealth::Healthy);
        let mut held = std::mem::take(&mut self.plan.record.held);
        held.retain(|name, _| self.can_wait_in(name) && !(may_end && self.serves_nothing(name)));
        let record = &mut self.plan.record;
        record.held = held;
        if is_replaced {
            (record.held, record.gained, record.returning) = Default::default();
        }
        for mut task in std::mem::take(&mut self.plan.binding.spec.graceful_eviction_tasks) {
            task.creation_timestamp.get_or_insert(request.now.into());
            let is_open = request.fleet.get(&task.from_cluster).is_some_and(|cluster| !cluster.is_terminating());
            let can_wait = is_open || (self.can_wait_in(&task.from_cluster) && task.suppress_deletion.is_none());
            if can_wait && self.goes_on(&task, is_replaced) {
                self.plan.binding.spec.graceful_eviction_tasks.push(task);
                continue;
            }
            if task.reason == APPLICATION_FAILURE {
                self.avoid(&task.from_cluster);
            }
            self.moves.push(Move::Evicted { cluster: task.from_cluster });
        }
    }

    fn goes_on(&mut self, task: &GracefulEvictionTask, is_replaced: bool) -> bool {
        let cluster = task.from_cluster.clone();
        match task.suppress_deletion {
            Some(true) => self.waits.push(Wait::Suppressed { cluster }),
            Some(false) => return false,
            None if !is_replaced || self.placed.contains_key(cluster.as_str()) => {}
            None if (self.observed.is_needed_in)(&cluster) => self.poll(Wait::StillNeeded { cluster }),
            None => return false,
        }
        true
    }

    /// Calls off an eviction whose taint is gone, and that would otherwise wait for workloads that no longer leave.
    pub(super) fn stay_where_needed(&mut self) -> Option<Schedule> {
        let is_endless = |task: &&GracefulEvictionTask| {
            task.suppress_deletion.is_none()
                && self.is_obsolete(task)
                && (self.observed.is_needed_in)(&task.from_cluster)
        };
        let tasks = self.plan.binding.spec.graceful_eviction_tasks.iter();
        let clusters: BTreeSet<_> = tasks.filter(is_endless).map(|task| task.from_cluster.clone()).collect();
        if clusters.is_empty() {
            return None;
        }
        let mut plan = self.plan.clone();
        plan.binding.spec.graceful_eviction_tasks.retain(|task| !clusters.contains(&task.from_cluster));
        let schedule = self.attempt(&mut plan);
        let chosen = by_cluster::replicas(&schedule.clusters);
        if clusters.iter().any(|cluster| !chosen.contains_key(cluster.as_str())) {
            return None;
        }
        self.waits.retain(|wait| !matches!(wait, Wait::StillNeeded { cluster } if clusters.contains(cluster)));
        self.plan = plan;
        Some(schedule)
    }

    /// Notes which clusters the move now waits for.
    pub(super) fn await_replacements(&mut self, schedule: &Schedule) {
        let tasks = self.plan.binding.spec.graceful_eviction_tasks.iter().filter(|it| it.suppress_deletion.is_none());
        let overdue_at = |task: &GracefulEvictionTask| {
            let grace = task.grace_period_seconds.unwrap_or(GRACE_PERIOD_SECONDS);
            after(task.creation_timestamp.map_or(self.request.now, |it| it.0), grace.into())
        };
        let overdue_at = tasks.map(overdue_at).min();
        let (before, record) = (&self.placed, &mut self.plan.record);
        if overdue_at.is_none() && record.held.is_empty() && record.returning.is_empty() {
            return record.gained.clear();
        }
        let grown =
            schedule.clusters.iter().filter(|it| before.get(it.name.as_str()).is_none_or(|old| *old < it.replicas));
        let grown: BTreeSet<_> = grown.map(|target| target.name.clone()).collect();
        record.gained.extend(grown.iter().cloned());
        let chosen = by_cluster::replicas(&schedule.clusters);
        record.gained.retain(|name| chosen.contains_key(name.as_str()));
        let unready = self.unready(&schedule.clusters);
        let awaited =
            schedule.clusters.iter().map(|it| &it.name).filter(|it| grown.contains(*it) || unready.contains(it));
        let clusters = Vec::from_iter(awaited.map(String::as_str)).join(", ");
        if !clusters.is_empty() {
            let overdue = overdue_at.is_some_and(|moment| self.is_past(moment));
            self.waits.push(Wait::Replacement { clusters, overdue });
        }
    }

    /// The clusters that are not healthy. One that does not gain is waited for only in an eviction, and while it is up.
    fn unready<'t>(&self, clusters: &'t [TargetCluster]) -> BTreeSet<&'t String> {
        let (is_idle, tasks) = (self.observed.is_idle_in, &self.plan.binding.spec.graceful_eviction_tasks);
        let mut leaving = self.plan.record.held.keys().chain(tasks.iter().map(|task| &task.from_cluster));
        if leaving.any(|name| !is_idle(name)) && clusters.iter().all(|target| is_idle(&target.name)) {
            return clusters.iter().map(|target| &target.name).collect();
        }
        let (gained, is_eviction) =
            (&self.plan.record.gained, !self.plan.binding.spec.graceful_eviction_tasks.is_empty());
        let is_down = |name: &String| self.request.fleet.get(name).is_some_and(|it| !it.is_ready());
        let is_excused = |name: &String| !gained.contains(name) && (!is_eviction || is_down(name));
        let names = clusters.iter().map(|target| &target.name);
        names.filter(|name| self.health(name) != ResourceHealth::Healthy && !is_excused(name)).collect()
    }
}
