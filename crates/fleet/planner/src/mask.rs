//! Hides Secret values in manifests that a person or a log will see.

use serde_json::Value;

use crate::json::{descend, group_kind};

const HIDDEN: &str = "***";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Replaces the values of a Secret with `***`. Other kinds are left alone.
pub fn mask(manifest: &mut Value) {
    if is_secret(manifest) {
        hide(manifest, &Value::Null, HIDDEN);
    }
}

/// Masks two versions of a Secret so that their diff still shows which values changed.
pub fn mask_pair(before: &mut Value, after: &mut Value) {
    if is_secret(before) || is_secret(after) {
        let original = before.clone();
        hide(before, after, "*** (before)");
        hide(after, &original, "*** (after)");
    }
}

fn is_secret(manifest: &Value) -> bool {
    group_kind(manifest) == ("", "Secret")
}

fn hide(secret: &mut Value, other: &Value, changed: &str) {
    let hide_one = |value: &mut Value, counterpart: &Value| {
        *value = if counterpart.is_null() || counterpart == value { HIDDEN } else { changed }.into();
    };
    for field in ["data", "stringData"] {
        match secret.get_mut(field) {
            Some(Value::Object(values)) => {
                values.iter_mut().for_each(|(key, value)| hide_one(value, &other[field][key]))
            }
            None | Some(Value::Null) => {}
            Some(malformed) => hide_one(malformed, &other[field]),
        }
    }
    // kubectl keeps a copy of the whole Secret here.
    if let Some(copy) = descend(secret, &["metadata", "annotations", LAST_APPLIED]) {
        hide_one(copy, &other["metadata"]["annotations"][LAST_APPLIED]);
    }
}
