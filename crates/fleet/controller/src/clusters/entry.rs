//! One Cluster on the hub, and the writes that keep its status and taints current. None is sent that changes nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::cluster::{Cluster, ClusterStatus};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::{reason, taint};
use navarch_api::taint::{Taint, TaintEffect, follows_readiness};
use navarch_runtime::{Cache, Client, Error, Key, Patch, Recorder};
use serde_json::json;
use serde_json::value::RawValue;

use crate::resources::CLUSTERS;
use crate::time::now;

const RETRY: Duration = Duration::from_secs(2);

pub struct Entry {
    pub name: String,
    pub client: Client,
    pub clusters: Arc<Cache<Cluster>>,
    /// An agent has none, since it may not write a Cluster's Events.
    pub events: Option<Arc<Recorder>>,
}

impl Entry {
    pub fn cluster(&self) -> anyhow::Result<Arc<Cluster>> {
        self.clusters.get(&Key::cluster(&self.name)).context("the Cluster is gone")
    }

    pub async fn set_ready(&self, ready: Condition) -> anyhow::Result<()> {
        self.set_ready_with(ready, |_, _| ()).await
    }

    /// Makes another change of the status in the same write.
    pub async fn set_ready_with(
        &self,
        ready: Condition,
        change: impl FnOnce(&Cluster, &mut ClusterStatus),
    ) -> anyhow::Result<()> {
        let cluster = self.cluster()?;
        if cluster.is_ready() != ready.is_true() {
            tracing::info!(cluster = self.name, ready = ready.is_true(), "{}", ready.message);
            if let Some(events) = self.events.as_ref().filter(|_| !ready.is_true()) {
                events.warn(cluster.public_subject(), reason::CLUSTER_NOT_READY, &ready.message);
            }
        }
        self.update(|cluster, status| {
            change(cluster, status);
            condition::set(&mut status.conditions, ready, now());
        })
        .await
    }

    pub async fn set_taints(&self, ready: Option<&Condition>) -> anyhow::Result<()> {
        let cluster = self.cluster()?;
        let taints = taints(&cluster.spec.taints, ready);
        if taints != cluster.spec.taints {
            let taints = Some(taints).filter(|taints| !taints.is_empty());
            let patch =
                json!({"metadata": {"resourceVersion": cluster.metadata.resource_version}, "spec": {"taints": taints}});
            let path = CLUSTERS.path(&Key::cluster(&self.name));
            let stored = self.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
            self.clusters.put(&stored.context("cannot write the Cluster's taints")?)?;
        }
        Ok(())
    }

    pub async fn update(&self, change: impl FnOnce(&Cluster, &mut ClusterStatus)) -> anyhow::Result<()> {
        let cluster = self.cluster()?;
        let mut status = cluster.status.clone();
        change(&cluster, &mut status);
        if status != cluster.status {
            let updated = Cluster { metadata: cluster.metadata.clone(), spec: cluster.spec.clone(), status };
            let path = CLUSTERS.status_path(&Key::cluster(&self.name));
            let stored = self.client.replace::<Box<RawValue>>(&path, &updated).await;
            self.clusters.put(&stored.context("cannot write the Cluster's status")?)?;
        }
        Ok(())
    }

    /// Logs an error, and returns how soon to try again.
    pub fn complain(&self, error: &anyhow::Error) -> Duration {
        if error.downcast_ref::<Error>().is_some_and(Error::is_conflict) {
            return Duration::from_millis(100);
        }
        tracing::warn!(cluster = self.name, "{error:#}");
        RETRY
    }
}

fn taints(current: &[Taint], ready: Option<&Condition>) -> Vec<Taint> {
    let wanted = match ready.map(|ready| ready.status.as_str()) {
        Some(condition::TRUE) => None,
        Some(condition::UNKNOWN) => Some(taint::UNREACHABLE),
        _ => Some(taint::NOT_READY),
    };
    let is_automatic = |it: &Taint| follows_readiness(&it.key, it.effect);
    let mut taints = current.to_vec();
    taints.retain(|it| !is_automatic(it) || Some(it.key.as_str()) == wanted);
    if let Some(key) = wanted.filter(|_| !taints.iter().any(is_automatic)) {
        taints.push(Taint {
            key: key.into(),
            effect: TaintEffect::NoSchedule,
            time_added: Some(now()),
            ..Taint::default()
        });
    }
    taints
}
