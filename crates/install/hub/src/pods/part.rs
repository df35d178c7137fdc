//! Pods that run `navarch`, and one part of `serve` as a Deployment that works on the cluster in which it runs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ServiceAccount, ServicePort, ServiceSpec};
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use navarch_controlplane::objects::{rbac, service_port};
use navarch_controlplane::pods::{Probes, Settings, Site, Workload};
use navarch_runtime::Resource;
use serde::Serialize;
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
        let mut pods = serve(&site, &self.name, &self.settings, &self.image, &flags)
            .role(&format!("navarch-{}", self.part))
            .account(&self.name);
        for (name, port) in &self.ports {
            pods = pods.port(name, *port);
        }
        let service = site.object(&self.name, pods.service(service_spec(&self.ports)));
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

/// A Service that leads to [`serve`], and to these further ports of its pods.
pub fn service_spec(further_ports: &[(&str, u16)]) -> ServiceSpec {
    let https =
        ServicePort { target_port: Some(IntOrString::Int(HTTPS_PORT.into())), ..service_port("https", SERVICE_PORT) };
    let further = further_ports.iter().map(|(name, port)| service_port(name, *port));
    ServiceSpec { ports: Some([https].into_iter().chain(further).collect()), ..Default::default() }
}

/// A ServiceAccount, a Role or ClusterRole with `rules`, and the binding between them.
pub fn account(site: &Site, name: &str, roles: &Resource, rules: &[impl Serialize]) -> Vec<Value> {
    let subjects = vec![rbac::service_account(&site.namespace, name)];
    let (mut role, binding) = if roles.namespaced {
        (site.object(name, Role::default()), site.object(name, rbac::role_binding(name, subjects)))
    } else {
        (
            site.cluster_object(name, ClusterRole::default()),
            site.cluster_object(name, rbac::cluster_role_binding(name, subjects)),
        )
    };
    role["rules"] = json!(rules);
    vec![site.object(name, ServiceAccount::default()), role, binding]
}
