//! The supporting objects of hubs and members, and how they are written.

use anyhow::Context;
use navarch_api::keys::label;
use navarch_api::kinds::Kind;
use navarch_runtime::{Client, Key, Resource};
use serde_json::{Value, json};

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

    pub async fn ensure(&self, client: &Client) -> anyhow::Result<()> {
        let written = navarch_runtime::ensure(client, &self.resource, &self.json).await;
        written.map(drop).with_context(|| format!("cannot write {} {}", self.resource.kind, Key::of(&self.json)))
    }
}

/// Creates a namespace. One that exists is not marked as navarch's, so that it is never deleted as such.
pub async fn ensure_namespace(client: &Client, name: &str) -> anyhow::Result<()> {
    let key = Key::cluster(name);
    let existing = client.get::<Value>(&Resource::NAMESPACES, &key).await;
    match existing.with_context(|| format!("cannot read namespace {name}"))? {
        None => Object::new(Resource::NAMESPACES, &key, json!({})).ensure(client).await,
        Some(namespace) if namespace["metadata"]["deletionTimestamp"].is_null() => Ok(()),
        Some(_) => anyhow::bail!("namespace {name} is being deleted; try again once it is gone"),
    }
}
