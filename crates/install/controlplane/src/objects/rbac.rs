//! Rules, subjects and bindings.

use k8s_openapi::Resource;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::strings;

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(strings([group])),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..Default::default()
    }
}

/// A rule for only the objects with these `names`.
pub fn named_rule(group: &str, resource: &str, names: Vec<String>, verbs: &[&str]) -> PolicyRule {
    PolicyRule { resource_names: Some(names), ..rule(group, &[resource], verbs) }
}

pub fn cluster_role(rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole { rules: Some(rules), ..Default::default() }
}

pub fn role_binding(role: &str, subjects: Vec<Subject>) -> RoleBinding {
    RoleBinding { role_ref: role_ref(Role::KIND, role), subjects: Some(subjects), ..Default::default() }
}

pub fn cluster_role_binding(role: &str, subjects: Vec<Subject>) -> ClusterRoleBinding {
    ClusterRoleBinding { role_ref: role_ref(ClusterRole::KIND, role), subjects: Some(subjects), ..Default::default() }
}

pub fn user(name: &str) -> Subject {
    Subject { api_group: Some(Role::GROUP.into()), kind: "User".into(), name: name.into(), namespace: None }
}

pub fn group(name: &str) -> Subject {
    Subject { kind: "Group".into(), ..user(name) }
}

pub fn service_account(namespace: &str, name: &str) -> Subject {
    Subject { api_group: None, kind: "ServiceAccount".into(), name: name.into(), namespace: Some(namespace.into()) }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: Role::GROUP.into(), kind: kind.into(), name: name.into() }
}
