//! The kinds of which a hub in pods is made, and how they are read and written in the host.

use anyhow::Context;
use k8s_openapi::api::rbac::v1::PolicyRule;
use navarch_controlplane::objects::rbac;
use navarch_runtime::{Client, Key, Precondition, Resource, Scope, openshift};
use serde_json::Value;

pub const BUDGETS: Resource = Resource::namespaced("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const CLAIMS: Resource = Resource::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// Where a workload names its image.
pub const IMAGE: &str = "/spec/template/spec/containers/0/image";

const WRITTEN: [Resource; 11] = [
    Resource::DEPLOYMENTS,
    Resource::STATEFUL_SETS,
    Resource::SERVICES,
    Resource::SECRETS,
    Resource::CONFIG_MAPS,
    Resource::SERVICE_ACCOUNTS,
    Resource::ROLES,
    Resource::ROLE_BINDINGS,
    Resource::CLUSTER_ROLES,
    Resource::CLUSTER_ROLE_BINDINGS,
    BUDGETS,
];

/// The kinds of the objects that a hub has in its own namespace.
pub fn namespaced_kinds() -> impl Iterator<Item = Resource> {
    WRITTEN.into_iter().filter(|resource| resource.namespaced)
}

/// The RBAC rules that it takes to converge and remove a hub without hosting, in a namespace that exists.
pub fn rights() -> Vec<PolicyRule> {
    let rule = |it: &Resource, verbs: &[&str]| rbac::rule(&it.group, &[&it.plural], verbs);
    let read = [Resource::PODS, Resource::EVENTS, Resource::NODES, Resource::NAMESPACES];
    namespaced_kinds()
        .map(|resource| rule(&resource, &["get", "list", "watch", "create", "patch", "delete"]))
        .chain(read.iter().map(|resource| rule(resource, &["get", "list", "watch"])))
        .chain([rule(&CLAIMS, &["get", "list", "delete"]), rule(&Resource::PODS, &["delete"])])
        .collect()
}

/// The resource of an object that navarch rendered.
pub fn resource_of(object: &Value) -> Resource {
    let resource = WRITTEN.into_iter().find(|resource| object["kind"] == *resource.kind);
    resource.expect("only these kinds are rendered")
}

pub fn is_workload(object: &Value) -> bool {
    object["kind"] == "Deployment" || object["kind"] == "StatefulSet"
}

pub async fn ensure(host: &Client, object: &Value) -> anyhow::Result<()> {
    let resource = resource_of(object);
    let (failed, mut object) = (|| format!("cannot write {} {}", resource.kind, Key::of(object)), object.clone());
    if is_workload(&object) {
        openshift::fit(host, &resource, &mut object).await.with_context(failed)?;
    }
    navarch_runtime::ensure(host, &resource, &object).await.map(drop).with_context(failed)
}

pub async fn get(host: &Client, resource: &Resource, key: &Key) -> anyhow::Result<Option<Value>> {
    host.get(resource, key).await.with_context(|| format!("cannot read {} {key}", resource.kind))
}

pub async fn list(host: &Client, resource: &Resource, scope: &Scope) -> anyhow::Result<Vec<Value>> {
    host.list(resource, scope).await.with_context(|| format!("cannot list {}", resource.plural))
}

pub async fn delete(host: &Client, resource: &Resource, key: &Key) -> anyhow::Result<()> {
    let deleted = host.delete(resource, key, Precondition::None).await;
    deleted.with_context(|| format!("cannot delete {} {key}", resource.kind))
}

pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entry of `status.conditions` with this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
