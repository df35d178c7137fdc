//! Control planes that run as pods, behind Kamaji's API.
//!
//! [`run`] turns each TenantControlPlane into a Service, certificates, a share of a DataStore and a Deployment, and then
//! prepares the running cluster for `kubeadm join`. Every step compares before it writes, so a pass over an unchanged
//! tenant writes nothing, and the process can be killed at any instant.

pub mod access;
mod admission;
pub mod api;
pub mod backup;
pub mod cluster_api;
pub mod datastore;
mod generator;
mod host;
mod inside;
mod keys;
pub mod manage;
pub mod membership;
mod metrics;
pub mod names;
mod object;
mod owned;
mod renewal;
mod sleep;
pub mod stored;
mod tenant;
mod version;
mod wait;

use std::convert::Infallible;
use std::sync::Arc;

use jiff::SignedDuration;
use navarch_runtime::admission::Callback;
use navarch_runtime::{Client, Controller, Health, Key, Manager, Recorder, Term, drive};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::access::Route;
pub use self::admission::{joiner_role, routes};
use self::host::Host;
use self::metrics::Metrics;
pub use self::sleep::WakeAddress;

const LEASE: &str = "navarch-hosted";
const TENANT_WORKERS: usize = 8;

#[derive(Clone)]
pub struct Options {
    /// This process's name on the Lease.
    pub identity: String,
    /// Where the Lease is.
    pub namespace: String,
    /// The DataStore of a tenant that names none.
    pub default_store: String,
    /// How long the certificates last that are renewed every year by default.
    pub certificate_lifetime: SignedDuration,
    pub route: Route,
    pub wake: WakeAddress,
    /// The hub that labelled tenants join.
    pub hub: Option<Client>,
    /// Whether this process [serves](cluster_api::is_provider) KamajiControlPlanes.
    pub is_provider: bool,
}

pub fn crds() -> Vec<Value> {
    served_crds(true)
}

/// The CRDs and webhook configurations of a process that registers itself.
pub fn registration(callback: &Callback, is_provider: bool) -> Vec<Value> {
    [served_crds(is_provider), admission::webhooks(callback, is_provider)].concat()
}

fn served_crds(is_provider: bool) -> Vec<Value> {
    let mut crds = vec![datastore::crd(), api::generator_crd(), api::tenant_crd()];
    if is_provider {
        crds.extend(api::control_plane_crds());
    }
    crds
}

/// The rules of a ClusterRole for a process that runs this part and registers it.
pub fn rights() -> Vec<Value> {
    const READ: &[&str] = &["get", "list", "watch"];
    const WRITE: &[&str] = &["get", "create", "update", "patch"];
    const ALL: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let named = |group, resources, names: Vec<String>| {
        let mut rule = rule(group, resources, WRITE);
        rule["resourceNames"] = names.into();
        rule
    };
    let statuses = ["tenantcontrolplanes/status", "datastores/status", "kubeconfiggenerators/status"];
    let webhooks = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    let for_tenants = vec![
        rule(api::GROUP, &["tenantcontrolplanes", "datastores"], &["get", "list", "watch", "update", "patch"]),
        rule(api::GROUP, &["kubeconfiggenerators"], READ),
        rule(api::GROUP, &statuses, &["get", "update", "patch"]),
        // Some clusters ask for this before an object may block its owner's deletion.
        rule(api::GROUP, &["tenantcontrolplanes/finalizers"], &["update"]),
        rule("", &["secrets", "configmaps", "services"], ALL),
        rule("", &["namespaces"], READ),
        rule("", &["pods"], &["list", "delete"]),
        rule("", &["events"], &["create"]),
        rule("apps", &["deployments"], ALL),
        rule("discovery.k8s.io", &["endpointslices"], ALL),
        rule("networking.k8s.io", &["ingresses"], ALL),
        rule("gateway.networking.k8s.io", &["tlsroutes"], ALL),
        rule("gateway.networking.k8s.io", &["gateways"], &["get"]),
        rule("coordination.k8s.io", &["leases"], &["create"]),
        named("coordination.k8s.io", &["leases"], vec![LEASE.to_owned()]),
        // These are created by server-side apply, which a rule with names does allow.
        named("admissionregistration.k8s.io", &webhooks, vec![admission::CONFIGURATION.to_owned()]),
        named(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            crds().iter().map(|it| Key::of(it).name).collect(),
        ),
    ];
    [for_tenants, cluster_api::rights()].concat()
}

/// Runs the controllers whenever this process leads, until `stop` is cancelled.
pub fn run(client: Client, options: Options, health: Health, stop: CancellationToken) -> impl Future<Output = ()> {
    let metrics = Metrics::register(&health);
    let manager = Manager::new(&client, Key::new(&options.namespace, LEASE), options.identity.clone(), &health)
        .unready_until_synced("the tenants' objects are still being listed");
    let client = manager.fence(&client);
    async move { manager.run(&stop, |term| run_term(term, &client, &options, &metrics)).await }
}

async fn run_term(term: Term, client: &Client, options: &Options, metrics: &Metrics) {
    let (events, event_writer) = Recorder::new(client.clone());
    let host = Host::new(client.clone(), options.clone(), events, metrics.clone());
    metrics.describe(&host);
    let watches = futures::future::join(host.watch(), event_writer);
    term.watch_and_lead(watches, host.synced(), controllers(&host)).await;
}

async fn controllers(host: &Arc<Host>) -> Infallible {
    let (health, named) = (&host.metrics.health, Controller::named);
    let tenants = |key| tenant::reconcile(host.clone(), key);
    let generators = |key| generator::reconcile(host.clone(), key);
    let joining = async {
        let Some(hub) = host.options.hub.clone() else { return std::future::pending().await };
        let (client, hub) = (host.client.clone(), hub.fenced_like(&host.client));
        membership::run(client, hub, host.tenants.clone(), host.events.clone(), health, host.owned.clone()).await
    };
    let providing = async {
        if host.options.is_provider { cluster_api::run(host.clone()).await } else { std::future::pending().await }
    };
    tokio::select! {
        never = drive(named("tenant"), health, &host.tenant_queue, TENANT_WORKERS, tenants) => never,
        never = drive(named("kubeconfig-generator"), health, &host.generator_queue, 1, generators) => never,
        never = host.storage.run(health) => never,
        never = joining => never,
        never = providing => never,
        never = host.keys.restock() => never,
    }
}
