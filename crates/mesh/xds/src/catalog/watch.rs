//! One stream's interest in one service.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Catalog;
use crate::memo::{Digest, Memo};
use crate::security::{Library, Transport};
use crate::translate::{
    self, ClusterName, Home, Profile, Program, Resource, Routes, RuleSet, Subset, Table, Topology, Zones,
};
use crate::{Features, Identity, Mtls, ServiceId};

/// A client may still ask for the clusters of routes that were replaced while they were on their way.
const EARLIER_ROUTES: usize = 4;

/// The tags of a stream's services that have changed.
#[derive(Default)]
pub struct Inbox {
    changed: Mutex<BTreeSet<String>>,
    wake: Notify,
}

impl Inbox {
    pub fn post(&self, tag: &str) {
        self.changed.lock().insert(tag.to_owned());
        self.wake.notify_one();
    }

    pub async fn posted(&self) {
        self.wake.notified().await;
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed.lock())
    }
}

/// A service at one moment, with its resources as they are encoded for any client.
pub(super) struct View {
    zones: Zones,
    topology: Arc<Topology>,
    rules: Arc<RuleSet>,
    profile: OnceLock<Profile>,
    mtls: Mtls,
    /// By [`Transport`].
    reachable: [OnceLock<Zones>; 4],
    /// By the digest of the client's program, and its zone, transport and library.
    routes: Memo<(Digest, String, Transport, Library), Routes>,
    /// By cluster name, and the client's zone and transport.
    assignments: Memo<(String, String, Transport), Resource>,
}

impl View {
    pub(super) fn new(zones: Zones, topology: Arc<Topology>, rules: Arc<RuleSet>, mtls: Mtls) -> Self {
        let (profile, reachable, routes, assignments) = Default::default();
        Self { zones, topology, rules, profile, mtls, reachable, routes, assignments }
    }

    fn transport(&self, features: Features) -> Transport {
        Transport::choose(self.mtls, &self.zones, features, self.topology.has_ingresses)
    }

    fn reachable(&self, transport: Transport) -> &Zones {
        self.reachable[transport as usize].get_or_init(|| transport.reachable(self.mtls, &self.zones))
    }

    fn profile(&self) -> &Profile {
        self.profile.get_or_init(|| Profile::of(&self.zones))
    }

    fn routes(&self, service: &ServiceId, (program, table): &(Digest, Arc<Table>), client: &Identity) -> Arc<Routes> {
        let (home, transport) =
            (Home { zone: &client.zone, topology: &self.topology }, self.transport(client.features));
        let library = client.features.library;
        let encode = || translate::routes(&service.tag, table, self.reachable(transport), home, library);
        self.routes.get((*program, client.zone.clone(), transport, library), encode)
    }
}

pub struct Watch {
    catalog: Catalog,
    stream: u64,
    service: ServiceId,
    client: Arc<Identity>,
    pub transport: Transport,
    view: Arc<View>,
    table: (Digest, Arc<Table>),
    routes: Arc<Routes>,
    earlier: VecDeque<Arc<Routes>>,
}

impl Watch {
    /// The service is always of the client's own Mesh.
    pub fn new(catalog: &Catalog, stream: u64, inbox: &Arc<Inbox>, client: &Arc<Identity>, tag: &str) -> Self {
        let service = ServiceId { mesh: client.mesh.clone(), tag: tag.to_owned() };
        let view = {
            let mut state = catalog.0.state.lock();
            state.services.entry(service.clone()).or_default().watchers.insert(stream, inbox.clone());
            state.view(&service)
        };
        let table = table(catalog, &service, &view, client);
        let routes = view.routes(&service, &table, client);
        Self {
            catalog: catalog.clone(),
            stream,
            service,
            client: client.clone(),
            transport: view.transport(client.features),
            view,
            table,
            routes,
            earlier: VecDeque::new(),
        }
    }

    /// The client is the same, but may have turned out to lack a feature.
    pub fn refresh(&mut self, client: &Arc<Identity>) {
        self.client = client.clone();
        let view = self.catalog.0.state.lock().view(&self.service);
        if !Arc::ptr_eq(&view.rules, &self.view.rules) || view.profile() != self.view.profile() {
            self.table = table(&self.catalog, &self.service, &view, &self.client);
        }
        let previous = std::mem::replace(&mut self.routes, view.routes(&self.service, &self.table, client));
        if !previous.subsets.keys().all(|id| self.routes.subsets.contains_key(id)) {
            self.earlier.truncate(EARLIER_ROUTES - 1);
            self.earlier.push_front(previous);
        }
        self.transport = view.transport(client.features);
        self.view = view;
    }

    /// A Cluster follows from its name and the transport, so it exists before any route names it, and after.
    pub fn cluster(&self, name: &ClusterName) -> Arc<Resource> {
        let (mesh, transport, library) = (&self.service.mesh, self.transport, self.client.features.library);
        let encode = || translate::cluster(name, mesh, transport, library);
        self.catalog.0.clusters.get((name.to_string(), mesh.clone(), transport, library), encode)
    }

    pub fn routes(&self) -> Arc<Resource> {
        self.routes.resource.clone()
    }

    /// What a cluster's name stands for. Any process that has the same rules gives the same answer.
    pub fn subset(&self, id: Option<u64>) -> Option<Arc<Subset>> {
        let Some(id) = id else { return Some(Subset::plain().clone()) };
        [&self.routes].into_iter().chain(&self.earlier).find_map(|routes| routes.subsets.get(&id)).cloned()
    }

    pub fn assignment(&self, name: &str, subset: &Subset) -> Arc<Resource> {
        let (view, zone) = (&self.view, &self.client.zone);
        let encode = || {
            translate::assignment(
                name,
                subset.select(view.reachable(self.transport)),
                Home { zone, topology: &view.topology },
            )
        };
        view.assignments.get((name.to_owned(), zone.clone(), self.transport), encode)
    }
}

fn table(catalog: &Catalog, service: &ServiceId, view: &View, client: &Identity) -> (Digest, Arc<Table>) {
    let program = Program::of(&view.rules, &service.tag, view.profile(), &client.parameters);
    let digest = Digest::of(&program);
    let build = || {
        let table = Table::of(&program);
        if !table.dropped.is_empty() {
            catalog.0.truncated_tables.inc();
            tracing::warn!(
                mesh = service.mesh,
                service = service.tag,
                rules = table.dropped.join(", "),
                "leaving out rules, as together they need too many routes; confine service-scoped ones with Mappings"
            );
        }
        table
    };
    (digest, catalog.0.tables.get(digest, build))
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.catalog.0.state.lock();
        if let Some(service) = state.services.get_mut(&self.service) {
            service.watchers.remove(&self.stream);
        }
        state.forget_if_unused(&self.service);
    }
}
