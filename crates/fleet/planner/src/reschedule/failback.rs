//! Brings a workload back to clusters that have recovered, and keeps it out of them until then.

use std::collections::BTreeSet;

use navarch_api::Time;
use navarch_api::cluster::Cluster;
use navarch_api::policy::failback_after;
use navarch_api::taint;

use super::evict::changed;
use super::{Move, Plan, Rescheduler, Wait, after, is_job};
use crate::affinity::names_cluster;
use crate::annotation::FAILBACK_AFTER;
use crate::{Outcome, Schedule, Trigger, by_cluster};

const FAILBACK: &str = "Failback";
const RETRY_SECONDS: i64 = 10;
const PATIENCE_SECONDS: i64 = 600;

impl Rescheduler<'_> {
    /// Keeps the list of clusters that the workload is away from, and since when each has been fit again.
    pub(super) fn follow_recovery(&mut self, unmoved: &Schedule) {
        let (binding, fleet) = (self.request.binding, self.request.fleet);
        let mut away = std::mem::take(&mut self.plan.record.away);
        let is_asked_for = self.delay().is_some();
        let was_kept = std::mem::replace(&mut self.plan.record.failback, is_asked_for);
        if !is_asked_for {
            return;
        }
        // Whoever asks for a fresh placement wants it now.
        if unmoved.outcome == Outcome::Placed(Trigger::Requested) && self.plan.record.returning.is_empty() {
            away.retain(|_, away| away.since.is_none());
        }
        // Nothing is known of what a workload missed before its policy asked for failback.
        let missed_any = !was_kept && !binding.spec.clusters.is_empty();
        for cluster in fleet.clusters().filter(|it| !self.placed.contains_key(it.name())) {
            let is_fit = self.is_fit(cluster);
            let entry = away.remove(cluster.name()).or_else(|| (missed_any || !is_fit).then(Default::default));
            let Some(mut entry) = entry.filter(|_| self.is_wanted(cluster)) else { continue };
            let since = entry.since.unwrap_or(self.request.now.into()).max(Time::from(changed(cluster)));
            entry.since = is_fit.then_some(since);
            self.plan.record.away.insert(cluster.name().to_owned(), entry);
        }
    }

    pub(super) fn fail_back(&mut self) -> Option<Schedule> {
        let recovered = self.recovered()?;
        if self.observed.is_undeliverable {
            return None;
        }
        let mut plan = self.plan.clone();
        for name in &recovered {
            if plan.record.away.remove(name).is_some_and(|away| away.home) {
                plan.record.returning.insert(name.clone());
            }
        }
        plan.call_off(|task| recovered.contains(&task.from_cluster) && self.is_obsolete(task));
        // Stored, so that the step is taken again if the process ends before the binding's status says where it went.
        let last = plan.binding.status.last_scheduled_time.get_or_insert_default().0;
        plan.binding.spec.reschedule_triggered_at = Some(after(last, 1).max(self.request.now).into());
        let mut schedule = self.attempt(&mut plan);
        let chosen = by_cluster::replicas(&schedule.clusters);
        let clusters: Vec<_> = recovered.iter().filter(|it| chosen.contains_key(it.as_str())).cloned().collect();
        if !schedule.is_scheduled() || clusters.is_empty() {
            // A cluster that has just returned may not have made room yet, so a home is given a while.
            let (now, patience) = (self.request.now, self.delay().unwrap_or_default().saturating_add(PATIENCE_SECONDS));
            self.plan.record.away.retain(|name, away| {
                !recovered.contains(name) || away.home && away.since.is_some_and(|since| now < after(since.0, patience))
            });
            self.is_past(after(now, RETRY_SECONDS));
            return None;
        }
        schedule.outcome = Outcome::Placed(Trigger::Failback);
        if self.cluster_terms(FAILBACK, String::new()).mode.is_direct() {
            self.adopt_directly(plan, &schedule)?;
        } else {
            self.adopt_gracefully(plan, &schedule);
        }
        self.moves.push(Move::FailingBack { clusters });
        Some(schedule)
    }

    /// A workload that must never run twice goes back as it came: the old copy first.
    fn adopt_directly(&mut self, mut plan: Plan, schedule: &Schedule) -> Option<()> {
        let chosen = by_cluster::replicas(&schedule.clusters);
        let left = self.request.binding.spec.clusters.iter().filter(|it| !chosen.contains_key(it.name.as_str()));
        for target in left {
            let cause = self.cluster_terms(FAILBACK, "its preferred cluster has recovered".to_owned());
            plan.binding.spec.graceful_eviction_tasks.push(self.task(target, cause)?);
        }
        self.plan = plan;
        Some(())
    }

    /// The clusters that have been fit for long enough, if there are any.
    fn recovered(&mut self) -> Option<BTreeSet<String>> {
        let (delay, mut recovered) = (self.delay()?, BTreeSet::new());
        for (cluster, away) in self.plan.record.away.clone() {
            let Some(at) = away.since.map(|since| after(since.0, delay)) else { continue };
            if self.is_past(at) {
                recovered.insert(cluster);
            } else if away.home {
                self.waits.push(Wait::Recovering { cluster, at: at.into() });
            }
        }
        Some(recovered).filter(|recovered| !recovered.is_empty())
    }

    /// In seconds. A Job is not brought back, since that would run it again.
    fn delay(&self) -> Option<i64> {
        let binding = self.request.binding;
        Some(failback_after(binding.annotation(FAILBACK_AFTER).filter(|_| !is_job(&binding.spec))?)?.as_secs())
    }

    pub(super) fn is_fit(&self, cluster: &Cluster) -> bool {
        let placement = self.request.binding.spec.placement.as_ref();
        let tolerations = placement.map_or(&[][..], |placement| &placement.cluster_tolerations);
        let is_harmless =
            |it| !taint::repels(tolerations, it, self.request.now) && taint::evicts_at(tolerations, it).is_none();
        cluster.is_ready() && cluster.spec.taints.iter().all(is_harmless)
    }

    fn is_wanted(&self, cluster: &Cluster) -> bool {
        let placement = self.request.binding.spec.placement.as_ref();
        !cluster.is_terminating() && placement.is_some_and(|placement| names_cluster(placement, cluster))
    }
}
