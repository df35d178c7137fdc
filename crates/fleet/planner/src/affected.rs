//! What a policy or a binding lets its author write in the members, and which rights of their own that takes.

use std::collections::BTreeSet;

use navarch_api::Gvk;
use navarch_api::binding::{Binding, ObjectReference};
use navarch_api::keys::namespace;
use navarch_api::kinds::MULTI_CLUSTER_SERVICE;
use navarch_api::overrides::{Override, Overriders};
use navarch_api::policy::ResourceSelector;
use navarch_api::rollout::{Part, Revision};
use serde::Deserialize;
use serde_json::Value;

use crate::listed_dependencies;

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Affected {
    /// The objects of a kind in a namespace, or in all if that is empty.
    Kind { gvk: Gvk, namespace: String },
    /// Any object, since an override turns one into another kind.
    Everything,
}

/// One right that an author needs. Any of its verbs will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Right {
    pub verbs: &'static [&'static str],
    /// The kind's own resource if `None`.
    pub resource: Option<&'static str>,
}

/// What the object names. A policy without selectors names nothing, and has a reach in place of that. Of a release's
/// objects, only those count that [govern](governs).
pub fn affected_by(kind: &str, object: &Value) -> BTreeSet<Affected> {
    let home = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let of = |api_version: &str, kind: &str, namespace: &str| Affected::Kind {
        gvk: Gvk::new(api_version, kind),
        namespace: if namespace.is_empty() { home } else { namespace }.to_owned(),
    };
    let spec = &object["spec"];
    let Ok(selectors) = Option::<Vec<ResourceSelector>>::deserialize(&spec["resourceSelectors"]) else {
        return [Affected::Everything].into();
    };
    let escape = if kind == "ClusterOverridePolicy" { escape_of(object) } else { None };
    let selected = selectors.iter().flatten().map(|selector| match home {
        _ if escape.is_some() => of(&selector.api_version, &selector.kind, ""),
        "" => of(&selector.api_version, &selector.kind, &selector.namespace),
        home => of(&selector.api_version, &selector.kind, home),
    });
    let mut affected = BTreeSet::from_iter(selected);
    affected.extend((kind == MULTI_CLUSTER_SERVICE.kind).then(|| of("v1", "Service", home)));
    affected.extend((escape == Some(Escape::Kind)).then_some(Affected::Everything));
    if let Ok(named) = ObjectReference::deserialize(&spec["resource"]) {
        affected.insert(of(&named.api_version, &named.kind, &named.namespace));
        for it in Binding::deserialize(object).iter().flat_map(listed_dependencies) {
            affected.insert(of(&it.api_version, &it.kind, &it.namespace));
        }
    }
    let revisions = Vec::<Revision>::deserialize(&object["status"]["revisions"]).unwrap_or_default();
    for Part { resource: it, .. } in revisions.iter().flat_map(|revision| &revision.parts).filter(|part| part.released)
    {
        let namespace = if home == namespace::REVISIONS { &it.namespace } else { home };
        let gvk = Gvk::new(&it.api_version, &it.kind);
        affected.extend(governs(&gvk).then(|| Affected::Kind { gvk, namespace: namespace.into() }));
    }
    affected
}

/// A write in a member passes by the checks that the hub makes of whoever writes a role or binds one.
pub fn rights_over(kind: &Gvk) -> Vec<Right> {
    let own = |verbs| Right { verbs, resource: None };
    let bind = |resource| Right { verbs: &["bind"], resource: Some(resource) };
    let mut rights = vec![own(&["create"]), own(&["patch", "update"]), own(&["get"])];
    match (kind.group.as_str(), kind.kind.as_str()) {
        (RBAC, "Role" | "ClusterRole") => rights.push(own(&["escalate"])),
        (RBAC, "RoleBinding") => rights.extend([bind("roles"), bind("clusterroles")]),
        (RBAC, "ClusterRoleBinding") => rights.push(bind("clusterroles")),
        _ => {}
    }
    rights
}

/// The kinds that give a team its rights or its limits.
pub const GOVERNING_KINDS: [&str; 6] =
    ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "ResourceQuota", "LimitRange"];

pub fn governs(gvk: &Gvk) -> bool {
    [RBAC, ""].contains(&gvk.group.as_str()) && GOVERNING_KINDS.contains(&gvk.kind.as_str())
}

/// How far a ClusterOverridePolicy moves an object. A namespaced one is kept from that when it is applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Escape {
    Namespace,
    Kind,
}

fn escape_of(policy: &Value) -> Option<Escape> {
    let Ok(Override { spec, .. }) = Override::deserialize(policy) else { return Some(Escape::Kind) };
    let all = spec.override_rules.iter().map(|rule| &rule.overriders).chain([&spec.overriders]);
    let escape = |path: &String| match path.trim_matches('/') {
        "" | "kind" | "apiVersion" => Some(Escape::Kind),
        "metadata" | "metadata/namespace" => Some(Escape::Namespace),
        _ => None,
    };
    all.flat_map(paths).filter_map(escape).max()
}

fn paths(overriders: &Overriders) -> impl Iterator<Item = &String> {
    let images = overriders.image_overrider.iter().flat_map(|it| &it.predicate).map(|it| &it.path);
    let fields = overriders.field_overrider.iter().map(|it| &it.field_path);
    overriders.plaintext.iter().map(|it| &it.path).chain(images).chain(fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(kind: &str, object: Value, expected: &[&str]) {
        let show = |affected| match affected {
            Affected::Kind { gvk, namespace } => format!("{}@{namespace}", gvk.kind),
            Affected::Everything => "*".to_owned(),
        };
        assert_eq!(Vec::from_iter(affected_by(kind, &object).into_iter().map(show)), expected);
    }

    #[test]
    fn a_namespaced_policy_affects_its_own_namespace_whatever_it_says() {
        let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod", "namespace": "b"}]});
        check("PropagationPolicy", json!({"metadata": {"namespace": "a"}, "spec": spec}), &["Pod@a"]);
        check("ClusterPropagationPolicy", json!({"spec": spec}), &["Pod@b"]);
        check("OverridePolicy", json!({"metadata": {"namespace": "a"}, "spec": {}}), &[]);
        check("PropagationPolicy", Value::Null, &[]);
    }

    #[test]
    fn an_override_that_moves_an_object_affects_where_it_could_land() {
        let selectors = json!([{"apiVersion": "v1", "kind": "Pod", "namespace": "b"}]);
        let at = |path: &str| {
            let rule = json!({"overriders": {"plaintext": [{"path": path, "operator": "replace", "value": "x"}]}});
            json!({"metadata": {}, "spec": {"resourceSelectors": selectors, "overrideRules": [rule]}})
        };
        check("ClusterOverridePolicy", at("/metadata/name"), &["Pod@b"]);
        check("ClusterOverridePolicy", at("/metadata/namespace"), &["Pod@"]);
        check("ClusterOverridePolicy", at("/kind"), &["Pod@", "*"]);
    }

    #[test]
    fn a_binding_affects_its_object_and_the_dependencies_that_it_lists() {
        let listed = json!([{"apiVersion": "v1", "kind": "ResourceQuota", "name": "q"}]).to_string();
        let metadata = json!({"namespace": "a", "annotations": {navarch_api::keys::annotation::DEPENDENCIES: listed}});
        let spec = json!({"resource": {"apiVersion": "v1", "kind": "Pod", "namespace": "b", "name": "p"}});
        check("ResourceBinding", json!({"metadata": metadata, "spec": spec}), &["Pod@b", "ResourceQuota@a"]);
    }
}
