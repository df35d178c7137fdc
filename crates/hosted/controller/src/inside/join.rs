//! What `kubeadm init` would have left in the cluster for `kubeadm join`, and the rights behind `admin.conf`.

use anyhow::anyhow;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_controlplane::identity::{ADMIN_GROUP, KUBELET_CLIENT_USER};
use navarch_controlplane::objects::rbac::{self, group, user};
use navarch_controlplane::objects::{config_map, string_map};
use navarch_runtime::{Key, Resource};
use serde_json::json;

use super::part::{BOOTSTRAPPERS, Item, Part};
use super::{Cluster, SYSTEM, kubelet};
use crate::access::yaml;
use crate::tenant::cluster_configuration;

const NODES: &str = "system:nodes";
const GET_NODES: &str = "kubeadm:get-nodes";
const SIGNING: &str = "system:certificates.k8s.io:certificatesigningrequests";

pub fn part(cluster: &Cluster<'_>) -> anyhow::Result<Part> {
    let mut items = vec![
        Item::cluster_binding(ADMIN_GROUP, "cluster-admin", group(ADMIN_GROUP)),
        Item::new(Resource::CLUSTER_ROLES, GET_NODES, rbac::cluster_role(vec![rbac::rule("", &["nodes"], &["get"])])),
        Item::cluster_binding(GET_NODES, GET_NODES, group(BOOTSTRAPPERS)),
        Item::cluster_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", group(BOOTSTRAPPERS)),
        Item::cluster_binding(
            "kubeadm:node-autoapprove-bootstrap",
            &format!("{SIGNING}:nodeclient"),
            group(BOOTSTRAPPERS),
        ),
        Item::cluster_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{SIGNING}:selfnodeclient"),
            group(NODES),
        ),
        Item::cluster_binding(
            "kubeadm:apiserver-kubelet-client",
            "system:kubelet-api-admin",
            user(KUBELET_CLIENT_USER),
        ),
    ];
    let mut publish = |key: Key, entry: &str, text: String, role: &str, readers| {
        items.extend(Item::readers(role, &key, readers));
        items.push(Item::at(Resource::CONFIG_MAPS, key, config_map(string_map(&[(entry, &text)]))));
    };
    let machines = || vec![group(BOOTSTRAPPERS), group(NODES)];

    let (key, anyone) = (Key::new("kube-public", "cluster-info"), vec![user("system:anonymous")]);
    publish(key, "kubeconfig", cluster_info(cluster)?, "kubeadm:bootstrap-signer-clusterinfo", anyone);

    let (key, kubeadm) = (Key::new(SYSTEM, "kubeadm-config"), yaml(&cluster_configuration(cluster))?);
    publish(key, "ClusterConfiguration", kubeadm, "kubeadm:nodes-kubeadm-config", machines());

    let kubelet =
        kubelet::configuration(&cluster.tenant.spec).map_err(|fault| anyhow!("configurationJSONPatches: {fault}"))?;
    publish(Key::new(SYSTEM, "kubelet-config"), "kubelet", yaml(&kubelet)?, "kubeadm:kubelet-config", machines());
    Ok(Part { is_on: true, root: None, items })
}

/// The kubeconfig without a user from which a joining node learns whom to trust.
pub fn cluster_info(cluster: &Cluster<'_>) -> anyhow::Result<String> {
    let server = format!("https://{}", cluster.site.public_endpoint());
    let entry = json!({"server": server, "certificate-authority-data": STANDARD.encode(&cluster.authorities)});
    yaml(&json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": entry}]}))
}
