//! What a hub needs so that a token can find it, and ask it for a certificate.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_runtime::{Key, Resource};
use serde_json::json;

use crate::objects::{self, Object};

/// The group of the tokens that may register a cluster.
pub const TOKEN_GROUP: &str = "system:bootstrappers:karmada:default-cluster-token";
/// The subresource of certificate requests that one must be allowed to create for the hub to approve a registration.
pub const APPROVAL_SUBRESOURCE: &str = "clusteragent";

const READER: &str = "system:karmada:bootstrap-signer-clusterinfo";
const REQUESTER: &str = "system:karmada:agent-bootstrap";
const APPROVED: &str = "system:karmada:certificatesigningrequest:autoapprover";

/// The ConfigMap with the hub's address and authority, which anyone may read.
pub fn cluster_info() -> Key {
    Key::new("kube-public", "cluster-info")
}

/// For a hub that members reach at `url`, and whose serving certificate `authority` signs.
pub fn objects(url: &str, authority: &[u8]) -> Vec<Object> {
    let info = cluster_info();
    let cluster = json!({"server": url, "certificate-authority-data": STANDARD.encode(authority)});
    let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]});
    let reader = Key::new(&info.namespace, READER);
    let read = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [info.name], "verbs": ["get"]});
    let requests = |subresource: &str, verbs: &[&str]| {
        let resource = format!("certificatesigningrequests{subresource}");
        json!([{"apiGroups": ["certificates.k8s.io"], "resources": [resource], "verbs": verbs}])
    };
    let tokens = || objects::subject("Group", TOKEN_GROUP);
    vec![
        Object::new(Resource::CONFIG_MAPS, &info, json!({"data": {"kubeconfig": format!("{kubeconfig:#}\n")}})),
        Object::role(&reader, json!([read])),
        Object::role_binding(&reader, objects::subject("User", "system:anonymous")),
        // The built-in `system:node-bootstrapper` could also list the requests of every other cluster.
        Object::cluster_role(REQUESTER, requests("", &["create", "get"])),
        Object::cluster_role_binding(REQUESTER, REQUESTER, tokens()),
        Object::cluster_role(APPROVED, requests(&format!("/{APPROVAL_SUBRESOURCE}"), &["create"])),
        Object::cluster_role_binding("system:karmada:agent-autoapprove-bootstrap", APPROVED, tokens()),
    ]
}
