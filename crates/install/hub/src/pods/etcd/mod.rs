//! What keeps the data of a hub's etcds safe.

pub mod client;
pub mod external;
pub mod gate;
mod plan;
pub mod replace;
pub mod update;

use navarch_controlplane::pods::{EtcdCluster, Settings, Site};
use serde_json::Value;

use super::names::certificates_of;
use super::{Hub, hosting};

/// The etcds that run in a hub's namespace: its own, and that of hosted control planes.
pub struct Etcds<'a> {
    hub: &'a Hub,
    site: Site,
    datastore: Settings,
}

impl<'a> Etcds<'a> {
    pub fn of(hub: &'a Hub) -> Self {
        Self { hub, site: hub.site(), datastore: hosting::etcd_settings(hub) }
    }

    pub fn clusters(&self) -> Vec<EtcdCluster<'_>> {
        let datastore = self.hub.hosting.then(|| hosting::etcd(self.hub, &self.site, &self.datastore));
        self.hub.local_etcd(&self.site).into_iter().chain(datastore).collect()
    }

    /// Those that have a gate, each with its name.
    pub fn gated(&self) -> Vec<(EtcdCluster<'_>, String)> {
        let gates = self.clusters().into_iter().map(|cluster| (cluster.gate(), cluster));
        gates.filter_map(|(gate, cluster)| Some((cluster, gate?))).collect()
    }

    /// The pod template of the one called `name`.
    fn template(&self, name: &str) -> Option<Value> {
        let cluster = self.clusters().into_iter().find(|cluster| cluster.name == name)?;
        let objects = cluster.objects(&self.hub.etcd_image(), &certificates_of(name), &self.hub.storage);
        objects.into_iter().find(|object| object["kind"] == "StatefulSet").map(|set| set["spec"]["template"].clone())
    }
}
