//! What makes a plain kube-apiserver a hub.
//!
//! Call [`install`], start `navarch serve`, then call [`await_available`].

mod access;
pub mod apis;
mod roles;
mod rollouts;
mod serving;
mod webhooks;

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use navarch_api::keys::{self, namespace};
use navarch_api::shared_work::Sharing;
use navarch_api::{crds, kinds};
use navarch_runtime::{Client, Key, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub(crate) use self::apis::availability;
pub use self::apis::await_available;
pub use self::serving::Serving;
use navarch_membership::objects::{self, Object};
use navarch_membership::pull::bootstrap;
use navarch_runtime::wait::{self, Progress};

pub const API_SERVICE: &str = "v1alpha1.cluster.karmada.io";
pub const PROXY_ADMIN: &str = "cluster-proxy-admin";
const ESTABLISH_LIMIT: Duration = Duration::from_secs(60);

/// The name for which the hub verifies the Cluster API's certificate, wherever that runs.
pub const CLUSTER_API_HOST: &str = "karmada-aggregated-apiserver.karmada-system.svc";

#[derive(Clone, Debug)]
pub struct HubOptions {
    /// The PEM certificates that sign the one that `navarch serve` presents.
    /// That one must be valid for [`CLUSTER_API_HOST`] and [`Endpoint::host`].
    /// They sign the hub's own serving certificate too.
    pub ca_bundle: Vec<u8>,
    pub endpoint: Endpoint,
    /// Where members reach the hub's kube-apiserver.
    pub url: String,
    /// As whom `navarch serve` acts.
    pub user: String,
}

/// Where the hub's kube-apiserver finds `navarch serve`.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// On its own machine.
    Loopback { port: u16 },
    /// Behind a Service of the cluster in which both run as pods.
    Service { namespace: String, name: String, port: u16 },
}

impl Endpoint {
    pub fn host(&self) -> String {
        match self {
            Self::Loopback { .. } => "127.0.0.1".into(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }

    fn port(&self) -> u16 {
        let (Self::Loopback { port } | Self::Service { port, .. }) = self;
        *port
    }
}

impl HubOptions {
    fn client_config(&self, path: &str) -> WebhookClientConfig {
        let url = format!("https://{}:{}{path}", self.endpoint.host(), self.endpoint.port());
        WebhookClientConfig { url: Some(url), ca_bundle: Some(ByteString(self.ca_bundle.clone())), service: None }
    }
}

/// Writes everything that `navarch serve` needs, and returns once the hub serves the CRDs.
pub async fn install(hub: &Client, options: &HubOptions) -> anyhow::Result<()> {
    ensure_system_namespace(hub).await?;
    for name in [namespace::CLUSTER, namespace::REVISIONS, &bootstrap::cluster_info().namespace] {
        objects::ensure_namespace(hub, name).await?;
    }
    for object in objects(hub, options).await?.iter().chain(&bootstrap::objects(&options.url, &options.ca_bundle)) {
        object.ensure(hub).await?;
    }
    apis::open_to_add_ons(hub).await?;
    await_established(hub, &crds()).await
}

/// Only a new hub gets the setting that shares Works. Any other keeps its Works until its owner changes that.
pub async fn ensure_system_namespace(hub: &Client) -> anyhow::Result<()> {
    let key = Key::cluster(namespace::SYSTEM);
    let stored = hub.get::<IgnoredAny>(&Resource::NAMESPACES, &key).await;
    if stored.with_context(|| format!("cannot read namespace {key}"))?.is_some() {
        return Ok(());
    }
    let settings = json!({keys::annotation::SHARE_WORKS: Sharing::OF_NEW_HUB.to_string()});
    Object::new(Resource::NAMESPACES, &key, json!({"metadata": {"annotations": settings}})).ensure(hub).await
}

/// What [`install`] writes, in order, but for namespaces and what tokens need.
pub async fn objects(hub: &Client, options: &HubOptions) -> anyhow::Result<Vec<Object>> {
    let (guards, guarding_webhooks) = rollouts::guards(hub, options).await?;
    // Webhooks go before CRDs, so that no object of ours is ever stored unchecked.
    let objects = [
        access::objects(&options.user),
        roles::all(),
        guards,
        webhooks::configurations(options, guarding_webhooks),
        definitions(hub, options).await?,
        apis::objects(hub, options).await?,
    ];
    Ok(objects.into_iter().flatten().collect())
}

/// Writes what `navarch serve --parts fleet,mesh` needs besides.
pub async fn install_mesh(hub: &Client, options: &HubOptions) -> anyhow::Result<()> {
    let webhooks = navarch_mesh::admission::configurations(
        navarch_mesh::admission::Side::Global,
        |path| json!(options.client_config(path)),
        &[keys::HUB_USER.into()],
    );
    let crds = navarch_mesh::crds();
    for (resource, object) in webhooks.into_iter().chain(crds.iter().map(|crd| (Resource::CRDS, crd.clone()))) {
        Object::new(resource, &Key::of(&object), object).ensure(hub).await?;
    }
    for role in navarch_mesh::user_roles() {
        role.ensure(hub).await?;
    }
    await_established(hub, &crds).await
}

pub async fn await_established(hub: &Client, crds: &[Value]) -> anyhow::Result<()> {
    for key in crds.iter().map(Key::of) {
        let established = || async {
            let crd: Value = hub.read(&Resource::CRDS.path(&key)).await?;
            Ok(condition(&crd, "Established"))
        };
        wait::until(ESTABLISH_LIMIT, established).await.with_context(|| format!("the hub does not serve {key}"))?;
    }
    Ok(())
}

/// Whether an object's condition is True, or else its message.
pub fn condition(object: &Value, type_: &str) -> Progress<()> {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|condition| condition["type"] == type_) {
        Some(condition) if condition["status"] == "True" => Progress::Done(()),
        condition => {
            let message = condition.and_then(|condition| condition["message"].as_str());
            Progress::Waiting(message.map_or_else(|| format!("it is not {type_}"), str::to_owned))
        }
    }
}

async fn definitions(hub: &Client, options: &HubOptions) -> anyhow::Result<Vec<Object>> {
    let webhook =
        json!({"clientConfig": options.client_config(keys::webhook::CONVERT), "conversionReviewVersions": ["v1"]});
    let definition = |mut crd: Value| {
        if crds::needs_conversion(&crd) {
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        }
        Object::new(Resource::CRDS, &Key::of(&crd), crd)
    };
    let mut all = crds();
    for kind in [kinds::SERVICE_EXPORT, kinds::SERVICE_IMPORT] {
        let key = Key::cluster(kind.crd_name());
        let stored = hub.get::<Value>(&Resource::CRDS, &key).await.with_context(|| format!("cannot read CRD {key}"))?;
        if stored.is_some_and(|crd| must_stay(&crd, kind.version)) {
            all.retain(|crd| Key::of(crd) != key);
        }
    }
    Ok(all.into_iter().map(definition).collect())
}

/// The CRDs of the Multi-Cluster Services API are not navarch's alone. One that is newer stays, and so does one that
/// someone else has installed and a policy delivers, since replacing it would change the members.
fn must_stay(crd: &Value, version: &str) -> bool {
    let is_newer = crd["spec"]["versions"].as_array().into_iter().flatten().any(|it| it["name"] != version);
    let mut managers = crd["metadata"]["managedFields"].as_array().into_iter().flatten();
    let is_ours = managers.any(|it| it["manager"] == navarch_runtime::FIELD_MANAGER && it["operation"] == "Apply");
    let is_delivered = crd["metadata"]["labels"][keys::label::CLUSTER_POLICY_ID].is_string();
    is_newer || (is_delivered && !is_ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crd_stays_if_it_is_newer_or_is_someone_elses_and_delivered() {
        let stays = |versions: &[&str], manager: &str, policy: Option<&str>| {
            let managers = json!([{"manager": manager, "operation": "Apply"}]);
            let metadata = json!({"labels": {keys::label::CLUSTER_POLICY_ID: policy}, "managedFields": managers});
            let versions = Value::from_iter(versions.iter().map(|name| json!({"name": name})));
            must_stay(&json!({"metadata": metadata, "spec": {"versions": versions}}), "v1alpha1")
        };
        assert!(stays(&["v1alpha1", "v1beta1"], navarch_runtime::FIELD_MANAGER, None));
        assert!(stays(&["v1alpha1"], "karmadactl", Some("id")));
        assert!(!stays(&["v1alpha1"], "karmadactl", None));
        assert!(!stays(&["v1alpha1"], navarch_runtime::FIELD_MANAGER, Some("id")));
    }
}
