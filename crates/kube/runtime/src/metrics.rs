//! The metrics that every long-running navarch has.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Controller;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    leases_held: Arc<Mutex<i64>>,
    leader: Gauge,
    queue_depth: Family<Labels<2>, Gauge>,
    reconcile_errors: Family<Labels<2>, Counter>,
    reconcile_duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    expiry: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            leases_held: Arc::default(),
            leader: Gauge::default(),
            queue_depth: Family::default(),
            reconcile_errors: Family::default(),
            reconcile_duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            expiry: Family::default(),
        };
        let Self { leader, queue_depth, reconcile_errors, reconcile_duration, expiry, .. } = metrics.clone();
        let registry = registry.sub_registry_with_prefix("navarch");
        registry.register("leader", "Whether this process runs the controllers", leader);
        registry.register("queue_depth", "Objects that wait for a worker", queue_depth);
        registry.register("reconcile_errors", "Reconciles that failed and will be retried", reconcile_errors);
        registry.register("reconcile_duration_seconds", "Time that one reconcile takes", reconcile_duration);
        registry.register("credential_expiration_timestamp_seconds", "When a certificate or token expires", expiry);
        metrics
    }

    /// Counts a Lease as won (1) or lost (-1).
    pub fn leading(&self, change: i64) {
        let mut held = self.leases_held.lock();
        *held += change;
        self.leader.set((*held > 0).into());
    }

    /// Prometheus sees no increase in a series' first sample, so each starts at zero.
    pub fn started(&self, controller: &Controller) {
        self.queued(controller, 0);
        drop(self.reconcile_errors.get_or_create(&labels(controller)));
    }

    pub fn queued(&self, controller: &Controller, depth: usize) {
        self.queue_depth.get_or_create(&labels(controller)).set(depth.try_into().unwrap_or(i64::MAX));
    }

    pub fn reconciled(&self, controller: &Controller, took: Duration) {
        self.reconcile_duration
            .get_or_create(&[("controller", controller.name.to_owned())])
            .observe(took.as_secs_f64());
    }

    pub fn failed(&self, controller: &Controller) {
        self.reconcile_errors.get_or_create(&labels(controller)).inc();
    }

    pub fn stopped(&self, controller: &Controller) {
        self.queue_depth.remove(&labels(controller));
    }

    pub fn expires(&self, credential: &str, expiry: Option<Timestamp>) {
        let labels = [("credential", label_value(credential))];
        match expiry {
            Some(expiry) => drop(self.expiry.get_or_create(&labels).set(expiry.as_second())),
            None => drop(self.expiry.remove(&labels)),
        }
    }
}

fn labels(controller: &Controller) -> Labels<2> {
    [("controller", controller.name.to_owned()), ("cluster", controller.cluster.clone())]
}

/// Escapes text for use as a label's value, which the encoder writes as it is.
pub fn label_value(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
