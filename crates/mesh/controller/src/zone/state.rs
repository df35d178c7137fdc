//! What every replica of a zone knows of its cluster.

use std::convert::Infallible;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::join_all;
use navarch_api::OwnerReference;
use navarch_runtime::{Cache, Client, Key, Queue, Resource, Scope};
use navarch_xds::{Catalog, Mtls, rules};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::directory::Directory;
use super::ingress;
use crate::certificates::Mesh;
use crate::convert::pod::{Member, Pod};
use crate::convert::service::Service;
use crate::convert::{Conversion, Selecting};
use crate::kinds::{AUTHORIZATION_POLICIES, Kind, SUMMARIES};
use crate::namespace::Namespace;
use crate::spec::dataplane::Dataplane;
use crate::{Server, spec, summary};

/// What a zone without a name is called where one is needed.
const UNNAMED: &str = "local";

pub struct Zone {
    pub client: Client,
    pub conversion: Conversion,
    /// Holds this zone's summaries.
    pub namespace: String,
    /// How clients reach it.
    pub server: Server,
    pub catalog: Catalog,
    pub ingress: ingress::State,
    pub directory: Directory,
    pub pods: Cache<Pod>,
    pub services: Cache<Service>,
    pub namespaces: Cache<Namespace>,
    pub meshes: Cache<Mesh>,
    pub dataplanes: Cache<Stored>,
    pub ingresses: Cache<Stored>,
    pub egresses: Cache<Stored>,
    pub rules: Vec<(rules::Kind, Cache<Stored>)>,
    pub policies: Cache<Stored>,
    pub summaries: Cache<summary::Stored>,
    pub pod_queue: LeaderQueue<Key>,
    pub service_queue: LeaderQueue<Key>,
    pub policy_queue: LeaderQueue<Key>,
    pub shard_queue: LeaderQueue<u32>,
    pub copy_queue: LeaderQueue<String>,
    /// Of Meshes.
    pub issuer_queue: LeaderQueue<String>,
    /// Of the accounts' Secrets.
    pub identity_queue: LeaderQueue<Key>,
    pub request_queue: LeaderQueue<&'static str>,
}

/// A queue that exists only while this process leads, so that keys do not pile up in a replica that waits.
pub struct LeaderQueue<K>(RwLock<Weak<Queue<K>>>);

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> LeaderQueue<K> {
    fn closed() -> Self {
        Self(RwLock::default())
    }

    /// Keys go to the result for as long as it is kept.
    pub fn open(&self) -> Arc<Queue<K>> {
        let queue = Arc::default();
        *self.0.write() = Arc::downgrade(&queue);
        queue
    }

    pub fn add(&self, key: K) {
        if let Some(queue) = self.0.read().upgrade() {
            queue.add(key);
        }
    }
}

/// An object of the mesh's own kinds.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Stored {
    pub key: Key,
    pub uid: String,
    pub version: String,
    pub owners: Vec<OwnerReference>,
    pub mesh: String,
    spec: Box<str>,
}

impl From<Value> for Stored {
    fn from(object: Value) -> Self {
        let (metadata, text) = (&object["metadata"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        Self {
            key: Key::of(&object),
            uid: text(&metadata["uid"]),
            version: text(&metadata["resourceVersion"]),
            owners: Vec::deserialize(&metadata["ownerReferences"]).unwrap_or_default(),
            mesh: text(&object["mesh"]),
            spec: object["spec"].to_string().into(),
        }
    }
}

impl Stored {
    pub fn spec(&self) -> Value {
        serde_json::from_str(&self.spec).unwrap_or_default()
    }

    pub fn dataplane(&self) -> Option<Dataplane> {
        spec::read(&self.spec()).ok()
    }

    /// Its controller, unless that is its pod.
    pub fn other_controller(&self) -> Option<&OwnerReference> {
        if self.is_of_its_pod() { None } else { self.controller() }
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    /// Whether the pod of the same name controls it, or an earlier one of that name did.
    pub fn is_of_its_pod(&self) -> bool {
        self.controller().is_some_and(|it| it.api_version == "v1" && it.kind == "Pod" && it.name == self.key.name)
    }
}

impl Zone {
    pub fn new(
        client: Client,
        conversion: Conversion,
        namespace: String,
        server: Server,
        has_ingress: bool,
    ) -> Arc<Self> {
        let rule = |kind: Kind| Some((rules::Kind::named(kind.name())?, Cache::new(kind.resource())));
        Arc::new(Self {
            client,
            conversion,
            namespace,
            server,
            catalog: Catalog::default(),
            ingress: ingress::State::new(has_ingress),
            directory: Directory::default(),
            pods: Cache::decoding(Resource::PODS, Pod::decode),
            services: Cache::decoding(Resource::SERVICES, Service::decode),
            namespaces: Cache::new(Resource::NAMESPACES),
            meshes: Cache::new(Kind::Mesh.resource()),
            dataplanes: Cache::new(Kind::Dataplane.resource()),
            ingresses: Cache::new(Kind::ZoneIngress.resource()),
            egresses: Cache::new(Kind::ZoneEgress.resource()),
            rules: Kind::POLICIES.into_iter().filter_map(rule).collect(),
            policies: Cache::new(AUTHORIZATION_POLICIES),
            summaries: Cache::new(SUMMARIES),
            pod_queue: LeaderQueue::closed(),
            service_queue: LeaderQueue::closed(),
            policy_queue: LeaderQueue::closed(),
            shard_queue: LeaderQueue::closed(),
            copy_queue: LeaderQueue::closed(),
            issuer_queue: LeaderQueue::closed(),
            identity_queue: LeaderQueue::closed(),
            request_queue: LeaderQueue::closed(),
        })
    }

    pub fn name(&self) -> &str {
        if self.conversion.zone.is_empty() { UNNAMED } else { &self.conversion.zone }
    }

    pub async fn watch(&self) -> Infallible {
        let (client, all, own) = (&self.client, Scope::all(), Scope::namespace(&self.namespace));
        let others = [
            self.pods.run(client, &all).boxed(),
            self.services.run(client, &all).boxed(),
            self.namespaces.run(client, &all).boxed(),
            self.meshes.run(client, &all).boxed(),
            self.summaries.run(client, &own).boxed(),
        ];
        navarch_runtime::together(self.own_kinds().map(|cache| cache.run(client, &all).boxed()).chain(others).collect())
            .await
    }

    /// Waits for every first listing, and logs what holds one up.
    pub async fn synced(&self) {
        let others = [
            listed(&self.pods).boxed(),
            listed(&self.services).boxed(),
            listed(&self.namespaces).boxed(),
            listed(&self.meshes).boxed(),
            listed(&self.summaries).boxed(),
        ];
        join_all(self.own_kinds().map(|cache| listed(cache).boxed()).chain(others)).await;
    }

    fn own_kinds(&self) -> impl Iterator<Item = &Cache<Stored>> {
        [&self.dataplanes, &self.ingresses, &self.egresses, &self.policies]
            .into_iter()
            .chain(self.rules.iter().map(|(_, cache)| cache))
    }

    /// Where the object that `pod` asks for is kept.
    pub fn objects_for(&self, pod: &Member) -> &Cache<Stored> {
        match pod.kind {
            Kind::ZoneIngress => &self.ingresses,
            Kind::ZoneEgress => &self.egresses,
            _ => &self.dataplanes,
        }
    }

    /// The Namespace of the object at `key`, once it is known.
    pub fn namespace_of(&self, key: &Key) -> Option<Arc<Namespace>> {
        self.namespaces.get(&Key::cluster(&key.namespace))
    }

    pub fn mtls(&self, mesh: &str) -> Mtls {
        self.meshes.get(&Key::cluster(mesh)).map_or(Mtls::Off, |mesh| mesh.mtls())
    }

    pub fn selecting(&self, pod: &Member) -> Vec<Selecting> {
        self.conversion.selecting(pod, self.services.in_namespace(&pod.key.namespace))
    }
}

async fn listed<T: Send + Sync + 'static>(cache: &Cache<T>) {
    if let Err(error) = cache.try_synced().await {
        tracing::info!(kind = %cache.resource().kind, %error, "waiting for the first listing");
    }
    cache.synced().await;
}
