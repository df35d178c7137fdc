//! One stream's interest in one service.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Catalog;
use crate::memo::{Digest, Memo};
use crate::translate::{self, Home, Profile, Program, Resource, Routes, RuleSet, Subset, Table, Topology, Zones};
use crate::{Identity, ServiceId};

/// A client may still ask for the clusters of routes that were replaced while they were on their way.
const EARLIER_ROUTES: usize = 4;

/// The tags of a stream's services that have changed.
#[derive(Default)]
pub struct Inbox {
    changed: Mutex<BTreeSet<String>>,
    wake: Notify,
}

impl Inbox {
    pub(super) fn post(&self, tag: &str) {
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
    /// By the digest of the client's program, and its zone.
    routes: Memo<(Digest, String), Routes>,
    /// By cluster name and the client's zone.
    assignments: Memo<(String, String), Resource>,
}

impl View {
    pub(super) fn new(zones: Zones, topology: Arc<Topology>, rules: Arc<RuleSet>) -> Self {
        Self { zones, topology, rules, profile: OnceLock::new(), routes: Memo::default(), assignments: Memo::default() }
    }

    fn profile(&self) -> &Profile {
        self.profile.get_or_init(|| Profile::of(&self.zones))
    }

    fn routes(&self, service: &ServiceId, (program, table): &(Digest, Arc<Table>), zone: &str) -> Arc<Routes> {
        let home = Home { zone, topology: &self.topology };
        self.routes.get((*program, zone.to_owned()), || translate::routes(&service.tag, table, &self.zones, home))
    }
}

pub struct Watch {
    catalog: Catalog,
    stream: u64,
    service: ServiceId,
    client: Arc<Identity>,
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
        let routes = view.routes(&service, &table, &client.zone);
        Self {
            catalog: catalog.clone(),
            stream,
            service,
            client: client.clone(),
            view,
            table,
            routes,
            earlier: VecDeque::new(),
        }
    }

    pub fn refresh(&mut self) {
        let view = self.catalog.0.state.lock().view(&self.service);
        if !Arc::ptr_eq(&view.rules, &self.view.rules) || view.profile() != self.view.profile() {
            self.table = table(&self.catalog, &self.service, &view, &self.client);
        }
        let previous = std::mem::replace(&mut self.routes, view.routes(&self.service, &self.table, &self.client.zone));
        if !previous.subsets.keys().all(|id| self.routes.subsets.contains_key(id)) {
            self.earlier.truncate(EARLIER_ROUTES - 1);
            self.earlier.push_front(previous);
        }
        self.view = view;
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
        let encode =
            || translate::assignment(name, subset.select(&view.zones), Home { zone, topology: &view.topology });
        view.assignments.get((name.to_owned(), zone.clone()), encode)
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
