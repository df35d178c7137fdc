//! The kube-proxy add-on.

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, Container, ObjectFieldSelector, PodSpec, PodTemplateSpec, SecurityContext, ServiceAccount, Toleration,
};
use navarch_api::ObjectMeta;
use navarch_controlplane::objects::{config_map, container, labelled, rbac, selector, string_map, volume};
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use super::part::{BOOTSTRAPPERS, Item, Part, linux_nodes};
use super::{Cluster, SYSTEM};
use crate::access::yaml;
use crate::object::given;
use crate::stored::checksum;
use crate::version::with_v;

const NAME: &str = "kube-proxy";
const FOLDER: &str = "/var/lib/kube-proxy";
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn part(cluster: &Cluster<'_>) -> anyhow::Result<Part> {
    let wanted = &cluster.tenant.spec.addons.kube_proxy;
    let addon = wanted.clone().unwrap_or_default();
    let repository = given(&addon.image_repository).map_or("registry.k8s.io", String::as_str);
    let tag = given(&addon.image_tag).cloned().unwrap_or_else(|| with_v(cluster.version));

    let (configuration, kubeconfig) = (yaml(&configuration(cluster))?, yaml(&kubeconfig(cluster))?);
    let revision = checksum([&configuration, &kubeconfig]);
    let files = ConfigMap {
        metadata: labelled(string_map(&[("app", NAME)])),
        ..config_map(string_map(&[("config.conf", &configuration), ("kubeconfig.conf", &kubeconfig)]))
    };
    let mut items = vec![
        Item::new(Resource::SERVICE_ACCOUNTS, NAME, ServiceAccount::default()),
        Item { is_owned: false, ..Item::new(Resource::CONFIG_MAPS, NAME, files) },
        Item::new(Resource::DAEMON_SETS, NAME, daemon_set(&format!("{repository}/{NAME}:{tag}"), &revision)),
    ];
    items.extend(Item::readers(NAME, &Key::new(SYSTEM, NAME), vec![rbac::group(BOOTSTRAPPERS)]));
    let root =
        Item::cluster_binding("kubeadm:node-proxier", "system:node-proxier", rbac::service_account(SYSTEM, NAME));
    Ok(Part { is_on: wanted.is_some(), root: Some(root), items })
}

fn configuration(cluster: &Cluster<'_>) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": format!("{FOLDER}/kubeconfig.conf")},
        "clusterCIDR": cluster.tenant.spec.network_profile.pod_ranges().join(","),
    })
}

/// It cannot use the `kubernetes` Service, which works only once it runs.
fn kubeconfig(cluster: &Cluster<'_>) -> Value {
    let server = format!("https://{}", cluster.site.public_endpoint());
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": {"server": server, "certificate-authority": format!("{ACCOUNT_FOLDER}/ca.crt")}}],
        "users": [{"name": "default", "user": {"tokenFile": format!("{ACCOUNT_FOLDER}/token")}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    })
}

/// A new `revision` replaces the pods, which read their kubeconfig only once.
fn daemon_set(image: &str, revision: &str) -> DaemonSet {
    let command =
        ["/usr/local/bin/kube-proxy", &format!("--config={FOLDER}/config.conf"), "--hostname-override=$(NODE_NAME)"];
    let node_name = ObjectFieldSelector { api_version: None, field_path: "spec.nodeName".into() };
    let container = Container {
        env: Some(vec![container::field_variable("NODE_NAME", node_name)]),
        security_context: Some(SecurityContext { privileged: Some(true), ..Default::default() }),
        volume_mounts: Some(vec![
            volume::mount(NAME, FOLDER),
            volume::mount("xtables-lock", "/run/xtables.lock"),
            volume::read_only_mount("lib-modules", "/lib/modules"),
        ]),
        ..container::new(NAME, image, &command)
    };
    let pod = PodSpec {
        service_account_name: Some(NAME.into()),
        priority_class_name: Some("system-node-critical".into()),
        host_network: Some(true),
        node_selector: Some(linux_nodes()),
        tolerations: Some(vec![Toleration { operator: Some("Exists".into()), ..Default::default() }]),
        containers: vec![container],
        volumes: Some(vec![
            volume::config_map(NAME, NAME, None),
            volume::host_path("xtables-lock", "/run/xtables.lock", Some("FileOrCreate")),
            volume::host_path("lib-modules", "/lib/modules", None),
        ]),
        ..Default::default()
    };
    let labels = string_map(&[("k8s-app", NAME)]);
    let annotations = string_map(&[("navarch.io/configuration", revision)]);
    let metadata = ObjectMeta { annotations: Some(annotations), ..labelled(labels.clone()) };
    let spec = DaemonSetSpec {
        selector: selector(labels.clone()),
        template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) },
        ..Default::default()
    };
    DaemonSet { metadata: labelled(labels), spec: Some(spec), status: None }
}
