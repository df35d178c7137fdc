//! Kamaji's gauges of DataStores.

use std::sync::Arc;

use navarch_api::condition::{self, UNKNOWN};
use navarch_runtime::Health;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::DataStore;
use super::controller::VALID;

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

const SERIES: [(&str, &str); 3] = [
    ("kamaji_datastore_info", "The driver of each DataStore"),
    ("kamaji_datastore_status", "Whether each DataStore passed its last check"),
    ("kamaji_datastores_current", "The DataStores that exist"),
];

#[derive(Clone)]
pub struct Metrics {
    families: [Gauges; 3],
    shown: Arc<Mutex<Vec<Arc<DataStore>>>>,
}

impl Metrics {
    pub fn register(health: &Health) -> Self {
        let families = SERIES.map(|(name, help)| {
            let family = Gauges::default();
            health.register(|registry| registry.register(name, help, family.clone()));
            family
        });
        Self { families, shown: Arc::default() }
    }

    pub(super) fn show(&self, stores: &[Arc<DataStore>]) {
        let mut shown = self.shown.lock();
        if *shown == stores {
            return;
        }
        *shown = stores.to_vec();
        self.families.iter().for_each(Family::clear);
        let [info, status, current] = &self.families;
        for store in stores {
            let (name, driver) = (("datastore_name", store.name().to_owned()), ("driver", store.spec.driver.clone()));
            let ready = ("ready", store.status.ready.to_string());
            let valid = condition::find(&store.status.conditions, VALID).map_or(UNKNOWN, |valid| valid.status.as_str());
            info.get_or_create(&vec![name.clone(), driver.clone()]).set(1);
            status.get_or_create(&vec![name.clone(), ("status", valid.to_owned()), ready.clone()]).set(1);
            current.get_or_create(&vec![name, ready, driver]).set(1);
        }
    }
}
