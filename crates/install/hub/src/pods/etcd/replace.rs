//! Replaces etcd members that have lost their data. It runs beside the certificate rotator, and deletes neither pods
//! nor volumes.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::join_all;
use navarch_controlplane::pods::{EtcdCluster, Gate, Seat};
use navarch_etcd::{Etcd, Tls};
use navarch_runtime::{Client, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::json;

use super::plan::{Health, Step, plan};
use super::{Etcds, client};
use crate::pods::{Names, host, stored};

const RECHECK: Duration = Duration::from_secs(10);
const SOON: Duration = Duration::from_secs(2);

pub async fn replace_etcd_members(host: &Client, names: &Names) -> Infallible {
    let mut reported = Vec::new();
    loop {
        let outcomes = pass(host, names).await.unwrap_or_else(|error| vec![Err(error)]);
        let is_settled = outcomes.iter().all(|outcome| matches!(outcome, Ok(Step::Done)));
        let problems = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
        for problem in problems.iter().filter(|problem| !reported.contains(*problem)) {
            tracing::warn!("{problem}");
        }
        reported = problems;
        tokio::time::sleep(if is_settled { RECHECK } else { SOON }).await;
    }
}

/// Takes one step for each etcd.
async fn pass(host: &Client, names: &Names) -> anyhow::Result<Vec<anyhow::Result<Step>>> {
    let Some(hub) = stored(host, names).await? else { return Ok(Vec::new()) };
    let (etcds, mut outcomes) = (Etcds::of(&hub), Vec::new());
    for (cluster, gate) in etcds.gated() {
        let outcome = step(host, names, &cluster, &gate).await;
        outcomes.push(outcome.with_context(|| format!("the members of {} are not settled", names.key(&cluster.name))));
    }
    Ok(outcomes)
}

async fn step(host: &Client, names: &Names, cluster: &EtcdCluster<'_>, gate: &str) -> anyhow::Result<Step> {
    let key = names.key(gate);
    let config_map = host::get(host, &Resource::CONFIG_MAPS, &key).await?;
    let config_map = config_map
        .with_context(|| format!("ConfigMap {key} is missing; run `navarch init -n {}` again", key.namespace))?;
    let (gate, seats, mut stopped) = (Gate::read(&config_map), cluster.seats(), Vec::new());
    for seat in &seats {
        let pod = host::get(host, &Resource::PODS, &names.key(&seat.name)).await?.unwrap_or_default();
        if Gate::has_stopped(&pod["status"]["containerStatuses"][0]) {
            stopped.push(seat.name.clone());
        }
    }
    if gate == Gate::Closed && stopped.is_empty() {
        return Ok(Step::Done);
    }

    let tls = client::credentials(host, names, cluster).await?;
    let answers = join_all(seats.iter().map(|seat| async { anyhow::Ok(connect(seat, &tls)?.members().await?) })).await;
    let mut observed = Vec::new();
    for (seat, answer) in seats.into_iter().zip(answers) {
        let health = match answer {
            Ok(members) => Health::Serving(members),
            Err(_) if stopped.contains(&seat.name) => Health::Empty,
            Err(error) => Health::Unknown(error.to_string()),
        };
        observed.push((seat, health));
    }
    let serving = || {
        let found = observed.iter().find(|(_, health)| matches!(health, Health::Serving(_)));
        connect(&found.context("no member serves")?.0, &tls)
    };

    let step = plan(&observed, &gate);
    match &step {
        Step::Done => {}
        Step::Wait(cause) => bail!("{cause}"),
        Step::SetGate(gate) => {
            let version = &config_map["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "data": gate.data()});
            let patched = host.patch::<IgnoredAny>(&Resource::CONFIG_MAPS.path(&key), Patch::Merge, &patch).await;
            patched.with_context(|| format!("cannot write ConfigMap {key}"))?;
        }
        Step::Remove { name, id } => {
            serving()?.remove_member(*id).await.with_context(|| format!("cannot remove {name}"))?;
            tracing::info!(member = name, "removed an etcd member that has lost its data");
        }
        Step::Add { name, peer_url } => {
            serving()?.add_member(peer_url).await.with_context(|| format!("cannot add {name}"))?;
            tracing::info!(member = name, "added a new etcd member in its place");
        }
    }
    Ok(step)
}

/// A client of that member alone.
fn connect(seat: &Seat, tls: &Tls) -> anyhow::Result<Etcd> {
    Ok(Etcd::new(&[seat.endpoint.parse()?], tls, &navarch_etcd::direct())?)
}
