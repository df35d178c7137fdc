//! Where objects live in an API server. Names are escaped, so that a user's text is always one path segment.

use std::borrow::Cow;
use std::fmt;

use navarch_object::Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// One version of one kind, as an API server serves it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
}

const ADMISSION: &str = "admissionregistration.k8s.io";

impl Resource {
    pub const CLUSTER_ROLES: Self = Self::cluster("rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles");
    pub const CLUSTER_ROLE_BINDINGS: Self =
        Self::cluster("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", "clusterrolebindings");
    pub const CONFIG_MAPS: Self = Self::namespaced("", "v1", "ConfigMap", "configmaps");
    pub const CRDS: Self =
        Self::cluster("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const API_SERVICES: Self = Self::cluster("apiregistration.k8s.io", "v1", "APIService", "apiservices");
    pub const DAEMON_SETS: Self = Self::namespaced("apps", "v1", "DaemonSet", "daemonsets");
    pub const DEPLOYMENTS: Self = Self::namespaced("apps", "v1", "Deployment", "deployments");
    pub const EVENTS: Self = Self::namespaced("", "v1", "Event", "events");
    pub const LEASES: Self = Self::namespaced("coordination.k8s.io", "v1", "Lease", "leases");
    pub const MUTATING_WEBHOOKS: Self =
        Self::cluster(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    pub const NAMESPACES: Self = Self::cluster("", "v1", "Namespace", "namespaces");
    pub const NODES: Self = Self::cluster("", "v1", "Node", "nodes");
    pub const PODS: Self = Self::namespaced("", "v1", "Pod", "pods");
    pub const ROLES: Self = Self::namespaced("rbac.authorization.k8s.io", "v1", "Role", "roles");
    pub const ROLE_BINDINGS: Self = Self::namespaced("rbac.authorization.k8s.io", "v1", "RoleBinding", "rolebindings");
    pub const SECRETS: Self = Self::namespaced("", "v1", "Secret", "secrets");
    pub const SERVICES: Self = Self::namespaced("", "v1", "Service", "services");
    pub const SERVICE_ACCOUNTS: Self = Self::namespaced("", "v1", "ServiceAccount", "serviceaccounts");
    pub const STATEFUL_SETS: Self = Self::namespaced("apps", "v1", "StatefulSet", "statefulsets");
    pub const VALIDATING_WEBHOOKS: Self =
        Self::cluster(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");

    pub const fn namespaced(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        let mut resource = Self::cluster(group, version, kind, plural);
        resource.namespaced = true;
        resource
    }

    pub const fn cluster(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed(version),
            kind: Cow::Borrowed(kind),
            plural: Cow::Borrowed(plural),
            namespaced: false,
        }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Sets an object's `apiVersion` and `kind`, which the items of a list leave out.
    pub fn set_type(&self, object: &mut serde_json::Map<String, serde_json::Value>) {
        object.insert("apiVersion".to_owned(), self.api_version().into());
        object.insert("kind".to_owned(), self.kind.as_ref().into());
    }

    /// The path of the objects in `namespace`, or of all of them if that is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        if self.namespaced && !namespace.is_empty() {
            format!("/{root}/{}/namespaces/{}/{}", self.api_version(), escape(namespace), self.plural)
        } else {
            format!("/{root}/{}/{}", self.api_version(), self.plural)
        }
    }

    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }

    pub fn status_path(&self, key: &Key) -> String {
        format!("{}/status", self.path(key))
    }
}

/// Escapes one path segment or query value.
pub fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_follow_scope() {
        assert_eq!(Resource::PODS.path(&Key::new("shop", "web")), "/api/v1/namespaces/shop/pods/web");
        assert_eq!(Resource::PODS.collection(""), "/api/v1/pods");
        assert_eq!(Resource::NODES.status_path(&Key::new("ignored", "a")), "/api/v1/nodes/a/status");
    }

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(
            Resource::CLUSTER_ROLES.path(&Key::cluster("team:ops/x?y #")),
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/team%3Aops%2Fx%3Fy%20%23"
        );
    }
}
