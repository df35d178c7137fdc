//! The fleet's own Prometheus metrics. Label values are cluster names and verbs, which need no escaping.

use navarch_runtime::Health;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::rollouts::RolloutMetrics;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    pub health: Health,
    pub rollouts: RolloutMetrics,
    member_writes: Family<Labels<2>, Counter>,
    cluster_ready: Family<Labels<1>, Gauge>,
    moves: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self {
            health: health.clone(),
            rollouts: RolloutMetrics::register(health),
            member_writes: Family::default(),
            cluster_ready: Family::default(),
            moves: Family::default(),
        };
        health.register(|registry| {
            let Self { member_writes, cluster_ready, moves, .. } = metrics.clone();
            let registry = registry.sub_registry_with_prefix("navarch");
            registry.register("member_writes", "Write requests sent to member clusters", member_writes);
            registry.register("cluster_ready", "Whether the cluster's Ready condition is True", cluster_ready);
            registry.register("moves", "Evictions, failbacks and moves of unschedulable replicas", moves);
        });
        metrics
    }

    pub fn wrote_to_member(&self, cluster: &str, verb: &str) {
        self.member_writes.get_or_create(&[("cluster", cluster.to_owned()), ("verb", verb.to_owned())]).inc();
    }

    pub fn moved(&self, reason: &str) {
        self.moves.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    /// `None` when the cluster has left the fleet.
    pub fn cluster_ready(&self, cluster: &str, ready: Option<bool>) {
        let labels = [("cluster", cluster.to_owned())];
        match ready {
            Some(ready) => drop(self.cluster_ready.get_or_create(&labels).set(ready.into())),
            None => drop(self.cluster_ready.remove(&labels)),
        }
    }
}
