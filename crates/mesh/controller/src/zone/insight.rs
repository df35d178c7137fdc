//! DataplaneInsights. A new stream, an ended one and a rejection are written at once; counts follow ever more slowly.

use jiff::{SignedDuration, Timestamp};
use navarch_runtime::{Error, Key};
use navarch_xds::{Client, Counts, ResourceType};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::state::Zone;
use crate::kinds::Kind;
use crate::summary;

const SLOWEST_REFRESH: SignedDuration = SignedDuration::from_mins(5);
/// How many ended subscriptions an insight keeps, and how many in all.
const ENDED_KEPT: usize = 8;
const MAX_SUBSCRIPTIONS: usize = 128;

/// One Dataplane's streams to this replica.
#[derive(Default)]
pub struct Streams {
    pub open: Vec<Client>,
    /// Those that are not yet written.
    ended: Vec<(Client, Timestamp)>,
    written: Option<(Timestamp, Vec<(u64, Counts)>)>,
}

impl Streams {
    pub fn add(&mut self, client: Client, ended: Option<Timestamp>) {
        match ended {
            Some(time) if self.ended.len() < MAX_SUBSCRIPTIONS => self.ended.push((client, time)),
            Some(_) => {}
            None => self.open.push(client),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.ended.is_empty()
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        let Some((time, written)) = &self.written else { return true };
        let current = self.counts();
        let rejections =
            |counts: &[(u64, Counts)]| Vec::from_iter(counts.iter().map(|(id, counts)| (*id, counts.rejected)));
        // A stream that begins, ends or rejects a response is reported at once.
        if !self.ended.is_empty() || rejections(written) != rejections(&current) {
            return true;
        }
        // Other counts are refreshed less often as the youngest stream ages.
        let age = self.open.iter().map(|client| time.duration_since(client.connected)).min().unwrap_or_default();
        *written != current && now.duration_since(*time) >= age.min(SLOWEST_REFRESH)
    }

    fn counts(&self) -> Vec<(u64, Counts)> {
        let mut counts = Vec::from_iter(self.open.iter().map(|client| (client.id, client.total())));
        counts.sort_by_key(|(id, _)| *id);
        counts
    }
}

pub struct Reporter<'a> {
    zone: &'a Zone,
    instance: &'a str,
    /// Tells this process's streams from those of an earlier one with its identity.
    run: u32,
}

impl<'a> Reporter<'a> {
    pub fn new(zone: &'a Zone, instance: &'a str) -> Self {
        Self { zone, instance, run: fastrand::u32(..) }
    }

    /// A write that fails stays due.
    pub async fn write(&self, key: &Key, streams: &mut Streams, now: Timestamp) {
        let open = streams.open.iter().map(|client| self.subscription(client, None));
        let own =
            streams.ended.iter().map(|(client, time)| self.subscription(client, Some(*time))).chain(open).collect();
        match self.store(key, own, now).await {
            Ok(()) => (streams.written, streams.ended) = (Some((now, streams.counts())), Vec::new()),
            Err(error) => tracing::debug!(dataplane = %key, %error, "cannot write the DataplaneInsight"),
        }
    }

    async fn store(&self, key: &Key, own: Vec<Value>, now: Timestamp) -> Result<(), Error> {
        let Some(dataplane) = self.zone.dataplanes.get(key) else { return Ok(()) };
        let (client, insights) = (&self.zone.client, Kind::DataplaneInsight.resource());
        let stored = client.get::<Value>(&insights, key).await?;
        let mut insight = stored.clone().unwrap_or_default();
        let earlier = insight["status"]["subscriptions"].as_array().cloned().unwrap_or_default();
        let is_running = |instance: &str| {
            let replica = self.zone.summaries.get(&Key::new(&self.zone.namespace, summary::replica_name(instance)));
            instance != self.instance && replica.is_some_and(|replica| replica.is_fresh(now))
        };
        let content = json!({
            "apiVersion": insights.api_version(),
            "kind": insights.kind,
            "metadata": {"name": key.name, "ownerReferences": [Kind::Dataplane.reference(&key.name, &dataplane.uid)]},
            "mesh": dataplane.mesh,
            "status": {"subscriptions": merged(earlier, own, is_running, now)},
        });
        json_patch::merge(&mut insight, &content);
        match stored {
            Some(_) => client.replace::<IgnoredAny>(&insights.path(key), &insight).await.map(drop),
            None => client.create::<IgnoredAny>(&insights, &key.namespace, &insight).await.map(drop),
        }
    }

    fn subscription(&self, client: &Client, ended: Option<Timestamp>) -> Value {
        let mut status = json!({"lastUpdateTime": client.updated, "total": counts(client.total())});
        for of in ResourceType::ALL {
            status[of.as_str()] = counts(client.counts(of));
        }
        if let Some(last) = &client.last_rejection {
            status["lastRejection"] =
                json!({"type": last.resource_type.as_str(), "time": last.time, "message": last.message});
        }
        let mut subscription = json!({
            "id": format!("{:08x}-{}", self.run, client.id),
            "controlPlaneInstanceId": self.instance,
            "connectTime": client.connected,
            "version": {"userAgent": client.user_agent},
            "status": status,
        });
        if let Some(time) = ended {
            subscription["disconnectTime"] = json!(time);
        }
        subscription
    }
}

/// As protobuf's JSON has 64-bit numbers: quoted, and left out when zero.
fn counts(Counts { sent, acknowledged, rejected }: Counts) -> Value {
    let all = [("responsesSent", sent), ("responsesAcknowledged", acknowledged), ("responsesRejected", rejected)];
    all.into_iter().filter(|(_, count)| *count > 0).map(|(name, count)| (name, count.to_string())).collect()
}

/// `earlier` with `own` in their places, the streams of replicas that have stopped ended, and the oldest left out.
fn merged(mut earlier: Vec<Value>, own: Vec<Value>, is_running: impl Fn(&str) -> bool, now: Timestamp) -> Vec<Value> {
    let has_ended = |subscription: &Value| !subscription["disconnectTime"].is_null();
    earlier.retain(Value::is_object);
    for subscription in earlier.iter_mut().filter(|it| !has_ended(it)) {
        if !is_running(subscription["controlPlaneInstanceId"].as_str().unwrap_or_default()) {
            subscription["disconnectTime"] = json!(now);
        }
    }
    for subscription in own {
        match earlier.iter_mut().find(|it| it["id"] == subscription["id"]) {
            Some(place) => *place = subscription,
            None => earlier.push(subscription),
        }
    }
    let mut surplus = earlier.iter().filter(|it| has_ended(it)).count().saturating_sub(ENDED_KEPT);
    earlier.retain(|subscription| {
        let goes = surplus > 0 && has_ended(subscription);
        surplus -= usize::from(goes);
        !goes
    });
    earlier.split_off(earlier.len().saturating_sub(MAX_SUBSCRIPTIONS))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A subscription is its replica's letter and a number, and `!` marks one that has ended. Only replica `b` runs.
    #[track_caller]
    fn check(earlier: &str, own: &str, expected: &str) {
        let parse = |word: &str| {
            let ended = word.ends_with('!').then_some("then");
            json!({"id": word.trim_end_matches('!'), "controlPlaneInstanceId": word[..1], "disconnectTime": ended})
        };
        let list = |text: &str| text.split_whitespace().map(parse).collect();
        let merged = merged(list(earlier), list(own), |instance| instance == "b", Timestamp::UNIX_EPOCH);
        let show = |it: &Value| {
            format!("{}{}", it["id"].as_str().unwrap(), if it["disconnectTime"].is_null() { "" } else { "!" })
        };
        assert_eq!(Vec::from_iter(merged.iter().map(show)).join(" "), expected);
    }

    #[test]
    fn streams_of_running_replicas_stay_open_and_those_of_others_end() {
        check("a1 a2 b1 c1", "a2 a3", "a1! a2 b1 c1! a3");
    }

    #[test]
    fn only_the_latest_ended_streams_are_kept() {
        check("b0 a1! a2! a3! a4! a5! a6! a7! a8!", "a9!", "b0 a2! a3! a4! a5! a6! a7! a8! a9!");
    }
}
