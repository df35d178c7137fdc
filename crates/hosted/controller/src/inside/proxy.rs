//! The kube-proxy add-on.

use navarch_membership::objects::subject;
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use super::part::{BOOTSTRAPPERS, Item, Part, account};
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
    let files = json!({
        "metadata": {"labels": {"app": NAME}},
        "data": {"config.conf": configuration, "kubeconfig.conf": kubeconfig},
    });
    let mut items = vec![
        Item::new(Resource::SERVICE_ACCOUNTS, NAME, json!({})),
        Item { is_owned: false, ..Item::new(Resource::CONFIG_MAPS, NAME, files) },
        Item::new(Resource::DAEMON_SETS, NAME, daemon_set(&format!("{repository}/{NAME}:{tag}"), &revision)),
    ];
    items.extend(Item::readers(NAME, &Key::new(SYSTEM, NAME), vec![subject("Group", BOOTSTRAPPERS)]));
    let root = Item::cluster_binding("kubeadm:node-proxier", "system:node-proxier", account(NAME));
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
fn daemon_set(image: &str, revision: &str) -> Value {
    let labels = json!({"k8s-app": NAME});
    let container = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/usr/local/bin/kube-proxy", format!("--config={FOLDER}/config.conf"), "--hostname-override=$(NODE_NAME)"],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": {"privileged": true},
        "volumeMounts": [
            {"name": NAME, "mountPath": FOLDER},
            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": true},
        ],
    });
    let pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [
            {"name": NAME, "configMap": {"name": NAME}},
            {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
            {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
        ],
    });
    let metadata = json!({"labels": labels, "annotations": {"navarch.io/configuration": revision}});
    json!({
        "metadata": {"labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": pod}},
    })
}
