//! What the controllers share about the hosting cluster: its caches, and the queues that their changes feed.

use std::convert::Infallible;
use std::sync::Arc;

use navarch_api::{Labels, ObjectMeta};
use navarch_runtime::{Cache, Client, Key, Queue, Recorder, Resource, Scope};
use serde::Deserialize;

use crate::Options;
use crate::api::{GENERATORS, KubeconfigGenerator, TENANTS, TenantControlPlane};
use crate::datastore::Storage;
use crate::inside::TenantClients;
use crate::keys::KeyPool;
use crate::metrics::Metrics;
use crate::names::{component, label};
use crate::owned::Owned;
use crate::sleep::{self, Sleepers};
use crate::tenant::Resolver;

pub struct Host {
    pub client: Client,
    pub options: Options,
    pub events: Arc<Recorder>,
    pub metrics: Metrics,
    pub tenants: Arc<Cache<TenantControlPlane>>,
    pub generators: Cache<KubeconfigGenerator>,
    pub namespaces: Cache<Namespace>,
    pub owned: Arc<Owned>,
    pub storage: Arc<Storage>,
    pub keys: KeyPool,
    pub tenant_clients: TenantClients,
    pub resolver: Resolver,
    pub sleepers: Sleepers,
    pub tenant_queue: Arc<Queue<Key>>,
    pub generator_queue: Arc<Queue<Key>>,
}

#[derive(PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub is_terminating: bool,
}

impl Host {
    pub fn new(client: Client, options: Options, events: Recorder, metrics: Metrics) -> Arc<Self> {
        let (tenants, events) = (Arc::new(Cache::decoding(TENANTS, decode_tenant)), Arc::new(events));
        let (owned, tenant_queue) = (Arc::new(Owned::new(client.clone())), Arc::<Queue<Key>>::default());
        let queue = tenant_queue.clone();
        let wake = move |key| queue.add(key);
        let host = Arc::new(Self {
            storage: Storage::new(
                client.clone(),
                tenants.clone(),
                events.clone(),
                metrics.stores.clone(),
                wake,
                owned.clone(),
            ),
            generators: Cache::new(GENERATORS),
            namespaces: Cache::decoding(Resource::NAMESPACES, decode_namespace),
            keys: KeyPool::default(),
            tenant_clients: TenantClients::new(tenant_queue.clone()),
            resolver: Resolver::default(),
            sleepers: Sleepers::default(),
            generator_queue: Arc::default(),
            client,
            options,
            events,
            metrics,
            tenants,
            owned,
            tenant_queue,
        });
        host.connect_triggers();
        host
    }

    pub async fn watch(&self) -> Infallible {
        let all = Scope::all();
        tokio::select! {
            never = self.tenants.run(&self.client, &all) => never,
            never = self.generators.run(&self.client, &all) => never,
            never = self.namespaces.run(&self.client, &all) => never,
            never = self.owned.watch() => never,
            never = self.storage.watch() => never,
        }
    }

    pub async fn synced(&self) {
        tokio::join!(self.tenants.synced(), self.generators.synced(), self.namespaces.synced(), self.owned.synced());
        self.storage.synced().await;
    }

    fn connect_triggers(self: &Arc<Self>) {
        self.on(&self.tenants, |host, key, old, new| {
            host.tenant_queue.add(key.clone());
            let inputs = |it: &TenantControlPlane| {
                (it.metadata.generation, it.metadata.labels.clone(), it.metadata.annotations.clone())
            };
            if old.map(inputs) != new.map(inputs) {
                host.wake_generators();
            }
        });
        self.on(&self.generators, |host, key, _, _| host.generator_queue.add(key.clone()));
        self.on(&self.namespaces, |host, key, old, new| {
            let tenants = host.tenants.in_namespace(&key.name);
            if old != new && !tenants.is_empty() {
                tenants.iter().for_each(|tenant| host.tenant_queue.add(tenant.key()));
                host.wake_generators();
            }
        });
        for cache in [&self.owned.secrets, &self.owned.config_maps] {
            self.on(cache, |host, key, old, new| {
                for stored in old.into_iter().chain(new) {
                    host.wake_tenant(key, stored.label(label::NAME));
                    let is_input = matches!(stored.label(label::COMPONENT), Some(component::CA | component::ADMIN));
                    if is_input || stored.label(label::MANAGED_BY).is_some() {
                        host.wake_generators();
                    }
                }
            });
        }
        // Those of a Service's pods have its labels, and so are seen too.
        self.on(&self.owned.slices, |host, key, old, new| {
            let Some(slice) = new.or(old).map(|slice| slice.json()) else { return };
            let name = slice["metadata"]["labels"][label::NAME].as_str().unwrap_or_default();
            if let Some(tenant) = host.tenants.get(&Key::new(&key.namespace, name)).filter(|it| sleep::concerns(it)) {
                host.tenant_queue.add(tenant.key());
            }
        });
        for cache in self.owned.objects() {
            self.on(cache, |host, key, old, new| {
                for object in old.into_iter().chain(new) {
                    host.wake_tenant(key, object.json()["metadata"]["labels"][label::NAME].as_str());
                }
            });
        }
    }

    fn on<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        cache: &Cache<T>,
        react: fn(&Self, &Key, Option<&T>, Option<&T>),
    ) {
        let host = Arc::downgrade(self);
        cache.subscribe(move |key, old, new| {
            if let Some(host) = host.upgrade() {
                react(&host, key, old.map(AsRef::as_ref), new.map(AsRef::as_ref));
            }
        });
    }

    fn wake_tenant(&self, object: &Key, name: Option<&str>) {
        if let Some(name) = name {
            self.tenant_queue.add(Key::new(&object.namespace, name));
        }
    }

    fn wake_generators(&self) {
        self.generators.values().iter().for_each(|generator| self.generator_queue.add(Key::cluster(generator.name())));
    }
}

fn decode_tenant(json: &str) -> Result<TenantControlPlane, serde_json::Error> {
    let mut tenant: TenantControlPlane = serde_json::from_str(json)?;
    tenant.metadata.managed_fields = None;
    Ok(tenant)
}

fn decode_namespace(json: &str) -> Result<Namespace, serde_json::Error> {
    #[derive(Deserialize)]
    struct Wire {
        metadata: ObjectMeta,
    }
    let Wire { metadata } = serde_json::from_str(json)?;
    Ok(Namespace { labels: metadata.labels.unwrap_or_default(), is_terminating: metadata.deletion_timestamp.is_some() })
}
