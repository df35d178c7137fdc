//! Reading and editing untyped Kubernetes objects. Nothing here panics on an unexpected shape.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// The string in `value`, or the empty one.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The string entries of a map such as `metadata.labels`.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    value.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

pub(crate) fn owned<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(crate) fn group_kind(object: &Value) -> (&str, &str) {
    (text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group), text(&object["kind"]))
}

pub(crate) fn descend<'a>(value: &'a mut Value, path: &[&str]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, key| value.get_mut(key))
}

/// Removes `keys` from the map at `path`, if there is one.
pub(crate) fn remove(value: &mut Value, path: &[&str], keys: &[&str]) {
    if let Some(Value::Object(map)) = descend(value, path) {
        for key in keys {
            map.remove(*key);
        }
    }
}

/// The map at `path`. Whatever is missing on the way, or is not a map, becomes an empty one.
pub(crate) fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    path.iter().fold(as_map(value), |map, key| as_map(map.entry(*key).or_insert(Value::Null)))
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    value.as_object_mut().expect("it was made a map above")
}
