//! Kamaji's Prometheus metrics. Those about tenants are read from the caches at each scrape, so none outlives its tenant.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use navarch_pki::Validity;
use navarch_runtime::{Health, label_value};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use crate::api::{State, TenantControlPlane};
use crate::host::Host;
use crate::names::label;
use crate::renewal::DEADLINE;
use crate::stored::{Lifecycle, Stored};
use crate::{access, datastore};

const BUCKETS: [f64; 13] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

type Labels = Vec<(&'static str, String)>;
type Series = BTreeMap<Labels, i64>;
type Durations = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Metrics {
    pub health: Health,
    pub stores: datastore::Metrics,
    steps: Durations,
    gauges: Gauges,
}

#[derive(Clone, Debug, Default)]
struct Gauges(Arc<Mutex<Weak<Host>>>);

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self {
            health: health.clone(),
            stores: datastore::Metrics::register(health),
            steps: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            gauges: Gauges::default(),
        };
        health.register(|registry| {
            registry.register(
                "kamaji_handler_time_seconds",
                "Time that one step of a reconcile takes",
                metrics.steps.clone(),
            );
            registry.register_collector(Box::new(metrics.gauges.clone()));
        });
        metrics
    }

    /// Has the gauges describe this host's caches from now on.
    pub fn describe(&self, host: &Arc<Host>) {
        *self.gauges.0.lock() = Arc::downgrade(host);
    }

    pub fn handled(&self, step: &'static str, took: Duration) {
        self.steps.get_or_create(&[("handler", step)]).observe(took.as_secs_f64());
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(host) = self.0.lock().upgrade() else { return Ok(()) };
        let tenants = host.tenants.values();
        let each = |describe: fn(&TenantControlPlane) -> Labels| count([], tenants.iter().map(|it| describe(it)));
        let readiness = |is_ready: bool| labels([("ready", &is_ready.to_string())]);
        let totals =
            count([true, false].map(readiness), tenants.iter().map(|it| readiness(it.state() == State::Ready)));
        let build = labels([("version", env!("CARGO_PKG_VERSION")), ("repo", "navarch")]);
        let certificates = count([], host.owned.secrets.values().iter().filter_map(|secret| certificate(secret)));
        let families = [
            ("kamaji_build_info", "The program that hosts the tenants.", count([], [build])),
            ("kamaji_tenant_control_plane_info", "A tenant's version, storage and address.", each(info)),
            ("kamaji_tenant_control_plane_status", "A tenant's state.", each(status)),
            ("kamaji_tenant_control_planes_current", "How many tenants there are.", totals),
            ("kamaji_certificates_current", "How many of a tenant's renewed Secrets are in each state.", certificates),
        ];
        for (name, help, series) in families {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            series.iter().try_for_each(|(labels, value)| family.encode_family(labels)?.encode_gauge(value))?;
        }
        Ok(())
    }
}

/// How often each set of labels occurs. Those in `always` are there even at zero.
fn count(always: impl IntoIterator<Item = Labels>, occurrences: impl IntoIterator<Item = Labels>) -> Series {
    let mut series: Series = always.into_iter().map(|labels| (labels, 0)).collect();
    occurrences.into_iter().for_each(|labels| *series.entry(labels).or_default() += 1);
    series
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, label_value(value))).collect()
}

fn info(tenant: &TenantControlPlane) -> Labels {
    let (status, spec) = (&tenant.status, &tenant.spec);
    let gateway = status.kubernetes_resources.gateway.iter().flat_map(|it| &it.access_points).next();
    let (address, strategy) = match (gateway, status.control_plane_endpoint.as_str()) {
        (Some(point), _) => (point.value.clone(), "gateway"),
        (None, "") => (String::new(), "unknown"),
        (None, endpoint) => (format!("https://{endpoint}"), "service"),
    };
    labels([
        ("tcp_namespace", tenant.namespace().unwrap_or_default()),
        ("tcp_name", tenant.name()),
        ("kubernetes_version", &spec.kubernetes.version),
        ("datastore_driver", &status.storage.driver),
        ("address", &address),
        ("exposure_strategy", strategy),
    ])
}

fn status(tenant: &TenantControlPlane) -> Labels {
    labels([
        ("tcp_namespace", tenant.namespace().unwrap_or_default()),
        ("tcp_name", tenant.name()),
        ("status", &format!("{:?}", tenant.state())),
        ("ready", &(tenant.state() == State::Ready).to_string()),
    ])
}

fn certificate(secret: &Stored) -> Option<Labels> {
    let strategy = secret.label(label::LIFECYCLE)?;
    let pem = if strategy == Lifecycle::Kubeconfig.as_str() {
        secret.data.values().find_map(|text| access::parse(text)).map(|access| access.credential.certificate)
    } else {
        secret.data.iter().find(|(name, _)| name.ends_with(".crt") && *name != "ca.crt").map(|(_, pem)| pem.clone())
    };
    let status = match pem.and_then(|pem| Validity::of(&pem).ok()).map(|it| it.end.duration_since(Timestamp::now())) {
        Some(left) if left > DEADLINE => "valid",
        Some(left) if left.is_positive() => "expiring",
        _ => "invalid",
    };
    let (namespace, name) = (secret.metadata.namespace.as_deref()?, secret.label(label::NAME)?);
    Some(labels([("tcp_namespace", namespace), ("tcp_name", name), ("status", status), ("strategy", strategy)]))
}
