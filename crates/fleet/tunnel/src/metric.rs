//! The gauge that both ends publish.

use navarch_runtime::Health;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

#[derive(Clone, Default)]
pub(crate) struct OpenTunnels(Family<[(&'static str, String); 1], Gauge>);

impl OpenTunnels {
    pub fn register(health: &Health) -> Self {
        let open = Self::default();
        let help = "Whether this process holds an end of the cluster's tunnel";
        health.register(|registry| registry.register("navarch_tunnel_open", help, open.0.clone()));
        open
    }

    pub fn set(&self, cluster: &str, is_open: bool) {
        self.0.get_or_create(&[("cluster", cluster.to_owned())]).set(is_open.into());
    }

    pub fn forget(&self, cluster: &str) {
        self.0.remove(&[("cluster", cluster.to_owned())]);
    }
}
