//! What a replica reports of its own streams: how many ask for each service, and each Dataplane's insight.
//!
//! Only the replica knows them, so this is the one thing that it writes without leading.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use navarch_runtime::{Client, Key};
use navarch_xds::{Server, ServiceId};

use super::authenticator::{ZoneAuthenticator, key_of};
use super::insight::{Reporter, Streams};
use super::state::Zone;
use crate::summary::{self, Summary};

const EVERY: Duration = Duration::from_secs(1);
const RENEW_AFTER: SignedDuration = SignedDuration::from_mins(1);
const CONCURRENT_WRITES: usize = 4;

pub async fn report(zone: &Zone, server: &Server, authenticator: &ZoneAuthenticator, identity: &str) -> Infallible {
    let (reporter, mut by_dataplane) = (Reporter::new(zone, identity), HashMap::<Key, Streams>::new());
    let key = Key::new(&zone.namespace, summary::replica_name(identity));
    loop {
        tokio::time::sleep(EVERY).await;
        let (ended, open, now) = (authenticator.take_ended(), server.clients(), Timestamp::now());
        open.iter().filter(|client| authenticator.has_moved(client)).for_each(|client| server.disconnect(client.id));
        if let Err(error) = count(zone, &key, &open, now).await {
            tracing::debug!("{error:#}");
        }
        by_dataplane.values_mut().for_each(|streams| streams.open.clear());
        for (client, has_ended) in open.into_iter().map(|it| (it, false)).chain(ended.into_iter().map(|it| (it, true)))
        {
            let Some(key) = key_of(&client.identity.name) else { continue };
            by_dataplane.entry(key).or_default().add(client, has_ended.then_some(now));
        }
        by_dataplane.retain(|key, streams| !streams.is_empty() && zone.dataplanes.get(key).is_some());
        let due = by_dataplane.iter_mut().filter(|(_, streams)| streams.is_due(now));
        let writes = Vec::from_iter(due.map(|(key, streams)| reporter.write(key, streams, now)));
        stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).count().await;
    }
}

/// The summary is there for as long as the replica has a stream.
async fn count(zone: &Zone, key: &Key, open: &[navarch_xds::Client], now: Timestamp) -> anyhow::Result<()> {
    let asked = open.iter().flat_map(|client| {
        client.services.iter().map(|tag| (ServiceId { mesh: client.identity.mesh.clone(), tag: tag.clone() }, 1))
    });
    let mut wanted = Summary::of_clients(asked);
    let stored = zone.summaries.get(key).filter(|stored| stored.services() == wanted.services);
    let renewed = stored.and_then(|stored| stored.summary.as_ref()?.renewed);
    wanted.renewed = renewed.filter(|time| now.duration_since(*time) < RENEW_AFTER).or(Some(now));
    let wanted = if open.is_empty() { None } else { Some(&wanted) };
    summary::store(&zone.client, &zone.summaries, key, wanted).await.map(drop)
}

pub async fn forget_ended_replicas(zone: &Zone, client: &Client) -> anyhow::Result<()> {
    for stored in zone.summaries.values() {
        if summary::copied_from(&stored.key.name).is_none() && !stored.is_fresh(Timestamp::now()) {
            summary::store(client, &zone.summaries, &stored.key, None).await?;
        }
    }
    Ok(())
}
