//! The way to write a manifest that server-side apply cannot take.
//!
//! API servers accept a list with two entries of one key, such as two `env` entries of one name, from every kind of
//! write but an apply. Charts often produce them. An entry that has no effect is left out. If that is not enough, the
//! manifest is written whole, so of what others added to the object only metadata stays.

use navarch_api::keys::annotation;
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub fn is_needed(refusal: &Error) -> bool {
    let message = refusal.to_string();
    // Any other write would drop an unknown field without a word.
    refusal.code().is_some()
        && message.contains("duplicate entries for key")
        && !message.contains("not declared in schema")
}

/// Removes exact repeats, and each variable that a later one of its name replaces before anything refers to it.
pub fn remove_shadowed(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    for (field, inner) in fields {
        let Value::Array(items) = inner else {
            remove_shadowed(inner);
            continue;
        };
        items.iter_mut().for_each(remove_shadowed);
        let is_shadowed = |item: &Value, later: &[Value]| {
            let reference = format!("$({})", item["name"].as_str().unwrap_or_default());
            let is_used = || later.iter().any(|it| it["value"].as_str().is_some_and(|text| text.contains(&reference)));
            match field.as_str() {
                "env" => later.iter().any(|it| it["name"] == item["name"]) && !is_used(),
                "ports" | "volumes" | "volumeMounts" | "imagePullSecrets" | "hostAliases" => later.contains(item),
                _ => false,
            }
        };
        let mut stays =
            Vec::from_iter((0..items.len()).map(|at| !is_shadowed(&items[at], &items[at + 1..]))).into_iter();
        items.retain(|_| stays.next().unwrap_or(true));
    }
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
