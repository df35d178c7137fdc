//! The client of each running tenant. It watches only the kinds that the tenant has objects of, and in them only
//! ours, and queues the tenant when one changes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use navarch_api::Time;
use navarch_runtime::{Cache, Client, Key, Queue, Resource, Scope};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::part::{Item, Part};
use super::permissions::POLICY_BINDINGS;
use crate::access::Admin;
use crate::names::label;
use crate::object::{self, Object};

const WRITES_AT_ONCE: usize = 4;
/// An API server takes up changes of its admission policies once a second.
const POLICY_DELAY: Duration = Duration::from_millis(1200);

pub struct TenantClients {
    queue: Arc<Queue<Key>>,
    clients: Mutex<HashMap<Key, Arc<TenantClient>>>,
}

pub struct TenantClient {
    tenant: Key,
    queue: Arc<Queue<Key>>,
    fingerprint: String,
    client: Client,
    /// In a tenant that may sleep, it makes the requests that must not count as use.
    reader: Option<Client>,
    watches: Mutex<Vec<Watch>>,
    /// The parts that are off have been removed, so their kinds need no watch.
    has_pruned: AtomicBool,
    /// `admin.conf` has been seen to work.
    is_admin_verified: AtomicBool,
}

struct Watch {
    cache: Arc<Cache<Object>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl TenantClients {
    pub fn new(queue: Arc<Queue<Key>>) -> Self {
        Self { queue, clients: Mutex::default() }
    }

    /// The tenant's client, which is made anew if its credentials have changed. It writes only while `leader` may.
    pub async fn open(
        &self,
        tenant: &Key,
        admin: &Admin,
        may_sleep: bool,
        leader: &Client,
    ) -> anyhow::Result<Arc<TenantClient>> {
        let fingerprint = admin.fingerprint();
        let current = self.clients.lock().get(tenant).filter(|it| it.fingerprint == fingerprint).cloned();
        let needs_reader = may_sleep && current.as_ref().is_none_or(|it| it.reader.is_none());
        let reader = if needs_reader { working_reader(admin).await? } else { None };
        if let Some(current) = current.filter(|_| reader.is_none()) {
            return Ok(current);
        }
        self.close(tenant);
        let client = admin.client()?.fenced_like(leader);
        // Watches that start before the server can be reached would back off just as it comes up.
        client.fetch("/version", "*/*").await?;
        let tenant_client = Arc::new(TenantClient {
            tenant: tenant.clone(),
            queue: self.queue.clone(),
            fingerprint,
            client,
            reader,
            watches: Mutex::default(),
            has_pruned: false.into(),
            is_admin_verified: false.into(),
        });
        self.clients.lock().insert(tenant.clone(), tenant_client.clone());
        Ok(tenant_client)
    }

    pub fn close(&self, tenant: &Key) {
        self.clients.lock().remove(tenant);
    }

    /// A client of a tenant that has been entered, for reading.
    pub fn reader(&self, tenant: &Key) -> Option<Client> {
        self.clients.lock().get(tenant).map(|tenant_client| tenant_client.reader().clone())
    }

    /// How many of the tenant's nodes were created before `moment`, if it can be asked.
    pub async fn nodes_older_than(&self, tenant: &Key, moment: Timestamp) -> Option<usize> {
        #[derive(Deserialize)]
        struct Node {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            creation_timestamp: Time,
        }
        let nodes: Vec<Node> = self.reader(tenant)?.list(&Resource::NODES, &Scope::all()).await.ok()?;
        Some(nodes.iter().filter(|node| node.metadata.creation_timestamp.0 < moment).count())
    }
}

/// `None` until the tenant has the binding that gives it its rights.
async fn working_reader(admin: &Admin) -> anyhow::Result<Option<Client>> {
    let reader = admin.reader()?;
    match reader.read::<IgnoredAny>(&Resource::NAMESPACES.path(&Key::cluster(super::SYSTEM))).await {
        Ok(_) => Ok(Some(reader)),
        Err(error) if error.code().is_some() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl TenantClient {
    fn reader(&self) -> &Client {
        self.reader.as_ref().unwrap_or(&self.client)
    }

    pub fn is_admin_verified(&self) -> bool {
        self.is_admin_verified.load(Relaxed)
    }

    pub fn mark_admin_verified(&self) {
        self.is_admin_verified.store(true, Relaxed);
    }

    pub async fn converge(&self, parts: &[Part]) -> anyhow::Result<()> {
        let (on, off): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.is_on);
        let watched = parts.iter().filter(|part| part.is_on || !self.has_pruned.load(Relaxed));
        let caches: Vec<_> = watched.flat_map(Part::all).map(|item| self.watch(&item.resource)).collect();
        for cache in caches {
            cache.try_synced().await.with_context(|| format!("cannot list {}", cache.resource().plural))?;
        }
        for part in &on {
            self.install(part).await?;
        }
        for item in Vec::from_iter(off.into_iter().flat_map(Part::all)) {
            self.remove(item).await?;
        }
        let is_needed =
            |watch: &Watch| on.iter().flat_map(|part| part.all()).any(|it| it.resource == *watch.cache.resource());
        self.watches.lock().retain(is_needed);
        self.has_pruned.store(true, Relaxed);
        Ok(())
    }

    async fn install(&self, part: &Part) -> anyhow::Result<()> {
        let mut owners = None;
        if let Some(root) = &part.root {
            let uid = self.write(root, &None).await?["metadata"]["uid"].take();
            let (api_version, kind) = (root.resource.api_version(), &root.resource.kind);
            owners = Some(
                json!([{"apiVersion": api_version, "kind": kind, "name": root.key.name, "uid": uid, "controller": true}]),
            );
        }
        for batch in part.items.chunks(WRITES_AT_ONCE) {
            let writes = try_join_all(batch.iter().map(|item| self.write(item, &owners))).boxed();
            writes.await?;
        }
        Ok(())
    }

    async fn write(&self, item: &Item, owners: &Option<Value>) -> anyhow::Result<Value> {
        let cache = self.watch(&item.resource);
        let mut wanted = item.wanted(|| cache.get(&item.key).map(|live| live.json())).clone();
        if item.is_owned
            && let Some(owners) = owners
        {
            wanted["metadata"]["ownerReferences"] = owners.clone();
        }
        if !item.is_create_only {
            return object::apply(&self.client, &cache, wanted).await;
        }
        // A user who replaced the object may have dropped our label with it.
        if cache.get(&item.key).is_none() && self.reader().get::<IgnoredAny>(&item.resource, &item.key).await?.is_none()
        {
            let created = self.client.create::<IgnoredAny>(&item.resource, &item.key.namespace, &wanted).await;
            created.with_context(|| format!("cannot create {} {}", item.resource.kind, item.key))?;
        }
        Ok(wanted)
    }

    async fn remove(&self, item: &Item) -> anyhow::Result<()> {
        let Some(live) = self.cache(&item.resource).and_then(|cache| cache.get(&item.key)) else { return Ok(()) };
        object::remove(&self.client, &item.resource, &live.json()).await?;
        if item.resource == POLICY_BINDINGS {
            // Otherwise the tenant would be called Ready while it still refuses writes.
            tokio::time::sleep(POLICY_DELAY).await;
        }
        Ok(())
    }

    fn cache(&self, resource: &Resource) -> Option<Arc<Cache<Object>>> {
        self.watches.lock().iter().find(|watch| watch.cache.resource() == resource).map(|watch| watch.cache.clone())
    }

    fn watch(&self, resource: &Resource) -> Arc<Cache<Object>> {
        if let Some(cache) = self.cache(resource) {
            return cache;
        }
        let cache = Arc::new(Object::cache(resource.clone()));
        let (queue, tenant) = (self.queue.clone(), self.tenant.clone());
        cache.subscribe(move |_, _, _| queue.add(tenant.clone()));
        // The objects of tenants that this tenant hosts in turn have a component.
        let scope = Scope::all().labels(format!("{}={},!{}", label::PROJECT, label::PROJECT_NAME, label::COMPONENT));
        let (watched, client) = (cache.clone(), self.reader().clone());
        let task = tokio::spawn(async move { watched.run(&client, &scope).await });
        self.watches.lock().push(Watch { cache: cache.clone(), _task: AbortOnDropHandle::new(task) });
        cache
    }
}
