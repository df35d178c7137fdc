//! Hosted control planes beside a hub: `serve --parts hosted` in the host, an etcd for the tenants, and the DataStore
//! `default` that leads to it.
//!
//! Tenants have an etcd and an authority of their own, so none of them can crowd or reach the hub's data. Their kinds
//! belong to the whole host, so only one of its hubs can have this.

use anyhow::{Context, bail};
use navarch_api::keys::namespace;
use navarch_api::kinds;
use navarch_controlplane::objects::{rbac, volume};
use navarch_controlplane::pods::{EtcdCluster, SECRET_MODE, Settings, Site};
use navarch_hosted::api::TENANTS;
use navarch_hosted::datastore::{AUTHENTICATION_DISABLED, DATA_STORES, ENABLE_AUTHENTICATION, ISOLATED};
use navarch_membership::InvalidRequest;
use navarch_membership::objects::{self, Object};
use navarch_runtime::{Client, Key, Patch, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::host::{self, items, text};
use super::names::{certificates_of, config_of};
use super::render::{CONFIG_FOLDER, placed_like};
use super::{HUB_LABEL, Hub, KUBECONFIG_KEY, Names, Part, Step};

/// As whom the controller joins tenants to the hub.
pub const USER: &str = "system:navarch:hosted";
/// The client of the tenants' etcd that may do everything, and its name in the bundle.
pub const ROOT: &str = "root";
/// On the objects outside a namespace, since hubs in different ones may have the same [`HUB_LABEL`].
const NAMESPACE_LABEL: &str = "navarch.io/hub-namespace";
const DEFAULT: &str = "default";

pub fn stages(hub: &Hub, site: &Site) -> Vec<(Step, Vec<Value>)> {
    let settings = etcd_settings(hub);
    let etcd = etcd(hub, site, &settings);
    let store = etcd.objects(&hub.etcd_image(), &certificates_of(&etcd.name), &hub.storage);
    vec![(Step::Datastore, store), (Step::Hosting, controller(hub))]
}

/// The hub's etcd's, with compaction, since no tenant's API server may compact the others' history.
pub fn etcd_settings(hub: &Hub) -> Settings {
    let compaction = [("auto-compaction-mode", "periodic"), ("auto-compaction-retention", "5m")];
    let mut extra_args = hub.etcd.extra_args.clone();
    for (flag, value) in compaction {
        extra_args.entry(flag.to_owned()).or_insert_with(|| value.to_owned());
    }
    Settings { extra_args, ..hub.etcd.clone() }
}

pub fn etcd<'a>(hub: &'a Hub, site: &'a Site, settings: &'a Settings) -> EtcdCluster<'a> {
    EtcdCluster { site, name: hub.names.datastore(), dns_domain: &hub.dns_domain, settings }
}

fn controller(hub: &Hub) -> Vec<Value> {
    let name = hub.names.hosted();
    let kubeconfig = volume::secret("hub", &config_of(&name), Some(volume::items("", &[KUBECONFIG_KEY])), SECRET_MODE);
    let settings = Settings {
        replicas: hub.navarch.replicas,
        extra_args: [("hub-kubeconfig".to_owned(), format!("{CONFIG_FOLDER}/{KUBECONFIG_KEY}"))].into(),
        extra_volumes: vec![json!(kubeconfig)],
        extra_volume_mounts: vec![json!(volume::mount("hub", CONFIG_FOLDER))],
        ..placed_like(&hub.navarch)
    };
    let Site { namespace, labels, pull_secrets } = site(hub);
    let (image, rules) = (hub.navarch_image().to_owned(), navarch_hosted::rights());
    let part =
        Part { name, namespace, image, part: "hosted", rules, labels, settings, ports: Vec::new(), pull_secrets };
    [vec![navarch_hosted::joiner_role(&site(hub))], part.objects()].concat()
}

/// It can be written only once the controller has installed its kind.
pub fn data_store(hub: &Hub) -> Value {
    let (site, settings) = (site(hub), etcd_settings(hub));
    let etcd = etcd(hub, &site, &settings);
    let file = |file: String| json!({"secretReference": {"namespace": site.namespace, "name": certificates_of(&etcd.name), "keyPath": file}});
    let pair =
        |name: &str| json!({"certificate": file(format!("{name}.crt")), "privateKey": file(format!("{name}.key"))});
    json!({
        "apiVersion": DATA_STORES.api_version(),
        "kind": DATA_STORES.kind,
        "metadata": {"name": DEFAULT, "labels": site.labels, "annotations": {ENABLE_AUTHENTICATION: "true"}},
        "spec": {
            "driver": "etcd",
            "endpoints": etcd.endpoints(),
            "tlsConfig": {"certificateAuthority": pair("ca"), "clientCertificate": pair(ROOT)},
        },
    })
}

/// What the controller may do on the hub: keep Clusters, with their credentials.
pub fn hub_access() -> Vec<Object> {
    let keep = ["get", "list", "watch", "create", "patch", "delete"];
    let (user, role) = (objects::subject("User", USER), Key::new(namespace::CLUSTER, USER));
    let rules = json!([
        rbac::rule(kinds::CLUSTER_GROUP, &["clusters"], &keep),
        // The Works of a deleted tenant can never be undone, and are abandoned.
        rbac::rule(kinds::WORK_GROUP, &["works"], &["list", "patch", "delete"]),
        rbac::rule("", &["namespaces"], &["get", "delete"]),
    ]);
    vec![
        Object::cluster_role(USER, rules),
        Object::cluster_role_binding(USER, USER, user.clone()),
        Object::role(&role, json!([rbac::rule("", &["secrets"], &["get", "create", "patch"])])),
        Object::role_binding(&role, user),
    ]
}

/// Writes the DataStore `default`, unless the user has one, and says what it still waits for.
pub async fn await_data_store(host: &Client, hub: &Hub) -> anyhow::Result<Option<String>> {
    let key = Key::cluster(DEFAULT);
    let is_foreign = |live: &Value| live["metadata"]["labels"][NAMESPACE_LABEL] != *hub.names.namespace;
    if host::get(host, &DATA_STORES, &key).await?.as_ref().is_some_and(is_foreign) {
        return Ok(None);
    }
    navarch_runtime::ensure(host, &DATA_STORES, &data_store(hub)).await.context("cannot write it")?;
    let live = host::get(host, &DATA_STORES, &key).await?.unwrap_or_default();
    // etcd's version is the user's choice, and no wait would change it.
    let reason = text(&host::condition(&live, ISOLATED)["reason"]);
    if live["status"]["ready"] == true && !["", AUTHENTICATION_DISABLED].contains(&reason) {
        return Ok(None);
    }
    let failed = items(&live["status"]["conditions"]).find(|condition| condition["status"] != "True");
    Ok(Some(failed.map_or("it has not been tried yet", |condition| text(&condition["message"])).to_owned()))
}

/// Refuses a second controller, which would fight the first over every tenant.
pub async fn check_is_alone(host: &Client, names: &Names) -> anyhow::Result<()> {
    let scope = Scope::all().labels("app.kubernetes.io/name=navarch-hosted");
    let controllers = host::list(host, &Resource::DEPLOYMENTS, &scope).await?;
    if let Some(other) = controllers.iter().map(Key::of).find(|key| *key != names.key(names.hosted())) {
        bail!(InvalidRequest(format!(
            "Deployment {other} already hosts control planes here, and there can be only one"
        )));
    }
    Ok(())
}

/// What hosting has that the hub's label does not find in its namespace. Fails while there are tenants.
pub async fn remains(host: &Client, names: &Names) -> anyhow::Result<Vec<(Resource, Key)>> {
    let own = Scope::all().labels(format!("{HUB_LABEL}={},{NAMESPACE_LABEL}={}", names.id(), names.namespace));
    let roles = host::list(host, &Resource::CLUSTER_ROLES, &own).await?;
    if roles.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(tenant) = list_if_served(host, &TENANTS, &Scope::all()).await?.first().map(Key::of) {
        bail!("TenantControlPlane {tenant} would lose its controller and its etcd; delete the hosted clusters first");
    }
    let mut remains = Vec::new();
    for resource in [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS] {
        let calls_us = |it: &&Value| {
            Key::new(text(&service(it)["namespace"]), text(&service(it)["name"])) == names.key(names.hosted())
        };
        let all = host::list(host, &resource, &Scope::all()).await?;
        remains.extend(all.iter().filter(calls_us).map(|it| (resource.clone(), Key::of(it))));
    }
    remains.push((Resource::SECRETS, names.key("navarch-hosted-serving")));
    // The role goes last, as the sign that something is left.
    for resource in [DATA_STORES, Resource::CLUSTER_ROLE_BINDINGS, Resource::CLUSTER_ROLES] {
        remains.extend(list_if_served(host, &resource, &own).await?.iter().map(|it| (resource.clone(), Key::of(it))));
    }
    Ok(remains)
}

/// Lets a deleted DataStore go, now that its controller has.
pub async fn release(host: &Client, resource: &Resource, key: &Key) -> anyhow::Result<()> {
    if *resource != DATA_STORES {
        return Ok(());
    }
    match host.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &json!({"metadata": {"finalizers": null}})).await
    {
        Err(error) if !error.is_not_found() => Err(error).with_context(|| format!("cannot release DataStore {key}")),
        _ => Ok(()),
    }
}

fn service(configuration: &Value) -> &Value {
    &configuration["webhooks"][0]["clientConfig"]["service"]
}

async fn list_if_served(host: &Client, resource: &Resource, scope: &Scope) -> anyhow::Result<Vec<Value>> {
    match host.list(resource, scope).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list {}", resource.plural)),
    }
}

fn site(hub: &Hub) -> Site {
    let mut site = hub.site();
    site.labels.insert(NAMESPACE_LABEL.to_owned(), hub.names.namespace.clone());
    site
}
