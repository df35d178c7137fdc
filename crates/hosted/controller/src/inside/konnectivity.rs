//! The agents of the konnectivity add-on, which dial out from the nodes to the server beside the API server.

use navarch_controlplane::identity::KONNECTIVITY_USER;
use navarch_membership::objects::subject;
use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::Cluster;
use super::part::{Item, Part};
use crate::api::{AgentMode, Konnectivity};
use crate::object::given;
use crate::tenant::{Precedence, merge, split_hostname};

pub const AGENT: &str = "konnectivity-agent";
pub const ADMIN_PORT: u16 = 8133;
pub const HEALTH_PORT: u16 = 8134;

const TOKEN: &str = "konnectivity-agent-token";
const TOKEN_FOLDER: &str = "/var/run/secrets/tokens";

pub fn parts(cluster: &Cluster<'_>) -> [Part; 3] {
    let wanted = &cluster.tenant.spec.addons.konnectivity;
    let addon = wanted.clone().unwrap_or_default();
    let labels = json!({"k8s-app": AGENT});
    let workload = |mode, resource, replicas: Option<i32>| {
        let template = json!({"metadata": {"labels": labels}, "spec": pod(cluster, &addon)});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        let items = vec![Item::new(resource, AGENT, json!({"metadata": {"labels": labels}, "spec": spec}))];
        Part { is_on: wanted.is_some() && addon.agent.mode == Some(mode), root: None, items }
    };
    let rights = vec![
        Item::new(Resource::SERVICE_ACCOUNTS, AGENT, json!({})),
        Item::cluster_binding(KONNECTIVITY_USER, "system:auth-delegator", subject("User", KONNECTIVITY_USER)),
    ];
    [
        Part { is_on: wanted.is_some(), root: None, items: rights },
        workload(AgentMode::DaemonSet, Resource::DAEMON_SETS, None),
        workload(AgentMode::Deployment, Resource::DEPLOYMENTS, addon.agent.replicas),
    ]
}

pub fn image(name: &str, tag: &str, minor: u32) -> String {
    if tag.is_empty() { format!("{name}:v0.{minor}.0") } else { format!("{name}:{tag}") }
}

pub fn liveness(delay: u32, timeout: u32) -> Value {
    let check = json!({"scheme": "HTTP", "port": HEALTH_PORT, "path": "/healthz"});
    json!({"httpGet": check, "initialDelaySeconds": delay, "timeoutSeconds": timeout})
}

fn pod(cluster: &Cluster<'_>, Konnectivity { server, agent }: &Konnectivity) -> Value {
    let ours = vec![
        format!("--admin-server-port={ADMIN_PORT}"),
        "--ca-cert=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt".to_owned(),
        format!("--health-server-port={HEALTH_PORT}"),
        "--logtostderr=true".to_owned(),
        format!("--proxy-server-host={}", server_host(cluster)),
        format!("--proxy-server-port={}", server.port),
        format!("--service-account-token-path={TOKEN_FOLDER}/{TOKEN}"),
        "-v=8".to_owned(),
    ];
    let token = json!({"path": TOKEN, "audience": KONNECTIVITY_USER, "expirationSeconds": 3600});
    json!({
        "serviceAccountName": AGENT,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": agent.host_network,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": given(&agent.tolerations),
        "containers": [{
            "name": AGENT,
            "image": image(&agent.image, &agent.version, cluster.minor),
            "imagePullPolicy": "IfNotPresent",
            "command": ["/proxy-agent"],
            "args": merge(ours, &agent.extra_args, Precedence::Theirs),
            "volumeMounts": [{"name": TOKEN, "mountPath": TOKEN_FOLDER}],
            "livenessProbe": liveness(15, 15),
        }],
        "volumes": [{"name": TOKEN, "projected": {"sources": [{"serviceAccountToken": token}]}}],
    })
}

/// Never the host of an Ingress, which carries only the API server's port.
fn server_host<'a>(cluster: &Cluster<'a>) -> &'a str {
    let spec = &cluster.tenant.spec;
    let gateway = spec.control_plane.gateway.as_ref().map_or("", |gateway| split_hostname(&gateway.hostname).0);
    let preferred = [gateway, &spec.network_profile.advertise_address];
    preferred.into_iter().find(|host| !host.is_empty()).unwrap_or(&cluster.site.address)
}
