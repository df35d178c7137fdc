//! Objects that are kept by server-side apply, and compared with a cache first so that no write is sent in vain.

use anyhow::Context;
use navarch_api::{Digest, Quantity};
use navarch_runtime::{Applier, Cache, Client, Comparison, Key, Precondition, Resource};
use serde_json::Value;
use serde_json::value::RawValue;

const APPLIER: Applier = Applier {
    comparison: Comparison::APPLY.omitting_zeros().merging_lists(&MERGED_LISTS).comparing_scalars(is_same_scalar),
    digest: |wanted| Digest::of(wanted).to_string(),
};

const MERGED_LISTS: [&str; 7] =
    ["containers", "env", "initContainers", "ownerReferences", "ports", "volumeMounts", "volumes"];

/// An object as JSON text, which takes a tenth of the memory of a tree.
pub struct Object(Box<str>);

impl Object {
    pub fn cache(resource: Resource) -> Cache<Self> {
        Cache::decoding(resource, |json| {
            let mut object: Value = serde_json::from_str(json)?;
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
            }
            Ok(Self(object.to_string().into()))
        })
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.0).expect("the text was printed from a JSON value")
    }
}

/// Makes the server hold `wanted`, which must carry the label that `cache` selects, and returns the object as stored.
pub async fn apply(client: &Client, cache: &Cache<Object>, wanted: Value) -> anyhow::Result<Value> {
    let (resource, key) = (cache.resource(), Key::of(&wanted));
    let live = cache.get(&key).map(|live| live.json());
    let written = APPLIER.apply::<Box<RawValue>>(client, resource, live.as_ref(), wanted).await;
    match written.with_context(|| format!("cannot write {} {key}", resource.kind))? {
        Some(stored) => Ok(cache.put(&stored)?.json()),
        None => Ok(live.expect("an absent object is always written")),
    }
}

/// Deletes `live`, and not a successor of the same name.
pub async fn remove(client: &Client, resource: &Resource, live: &Value) -> anyhow::Result<()> {
    let (key, uid) = (Key::of(live), live["metadata"]["uid"].as_str().unwrap_or_default());
    if !live["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    let deleted = client.delete(resource, &key, Precondition::Uid(uid)).await;
    deleted.with_context(|| format!("cannot delete {} {key}", resource.kind))
}

/// Drops the null fields of `value`, so that optional ones can be written in one `json!`.
pub fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}

/// `Some` unless the value is empty.
pub fn given<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}

/// The server respells quantities.
fn is_same_scalar(live: &Value, wanted: &Value) -> bool {
    live == wanted || quantity(live).is_some_and(|live| Some(live) == quantity(wanted))
}

fn quantity(value: &Value) -> Option<Quantity> {
    serde_json::from_value(value.clone()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(live: &Value, wanted: &Value) -> bool {
        APPLIER.comparison.matches(live, wanted)
    }

    #[test]
    fn what_the_server_or_others_do_to_an_object_is_no_drift() {
        assert!(holds(&json!({"cpu": "500m", "memory": "1"}), &json!({"cpu": "0.5", "memory": 1})));
        assert!(holds(&json!({}), &json!({"readOnly": false, "args": [], "resources": {}, "nodePort": 0})));
        assert!(holds(&json!({"containers": [{"name": "b"}, {"name": "a"}]}), &json!({"containers": [{"name": "a"}]})));
    }

    #[test]
    fn changed_missing_and_added_values_are() {
        assert!(!holds(&json!({"replicas": 1}), &json!({"replicas": 0})));
        assert!(!holds(&json!({"image": "a"}), &json!({"image": "b"})));
        assert!(!holds(&json!({}), &json!({"data": {"a": "b"}})));
        assert!(!holds(&json!({"subjects": [{"name": "a"}, {"name": "b"}]}), &json!({"subjects": [{"name": "a"}]})));
    }
}
