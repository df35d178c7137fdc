//! Removes a Pull cluster from a hub.
//!
//! The agent goes last, because only it can take back what was delivered.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::{keys, validate};
use navarch_runtime::{Client, Key, Resource};
use serde_json::Value;

use super::credential::{self, AgentCredential};
use super::{deployment, register, rights};
use crate::{InvalidRequest, Member, UnjoinOptions, Unjoined, join, unjoin};

const READINESS_POLL: Duration = Duration::from_millis(250);

/// `options.namespace` is the agent's. Without `member`, the agent stays in the cluster, with no rights on the hub.
pub async fn unregister(hub: &Client, member: Option<&Member>, options: &UnjoinOptions) -> anyhow::Result<Unjoined> {
    let UnjoinOptions { name, namespace, .. } = options;
    register::check_namespace(namespace)?;
    if let Some(fault) = validate::cluster_name(name).pop() {
        bail!(InvalidRequest(fault.problem));
    }
    let cluster = join::list(hub).await?.into_iter().find(|cluster| cluster.name() == name);
    let outcome = match (&cluster, member) {
        (Some(cluster), _) => remove(hub, cluster, member, options).await?,
        (None, Some(member)) if !options.force => {
            let checked = ensure_abandoned(member, options).await;
            checked
                .with_context(|| format!("this hub has no {name}, and without --force the cluster's agent stays"))?;
            Unjoined::NotAMember
        }
        (None, _) => Unjoined::NotAMember,
    };
    if !options.dry_run
        && let Some(member) = member
    {
        let deleted = delete_agent(member, namespace).await;
        deleted.context("the hub no longer has the cluster, but its agent remains there")?;
    }
    Ok(outcome)
}

async fn remove(
    hub: &Client,
    cluster: &Cluster,
    member: Option<&Member>,
    options: &UnjoinOptions,
) -> anyhow::Result<Unjoined> {
    let name = cluster.name();
    let is_pull = cluster.spec.sync_mode == ClusterSyncMode::Pull;
    ensure!(is_pull, "{name} is a member in Push mode; remove it with `navarch unjoin {name}`");
    unjoin::ensure_same(cluster, member).await?;
    if options.dry_run {
        return Ok(Unjoined::Removed);
    }
    let mut was_ready = cluster.is_ready();
    let outcome = tokio::select! {
        outcome = unjoin::remove(hub, cluster, options) => outcome?,
        never = watch_readiness(hub, name, &mut was_ready) => match never {},
    };
    match outcome {
        // The hub may be down, and the agent's rights must not wait for it.
        Unjoined::Forced => rights::revoke(hub, name).await.map(|()| Unjoined::Forced),
        // With no agent at work, the hub has let go of the Works without their objects being deleted.
        _ if !was_ready => Ok(Unjoined::Forced),
        outcome => Ok(outcome),
    }
}

/// An agent that has just stopped leaves its Cluster Ready for a while.
async fn watch_readiness(hub: &Client, name: &str, was_ready: &mut bool) -> Infallible {
    loop {
        tokio::time::sleep(READINESS_POLL).await;
        if let Ok(Some(cluster)) = hub.get::<Cluster>(&join::CLUSTERS, &Key::cluster(name)).await {
            *was_ready &= cluster.is_ready();
        }
    }
}

/// Keeps a mistyped name or context from destroying an agent that is in use.
async fn ensure_abandoned(member: &Member, options: &UnjoinOptions) -> anyhow::Result<()> {
    let Some(credential) = AgentCredential::load(&member.client, &options.namespace).await? else { return Ok(()) };
    let (name, server) = (&credential.identity.cluster, &credential.access.server);
    ensure!(*name == options.name, "the cluster is registered as {name}");
    let elsewhere = credential.cluster().await.with_context(|| format!("cannot ask its hub at {server}"))?;
    ensure!(elsewhere.is_none(), "the cluster is registered with the hub at {server}");
    Ok(())
}

async fn delete_agent(member: &Member, namespace: &str) -> anyhow::Result<()> {
    member.delete(&Resource::DEPLOYMENTS, &Key::new(namespace, deployment::NAME)).await?;
    let role = Key::cluster(deployment::NAME);
    let binding = member.client.get::<Value>(&Resource::CLUSTER_ROLE_BINDINGS, &role).await?;
    // Another hub's agent, in another namespace, may be the one that has them.
    if binding.is_some_and(|binding| binding["subjects"][0]["namespace"] == namespace) {
        deployment::grant(namespace).revoke(member).await?;
    }
    member.delete(&Resource::SERVICE_ACCOUNTS, &Key::new(namespace, deployment::ACCOUNT)).await?;
    // The agent has made this account if it had a tunnel.
    let impersonator = Key::new(keys::namespace::CLUSTER, keys::IMPERSONATOR);
    if member.client.get::<Value>(&Resource::SERVICE_ACCOUNTS, &impersonator).await?.is_some() {
        member.release_namespace(deployment::ACCOUNT, &impersonator.namespace).await?;
    }
    for secret in [register::UNFINISHED, credential::SECRET] {
        member.delete(&Resource::SECRETS, &Key::new(namespace, secret)).await?;
    }
    Ok(())
}
