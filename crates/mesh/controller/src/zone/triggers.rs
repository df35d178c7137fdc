//! What each change in the cluster sets off. Rules and other zones' endpoints go straight to the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_runtime::{Cache, Key};
use navarch_xds::ServiceId;

use super::INGRESS_SERVICE;
use super::state::Zone;
use crate::certificates::Mesh;
use crate::convert::pod::Pod;
use crate::convert::service::Service;
use crate::summary::{self, REGION, SHARDS, Summary};

pub fn subscribe(zone: &Arc<Zone>, is_federated: bool) {
    on(zone, &zone.pods, pod_changed);
    on(zone, &zone.services, service_changed);
    on(zone, &zone.namespaces, |zone, key, old, new| {
        if old != new {
            touch_all(zone, zone.pods.in_namespace(&key.name), |_| true);
            zone.dataplanes.in_namespace(&key.name).iter().for_each(|dataplane| touch(zone, &dataplane.key));
            zone.policies.in_namespace(&key.name).iter().for_each(|policy| zone.policy_queue.add(policy.key.clone()));
        }
        // Its accounts may have gained or lost the right to a certificate.
        if old.zip(new).is_some_and(|(old, new)| old != new) {
            zone.meshes.values().iter().for_each(|mesh| zone.issuer_queue.add(mesh.name.clone()));
        }
    });
    on(zone, &zone.meshes, mesh_changed);
    on(zone, &zone.policies, |zone, key, _, new| {
        zone.catalog.set_policy(&key.namespace, &key.name, new.map(|policy| policy.spec()).as_ref());
        zone.policy_queue.add(key.clone());
    });
    on(zone, &zone.dataplanes, |zone, key, _, _| touch(zone, key));
    on(zone, &zone.ingresses, |zone, key, _, _| zone.pod_queue.add(key.clone()));
    on(zone, &zone.egresses, |zone, key, _, _| zone.pod_queue.add(key.clone()));
    for &(kind, ref rules) in &zone.rules {
        on(zone, rules, move |zone, key, _, new| match new {
            Some(rule) => zone.catalog.set_rule(kind, &key.name, &rule.mesh, &rule.spec()),
            None => zone.catalog.remove_rule(kind, &key.name),
        });
    }
    if is_federated {
        on(zone, &zone.summaries, copy_changed);
    }
}

fn on<T: Send + Sync + 'static>(
    zone: &Arc<Zone>,
    cache: &Cache<T>,
    react: impl Fn(&Zone, &Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
) {
    let zone = Arc::downgrade(zone);
    cache.subscribe(move |key, old, new| {
        if let Some(zone) = zone.upgrade() {
            react(&zone, key, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
    });
}

fn touch(zone: &Zone, key: &Key) {
    zone.directory.touch(key.clone());
    zone.pod_queue.add(key.clone());
}

fn touch_all(zone: &Zone, pods: Vec<Arc<Pod>>, is_concerned: impl Fn(&navarch_api::Labels) -> bool) {
    let concerned = pods.iter().filter_map(|pod| pod.member()).filter(|pod| is_concerned(&pod.labels));
    concerned.for_each(|pod| touch(zone, &pod.key));
}

fn mesh_changed(zone: &Zone, key: &Key, old: Option<&Mesh>, new: Option<&Mesh>) {
    zone.catalog.set_mesh(&key.name, new.map(Mesh::mtls));
    if old != new {
        zone.issuer_queue.add(key.name.clone());
    }
    // A Dataplane is refused while its Mesh is missing, and only mutual TLS passes the ingress.
    if old.map(Mesh::mtls) != new.map(Mesh::mtls) {
        touch_all(zone, zone.pods.values(), |_| true);
        zone.policies.values().iter().for_each(|policy| zone.policy_queue.add(policy.key.clone()));
    }
}

fn pod_changed(zone: &Zone, key: &Key, old: Option<&Pod>, new: Option<&Pod>) {
    if let Some(account) = new.and_then(Pod::account).filter(|new| old.and_then(Pod::account) != Some(new)) {
        zone.identity_queue.add(account.secret());
    }
    let takes_part = [old, new].into_iter().flatten().any(|pod| pod.member != Ok(None));
    if old != new && (takes_part || zone.dataplanes.get(key).is_some()) {
        touch(zone, key);
    }
}

fn service_changed(zone: &Zone, key: &Key, old: Option<&Service>, new: Option<&Service>) {
    if old == new {
        return;
    }
    zone.service_queue.add(key.clone());
    if key.namespace == zone.namespace && key.name == INGRESS_SERVICE {
        zone.ingress.service_changed.notify_one();
    }
    touch_all(zone, zone.pods.in_namespace(&key.namespace), |labels| {
        [old, new].into_iter().flatten().any(|it| it.selects(labels, &zone.conversion.disregarded_keys).is_some())
    });
}

fn copy_changed(zone: &Zone, key: &Key, old: Option<&summary::Stored>, new: Option<&summary::Stored>) {
    let Some((other, name)) = summary::copied_from(&key.name) else { return };
    zone.copy_queue.add(key.name.clone());
    if name == REGION {
        return region_changed(zone, other, new.and_then(|it| it.summary.as_ref()));
    }
    if other == zone.name() {
        return;
    }
    let (before, after) = (by_id(old), by_id(new));
    for id in before.keys().filter(|id| !after.contains_key(id)) {
        zone.catalog.set_endpoints(other, id, Vec::new());
    }
    for (id, service) in after.iter().filter(|(id, service)| before.get(id) != Some(service)) {
        zone.catalog.set_endpoints(other, id, service.endpoints(other));
    }
}

fn region_changed(zone: &Zone, other: &str, new: Option<&Summary>) {
    zone.catalog.set_region(other, new.map_or("", |it| &it.region));
    zone.catalog.set_silent(other, new.is_some_and(|it| it.silence.is_some()));
    // Whether its endpoints are copied at all depends on how long it has been silent.
    (0..SHARDS).for_each(|shard| zone.copy_queue.add(format!("{other}.{}", summary::shard_name(shard))));
}

fn by_id(stored: Option<&summary::Stored>) -> BTreeMap<ServiceId, &summary::Service> {
    stored.into_iter().flat_map(summary::Stored::services).map(|service| (service.id(), service)).collect()
}
