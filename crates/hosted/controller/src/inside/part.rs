//! A group of objects inside a tenant that is on or off as a whole, and the shapes that several groups share.

use k8s_openapi::Metadata;
use k8s_openapi::api::rbac::v1::{Role, Subject};
use navarch_api::{Labels, ObjectMeta};
use navarch_controlplane::objects::{rbac, string_map};
use navarch_runtime::{Key, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::SYSTEM;
use crate::names::{annotation, label};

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
    pub is_create_only: bool,
    /// A workload as navarch 0.1 rendered it, where that differs in its image.
    pub earlier: Option<Value>,
}

impl Part {
    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.root.iter().chain(&self.items)
    }
}

impl Item {
    /// In kube-system, if its kind has namespaces.
    pub fn new(resource: Resource, name: &str, object: impl Metadata<Ty = ObjectMeta> + Serialize) -> Self {
        let namespace = if resource.namespaced { SYSTEM } else { "" };
        Self::at(resource, Key::new(namespace, name), object)
    }

    pub fn at(resource: Resource, key: Key, mut object: impl Metadata<Ty = ObjectMeta> + Serialize) -> Self {
        let metadata = object.metadata_mut();
        metadata.name = Some(key.name.clone());
        metadata.namespace = resource.namespaced.then(|| key.namespace.clone());
        metadata.labels.get_or_insert_default().insert(label::PROJECT.into(), label::PROJECT_NAME.into());
        let mut json = json!(object);
        // The digest that an applied object records is taken without its type, which is added when it is sent.
        if let Some(fields) = json.as_object_mut() {
            fields.remove("apiVersion");
            fields.remove("kind");
        }
        Self { resource, key, json, is_owned: true, is_create_only: false, earlier: None }
    }

    /// What to write. Pods that an earlier navarch made stay until they change for some other reason.
    pub fn wanted(&self, live: impl FnOnce() -> Option<Value>) -> &Value {
        const IMAGE: &str = "/spec/template/spec/containers/0/image";
        let Some(earlier) = &self.earlier else { return &self.json };
        let is_kept = live().is_some_and(|live| {
            live["metadata"]["annotations"][annotation::VERSION].is_null()
                && live.pointer(IMAGE) == earlier.pointer(IMAGE)
        });
        if is_kept { earlier } else { &self.json }
    }

    pub fn cluster_binding(name: &str, role: &str, subject: Subject) -> Self {
        Self::new(Resource::CLUSTER_ROLE_BINDINGS, name, rbac::cluster_role_binding(role, vec![subject]))
    }

    /// A Role that may read one ConfigMap, and its binding of the same name.
    pub fn readers(name: &str, config_map: &Key, subjects: Vec<Subject>) -> [Self; 2] {
        let rule = rbac::named_rule("", "configmaps", vec![config_map.name.clone()], &["get"]);
        let key = Key::new(&config_map.namespace, name);
        [
            Self::at(Resource::ROLES, key.clone(), Role { rules: Some(vec![rule]), ..Default::default() }),
            Self::at(Resource::ROLE_BINDINGS, key, rbac::role_binding(name, subjects)),
        ]
    }
}

/// The node selector of every add-on's pods.
pub fn linux_nodes() -> Labels {
    string_map(&[("kubernetes.io/os", "linux")])
}
