//! What admission can tell of an AuthorizationPolicy beyond its spec: what was written, what it was, and its Mesh.

use navarch_api::validate::{is_label_key, is_label_value};
use navarch_runtime::admission::Request;
use navarch_runtime::{Client, Key, Resource};
use navarch_xds::authorization;
use serde_json::Value;

use super::validate::Findings;
use crate::certificates::Mesh;
use crate::kinds::{AUTHORIZATION_POLICIES, Kind};
use crate::namespace::Namespace;
use crate::zone::identity_warning;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Fails if the spec cannot be read.
pub fn check(request: &Request) -> Result<Findings, String> {
    let spec = &request.object["spec"];
    let mut verdict = authorization::check(spec)?;
    if verdict.faults.is_empty() {
        verdict.faults = authorization::nulls(&newly_applied(request)["spec"]).faults;
    }
    let mut findings = Findings::from(verdict);
    findings.warnings.extend(dropped_parts(&request.old_object["spec"], spec));
    for (key, value) in spec["selector"]["matchLabels"].as_object().into_iter().flatten() {
        if !is_label_key(key) || !value.as_str().is_none_or(is_label_value) {
            findings
                .warnings
                .push(format!("spec.selector.matchLabels[{key}]: selects no pod, as it is no valid label"));
        }
    }
    Ok(findings)
}

/// What `kubectl apply` was given in this request, or null. Only here do its nulls survive.
fn newly_applied(request: &Request) -> Value {
    let [new, old] =
        [&request.object, &request.old_object].map(|it| it["metadata"]["annotations"][LAST_APPLIED].as_str());
    match new {
        Some(text) if new != old => serde_json::from_str(text).unwrap_or_default(),
        _ => Value::Null,
    }
}

/// A merge patch, as Helm sends, loses its nulls before admission. All that shows is a rule that has lost a part.
fn dropped_parts(old: &Value, new: &Value) -> Vec<String> {
    let (Some(before), Some(after)) = (old["rules"].as_array(), new["rules"].as_array()) else { return Vec::new() };
    let mut warnings = Vec::new();
    for (index, (was, is)) in before.iter().zip(after).enumerate() {
        // Otherwise the rule has only moved here.
        let is_new = !before.contains(is);
        for part in ["from", "to", "when"] {
            if is_new && !was[part].is_null() && is[part].is_null() {
                warnings.push(format!("spec.rules[{index}].{part}: is gone, so the rule now matches more calls"));
            }
        }
    }
    warnings
}

/// Says nothing if the Namespace or its Mesh cannot be read. The zones look again.
pub async fn mtls_warning(client: &Client, request: &Request) -> Option<String> {
    if request.kind.group != AUTHORIZATION_POLICIES.group || !authorization::tests_identity(&request.object["spec"]) {
        return None;
    }
    let namespace = client.get::<Namespace>(&Resource::NAMESPACES, &Key::cluster(&request.namespace)).await.ok()??;
    let mesh = client.get::<Mesh>(&Kind::Mesh.resource(), &Key::cluster(namespace.mesh_for(""))).await.ok()??;
    identity_warning(&mesh)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(old: &Value, new: &Value) -> Findings {
        let kind = json!({"group": AUTHORIZATION_POLICIES.group, "kind": AUTHORIZATION_POLICIES.kind});
        let request = json!({"operation": "UPDATE", "kind": kind, "userInfo": {"username": "ann"}, "object": new, "oldObject": old});
        check(&serde_json::from_value(request).unwrap()).unwrap()
    }

    #[test]
    fn a_null_that_was_dropped_on_the_way_is_noticed() {
        let narrow = json!({"spec": {"rules": [{"from": [{"source": {"namespaces": ["shop"]}}]}]}});
        let mut wide = json!({"spec": {"rules": [{}]}});
        assert!(update(&narrow, &wide).warnings[0].starts_with("spec.rules[0].from: is gone"));
        assert!(update(&wide, &narrow).warnings.is_empty());
        wide["metadata"]["annotations"][LAST_APPLIED] = json!({"spec": {"rules": [{"from": null}]}}).to_string().into();
        assert_eq!(update(&Value::Null, &wide).faults[0].field, "spec.rules[0].from");
        assert!(update(&wide, &wide).faults.is_empty());
    }

    #[test]
    fn a_selector_that_no_pod_can_match_draws_a_warning() {
        let policy = json!({"spec": {"selector": {"matchLabels": {"app": "cart-", "tier": "a"}}}});
        assert_eq!(update(&Value::Null, &policy).warnings.len(), 1);
    }
}
