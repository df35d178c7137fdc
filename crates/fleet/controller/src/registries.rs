//! Keeps the condition `Ready` of each ResourceRegistry. A search itself needs no controller.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use navarch_api::cluster::Cluster;
use navarch_api::condition;
use navarch_api::search::{REGISTRY, Registry};
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Queue, Scope, drive, together};
use serde_json::value::RawValue;

use crate::scoped::typed;
use crate::time::now;

/// In a large fleet some Cluster changes at every moment.
const GATHER: Duration = Duration::from_secs(1);

pub async fn run(client: &Client, clusters: &Arc<Cache<Cluster>>, health: &Health) -> Infallible {
    let registries = Arc::new(typed(&REGISTRY, |it: &mut Registry| &mut it.metadata));
    let queue = Arc::<Queue<Key>>::default();
    let changed = queue.clone();
    registries.subscribe(move |key, _, _| changed.add(key.clone()));
    let (all, changed) = (registries.clone(), queue.clone());
    clusters.subscribe(move |_, _, _| all.values().iter().for_each(|it| changed.add_after(it.key(), GATHER)));

    let scope = Scope::all();
    let one = |key| reconcile(client.clone(), registries.clone(), clusters.clone(), key);
    let controller = drive(Controller::named("registry"), health, &queue, 1, one);
    together(vec![registries.run(client, &scope).boxed(), controller.boxed()]).await
}

async fn reconcile(
    client: Client,
    registries: Arc<Cache<Registry>>,
    clusters: Arc<Cache<Cluster>>,
    key: Key,
) -> anyhow::Result<Next> {
    let Some(mut registry) = registries.get(&key).map(Arc::unwrap_or_clone) else { return Ok(Next::Done) };
    let ready = navarch_planner::search::readiness(&registry, clusters.values().iter().map(Arc::as_ref));
    if condition::set(&mut registry.status.conditions, ready, now()) {
        let stored = client.replace::<Box<RawValue>>(&registries.resource().status_path(&key), &registry).await;
        registries.put(&stored.context("cannot write the ResourceRegistry's status")?)?;
    }
    Ok(Next::Done)
}
