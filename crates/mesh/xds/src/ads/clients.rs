//! The open streams, and the counts of what each was sent and how it answered.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Server;
use crate::{Client, Event, Identity, Node, Rejection, ResourceType};

const MAX_REJECTION_CHARS: usize = 1024;

#[derive(Default)]
pub struct Clients {
    next_id: AtomicU64,
    entries: Mutex<BTreeMap<u64, Arc<Entry>>>,
}

struct Entry {
    client: Mutex<Client>,
    disconnected: Notify,
}

impl Clients {
    pub fn list(&self) -> Vec<Client> {
        self.entries.lock().values().map(|entry| entry.client.lock().clone()).collect()
    }

    pub fn disconnect(&self, id: u64) {
        if let Some(entry) = self.entries.lock().get(&id) {
            entry.disconnected.notify_one();
        }
    }
}

/// A stream is listed in [`Clients`] for as long as this lives.
pub struct Registration {
    pub server: Server,
    pub id: u64,
    pub identity: Arc<Identity>,
    pub peer: SocketAddr,
    entry: Arc<Entry>,
}

impl Registration {
    pub fn new(server: Server, identity: Identity, node: Node, address: SocketAddr) -> Self {
        let (shared, identity, now) = (&server.0, Arc::new(identity), Timestamp::now());
        let id = shared.clients.next_id.fetch_add(1, Ordering::Relaxed);
        let client = Client {
            id,
            identity: identity.clone(),
            node_id: node.id,
            user_agent: node.user_agent,
            address,
            connected: now,
            updated: now,
            services: Vec::new(),
            counts: Default::default(),
            last_rejection: None,
        };
        let entry = Arc::new(Entry { client: Mutex::new(client), disconnected: Notify::new() });
        shared.clients.entries.lock().insert(id, entry.clone());
        shared.metrics.streams.inc();
        let registration = Self { server, id, identity, peer: address, entry };
        registration.report(Event::Connected);
        registration
    }

    pub async fn disconnected(&self) {
        self.entry.disconnected.notified().await;
    }

    pub fn watches(&self, services: Vec<String>) {
        self.entry.client.lock().services = services;
    }

    pub fn sent(&self, kind: ResourceType) {
        self.server.0.metrics.responses[kind as usize].inc();
        self.update(|client| client.counts[kind as usize].sent += 1);
    }

    pub fn acknowledged(&self, kind: ResourceType) {
        self.server.0.metrics.acks[kind as usize].inc();
        self.update(|client| client.counts[kind as usize].acknowledged += 1);
    }

    pub fn rejected(&self, kind: ResourceType, message: &str) {
        let printable = message.chars().map(|c| if c.is_control() { ' ' } else { c });
        let message = String::from_iter(printable.take(MAX_REJECTION_CHARS));
        self.server.0.metrics.nacks[kind as usize].inc();
        self.update(|client| {
            if client.last_rejection.as_ref().is_none_or(|last| last.message != message) {
                tracing::warn!(
                    client = self.identity.name,
                    kind = kind.as_str(),
                    "a client rejected a response: {message}"
                );
            }
            client.counts[kind as usize].rejected += 1;
            client.last_rejection = Some(Rejection { resource_type: kind, time: client.updated, message });
        });
        self.report(Event::Rejected);
    }

    pub fn lacks_certificate(&self, service: &str) {
        self.server.0.metrics.without_certificates.inc();
        tracing::warn!(
            client = self.identity.name,
            service,
            "a client gets no endpoints, as the service demands mutual TLS and its bootstrap file names no certificate"
        );
    }

    fn update(&self, change: impl FnOnce(&mut Client)) {
        let mut client = self.entry.client.lock();
        client.updated = Timestamp::now();
        change(&mut client);
    }

    fn report(&self, event: Event) {
        // A copy, so that the authenticator may call the server.
        let client = self.entry.client.lock().clone();
        self.server.0.authenticator.observe(event, &client);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.0.clients.entries.lock().remove(&self.id);
        self.server.0.metrics.streams.dec();
        self.report(Event::Disconnected);
    }
}
