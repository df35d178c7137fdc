//! A group of objects inside a tenant that is on or off as a whole, and the shapes that several groups share.

use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use super::SYSTEM;
use crate::names::label;
use crate::object::without_nulls;

/// The group of machines that hold a token from `kubeadm token create`.
pub const BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";

pub struct Part {
    pub is_on: bool,
    /// Written first, and the owner of the items that ask for one.
    pub root: Option<Item>,
    pub items: Vec<Item>,
}

pub struct Item {
    pub resource: Resource,
    pub key: Key,
    pub json: Value,
    pub is_owned: bool,
    /// The object is only a starting point, and the user's from then on.
    pub is_seed: bool,
}

impl Part {
    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.root.iter().chain(&self.items)
    }
}

impl Item {
    /// In kube-system, if its kind has namespaces. `fields` is a JSON object with all but the type and identity.
    pub fn new(resource: Resource, name: &str, fields: Value) -> Self {
        let namespace = if resource.namespaced { SYSTEM } else { "" };
        Self::at(resource, Key::new(namespace, name), fields)
    }

    pub fn at(resource: Resource, key: Key, mut fields: Value) -> Self {
        fields["metadata"]["name"] = key.name.as_str().into();
        fields["metadata"]["namespace"] = json!(resource.namespaced.then_some(&key.namespace));
        fields["metadata"]["labels"][label::PROJECT] = label::PROJECT_NAME.into();
        Self { resource, key, json: without_nulls(fields), is_owned: true, is_seed: false }
    }

    pub fn cluster_binding(name: &str, role: &str, subject: Value) -> Self {
        Self::new(Resource::CLUSTER_ROLE_BINDINGS, name, binding("ClusterRole", role, vec![subject]))
    }

    /// A Role that may read one ConfigMap, and its binding of the same name.
    pub fn readers(name: &str, config_map: &Key, subjects: Vec<Value>) -> [Self; 2] {
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [config_map.name], "verbs": ["get"]});
        let key = Key::new(&config_map.namespace, name);
        [
            Self::at(Resource::ROLES, key.clone(), json!({"rules": [rule]})),
            Self::at(Resource::ROLE_BINDINGS, key, binding("Role", name, subjects)),
        ]
    }
}

/// A service account of kube-system, as a binding names it.
pub fn account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": SYSTEM, "name": name})
}

fn binding(kind: &str, role: &str, subjects: Vec<Value>) -> Value {
    json!({"roleRef": {"apiGroup": Resource::ROLES.group, "kind": kind, "name": role}, "subjects": subjects})
}
