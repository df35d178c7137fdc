//! Answers agents' certificate requests.
//!
//! A first request is approved only once its Cluster exists, and that Cluster names the request's key. Creating it
//! decides any race for a name, and a request that is repeated with the same key finds it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::keys::namespace;
use navarch_membership::pull::bootstrap::APPROVAL_SUBRESOURCE;
use navarch_membership::pull::csr::{self, AgentCsr, Denial, Registration};
use navarch_membership::pull::request::CSRS;
use navarch_membership::pull::{Identity, rights, token};
use navarch_runtime::{
    Action, Cache, Client, Controller, Health, Key, Next, Patch, Precondition, Queue, Resource, Scope, User, drive,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::resources::CLUSTERS;

type Verdict = Result<(), Denial>;

struct Approver {
    client: Client,
    clusters: Arc<Cache<Cluster>>,
}

pub async fn run(client: &Client, clusters: &Arc<Cache<Cluster>>, health: &Health) -> Infallible {
    let approver = Arc::new(Approver { client: client.clone(), clusters: clusters.clone() });
    let is_open = |json: &str| Ok(AgentCsr::read(&serde_json::from_str(json)?).is_some());
    let (requests, queue) = (Cache::decoding(CSRS, is_open), Arc::<Queue<Key>>::default());
    let open = queue.clone();
    requests.subscribe(move |key, _, new| {
        if new.is_some_and(|is_open| **is_open) {
            open.add(key.clone());
        }
    });
    let (all, controller) = (Scope::all(), Controller::named("approval"));
    tokio::select! {
        never = requests.run(&approver.client, &all) => never,
        // One worker, so that one cluster cannot register under two names at once.
        never = drive(controller, health, &queue, 1, |key| answer(approver.clone(), key)) => never,
    }
}

async fn answer(approver: Arc<Approver>, key: Key) -> anyhow::Result<Next> {
    let request: Value = approver.client.get(&CSRS, &key).await?.unwrap_or_default();
    let verdict = match AgentCsr::read(&request) {
        None => return Ok(Next::Done),
        Some(Err(denial)) => Err(denial),
        Some(Ok(AgentCsr::Renew(agent))) => renew(&approver, agent).await?,
        Some(Ok(AgentCsr::RenewKarmadas(cluster))) => renew_karmadas(&approver, cluster).await?,
        Some(Ok(AgentCsr::Register(cluster))) => register(&approver, &cluster, &request).await?,
    };
    let (type_, reason, message) = match verdict {
        Ok(()) => ("Approved", "AutoApproved", "it is for the agent of its Cluster".to_owned()),
        Err(denial) => ("Denied", "AutoDenied", denial.to_string()),
    };
    let condition = json!({"type": type_, "status": "True", "reason": reason, "message": message});
    let patch = json!({
        "metadata": {"resourceVersion": request["metadata"]["resourceVersion"]},
        "status": {"conditions": [condition]},
    });
    let path = format!("{}/approval", CSRS.path(&key));
    approver.client.patch::<Value>(&path, Patch::Merge, &patch).await.context("cannot answer the request")?;
    tracing::info!(request = ?key.name, by = %request["spec"]["username"], "{type_}: {message}");
    Ok(Next::Done)
}

async fn renew(approver: &Approver, agent: Identity) -> anyhow::Result<Verdict> {
    let current = stored(approver, &agent.cluster).await?.and_then(|cluster| Identity::of(&cluster));
    Ok(if current.as_ref() == Some(&agent) { Ok(()) } else { Err(Denial::Ended(agent.cluster)) })
}

async fn renew_karmadas(approver: &Approver, name: String) -> anyhow::Result<Verdict> {
    let is_current = stored(approver, &name).await?.is_some_and(|cluster| csr::has_karmadas_agent(&cluster));
    Ok(if is_current { Ok(()) } else { Err(Denial::Ended(name)) })
}

async fn register(approver: &Approver, wanted: &Cluster, request: &Value) -> anyhow::Result<Verdict> {
    let asker = &request["spec"];
    if !may_register(approver, asker).await? {
        return Ok(Err(Denial::NotAllowed(asker["username"].to_string())));
    }
    let twin = approver.clusters.values().into_iter().find(|cluster| cluster.spec.id == wanted.spec.id);
    let existing = stored(approver, wanted.name()).await?;
    let registration = match Registration::decide(wanted, existing.as_deref(), twin.as_deref(), asker) {
        Ok(Registration::Repeat) => return Ok(Ok(())),
        Ok(registration) => registration,
        Err(denial) => return Ok(Err(denial)),
    };
    if let Err(denial) = token::spend(&approver.client, request, wanted.name()).await? {
        return Ok(Err(denial));
    }
    match (registration, existing) {
        (Registration::Replace, Some(existing)) => replace_agent(approver, &existing, wanted).await?,
        _ => {
            let created = approver.client.create::<Box<RawValue>>(&CLUSTERS, "", wanted).await;
            approver.clusters.put(&created.context("cannot create the Cluster")?)?;
        }
    }
    Ok(Ok(()))
}

/// The Cluster's link then binds the agent's roles to the new registration, which takes them from the old agent.
async fn replace_agent(approver: &Approver, existing: &Cluster, wanted: &Cluster) -> anyhow::Result<()> {
    // Karmada's other roles have the names of ours, and are overwritten.
    let karmadas = Key::new(namespace::CLUSTER, format!("{}-secret", rights::role_name(existing.name())));
    for resource in [Resource::ROLE_BINDINGS, Resource::ROLES] {
        let deleted = approver.client.delete(&resource, &karmadas, Precondition::None).await;
        deleted.with_context(|| format!("cannot delete {} {karmadas}", resource.kind))?;
    }
    let patch = json!({
        "metadata": {"resourceVersion": existing.metadata.resource_version, "annotations": wanted.metadata.annotations},
        "spec": {"id": wanted.spec.id},
    });
    let path = CLUSTERS.path(&Key::cluster(existing.name()));
    let patched = approver.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
    approver.clusters.put(&patched.context("cannot give the Cluster its new registration")?)?;
    Ok(())
}

/// From the API server, since a cache may still hold a Cluster that has gone.
async fn stored(approver: &Approver, name: &str) -> anyhow::Result<Option<Arc<Cluster>>> {
    let cluster = approver.client.get::<Box<RawValue>>(&CLUSTERS, &Key::cluster(name)).await?;
    Ok(cluster.map(|cluster| approver.clusters.put(&cluster)).transpose()?)
}

/// `asker` is the request's spec, in which the API server has recorded who made it.
async fn may_register(approver: &Approver, asker: &Value) -> anyhow::Result<bool> {
    let (group, resource) = (&*CSRS.group, &*CSRS.plural);
    let action = Action { verb: "create", group, resource, subresource: APPROVAL_SUBRESOURCE, namespace: "" };
    approver.client.allows(&User::deserialize(asker)?, action).await.context("cannot check the asker's rights")
}
