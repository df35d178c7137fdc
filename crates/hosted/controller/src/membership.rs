//! Makes each tenant that asks for it a Cluster of the hub, and takes it out again.
//!
//! Labels on the Cluster say whose it is, and no other Cluster is ever changed. They are also how a Cluster is found
//! whose tenant has gone. So a tenant needs no finalizer, and a hub that is away holds up no deletion.

mod cluster;
mod joining;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::cluster::Cluster;
use navarch_api::condition::{self, Condition};
use navarch_api::{keys, kinds};
use navarch_membership::follow::{NameLocks, is_failing};
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Patch, Queue, Recorder, Resource, Scope, drive};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{TENANTS, TenantControlPlane};
use crate::owned::Owned;

/// A tenant's label. With the value `true`, the tenant joins the hub.
pub const JOIN: &str = keys::label::JOIN;
/// A tenant's annotation: its name on the hub, if that is not to be its own.
pub const CLUSTER_NAME: &str = keys::annotation::CLUSTER_NAME;
/// A tenant's condition, while it has the label.
pub const JOINED: &str = "Joined";

const CLUSTERS: Resource = navarch_membership::objects::resource(&kinds::CLUSTER);
const WORKERS: usize = 4;
const RETRY: Duration = Duration::from_secs(5);

struct Membership {
    host: Client,
    hub: Client,
    /// Tells this hosting cluster from others that share the hub.
    host_id: String,
    tenants: Arc<Cache<TenantControlPlane>>,
    owned: Arc<Owned>,
    /// Those of this host's tenants.
    clusters: Cache<Cluster>,
    busy: NameLocks,
    recorder: Arc<Recorder>,
}

pub async fn run(
    host: Client,
    hub: Client,
    tenants: Arc<Cache<TenantControlPlane>>,
    recorder: Arc<Recorder>,
    health: &Health,
    owned: Arc<Owned>,
) -> Infallible {
    let (host_id, clusters, busy) = (identify(&host).await, Cache::new(CLUSTERS), NameLocks::default());
    let membership = Arc::new(Membership { host, hub, host_id, tenants, owned, clusters, busy, recorder });
    let queue = membership.triggers();
    let controller = async {
        tokio::join!(membership.tenants.synced(), membership.clusters.synced());
        membership.tenants.values().iter().for_each(|tenant| queue.add(tenant.key()));
        let reconcile = |key: Key| {
            let membership = membership.clone();
            async move { membership.reconcile(&key).await }
        };
        drive(Controller::named("membership"), health, &queue, WORKERS, reconcile).await
    };
    let ours = Scope::all().labels(format!("{}={}", cluster::HOST, membership.host_id));
    tokio::select! {
        never = membership.clusters.run(&membership.hub, &ours) => never,
        never = controller => never,
    }
}

async fn identify(host: &Client) -> String {
    loop {
        match host.read::<Value>(&Resource::NAMESPACES.path(&Key::cluster("kube-system"))).await {
            Ok(namespace) => return namespace["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            Err(error) => tracing::warn!(%error, "no tenant can join the hub until namespace kube-system can be read"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// The name under which a tenant wants to be on the hub, if it does.
fn wanted_name(tenant: &TenantControlPlane) -> Option<&str> {
    let wanted = tenant.label(JOIN) == Some("true") && !tenant.is_terminating();
    wanted.then(|| tenant.annotation(CLUSTER_NAME).unwrap_or(tenant.name()))
}

impl Membership {
    fn triggers(&self) -> Arc<Queue<Key>> {
        let queue = Arc::<Queue<Key>>::default();
        let changed = queue.clone();
        self.tenants.subscribe(move |key, old, new| {
            let inputs = |it: &Arc<TenantControlPlane>| {
                let name = wanted_name(it)?.to_owned();
                Some((name, it.labels().clone(), it.state(), it.is_paused(), cluster::access_digest(it)))
            };
            if old.and_then(inputs) != new.and_then(inputs) {
                changed.add(key.clone());
            }
        });
        let changed = queue.clone();
        self.clusters.subscribe(move |_, old, new| {
            let inputs = |it: &Arc<Cluster>| (it.labels().clone(), is_failing(it));
            if old.map(inputs) != new.map(inputs) {
                old.into_iter().chain(new).for_each(|it| changed.add(cluster::tenant_of(it)));
            }
        });
        queue
    }

    async fn reconcile(&self, key: &Key) -> anyhow::Result<Next> {
        let tenant = self.tenants.get(key);
        if tenant.as_ref().is_some_and(|tenant| tenant.is_paused()) {
            return Ok(Next::Done);
        }
        for stale in self.clusters.values().iter().filter(|it| cluster::tenant_of(it) == *key) {
            if tenant.as_ref().is_some_and(|tenant| cluster::is_wanted(stale, tenant)) {
                continue;
            }
            // A cache's word is not enough for a removal.
            let live = self.host.get::<TenantControlPlane>(&TENANTS, key).await?;
            if live.as_ref().is_some_and(|live| cluster::is_wanted(stale, live)) {
                return Ok(Next::Retry);
            }
            let Some(_lock) = self.busy.try_lock(stale.name()) else { return Ok(Next::Retry) };
            self.leave(stale, live.as_ref()).await?;
        }
        let Some(tenant) = tenant else { return Ok(Next::Done) };
        let Some(name) = wanted_name(&tenant) else {
            self.report(key, None).await?;
            return Ok(Next::Done);
        };
        let Some(_lock) = self.busy.try_lock(name) else { return Ok(Next::Retry) };
        let (condition, next) = self.join(&tenant, name).await.unwrap_or_else(|error| {
            (
                Condition::new(JOINED, false, "JoinFailed", format!("cannot join as {name}: {error:#}")),
                Next::After(RETRY),
            )
        });
        if !condition.is_true() && next != Next::Done {
            self.recorder.warn(tenant.subject(), "NotJoined", &condition.message);
        }
        self.report(key, Some(condition)).await?;
        Ok(next)
    }

    async fn report(&self, key: &Key, joined: Option<Condition>) -> anyhow::Result<()> {
        let Some(tenant) = self.tenants.get(key).filter(|tenant| !tenant.is_terminating()) else { return Ok(()) };
        let mut conditions = tenant.status.conditions.clone();
        match joined {
            Some(joined) => drop(condition::set(&mut conditions, joined, Timestamp::now().into())),
            None => conditions.retain(|it| it.type_ != JOINED),
        }
        if conditions != tenant.status.conditions {
            let version = &tenant.metadata.resource_version;
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
            self.tenants
                .put(&self.host.patch::<Box<RawValue>>(&TENANTS.status_path(key), Patch::Merge, &patch).await?)?;
        }
        Ok(())
    }
}
