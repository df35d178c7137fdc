//! Turns a description into the host's objects. Nothing here does I/O.

use std::fmt;

use k8s_openapi::api::core::v1::{Secret, ServicePort, ServiceSpec};
use navarch_api::Digest;
use navarch_controlplane::objects::{config_map, rbac, service_port};
use navarch_controlplane::pods::{PKI_FOLDER, Probes, Settings, Site, Workload};
use navarch_controlplane::{Component, Plane, Program, trust};
use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::endpoint::{Endpoint, PORT};
use super::etcd::{Etcds, gate};
use super::names::{certificates_of, config_of};
use super::record::Record;
use super::{Hub, KUBECONFIG_KEY, ServiceType, encryption, hosting, part};

/// On the pods of a program that must be restarted to use a renewed certificate.
pub const CERTIFICATE_DIGEST: &str = "navarch.io/certificate-digest";
/// On the pods that must be restarted to trust other authorities.
const TRUST_DIGEST: &str = "navarch.io/trust-digest";
const ENCRYPTION_KEYS: &str = "navarch.io/encryption-keys";
const ENCRYPTED_KINDS: &str = "navarch.io/encrypted-kinds";
pub const CONFIG_FOLDER: &str = "/etc/navarch/config";
const ETCD_CLIENT_FOLDER: &str = "/etc/navarch/etcd";
const FILES_FOLDER: &str = "/etc/navarch/files";
const CONTROLLER_MANAGER_PORT: u16 = 10257;

/// What pods read only when they start. A hub that was never rotated has only the first, so an upgrade restarts nothing.
#[derive(Default)]
pub struct Revisions {
    /// Changes with kube-controller-manager's certificate.
    pub certificate: String,
    /// Changes with each phase of a rotation of the authority.
    pub trust: Option<String>,
    /// The same for the encryption key.
    pub encryption: Option<String>,
    pub encrypted_kinds: Option<String>,
}

impl Revisions {
    fn trust_file(&self) -> &'static str {
        if self.trust.is_some() { trust::BUNDLE } else { "ca.crt" }
    }

    /// Has the pods of the Deployments among `objects` replaced in each phase of a rotation.
    fn stamp(&self, step: Step, objects: &mut [Value]) {
        let annotations = match step {
            Step::ApiServer => vec![
                (TRUST_DIGEST, &self.trust),
                (ENCRYPTION_KEYS, &self.encryption),
                (ENCRYPTED_KINDS, &self.encrypted_kinds),
            ],
            Step::KubeControllerManager | Step::Navarch | Step::Hosting => vec![(TRUST_DIGEST, &self.trust)],
            _ => return,
        };
        for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
            for (name, value) in annotations.iter().filter(|(_, value)| value.is_some()) {
                deployment["spec"]["template"]["metadata"]["annotations"][name] = json!(value);
            }
        }
    }
}

/// What a hub's installation waits for, in order, and then what a restore or a rotation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Etcd,
    ApiServer,
    HubObjects,
    KubeControllerManager,
    Navarch,
    CertificateRotator,
    ClusterApi,
    Datastore,
    Hosting,
    DefaultDataStore,
    OldPods,
    Rewriting,
    Agents,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "the API server",
            Self::HubObjects => "the hub's own objects",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Navarch => "navarch",
            Self::CertificateRotator => "certificate renewal",
            Self::ClusterApi => "the Cluster API",
            Self::Datastore => "the etcd of hosted control planes",
            Self::Hosting => "the controller of hosted control planes",
            Self::DefaultDataStore => "DataStore default",
            Self::OldPods => "the old pods to stop",
            Self::Rewriting => "all objects to have the new key",
            Self::Agents => "pull agents",
        })
    }
}

/// The objects that a new hub has in the host. Its Secrets are empty, since keys are made at installation.
pub fn manifests(hub: &Hub) -> Vec<Value> {
    let record = Record::new(hub, Endpoint::default());
    let mut objects = vec![hub.site().namespace_object(), record.object()];
    objects.extend(hub.secrets().iter().map(|name| hub.secret(name, Secret::default())));
    objects.push(api_service(hub));
    objects.extend(gate::manifests(hub));
    objects.extend(stages(&record, &Revisions::default()).into_iter().flat_map(|(_, objects)| objects));
    if hub.hosting {
        objects.push(hosting::data_store(hub));
    }
    objects
}

/// Each workload with the objects around it.
pub fn stages(record: &Record, revisions: &Revisions) -> Vec<(Step, Vec<Value>)> {
    let (hub, site) = (&record.hub, record.hub.site());
    let plane = hub.plane(&record.endpoint);
    let mut stages = Vec::new();
    if let Some(etcd) = hub.local_etcd(&site) {
        stages.push((Step::Etcd, etcd.objects(&hub.etcd_image(), &certificates_of(&etcd.name), &hub.storage)));
    }
    stages.extend([
        (Step::ApiServer, api_server(hub, &site, &plane, revisions)),
        (Step::KubeControllerManager, kube_controller_manager(hub, &site, &plane, revisions)),
        (Step::Navarch, navarch(hub, &site)),
        (Step::CertificateRotator, certificate_rotator(hub, &site)),
    ]);
    if hub.hosting {
        stages.extend(hosting::stages(hub, &site));
    }
    stages.iter_mut().for_each(|(step, objects)| revisions.stamp(*step, objects));
    let owned = |objects: Vec<Value>| objects.into_iter().map(|object| hub.owned(object)).collect();
    stages.into_iter().map(|(step, objects)| (step, owned(objects))).collect()
}

/// It is written before all else, since the API server's certificate names its addresses.
pub fn api_service(hub: &Hub) -> Value {
    let (site, name, service) = (hub.site(), hub.names.api_server(), &hub.service);
    let port = ServicePort { node_port: service.node_port.map(i32::from), ..service_port("https", PORT) };
    let mut spec =
        ServiceSpec { type_: Some(format!("{:?}", service.r#type)), ports: Some(vec![port]), ..Default::default() };
    if service.r#type == ServiceType::LoadBalancer {
        spec.load_balancer_class = service.load_balancer_class.clone();
    }
    let pods = Workload::new(&site, &name, &hub.api_server, "", "", &[]).role("karmada-apiserver");
    let mut object = pods.service(spec);
    object.metadata.annotations = Some(service.annotations.clone());
    hub.owned(site.object(&name, object))
}

fn api_server(hub: &Hub, site: &Site, plane: &Plane, revisions: &Revisions) -> Vec<Value> {
    let (name, settings) = (hub.names.api_server(), &hub.api_server);
    let (component, image) = (api_server_flags(hub, plane, revisions), hub.kube_image(Program::ApiServer));
    let mut pods = Workload::of(site, &name, settings, &image, component, &hub.names.keys())
        .role("karmada-apiserver")
        .default_requests("100m", "256Mi")
        .port("https", PORT)
        .probes(&Probes { port: PORT, scheme: "HTTPS", ready: "/readyz", live: Some("/livez?exclude=etcd") })
        // It would read a certificate for a new address by itself, but only after the kubelet's next round.
        .restart_on("navarch.io/inputs-digest", &Digest::of(&json!([plane.hosts, hub.api_server_files])).to_string());
    if let Some(secret) = hub.external_etcd.as_ref().and_then(|external| external.secret.as_ref()) {
        pods = pods.secret(ETCD_CLIENT_FOLDER, secret, &["ca.crt", "tls.crt", "tls.key"]);
    }
    if hub.api_server_files.is_empty() {
        return pods.deployment();
    }
    let files = format!("{name}-files");
    let config_map = site.object(&files, config_map(hub.api_server_files.clone()));
    [vec![config_map], pods.config_map(FILES_FOLDER, &files).deployment()].concat()
}

fn api_server_flags(hub: &Hub, plane: &Plane, revisions: &Revisions) -> Component {
    let is_ipv6 = hub.service_subnet.split(',').next().is_some_and(|range| range.contains(':'));
    let mut server = component(plane, Program::ApiServer)
        .file("encryption-provider-config", encryption::FILE)
        .file("client-ca-file", revisions.trust_file())
        .flag("shutdown-delay-duration", part::SHUTDOWN_DELAY)
        // A hub has no pods, so nothing reaches it through its own Service `kubernetes`.
        .flag("advertise-address", if is_ipv6 { "::1" } else { "127.0.0.1" })
        .flag("endpoint-reconciler-type", "none");
    if let Some(external) = &hub.external_etcd {
        for (flag, file) in [("etcd-cafile", "ca.crt"), ("etcd-certfile", "tls.crt"), ("etcd-keyfile", "tls.key")] {
            server = match external.secret {
                Some(_) => server.flag(flag, format!("{ETCD_CLIENT_FOLDER}/{file}")),
                None => server.without(flag),
            };
        }
    }
    hub.api_server_files.keys().fold(server, |server, flag| server.flag(flag, format!("{FILES_FOLDER}/{flag}")))
}

fn kube_controller_manager(hub: &Hub, site: &Site, plane: &Plane, revisions: &Revisions) -> Vec<Value> {
    let mut manager = component(plane, Program::ControllerManager)
        .file("root-ca-file", revisions.trust_file())
        .flag("secure-port", CONTROLLER_MANAGER_PORT)
        .flag("cluster-signing-duration", format!("{}s", hub.certificates.lifetime.as_secs()));
    if !hub.kube_controllers.is_empty() {
        manager = manager.flag("controllers", hub.kube_controllers.join(","));
    }
    let (name, image) = (hub.names.kube_controller_manager(), hub.kube_image(Program::ControllerManager));
    Workload::of(site, &name, &hub.kube_controller_manager, &image, manager, &hub.names.keys())
        .role("kube-controller-manager")
        .default_requests("20m", "64Mi")
        .probes(&Probes { port: CONTROLLER_MANAGER_PORT, scheme: "HTTPS", ready: "/healthz", live: Some("/healthz") })
        .restart_on(CERTIFICATE_DIGEST, &revisions.certificate)
        .deployment()
}

fn navarch(hub: &Hub, site: &Site) -> Vec<Value> {
    let (name, service) = (hub.names.navarch(), hub.names.webhook());
    let kubeconfig = format!("{CONFIG_FOLDER}/{KUBECONFIG_KEY}");
    let (certificate, key) = (format!("{PKI_FOLDER}/tls.crt"), format!("{PKI_FOLDER}/tls.key"));
    let flags = [
        ("parts", if hub.mesh { "fleet,mesh" } else { "fleet" }),
        ("kubeconfig", &kubeconfig),
        ("tls-cert-file", &certificate),
        ("tls-private-key-file", &key),
    ];
    let pods = part::serve(site, &name, &hub.navarch, hub.navarch_image(), &flags)
        .role("karmada-controller-manager")
        .secret(PKI_FOLDER, &certificates_of(&service), &["tls.crt", "tls.key"])
        .secret(CONFIG_FOLDER, &config_of(&name), &[KUBECONFIG_KEY]);
    [vec![site.object(&service, pods.service(part::service_spec(&[])))], pods.deployment()].concat()
}

fn certificate_rotator(hub: &Hub, site: &Site) -> Vec<Value> {
    let (names, name) = (&hub.names, hub.names.certificate_rotator());
    let mut rules = vec![
        rbac::named_rule("", "configmaps", vec![names.record()], &["get"]),
        rbac::named_rule("", "secrets", hub.secrets(), &["get", "patch"]),
        rbac::named_rule("apps", "deployments", vec![names.kube_controller_manager()], &["get", "patch"]),
    ];
    for (cluster, gate) in Etcds::of(hub).gated() {
        let members = cluster.seats().into_iter().map(|seat| seat.name).collect();
        rules.push(rbac::named_rule("", "configmaps", vec![gate], &["get", "patch"]));
        rules.push(rbac::named_rule("", "pods", members, &["get"]));
    }
    let mut flags = vec![("namespace", names.namespace.as_str())];
    if let Some(prefix) = &names.prefix {
        flags.push(("prefix", prefix));
    }
    let settings = placed_like(&hub.navarch);
    let pods = part::navarch(site, &name, &settings, hub.navarch_image(), "keep-hub", &flags);
    [part::account(site, &name, &Resource::ROLES, &rules), pods.role("navarch-keeper").account(&name).deployment()]
        .concat()
}

/// Settings that put pods on the nodes that `model` allows, and say nothing else.
pub fn placed_like(model: &Settings) -> Settings {
    let node_affinity = &model.affinity["nodeAffinity"];
    Settings {
        image_pull_policy: model.image_pull_policy.clone(),
        affinity: if node_affinity.is_null() { Value::Null } else { json!({"nodeAffinity": node_affinity}) },
        tolerations: model.tolerations.clone(),
        node_selector: model.node_selector.clone(),
        priority_class_name: model.priority_class_name.clone(),
        ..Settings::default()
    }
}

fn component(plane: &Plane, program: Program) -> Component {
    let found = plane.components().into_iter().find(|component| component.program == program);
    found.expect("every control plane has an API server and a controller manager")
}
