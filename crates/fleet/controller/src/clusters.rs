//! The life of a Cluster on the hub: its finalizer, its execution namespace, and the link to its member.

mod capacity;
mod credentials;
mod entry;
mod link;
mod monitor;
mod pull;
mod readiness;
mod tokens;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::{finalizer, label};
use navarch_api::names;
use navarch_membership::pull::rights;
use navarch_planner::{StoredNamespace, TrackedWork, plan_cluster_removal};
use navarch_runtime::{Cache, Key, Next, Precondition, Resource, finalizers};
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

pub use self::credentials::Credentials;
pub use self::entry::Entry;
use self::link::Address;
pub use self::link::Linker;
pub use self::monitor::Monitor;
pub use self::pull::AGENT_LEASE;
pub use self::readiness::Probing;
use crate::executor::Executor;
use crate::unified_auth::RoleBinding;

const ABANDON_CONCURRENCY: usize = 8;

pub struct Clusters {
    executor: Arc<Executor>,
    linker: Arc<Linker>,
    namespaces: Arc<Cache<StoredNamespace>>,
    role_bindings: Arc<Cache<RoleBinding>>,
    links: Mutex<HashMap<String, Link>>,
}

struct Link {
    address: Address,
    /// Held by the link that runs. An aborted task goes on until its next `.await`, and in that time it could put its
    /// own member in the place of its successor's, which would then hear of no Work.
    turn: Arc<tokio::sync::Mutex<()>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Clusters {
    pub fn new(
        executor: Arc<Executor>,
        linker: Linker,
        namespaces: Arc<Cache<StoredNamespace>>,
        role_bindings: Arc<Cache<RoleBinding>>,
    ) -> Arc<Self> {
        Arc::new(Self { executor, linker: Arc::new(linker), namespaces, role_bindings, links: Mutex::default() })
    }

    pub async fn watch(&self) -> Infallible {
        self.linker.watch().await
    }

    pub async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Linker { client, index, clusters, members, events, metrics, .. } = &*self.linker;
        let cluster = clusters.get(&Key::cluster(&name));
        metrics.cluster_ready(&name, cluster.as_ref().map(|cluster| cluster.is_ready()));
        let Some(cluster) = cluster else {
            self.links.lock().remove(&name);
            members.remove(&name);
            self.revoke_agent(&name).await?;
            return Ok(Next::Done);
        };
        metrics.held_removals(&name, index.read().held_in(&name).len());
        if cluster.is_terminating() {
            self.link(&cluster);
            self.leave(&cluster).await?;
            return Ok(Next::Done);
        }
        let held = finalizers::hold(client, clusters, &cluster.metadata, finalizer::CLUSTER, None).await;
        held.context("cannot add the Cluster's finalizer")?;
        if let Err(error) = self.create_execution_namespace(&name).await {
            events.warn(cluster.public_subject(), "CreateExecutionSpaceFailed", format!("{error:#}"));
            return Err(error);
        }
        self.link(&cluster);
        match cluster.spec.sync_mode {
            ClusterSyncMode::Push => self.revoke_agent(&name).await?,
            ClusterSyncMode::Pull => pull::follow_readiness(&self.linker.entry(&name)).await?,
        }
        Ok(Next::Done)
    }

    /// Starts the link, or starts it afresh if the way to reach the member has changed.
    fn link(&self, cluster: &Cluster) {
        let (address, mut links) = (Address::of(cluster), self.links.lock());
        let current = links.get(cluster.name());
        if current.is_some_and(|link| link.address == address) {
            return;
        }
        let turn = current.map(|link| link.turn.clone()).unwrap_or_default();
        let (waiting, run) = (turn.clone(), self.linker.clone().run(cluster.name().to_owned(), address.clone()));
        let task = tokio::spawn(async move {
            let _turn = waiting.lock().await;
            run.await
        });
        links.insert(cluster.name().to_owned(), Link { address, turn, _task: AbortOnDropHandle::new(task) });
    }

    async fn create_execution_namespace(&self, cluster: &str) -> anyhow::Result<()> {
        let name = names::execution_namespace(cluster);
        if self.namespaces.get(&Key::cluster(&name)).is_none() {
            let namespace = json!({"metadata": {"name": name, "labels": {label::SYSTEM: "true"}}});
            let created = self.linker.client.create::<Box<RawValue>>(&Resource::NAMESPACES, "", &namespace).await;
            self.namespaces.put(&created.with_context(|| format!("cannot create namespace {name}"))?)?;
        }
        Ok(())
    }

    /// Empties and removes the execution namespace, then lets the Cluster go. The end of each step makes it dirty.
    async fn leave(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let Linker { client, index, clusters, members, .. } = &*self.linker;
        let name = cluster.name();
        if let Some(member) = members.get(name) {
            member.set_leaving();
        }
        if index.read().works_in(name).next().is_some() {
            self.executor.run(|index, pass| Ok(plan_cluster_removal(index, name, pass, Timestamp::now()))).await?;
            return if cluster.is_ready() { Ok(()) } else { self.abandon_works(name).await };
        }
        let key = Key::cluster(names::execution_namespace(name));
        if let Some(namespace) = self.namespaces.get(&key) {
            if !namespace.template.terminating {
                let deleted = client.delete(&Resource::NAMESPACES, &key, Precondition::None).await;
                deleted.with_context(|| format!("cannot delete namespace {key}"))?;
            }
            return Ok(());
        }
        self.revoke_agent(name).await?;
        let released = finalizers::release(client, clusters, &cluster.metadata, &[finalizer::CLUSTER]).await;
        released.context("cannot remove the Cluster's finalizer")
    }

    /// Nobody can remove the objects from a member that is down, so they stay there. Upkeep drops its shared Works.
    async fn abandon_works(&self, cluster: &str) -> anyhow::Result<()> {
        let is_own = |work: &&TrackedWork| work.terminating && !work.is_shared();
        let deleted: Vec<_> =
            self.linker.index.read().works_in(cluster).filter(is_own).map(|it| it.work.clone()).collect();
        let removals: Vec<_> = deleted.iter().map(|work| self.executor.works.remove_finalizer(work)).collect();
        stream::iter(removals).buffer_unordered(ABANDON_CONCURRENCY).try_collect().await
    }

    /// Takes away the rights of the agent that a cluster had, if it had one.
    async fn revoke_agent(&self, cluster: &str) -> anyhow::Result<()> {
        if self.role_bindings.get(&Key::cluster(rights::role_name(cluster))).is_some() {
            rights::revoke(&self.linker.client, cluster).await?;
        }
        Ok(())
    }
}
