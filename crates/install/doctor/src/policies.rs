//! The stored policies and bindings that decide a team's rights or limits in the members.
//!
//! Admission checks an author only when they write. So whatever was stored without that check is for a person to review.

use navarch_api::keys::annotation::REACH;
use navarch_api::{kinds, rollout};
use navarch_membership::objects::resource;
use navarch_planner::affected::{Affected, affected_by, governs};
use navarch_runtime::{Client, Key, Scope};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Check, Finding};

/// Those that a team can write in its own namespace.
const KINDS: [kinds::Kind; 4] =
    [kinds::PROPAGATION_POLICY, kinds::OVERRIDE_POLICY, rollout::POLICY, kinds::RESOURCE_BINDING];
const CLUSTER_KINDS: [kinds::Kind; 3] =
    [kinds::CLUSTER_PROPAGATION_POLICY, kinds::CLUSTER_OVERRIDE_POLICY, rollout::CLUSTER_POLICY];

pub async fn all(hub: &Client) -> Vec<Finding> {
    let mut findings = Vec::new();
    for kind in KINDS.iter().chain(&CLUSTER_KINDS) {
        // A binding can be large, so only one at a time is held as a tree.
        let objects: Vec<Box<RawValue>> = match hub.list(&resource(kind), &Scope::all()).await {
            Ok(objects) => objects,
            Err(error) => return vec![Check::Policies.refused(&error, "check the API server's log")],
        };
        for object in objects.iter().filter_map(|object| serde_json::from_str::<Value>(object.get()).ok()) {
            let Some(touched) = governing_kinds(kind, &object) else { continue };
            let message = format!("{} {} affects {touched}", kind.kind, Key::of(&object));
            findings.push(match kind.namespaced {
                true => Check::Policies
                    .warning(message, "check who wrote it, and delete it unless they may write that kind"),
                false => Check::Policies.ok(message),
            });
        }
    }
    if findings.is_empty() {
        findings.push(Check::Policies.ok("none affects RBAC or quotas"));
    }
    findings
}

fn governing_kinds(kind: &kinds::Kind, object: &Value) -> Option<String> {
    let metadata = &object["metadata"];
    // The controllers' own bindings have their template as their owner, and stand or fall with a policy.
    if kind.kind == kinds::RESOURCE_BINDING.kind && metadata["ownerReferences"][0]["controller"] == true {
        return None;
    }
    let affected = affected_by(kind.kind, object);
    if affected.is_empty() && kind.kind.ends_with("OverridePolicy") && metadata["annotations"][REACH].is_null() {
        return Some("every kind, since it has no resourceSelectors".into());
    }
    let named = affected.iter().filter_map(|affected| match affected {
        Affected::Kind { gvk, .. } => governs(gvk).then_some(gvk.kind.as_str()),
        Affected::Everything => Some("any kind"),
    });
    let mut named = Vec::from_iter(named);
    named.dedup();
    (!named.is_empty()).then(|| named.join(", "))
}
