//! The fleet's own Prometheus metrics. Label values are cluster names and verbs, which need no escaping.
//!
//! Counters that an alert watches start at zero, since Prometheus sees no increase in a series' first sample.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use navarch_planner::Move;
use navarch_runtime::Health;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::member::Owed;
use crate::rollouts::RolloutMetrics;

const DELIVERY_BUCKETS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    pub health: Health,
    pub rollouts: RolloutMetrics,
    member_writes: Family<Labels<2>, Counter>,
    cluster_ready: Family<Labels<1>, Gauge>,
    moves: Family<Labels<1>, Counter>,
    deliveries: Family<Labels<1>, Histogram, fn() -> Histogram>,
    delivery_errors: Family<Labels<1>, Counter>,
    backlogs: Backlogs,
}

/// Read at each scrape, so that only the process that delivers to a cluster tells of it.
#[derive(Clone, Debug, Default)]
struct Backlogs(Arc<Mutex<BTreeMap<String, Weak<Owed>>>>);

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self {
            health: health.clone(),
            rollouts: RolloutMetrics::register(health),
            member_writes: Family::default(),
            cluster_ready: Family::default(),
            moves: Family::default(),
            deliveries: Family::new_with_constructor(|| Histogram::new(DELIVERY_BUCKETS)),
            delivery_errors: Family::default(),
            backlogs: Backlogs::default(),
        };
        Move::REASONS.iter().for_each(|reason| drop(metrics.moves.get_or_create(&[("reason", (*reason).to_owned())])));
        health.register(|registry| {
            let Self { member_writes, cluster_ready, moves, deliveries, delivery_errors, backlogs, .. } =
                metrics.clone();
            registry.register_collector(Box::new(backlogs));
            let registry = registry.sub_registry_with_prefix("navarch");
            registry.register("member_writes", "Write requests sent to member clusters", member_writes);
            registry.register("cluster_ready", "Whether the cluster's Ready condition is True", cluster_ready);
            registry.register("moves", "Evictions, failbacks and moves of unschedulable replicas", moves);
            registry.register("delivery_duration_seconds", "Time until the cluster holds a changed Work", deliveries);
            registry.register("delivery_errors", "Attempts to apply a Work that failed", delivery_errors);
        });
        metrics
    }

    /// This process delivers to the cluster, for as long as `owed` lives.
    pub fn delivering(&self, cluster: &str, owed: &Arc<Owed>) {
        self.backlogs.0.lock().insert(cluster.to_owned(), Arc::downgrade(owed));
        drop(self.deliveries.get_or_create(&labels(cluster)));
        drop(self.delivery_errors.get_or_create(&labels(cluster)));
    }

    pub fn delivered(&self, cluster: &str, took: Duration) {
        self.deliveries.get_or_create(&labels(cluster)).observe(took.as_secs_f64());
    }

    pub fn delivery_failed(&self, cluster: &str) {
        self.delivery_errors.get_or_create(&labels(cluster)).inc();
    }

    pub fn wrote_to_member(&self, cluster: &str, verb: &str) {
        self.member_writes.get_or_create(&[("cluster", cluster.to_owned()), ("verb", verb.to_owned())]).inc();
    }

    pub fn moved(&self, reason: &str) {
        self.moves.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    /// `None` when the cluster has left the fleet.
    pub fn cluster_ready(&self, cluster: &str, ready: Option<bool>) {
        let labels = labels(cluster);
        match ready {
            Some(ready) => drop(self.cluster_ready.get_or_create(&labels).set(ready.into())),
            None => {
                self.cluster_ready.remove(&labels);
                self.deliveries.remove(&labels);
                self.delivery_errors.remove(&labels);
            }
        }
    }

    /// A process that no longer leads knows nothing of the clusters' health.
    pub fn stopped_leading(&self) {
        self.cluster_ready.clear();
    }
}

fn labels(cluster: &str) -> Labels<1> {
    [("cluster", cluster.to_owned())]
}

impl Collector for Backlogs {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut standings = Vec::new();
        self.0.lock().retain(|cluster, owed| {
            owed.upgrade().map(|owed| standings.push((labels(cluster), owed.standing()))).is_some()
        });
        let help = "Works whose latest version the cluster does not hold.";
        let mut family = encoder.encode_descriptor("navarch_undelivered_works", help, None, MetricType::Gauge)?;
        for (labels, (count, _)) in &standings {
            family.encode_family(labels)?.encode_gauge(&i64::try_from(*count).unwrap_or(i64::MAX))?;
        }
        let help = "How long the oldest of those Works has waited.";
        let mut family = encoder.encode_descriptor("navarch_delivery_lag_seconds", help, None, MetricType::Gauge)?;
        for (labels, (_, oldest)) in &standings {
            family.encode_family(labels)?.encode_gauge(&oldest.as_secs_f64())?;
        }
        Ok(())
    }
}
