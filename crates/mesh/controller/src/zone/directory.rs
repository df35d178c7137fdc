//! This zone's endpoints by service. One change costs work in proportion to the services that it touches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use navarch_runtime::Key;
use navarch_xds::ingress::alias;
use navarch_xds::{Endpoint, ServiceId, Tags};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::authenticator::key_of;
use super::ingress::{self, Address};
use super::state::Zone;
use super::workload;
use crate::keys::tag;
use crate::kinds::Kind;
use crate::spec::dataplane::{Dataplane, Inbound, Networking, RESERVED_PORT};
use crate::summary::{self, Shard, Summary};

#[derive(Default)]
pub struct Directory {
    /// The Dataplanes that may have changed.
    touched: Mutex<HashSet<Key>>,
    wake: Notify,
    synced: CancellationToken,
    /// The endpoints as other zones reach them.
    exports: Mutex<HashMap<u32, Shard>>,
}

impl Directory {
    pub fn touch(&self, key: Key) {
        self.touched.lock().insert(key);
        self.wake.notify_one();
    }

    /// Waits until the catalog holds all that the cluster does.
    pub async fn synced(&self) {
        self.synced.cancelled().await;
    }

    /// `None` if no service falls in that shard.
    pub fn summary(&self, shard: u32) -> Option<Summary> {
        let services = self.exports.lock().get(&shard).cloned();
        services.filter(|services| !services.is_empty()).map(|services| Summary::of_endpoints(&services))
    }
}

/// One inbound of one Dataplane.
#[derive(PartialEq)]
pub struct Offer {
    /// `None` unless it is ready.
    pub local: Option<Endpoint>,
    /// Where other zones reach it, if they can.
    exported: Option<SocketAddr>,
    /// The ingress through which they reach it too.
    ingress: Option<SocketAddr>,
}

#[derive(Default)]
struct Index {
    services_of: HashMap<Key, Vec<ServiceId>>,
    offers: HashMap<ServiceId, BTreeMap<Key, Vec<Offer>>>,
}

pub async fn run(zone: &Zone) -> Infallible {
    zone.synced().await;
    ingress::refresh(zone).await;
    let (directory, mut index) = (&zone.directory, Index::default());
    loop {
        let (touched, mut changed) = (std::mem::take(&mut *directory.touched.lock()), BTreeSet::new());
        for key in &touched {
            let offers = current(zone, key).map(|(mesh, dataplane)| offers(&mesh, dataplane, advertiser(zone, key)));
            let mut offers = offers.unwrap_or_default();
            put_behind_ingress(zone, key, &mut offers);
            index.replace(key.clone(), offers, &mut changed);
        }
        for namespace in HashSet::<&str>::from_iter(touched.iter().map(|key| key.namespace.as_str())) {
            // A server that is no pod may be any Dataplane of its namespace.
            zone.catalog.workloads_changed(namespace, |server| {
                key_of(&server.name).is_some_and(|key| touched.contains(&key))
                    || workload::pod_of(zone, server).is_none()
            });
        }
        changed.into_iter().for_each(|service| index.announce(zone, service));
        if !directory.synced.is_cancelled() {
            zone.catalog.complete();
            directory.synced.cancel();
        }
        directory.wake.notified().await;
    }
}

/// The Mesh and spec that the Dataplane at `key` has, or will have once the leader has written it.
///
/// Admission sees neither what was stored earlier nor a right that is withdrawn later, so the namespace is asked here
/// too. What other zones are told comes from the same result.
fn current(zone: &Zone, key: &Key) -> Option<(String, Dataplane)> {
    let namespace = zone.namespace_of(key)?;
    let (pod, stored) = (zone.pods.get(key), zone.dataplanes.get(key));
    let is_taken = stored.as_ref().is_some_and(|it| it.other_controller().is_some());
    match pod.as_ref().map(|pod| (pod, pod.member())) {
        None if stored.as_ref().is_some_and(|it| it.is_of_its_pod()) => return None,
        Some((pod, Some(member))) if member.kind == Kind::Dataplane && !is_taken => {
            if !member.is_present() {
                return None;
            }
            // The workload's name matters only to a pod without Services, which offers nothing.
            let mesh = namespace.mesh_for(&pod.mesh);
            if let Ok(dataplane) = zone.conversion.dataplane(member, &zone.selecting(member), &key.name)
                && namespace.check_dataplane(mesh, &dataplane).is_ok()
            {
                return Some((mesh.to_owned(), dataplane));
            }
        }
        _ => {}
    }
    let stored = stored?;
    let dataplane = stored.dataplane()?;
    namespace.check_dataplane(&stored.mesh, &dataplane).ok()?;
    Some((stored.mesh.clone(), dataplane))
}

/// In a zone with an ingress, other zones cannot reach a pod's own address, or would reach another pod there.
///
/// The ingress dials only what Kubernetes says is a pod's address. Whoever writes a Dataplane could name any.
fn put_behind_ingress(zone: &Zone, key: &Key, offers: &mut BTreeMap<ServiceId, Vec<Offer>>) {
    let (address, pod) = (zone.ingress.address(), zone.pods.get(key));
    let Some(pod) = pod.as_ref().and_then(|pod| pod.member()).filter(|_| address != Address::None) else { return };
    for (id, offers) in offers {
        let has_certificate = pod.account.as_ref().is_some_and(|account| account.mesh == id.mesh);
        for offer in offers {
            let Some(Endpoint { address: own, tags, .. }) = &offer.local else { continue };
            let service =
                tags.get(tag::SERVICE_NAME).and_then(|name| zone.services.get(&Key::new(&key.namespace, name)));
            if !zone.mtls(&id.mesh).covers(tags) || service.is_some_and(|service| service.insists_on_pods()) {
                continue;
            }
            offer.exported = offer.exported.filter(|exported| exported != own);
            if let Address::At(ingress) = address
                && has_certificate
                && pod.address.parse::<IpAddr>() == Ok(own.ip())
            {
                offer.ingress = Some(ingress);
            }
        }
    }
}

/// Finds where other zones reach an inbound, given its tags and its own address.
fn advertiser(zone: &Zone, key: &Key) -> impl Fn(&Tags, SocketAddr) -> Option<SocketAddr> {
    move |tags, own| {
        let service = tags.get(tag::SERVICE_NAME).and_then(|name| zone.services.get(&Key::new(&key.namespace, name)));
        let Some(service) = service else { return Some(own) };
        let port = service.spec.ports.iter().find(|port| Some(&service.tag(port)) == tags.get(tag::SERVICE));
        // Whoever set an address, even a wrong one, does not expect the pods' own to be handed out.
        port.map_or(Some(own), |port| service.advertised(port).ok().map(|advertised| advertised.unwrap_or(own)))
    }
}

pub fn offers(
    mesh: &str,
    dataplane: Dataplane,
    advertise: impl Fn(&Tags, SocketAddr) -> Option<SocketAddr>,
) -> BTreeMap<ServiceId, Vec<Offer>> {
    let Networking { address, advertised_address, inbound, .. } = dataplane.networking.unwrap_or_default();
    let mut offers = BTreeMap::<_, Vec<_>>::new();
    for inbound in inbound.into_iter().filter(|inbound| inbound.port != RESERVED_PORT) {
        let Some(tag) = inbound.tags.get(tag::SERVICE).cloned() else { continue };
        let host = if inbound.address.is_empty() { &address } else { &inbound.address };
        let own = if inbound.is_ready() { socket(host, &inbound) } else { None };
        let exported = match advertised_address.as_str() {
            "" => own.and_then(|own| advertise(&inbound.tags, own)),
            advertised => socket(advertised, &inbound),
        };
        let local = own.map(|address| Endpoint { address, tags: Arc::new(inbound.tags), ingress: None });
        offers.entry(ServiceId { mesh: mesh.to_owned(), tag }).or_default().push(Offer {
            local,
            exported,
            ingress: None,
        });
    }
    offers
}

fn socket(host: &str, inbound: &Inbound) -> Option<SocketAddr> {
    Some(SocketAddr::new(host.parse::<IpAddr>().ok()?, inbound.port.try_into().ok()?))
}

impl Index {
    fn replace(&mut self, key: Key, new: BTreeMap<ServiceId, Vec<Offer>>, changed: &mut BTreeSet<ServiceId>) {
        for service in self.services_of.remove(&key).into_iter().flatten().filter(|it| !new.contains_key(it)) {
            self.offers.entry(service.clone()).or_default().remove(&key);
            changed.insert(service);
        }
        if !new.is_empty() {
            self.services_of.insert(key.clone(), new.keys().cloned().collect());
        }
        for (service, offers) in new {
            let of_service = self.offers.entry(service.clone()).or_default();
            if of_service.get(&key) != Some(&offers) {
                of_service.insert(key.clone(), offers);
                changed.insert(service);
            }
        }
    }

    fn announce(&mut self, zone: &Zone, service: ServiceId) {
        let offers = Vec::from_iter(self.offers.get(&service).into_iter().flat_map(BTreeMap::values).flatten());
        zone.catalog.set_endpoints(zone.name(), &service, offers.iter().filter_map(|it| it.local.clone()).collect());
        let export = |offer: &&Offer| Some(Endpoint { address: offer.exported?, ..offer.local.clone()? });
        let behind = Vec::from_iter(offers.iter().filter_map(|it| Some((it.local.as_ref()?, it.ingress?))));
        zone.ingress.proxy.set_targets(zone.name(), &service, behind.iter().map(|(own, _)| own.address));
        let aliases = Vec::from_iter(behind.into_iter().map(|(own, ingress)| Endpoint {
            address: alias(zone.name(), &service, own.address),
            tags: own.tags.clone(),
            ingress: Some(ingress),
        }));
        let (shard, mut exports) = (summary::shard_of(&service), zone.directory.exports.lock());
        let services = exports.entry(shard).or_default();
        if offers.is_empty() {
            services.remove(&service);
            self.offers.remove(&service);
        } else {
            services.insert(service, offers.iter().filter_map(export).chain(aliases).collect());
        }
        zone.shard_queue.add(shard);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Lists `local>exported` for each inbound that is an offer. `-` stands for none.
    #[track_caller]
    fn check(networking: Value, inbound: Value, expected: &str) {
        let mut spec =
            json!({"networking": {"address": "127.0.0.1", "inbound": [{"port": 80, "tags": {tag::SERVICE: "a"}}]}});
        json_patch::merge(&mut spec["networking"]["inbound"][0], &inbound);
        json_patch::merge(&mut spec["networking"], &networking);
        let offers = offers("m", crate::spec::read(&spec).unwrap(), |_, own| Some(own));
        let show = |offer: &Offer| match (&offer.local, offer.exported) {
            (Some(local), Some(exported)) => format!("{}>{exported}", local.address),
            (Some(local), None) => format!("{}>-", local.address),
            (None, _) => "-".to_owned(),
        };
        assert_eq!(offers.values().flatten().map(show).collect::<String>(), expected);
    }

    #[test]
    fn only_ready_inbounds_with_an_ip_address_are_endpoints() {
        check(json!({}), json!({}), "127.0.0.1:80>127.0.0.1:80");
        check(json!({}), json!({"health": {}}), "-");
        check(json!({}), json!({"state": "Ignored"}), "-");
        check(json!({"address": "vm.example"}), json!({}), "-");
        check(json!({}), json!({"port": RESERVED_PORT}), "");
    }

    #[test]
    fn a_dataplane_may_name_other_addresses() {
        check(json!({}), json!({"address": "::1"}), "[::1]:80>[::1]:80");
        check(json!({"advertisedAddress": "127.0.0.9"}), json!({}), "127.0.0.1:80>127.0.0.9:80");
        check(json!({"advertisedAddress": "vm.example"}), json!({}), "127.0.0.1:80>-");
    }
}
