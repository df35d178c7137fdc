//! The EndpointSlice that leads a sleeping tenant's Service to this process.
//!
//! A Service has the endpoints of every slice that names it, so its selector stays as it is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use navarch_controlplane::objects::string_map;
use navarch_pki::Credential;
use serde_json::{Value, json};

use super::deployment::Rollout;
use super::service::API_PORT_NAME;
use super::{Pass, Prepared};
use crate::api::{Metadata, TenantStatus};
use crate::names::annotation;
use crate::owned::Place;
use crate::sleep::{Callers, Listener, WakeAddress};

const COMPONENT: &str = "wake";
const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// How long after a pod is ready its Service is taken to lead to it, even if no slice says so.
const ENDPOINT_LIMIT: Duration = Duration::from_secs(5);

/// Has the Service lead to the tenant's listener.
pub(super) async fn begin(pass: Pass<'_>, prepared: &Prepared) -> anyhow::Result<()> {
    let (owned, tenant) = (&pass.host.owned, pass.tenant);
    let (listener, address) = listen(pass, prepared).await?;
    listener.set_awake(false);
    let labels = [(SERVICE_LABEL, tenant.name()), ("endpointslice.kubernetes.io/managed-by", "navarch.io")];
    let extra = Metadata { labels: string_map(&labels), ..Metadata::default() };
    let fields = json!({
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [address.to_string()], "conditions": {"ready": true}}],
        "ports": [{"name": API_PORT_NAME, "protocol": "TCP", "port": listener.address.port()}],
    });
    let place = Place { name: &tenant.key_of(COMPONENT).name, component: COMPONENT };
    owned.apply_fields(owned.endpoint_slices().await?, tenant, place, &extra, fields).await.map(drop)
}

/// Ends a diversion once the pods can take over, since a Service without endpoints refuses connections. Returns
/// whether it goes on.
pub(super) async fn end(
    pass: Pass<'_>,
    prepared: Option<&Prepared>,
    rollout: Option<&Rollout>,
    status: &TenantStatus,
) -> anyhow::Result<bool> {
    let (owned, tenant, own) = (&pass.host.owned, pass.tenant, pass.tenant.key_of(COMPONENT));
    let slices = match owned.endpoint_slices().await {
        // Without the right, no slice was ever written.
        Err(error) if error.lacks_right() && tenant.annotation(annotation::SLEEP_AFTER).is_none() => return Ok(false),
        slices => slices.context("cannot list EndpointSlices")?,
    };
    if slices.get(&own).is_none() {
        return Ok(false);
    }
    let is_serving = rollout.is_some_and(|rollout| rollout.is_current && rollout.is_serving());
    let is_published = |slice: Value| {
        let (metadata, mut endpoints) = (&slice["metadata"], slice["endpoints"].as_array().into_iter().flatten());
        metadata["labels"][SERVICE_LABEL] == tenant.name()
            && metadata["name"] != own.name
            && endpoints.any(|endpoint| endpoint["conditions"]["ready"] == true)
    };
    let changed = status.kubernetes_resources.deployment.last_update.unwrap_or_default();
    let is_overdue = changed.0 < jiff::Timestamp::now() - ENDPOINT_LIMIT;
    let can_take_over =
        is_serving && (is_overdue || slices.in_namespace(&own.namespace).iter().any(|it| is_published(it.json())));
    if can_take_over || tenant.spec.replicas() == 0 {
        owned.remove(slices, tenant, &own.name).await?;
        if let Some(listener) = pass.host.sleepers.listener(&tenant.key()) {
            listener.set_awake(true);
        }
        return Ok(false);
    }
    if is_serving {
        pass.requeue.after(ENDPOINT_LIMIT);
    }
    // The slice may lead to a process that has ended.
    if let Some(prepared) = prepared {
        begin(pass, prepared).await?;
    }
    Ok(true)
}

/// The tenant's listener, with its current certificates, and the address under which nodes reach it.
pub(super) async fn listen(pass: Pass<'_>, prepared: &Prepared) -> anyhow::Result<(Arc<Listener>, IpAddr)> {
    let (host, tenant, key) = (pass.host, pass.tenant, pass.tenant.key());
    let service = prepared.site.cluster_ip.context("the Service has no cluster IP")?;
    let (local, advertised) = addresses(host.options.wake, service, source_towards)?;
    let server = Credential::read(&prepared.secrets.server.data, "apiserver");
    let callers = Callers::new(&prepared.trust.bundle(), tenant.annotation(annotation::WAKE_ON_TOKEN) == Some("true"))?;
    if let Some(listener) = host.sleepers.listener(&key).filter(|listener| listener.address.ip() == local) {
        listener.update(&server, callers)?;
        return Ok((listener, advertised));
    }
    // After a restart the slice can often stay as it is.
    let slice = host.owned.endpoint_slices().await?.get(&tenant.key_of(COMPONENT));
    let port = slice.and_then(|slice| u16::try_from(slice.json()["ports"][0]["port"].as_u64()?).ok()).unwrap_or(0);
    let (queue, called) = (host.tenant_queue.clone(), key.clone());
    let listener = Arc::new(Listener::open((local, port), &server, callers, move || queue.add(called.clone())).await?);
    host.sleepers.listeners.lock().insert(key, listener.clone());
    Ok((listener, advertised))
}

/// The address to listen on, and the one to publish.
fn addresses(
    WakeAddress { listen, advertised }: WakeAddress,
    service: IpAddr,
    source_towards: fn(IpAddr) -> Option<IpAddr>,
) -> anyhow::Result<(IpAddr, IpAddr)> {
    let is_usable = |ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified() && *ip != service;
    let (local, advertised) = match advertised {
        Some(advertised) => (listen, advertised),
        None if is_usable(&listen) => (listen, listen),
        None => {
            let own = source_towards(service).filter(is_usable);
            let own = own.context("navarch has no address that nodes could reach; pass it --wake-address")?;
            (own, own)
        }
    };
    ensure!(
        advertised.is_ipv4() == service.is_ipv4(),
        "navarch's address {advertised} is not of the family of the Service's {service}; pass it another --wake-address"
    );
    Ok((local, advertised))
}

/// In a pod, this is the pod's address. Connecting a UDP socket only looks up the route, and sends nothing.
fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any = if peer.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process has the address 10.244.0.5, and no IPv6.
    #[track_caller]
    fn check(listen: &str, advertised: &str, service: &str, expected: &str) {
        let wake = WakeAddress { listen: listen.parse().unwrap(), advertised: advertised.parse().ok() };
        let found = addresses(wake, service.parse().unwrap(), |peer| peer.is_ipv4().then(|| [10, 244, 0, 5].into()));
        let found = found.map_or_else(|error| error.to_string(), |(local, published)| format!("{local} {published}"));
        assert!(found.contains(expected), "{found}");
    }

    #[test]
    fn the_published_address_is_one_that_nodes_can_reach() {
        check("0.0.0.0", "", "10.96.0.9", "10.244.0.5 10.244.0.5");
        check("127.0.0.1", "", "10.96.0.9", "10.244.0.5 10.244.0.5");
        check("192.0.2.7", "", "10.96.0.9", "192.0.2.7 192.0.2.7");
        check("0.0.0.0", "192.0.2.8", "10.96.0.9", "0.0.0.0 192.0.2.8");
        check("0.0.0.0", "", "fd00::9", "no address");
        check("192.0.2.7", "", "fd00::9", "not of the family");
    }
}
