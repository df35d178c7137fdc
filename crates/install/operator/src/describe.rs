//! From a Karmada object, with its defaults, to the description of a hub. Nothing here does I/O.
//!
//! Every setting ends up in the hub, among the faults, or among the settings without effect.

mod images;
mod inert;
#[cfg(test)]
mod tests;

use jiff::SignedDuration;
use navarch_api::validate::Fault;
use navarch_hub::pods::{self, Budget, ExternalEtcd, Hub, ServiceType, Settings, Storage};
use serde_json::{Value, json};

pub use self::images::version_of;
pub use self::inert::without_effect;
use crate::Navarch;
use crate::karmada::{Component, Gates, Karmada, LocalEtcd, SecretRef, Workload};

const MOST_VALIDITY_DAYS: i32 = 3650;

pub fn describe(karmada: &Karmada, navarch: &Navarch) -> Result<Hub, Vec<Fault>> {
    let mut draft = Draft { karmada, hub: Hub::new(karmada.names(), &navarch.image), faults: Vec::new() };
    draft.host();
    draft.certificates();
    draft.etcd();
    draft.kubernetes();
    draft.service();
    draft.navarch(navarch);
    if draft.faults.is_empty() { Ok(draft.hub) } else { Err(draft.faults) }
}

struct Draft<'a> {
    karmada: &'a Karmada,
    hub: Hub,
    faults: Vec<Fault>,
}

impl Draft<'_> {
    fn host(&mut self) {
        let spec = &self.karmada.spec;
        self.secret("hostCluster.secretRef", &spec.host_cluster.secret_ref);
        self.hub.dns_domain.clone_from(&spec.host_cluster.networking.dns_domain);
        if let Some(registry) = text(spec.private_registry.registry.trim_end_matches('/')) {
            self.hub.images.kube_registry = registry;
        }
        let labels = [("managed-by", "karmada-operator"), ("instance", self.karmada.name())];
        self.hub.labels = labels.map(|(name, value)| (format!("app.kubernetes.io/{name}"), value.to_owned())).into();
    }

    fn certificates(&mut self) {
        let custom = &self.karmada.spec.custom_certificate;
        let authority = self.secret("customCertificate.apiServerCACert", &custom.api_server_ca_cert);
        let namespace = self.hub.names.namespace.clone();
        self.hub.certificates.authority = authority.map(|name| pods::SecretRef { namespace, name });
        match custom.leaf_cert_validity_days {
            Some(days @ 1..=MOST_VALIDITY_DAYS) => {
                self.hub.certificates.lifetime = SignedDuration::from_hours(24 * i64::from(days));
            }
            Some(_) => self.fault("customCertificate.leafCertValidityDays", format!("use 1 to {MOST_VALIDITY_DAYS}")),
            None => {}
        }
    }

    fn etcd(&mut self) {
        let etcd = &self.karmada.spec.components.etcd;
        match (&etcd.local, &etcd.external) {
            (Some(_), Some(_)) => self.fault("components.etcd", "has both local and external; remove one"),
            (Some(local), None) => self.local_etcd(local),
            (None, Some(external)) => {
                if external.endpoints.is_empty() {
                    self.fault("components.etcd.external.endpoints", "is empty; list etcd's client URLs");
                }
                let secret = self.secret("components.etcd.external.secretRef", &external.secret_ref);
                let endpoints = external.endpoints.clone();
                let prefix = Some(ExternalEtcd::AUTO.into());
                self.hub.external_etcd = Some(ExternalEtcd { endpoints, secret, prefix });
            }
            (None, None) => {}
        }
    }

    fn local_etcd(&mut self, local: &LocalEtcd) {
        let image = images::kubernetes(&local.workload, &self.hub.images.kube_registry, "etcd", "");
        self.hub.etcd = Settings { image: Some(image), ..self.workload("etcd.local", &local.workload) };
        self.hub.certificates.etcd_hosts.clone_from(&local.server_cert_sans);
        self.hub.certificates.etcd_peer_hosts.clone_from(&local.peer_cert_sans);
        let sources = local.volume_data.iter().filter(|(_, source)| !source.is_null());
        let sources: Vec<_> = sources.map(|(name, source)| (name.as_str(), source)).collect();
        self.hub.storage = match sources[..] {
            [("volumeClaim", claim)] if claim["spec"].is_object() => Storage::Claim(claim["spec"].clone()),
            [("hostPath", source)] if source["path"].is_string() => Storage::HostPath(source.clone()),
            [("emptyDir", source)] if source.is_object() => Storage::EmptyDir(source.clone()),
            _ => {
                let problem = "give just one of volumeClaim with a spec, hostPath with a path, and emptyDir";
                return self.fault("components.etcd.local.volumeData", problem);
            }
        };
    }

    fn kubernetes(&mut self) {
        let components = &self.karmada.spec.components;
        let (server, manager) = (&components.karmada_api_server, &components.kube_controller_manager);
        let registry = &self.hub.images.kube_registry;
        let server_image = images::kubernetes(&server.component.workload, registry, "kube-apiserver", "");
        // Unless it is told otherwise, the controller manager is upgraded with its API server.
        let tag = images::tag_of(&server_image).unwrap_or(&self.hub.images.kube_tag);
        let manager_image = images::kubernetes(&manager.component.workload, registry, "kube-controller-manager", tag);

        self.hub.api_server = Settings {
            image: Some(server_image),
            extra_volumes: server.extra_volumes.clone(),
            extra_volume_mounts: server.extra_volume_mounts.iter().map(|mount| json!(mount)).collect(),
            sidecars: server.sidecar_containers.clone(),
            ..self.component("karmadaAPIServer", &server.component, &server.feature_gates)
        };
        self.hub.kube_controller_manager = Settings {
            image: Some(manager_image),
            ..self.component("kubeControllerManager", &manager.component, &manager.feature_gates)
        };
        self.hub.kube_controllers.clone_from(&manager.controllers);
    }

    fn service(&mut self) {
        const TYPE: &str = "components.karmadaAPIServer.serviceType";
        let server = &self.karmada.spec.components.karmada_api_server;
        match serde_json::from_value(json!(server.service_type)) {
            Ok(ServiceType::ClusterIP) if self.karmada.is_remote() => {
                self.fault(TYPE, "a hub in a remote host must be reachable from here; use NodePort or LoadBalancer");
            }
            Ok(kind) => self.hub.service.r#type = kind,
            Err(_) => self.fault(TYPE, "use ClusterIP, NodePort or LoadBalancer"),
        }
        if self.hub.service.r#type == ServiceType::LoadBalancer {
            self.hub.service.load_balancer_class = text(&server.load_balancer_class);
        }
        self.hub.service.annotations.clone_from(&server.service_annotations);
        self.hub.service_subnet.clone_from(&server.service_subnet);
        self.hub.certificates.api_server_hosts.clone_from(&server.cert_sans);
    }

    fn navarch(&mut self, navarch: &Navarch) {
        let manager = &self.karmada.spec.components.karmada_controller_manager.component;
        let mut settings = self.component("karmadaControllerManager", manager, &Gates::new());
        settings.image = images::navarch(&manager.workload, &navarch.image);
        settings.extra_args.retain(|flag, _| navarch.flags.contains(flag));
        self.hub.navarch = settings;
        self.hub.images.pull_secrets.clone_from(&navarch.pull_secrets);
    }

    fn component(&mut self, name: &str, component: &Component, gates: &Gates) -> Settings {
        let flags = component.extra_args.iter().map(|(flag, value)| (flag_name(flag).to_owned(), value.clone()));
        let workload = self.workload(name, &component.workload);
        Settings { extra_args: flags.collect(), feature_gates: gates.clone(), ..workload }
    }

    fn workload(&mut self, name: &str, workload: &Workload) -> Settings {
        let mut fault = |field: &str, problem: &str| self.fault(&format!("components.{name}.{field}"), problem);
        let replicas = workload.replicas.map(u32::try_from).transpose().unwrap_or_else(|_| {
            fault("replicas", "is negative; use 1 or more");
            None
        });
        if !["Always", "IfNotPresent", "Never"].contains(&workload.image_pull_policy.as_str()) {
            fault("imagePullPolicy", "use Always, IfNotPresent or Never");
        }
        let budget = workload.pod_disruption_budget_config.as_ref().and_then(|it| {
            let budget = budget(&it.min_available, &it.max_unavailable, replicas.unwrap_or(1));
            budget.map_err(|problem| fault("podDisruptionBudgetConfig", problem)).ok()
        });
        let mut resources = workload.resources.clone();
        resources.claims.clear();
        let unless_empty = |value: Value| if value == json!({}) { Value::Null } else { value };
        Settings {
            image_pull_policy: text(&workload.image_pull_policy),
            replicas,
            labels: workload.labels.clone(),
            annotations: workload.annotations.clone(),
            resources: unless_empty(json!(resources)),
            affinity: unless_empty(json!(workload.affinity)),
            tolerations: workload.tolerations.iter().map(|toleration| json!(toleration)).collect(),
            priority_class_name: text(&workload.priority_class_name),
            disruption_budget: budget,
            ..Settings::default()
        }
    }

    /// The name of a Secret. The operator can read every Secret, and whoever writes the object may not.
    fn secret(&mut self, field: &str, secret: &SecretRef) -> Option<String> {
        let own = &self.hub.names.namespace;
        if !secret.namespace.is_empty() && secret.namespace != *own {
            let problem = format!("a Secret in another namespace cannot be used; copy it into {own}");
            self.fault(&format!("{field}.namespace"), problem);
        }
        text(&secret.name)
    }

    fn fault(&mut self, field: &str, problem: impl Into<String>) {
        self.faults.push(Fault { field: format!("spec.{field}"), problem: problem.into() });
    }
}

fn budget(min_available: &Value, max_unavailable: &Value, replicas: u32) -> Result<Budget, &'static str> {
    let (budget, limit) = match (min_available, max_unavailable) {
        (Value::Null, Value::Null) => return Err("give minAvailable or maxUnavailable"),
        (limit, Value::Null) if limit.as_u64() > Some(replicas.into()) => {
            return Err("minAvailable is more than the replicas, so no node could be drained; lower it");
        }
        (limit, Value::Null) => (Budget::MinAvailable(limit.clone()), limit),
        (Value::Null, limit) => (Budget::MaxUnavailable(limit.clone()), limit),
        _ => return Err("has both minAvailable and maxUnavailable; remove one"),
    };
    let percentage = limit.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
    let is_sound = limit.is_u64() || percentage.is_some_and(|percentage| percentage <= 100);
    is_sound.then_some(budget).ok_or("use a number of pods, or a percentage such as 50%")
}

fn flag_name(key: &str) -> &str {
    key.trim_start_matches('-')
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
