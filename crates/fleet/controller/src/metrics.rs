//! The fleet's own Prometheus metrics. Label values are cluster names and reasons, which need no escaping.
//!
//! Counters that an alert watches start at zero, since Prometheus sees no increase in a series' first sample.

mod rollouts;

use navarch_planner::Move;
use navarch_runtime::Health;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

pub use self::rollouts::RolloutMetrics;

type Label = [(&'static str, String); 1];

#[derive(Clone)]
pub struct Metrics {
    pub health: Health,
    pub rollouts: RolloutMetrics,
    pub members: navarch_member::Metrics,
    cluster_ready: Family<Label, Gauge>,
    held_removals: Family<Label, Gauge>,
    moves: Family<Label, Counter>,
}

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self {
            health: health.clone(),
            rollouts: RolloutMetrics::register(health),
            members: navarch_member::Metrics::register(health),
            cluster_ready: Family::default(),
            held_removals: Family::default(),
            moves: Family::default(),
        };
        for reason in Move::REASONS {
            drop(metrics.moves.get_or_create(&[("reason", reason.to_owned())]));
        }
        health.register(|registry| {
            let Self { cluster_ready, held_removals, moves, .. } = metrics.clone();
            let registry = registry.sub_registry_with_prefix("navarch");
            registry.register("cluster_ready", "Whether the cluster's Ready condition is True", cluster_ready);
            registry.register("held_removals", "Objects that leave the cluster once someone confirms", held_removals);
            registry.register("moves", "Evictions, failbacks and moves of unschedulable replicas", moves);
        });
        metrics
    }

    pub fn moved(&self, reason: &str) {
        self.moves.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    pub fn held_removals(&self, cluster: &str, objects: usize) {
        self.held_removals
            .get_or_create(&[("cluster", cluster.to_owned())])
            .set(objects.try_into().unwrap_or(i64::MAX));
    }

    /// `None` when the cluster has left the fleet.
    pub fn cluster_ready(&self, cluster: &str, ready: Option<bool>) {
        let label = [("cluster", cluster.to_owned())];
        match ready {
            Some(ready) => drop(self.cluster_ready.get_or_create(&label).set(ready.into())),
            None => {
                self.cluster_ready.remove(&label);
                self.held_removals.remove(&label);
                self.members.forget(cluster);
            }
        }
    }

    /// A process that no longer leads knows nothing of the clusters' health.
    pub fn stopped_leading(&self) {
        self.cluster_ready.clear();
        self.held_removals.clear();
    }
}
