//! What navarch keeps inside a running tenant: all that `kubeadm join` needs, the add-ons, and the write permissions.
//!
//! Each part is rendered whether or not it is on. Those that are on are applied, and watched so that edits are
//! undone. Of those that are off, only objects that carry our label are deleted.

mod client;
mod coredns;
pub mod flows;
mod join;
pub mod konnectivity;
pub mod kubelet;
mod part;
mod permissions;
mod proxy;

use std::time::Duration;

use anyhow::Context;
use navarch_runtime::{Error, Key, Resource};
use serde::de::IgnoredAny;

pub use self::client::TenantClients;
pub use self::part::BOOTSTRAPPERS;
use crate::access::{ADMIN_KEY, Admin, Route};
use crate::api::{AddonStatus, AgentStatus, InnerObjectStatus, TenantControlPlane, TenantStatus};
use crate::host::Host;
use crate::sleep;
use crate::stored::{Stored, checksum, track};
use crate::tenant::Site;
use crate::wait::Wait;

const SYSTEM: &str = "kube-system";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

/// What the objects are rendered from.
pub struct Cluster<'a> {
    pub tenant: &'a TenantControlPlane,
    pub site: &'a Site,
    /// The version that every API server runs.
    pub version: &'a str,
    pub minor: u32,
    /// The PEM certificates that nodes are to trust.
    pub authorities: String,
    pub etcd_urls: Vec<String>,
}

pub async fn ensure(
    host: &Host,
    cluster: &Cluster<'_>,
    admin: &Stored,
    status: &mut TenantStatus,
) -> anyhow::Result<()> {
    let Err(error) = Box::pin(converge(host, cluster, admin, status)).await else { return Ok(()) };
    let is_away = matches!(error.downcast_ref(), Some(Error::Unreachable(_) | Error::TimedOut(_)));
    let wait = Wait::new(if is_away { "Unreachable" } else { "BootstrapFailed" }, format!("in the tenant: {error:#}"));
    // A Service passes traffic a moment after its first pod is ready, so tries are frequent while that is news.
    let changed = status.kubernetes_resources.deployment.last_update.unwrap_or_default();
    let age = Duration::try_from(jiff::Timestamp::now().duration_since(changed.0)).unwrap_or_default();
    Err(wait.retry((age / 20).clamp(FIRST_RETRY, SLOWEST_RETRY)).into())
}

async fn converge(host: &Host, cluster: &Cluster<'_>, admin: &Stored, status: &mut TenantStatus) -> anyhow::Result<()> {
    let (tenant, route) = (cluster.tenant, host.options.route);
    let direct = |admin: Admin| match (route, cluster.site.cluster_ip) {
        (Route::Service, Some(ip)) => admin.through(ip, cluster.site.port),
        _ => admin,
    };
    let (way_in, may_sleep) = (direct(Admin::read(&admin.data, tenant, route)?), sleep::idle_limit(tenant).is_ok());
    let tenant_client = host.tenant_clients.open(&tenant.key(), &way_in, may_sleep, &host.client).await?;
    let mut parts =
        vec![join::part(cluster)?, permissions::part(cluster), coredns::part(cluster), proxy::part(cluster)?];
    parts.extend(konnectivity::parts(cluster));
    parts.extend(flows::part(cluster));
    Box::pin(tenant_client.converge(&parts)).await?;

    if !tenant_client.is_admin_verified() {
        let client = direct(Admin::from_key(&admin.data, ADMIN_KEY, tenant, route)?).holder()?;
        let read = client.read::<IgnoredAny>(&Resource::NAMESPACES.path(&Key::cluster(SYSTEM))).await;
        read.context("admin.conf does not work yet")?;
        tenant_client.mark_admin_verified();
    }
    report(cluster, &join::cluster_info(cluster)?, status);
    Ok(())
}

fn report(cluster: &Cluster<'_>, cluster_info: &str, status: &mut TenantStatus) {
    let (wanted, addons, phase) =
        (&cluster.tenant.spec.addons, &mut status.addons, &mut status.kubeadm_phase.bootstrap_token);
    track(&mut phase.checksum, checksum([cluster_info]), &mut phase.last_update);
    let addon = |status: &mut AddonStatus, is_on| track(&mut status.enabled, Some(is_on), &mut status.last_update);
    addon(&mut addons.core_dns, wanted.core_dns.is_some());
    addon(&mut addons.kube_proxy, wanted.kube_proxy.is_some());
    let (Some(wanted), tunnel) = (&wanted.konnectivity, &mut addons.konnectivity) else { return };
    let object = |status: &mut InnerObjectStatus, namespace: &str, name: &str| {
        status.namespace = namespace.to_owned();
        track(&mut status.name, name.to_owned(), &mut status.last_update);
    };
    object(&mut tunnel.sa, SYSTEM, konnectivity::AGENT);
    object(&mut tunnel.clusterrolebinding, "", navarch_controlplane::identity::KONNECTIVITY_USER);
    let AgentStatus { mode, object: agent } = &mut tunnel.agent;
    object(agent, SYSTEM, konnectivity::AGENT);
    track(mode, wanted.agent.mode, &mut agent.last_update);
}
