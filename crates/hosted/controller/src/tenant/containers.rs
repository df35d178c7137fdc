//! The containers of a tenant's pod.

use k8s_openapi::api::core::v1::{self as core, VolumeMount};
use navarch_controlplane::identity::KONNECTIVITY_USER;
use navarch_controlplane::objects::container;
use navarch_controlplane::pods::{Container, ContainerOverrides};
use navarch_controlplane::tenant::{PKI, Tenant};
use navarch_controlplane::{Component, Program};
use serde_json::json;

use super::arguments::{Precedence, flag, merge};
use super::deployment::Inputs;
use super::volumes::{self, EGRESS_FILE, EGRESS_FOLDER, KONNECTIVITY_SOCKET};
use crate::api::{KonnectivityServer, Probe, Probes};
use crate::inside::konnectivity::{self, AGENT};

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

pub fn containers(inputs: &Inputs<'_>) -> Vec<Container> {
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
    let mut containers = Vec::from(components.map(|component| component.render(inputs)));
    if let Some(konnectivity) = &spec.addons.konnectivity {
        containers.push(konnectivity_server(inputs, &konnectivity.server));
    }
    containers
}

/// One of Kubernetes' three components, with the user's settings for it.
struct Configured<'a> {
    component: Component,
    image: &'a str,
    port: u16,
    mounts: Vec<VolumeMount>,
    extra_args: &'a [String],
    precedence: Precedence,
    probes: &'a Probes,
    overrides: ContainerOverrides,
}

fn api_server<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Configured<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    let (mut component, mut mounts) = (tenant.api_server(), volumes::pki_mounts());
    if options.extra_args.api_server.iter().any(|it| flag(it).as_deref() == Some("authorization-config")) {
        component = component.without("authorization-mode");
    }
    if !inputs.backend.overrides.is_empty() {
        let overrides =
            inputs.backend.overrides.iter().map(|(resource, urls)| format!("{resource}#{}", urls.join(";")));
        component = component.flag("etcd-servers-overrides", Vec::from_iter(overrides).join(","));
    }
    if inputs.tenant.spec.addons.konnectivity.is_some() {
        component = component.flag("egress-selector-config-file", format!("{EGRESS_FOLDER}/{EGRESS_FILE}"));
        mounts.extend(volumes::egress_mounts());
    }
    Configured {
        component,
        image: &options.registry_settings.api_server_image,
        port: tenant.port,
        mounts,
        extra_args: &options.extra_args.api_server,
        precedence: Precedence::OursExcept(REPLACEABLE),
        probes: &options.probes.api_server,
        overrides: ContainerOverrides {
            resources: json!(options.resources.api_server),
            security_context: json!(options.container_security_contexts.api_server),
            volume_mounts: json!(options.additional_volume_mounts.api_server),
        },
    }
}

fn scheduler<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Configured<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    Configured {
        component: tenant.scheduler(),
        image: &options.registry_settings.scheduler_image,
        port: SCHEDULER_PORT,
        mounts: volumes::scheduler_mounts(),
        extra_args: &options.extra_args.scheduler,
        precedence: Precedence::Ours,
        probes: &options.probes.scheduler,
        overrides: ContainerOverrides {
            resources: json!(options.resources.scheduler),
            security_context: json!(options.container_security_contexts.scheduler),
            volume_mounts: json!(options.additional_volume_mounts.scheduler),
        },
    }
}

fn controller_manager<'a>(inputs: &Inputs<'a>, tenant: &Tenant) -> Configured<'a> {
    let options = &inputs.tenant.spec.control_plane.deployment;
    Configured {
        component: tenant.controller_manager(),
        image: &options.registry_settings.controller_manager_image,
        port: CONTROLLER_MANAGER_PORT,
        mounts: volumes::controller_manager_mounts(),
        extra_args: &options.extra_args.controller_manager,
        precedence: Precedence::Theirs,
        probes: &options.probes.controller_manager,
        overrides: ContainerOverrides {
            resources: json!(options.resources.controller_manager),
            security_context: json!(options.container_security_contexts.controller_manager),
            volume_mounts: json!(options.additional_volume_mounts.controller_manager),
        },
    }
}

impl Configured<'_> {
    fn render(self, inputs: &Inputs<'_>) -> Container {
        let (spec, program) = (&inputs.tenant.spec, self.component.program);
        let registry = &spec.control_plane.deployment.registry_settings;
        let image = format!("{}/{}:{}{}", registry.registry, self.image, inputs.tag, registry.tag_suffix);

        let (live_path, ready_path, ready_timing) = match program {
            Program::ApiServer => ("/livez", "/readyz", API_SERVER_READINESS),
            _ => ("/healthz", "/healthz", USUAL_TIMING),
        };
        let (own, shared) = (self.probes, &spec.control_plane.deployment.probes);
        let spec = core::Container {
            args: Some(merge(self.component.args(PKI), self.extra_args, self.precedence)),
            volume_mounts: Some(self.mounts),
            startup_probe: Some(probe(self.port, live_path, STARTUP, &own.startup, &shared.startup)),
            readiness_probe: Some(probe(self.port, ready_path, ready_timing, &own.readiness, &shared.readiness)),
            liveness_probe: Some(probe(self.port, live_path, USUAL_TIMING, &own.liveness, &shared.liveness)),
            ..container::new(program.command(), &image, &[program.command()])
        };
        Container { spec, overrides: self.overrides }
    }
}

/// A probe's timing where the user sets none. The timeout and the period are in seconds.
struct Timing {
    timeout: i32,
    period: i32,
    failures: i32,
}

const USUAL_TIMING: Timing = Timing { timeout: 1, period: 10, failures: 3 };
/// A pod is ready no sooner than this probe and the API server's readiness probe notice. A slow start gets five minutes.
const STARTUP: Timing = Timing { timeout: 1, period: 1, failures: 300 };
const API_SERVER_READINESS: Timing = Timing { timeout: 5, period: 1, failures: 5 };

/// Field by field, the component's `own` timing wins over the `shared` one, and that over the `default`.
fn probe(port: u16, path: &str, default: Timing, own: &Probe, shared: &Probe) -> core::Probe {
    core::Probe {
        initial_delay_seconds: own.initial_delay_seconds.or(shared.initial_delay_seconds),
        timeout_seconds: own.timeout_seconds.or(shared.timeout_seconds).or(Some(default.timeout)),
        period_seconds: own.period_seconds.or(shared.period_seconds).or(Some(default.period)),
        success_threshold: own.success_threshold.or(shared.success_threshold).or(Some(1)),
        failure_threshold: own.failure_threshold.or(shared.failure_threshold).or(Some(default.failures)),
        ..container::http_probe(Some("HTTPS"), port, path)
    }
}

fn konnectivity_server(inputs: &Inputs<'_>, server: &KonnectivityServer) -> Container {
    let ours = vec![
        format!("--admin-port={}", konnectivity::ADMIN_PORT),
        "--agent-namespace=kube-system".to_owned(),
        format!("--agent-port={}", server.port),
        format!("--agent-service-account={AGENT}"),
        format!("--authentication-audience={KONNECTIVITY_USER}"),
        format!("--cluster-cert={PKI}/apiserver.crt"),
        format!("--cluster-key={PKI}/apiserver.key"),
        format!("--health-port={}", konnectivity::HEALTH_PORT),
        format!("--kubeconfig={}", volumes::konnectivity_kubeconfig_path()),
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
    let image = konnectivity::image(&server.image, &server.version, inputs.version.minor);
    let spec = core::Container {
        args: Some(merge(ours, &server.extra_args, Precedence::Ours)),
        ports: Some(ports.map(|(name, port)| container::port(name, port, Some("TCP"))).into()),
        liveness_probe: Some(konnectivity::liveness(30, 60)),
        volume_mounts: Some(volumes::konnectivity_mounts()),
        ..container::new("konnectivity-server", &image, &["/proxy-server"])
    };
    let overrides = ContainerOverrides {
        resources: json!(server.resources),
        security_context: json!(server.security_context),
        ..Default::default()
    };
    Container { spec, overrides }
}
