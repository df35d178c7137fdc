//! The agent as pods of its member.

use anyhow::Context;
use navarch_runtime::{Client, Key, Resource, Scope, openshift};
use serde_json::{Value, json};

use super::credential;
use crate::grant::Grant;
use crate::objects::{Object, rule};

/// Of the Deployment, the ClusterRole and its binding.
pub(super) const NAME: &str = "karmada-agent";
pub(super) const ACCOUNT: &str = "karmada-agent-sa";
const PORT: u16 = 8080;
const USER: u32 = 65532;

#[derive(Clone)]
pub struct AgentPods {
    pub image: String,
    /// Secrets in the agent's namespace.
    pub pull_secrets: Vec<String>,
    pub replicas: u16,
    /// Through which they reach the hub.
    pub https_proxy: Option<String>,
}

pub(super) fn grant(namespace: &str) -> Grant {
    let upkeep = json!([rule("", &["secrets"], &[credential::SECRET], &["get", "list", "watch", "patch", "update"])]);
    Grant { name: NAME.to_owned(), account: Key::new(namespace, ACCOUNT), upkeep }
}

impl AgentPods {
    pub(super) async fn deploy(
        &self,
        member: &Client,
        namespace: &str,
        lifetime_seconds: Option<u32>,
    ) -> anyhow::Result<()> {
        let labels = json!({"app": NAME});
        let template = json!({"metadata": {"labels": labels}, "spec": self.pod(namespace, lifetime_seconds)});
        let spec = json!({"replicas": self.replicas, "selector": {"matchLabels": labels}, "template": template});
        let key = Key::new(namespace, NAME);
        let mut deployment =
            json!({"metadata": {"namespace": namespace, "name": NAME, "labels": labels}, "spec": spec});
        let fitted = openshift::fit(member, &Resource::DEPLOYMENTS, &mut deployment).await;
        fitted.with_context(|| format!("cannot write Deployment {key}"))?;
        Object::new(Resource::DEPLOYMENTS, &key, deployment).ensure(member).await
    }

    fn pod(&self, namespace: &str, lifetime_seconds: Option<u32>) -> Value {
        let mut args =
            vec!["agent".to_owned(), format!("--namespace={namespace}"), format!("--metrics-listen=0.0.0.0:{PORT}")];
        args.extend(lifetime_seconds.map(|seconds| format!("--cert-expiration-seconds={seconds}")));
        let probe = |path: &str| json!({"httpGet": {"path": path, "port": "metrics"}, "timeoutSeconds": 5});
        let mut container = json!({
            "name": NAME,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["navarch"],
            "args": args,
            "ports": [{"name": "metrics", "containerPort": PORT}],
            "readinessProbe": probe("/readyz"),
            "livenessProbe": probe("/healthz"),
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        if let Some(proxy) = &self.https_proxy {
            container["env"] = json!([{"name": "HTTPS_PROXY", "value": proxy}]);
        }
        json!({
            "serviceAccountName": ACCOUNT,
            "imagePullSecrets": Vec::from_iter(self.pull_secrets.iter().map(|name| json!({"name": name}))),
            "containers": [container],
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}

/// Why the agent's pods may not have reported.
pub(super) async fn diagnose(member: &Client, namespace: &str) -> String {
    let scope = Scope::namespace(namespace).labels(format!("app={NAME}"));
    let pods: Vec<Value> = member.list(&Resource::PODS, &scope).await.unwrap_or_default();
    match pods.iter().find_map(|pod| Some(format!("pod {}: {}", Key::of(pod), why_not_running(pod)?))) {
        Some(why_not_running) => why_not_running,
        None if pods.is_empty() => format!("it has no pod; see `kubectl -n {namespace} describe deployment {NAME}`"),
        None => format!("can its pods reach the hub? See `kubectl -n {namespace} logs deployment/{NAME}`"),
    }
}

fn why_not_running(pod: &Value) -> Option<String> {
    let (status, container) = (&pod["status"], &pod["status"]["containerStatuses"][0]);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unscheduled = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    let states = [&container["lastState"]["terminated"], &container["state"]["waiting"]];
    states.into_iter().chain(unscheduled).find_map(|state| {
        Some(format!("{} {}", state["reason"].as_str()?, state["message"].as_str().unwrap_or_default()))
    })
}
