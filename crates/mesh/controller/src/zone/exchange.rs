//! The leader's traffic with the hub: its own summaries go out, and the other zones' are copied in.
//!
//! Nothing is copied or dropped until the hub has been listed in full, so a zone that is cut off keeps what it has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::names;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Queue, Scope, drive};
use tokio::time::sleep;

use super::state::Zone;
use crate::global;
use crate::kinds::{Kind, SUMMARIES};
use crate::summary::{self, CLIENTS, REGION, SHARDS, Stored, Summary};

/// A shard's first change goes out at once. Those that follow within this time go together.
const COALESCE: Duration = Duration::from_millis(250);
const CLIENTS_EVERY: Duration = Duration::from_secs(2);
const COPY_WORKERS: usize = 4;

struct Exchange {
    zone: Arc<Zone>,
    own: Client,
    hub: Client,
    zones: Cache<global::Zone>,
    endpoints: Cache<Stored>,
    /// Only this zone's.
    clients: Cache<Stored>,
}

pub async fn run(zone: &Arc<Zone>, own: Client, hub: Client, health: &Health) -> Infallible {
    let (zones, endpoints, clients) = (Cache::new(Kind::Zone.resource()), Cache::new(SUMMARIES), Cache::new(SUMMARIES));
    let exchange = Arc::new(Exchange { zone: zone.clone(), own, hub, zones, endpoints, clients });
    let (shards, copies) = (zone.shard_queue.open(), zone.copy_queue.open());
    exchange.subscribe(&copies);
    let work = async {
        exchange.listed().await;
        (0..SHARDS).for_each(|shard| shards.add(shard));
        zone.summaries.values().iter().for_each(|copy| copies.add(copy.key.name.clone()));
        let (named, all_shards) = (Controller::named, SHARDS as usize);
        tokio::select! {
            never = drive(named("mesh-publish"), health, &shards, all_shards, |it| exchange.clone().publish(it)) => never,
            never = drive(named("mesh-copy"), health, &copies, COPY_WORKERS, |it| exchange.clone().copy(it)) => never,
            never = exchange.publish_clients() => never,
        }
    };
    let scopes = (Scope::all(), summary::without_clients(), Scope::object(&exchange.key_on_hub(CLIENTS)));
    tokio::select! {
        never = exchange.zones.run(&exchange.hub, &scopes.0) => never,
        never = exchange.endpoints.run(&exchange.hub, &scopes.1) => never,
        never = exchange.clients.run(&exchange.hub, &scopes.2) => never,
        never = work => never,
    }
}

impl Exchange {
    fn subscribe(self: &Arc<Self>, copies: &Arc<Queue<String>>) {
        let zone = self.zone.clone();
        self.endpoints.subscribe(move |key, _, _| match names::cluster_of_namespace(&key.namespace) {
            Some(own) if own == zone.name() => {
                shard_named(&key.name).into_iter().for_each(|it| zone.shard_queue.add(it))
            }
            Some(other) => zone.copy_queue.add(format!("{other}.{}", key.name)),
            None => {}
        });
        let (exchange, copies) = (Arc::downgrade(self), copies.clone());
        self.zones.subscribe(move |key, _, _| {
            let Some(exchange) = exchange.upgrade() else { return };
            let all = || exchange.zones.values().iter().map(|zone| zone.name.clone()).collect();
            let others: Vec<_> = if key.name == exchange.zone.name() { all() } else { Vec::new() };
            for zone in others.iter().chain([&key.name]) {
                let names = (0..SHARDS).map(summary::shard_name).chain([REGION.to_owned()]);
                names.for_each(|name| copies.add(format!("{zone}.{name}")));
            }
        });
    }

    async fn listed(&self) {
        if let Err(error) = self.zones.try_synced().await.and(self.endpoints.try_synced().await) {
            tracing::warn!(%error, "cannot list the hub's zones; serving what was last known of them meanwhile");
        }
        tokio::join!(self.zones.synced(), self.endpoints.synced(), self.clients.synced());
        tracing::info!(zones = self.zones.len(), "in touch with the hub");
    }

    fn key_on_hub(&self, name: &str) -> Key {
        Key::new(names::execution_namespace(self.zone.name()), name)
    }

    /// Whether the hub counts this cluster among its zones.
    fn is_a_zone(&self) -> bool {
        self.zones.get(&Key::cluster(self.zone.name())).is_some()
    }

    async fn publish(self: Arc<Self>, shard: u32) -> anyhow::Result<Next> {
        if !self.is_a_zone() {
            return Ok(Next::After(CLIENTS_EVERY));
        }
        let (key, wanted) = (self.key_on_hub(&summary::shard_name(shard)), self.zone.directory.summary(shard));
        if summary::store(&self.hub, &self.endpoints, &key, wanted.as_ref()).await? {
            sleep(COALESCE).await;
        }
        Ok(Next::Done)
    }

    /// This summary is there even when it is empty, and so shows that the zone has connected.
    async fn publish_clients(&self) -> Infallible {
        let mut has_failed = false;
        loop {
            let (replicas, now) = (self.zone.summaries.values(), Timestamp::now());
            let services = replicas.iter().filter(|it| it.is_fresh(now)).flat_map(|it| it.services());
            let wanted = Summary::of_clients(services.map(|service| (service.id(), service.clients)));
            if self.is_a_zone() {
                let stored = summary::store(&self.hub, &self.clients, &self.key_on_hub(CLIENTS), Some(&wanted)).await;
                has_failed = stored
                    .inspect_err(|error| {
                        if !has_failed {
                            tracing::warn!("{error:#}")
                        }
                    })
                    .is_err();
            }
            sleep(CLIENTS_EVERY).await;
        }
    }

    async fn copy(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some((from, part)) = summary::copied_from(&name) else { return Ok(Next::Done) };
        // A cluster that has left the fleet will hear no more of the others, so it forgets them.
        let zone = if self.is_a_zone() { self.zones.get(&Key::cluster(from)) } else { None };
        let wanted = match zone {
            Some(zone) if part == REGION => Some(Summary { region: zone.region.clone(), ..Summary::default() }),
            Some(zone) if zone.is_enabled && from != self.zone.name() && shard_named(part).is_some() => {
                match self.endpoints.get(&Key::new(names::execution_namespace(from), part)) {
                    Some(stored) if stored.summary.is_none() => {
                        tracing::warn!(summary = %stored.key, "cannot read it, and keeping the last copy; upgrade this zone");
                        return Ok(Next::Done);
                    }
                    stored => stored.map(|it| Summary { services: it.services().to_vec(), ..Summary::default() }),
                }
            }
            _ => None,
        };
        summary::store(&self.own, &self.zone.summaries, &Key::new(&self.zone.namespace, &name), wanted.as_ref())
            .await?;
        Ok(Next::Done)
    }
}

fn shard_named(name: &str) -> Option<u32> {
    (0..SHARDS).find(|shard| summary::shard_name(*shard) == name)
}
