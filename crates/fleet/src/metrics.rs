//! The controllers' Prometheus metrics. Label values are controller and cluster names, which need no escaping.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    leader: Gauge,
    queue_depth: Family<Labels<2>, Gauge>,
    reconcile_errors: Family<Labels<2>, Counter>,
    reconcile_duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    member_writes: Family<Labels<2>, Counter>,
    cluster_ready: Family<Labels<1>, Gauge>,
}

/// A controller, and the cluster that it serves if there is one of it per member.
#[derive(Clone)]
pub struct Controller {
    pub name: &'static str,
    pub cluster: String,
}

impl Controller {
    fn labels(&self) -> Labels<2> {
        [("controller", self.name.to_owned()), ("cluster", self.cluster.clone())]
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            queue_depth: Family::default(),
            reconcile_errors: Family::default(),
            reconcile_duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            member_writes: Family::default(),
            cluster_ready: Family::default(),
        };
        let Self { leader, queue_depth, reconcile_errors, reconcile_duration, member_writes, cluster_ready } =
            metrics.clone();
        let registry = registry.sub_registry_with_prefix("navarch");
        registry.register("leader", "Whether this process runs the controllers", leader);
        registry.register("queue_depth", "Objects that wait for a worker", queue_depth);
        registry.register("reconcile_errors", "Reconciles that failed and will be retried", reconcile_errors);
        registry.register("reconcile_duration_seconds", "Time that one reconcile takes", reconcile_duration);
        registry.register("member_writes", "Write requests sent to member clusters", member_writes);
        registry.register("cluster_ready", "Whether the cluster's Ready condition is True", cluster_ready);
        metrics
    }

    pub fn leading(&self, leading: bool) {
        self.leader.set(leading.into());
    }

    pub fn queued(&self, controller: &Controller, depth: usize) {
        self.queue_depth.get_or_create(&controller.labels()).set(depth.try_into().unwrap_or(i64::MAX));
    }

    pub fn reconciled(&self, controller: &Controller, took: Duration) {
        self.reconcile_duration
            .get_or_create(&[("controller", controller.name.to_owned())])
            .observe(took.as_secs_f64());
    }

    pub fn failed(&self, controller: &Controller) {
        self.reconcile_errors.get_or_create(&controller.labels()).inc();
    }

    pub fn stopped(&self, controller: &Controller) {
        self.queue_depth.remove(&controller.labels());
    }

    pub fn wrote_to_member(&self, cluster: &str, verb: &str) {
        self.member_writes.get_or_create(&[("cluster", cluster.to_owned()), ("verb", verb.to_owned())]).inc();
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
