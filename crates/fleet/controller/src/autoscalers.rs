//! Follows the autoscalers in members, where `navarch.io/follow-autoscalers` asks for it.
//!
//! The target of a propagated HorizontalPodAutoscaler gets the label that leaves its count to each member, and a Divided
//! Deployment with that label gets the members' total as its `spec.replicas`. A label that someone else set is never changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::keys::annotation::FOLLOW_AUTOSCALERS;
use navarch_api::keys::label::RETAIN_REPLICAS;
use navarch_api::{GroupKind, Gvk, ObjectRef};
use navarch_planner::{StoredTemplate, autoscaled_total, is_own};
use navarch_runtime::{Client, Key, Next, Resource, Scope};
use serde_json::{Value, json};

use crate::index::SharedIndex;
use crate::templates::Templates;

pub const AUTOSCALERS: Resource =
    Resource::namespaced("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");

pub struct Autoscalers {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub templates: Arc<Templates>,
}

impl Autoscalers {
    pub async fn reconcile(self: Arc<Self>, namespace: String) -> anyhow::Result<Next> {
        let templates = self.bound_templates(&namespace);
        let kind = GroupKind::new(&AUTOSCALERS.api_version(), &AUTOSCALERS.kind);
        let autoscalers = templates.iter().filter(|template| template.reference().group_kind() == kind);
        let targets: BTreeSet<_> = autoscalers.map(|autoscaler| target(&autoscaler.value())).collect();
        let mut outcome = Ok(Next::Done);
        for template in templates.iter().filter(|template| !template.terminating) {
            let followed = self.follow(template, targets.contains(&template.reference())).await;
            // One object that cannot be written must not hold up the others.
            outcome = outcome.and(followed.map(|()| Next::Done));
        }
        outcome
    }

    /// None unless the namespace asks for its autoscalers to be followed.
    fn bound_templates(&self, namespace: &str) -> Vec<Arc<StoredTemplate>> {
        let index = self.index.read();
        if !index.asks_for(namespace, FOLLOW_AUTOSCALERS) {
            return Vec::new();
        }
        let templates = index.templates_in(namespace).into_iter();
        templates.filter(|template| index.bindings_of(&template.reference()).next().is_some()).cloned().collect()
    }

    async fn follow(&self, template: &StoredTemplate, is_target: bool) -> anyhow::Result<()> {
        let (reference, facts) = (template.reference(), &template.facts);
        let mark = |value: Value| json!({"metadata": {"labels": {RETAIN_REPLICAS: value}}});
        let patch = if is_target && !facts.labels.contains_key(RETAIN_REPLICAS) {
            mark("true".into())
        } else if !is_target && template.is_marked && !self.is_autoscaled(&reference).await? {
            mark(Value::Null)
        } else {
            let binding = self.index.read().bindings_of(&reference).find(|binding| is_own(facts, binding)).cloned();
            match binding.and_then(|binding| autoscaled_total(facts, &binding)) {
                Some(total) if template.value()["spec"]["replicas"] != total => json!({"spec": {"replicas": total}}),
                _ => return Ok(()),
            }
        };
        let written = self.templates.patch(&self.client, template, patch).await;
        written.with_context(|| format!("cannot make {reference} follow its autoscaler"))
    }

    /// Losing the label resets each member's count, so the hub itself is asked. An autoscaler that has lost its policy
    /// still has its copies.
    async fn is_autoscaled(&self, template: &ObjectRef) -> anyhow::Result<bool> {
        let listed = self.client.list::<Value>(&AUTOSCALERS, &Scope::namespace(&template.namespace)).await;
        Ok(listed.context("cannot list the HorizontalPodAutoscalers")?.iter().any(|it| target(it) == *template))
    }
}

fn target(autoscaler: &Value) -> ObjectRef {
    let text = |field: &str| autoscaler["spec"]["scaleTargetRef"][field].as_str().unwrap_or_default();
    ObjectRef::new(Gvk::new(text("apiVersion"), text("kind")), &Key::of(autoscaler).namespace, text("name"))
}
