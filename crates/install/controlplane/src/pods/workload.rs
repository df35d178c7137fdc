//! The pods of one program.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Budget, Settings, Site};
use crate::Component;

/// Holds the workload's name, and is the only label by which its pods are selected.
pub const WORKLOAD_LABEL: &str = "navarch.io/workload";
/// Where a component finds its bundle.
pub const PKI_FOLDER: &str = "/etc/navarch/pki";
const USER: u32 = 65532;

pub struct Workload<'a> {
    site: &'a Site,
    name: String,
    settings: &'a Settings,
    replicas: u32,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    ports: Vec<Value>,
    mounts: Vec<Value>,
    volumes: Vec<Value>,
    pub(super) container: Value,
    pub(super) pod: Value,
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
        let container = json!({
            "name": command,
            "image": settings.image.as_deref().unwrap_or(image),
            "imagePullPolicy": settings.image_pull_policy.as_deref().unwrap_or("IfNotPresent"),
            "command": [command],
            "args": args,
            "resources": settings.resources,
            // So that a pod's status says why it crashed.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        let pod = json!({
            "automountServiceAccountToken": false,
            // etcd would read the variables of a Service `etcd` as its own flags.
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "imagePullSecrets": site.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "affinity": settings.affinity,
            "tolerations": settings.tolerations,
            "nodeSelector": settings.node_selector,
            "priorityClassName": settings.priority_class_name,
        });
        Self {
            site,
            name: name.to_owned(),
            settings,
            replicas: settings.replicas.unwrap_or(1),
            labels: BTreeMap::from([("app".to_owned(), name.to_owned())]),
            annotations: settings.annotations.clone(),
            ports: Vec::new(),
            mounts: Vec::new(),
            volumes: Vec::new(),
            container,
            pod,
        }
    }

    /// Runs `component` with the user's flags, and gives it the files that it reads from the bundle in `secret`.
    pub fn of(
        site: &'a Site,
        name: &str,
        settings: &'a Settings,
        image: &str,
        component: Component,
        secret: &str,
    ) -> Self {
        let gates = Vec::from_iter(settings.feature_gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}")));
        let component = if gates.is_empty() { component } else { component.flag("feature-gates", gates.join(",")) };
        let component = settings.extra_args.iter().fold(component, |component, (flag, it)| component.flag(flag, it));
        let files = Vec::from_iter(component.files());
        let mut workload =
            Self::new(site, name, settings, image, component.program.command(), &component.args(PKI_FOLDER));
        if component.program == crate::Program::ApiServer {
            // The official image marks the program with this capability, and it cannot be started without it.
            workload.container["securityContext"]["capabilities"]["add"] = json!(["NET_BIND_SERVICE"]);
        }
        workload.secret(PKI_FOLDER, secret, &files)
    }

    pub fn default_replicas(self, replicas: u32) -> Self {
        Self { replicas: self.settings.replicas.unwrap_or(replicas), ..self }
    }

    pub fn default_requests(mut self, cpu: &str, memory: &str) -> Self {
        if self.settings.resources.is_null() {
            self.container["resources"] = json!({"requests": {"cpu": cpu, "memory": memory}});
        }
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
        self.pod["serviceAccountName"] = name.into();
        self.pod["automountServiceAccountToken"] = true.into();
        self
    }

    pub fn port(mut self, name: &str, port: u16) -> Self {
        self.ports.push(json!({"name": name, "containerPort": port}));
        self
    }

    pub fn probes(mut self, probes: &Probes) -> Self {
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({"path": path, "port": probes.port, "scheme": probes.scheme});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures})
        };
        self.container["readinessProbe"] = probe(probes.ready, 2, 3);
        // Patient enough for a slow start, since a restart would only make that slower.
        self.container["livenessProbe"] = json!(probes.live.map(|path| probe(path, 15, 12)));
        self
    }

    /// Mounts those entries of a Secret, and no others, in `folder`.
    pub fn secret(self, folder: &str, secret: &str, files: &[&str]) -> Self {
        if files.is_empty() {
            return self;
        }
        let items: Value = files.iter().map(|file| json!({"key": file, "path": file})).collect();
        self.volume(folder, json!({"secret": {"secretName": secret, "items": items, "defaultMode": 0o440}}))
    }

    /// `source` is a volume without its name.
    pub fn volume(mut self, folder: &str, mut source: Value) -> Self {
        let name = volume_name(folder);
        source["name"] = name.as_str().into();
        self.volumes.push(source);
        self.mount(folder, &name)
    }

    pub(super) fn mount(mut self, folder: &str, volume: &str) -> Self {
        self.mounts.push(json!({"name": volume, "mountPath": folder}));
        self
    }

    /// A Service in front of the pods. `spec` lacks only the selector.
    pub fn service(&self, name: &str, mut spec: Value) -> Value {
        spec["selector"] = json!({WORKLOAD_LABEL: self.name});
        self.site.object("v1", "Service", name, json!({"metadata": {"labels": self.labels}, "spec": spec}))
    }

    /// The Deployment, which starts each new pod before it stops an old one, and its disruption budget.
    pub fn deployment(&self) -> Vec<Value> {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}});
        self.objects("Deployment", json!({"strategy": strategy, "revisionHistoryLimit": 3}))
    }

    pub(super) fn objects(&self, kind: &str, mut spec: Value) -> Vec<Value> {
        spec["replicas"] = self.replicas.into();
        spec["selector"] = self.selector();
        spec["template"] = self.template();
        let metadata = json!({"labels": self.all_labels(), "annotations": self.settings.annotations});
        let workload = self.site.object("apps/v1", kind, &self.name, json!({"metadata": metadata, "spec": spec}));
        [workload].into_iter().chain(self.budget()).collect()
    }

    fn template(&self) -> Value {
        let (mut pod, mut container) = (self.pod.clone(), self.container.clone());
        container["ports"] = json!(self.ports);
        container["volumeMounts"] = [&self.mounts[..], &self.settings.extra_volume_mounts].concat().into();
        pod["containers"] = [&[container][..], &self.settings.sidecars].concat().into();
        pod["volumes"] = [&self.volumes[..], &self.settings.extra_volumes].concat().into();
        pod["topologySpreadConstraints"] = json!([{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": self.selector(),
        }]);
        json!({"metadata": {"labels": self.all_labels(), "annotations": self.annotations}, "spec": pod})
    }

    fn budget(&self) -> Option<Value> {
        // One for a single pod would either allow everything or block every drain.
        let usual = (self.replicas > 1).then(|| Budget::MaxUnavailable(1.into()));
        let mut spec = json!(self.settings.disruption_budget.clone().or(usual)?);
        spec["selector"] = self.selector();
        let fields = json!({"metadata": {"labels": self.labels}, "spec": spec});
        Some(self.site.object("policy/v1", "PodDisruptionBudget", &self.name, fields))
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {WORKLOAD_LABEL: self.name}})
    }

    /// The labels by which objects are found again win over the user's.
    fn all_labels(&self) -> BTreeMap<String, String> {
        let layers = [&self.labels, &self.settings.labels, &self.site.labels];
        let labels = layers.into_iter().flat_map(BTreeMap::clone);
        labels.chain([(WORKLOAD_LABEL.to_owned(), self.name.clone())]).collect()
    }
}

fn volume_name(folder: &str) -> String {
    folder.trim_start_matches("/etc").trim_start_matches('/').replace('/', "-")
}
