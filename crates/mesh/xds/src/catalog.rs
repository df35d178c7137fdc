//! What the server knows: endpoints, regions, rules and policies.
//!
//! A change only marks the services that it touches and wakes their streams. Each stream then asks for what it needs
//! when it is able to send, so a burst of changes, or a client that does not read, piles nothing up.

mod servers;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub(crate) use self::servers::ServerWatch;
use self::servers::Servers;
use self::watch::View;
pub(crate) use self::watch::{Inbox, Watch};
use crate::memo::{Digest, Memo};
use crate::rules::{self, Kind, Rule};
use crate::security::{Library, Transport};
use crate::translate::{self, Resource, RuleSet, Table, Topology, Zones};
use crate::{Endpoint, Mtls, ServiceId};

#[derive(Clone, Default)]
pub struct Catalog(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    complete: CancellationToken,
    tables: Memo<Digest, Table>,
    listeners: Memo<String, Resource>,
    /// By name, Mesh, and the client's transport and library.
    clusters: Memo<(String, String, Transport, Library), Resource>,
    of_servers: Memo<Digest, Resource>,
    truncated_tables: Counter,
}

#[derive(Default)]
struct State {
    /// Those that have endpoints or watchers.
    services: HashMap<ServiceId, Service>,
    topology: Arc<Topology>,
    rules: HashMap<(Kind, String), StoredRule>,
    /// By Mesh, made when first needed.
    rule_sets: HashMap<String, Arc<RuleSet>>,
    meshes: HashMap<String, Mtls>,
    servers: Servers,
}

#[derive(Default)]
struct Service {
    zones: Zones,
    /// Made when first needed.
    view: Option<Arc<View>>,
    /// By stream.
    watchers: HashMap<u64, Arc<Inbox>>,
}

struct StoredRule {
    mesh: String,
    spec: Digest,
    rule: Option<Arc<Rule>>,
}

impl Catalog {
    /// Replaces a service's ready endpoints in one zone.
    pub fn set_endpoints(&self, zone: &str, service: &ServiceId, endpoints: Vec<Endpoint>) {
        self.0.state.lock().set_endpoints(zone, service, endpoints);
    }

    /// Replaces all of a zone's endpoints.
    pub fn set_zone(&self, zone: &str, services: BTreeMap<ServiceId, Vec<Endpoint>>) {
        let mut state = self.0.state.lock();
        let held = state.services.iter().filter(|(_, service)| service.zones.contains_key(zone));
        let gone =
            Vec::from_iter(held.filter(|(id, _)| !services.contains_key(id)).map(|(id, _)| (id.clone(), Vec::new())));
        for (id, endpoints) in services.into_iter().chain(gone) {
            state.set_endpoints(zone, &id, endpoints);
        }
    }

    /// `None` says that the Mesh is gone.
    pub fn set_mesh(&self, mesh: &str, mtls: Option<Mtls>) {
        let mut state = self.0.state.lock();
        let previous = match mtls {
            Some(mtls) => state.meshes.insert(mesh.to_owned(), mtls),
            None => state.meshes.remove(mesh),
        };
        if previous != mtls {
            state.services.iter_mut().filter(|(id, _)| id.mesh == mesh).for_each(|(id, service)| service.changed(id));
            state.servers.wake_mesh(mesh);
        }
    }

    /// An empty region is none.
    pub fn set_region(&self, zone: &str, region: &str) {
        let mut state = self.0.state.lock();
        if state.topology.regions.get(zone).map_or("", String::as_str) == region {
            return;
        }
        let regions = &mut Arc::make_mut(&mut state.topology).regions;
        match region {
            "" => regions.remove(zone),
            region => regions.insert(zone.to_owned(), region.to_owned()),
        };
        state.services.iter_mut().for_each(|(id, service)| service.changed(id));
    }

    /// A silent zone's endpoints are called only when no others can be.
    pub fn set_silent(&self, zone: &str, is_silent: bool) {
        let mut state = self.0.state.lock();
        if state.topology.silent.contains(zone) == is_silent {
            return;
        }
        let silent = &mut Arc::make_mut(&mut state.topology).silent;
        match is_silent {
            true => silent.insert(zone.to_owned()),
            false => silent.remove(zone),
        };
        state.services.iter_mut().for_each(|(id, service)| service.changed(id));
    }

    /// A spec that admission would refuse counts as no rule, so that every replica routes alike whatever it saw before.
    pub fn set_rule(&self, kind: Kind, name: &str, mesh: &str, spec: &Value) {
        let (key, digest) = ((kind, name.to_owned()), Digest::of(spec));
        if self.0.state.lock().rules.get(&key).is_some_and(|stored| stored.mesh == mesh && stored.spec == digest) {
            return;
        }
        let parsed = rules::parse(kind, spec)
            .and_then(|(rule, verdict)| verdict.faults.first().map_or(Ok(rule), |fault| Err(fault.to_string())));
        let rule = parsed.unwrap_or_else(|cause| {
            tracing::warn!(kind = kind.as_str(), name, "ignoring a rule: {cause}");
            None
        });
        let mut state = self.0.state.lock();
        let stored = StoredRule { mesh: mesh.to_owned(), spec: digest, rule: rule.map(Arc::new) };
        if let Some(previous) = state.rules.insert(key, stored).filter(|previous| previous.mesh != mesh) {
            state.rules_changed(&previous.mesh);
        }
        state.rules_changed(mesh);
    }

    pub fn remove_rule(&self, kind: Kind, name: &str) {
        let mut state = self.0.state.lock();
        if let Some(previous) = state.rules.remove(&(kind, name.to_owned())) {
            state.rules_changed(&previous.mesh);
        }
    }

    /// Says that everything has been loaded. No client is answered before, as it would forget what it knows.
    pub fn complete(&self) {
        self.0.complete.cancel();
    }

    /// How many endpoints each service has in each zone.
    pub fn services(&self) -> BTreeMap<ServiceId, BTreeMap<String, usize>> {
        let state = self.0.state.lock();
        let count = |zones: &Zones| zones.iter().map(|(zone, endpoints)| (zone.clone(), endpoints.len())).collect();
        let provided = state.services.iter().filter(|(_, service)| !service.zones.is_empty());
        provided.map(|(id, service)| (id.clone(), count(&service.zones))).collect()
    }

    pub(crate) async fn completed(&self) {
        self.0.complete.cancelled().await;
    }

    /// Every target that could be a service has a Listener. So a call to a service without endpoints fails at once,
    /// not after the client's 15 s of waiting, and works as soon as there is one.
    pub(crate) fn listener(&self, target: &str) -> Option<Arc<Resource>> {
        let service = translate::service_of_target(target)?;
        Some(self.0.listeners.get(target.to_owned(), || translate::listener(target, &service)))
    }

    pub(crate) fn truncated_tables(&self) -> Counter {
        self.0.truncated_tables.clone()
    }
}

impl State {
    fn set_endpoints(&mut self, zone: &str, id: &ServiceId, mut endpoints: Vec<Endpoint>) {
        // Two spellings of one address would get past the search for duplicates.
        for Endpoint { address, .. } in &mut endpoints {
            *address = SocketAddr::new(address.ip().to_canonical(), address.port());
        }
        endpoints.sort();
        let held = self.services.get(id).and_then(|service| service.zones.get(zone));
        if held.map_or(&[][..], |held| held) == endpoints {
            return;
        }
        if !self.topology.has_ingresses && endpoints.iter().any(|endpoint| endpoint.ingress.is_some()) {
            Arc::make_mut(&mut self.topology).has_ingresses = true;
            self.services.iter_mut().for_each(|(id, service)| service.changed(id));
        }
        let service = self.services.entry(id.clone()).or_default();
        match endpoints.is_empty() {
            true => service.zones.remove(zone),
            false => service.zones.insert(zone.to_owned(), endpoints.into()),
        };
        service.changed(id);
        self.forget_if_unused(id);
    }

    fn rules_changed(&mut self, mesh: &str) {
        // Without a set, no view has been made since the last change.
        if self.rule_sets.remove(mesh).is_some() {
            self.services.iter_mut().filter(|(id, _)| id.mesh == mesh).for_each(|(id, service)| service.changed(id));
        }
    }

    fn forget_if_unused(&mut self, id: &ServiceId) {
        if self.services.get(id).is_some_and(|service| service.zones.is_empty() && service.watchers.is_empty()) {
            self.services.remove(id);
            // A client on loopback may name any Mesh.
            self.rule_sets.retain(|_, rules| Arc::strong_count(rules) > 1);
        }
    }

    fn view(&mut self, id: &ServiceId) -> Arc<View> {
        let Self { services, topology, rules, rule_sets, meshes, .. } = self;
        let Service { zones, view, .. } = services.entry(id.clone()).or_default();
        let make = || {
            let rules = rule_sets.entry(id.mesh.clone()).or_insert_with(|| rule_set(rules, &id.mesh));
            let mtls = meshes.get(&id.mesh).copied().unwrap_or_default();
            Arc::new(View::new(zones.clone(), topology.clone(), rules.clone(), mtls))
        };
        view.get_or_insert_with(make).clone()
    }
}

fn rule_set(rules: &HashMap<(Kind, String), StoredRule>, mesh: &str) -> Arc<RuleSet> {
    let of_mesh = rules.iter().filter(|(_, stored)| stored.mesh == mesh);
    let named =
        of_mesh.filter_map(|((kind, name), stored)| Some((format!("{} {name}", kind.as_str()), stored.rule.clone()?)));
    Arc::new(RuleSet::new(named.collect()))
}

impl Service {
    fn changed(&mut self, id: &ServiceId) {
        self.view = None;
        self.watchers.values().for_each(|inbox| inbox.post(&id.tag));
    }
}
