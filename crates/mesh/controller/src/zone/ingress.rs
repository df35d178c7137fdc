//! Where other zones reach this zone's ingress. The Service that leads to it says so, and so turns it on.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use navarch_runtime::Key;
use navarch_xds::ingress::Ingress;
use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::state::Zone;

/// In the zone's own namespace.
pub const INGRESS_SERVICE: &str = "navarch-mesh-ingress";
const RESOLVE_EVERY: Duration = Duration::from_secs(30);
const RESOLVE_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct State {
    pub proxy: Ingress,
    /// Whether this process has a listener for it.
    is_listening: bool,
    address: Mutex<Address>,
    pub service_changed: Notify,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Address {
    /// The zone has no ingress, so its pods are taken to be routable.
    #[default]
    None,
    Pending,
    At(SocketAddr),
}

impl State {
    pub fn new(is_listening: bool) -> Self {
        Self { is_listening, ..Self::default() }
    }

    pub fn address(&self) -> Address {
        *self.address.lock()
    }
}

pub async fn follow(zone: &Zone) -> Infallible {
    zone.directory.synced().await;
    loop {
        tokio::select! {
            () = zone.ingress.service_changed.notified() => {}
            () = sleep(RESOLVE_EVERY), if zone.ingress.address() != Address::None => {}
        }
        refresh(zone).await;
    }
}

pub async fn refresh(zone: &Zone) {
    let address = find(zone).await;
    if std::mem::replace(&mut *zone.ingress.address.lock(), address) != address {
        if let Address::At(address) = address {
            tracing::info!(%address, "other zones reach services with mutual TLS through the ingress");
        }
        zone.pods.values().iter().filter_map(|pod| pod.member()).for_each(|pod| zone.directory.touch(pod.key.clone()));
    }
}

async fn find(zone: &Zone) -> Address {
    let service = zone.services.get(&Key::new(&zone.namespace, INGRESS_SERVICE));
    let Some(service) = service.filter(|_| zone.ingress.is_listening) else { return Address::None };
    let Some(port) = service.spec.ports.first() else { return Address::Pending };
    if let Ok(Some(address)) = service.advertised(port) {
        return Address::At(address);
    }
    let Some(host) = service.balancer.as_ref().map(|it| it.hostname.as_str()).filter(|host| !host.is_empty()) else {
        tracing::warn!(
            "Service {INGRESS_SERVICE} has no address, so other zones cannot call through it; wait for its load \
             balancer, or annotate it with navarch.io/mesh-address"
        );
        return Address::Pending;
    };
    // gRPC takes only an IP address for a proxy. The one in use stays for as long as the name has it.
    let last = zone.ingress.address();
    let Ok(Ok(found)) = timeout(RESOLVE_TIME, lookup_host((host, port.port))).await else {
        tracing::warn!(host, "cannot resolve the name of the ingress's load balancer");
        return if last == Address::None { Address::Pending } else { last };
    };
    found.min_by_key(|address| (Address::At(*address) != last, *address)).map_or(Address::Pending, Address::At)
}
