//! The content of a ZoneSummary: what a zone tells the others, and what it remembers of them.
//!
//! | Where | Name | Holds |
//! |---|---|---|
//! | A zone's execution namespace on the hub | `endpoints-N` | The services that hash to that shard |
//! | | `clients` | The streams of all its replicas |
//! | | `heartbeat` | When its leader last wrote this, by its own clock |
//! | | `requests` | Its keys that the hub is to sign |
//! | | `grants` | The hub's answer, which the zone cannot write |
//! | A zone's own namespace | `ZONE.endpoints-N` | A copy of another zone's shard |
//! | | `ZONE.region` | That zone's region, and whether it is silent |
//! | | `clients-HASH` | The streams of one replica |
//!
//! The content never names its zone, so no zone can speak for another.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::{is_default, names};
use navarch_runtime::{Cache, Client, Key, Patch, Precondition, Scope};
use navarch_xds::{Endpoint, ServiceId, Tags};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::certificates::grant::{Grant, Request};
use crate::keys::tag;
use crate::kinds::SUMMARIES;

const VERSION: u32 = 1;
pub const SHARDS: u32 = 32;
pub const CLIENTS: &str = "clients";
pub const HEARTBEAT: &str = "heartbeat";
pub const REQUESTS: &str = "requests";
pub const GRANTS: &str = "grants";
pub const REGION: &str = "region";
/// Half of what etcd stores in one object.
const SHARD_BYTES: usize = 768 << 10;
/// A replica that has not renewed its count of streams for this long has ended.
const CLIENTS_TTL: SignedDuration = SignedDuration::from_mins(3);

pub type Shard = BTreeMap<ServiceId, Arc<[Endpoint]>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    #[serde(skip_serializing_if = "is_default")]
    pub region: String,
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    #[serde(skip_serializing_if = "is_default")]
    pub renewed: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub silence: Option<Silence>,
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Vec<Request>,
    #[serde(skip_serializing_if = "is_default")]
    pub grants: Vec<Grant>,
}

/// The verdict on a zone whose heartbeat has stopped. It stands for as long as that heartbeat is the zone's last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub heartbeat: Timestamp,
    /// Whether its endpoints are dropped. Until then they are a last resort.
    pub dropped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    pub mesh: String,
    pub tag: String,
    /// Its ready endpoints.
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<Group>,
    #[serde(skip_serializing_if = "is_default")]
    ingress: Option<SocketAddr>,
    /// Its pods again, by the aliases that the ingress knows. A zone of an earlier release passes over these.
    #[serde(skip_serializing_if = "is_default")]
    behind_ingress: Vec<Group>,
    /// The streams that ask for it.
    #[serde(skip_serializing_if = "is_default")]
    pub clients: u32,
}

/// Endpoints with the same tags, which leave out the service and the zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    tags: Tags,
    addresses: Vec<SocketAddr>,
}

/// A ZoneSummary as a server holds it.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Stored {
    pub key: Key,
    /// `None` if it is damaged, or of a later format.
    pub summary: Option<Summary>,
}

impl From<Value> for Stored {
    fn from(object: Value) -> Self {
        let spec = Some(&object["spec"]).filter(|spec| spec["version"] == VERSION);
        Self { key: Key::of(&object), summary: spec.and_then(|spec| Summary::deserialize(spec).ok()) }
    }
}

impl Stored {
    pub fn services(&self) -> &[Service] {
        self.summary.as_ref().map_or(&[], |summary| &summary.services)
    }

    /// Whether it counts the streams of a replica that still runs.
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.summary.as_ref().and_then(|it| it.renewed).is_some_and(|time| now.duration_since(time) < CLIENTS_TTL)
    }
}

pub fn shard_of(service: &ServiceId) -> u32 {
    names::fnv1a(format!("{}/{}", service.mesh, service.tag).as_bytes()) % SHARDS
}

pub fn shard_name(shard: u32) -> String {
    format!("endpoints-{shard}")
}

/// The hub's summaries of endpoints, and the heartbeats.
pub fn without_clients() -> Scope {
    Scope::all().fields(format!("metadata.name!={CLIENTS}"))
}

pub fn replica_name(identity: &str) -> String {
    format!("{CLIENTS}-{:08x}", names::fnv1a(identity.as_bytes()))
}

/// The zone, and the name in it, that a zone's copy stands for.
pub fn copied_from(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once('.')
}

impl Summary {
    /// One shard. If it would be too large, its largest services are thinned out until it fits.
    pub fn of_endpoints(services: &Shard) -> Self {
        let mut limit = services.values().map(|endpoints| endpoints.len()).max().unwrap_or(0).max(1);
        loop {
            let services = services.iter().map(|(id, endpoints)| Service::new(id, endpoints, limit)).collect();
            let summary = Self { services, ..Self::default() };
            if limit == 1 || serde_json::to_vec(&summary).is_ok_and(|json| json.len() <= SHARD_BYTES) {
                return summary;
            }
            limit /= 2;
            tracing::warn!(limit, "a summary is too large; other zones will know only this many of a service's pods");
        }
    }

    pub fn of_clients(counts: impl IntoIterator<Item = (ServiceId, u32)>) -> Self {
        let mut sums = BTreeMap::<ServiceId, u32>::new();
        for (service, count) in counts {
            let sum = sums.entry(service).or_default();
            *sum = sum.saturating_add(count);
        }
        let service = |(ServiceId { mesh, tag }, clients)| Service { mesh, tag, clients, ..Service::default() };
        Self { services: sums.into_iter().map(service).collect(), ..Self::default() }
    }
}

impl Service {
    fn new(id: &ServiceId, endpoints: &[Endpoint], limit: usize) -> Self {
        Self {
            mesh: id.mesh.clone(),
            tag: id.tag.clone(),
            groups: grouped(endpoints.iter().filter(|endpoint| endpoint.ingress.is_none()), limit),
            ingress: endpoints.iter().find_map(|endpoint| endpoint.ingress),
            behind_ingress: grouped(endpoints.iter().filter(|endpoint| endpoint.ingress.is_some()), limit),
            clients: 0,
        }
    }

    pub fn id(&self) -> ServiceId {
        ServiceId { mesh: self.mesh.clone(), tag: self.tag.clone() }
    }

    pub fn size(&self) -> usize {
        let count = |groups: &[Group]| groups.iter().map(|group| group.addresses.len()).sum::<usize>();
        count(&self.groups).max(count(&self.behind_ingress))
    }

    /// The endpoints, as those of `zone`, whatever their tags say.
    pub fn endpoints(&self, zone: &str) -> Vec<Endpoint> {
        let of_group = |Group { tags, addresses }: &Group, ingress: Option<SocketAddr>| {
            let mut tags = tags.clone();
            tags.extend([(tag::SERVICE.to_owned(), self.tag.clone()), (tag::ZONE.to_owned(), zone.to_owned())]);
            let tags = Arc::new(tags);
            Vec::from_iter(addresses.iter().map(|&address| Endpoint { address, tags: tags.clone(), ingress }))
        };
        let behind = self.behind_ingress.iter().filter_map(|group| Some(of_group(group, Some(self.ingress?))));
        self.groups.iter().map(|group| of_group(group, None)).chain(behind).flatten().collect()
    }
}

/// Keeps at most `limit` of the `endpoints`, taken from each group in turn so that no subset is lost early.
fn grouped<'a>(endpoints: impl Iterator<Item = &'a Endpoint>, limit: usize) -> Vec<Group> {
    let mut groups = BTreeMap::<Tags, Vec<SocketAddr>>::new();
    for (address, tags) in merged(endpoints) {
        groups.entry(tags).or_default().push(address);
    }
    let each = (limit / groups.len().max(1)).max(1);
    if groups.values().map(Vec::len).sum::<usize>() > limit {
        groups.values_mut().for_each(|addresses| addresses.truncate(each));
    }
    groups.into_iter().take(limit).map(|(tags, addresses)| Group { tags, addresses }).collect()
}

/// Pods behind one address are one endpoint. A call there may reach any of them, so it has only their common tags.
fn merged<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> BTreeMap<SocketAddr, Tags> {
    let mut merged = BTreeMap::<SocketAddr, Tags>::new();
    for Endpoint { address, tags, .. } in endpoints {
        let common = merged.entry(*address).or_insert_with(|| Tags::clone(tags));
        common.retain(|key, value| key != tag::SERVICE && key != tag::ZONE && tags.get(key) == Some(value));
    }
    merged
}

/// Makes the server of `cache` hold `wanted` at `key`, or nothing there. Returns whether that took a write.
pub async fn store(
    client: &Client,
    cache: &Cache<Stored>,
    key: &Key,
    wanted: Option<&Summary>,
) -> anyhow::Result<bool> {
    match (cache.get(key), wanted) {
        (None, None) => return Ok(false),
        (Some(stored), Some(_)) if stored.summary.as_ref() == wanted => return Ok(false),
        _ => {}
    }
    if let Some(stored) = write(client, key, wanted).await? {
        cache.put(&stored)?;
    }
    Ok(true)
}

/// Writes or deletes a ZoneSummary, without looking first.
pub async fn write(client: &Client, key: &Key, wanted: Option<&Summary>) -> anyhow::Result<Option<Box<RawValue>>> {
    let written = match wanted {
        None => client.delete(&SUMMARIES, key, Precondition::None).await.map(|()| None),
        Some(summary) => {
            let mut object = json!({
                "apiVersion": SUMMARIES.api_version(),
                "kind": SUMMARIES.kind,
                "metadata": {"namespace": key.namespace, "name": key.name},
                "spec": summary,
            });
            object["spec"]["version"] = VERSION.into();
            client.patch(&SUMMARIES.path(key), Patch::Apply, &object).await.map(Some)
        }
    };
    written.with_context(|| format!("cannot write ZoneSummary {key}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(address: &str, tags: &[(&str, &str)]) -> Endpoint {
        let tags = tags.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Endpoint { address: address.parse().unwrap(), tags: Arc::new(tags), ingress: None }
    }

    fn shard(services: impl IntoIterator<Item = (&'static str, Vec<Endpoint>)>) -> Summary {
        let id = |tag: &str| ServiceId { mesh: "m".into(), tag: tag.into() };
        Summary::of_endpoints(&services.into_iter().map(|(tag, endpoints)| (id(tag), endpoints.into())).collect())
    }

    #[test]
    fn endpoints_share_their_tags_and_an_address_has_only_the_common_ones() {
        let (v1, v2) = ([("app", "a"), ("v", "1"), (tag::ZONE, "east")], [("app", "a"), ("v", "2")]);
        let pods = [("127.0.0.1:1", &v1[..]), ("127.0.0.2:1", &v1), ("127.0.0.3:1", &v1), ("127.0.0.3:1", &v2)];
        let groups = json!([
            {"tags": {"app": "a"}, "addresses": ["127.0.0.3:1"]},
            {"tags": {"app": "a", "v": "1"}, "addresses": ["127.0.0.1:1", "127.0.0.2:1"]},
        ]);
        let summary = shard([("a", pods.map(|(address, tags)| endpoint(address, tags)).into())]);
        assert_eq!(json!(summary), json!({"services": [{"mesh": "m", "tag": "a", "groups": groups}]}));
    }

    #[test]
    fn the_reader_names_the_zone_and_the_service() {
        let group = json!({"tags": {tag::ZONE: "west", tag::SERVICE: "other"}, "addresses": ["127.0.0.1:1"]});
        let stored = Stored::from(json!({"spec": {"version": 1, "services": [{"tag": "a", "groups": [group]}]}}));
        let tags = &stored.services()[0].endpoints("east")[0].tags;
        assert_eq!(json!(tags), json!({tag::ZONE: "east", tag::SERVICE: "a"}));
    }

    #[test]
    fn a_later_or_damaged_format_is_not_read() {
        assert_eq!(Stored::from(json!({"spec": {"version": 2}})).summary, None);
        assert_eq!(Stored::from(json!({"spec": {"version": 1, "services": 3}})).summary, None);
    }

    #[test]
    fn a_huge_service_is_thinned_out_and_its_neighbour_kept_whole() {
        let padding = "x".repeat(500);
        let pod = |n: u32| endpoint(&format!("127.0.0.1:{n}"), &[("pod", &n.to_string()), ("more", &padding)]);
        let summary = shard([("huge", (1..=4000).map(pod).collect()), ("small", (1..=10).map(pod).collect())]);
        assert!(json!(summary).to_string().len() <= SHARD_BYTES);
        assert_eq!(Vec::from_iter(summary.services.iter().map(Service::size)), [1000, 10]);
    }
}
