//! What an agent may do on the hub.
//!
//! It writes only statuses, its Lease, Events and certificate requests, so RBAC alone confines it, on any version of
//! Kubernetes and while navarch is down. The hub does for it what would need more: taints, finalizers, the Lease's
//! creation.

use std::time::Duration;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::keys::namespace;
use navarch_api::{kinds, names};
use navarch_runtime::{Client, Key, Patch, Precondition, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Identity;
use super::request::CSRS;
use crate::objects::{self, Object, rule};

const WATCHES_LIMIT: Duration = Duration::from_secs(15);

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
        // Its tunnel, which `serve` takes only while the Cluster asks for one.
        rule(kinds::CLUSTER_GROUP, &["clusters/attach"], &own, &["create"]),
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
    ] {
        object.owned_by(cluster).ensure(hub).await?;
    }
    // This binding comes last, so it still names the agent that is replaced until that one's watches have ended.
    let earlier = hub.get::<Value>(&Resource::ROLE_BINDINGS, &lease_role).await?;
    if earlier.is_some_and(|binding| binding["subjects"][0]["name"] != agent.group()) {
        end_watches(hub, name).await?;
    }
    for object in [Object::role_binding(&lease_role, group()), Object::role(&lease_role, on_lease)] {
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
    ] {
        delete(hub, &resource, &key).await?;
    }
    end_watches(hub, cluster).await?;
    delete(hub, &Resource::CLUSTER_ROLE_BINDINGS, &Key::cluster(role_name(cluster))).await
}

async fn delete(hub: &Client, resource: &Resource, key: &Key) -> anyhow::Result<()> {
    let deleted = hub.delete(resource, key, Precondition::None).await;
    deleted.with_context(|| format!("cannot delete {} {key}", resource.kind))
}

/// An API server checks rights only when a watch begins, and a client chooses how long it lasts. But it ends every watch
/// of a kind whose schema changes, and those who still may begin theirs again.
async fn end_watches(hub: &Client, cluster: &str) -> anyhow::Result<()> {
    let end = async |kind: &kinds::Kind| {
        let collection = format!("/apis/{}/{}", kind.api_version(), kind.plural);
        let own = http::Request::get(format!("{collection}?watch=true&fieldSelector=metadata.name%3D-"));
        let own = hub.send(own.body(Vec::new())?).await?;
        let title = format!("An agent of {cluster} left at {}", jiff::Timestamp::now());
        let patch = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/title", "value": title}]);
        hub.patch::<IgnoredAny>(&Resource::CRDS.path(&Key::cluster(kind.crd_name())), Patch::Json, &patch).await?;
        let ended = tokio::time::timeout(WATCHES_LIMIT, own.into_body().collect_bytes()).await;
        ended.map(drop).context("the API server keeps them open")
    };
    let ended = tokio::try_join!(end(&kinds::WORK), end(&kinds::CLUSTER));
    ended.map(drop).context("cannot end the agent's watches")
}

fn work_role(cluster: &str) -> Key {
    Key::new(names::execution_namespace(cluster), format!("{}-work", role_name(cluster)))
}

fn lease_role(cluster: &str) -> Key {
    Key::new(namespace::CLUSTER, format!("{}-lease", role_name(cluster)))
}
