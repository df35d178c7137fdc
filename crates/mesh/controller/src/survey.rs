//! What commands read of a running mesh. They ask only the API server, so they work from anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::names;
use navarch_runtime::{Client, Key, Resource, Scope};
use navarch_xds::ServiceId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use crate::global::Zone;
use crate::kinds::Kind;
pub use crate::kinds::SUMMARIES;
use crate::namespace::Namespace;
pub use crate::summary::Stored as ZoneSummary;
use crate::{Announcement, certificates, convert, keys, summary, zone};

#[derive(Debug, Default, Serialize)]
pub struct Service {
    pub mesh: String,
    pub tag: String,
    /// The number of ready endpoints in each zone that has the service.
    pub endpoints: BTreeMap<String, usize>,
    /// The number of streams that ask for it, by the zone that serves them.
    pub clients: BTreeMap<String, u32>,
}

#[derive(Default)]
struct Services(BTreeMap<ServiceId, Service>);

/// On the hub, what every enabled zone has published. In a zone, what its own clients are told.
pub async fn services(client: &Client) -> anyhow::Result<Vec<Service>> {
    let Announcement::Zone { zone, federated, namespace, .. } = Announcement::read(client).await? else {
        let zones = list(client, &zones(), &Scope::all()).await?;
        return Ok(published(&zones, &list(client, &SUMMARIES, &Scope::all()).await?));
    };
    let mut services = Services::default();
    services.read_dataplanes(client, &zone).await?;
    for stored in list::<summary::Stored>(client, &SUMMARIES, &Scope::namespace(namespace)).await? {
        match summary::copied_from(&stored.key.name) {
            Some((other, _)) if federated => services.add(other, &stored),
            None if stored.is_fresh(Timestamp::now()) => services.add(&zone, &stored),
            _ => {}
        }
    }
    Ok(services.0.into_values().collect())
}

/// On the hub, the zones whose heartbeat is overdue. In a zone, those that it takes for silent.
pub async fn silent_zones(client: &Client) -> anyhow::Result<BTreeSet<String>> {
    let mut silent = BTreeSet::new();
    if let Announcement::Zone { namespace, .. } = Announcement::read(client).await? {
        for stored in list::<ZoneSummary>(client, &SUMMARIES, &Scope::namespace(namespace)).await? {
            if stored.summary.is_some_and(|summary| summary.silence.is_some()) {
                silent.extend(summary::copied_from(&stored.key.name).map(|(zone, _)| zone.to_owned()));
            }
        }
        return Ok(silent);
    }
    let heartbeats = Scope::all().fields(format!("metadata.name={}", summary::HEARTBEAT));
    for stored in list::<ZoneSummary>(client, &SUMMARIES, &heartbeats).await? {
        let sent = stored.summary.and_then(|summary| summary.renewed);
        if sent.is_some_and(|sent| zone::heartbeat::is_overdue(sent, Timestamp::now())) {
            silent.extend(names::cluster_of_namespace(&stored.key.namespace).map(str::to_owned));
        }
    }
    Ok(silent)
}

/// Where the hub serves its Zones.
pub fn zones() -> Resource {
    Kind::Zone.resource()
}

/// What every enabled zone has published, from the hub's Zones and summaries.
pub fn published(zones: &[Arc<Zone>], summaries: &[Arc<ZoneSummary>]) -> Vec<Service> {
    let mut services = Services::default();
    for stored in summaries {
        let name = names::cluster_of_namespace(&stored.key.namespace);
        let zone = zones.iter().find(|zone| Some(zone.name.as_str()) == name);
        if let Some(zone) = zone.filter(|zone| zone.is_enabled || stored.key.name == summary::CLIENTS) {
            services.add(&zone.name, stored);
        }
    }
    services.0.into_values().collect()
}

impl Services {
    async fn read_dataplanes(&mut self, client: &Client, zone: &str) -> anyhow::Result<()> {
        let mut addresses = BTreeMap::<ServiceId, BTreeSet<_>>::new();
        let namespaces = list::<Namespace>(client, &Resource::NAMESPACES, &Scope::all()).await?;
        let namespaces = BTreeMap::from_iter(namespaces.iter().map(|namespace| (&namespace.name, namespace)));
        for stored in list::<zone::Stored>(client, &Kind::Dataplane.resource(), &Scope::all()).await? {
            let (dataplane, namespace) =
                (stored.dataplane().unwrap_or_default(), namespaces.get(&stored.key.namespace));
            if namespace.is_none_or(|namespace| namespace.check_dataplane(&stored.mesh, &dataplane).is_err()) {
                continue;
            }
            for (id, offers) in zone::offers(&stored.mesh, dataplane, |_, _| None) {
                addresses.entry(id).or_default().extend(offers.into_iter().filter_map(|it| Some(it.local?.address)));
            }
        }
        for (id, addresses) in addresses {
            self.entry(id).endpoints.insert(zone.to_owned(), addresses.len());
        }
        Ok(())
    }

    fn add(&mut self, zone: &str, stored: &summary::Stored) {
        for service in stored.services() {
            let entry = self.entry(service.id());
            if service.clients > 0 {
                let clients = entry.clients.entry(zone.to_owned()).or_default();
                *clients = clients.saturating_add(service.clients);
            } else {
                entry.endpoints.insert(zone.to_owned(), service.size());
            }
        }
    }

    fn entry(&mut self, id: ServiceId) -> &mut Service {
        self.0.entry(id.clone()).or_insert_with(|| Service { mesh: id.mesh, tag: id.tag, ..Service::default() })
    }
}

/// The Mesh of a client in `namespace`, which may be the pod `pod`. `None` if there is no such namespace.
pub async fn mesh_of(client: &Client, namespace: &str, pod: Option<&str>) -> anyhow::Result<Option<String>> {
    let annotation = async |resource: Resource, key: Key| {
        let object = client.get::<Value>(&resource, &key).await;
        let object = object.with_context(|| format!("cannot read {} {key}", resource.kind))?;
        anyhow::Ok(object.map(|it| it["metadata"]["annotations"][keys::MESH].as_str().unwrap_or_default().to_owned()))
    };
    let own = match pod {
        Some(pod) => annotation(Resource::PODS, Key::new(namespace, pod)).await?.unwrap_or_default(),
        None => String::new(),
    };
    let of_namespace = annotation(Resource::NAMESPACES, Key::cluster(namespace)).await?;
    Ok(of_namespace.map(|of_namespace| convert::mesh_name(&own, &of_namespace).to_owned()))
}

/// Whether this cluster has the Mesh, with mutual TLS on.
pub async fn has_mutual_tls(client: &Client, mesh: &str) -> anyhow::Result<bool> {
    let mesh = client.get::<certificates::Mesh>(&Kind::Mesh.resource(), &Key::cluster(mesh)).await?;
    Ok(mesh.is_some_and(|mesh| mesh.backend.is_some()))
}

/// Whether a member has joined the exchange: it has the default Mesh, and knows each of `zones`.
pub async fn check_connected(member: &Client, zones: &[&str]) -> anyhow::Result<()> {
    let Announcement::Zone { namespace, .. } = Announcement::read(member).await? else { anyhow::bail!("it is a hub") };
    let mesh = member.get::<Value>(&Kind::Mesh.resource(), &Key::cluster(keys::DEFAULT_MESH)).await?;
    mesh.context("the Mesh `default` has not arrived")?;
    for zone in zones {
        let key = Key::new(&namespace, format!("{zone}.{}", summary::REGION));
        member.get::<Value>(&SUMMARIES, &key).await?.with_context(|| format!("it has not heard of {zone}"))?;
    }
    Ok(())
}

async fn list<T: DeserializeOwned>(client: &Client, resource: &Resource, scope: &Scope) -> anyhow::Result<Vec<T>> {
    client.list(resource, scope).await.with_context(|| format!("cannot list {}", resource.plural))
}
