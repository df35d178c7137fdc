//! The life of a Cluster on the hub: its finalizer, its execution namespace, and the link to its member.

pub mod approval;
mod capacity;
mod entry;
pub mod impersonation;
mod link;
mod monitor;
pub mod profiles;
pub mod pulled;
mod readiness;
mod tokens;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::{finalizer, label};
use navarch_api::names;
use navarch_runtime::{Key, Next, Precondition, Resource};
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

pub use self::entry::Entry;
use self::link::Address;
pub use self::monitor::{CAPACITY_INTERVAL, Monitor};
pub use self::readiness::Probing;
use crate::hub::Hub;
use crate::resources;
use crate::templates::{GroupKind, TemplateKey};
use crate::works::StoredWork;
use navarch_runtime::finalizers;

/// How often a Cluster that is being deleted is looked at.
const LEAVE_POLL: Duration = Duration::from_millis(500);
const LEAVE_CONCURRENCY: usize = 8;

pub struct Clusters {
    hub: Arc<Hub>,
    links: Mutex<HashMap<String, (Address, AbortOnDropHandle<Infallible>)>>,
}

impl Clusters {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub, links: Mutex::default() })
    }

    pub async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let hub = &self.hub;
        let cluster = hub.cluster(&name);
        hub.metrics.cluster_ready(&name, cluster.as_ref().map(|cluster| cluster.is_ready()));
        let Some(cluster) = cluster else {
            self.links.lock().remove(&name);
            pulled::revoke(hub, &name).await?;
            return Ok(Next::Done);
        };
        if cluster.is_terminating() {
            self.link(&cluster);
            return leave(hub, &cluster).await;
        }
        let held = finalizers::hold(&hub.client, &hub.clusters, &cluster.metadata, finalizer::CLUSTER, None).await;
        held.context("cannot add the Cluster's finalizer")?;
        if let Err(error) = create_execution_namespace(hub, &name).await {
            hub.events.warn(subject(&cluster), "CreateExecutionSpaceFailed", format!("{error:#}"));
            return Err(error);
        }
        self.link(&cluster);
        match cluster.spec.sync_mode {
            ClusterSyncMode::Push => pulled::revoke(hub, &name).await?,
            ClusterSyncMode::Pull => pulled::follow_readiness(hub, &name).await?,
        }
        Ok(Next::Done)
    }

    /// Starts the link, or starts it afresh if the way to reach the member has changed.
    fn link(&self, cluster: &Cluster) {
        let (address, mut links) = (Address::of(cluster), self.links.lock());
        if links.get(cluster.name()).is_none_or(|(linked, _)| *linked != address) {
            let task = tokio::spawn(link::run(self.hub.clone(), cluster.name().to_owned(), address.clone()));
            links.insert(cluster.name().to_owned(), (address, AbortOnDropHandle::new(task)));
        }
    }
}

pub fn subject(cluster: &Cluster) -> navarch_runtime::Subject {
    let resource = resources::of(&navarch_api::kinds::PUBLIC_CLUSTER);
    crate::subject(&resource, &Key::cluster(cluster.name()), cluster.metadata.uid.as_deref().unwrap_or_default())
}

async fn create_execution_namespace(hub: &Hub, cluster: &str) -> anyhow::Result<()> {
    let name = names::execution_namespace(cluster);
    if hub.namespaces.get(&Key::cluster(&name)).is_none() {
        let namespace = json!({"metadata": {"name": name, "labels": {label::SYSTEM: "true"}}});
        let created = hub.client.create::<Box<RawValue>>(&Resource::NAMESPACES, "", &namespace).await;
        hub.namespaces.put(&created.with_context(|| format!("cannot create namespace {name}"))?)?;
    }
    Ok(())
}

/// Empties and removes the execution namespace, then lets the Cluster go.
async fn leave(hub: &Arc<Hub>, cluster: &Cluster) -> anyhow::Result<Next> {
    if let Some(member) = hub.member(cluster.name()) {
        member.set_leaving();
    }
    let works = hub.works.in_cluster(cluster.name());
    if !works.is_empty() {
        spare_namespaces_of_preserved(hub, &works).await?;
        let removals: Vec<_> = works.iter().map(|work| remove_work(hub, cluster, work)).collect();
        stream::iter(removals).buffer_unordered(LEAVE_CONCURRENCY).try_collect::<()>().await?;
        return Ok(Next::After(LEAVE_POLL));
    }
    let key = Key::cluster(names::execution_namespace(cluster.name()));
    if let Some(namespace) = hub.namespaces.get(&key) {
        if !namespace.template.terminating {
            let deleted = hub.client.delete(&Resource::NAMESPACES, &key, Precondition::None).await;
            deleted.with_context(|| format!("cannot delete namespace {key}"))?;
        }
        return Ok(Next::After(LEAVE_POLL));
    }
    pulled::revoke(hub, cluster.name()).await?;
    let released = finalizers::release(&hub.client, &hub.clusters, &cluster.metadata, &[finalizer::CLUSTER]).await;
    released.context("cannot remove the Cluster's finalizer")?;
    Ok(Next::Done)
}

async fn remove_work(hub: &Hub, cluster: &Cluster, work: &StoredWork) -> anyhow::Result<()> {
    match (work.terminating, cluster.is_ready()) {
        (false, _) => hub.works.delete(work).await,
        // Nobody can remove the objects from a member that is down, so they are abandoned there.
        (true, false) => hub.works.release(&work.without_spec()).await,
        (true, true) => Ok(()),
    }
}

/// Deleting a namespace in the member would take with it the objects that a policy asked to preserve.
async fn spare_namespaces_of_preserved(hub: &Hub, works: &[Arc<StoredWork>]) -> anyhow::Result<()> {
    let preserved = works.iter().filter(|work| work.preserves);
    let needed: BTreeSet<_> = preserved.filter_map(|work| Some(&work.object.as_ref()?.key.namespace)).collect();
    let is_needed = |object: &TemplateKey| object.kind == GroupKind::namespace() && needed.contains(&object.key.name);
    for work in works.iter().filter(|work| work.object.as_ref().is_some_and(is_needed)) {
        hub.works.set_terms(work, |spec| spec.preserve_resources_on_deletion = true).await?;
    }
    Ok(())
}
