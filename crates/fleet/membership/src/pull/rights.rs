//! What an agent may do on the hub.
//!
//! It writes only statuses, its Lease, Events and certificate requests, so RBAC alone confines it, on any version of
//! Kubernetes and while navarch is down. The hub does for it what would need more: taints, finalizers, the Lease's
//! creation.

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::keys::namespace;
use navarch_api::{kinds, names};
use navarch_runtime::{Client, Key, Precondition, Resource};
use serde_json::{Value, json};

use super::Identity;
use super::request::CSRS;
use crate::objects::{self, Object};

/// The name of the agent's ClusterRole and of its binding, which is made first and removed last.
pub fn role_name(cluster: &str) -> String {
    format!("system:karmada:{cluster}:agent")
}

/// Held by the agent that acts. Its renewals tell the hub that there is one.
pub fn lease(cluster: &str) -> Key {
    Key::new(namespace::CLUSTER, cluster)
}

/// Gives the agent of `cluster` its rights and its Lease. The execution namespace must exist.
pub async fn grant(hub: &Client, cluster: &Cluster, agent: &Identity) -> anyhow::Result<()> {
    let (name, lease) = (cluster.name(), lease(cluster.name()));
    let (global, group) = (role_name(name), || objects::subject("Group", &agent.group()));
    let (work_role, lease_role) = (work_role(name), lease_role(name));
    let (read, own) = (["get", "list", "watch"], [name]);
    let rules = [kinds::INTERPRETER_CUSTOMIZATION.plural, kinds::INTERPRETER_WEBHOOK_CONFIGURATION.plural];
    let everywhere = json!([
        rule(kinds::CLUSTER_GROUP, &["clusters"], &own, &read),
        rule(kinds::CLUSTER_GROUP, &["clusters/status"], &own, &["update"]),
        rule(kinds::CONFIG_GROUP, &rules, &[], &read),
        // A custom kind's health and scale field follow from its definition.
        rule(&Resource::CRDS.group, &[&Resource::CRDS.plural], &[], &read),
        // Its UID is the hub's name on every copy.
        rule("", &["namespaces"], &[namespace::SYSTEM], &["get"]),
        rule(&CSRS.group, &[&CSRS.plural], &[], &["create", "get"]),
    ]);
    let on_works = json!([
        rule(kinds::WORK_GROUP, &["works"], &[], &read),
        rule(kinds::WORK_GROUP, &["works/status"], &[], &["update"]),
        rule("", &["events"], &[], &["create"]),
    ]);
    let on_lease = json!([rule(&Resource::LEASES.group, &["leases"], &own, &["get", "update"])]);
    for object in [
        Object::cluster_role_binding(&global, &global, group()),
        Object::cluster_role(&global, everywhere),
        Object::role_binding(&work_role, group()),
        Object::role(&work_role, on_works),
        Object::role_binding(&lease_role, group()),
        Object::role(&lease_role, on_lease),
    ] {
        object.owned_by(cluster).ensure(hub).await?;
    }
    if hub.get::<Value>(&Resource::LEASES, &lease).await?.is_none() {
        Object::new(Resource::LEASES, &lease, json!({})).ensure(hub).await?;
    }
    Ok(())
}

/// Takes back what [`grant`] gave.
pub async fn revoke(hub: &Client, cluster: &str) -> anyhow::Result<()> {
    for (resource, key) in [
        (Resource::ROLE_BINDINGS, work_role(cluster)),
        (Resource::ROLES, work_role(cluster)),
        (Resource::ROLE_BINDINGS, lease_role(cluster)),
        (Resource::ROLES, lease_role(cluster)),
        (Resource::CLUSTER_ROLES, Key::cluster(role_name(cluster))),
        // After every right, since the agent can label its Lease as protected from deletion.
        (Resource::LEASES, lease(cluster)),
        (Resource::CLUSTER_ROLE_BINDINGS, Key::cluster(role_name(cluster))),
    ] {
        let deleted = hub.delete(&resource, &key, Precondition::None).await;
        deleted.with_context(|| format!("cannot delete {} {key}", resource.kind))?;
    }
    Ok(())
}

fn work_role(cluster: &str) -> Key {
    Key::new(names::execution_namespace(cluster), format!("{}-work", role_name(cluster)))
}

fn lease_role(cluster: &str) -> Key {
    Key::new(namespace::CLUSTER, format!("{}-lease", role_name(cluster)))
}

fn rule(group: &str, resources: &[&str], names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": verbs})
}
