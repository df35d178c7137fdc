//! Puts a new agent in the place of a cluster's present one, Karmada's or navarch's, while the cluster stays a member.
//!
//! The hub's administrator consents by making a token for that one cluster. The hub then gives the Cluster the new
//! registration, which moves the agent's rights to it. No Work is deleted, so nothing that was delivered is.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::cluster::ClusterSyncMode;
use navarch_api::keys::condition::APPLIED;
use navarch_api::work::Work;
use navarch_api::{kinds, names};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Precondition, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{deployment, rights};
use crate::objects::resource;
use crate::{InvalidRequest, join};

const WORKS: Resource = resource(&kinds::WORK);

/// The group of the tokens that may replace the agent of `cluster`.
pub fn token_group(cluster: &str) -> String {
    format!("system:bootstrappers:navarch:replace-agent:{cluster}")
}

/// Keeps a mistyped name from making a token that would register the cluster a second time.
pub async fn ensure_pull_member(hub: &Client, name: &str) -> anyhow::Result<()> {
    let clusters = join::list(hub).await?;
    if !clusters.iter().any(|cluster| cluster.name() == name && cluster.spec.sync_mode == ClusterSyncMode::Pull) {
        bail!(InvalidRequest(format!("the hub has no Pull cluster {name}; `kubectl get clusters` lists them")));
    }
    Ok(())
}

/// Deletes the Deployment of the present agent, and waits for its pods, so that two agents never write at once.
pub(super) async fn stop_agent(member: &Client, namespace: &str, limit: Duration) -> anyhow::Result<()> {
    let key = Key::new(namespace, deployment::NAME);
    let deleted = member.delete(&Resource::DEPLOYMENTS, &key, Precondition::None).await;
    deleted.with_context(|| format!("cannot delete Deployment {key}"))?;
    let pods = Scope::namespace(namespace).labels(format!("app={}", deployment::NAME));
    let stopped = || async {
        Ok(match member.list::<Value>(&Resource::PODS, &pods).await?.first() {
            Some(pod) => Progress::Waiting(format!("its pod {} is still there", Key::of(pod))),
            None => Progress::Done(()),
        })
    };
    wait::until(limit, stopped).await.context("the old agent has not stopped (run this again once it has)")
}

/// Lets the new agent go on from where Karmada's stopped. `hub` acts as the new agent, which has not started yet.
/// `was_ready` is whether the old one was at work until now.
pub(super) async fn take_over(hub: &Client, cluster: &str, was_ready: bool, limit: Duration) -> anyhow::Result<()> {
    let done = || async {
        let written = async {
            for mut work in hub.list::<Work>(&WORKS, &Scope::namespace(names::execution_namespace(cluster))).await? {
                if date_report(&mut work, was_ready) {
                    hub.replace::<IgnoredAny>(&WORKS.status_path(&work.key()), &work).await?;
                }
            }
            free_lease(hub, cluster).await
        };
        match written.await {
            Ok(()) => Ok(Progress::Done(())),
            // The hub grants its rights one after another, and may delete a Work meanwhile.
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Progress::Waiting(error.to_string())),
            Err(error) => Err(error),
        }
    };
    wait::until(limit, done).await.context("cannot take over the old agent's Works (run this again to finish)")
}

/// Karmada's agent holds the Lease under the cluster's name, for so long that the hub would take it for silent.
async fn free_lease(hub: &Client, cluster: &str) -> Result<(), navarch_runtime::Error> {
    let path = Resource::LEASES.path(&rights::lease(cluster));
    let mut lease: Value = hub.read(&path).await?;
    if lease["spec"]["holderIdentity"] == cluster {
        lease["spec"]["holderIdentity"] = Value::Null;
        hub.replace::<IgnoredAny>(&path, &lease).await?;
    }
    Ok(())
}

/// Says which generation Karmada's `Applied` is about, so that a copy which is as it should be is not written. A
/// cluster that is down may have missed the last one, and of a suspended Work nothing can be said. Returns whether
/// `work` has changed.
pub fn date_report(work: &mut Work, is_ready: bool) -> bool {
    let Some(latest) = work.metadata.generation else { return false };
    let mut conditions = work.status.conditions.iter_mut();
    match conditions.find(|it| it.type_ == APPLIED && it.is_true() && it.observed_generation.is_none()) {
        Some(applied) if !work.spec.suspend_dispatching => {
            applied.observed_generation = Some(if is_ready { latest } else { (latest - 1).max(1) });
            true
        }
        _ => false,
    }
}
