//! The server's metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::{Catalog, ResourceType};

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    pub streams: Gauge,
    pub refused_streams: Counter,
    pub refused_connections: Counter,
    pub without_certificates: Counter,
    /// By [`ResourceType`], as are the next two.
    pub responses: [Counter; 4],
    pub acks: [Counter; 4],
    pub nacks: [Counter; 4],
}

impl Metrics {
    pub fn register(registry: &mut Registry, catalog: &Catalog) -> Self {
        let registry = registry.sub_registry_with_prefix("navarch_xds");
        let mut by_type = |name: &str, help: &str| {
            let family = Counters::default();
            registry.register(name, help, family.clone());
            ResourceType::ALL.map(|kind| family.get_or_create(&[("type", kind.as_str())]).clone())
        };
        let metrics = Self {
            streams: Gauge::default(),
            refused_streams: Counter::default(),
            refused_connections: Counter::default(),
            without_certificates: Counter::default(),
            responses: by_type("responses", "Responses sent to clients"),
            acks: by_type("acks", "Responses that clients acknowledged"),
            nacks: by_type("nacks", "Responses that clients rejected"),
        };
        registry.register("streams", "Open streams of identified clients", metrics.streams.clone());
        registry.register("refused_streams", "Streams whose client was not admitted", metrics.refused_streams.clone());
        registry.register(
            "refused_connections",
            "Connections that were closed for being too many",
            metrics.refused_connections.clone(),
        );
        registry.register(
            "streams_without_certificates",
            "Streams that asked for a service with mutual TLS, and have no certificate",
            metrics.without_certificates.clone(),
        );
        registry.register(
            "truncated_route_tables",
            "Route tables that leave out rules to stay within bounds",
            catalog.truncated_tables(),
        );
        metrics
    }
}
