//! The copies of a Secret that tools keep in its annotations. They may hold values that it no longer has, or that an
//! override was to keep from a cluster, so they stay on the hub.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::mask::is_secret;
use serde_json::Value;

use crate::json::{entries, remove};

const ANNOTATIONS: [&str; 5] = [
    "banzaicloud.com/last-applied",
    "kapp.k14s.io/original",
    "kapp.k14s.io/original-diff-md5",
    "kubectl.kubernetes.io/last-applied-configuration",
    "objectset.rio.cattle.io/applied",
];

/// Also those of other tools, which are known by holding a Secret's manifest.
pub fn withhold(secret: &mut Value) {
    let keys = Vec::from_iter(copies(secret).map(|(key, _)| key.to_owned()));
    remove(secret, &["metadata", "annotations"], &Vec::from_iter(keys.iter().map(String::as_str)));
}

/// Whether a stored manifest has copies, and they tell the member only what it has in any case.
pub fn are_harmless(stored: &Value) -> bool {
    let has_same_values = |copy: Value| {
        entries(&copy["data"]).all(|(key, value)| stored["data"][key] == value)
            && entries(&copy["stringData"]).all(|(key, text)| stored["data"][key] == STANDARD.encode(text))
    };
    is_secret(stored) && copies(stored).all(|(_, text)| serde_json::from_str(text).is_ok_and(has_same_values))
}

pub fn has_any(template: &Value) -> bool {
    is_secret(template) && copies(template).next().is_some()
}

fn copies(secret: &Value) -> impl Iterator<Item = (&str, &str)> {
    let holds_secret = |text: &str| text.starts_with('{') && serde_json::from_str(text).is_ok_and(|it| is_secret(&it));
    entries(&secret["metadata"]["annotations"])
        .filter(move |(key, text)| ANNOTATIONS.contains(key) || holds_secret(text))
}
