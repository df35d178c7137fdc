//! The way to write a manifest that server-side apply cannot take.
//!
//! API servers accept a list with two entries of one key, such as two `env` entries of one name, from every kind of
//! write but an apply. Charts often produce them. Such a manifest is written whole instead, so of what others added to
//! the object only metadata stays.

use navarch_api::keys::annotation;
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub fn is_needed(refusal: &Error) -> bool {
    refusal.code().is_some() && refusal.to_string().contains("duplicate entries for key")
}

/// Creates the object, or replaces it if the manifest names its UID.
pub async fn write(client: &Client, resource: &Resource, key: &Key, manifest: Value) -> Result<Box<RawValue>, Error> {
    let live =
        if manifest["metadata"]["uid"].is_string() { client.read(&resource.path(key)).await? } else { Value::Null };
    let whole = with_metadata_of(manifest, &live);
    if live.is_null() {
        client.create(resource, &key.namespace, &whole).await
    } else {
        client.replace(&resource.path(key), &whole).await
    }
}

fn with_metadata_of(mut manifest: Value, live: &Value) -> Value {
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else { return manifest };
    let held = &live["metadata"];
    for field in ["resourceVersion", "finalizers", "ownerReferences"] {
        metadata.insert(field.to_owned(), held[field].clone());
    }
    for (part, list) in [("labels", annotation::MANAGED_LABELS), ("annotations", annotation::MANAGED_ANNOTATIONS)] {
        let ours: Vec<_> = held["annotations"][list].as_str().unwrap_or_default().split(',').collect();
        let mut merged: Map<_, _> = held[part].as_object().cloned().unwrap_or_default();
        merged.retain(|key, _| !ours.contains(&key.as_str()));
        merged.extend(metadata.get(part).and_then(Value::as_object).cloned().unwrap_or_default());
        metadata.insert(part.to_owned(), merged.into());
    }
    manifest
}
