//! Keeps an override from reaching beyond the object that it was given.
//!
//! The result is compared with the input, so it does not matter which overrider or which path made a change.

use navarch_api::keys::annotation::CONFLICT_RESOLUTION;
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use serde_json::Value;

use super::Cause;
use crate::json::{entries, text};

const FIELDS: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["roleRef"],
    &["metadata", "namespace"],
    &["metadata", "ownerReferences"],
    &["metadata", "finalizers"],
];

/// What a namespaced override must leave as it is.
pub(super) struct Protected {
    fields: [Value; FIELDS.len()],
    bookkeeping: Vec<(String, String)>,
}

impl Protected {
    pub(super) fn of(manifest: &Value) -> Self {
        Self {
            fields: FIELDS.map(|path| at(manifest, path).clone()),
            bookkeeping: bookkeeping(manifest).map(|(key, value)| (key.into(), value.into())).collect(),
        }
    }

    /// Bookkeeping may be dropped, as by a rule that replaces all labels, since stamping restores what matters.
    /// It may not be forged.
    pub(super) fn check(&self, manifest: &Value) -> Result<(), Cause> {
        let changed = FIELDS.iter().zip(&self.fields).find(|(path, before)| at(manifest, path) != *before);
        let was_there = |entry: &(&str, &str)| self.bookkeeping.iter().any(|(key, value)| *entry == (key, value));
        let forged = bookkeeping(manifest).find(|entry| !was_there(entry)).map(|(key, _)| key.to_owned());
        changed.map(|(path, _)| path.join(".")).or(forged).map_or(Ok(()), |field| Err(Cause::Protected { field }))
    }
}

/// These end up in the path of a request to the member, where a name such as `../x` would mean another object.
pub(super) fn check_identity(manifest: &Value) -> Result<(), Cause> {
    let is_segment = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['/', '%']);
    let namespace = &manifest["metadata"]["namespace"];
    let checks = [
        ("apiVersion", text(&manifest["apiVersion"]).splitn(2, '/').all(is_segment)),
        ("kind", is_segment(text(&manifest["kind"]))),
        ("metadata.name", is_segment(text(&manifest["metadata"]["name"]))),
        ("metadata.namespace", namespace.is_null() || namespace == "" || is_segment(text(namespace))),
    ];
    checks.into_iter().find(|(_, valid)| !valid).map_or(Ok(()), |(field, _)| Err(Cause::LostIdentity { field }))
}

fn at<'a>(manifest: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(manifest, |value, key| &value[key])
}

/// Conflict resolution is the user's to set, on the template or through an override.
fn bookkeeping(manifest: &Value) -> impl Iterator<Item = (&str, &str)> {
    let labels = entries(&manifest["metadata"]["labels"]).filter(|(key, _)| BOOKKEEPING_LABELS.contains(key));
    let annotations = entries(&manifest["metadata"]["annotations"]);
    labels.chain(annotations.filter(|(key, _)| BOOKKEEPING_ANNOTATIONS.contains(key) && *key != CONFLICT_RESOLUTION))
}
