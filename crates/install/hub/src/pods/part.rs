//! Pods that run `navarch`, and one part of `serve` as a Deployment that works on the cluster in which it runs.

use std::collections::BTreeMap;

use navarch_controlplane::pods::{Probes, Settings, Site, Workload};
use navarch_runtime::Resource;
use serde_json::{Value, json};

const HTTPS_PORT: u16 = 8443;
const METRICS_PORT: u16 = 8080;
pub const SERVICE_PORT: u16 = 443;
/// Long enough for every node to stop sending requests to a pod that is told to stop.
pub const SHUTDOWN_DELAY: &str = "10s";

/// A part that keeps its own certificate, CRDs and webhooks.
#[derive(Clone, Debug, Default)]
pub struct Part<'a> {
    /// Of each of its objects.
    pub name: String,
    pub namespace: String,
    pub image: String,
    /// `hosted` or `mesh`.
    pub part: &'a str,
    /// What its account may do in the cluster.
    pub rules: Vec<Value>,
    pub labels: BTreeMap<String, String>,
    /// 2 replicas by default.
    pub settings: Settings,
    /// Further ports of the pods and the Service, each with its name.
    pub ports: Vec<(&'a str, u16)>,
    pub pull_secrets: Vec<String>,
}

impl Part<'_> {
    /// The account with its rights, the Service, the Deployment and its disruption budget.
    pub fn objects(&self) -> Vec<Value> {
        let (namespace, labels) = (self.namespace.clone(), self.labels.clone());
        let site = Site { namespace, labels, pull_secrets: self.pull_secrets.clone() };
        let flags = [("parts", self.part), ("service", &self.name), ("namespace", &self.namespace)];
        let pods = serve(&site, &self.name, &self.settings, &self.image, &flags)
            .role(&format!("navarch-{}", self.part))
            .account(&self.name);
        let pods = self.ports.iter().fold(pods, |pods, (name, port)| pods.port(name, *port));
        let ports = self.ports.iter().map(|(name, port)| json!({"name": name, "port": port}));
        let service =
            pods.service(&self.name, json!({"ports": Value::from_iter([https_port()].into_iter().chain(ports))}));
        [account(&site, &self.name, &Resource::CLUSTER_ROLES, &self.rules), vec![service], pods.deployment()].concat()
    }
}

/// Pods that run `navarch serve`, which can be replaced without a request being refused.
pub fn serve<'a>(
    site: &'a Site,
    name: &str,
    settings: &'a Settings,
    image: &str,
    flags: &[(&str, &str)],
) -> Workload<'a> {
    let listen = format!("0.0.0.0:{HTTPS_PORT}");
    let flags = [&[("listen", listen.as_str()), ("shutdown-delay", SHUTDOWN_DELAY)], flags].concat();
    navarch(site, name, settings, image, "serve", &flags).default_replicas(2).port("https", HTTPS_PORT)
}

/// Pods that run a long-running subcommand. An extra argument with an empty value is a switch.
pub fn navarch<'a>(
    site: &'a Site,
    name: &str,
    settings: &'a Settings,
    image: &str,
    subcommand: &str,
    flags: &[(&str, &str)],
) -> Workload<'a> {
    let metrics = format!("0.0.0.0:{METRICS_PORT}");
    let mut all = BTreeMap::from([("metrics-listen", metrics.as_str())]);
    all.extend(flags.iter().copied());
    all.extend(settings.extra_args.iter().map(|(flag, value)| (flag.as_str(), value.as_str())));
    let arg =
        |(flag, value): (&str, &str)| if value.is_empty() { format!("--{flag}") } else { format!("--{flag}={value}") };
    let args = Vec::from_iter([subcommand.to_owned()].into_iter().chain(all.into_iter().map(arg)));
    Workload::new(site, name, settings, image, "navarch", &args)
        .default_requests("20m", "32Mi")
        .port("metrics", METRICS_PORT)
        .probes(&Probes { port: METRICS_PORT, scheme: "HTTP", ready: "/readyz", live: Some("/healthz") })
}

/// The port of a Service that leads to [`serve`].
pub fn https_port() -> Value {
    json!({"name": "https", "port": SERVICE_PORT, "targetPort": HTTPS_PORT})
}

/// A ServiceAccount, a Role or ClusterRole with `rules`, and the binding between them.
pub fn account(site: &Site, name: &str, roles: &Resource, rules: &[Value]) -> Vec<Value> {
    let binding = json!({
        "roleRef": {"apiGroup": roles.group, "kind": roles.kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": site.namespace, "name": name}],
    });
    let rbac = |kind: &str, fields| {
        let mut object = site.object(&roles.api_version(), kind, name, fields);
        if let Some(metadata) = object["metadata"].as_object_mut().filter(|_| !roles.namespaced) {
            metadata.remove("namespace");
        }
        object
    };
    vec![
        site.object("v1", "ServiceAccount", name, json!({})),
        rbac(&roles.kind, json!({"rules": rules})),
        rbac(&format!("{}Binding", roles.kind), binding),
    ]
}
