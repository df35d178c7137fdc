//! The supporting objects of hubs and members, and how they are written.

use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::Cluster;
use navarch_api::keys::label;
use navarch_api::kinds::{self, Kind};
use navarch_runtime::{Client, Error, Key, Patch, Precondition, Resource};
use serde_json::{Value, json};

use navarch_runtime::wait::{self, Progress};

const DELETION_LIMIT: Duration = Duration::from_secs(60);

pub const fn resource(kind: &Kind) -> Resource {
    if kind.namespaced {
        Resource::namespaced(kind.group, kind.version, kind.kind, kind.plural)
    } else {
        Resource::cluster(kind.group, kind.version, kind.kind, kind.plural)
    }
}

/// An object that navarch keeps, marked as such.
pub struct Object {
    resource: Resource,
    json: Value,
}

impl Object {
    /// `fields` is a JSON object with everything but the type and identity.
    pub fn new(resource: Resource, key: &Key, mut fields: Value) -> Self {
        fields["apiVersion"] = resource.api_version().into();
        fields["kind"] = resource.kind.as_ref().into();
        fields["metadata"]["name"] = key.name.as_str().into();
        fields["metadata"]["labels"][label::SYSTEM] = "true".into();
        if resource.namespaced {
            fields["metadata"]["namespace"] = key.namespace.as_str().into();
        }
        Self { resource, json: fields }
    }

    pub fn cluster_role(name: &str, rules: Value) -> Self {
        Self::new(Resource::CLUSTER_ROLES, &Key::cluster(name), json!({"rules": rules}))
    }

    pub fn cluster_role_binding(name: &str, role: &str, subject: Value) -> Self {
        let role = json!({"apiGroup": Resource::CLUSTER_ROLES.group, "kind": "ClusterRole", "name": role});
        Self::new(Resource::CLUSTER_ROLE_BINDINGS, &Key::cluster(name), json!({"roleRef": role, "subjects": [subject]}))
    }

    pub fn role(key: &Key, rules: Value) -> Self {
        Self::new(Resource::ROLES, key, json!({"rules": rules}))
    }

    /// Binds the Role of the same name.
    pub fn role_binding(key: &Key, subject: Value) -> Self {
        let role = json!({"apiGroup": Resource::ROLES.group, "kind": "Role", "name": key.name});
        Self::new(Resource::ROLE_BINDINGS, key, json!({"roleRef": role, "subjects": [subject]}))
    }

    /// The same object, to be deleted with `cluster`.
    pub fn owned_by(mut self, cluster: &Cluster) -> Self {
        self.json["metadata"]["ownerReferences"] = json!([owner_reference(cluster)]);
        self
    }

    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub async fn ensure(&self, client: &Client) -> anyhow::Result<()> {
        let written = navarch_runtime::ensure(client, &self.resource, &self.json).await;
        written.map(drop).with_context(|| format!("cannot write {} {}", self.resource.kind, Key::of(&self.json)))
    }
}

pub(crate) fn owner_reference(owner: &Cluster) -> Value {
    json!({
        "apiVersion": kinds::PUBLIC_CLUSTER.api_version(),
        "kind": owner.kind(),
        "name": owner.name(),
        "uid": owner.metadata.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// One entry of a Secret, if it is text.
pub(crate) fn secret_text(secret: &Value, entry: &str) -> Option<String> {
    base64_text(&secret["data"][entry])
}

pub(crate) fn base64_text(value: &Value) -> Option<String> {
    String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok()
}

pub(crate) fn rule(group: &str, resources: &[&str], names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": verbs})
}

/// A `User` or a `Group`, as a binding names it.
pub fn subject(kind: &str, name: &str) -> Value {
    json!({"apiGroup": Resource::ROLES.group, "kind": kind, "name": name})
}

/// Creates a namespace. One that exists is not marked as navarch's, so that it is never deleted as such.
pub async fn ensure_namespace(client: &Client, name: &str) -> anyhow::Result<()> {
    let key = Key::cluster(name);
    // Joining again right after an unjoin meets the old namespace on its way out.
    let settled = || async {
        Ok(match client.get::<Value>(&Resource::NAMESPACES, &key).await? {
            Some(it) if !it["metadata"]["deletionTimestamp"].is_null() => {
                Progress::Waiting("it is still being deleted".into())
            }
            found => Progress::Done(found),
        })
    };
    match wait::until(DELETION_LIMIT, settled).await.with_context(|| format!("cannot use namespace {name}"))? {
        Some(_) => Ok(()),
        None => Object::new(Resource::NAMESPACES, &key, json!({})).ensure(client).await,
    }
}

/// Deletes a namespace of the hub's own without the leave of `navarch serve`, which may be down.
pub(crate) async fn delete_own_namespace(hub: &Client, name: &str) -> Result<(), Error> {
    let (key, unprotected) = (Key::cluster(name), json!({"metadata": {"labels": {label::UNPROTECTED: "true"}}}));
    match hub.patch::<Value>(&Resource::NAMESPACES.path(&key), Patch::Merge, &unprotected).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => hub.delete(&Resource::NAMESPACES, &key, Precondition::None).await,
    }
}
