//! The objects that run the operator in a cluster. The chart's are generated from them.

use k8s_openapi::api::rbac::v1::PolicyRule;
use navarch_controlplane::objects::rbac::{named_rule, rule};
use navarch_controlplane::pods::{Probes, Settings, Site, Workload};
use navarch_hub::pods;
use navarch_runtime::{Key, Resource};
use serde_json::Value;

use crate::karmada::{KARMADAS, crd};

/// Of the Deployment, its account, its role and its Lease.
pub const NAME: &str = "navarch-operator";

const METRICS_PORT: u16 = 8080;

pub struct Installation {
    pub namespace: String,
    pub image: String,
    pub replicas: u32,
    /// The names of Secrets in the namespace.
    pub pull_secrets: Vec<String>,
}

/// The rules of the operator's ClusterRole.
fn rights() -> Vec<PolicyRule> {
    let own = [
        named_rule(
            &Resource::CRDS.group,
            &Resource::CRDS.plural,
            vec![Key::of(&crd()).name],
            &["get", "create", "patch"],
        ),
        rule(&KARMADAS.group, &["karmadas"], &["get", "list", "watch", "patch"]),
        rule(&KARMADAS.group, &["karmadas/status"], &["update"]),
        rule("", &["events"], &["create"]),
        rule("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
    ];
    own.into_iter().chain(pods::rights()).collect()
}

impl Installation {
    /// Everything, in the order of writing.
    pub fn objects(&self) -> Vec<Value> {
        let namespace = self.site().namespace_object();
        [namespace, crd()].into_iter().chain(self.workload()).collect()
    }

    /// The account with its rights, and the Deployment.
    pub fn workload(&self) -> Vec<Value> {
        let site = self.site();
        let settings = Settings { replicas: Some(self.replicas), ..Settings::default() };
        let mut args = vec!["operator".into(), "run".into(), format!("--image={}", self.image)];
        args.push(format!("--metrics-listen=0.0.0.0:{METRICS_PORT}"));
        args.extend(self.pull_secrets.iter().map(|name| format!("--image-pull-secret={name}")));
        let pods = Workload::new(&site, NAME, &settings, &self.image, "navarch", &args)
            .role(NAME)
            .account(NAME)
            .default_requests("20m", "32Mi")
            .port("metrics", METRICS_PORT)
            .probes(&Probes { port: METRICS_PORT, scheme: "HTTP", ready: "/readyz", live: Some("/healthz") });
        [pods::account(&site, NAME, &Resource::CLUSTER_ROLES, &rights()), pods.deployment()].concat()
    }

    fn site(&self) -> Site {
        Site { namespace: self.namespace.clone(), pull_secrets: self.pull_secrets.clone(), ..Site::default() }
    }
}
