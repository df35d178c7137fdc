//! The leader's traffic with the hub: its own summaries go out, and the other zones' are copied in.
//!
//! Nothing is copied or dropped until the hub has been listed in full, so a zone that is cut off keeps what it has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::names;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Queue, Scope, drive};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::heartbeat::{self, Heartbeats};
use super::issuers::Issuers;
use super::state::Zone;
use crate::global;
use crate::kinds::{Kind, SUMMARIES};
use crate::summary::{self, CLIENTS, GRANTS, HEARTBEAT, REGION, REQUESTS, SHARDS, Silence, Stored, Summary};

/// A shard's first change goes out at once. Those that follow within this time go together.
const COALESCE: Duration = Duration::from_millis(250);
const CLIENTS_EVERY: Duration = Duration::from_secs(2);
const COPY_WORKERS: usize = 4;

struct Exchange {
    zone: Arc<Zone>,
    own: Client,
    hub: Client,
    issuers: Arc<Issuers>,
    zones: Cache<global::Zone>,
    endpoints: Cache<Stored>,
    /// Only this zone's.
    clients: Cache<Stored>,
    heartbeats: Mutex<Heartbeats>,
}

pub async fn run(zone: &Arc<Zone>, own: Client, hub: Client, issuers: Arc<Issuers>, health: &Health) -> Infallible {
    let (zones, endpoints, clients) = (Cache::new(Kind::Zone.resource()), Cache::new(SUMMARIES), Cache::new(SUMMARIES));
    let exchange = Arc::new(Exchange {
        zone: zone.clone(),
        own,
        hub,
        issuers,
        zones,
        endpoints,
        clients,
        heartbeats: Mutex::default(),
    });
    let (shards, copies) = (zone.shard_queue.open(), zone.copy_queue.open());
    let requests = zone.request_queue.open();
    exchange.subscribe(&copies);
    let work = async {
        exchange.listed().await;
        (0..SHARDS).for_each(|shard| shards.add(shard));
        zone.summaries.values().iter().for_each(|copy| copies.add(copy.key.name.clone()));
        requests.add(REQUESTS);
        let (named, all_shards) = (Controller::named, SHARDS as usize);
        tokio::select! {
            never = drive(named("mesh-publish"), health, &shards, all_shards, |it| exchange.clone().publish(it)) => never,
            never = drive(named("mesh-copy"), health, &copies, COPY_WORKERS, |it| exchange.clone().copy(it)) => never,
            never = drive(named("mesh-request"), health, &requests, 1, |_| exchange.clone().request()) => never,
            never = exchange.publish_clients() => never,
            never = exchange.send_heartbeats() => never,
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
        let exchange = Arc::downgrade(self);
        self.endpoints.subscribe(move |key, _, new| {
            if let Some((exchange, from)) = exchange.upgrade().zip(names::cluster_of_namespace(&key.namespace)) {
                exchange.summary_changed(from, &key.name, new.and_then(|it| it.summary.as_ref()));
            }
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

    fn summary_changed(&self, from: &str, name: &str, new: Option<&Summary>) {
        let (zone, heartbeat) = (&self.zone, new.and_then(|summary| summary.renewed));
        let judge = |other: &str| zone.copy_queue.add(format!("{other}.{REGION}"));
        match (from == zone.name(), name) {
            (true, HEARTBEAT) => {
                let Some(heartbeat) = heartbeat else { return };
                let changed = self.heartbeats.lock().record_own(heartbeat);
                changed.iter().for_each(|other| judge(other));
            }
            (false, HEARTBEAT) => {
                self.heartbeats.lock().record(from, heartbeat);
                judge(from);
            }
            (true, GRANTS) => self.issuers.set_granted(new.map(|it| it.grants.clone()).unwrap_or_default()),
            (true, REQUESTS) => zone.request_queue.add(REQUESTS),
            (false, GRANTS | REQUESTS) => {}
            (true, _) => shard_named(name).into_iter().for_each(|shard| zone.shard_queue.add(shard)),
            (false, _) => zone.copy_queue.add(format!("{from}.{name}")),
        }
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

    /// Asks the hub to sign this zone's keys, and tells it how far the last grants have spread.
    async fn request(self: Arc<Self>) -> anyhow::Result<Next> {
        if !self.is_a_zone() {
            return Ok(Next::After(CLIENTS_EVERY));
        }
        let requests = self.issuers.requests().await?;
        let wanted = (!requests.is_empty()).then(|| Summary { requests, ..Summary::default() });
        summary::store(&self.hub, &self.endpoints, &self.key_on_hub(REQUESTS), wanted.as_ref()).await?;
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

    /// The hub's answers are kept out of the cache: a heartbeat counts only once the watch has brought it back.
    async fn send_heartbeats(&self) -> Infallible {
        let mut has_failed = false;
        loop {
            if !self.is_a_zone() {
                sleep(CLIENTS_EVERY).await;
                continue;
            }
            let heartbeat = Summary { renewed: Some(Timestamp::now()), ..Summary::default() };
            let sent = summary::write(&self.hub, &self.key_on_hub(HEARTBEAT), Some(&heartbeat)).await;
            if !has_failed && let Err(error) = &sent {
                tracing::warn!("other zones may take this one for silent: {error:#}");
            }
            has_failed = sent.is_err();
            sleep(heartbeat::INTERVAL).await;
        }
    }

    /// The verdict that this cluster holds on another zone.
    fn stored_silence(&self, other: &str) -> Option<Silence> {
        let stored = self.zone.summaries.get(&Key::new(&self.zone.namespace, format!("{other}.{REGION}")))?;
        stored.summary.as_ref()?.silence
    }

    fn judge(&self, other: &str) -> Option<Silence> {
        let stored = self.stored_silence(other);
        let silence = self.heartbeats.lock().silence(other, stored);
        match silence {
            _ if silence == stored => {}
            Some(Silence { dropped: true, .. }) => tracing::warn!(zone = other, "still silent; dropping its endpoints"),
            Some(_) => tracing::warn!(zone = other, "it sends no heartbeat; its endpoints are now a last resort"),
            None => tracing::info!(zone = other, "it is no longer silent"),
        }
        silence
    }

    async fn copy(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some((from, part)) = summary::copied_from(&name) else { return Ok(Next::Done) };
        // A cluster that has left the fleet will hear no more of the others, so it forgets them.
        let zone = if self.is_a_zone() { self.zones.get(&Key::cluster(from)) } else { None };
        let wanted = match zone {
            Some(zone) if part == REGION => {
                Some(Summary { region: zone.region.clone(), silence: self.judge(from), ..Summary::default() })
            }
            Some(_) if self.stored_silence(from).is_some_and(|silence| silence.dropped) => None,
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
