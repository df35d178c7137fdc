//! The pods of one program.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    self as core, LocalObjectReference, PodSecurityContext, PodSpec, Probe, ResourceRequirements, SeccompProfile,
    Service, ServiceSpec, TopologySpreadConstraint, Volume,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::{Budget, Container, ContainerOverrides, Order, Pod, PodOverrides, Settings, Site, without_empty};
use crate::objects::{container, labelled, rolling_update, selector, string_map, volume};
use crate::{Component, Program};

/// Holds the workload's name, and is the only label by which its pods are selected.
pub const WORKLOAD_LABEL: &str = "navarch.io/workload";
/// Where a component finds its bundle.
pub const PKI_FOLDER: &str = "/etc/navarch/pki";
/// A Secret's files can be read by the pod's user and group alone.
pub const SECRET_MODE: i32 = 0o440;
const USER: i64 = 65532;

pub struct Workload<'a> {
    site: &'a Site,
    name: String,
    settings: &'a Settings,
    replicas: u32,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    pub(super) container: core::Container,
    pub(super) pod: PodSpec,
    /// The volumes that the user wrote.
    pub(super) extra_volumes: Vec<Value>,
}

/// How the kubelet asks a container about its health.
pub struct Probes {
    pub port: u16,
    pub scheme: &'static str,
    pub ready: &'static str,
    pub live: Option<&'static str>,
}

impl<'a> Workload<'a> {
    /// `image` is for settings that name none.
    pub fn new(
        site: &'a Site,
        name: &str,
        settings: &'a Settings,
        image: &str,
        command: &str,
        args: &[String],
    ) -> Self {
        let mut container = core::Container {
            args: Some(args.to_vec()),
            // So that a pod's status says why it crashed.
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(container::restricted(None)),
            ..container::new(command, settings.image.as_deref().unwrap_or(image), &[command])
        };
        if let Some(policy) = &settings.image_pull_policy {
            container.image_pull_policy = Some(policy.clone());
        }
        let pull_secrets = site.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
        let pod = PodSpec {
            automount_service_account_token: Some(false),
            // etcd would read the variables of a Service `etcd` as its own flags.
            enable_service_links: Some(false),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_group: Some(USER),
                fs_group: Some(USER),
                ..run_as(USER)
            }),
            image_pull_secrets: Some(pull_secrets.collect()),
            node_selector: Some(settings.node_selector.clone()),
            priority_class_name: settings.priority_class_name.clone(),
            ..Default::default()
        };
        Self {
            site,
            name: name.to_owned(),
            settings,
            replicas: settings.replicas.unwrap_or(1),
            labels: string_map(&[("app", name)]),
            annotations: settings.annotations.clone(),
            container,
            pod,
            extra_volumes: settings.extra_volumes.clone(),
        }
    }

    /// Runs `component` with the user's flags, and gives it the files that it reads from the bundle in `secret`.
    pub fn of(
        site: &'a Site,
        name: &str,
        settings: &'a Settings,
        image: &str,
        mut component: Component,
        secret: &str,
    ) -> Self {
        if !settings.feature_gates.is_empty() {
            let gates = Vec::from_iter(settings.feature_gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}")));
            component = component.flag("feature-gates", gates.join(","));
        }
        for (flag, value) in &settings.extra_args {
            component = component.flag(flag, value);
        }
        let files = Vec::from_iter(component.files());
        let mut workload =
            Self::new(site, name, settings, image, component.program.command(), &component.args(PKI_FOLDER));
        if component.program == Program::ApiServer {
            // The official image marks the program with this capability, and it cannot be started without it.
            workload.container.security_context = Some(container::restricted(Some("NET_BIND_SERVICE")));
        }
        workload.secret(PKI_FOLDER, secret, &files)
    }

    pub fn default_replicas(self, replicas: u32) -> Self {
        Self { replicas: self.settings.replicas.unwrap_or(replicas), ..self }
    }

    pub fn default_requests(mut self, cpu: &str, memory: &str) -> Self {
        let requests = container::quantities(&[("cpu", cpu), ("memory", memory)]);
        self.container.resources = Some(ResourceRequirements { requests: Some(requests), ..Default::default() });
        self
    }

    /// Sets `app.kubernetes.io/name`.
    pub fn role(mut self, role: &str) -> Self {
        self.labels.insert("app.kubernetes.io/name".to_owned(), role.to_owned());
        self
    }

    /// Has the pods replaced whenever `digest` changes.
    pub fn restart_on(mut self, annotation: &str, digest: &str) -> Self {
        self.annotations.insert(annotation.to_owned(), digest.to_owned());
        self
    }

    pub fn account(mut self, name: &str) -> Self {
        self.pod.service_account_name = Some(name.to_owned());
        self.pod.automount_service_account_token = Some(true);
        self
    }

    pub fn port(mut self, name: &str, port: u16) -> Self {
        self.container.ports.get_or_insert_default().push(container::port(name, port, None));
        self
    }

    pub fn probes(mut self, probes: &Probes) -> Self {
        let probe = |path, period, failures| Probe {
            period_seconds: Some(period),
            timeout_seconds: Some(10),
            failure_threshold: Some(failures),
            ..container::http_probe(Some(probes.scheme), probes.port, path)
        };
        self.container.readiness_probe = Some(probe(probes.ready, 2, 3));
        // Long enough for a slow start, since a restart would only make that slower.
        self.container.liveness_probe = probes.live.map(|path| probe(path, 15, 12));
        self
    }

    /// Mounts those entries of a Secret, and no others, in `folder`.
    pub fn secret(self, folder: &str, secret: &str, files: &[&str]) -> Self {
        if files.is_empty() {
            return self;
        }
        self.volume(folder, volume::secret(&volume_name(folder), secret, Some(volume::items("", files)), SECRET_MODE))
    }

    pub fn config_map(self, folder: &str, config_map: &str) -> Self {
        self.volume(folder, volume::config_map(&volume_name(folder), config_map, None))
    }

    fn volume(mut self, folder: &str, volume: Volume) -> Self {
        self.mount(folder, &volume.name);
        self.pod.volumes.get_or_insert_default().push(volume);
        self
    }

    pub(super) fn mount(&mut self, folder: &str, volume: &str) {
        self.container.volume_mounts.get_or_insert_default().push(volume::mount(volume, folder));
    }

    /// A Service in front of the pods. `spec` lacks only the selector.
    pub fn service(&self, spec: ServiceSpec) -> Service {
        let spec = ServiceSpec { selector: Some(self.selector_labels()), ..spec };
        Service { metadata: labelled(self.labels.clone()), spec: Some(spec), status: None }
    }

    /// The Deployment, which starts each new pod before it stops an old one, and its disruption budget.
    pub fn deployment(&self) -> Vec<Value> {
        let spec = DeploymentSpec {
            replicas: Some(self.replicas.cast_signed()),
            selector: selector(self.selector_labels()),
            strategy: Some(rolling_update(Some(IntOrString::Int(1)), IntOrString::Int(0))),
            revision_history_limit: Some(3),
            ..Default::default()
        };
        let deployment = Deployment { metadata: self.metadata(), spec: Some(spec), status: None };
        self.with_pods(self.site.object(&self.name, deployment))
    }

    /// The StatefulSet, whose pods start side by side, and its disruption budget. `claims` are its claim templates.
    pub(super) fn stateful_set(&self, claims: Vec<Value>, update_strategy: &str) -> Vec<Value> {
        let spec = StatefulSetSpec {
            replicas: Some(self.replicas.cast_signed()),
            selector: selector(self.selector_labels()),
            service_name: Some(self.name.clone()),
            pod_management_policy: Some("Parallel".into()),
            update_strategy: Some(StatefulSetUpdateStrategy {
                type_: Some(update_strategy.into()),
                rolling_update: None,
            }),
            ..Default::default()
        };
        let mut set =
            self.site.object(&self.name, StatefulSet { metadata: self.metadata(), spec: Some(spec), status: None });
        if !claims.is_empty() {
            set["spec"]["volumeClaimTemplates"] = without_empty(claims.into());
        }
        self.with_pods(set)
    }

    fn with_pods(&self, mut workload: Value) -> Vec<Value> {
        workload["spec"]["template"] = without_empty(self.pod().template());
        [workload].into_iter().chain(self.budget()).collect()
    }

    fn metadata(&self) -> ObjectMeta {
        ObjectMeta { annotations: Some(self.settings.annotations.clone()), ..labelled(self.all_labels()) }
    }

    fn pod(&self) -> Pod {
        let settings = self.settings;
        let container = Container {
            spec: self.container.clone(),
            overrides: ContainerOverrides {
                resources: settings.resources.clone(),
                volume_mounts: json!(settings.extra_volume_mounts),
                ..Default::default()
            },
        };
        let spread = TopologySpreadConstraint {
            topology_key: "kubernetes.io/hostname".into(),
            max_skew: 1,
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(selector(self.selector_labels())),
            ..Default::default()
        };
        Pod {
            metadata: ObjectMeta { annotations: Some(self.annotations.clone()), ..labelled(self.all_labels()) },
            spec: PodSpec { topology_spread_constraints: Some(vec![spread]), ..self.pod.clone() },
            containers: vec![container],
            overrides: PodOverrides {
                affinity: settings.affinity.clone(),
                tolerations: json!(settings.tolerations),
                containers: json!(settings.sidecars),
                volumes: json!(self.extra_volumes),
                ..Default::default()
            },
            order: Order::UserLast,
        }
    }

    fn budget(&self) -> Option<Value> {
        let limit = match &self.settings.disruption_budget {
            Some(limit) => limit.clone(),
            None if self.replicas > 1 => Budget::MaxUnavailable(1.into()),
            // One for a single pod would either allow everything or block every drain.
            None => return None,
        };
        let spec = PodDisruptionBudgetSpec { selector: Some(selector(self.selector_labels())), ..Default::default() };
        let budget = PodDisruptionBudget { metadata: labelled(self.labels.clone()), spec: Some(spec), status: None };
        let mut budget = self.site.object(&self.name, budget);
        json_patch::merge(&mut budget["spec"], &json!(limit));
        Some(budget)
    }

    fn selector_labels(&self) -> BTreeMap<String, String> {
        string_map(&[(WORKLOAD_LABEL, &self.name)])
    }

    /// The labels by which objects are found again win over the user's.
    fn all_labels(&self) -> BTreeMap<String, String> {
        let layers = [&self.labels, &self.settings.labels, &self.site.labels];
        let labels = layers.into_iter().flat_map(BTreeMap::clone);
        labels.chain(self.selector_labels()).collect()
    }
}

/// A pod that runs as `user`, under the container runtime's seccomp profile.
pub(super) fn run_as(user: i64) -> PodSecurityContext {
    let profile = SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None };
    PodSecurityContext { run_as_user: Some(user), seccomp_profile: Some(profile), ..Default::default() }
}

fn volume_name(folder: &str) -> String {
    folder.trim_start_matches("/etc").trim_start_matches('/').replace('/', "-")
}
