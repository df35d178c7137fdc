//! Names for objects. [`ObjectRef`] identifies any object, and [`Key`] one whose kind is known.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{GroupKind, Gvk};

/// The namespace and name of an object. The namespace of a cluster-scoped object is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// The key of an object in JSON form.
    pub fn of(object: &Value) -> Self {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
        Self::new(field("namespace"), field("name"))
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn scope(&self) -> Option<&str> {
        if self.namespace.is_empty() { None } else { Some(&self.namespace) }
    }
}

impl From<&ObjectMeta> for Key {
    fn from(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// The identity of an object. Its API version is no part of that, since all versions are views of one object.
///
/// It sorts by namespace, kind and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub namespace: String,
    pub kind: String,
    #[serde(skip)]
    pub group: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(gvk: Gvk, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: gvk.kind, group: gvk.group, name: name.into() }
    }

    /// The identity of an object in JSON form.
    pub fn of(object: &Value) -> Self {
        let (Gvk { group, kind, .. }, Key { namespace, name }) = (Gvk::of(object), Key::of(object));
        Self { namespace, kind, group, name }
    }

    pub fn of_kind(kind: &GroupKind, key: &Key) -> Self {
        Self::new(kind.at(""), &key.namespace, &key.name)
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new(Gvk::new("v1", "Namespace"), "", name)
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind { group: self.group.clone(), kind: self.kind.clone() }
    }

    /// What names it to `kubectl` and `navarch`, such as `deployment.apps/web -n shop`.
    pub fn arguments(&self) -> String {
        let group = if self.group.is_empty() { String::new() } else { format!(".{}", self.group) };
        let namespace = if self.namespace.is_empty() { String::new() } else { format!(" -n {}", self.namespace) };
        format!("{}{group}/{}{namespace}", self.kind.to_lowercase(), self.name)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_priority_class(&self) -> bool {
        self.is("scheduling.k8s.io", "PriorityClass")
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}

/// An Event's `involvedObject`.
#[derive(Debug, Clone, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn new(gvk: Gvk, key: Key, uid: &str) -> Self {
        let Key { namespace, name } = key;
        Self { api_version: gvk.api_version(), kind: gvk.kind, namespace, name, uid: uid.to_owned() }
    }

    /// A reference that makes this object another's controlling owner.
    pub fn into_owner(self) -> OwnerReference {
        let Self { api_version, kind, name, uid, .. } = self;
        OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: Some(true) }
    }
}
