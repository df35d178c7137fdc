//! The objects that most tests need, as text for [`Api::apply`](super::Api::apply).

use serde_json::{Value, json};

use super::{Api, Namespace, eventually, eventually_eq};

pub fn deployment(name: &str, replicas: u32) -> String {
    deployment_with(name, replicas, "{}")
}

/// `pod` is merged into the pod's spec, whose one container is `app`.
pub fn deployment_with(name: &str, replicas: u32, pod: &str) -> String {
    let mut spec = json!({"containers": [{"name": "app", "image": "example.com/app:1"}]});
    json_patch::merge(&mut spec, &yaml(pod));
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels}, "spec": spec})
        .to_string()
}

pub fn config_map(name: &str, data: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": yaml(data)}).to_string()
}

/// A PropagationPolicy. `selector` is `Kind` or `Kind/name`, with `group/version:` in front of all but the usual
/// kinds. `terms` is the rest of its spec.
pub fn policy(name: &str, selector: &str, terms: &str) -> String {
    any_policy("PropagationPolicy", name, selector, terms)
}

pub fn any_policy(kind: &str, name: &str, selector: &str, terms: &str) -> String {
    let usual = match selector.split('/').next() {
        Some("Deployment") => "apps/v1",
        Some("Job") => "batch/v1",
        Some("ClusterRole") => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    };
    let (api_version, selector) = selector.split_once(": ").unwrap_or((usual, selector));
    let selector = match selector.split_once('/') {
        Some((kind, name)) => json!({"apiVersion": api_version, "kind": kind, "name": name}),
        None => json!({"apiVersion": api_version, "kind": selector}),
    };
    let mut spec = json!({"resourceSelectors": [selector]});
    json_patch::merge(&mut spec, &yaml(terms));
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// The terms of a policy that places in these members, as in `only("member1, member2")`.
pub fn only(members: &str) -> String {
    format!("{{placement: {{clusterAffinity: {{clusterNames: [{members}]}}}}}}")
}

/// A `Role` or `ClusterRole` of one rule, bound to the user who is named as the namespace and to its account `robot`.
pub fn grant(kind: &str, rule: &str) -> String {
    format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: {kind}, metadata: {{name: $NAMESPACE}}, rules: [{rule}]}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: {kind}Binding, metadata: {{name: $NAMESPACE}},
  roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: $NAMESPACE}},
  subjects: [{{kind: User, name: $NAMESPACE}}, {{kind: ServiceAccount, namespace: $NAMESPACE, name: robot}}]}}"
    )
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

impl Namespace<'_> {
    /// Waits until the object is in exactly these members, as in `member1=2 member3=4`. Only an object with
    /// `spec.replicas` shows a count.
    #[track_caller]
    pub fn wait_placed(&self, kind: &str, name: &str, expected: &str) {
        eventually_eq(&format!("the copies of {kind} {name}"), expected, || self.copies(kind, name));
    }

    pub fn copies(&self, kind: &str, name: &str) -> anyhow::Result<String> {
        let mut copies = Vec::new();
        for member in &self.members {
            let count = |copy: Value| copy["spec"]["replicas"].as_u64().map(|n| format!("={n}")).unwrap_or_default();
            copies.extend(member.find(kind, name)?.map(|copy| format!("{}{}", member.name, count(copy))));
        }
        Ok(copies.join(" "))
    }
}

impl Api {
    /// Gives a Deployment the status of a finished rollout, in a member that has no controller to do so.
    pub fn report_ready(&self, deployment: &Value) -> anyhow::Result<()> {
        let mut status = json!({"observedGeneration": deployment["metadata"]["generation"]});
        for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
            status[count] = deployment["spec"]["replicas"].clone();
        }
        if deployment["status"]["observedGeneration"] != status["observedGeneration"] {
            let key = navarch_runtime::Key::of(deployment);
            self.within(&key.namespace).try_patch_status("deployment", &key.name, status)?;
        }
        Ok(())
    }

    /// Waits until the condition of a binding's current generation has `status`, and a message that contains `text`.
    #[track_caller]
    pub fn wait_binding(&self, name: &str, kind: &str, status: &str, text: &str) -> Value {
        self.wait_for("resourcebinding", name, |binding| {
            let condition = super::condition(binding, kind);
            super::condition(binding, "FullyApplied")["observedGeneration"] == binding["metadata"]["generation"]
                && condition["status"] == status
                && condition["message"].as_str().is_some_and(|message| message.contains(text))
        })
    }

    /// Waits for an Event about the object of this name, and returns its message.
    #[track_caller]
    pub fn wait_event(&self, name: &str, reason: &str) -> String {
        eventually(&format!("the Event {reason} of {name}"), || {
            let events = self.list("events")?;
            let event = events.iter().find(|it| it["involvedObject"]["name"] == name && it["reason"] == reason);
            let seen = || anyhow::anyhow!("{:?}", events.iter().map(|it| &it["message"]).collect::<Vec<_>>());
            Ok(event.ok_or_else(seen)?["message"].as_str().unwrap().to_owned())
        })
    }
}
