//! The members' Prometheus metrics. Label values are cluster names and verbs, which need no escaping.
//!
//! Counters that an alert watches start at zero, since Prometheus sees no increase in a series' first sample.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use navarch_runtime::Health;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use crate::undelivered::Undelivered;

const DELIVERY_BUCKETS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    pub(crate) health: Health,
    member_writes: Family<Labels<2>, Counter>,
    deliveries: Family<Labels<1>, Histogram, fn() -> Histogram>,
    delivery_errors: Family<Labels<1>, Counter>,
    drift_repairs: Family<Labels<1>, Counter>,
    backlogs: Backlogs,
}

/// Read at each scrape, so that only the process that delivers to a cluster tells of it.
#[derive(Clone, Debug, Default)]
struct Backlogs(Arc<Mutex<BTreeMap<String, Weak<Undelivered>>>>);

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self {
            health: health.clone(),
            member_writes: Family::default(),
            deliveries: Family::new_with_constructor(|| Histogram::new(DELIVERY_BUCKETS)),
            delivery_errors: Family::default(),
            drift_repairs: Family::default(),
            backlogs: Backlogs::default(),
        };
        health.register(|registry| {
            let Self { member_writes, deliveries, delivery_errors, drift_repairs, backlogs, .. } = metrics.clone();
            registry.register_collector(Box::new(backlogs));
            let registry = registry.sub_registry_with_prefix("navarch");
            registry.register("member_writes", "Write requests sent to member clusters", member_writes);
            registry.register("delivery_duration_seconds", "Time until the cluster holds a changed Work", deliveries);
            registry.register("delivery_errors", "Attempts to apply a Work that failed", delivery_errors);
            registry.register("drift_repairs", "Writes that undid an edit or a deletion of a copy", drift_repairs);
        });
        metrics
    }

    /// This process delivers to the cluster, for as long as `undelivered` lives.
    pub(crate) fn delivering(&self, cluster: &str, undelivered: &Arc<Undelivered>) {
        self.backlogs.0.lock().insert(cluster.to_owned(), Arc::downgrade(undelivered));
        drop(self.deliveries.get_or_create(&labels(cluster)));
        drop(self.delivery_errors.get_or_create(&labels(cluster)));
        drop(self.drift_repairs.get_or_create(&labels(cluster)));
    }

    pub(crate) fn delivered(&self, cluster: &str, took: Duration) {
        self.deliveries.get_or_create(&labels(cluster)).observe(took.as_secs_f64());
    }

    pub(crate) fn delivery_failed(&self, cluster: &str) {
        self.delivery_errors.get_or_create(&labels(cluster)).inc();
    }

    pub(crate) fn repaired(&self, cluster: &str) {
        self.drift_repairs.get_or_create(&labels(cluster)).inc();
    }

    pub(crate) fn wrote(&self, cluster: &str, verb: &str) {
        self.member_writes.get_or_create(&[("cluster", cluster.to_owned()), ("verb", verb.to_owned())]).inc();
    }

    /// The cluster has left the fleet.
    pub fn forget(&self, cluster: &str) {
        self.deliveries.remove(&labels(cluster));
        self.delivery_errors.remove(&labels(cluster));
        self.drift_repairs.remove(&labels(cluster));
    }
}

fn labels(cluster: &str) -> Labels<1> {
    [("cluster", cluster.to_owned())]
}

impl Collector for Backlogs {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut lags = Vec::new();
        self.0.lock().retain(|cluster, undelivered| {
            undelivered
                .upgrade()
                .map(|undelivered| lags.push((labels(cluster), undelivered.count_and_oldest())))
                .is_some()
        });
        let help = "Works whose latest version the cluster does not hold.";
        let mut family = encoder.encode_descriptor("navarch_undelivered_works", help, None, MetricType::Gauge)?;
        for (labels, (count, _)) in &lags {
            family.encode_family(labels)?.encode_gauge(&i64::try_from(*count).unwrap_or(i64::MAX))?;
        }
        let help = "How long the oldest of those Works has waited.";
        let mut family = encoder.encode_descriptor("navarch_delivery_lag_seconds", help, None, MetricType::Gauge)?;
        for (labels, (_, oldest)) in &lags {
            family.encode_family(labels)?.encode_gauge(&oldest.as_secs_f64())?;
        }
        Ok(())
    }
}
