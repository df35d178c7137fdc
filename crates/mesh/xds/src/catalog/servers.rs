//! The streams of gRPC servers, and the policies of their namespaces.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::Value;

use super::{Catalog, Inbox};
use crate::authorization::{self, Policy, Test};
use crate::memo::Digest;
use crate::translate::{self, Resource, SERVER_PREFIX};
use crate::{Identity, Library, Workload};

#[derive(Default)]
pub(super) struct Servers {
    /// By namespace and name.
    policies: HashMap<String, BTreeMap<String, Arc<Policy>>>,
    /// By namespace and stream.
    watchers: HashMap<String, HashMap<u64, Watcher>>,
}

struct Watcher {
    client: Arc<Identity>,
    inbox: Arc<Inbox>,
}

impl Servers {
    pub(super) fn wake_mesh(&self, mesh: &str) {
        self.watchers.keys().for_each(|namespace| self.wake(namespace, |client| client.mesh == mesh));
    }

    fn wake(&self, namespace: &str, is_concerned: impl Fn(&Identity) -> bool) {
        let watchers = self.watchers.get(namespace).into_iter().flat_map(HashMap::values);
        watchers.filter(|it| is_concerned(&it.client)).for_each(|it| it.inbox.post(SERVER_PREFIX));
    }
}

impl Catalog {
    /// Stores an AuthorizationPolicy's spec, or with `None` removes it.
    pub fn set_policy(&self, namespace: &str, name: &str, spec: Option<&Value>) {
        let policy = spec.map(|spec| {
            let (policy, fault) = Policy::read(spec);
            if let Some(fault) = fault {
                tracing::error!(namespace, name, "an AuthorizationPolicy is unsound, and denies every call: {fault}");
            }
            Arc::new(policy)
        });
        let servers = &mut self.0.state.lock().servers;
        let policies = servers.policies.entry(namespace.to_owned()).or_default();
        match policy {
            Some(policy) => policies.insert(name.to_owned(), policy),
            None => policies.remove(name),
        };
        if policies.is_empty() {
            servers.policies.remove(namespace);
        }
        servers.wake(namespace, |_| true);
    }

    /// Has [`Authenticator::workload`](crate::Authenticator::workload) asked again of these servers of a namespace.
    /// `is_concerned` must not call the catalog.
    pub fn workloads_changed(&self, namespace: &str, is_concerned: impl Fn(&Identity) -> bool) {
        self.0.state.lock().servers.wake(namespace, is_concerned);
    }
}

/// One stream's interest in its own Listeners.
pub struct ServerWatch {
    catalog: Catalog,
    stream: u64,
    client: Arc<Identity>,
}

impl ServerWatch {
    pub fn new(catalog: &Catalog, stream: u64, inbox: &Arc<Inbox>, client: &Arc<Identity>) -> Self {
        let watcher = Watcher { client: client.clone(), inbox: inbox.clone() };
        catalog.0.state.lock().servers.watchers.entry(client.namespace.clone()).or_default().insert(stream, watcher);
        Self { catalog: catalog.clone(), stream, client: client.clone() }
    }

    /// A server does not serve without one.
    pub fn listener(&self, name: &str, address: SocketAddr, workload: &Workload) -> Option<Arc<Resource>> {
        let demands_tls = self.demands_tls(workload)?;
        // Node's server ignores what routes say of authorization, so each change of a policy has to drain it. For any
        // other library that might, the Listener denies everything.
        let accepted = match self.client.features.library {
            Library::Node => self.accepted(address, workload, demands_tls),
            Library::Java | Library::Other => Test::Known(false),
        };
        let encode = || translate::server_listener(name, address, demands_tls, &accepted);
        Some(self.catalog.0.of_servers.get(Digest::of(&(name, demands_tls, &accepted)), encode))
    }

    pub fn routes(&self, name: &str, address: SocketAddr, workload: &Workload) -> Option<Arc<Resource>> {
        let accepted = self.accepted(address, workload, self.demands_tls(workload)?);
        let encode = || translate::server_routes(name, &accepted);
        Some(self.catalog.0.of_servers.get(Digest::of(&(name, &accepted)), encode))
    }

    fn accepted(&self, address: SocketAddr, workload: &Workload, demands_tls: bool) -> Test {
        let policies = self.catalog.0.state.lock().servers.policies.get(&self.client.namespace).cloned();
        let (policies, mesh) = (policies.unwrap_or_default(), demands_tls.then_some(self.client.mesh.as_str()));
        authorization::accepted(policies.values().map(Arc::as_ref), workload, address.port(), mesh)
    }

    /// `None` if the server's Mesh or namespace is not known, and so neither is what protects it.
    fn demands_tls(&self, workload: &Workload) -> Option<bool> {
        let mtls = *self.catalog.0.state.lock().meshes.get(&self.client.mesh)?;
        (!self.client.namespace.is_empty()).then(|| workload.demands_tls(mtls))
    }
}

impl Drop for ServerWatch {
    fn drop(&mut self) {
        let watchers = &mut self.catalog.0.state.lock().servers.watchers;
        if let Some(of_namespace) = watchers.get_mut(&self.client.namespace) {
            of_namespace.remove(&self.stream);
            if of_namespace.is_empty() {
                watchers.remove(&self.client.namespace);
            }
        }
    }
}
