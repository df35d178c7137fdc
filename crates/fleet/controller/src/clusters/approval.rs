//! Answers agents' certificate requests.
//!
//! A first request is approved only once its Cluster exists, and that Cluster names the request's key. Creating it
//! decides any race for a name, and a request that is repeated with the same key finds it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_membership::pull::Identity;
use navarch_membership::pull::bootstrap::APPROVAL_SUBRESOURCE;
use navarch_membership::pull::csr::{AgentCsr, Denial};
use navarch_membership::pull::request::CSRS;
use navarch_runtime::{Cache, Controller, Key, Next, Patch, Queue, Scope, drive};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::resources::CLUSTERS;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

type Verdict = Result<(), Denial>;

pub async fn run(hub: &Arc<Hub>) -> Infallible {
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
        never = requests.run(&hub.client, &all) => never,
        // One worker, so that one cluster cannot register under two names at once.
        never = drive(controller, &hub.metrics.health, &queue, 1, |key| answer(hub.clone(), key)) => never,
    }
}

async fn answer(hub: Arc<Hub>, key: Key) -> anyhow::Result<Next> {
    let request: Value = hub.client.get(&CSRS, &key).await?.unwrap_or_default();
    let verdict = match AgentCsr::read(&request) {
        None => return Ok(Next::Done),
        Some(Err(denial)) => Err(denial),
        Some(Ok(AgentCsr::Renew(agent))) => renew(&hub, agent).await?,
        Some(Ok(AgentCsr::Register(cluster))) => register(&hub, &cluster, &request["spec"]).await?,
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
    hub.client.patch::<Value>(&path, Patch::Merge, &patch).await.context("cannot answer the request")?;
    tracing::info!(request = ?key.name, by = %request["spec"]["username"], "{type_}: {message}");
    Ok(Next::Done)
}

async fn renew(hub: &Hub, agent: Identity) -> anyhow::Result<Verdict> {
    let current = stored(hub, &agent.cluster).await?.and_then(|cluster| Identity::of(&cluster));
    Ok(if current.as_ref() == Some(&agent) { Ok(()) } else { Err(Denial::Ended(agent.cluster)) })
}

async fn register(hub: &Hub, wanted: &Cluster, asker: &Value) -> anyhow::Result<Verdict> {
    if !may_register(hub, asker).await? {
        return Ok(Err(Denial::NotAllowed(asker["username"].to_string())));
    }
    let name = wanted.name().to_owned();
    let twin = hub.clusters.values().into_iter().find(|cluster| cluster.spec.id == wanted.spec.id);
    Ok(match (stored(hub, &name).await?, twin) {
        (Some(existing), _) if existing.is_terminating() => Err(Denial::Leaving(name)),
        (Some(existing), _) if Identity::of(&existing) == Identity::of(wanted) => Ok(()),
        (_, Some(twin)) => Err(Denial::AlreadyMember(twin.name().to_owned())),
        (Some(_), None) => Err(Denial::NameTaken(name)),
        (None, None) => {
            let created = hub.client.create::<Box<RawValue>>(&CLUSTERS, "", wanted).await;
            hub.clusters.put(&created.context("cannot create the Cluster")?)?;
            Ok(())
        }
    })
}

/// From the API server, since a cache may still hold a Cluster that has gone.
async fn stored(hub: &Hub, name: &str) -> anyhow::Result<Option<Arc<Cluster>>> {
    let cluster = hub.client.get::<Box<RawValue>>(&CLUSTERS, &Key::cluster(name)).await?;
    Ok(cluster.map(|cluster| hub.clusters.put(&cluster)).transpose()?)
}

/// `asker` is the request's spec, in which the API server has recorded who made it.
async fn may_register(hub: &Hub, asker: &Value) -> anyhow::Result<bool> {
    let action = json!({
        "verb": "create",
        "group": CSRS.group,
        "resource": CSRS.plural,
        "subresource": APPROVAL_SUBRESOURCE,
    });
    let review = json!({"spec": {
        "user": asker["username"],
        "uid": asker["uid"],
        "groups": asker["groups"],
        "extra": asker["extra"],
        "resourceAttributes": action,
    }});
    let answer: Value = hub.client.post(ACCESS_REVIEWS, &review).await.context("cannot check the asker's rights")?;
    Ok(answer["status"]["allowed"] == true)
}
