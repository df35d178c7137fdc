//! Which pod or Dataplane a gRPC server is. That decides whether it demands TLS, and which policies select it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use navarch_xds::{Identity, MTLS_TAG, Workload};

use super::authenticator::key_of;
use super::state::Zone;
use crate::convert::pod::Pod;

/// The pod of the mesh that a client is known to be.
pub fn pod_of(zone: &Zone, client: &Identity) -> Option<Arc<Pod>> {
    zone.pods.get(&key_of(&client.name)?).filter(|pod| pod.member().is_some())
}

pub fn find(zone: &Zone, client: &Identity, peer: IpAddr, listening: SocketAddr) -> Workload {
    let port = u32::from(listening.port());
    // A server starts before its pod has an address, and so before there is a Dataplane.
    if let Some(pod) = pod_of(zone, client)
        && let Some(pod) = pod.member()
    {
        let mut labels = pod.labels.clone();
        let inbounds = zone.conversion.inbounds(pod, &zone.selecting(pod)).unwrap_or_default();
        let opted = inbounds.iter().filter(|inbound| inbound.port == port).find_map(|it| it.tags.get(MTLS_TAG));
        labels.extend(opted.map(|value| (MTLS_TAG.to_owned(), value.clone())));
        return Workload { candidates: vec![labels] };
    }
    let is_anywhere = listening.ip().to_canonical().is_unspecified();
    let host = if is_anywhere { peer } else { listening.ip().to_canonical() };
    let (mut at_host, mut elsewhere) = (Vec::new(), Vec::new());
    for stored in zone.dataplanes.in_namespace(&client.namespace).iter().filter(|it| it.mesh == client.mesh) {
        let networking = stored.dataplane().and_then(|dataplane| dataplane.networking).unwrap_or_default();
        for inbound in networking.inbound.into_iter().filter(|inbound| inbound.port == port) {
            let address = if inbound.address.is_empty() { &networking.address } else { &inbound.address };
            let is_at_host = address.parse::<IpAddr>() == Ok(host);
            if is_at_host { &mut at_host } else { &mut elsewhere }.push(inbound.tags);
        }
    }
    // It may connect from another address than the one that it is called at.
    Workload { candidates: if at_host.is_empty() && is_anywhere { elsewhere } else { at_host } }
}
