//! Server-side apply that compares before it writes.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Client, Error, Key, Patch, Resource};

/// Records what was last applied, so that a field dropped from the desired object counts as a change too.
const DIGEST_ANNOTATION: &str = "navarch.io/applied-digest";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ensured {
    Created,
    Updated,
    Unchanged,
}

/// Makes the server hold `desired`, and sends no write if it already does. Fields that others added stay.
pub async fn ensure(client: &Client, resource: &Resource, desired: &Value) -> Result<Ensured, Error> {
    let digest = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(desired.to_string().as_bytes()));
    let mut desired = desired.clone();
    let metadata = desired.get_mut("metadata").and_then(Value::as_object_mut);
    let annotations = metadata.map(|metadata| metadata.entry("annotations").or_insert_with(|| json!({})));
    if let Some(annotations) = annotations.and_then(Value::as_object_mut) {
        annotations.insert(DIGEST_ANNOTATION.to_owned(), digest.into());
    }
    let key = Key::of(&desired);
    let outcome = match client.get::<Value>(resource, &key).await? {
        Some(live) if covers(&live, &desired) => return Ok(Ensured::Unchanged),
        Some(_) => Ensured::Updated,
        None => Ensured::Created,
    };
    client.patch::<IgnoredAny>(&resource.path(&key), Patch::Apply, &desired).await?;
    Ok(outcome)
}

/// Whether `live` has every value that `desired` sets. It may have more fields, but no more list items.
pub fn covers(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (_, Value::Null) => true,
        (Value::Null, Value::Array(desired)) => desired.is_empty(),
        (Value::Object(_), Value::Object(desired)) => desired.iter().all(|(key, value)| covers(&live[key], value)),
        (Value::Array(live), Value::Array(desired)) => {
            live.len() == desired.len() && live.iter().zip(desired).all(|(live, desired)| covers(live, desired))
        }
        _ => live == desired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_fields_and_omitted_empty_lists_are_covered() {
        assert!(covers(&json!({"a": [{"b": 1, "c": 2}], "d": 3}), &json!({"a": [{"b": 1}], "e": [], "f": null})));
    }

    #[test]
    fn changed_missing_and_added_values_are_not() {
        assert!(!covers(&json!({"a": 1}), &json!({"a": 2})));
        assert!(!covers(&json!({}), &json!({"a": ""})));
        assert!(!covers(&json!({"hostPath": {}}), &json!({"emptyDir": {}})));
        assert!(!covers(&json!({"args": ["a", "b"]}), &json!({"args": ["a"]})));
    }
}
