//! The agents of the konnectivity add-on, which dial out from the nodes to the server beside the API server.

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    Container, PodSpec, PodTemplateSpec, Probe, ServiceAccount, ServiceAccountTokenProjection, VolumeProjection,
};
use navarch_controlplane::identity::KONNECTIVITY_USER;
use navarch_controlplane::objects::{container, labelled, rbac, selector, string_map, volume};
use navarch_runtime::Resource;

use super::Cluster;
use super::part::{Item, Part, linux_nodes};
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
    let labels = string_map(&[("k8s-app", AGENT)]);
    let (metadata, selector) = (labelled(labels.clone()), selector(labels));
    let template = PodTemplateSpec { metadata: Some(metadata.clone()), spec: Some(pod(cluster, &addon)) };

    let spec = DaemonSetSpec { selector: selector.clone(), template: template.clone(), ..Default::default() };
    let daemon_set = DaemonSet { metadata: metadata.clone(), spec: Some(spec), status: None };
    let spec = DeploymentSpec { replicas: addon.agent.replicas, selector, template, ..Default::default() };
    let deployment = Deployment { metadata, spec: Some(spec), status: None };
    let workload =
        |mode, item| Part { is_on: wanted.is_some() && addon.agent.mode == Some(mode), root: None, items: vec![item] };

    let rights = vec![
        Item::new(Resource::SERVICE_ACCOUNTS, AGENT, ServiceAccount::default()),
        Item::cluster_binding(KONNECTIVITY_USER, "system:auth-delegator", rbac::user(KONNECTIVITY_USER)),
    ];
    [
        Part { is_on: wanted.is_some(), root: None, items: rights },
        workload(AgentMode::DaemonSet, Item::new(Resource::DAEMON_SETS, AGENT, daemon_set)),
        workload(AgentMode::Deployment, Item::new(Resource::DEPLOYMENTS, AGENT, deployment)),
    ]
}

pub fn image(name: &str, tag: &str, minor: u32) -> String {
    if tag.is_empty() { format!("{name}:v0.{minor}.0") } else { format!("{name}:{tag}") }
}

pub fn liveness(delay: i32, timeout: i32) -> Probe {
    Probe {
        initial_delay_seconds: Some(delay),
        timeout_seconds: Some(timeout),
        ..container::http_probe(Some("HTTP"), HEALTH_PORT, "/healthz")
    }
}

fn pod(cluster: &Cluster<'_>, Konnectivity { server, agent }: &Konnectivity) -> PodSpec {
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
    let container = Container {
        args: Some(merge(ours, &agent.extra_args, Precedence::Theirs)),
        volume_mounts: Some(vec![volume::mount(TOKEN, TOKEN_FOLDER)]),
        liveness_probe: Some(liveness(15, 15)),
        ..container::new(AGENT, &image(&agent.image, &agent.version, cluster.minor), &["/proxy-agent"])
    };
    let token = ServiceAccountTokenProjection {
        path: TOKEN.into(),
        audience: Some(KONNECTIVITY_USER.into()),
        expiration_seconds: Some(3600),
    };
    let token = VolumeProjection { service_account_token: Some(token), ..Default::default() };
    PodSpec {
        service_account_name: Some(AGENT.into()),
        priority_class_name: Some("system-cluster-critical".into()),
        host_network: Some(agent.host_network),
        node_selector: Some(linux_nodes()),
        tolerations: given(&agent.tolerations).map(|all| all.iter().map(Into::into).collect()),
        containers: vec![container],
        volumes: Some(vec![volume::projected(TOKEN, vec![token], None)]),
        ..Default::default()
    }
}

/// Never the host of an Ingress, which carries only the API server's port.
fn server_host<'a>(cluster: &Cluster<'a>) -> &'a str {
    let spec = &cluster.tenant.spec;
    let gateway = spec.control_plane.gateway.as_ref().map_or("", |gateway| split_hostname(&gateway.hostname).0);
    let preferred = [gateway, &spec.network_profile.advertise_address];
    preferred.into_iter().find(|host| !host.is_empty()).unwrap_or(&cluster.site.address)
}
