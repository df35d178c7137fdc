//! Follows the autoscalers in members, where `navarch.io/follow-autoscalers` asks for it.
//!
//! The target of a propagated HorizontalPodAutoscaler gets the label that leaves its count to each member, and a Divided
//! Deployment with that label gets the members' total as its `spec.replicas`. A label that someone else set is never changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::binding::Binding;
use navarch_api::keys::annotation::{FOLLOW_AUTOSCALERS, PROMOTED_FROM};
use navarch_api::keys::label::RETAIN_REPLICAS;
use navarch_api::keys::namespace::SYSTEM;
use navarch_runtime::{FIELD_MANAGER, Key, Next, Patch, Resource, Scope};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::namespaces::{StoredNamespace, asks_for};
use crate::pipeline::is_own;
use crate::templates::{GroupKind, StoredTemplate, TemplateKey};
use crate::triggers::{Version, on};

const AUTOSCALERS: Resource =
    Resource::namespaced("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
/// A burst of changes in a namespace makes one pass over it in this time.
const WINDOW: Duration = Duration::from_millis(200);

pub fn subscribe(hub: &Arc<Hub>) {
    on(hub, &hub.bindings.namespaced, |hub, key, _: Version<Binding>, _| touch(hub, &key.namespace));
    on(hub, &hub.namespaces, |hub, key, _: Version<StoredNamespace>, _| match key.name.as_str() {
        SYSTEM => hub.namespaces.values().iter().for_each(|namespace| touch(hub, &namespace.template.facts.name)),
        name => touch(hub, name),
    });
}

/// Something in the namespace has changed.
pub fn touch(hub: &Hub, namespace: &str) {
    if !namespace.is_empty() && asks_for(hub, namespace, FOLLOW_AUTOSCALERS) {
        hub.queues.autoscalers.add_after(namespace.to_owned(), WINDOW);
    }
}

/// Whether the object's label is one that this controller set, or Karmada's before it. It needs the `managedFields`.
pub fn has_our_mark(object: &Value) -> bool {
    // A promotion sets it under the same manager's name, for an autoscaler that only the member has.
    if object["metadata"]["annotations"][PROMOTED_FROM].is_string() {
        return false;
    }
    let is_ours = |entry: &Value| {
        [FIELD_MANAGER, "karmada-controller-manager"].iter().any(|manager| entry["manager"] == *manager)
    };
    let holds_it =
        |entry: &&Value| entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{RETAIN_REPLICAS}")].is_object();
    let mut holders = object["metadata"]["managedFields"].as_array().into_iter().flatten().filter(holds_it).peekable();
    object["metadata"]["labels"][RETAIN_REPLICAS] == "true" && holders.peek().is_some() && holders.all(is_ours)
}

pub async fn reconcile(hub: Arc<Hub>, namespace: String) -> anyhow::Result<Next> {
    if !asks_for(&hub, &namespace, FOLLOW_AUTOSCALERS) {
        return Ok(Next::Done);
    }
    let is_bound = |template: &Arc<StoredTemplate>| !hub.bindings_of(&template.template_key()).is_empty();
    let autoscalers =
        hub.templates.select(&GroupKind::new(&AUTOSCALERS.api_version(), &AUTOSCALERS.kind), &namespace, "");
    let targets: BTreeSet<_> = autoscalers.into_iter().filter(is_bound).map(|it| target(&it.value())).collect();
    let mut templates = Vec::from_iter(hub.templates.kinds().iter().flat_map(|it| it.cache.in_namespace(&namespace)));
    templates.retain(|template| !template.terminating && is_bound(template));
    let mut outcome = Ok(Next::Done);
    for template in templates {
        let followed = follow(&hub, &template, targets.contains(&template.template_key())).await;
        // One object that cannot be written must not hold up the others.
        outcome = outcome.and(followed.map(|()| Next::Done));
    }
    outcome
}

async fn follow(hub: &Hub, template: &StoredTemplate, is_target: bool) -> anyhow::Result<()> {
    let mark = |value: Value| json!({"metadata": {"labels": {RETAIN_REPLICAS: value}}});
    if is_target && !template.facts.labels.contains_key(RETAIN_REPLICAS) {
        return write(hub, template, mark("true".into())).await;
    }
    if !is_target && template.is_marked && !is_autoscaled(hub, &template.template_key()).await? {
        return write(hub, template, mark(Value::Null)).await;
    }
    let binding = hub.bindings_of(&template.template_key()).into_iter().find(|binding| is_own(template, binding));
    let total = binding.and_then(|binding| navarch_planner::autoscaled_total(&template.facts, &binding));
    match total.filter(|total| template.value()["spec"]["replicas"] != *total) {
        Some(total) => write(hub, template, json!({"spec": {"replicas": total}})).await,
        None => Ok(()),
    }
}

/// Losing the label resets each member's count, so the hub itself is asked. An autoscaler that has lost its policy still
/// has its copies.
async fn is_autoscaled(hub: &Hub, template: &TemplateKey) -> anyhow::Result<bool> {
    let listed = hub.client.list::<Value>(&AUTOSCALERS, &Scope::namespace(&template.key.namespace)).await;
    Ok(listed.context("cannot list the HorizontalPodAutoscalers")?.iter().any(|it| target(it) == *template))
}

fn target(autoscaler: &Value) -> TemplateKey {
    let text = |field: &str| autoscaler["spec"]["scaleTargetRef"][field].as_str().unwrap_or_default();
    GroupKind::new(text("apiVersion"), text("kind")).object(Key::new(Key::of(autoscaler).namespace, text("name")))
}

async fn write(hub: &Hub, template: &StoredTemplate, mut patch: Value) -> anyhow::Result<()> {
    let key = template.template_key();
    let Some(watched) = hub.templates.of_kind(&key.kind) else { return Ok(()) };
    patch["metadata"]["resourceVersion"] = template.facts.resource_version.to_string().into();
    let stored =
        hub.client.patch::<Box<RawValue>>(&watched.cache.resource().path(&key.key), Patch::Merge, &patch).await;
    watched.cache.put(&stored.with_context(|| format!("cannot make {key} follow its autoscaler"))?)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_of_a_promoted_object_is_not_ours_to_remove() {
        let mut entry = json!({"manager": FIELD_MANAGER});
        entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{RETAIN_REPLICAS}")] = json!({});
        let mut object = json!({"metadata": {"labels": {RETAIN_REPLICAS: "true"}, "managedFields": [entry]}});
        assert!(has_our_mark(&object));
        object["metadata"]["annotations"][PROMOTED_FROM] = json!("v1:eu-1/uid");
        assert!(!has_our_mark(&object));
    }
}
