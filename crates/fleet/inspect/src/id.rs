//! The identity of an object on a hub, which its API version is no part of.

use std::fmt;

use navarch_api::Gvk;
use navarch_api::binding::ObjectReference;
use navarch_api::kinds::Kind;
use navarch_api::rollout::StagedRollout;
use navarch_runtime::Key;
use serde::Serialize;
use serde_json::Value;

/// Sorts by namespace, kind and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Id {
    pub namespace: String,
    pub kind: String,
    #[serde(skip)]
    pub group: String,
    pub name: String,
}

impl Id {
    pub fn new(gvk: Gvk, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: gvk.kind, group: gvk.group, name: name.into() }
    }

    pub(crate) fn of(object: &Value) -> Self {
        let key = Key::of(object);
        Self::new(Gvk::of(object), &key.namespace, &key.name)
    }

    pub(crate) fn referenced(reference: &ObjectReference) -> Self {
        Self::new(reference.gvk(), &reference.namespace, &reference.name)
    }

    pub(crate) fn rolled_out(rollout: &StagedRollout) -> Self {
        let resource = &rollout.spec.resource;
        Self::new(Gvk::new(&resource.api_version, &resource.kind), rollout.resource_namespace(), &resource.name)
    }

    pub(crate) fn of_namespace(name: &str) -> Self {
        Self::new(Gvk::new("v1", "Namespace"), "", name)
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn is(&self, kind: &Kind) -> bool {
        self.group == kind.group && self.kind == kind.kind
    }

    pub(crate) fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    pub(crate) fn is_crd(&self) -> bool {
        self.group == "apiextensions.k8s.io" && self.kind == "CustomResourceDefinition"
    }

    pub(crate) fn is_priority_class(&self) -> bool {
        self.group == "scheduling.k8s.io" && self.kind == "PriorityClass"
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}
