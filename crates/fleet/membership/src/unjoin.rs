//! Removes a Push cluster from a hub.
//!
//! The hub's accounts in the member go last, because the hub needs them to take back what it delivered.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::{kinds, names};
use navarch_runtime::{Client, Error, Key, Patch, Precondition, Resource, Scope};
use serde_json::{Value, json};

use crate::join::{self, CLUSTERS};
use crate::member::Member;
use crate::{join_secret, objects};
use navarch_runtime::wait::{self, Progress, WaitError};

const WORKS: Resource = objects::resource(&kinds::WORK);

#[derive(Clone, Debug)]
pub struct UnjoinOptions {
    pub name: String,
    /// Holds the hub's accounts in the member.
    pub namespace: String,
    /// How long the hub has to take back what it delivered.
    pub wait: Duration,
    /// After that time, abandon whatever is left in the member.
    pub force: bool,
    /// Check everything, and write nothing.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unjoined {
    Removed,
    /// Removed, but objects that the hub delivered may remain in the member.
    Forced,
    NotAMember,
}

/// Without `member`, the hub's accounts stay in the cluster.
pub async fn unjoin(hub: &Client, member: Option<&Member>, options: &UnjoinOptions) -> anyhow::Result<Unjoined> {
    let UnjoinOptions { name, namespace, .. } = options;
    join::check_names(name, namespace)?;
    let cluster = join::list(hub).await?.into_iter().find(|cluster| cluster.name() == name);
    if let Some(member) = member {
        // The hub keeps every member's credentials in a namespace of the name that is cleared away below.
        join::ensure_not_hub(hub, &member.id().await?).await?;
    }
    let mut outcome = Unjoined::NotAMember;
    if let Some(cluster) = &cluster {
        check(cluster, member).await?;
        join_secret::ensure_not_asked_for(hub, cluster).await?;
        outcome = if options.dry_run { Unjoined::Removed } else { remove(hub, cluster, options).await? };
    }
    if !options.dry_run
        && let Some(member) = member
    {
        member
            .revoke_hub_access(name, namespace)
            .await
            .context("the hub no longer has the cluster, but its accounts remain there")?;
    }
    Ok(outcome)
}

async fn check(cluster: &Cluster, member: Option<&Member>) -> anyhow::Result<()> {
    let name = cluster.name();
    if cluster.spec.sync_mode == ClusterSyncMode::Pull {
        bail!("{name} is a member in Pull mode; remove it with `navarch unregister {name}`");
    }
    ensure_same(cluster, member).await
}

pub(crate) async fn ensure_same(cluster: &Cluster, member: Option<&Member>) -> anyhow::Result<()> {
    let name = cluster.name();
    if let Some(member) = member
        && !cluster.spec.id.is_empty()
        && member.id().await? != cluster.spec.id
    {
        bail!("the cluster at {} is not {name}; check --cluster-kubeconfig and --cluster-context", member.endpoint());
    }
    Ok(())
}

pub(crate) async fn remove(hub: &Client, cluster: &Cluster, options: &UnjoinOptions) -> anyhow::Result<Unjoined> {
    let key = Key::cluster(cluster.name());
    let only_if = cluster.metadata.uid.as_deref().map_or(Precondition::None, Precondition::Uid);
    hub.delete(&CLUSTERS, &key, only_if).await.context("cannot delete the Cluster")?;
    let gone = || async {
        Ok(match hub.get::<Value>(&CLUSTERS, &key).await? {
            Some(live) if live["metadata"]["uid"].as_str() == cluster.metadata.uid.as_deref() => {
                Progress::Waiting("it is still being removed".into())
            }
            _ => Progress::Done(()),
        })
    };
    match wait::until(options.wait, gone).await {
        Ok(()) => Ok(Unjoined::Removed),
        Err(WaitError::TimedOut { .. }) if options.force => {
            abandon(hub, &key).await.context("cannot force the removal")?;
            Ok(Unjoined::Forced)
        }
        Err(error @ WaitError::TimedOut { .. }) => {
            bail!(
                "{error}; `navarch status` says what has yet to move. Run this again to keep waiting, or add --force to abandon the objects in the cluster"
            )
        }
        Err(error) => Err(error.into()),
    }
}

/// The namespace keeps its finalizer: without it, the Works inside would stay in etcd, out of sight.
async fn abandon(hub: &Client, cluster: &Key) -> Result<(), Error> {
    let namespace = names::execution_namespace(&cluster.name);
    objects::delete_own_namespace(hub, &namespace).await?;
    for work in hub.list::<Value>(&WORKS, &Scope::namespace(namespace)).await? {
        let key = Key::of(&work);
        hub.delete(&WORKS, &key, Precondition::None).await?;
        drop_finalizers(hub, &WORKS.path(&key)).await?;
    }
    drop_finalizers(hub, &CLUSTERS.path(cluster)).await
}

async fn drop_finalizers(hub: &Client, path: &str) -> Result<(), Error> {
    match hub.patch::<Value>(path, Patch::Merge, &json!({"metadata": {"finalizers": null}})).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
