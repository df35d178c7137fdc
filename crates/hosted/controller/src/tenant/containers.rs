//! The containers of a tenant's pod, and the volumes that they mount.

use navarch_controlplane::Component;
use navarch_controlplane::identity::KONNECTIVITY_USER;
use navarch_controlplane::tenant::{KUBECONFIGS, PKI, Tenant};
use serde_json::{Value, json};

use super::arguments::{Precedence, flag, merge};
use super::deployment::Inputs;
use crate::api::{KonnectivityServer, Probe, Probes, Resources, SecurityContext, VolumeMount};
use crate::inside::konnectivity::{self, AGENT};
use crate::names::component;

pub const EGRESS_FILE: &str = "egress-selector-configuration.yaml";
pub const KONNECTIVITY_KUBECONFIG: &str = "konnectivity-server.conf";
pub const KONNECTIVITY_SOCKET: &str = "/run/konnectivity/konnectivity-server.socket";

const PKI_VOLUME: &str = "etc-kubernetes-pki";
const SOCKET_MOUNT: (&str, &str) = ("konnectivity-uds", "/run/konnectivity");
const EGRESS_MOUNT: (&str, &str) = ("egress-selector-configuration", "/etc/kubernetes/konnectivity/configurations");
const KONNECTIVITY_VOLUME: &str = "konnectivity-server-kubeconfig";
const CA_MOUNTS: [(&str, &str); 3] = [
    ("etc-ca-certificates", "/etc/ca-certificates"),
    ("usr-share-ca-certificates", "/usr/share/ca-certificates"),
    ("usr-local-share-ca-certificates", "/usr/local/share/ca-certificates"),
];
const FILE_MODE: u32 = 0o644;

const SCHEDULER_PORT: u16 = 10259;
const CONTROLLER_MANAGER_PORT: u16 = 10257;

/// The API server's flags that a user may set instead.
const REPLACEABLE: &[&str] = &[
    "allow-privileged",
    "authorization-mode",
    "enable-bootstrap-token-auth",
    "endpoint-reconciler-type",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-username-headers",
    "service-account-issuer",
    "shutdown-watch-termination-grace-period",
];

pub fn containers(inputs: &Inputs<'_>) -> Vec<Value> {
    let (spec, network) = (&inputs.tenant.spec, &inputs.tenant.spec.network_profile);
    let tenant = Tenant {
        name: inputs.tenant.name().to_owned(),
        port: network.port,
        advertise: inputs.advertise,
        service_ranges: network.service_ranges(),
        pod_ranges: network.pod_ranges(),
        admission_plugins: spec.kubernetes.admission_controllers.clone(),
        kubelet_address_types: spec.kubernetes.kubelet.preferred_address_types.clone(),
        etcd_urls: inputs.backend.endpoints.clone(),
        etcd_prefix: inputs.backend.prefix.clone(),
        trust_file: inputs.trust_file,
    };
    let components = [api_server(inputs, &tenant), scheduler(inputs, &tenant), controller_manager(inputs, &tenant)];
    let tunnel = spec.addons.konnectivity.as_ref().map(|it| konnectivity_server(inputs, &it.server));
    components.into_iter().map(|it| it.render(inputs)).chain(tunnel).collect()
}

/// One of Kubernetes' three components, with the user's settings for it.
struct Container<'a> {
    component: Component,
    image: &'a str,
    arguments: (&'a [String], Precedence),
    mounts: (&'a [VolumeMount], Vec<Value>),
    resources: &'a Option<Resources>,
    security: &'a Option<SecurityContext>,
    probes: &'a Probes,
    port: u16,
}

fn api_server<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Container<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    let (mut component, mut mounts) = (tenant.api_server(), pki_mounts());
    if options.extra_args.api_server.iter().any(|it| flag(it).as_deref() == Some("authorization-config")) {
        component = component.without("authorization-mode");
    }
    if !inputs.backend.overrides.is_empty() {
        let overrides =
            inputs.backend.overrides.iter().map(|(resource, urls)| format!("{resource}#{}", urls.join(";")));
        component = component.flag("etcd-servers-overrides", Vec::from_iter(overrides).join(","));
    }
    if inputs.tenant.spec.addons.konnectivity.is_some() {
        component = component.flag("egress-selector-config-file", format!("{}/{EGRESS_FILE}", EGRESS_MOUNT.1));
        mounts.extend([socket_mount(), mount(EGRESS_MOUNT)]);
    }
    Container {
        component,
        image: &options.registry_settings.api_server_image,
        arguments: (&options.extra_args.api_server, Precedence::OursExcept(REPLACEABLE)),
        mounts: (&options.additional_volume_mounts.api_server, mounts),
        resources: &options.resources.api_server,
        security: &options.container_security_contexts.api_server,
        probes: &options.probes.api_server,
        port: tenant.port,
    }
}

fn scheduler<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Container<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    Container {
        component: tenant.scheduler(),
        image: &options.registry_settings.scheduler_image,
        arguments: (&options.extra_args.scheduler, Precedence::Ours),
        mounts: (&options.additional_volume_mounts.scheduler, vec![mount((component::SCHEDULER, KUBECONFIGS))]),
        resources: &options.resources.scheduler,
        security: &options.container_security_contexts.scheduler,
        probes: &options.probes.scheduler,
        port: SCHEDULER_PORT,
    }
}

fn controller_manager<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Container<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    let mounts = [vec![mount((component::CONTROLLER_MANAGER, KUBECONFIGS))], pki_mounts()].concat();
    Container {
        component: tenant.controller_manager(),
        image: &options.registry_settings.controller_manager_image,
        arguments: (&options.extra_args.controller_manager, Precedence::Theirs),
        mounts: (&options.additional_volume_mounts.controller_manager, mounts),
        resources: &options.resources.controller_manager,
        security: &options.container_security_contexts.controller_manager,
        probes: &options.probes.controller_manager,
        port: CONTROLLER_MANAGER_PORT,
    }
}

impl Container<'_> {
    fn render(self, inputs: &Inputs<'_>) -> Value {
        let (spec, program) = (&inputs.tenant.spec, self.component.program);
        let (registry, shared) =
            (&spec.control_plane.deployment.registry_settings, &spec.control_plane.deployment.probes);
        let is_server = program == navarch_controlplane::Program::ApiServer;
        let (alive, ready) = if is_server { ("/livez", "/readyz") } else { ("/healthz", "/healthz") };
        let probe = |path, [timeout, period, failures]: [i32; 3], shared: &Probe, own: &Probe| {
            let mut probe = json!({
                "httpGet": {"scheme": "HTTPS", "port": self.port, "path": path},
                "timeoutSeconds": timeout,
                "periodSeconds": period,
                "successThreshold": 1,
                "failureThreshold": failures,
            });
            [shared, own].into_iter().for_each(|timing| json_patch::merge(&mut probe, &json!(timing)));
            probe
        };
        let mounts = self.mounts.0.iter().map(|mount| json!(mount)).chain(self.mounts.1);
        json!({
            "name": program.command(),
            "image": format!("{}/{}:{}{}", registry.registry, self.image, spec.kubernetes.version, registry.tag_suffix),
            "imagePullPolicy": "IfNotPresent",
            "command": [program.command()],
            "args": merge(self.component.args(PKI), self.arguments.0, self.arguments.1),
            "resources": self.resources,
            "securityContext": self.security,
            "volumeMounts": Value::from_iter(mounts),
            // A pod is ready no sooner than these two notice, and a slow start gets five minutes.
            "startupProbe": probe(alive, [1, 1, 300], &shared.startup, &self.probes.startup),
            "readinessProbe": probe(ready, if is_server { [5, 1, 5] } else { [1, 10, 3] }, &shared.readiness, &self.probes.readiness),
            "livenessProbe": probe(alive, [1, 10, 3], &shared.liveness, &self.probes.liveness),
        })
    }
}

fn konnectivity_server(inputs: &Inputs<'_>, server: &KonnectivityServer) -> Value {
    let kubeconfig = format!("{KUBECONFIGS}/{KONNECTIVITY_KUBECONFIG}");
    let ours = vec![
        format!("--admin-port={}", konnectivity::ADMIN_PORT),
        "--agent-namespace=kube-system".to_owned(),
        format!("--agent-port={}", server.port),
        format!("--agent-service-account={AGENT}"),
        format!("--authentication-audience={KONNECTIVITY_USER}"),
        format!("--cluster-cert={PKI}/apiserver.crt"),
        format!("--cluster-key={PKI}/apiserver.key"),
        format!("--health-port={}", konnectivity::HEALTH_PORT),
        format!("--kubeconfig={kubeconfig}"),
        "--mode=grpc".to_owned(),
        format!("--server-count={}", inputs.tenant.spec.replicas()),
        "--server-port=0".to_owned(),
        format!("--uds-name={KONNECTIVITY_SOCKET}"),
    ];
    let ports = [
        ("agentport", server.port),
        ("adminport", konnectivity::ADMIN_PORT),
        ("healthport", konnectivity::HEALTH_PORT),
    ];
    json!({
        "name": "konnectivity-server",
        "image": konnectivity::image(&server.image, &server.version, inputs.version.minor),
        "imagePullPolicy": "IfNotPresent",
        "command": ["/proxy-server"],
        "args": merge(ours, &server.extra_args, Precedence::Ours),
        "resources": server.resources,
        "securityContext": server.security_context,
        "ports": ports.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"})),
        "livenessProbe": konnectivity::liveness(30, 60),
        "volumeMounts": [
            mount((PKI_VOLUME, PKI)),
            {"name": KONNECTIVITY_VOLUME, "mountPath": kubeconfig, "subPath": KONNECTIVITY_KUBECONFIG, "readOnly": true},
            socket_mount(),
        ],
    })
}

pub fn volumes(inputs: &Inputs<'_>) -> Vec<Value> {
    let name = |component| inputs.tenant.key_of(component).name;
    let secret = |volume, component| json!({"name": volume, "secret": {"secretName": name(component), "defaultMode": FILE_MODE}});
    let mut volumes = vec![pki_volume(inputs)];
    volumes.extend(CA_MOUNTS.map(|(volume, _)| secret(volume, component::CA)));
    volumes.extend([component::SCHEDULER, component::CONTROLLER_MANAGER].map(|component| secret(component, component)));
    if inputs.tenant.spec.addons.konnectivity.is_some() {
        volumes.extend([
            json!({"name": SOCKET_MOUNT.0, "emptyDir": {"medium": "Memory"}}),
            json!({"name": EGRESS_MOUNT.0, "configMap": {"name": name(component::EGRESS), "defaultMode": FILE_MODE}}),
            secret(KONNECTIVITY_VOLUME, component::KONNECTIVITY_KUBECONFIG),
        ]);
    }
    volumes
}

fn pki_volume(inputs: &Inputs<'_>) -> Value {
    let source = |component, folder: &str, keys: &[&str]| {
        let items = Value::from_iter(keys.iter().map(|key| json!({"key": key, "path": format!("{folder}{key}")})));
        json!({"secret": {"name": inputs.tenant.key_of(component).name, "items": items}})
    };
    let mut authority = vec![inputs.trust_file, "ca.crt", "ca.key"];
    authority.dedup();
    let sources = [
        source(component::API_SERVER, "", &["apiserver.crt", "apiserver.key"]),
        source(component::CA, "", &authority),
        source(component::KUBELET_CLIENT, "", &["apiserver-kubelet-client.crt", "apiserver-kubelet-client.key"]),
        source(component::FRONT_PROXY_CA, "", &["front-proxy-ca.crt", "front-proxy-ca.key"]),
        source(component::FRONT_PROXY_CLIENT, "", &["front-proxy-client.crt", "front-proxy-client.key"]),
        source(component::SERVICE_ACCOUNT, "", &["sa.pub", "sa.key"]),
        source(component::DATASTORE_CERTIFICATE, "etcd/", &["ca.crt", "server.crt", "server.key"]),
    ];
    json!({"name": PKI_VOLUME, "projected": {"sources": sources, "defaultMode": FILE_MODE}})
}

fn pki_mounts() -> Vec<Value> {
    [(PKI_VOLUME, PKI)].into_iter().chain(CA_MOUNTS).map(mount).collect()
}

fn mount((volume, path): (&str, &str)) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": true})
}

fn socket_mount() -> Value {
    json!({"name": SOCKET_MOUNT.0, "mountPath": SOCKET_MOUNT.1})
}
