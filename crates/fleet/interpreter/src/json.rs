//! Reading and writing JSON of any shape without a panic. Paths are JSON pointers; null counts as absent.

use serde_json::{Map, Value};

use crate::Cause;

pub(crate) fn get<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    value.pointer(path).filter(|found| !found.is_null())
}

/// An absent number is 0, as Kubernetes omits zeros.
pub(crate) fn int(value: &Value, path: &str) -> i64 {
    get(value, path).and_then(Value::as_i64).unwrap_or(0)
}

pub(crate) fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    get(value, path).and_then(Value::as_str).unwrap_or("")
}

pub(crate) fn list<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    get(value, path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// A replica count, which must be a whole number that Kubernetes can hold.
pub(crate) fn count(value: &Value, path: &str) -> Result<Option<i32>, Cause> {
    let Some(found) = get(value, path) else { return Ok(None) };
    match found.as_i64().and_then(|number| i32::try_from(number).ok()) {
        Some(count) if count >= 0 => Ok(Some(count)),
        _ => Err(Cause::Malformed(format!("{} must be a whole number from 0 to {}", dotted(path), i32::MAX))),
    }
}

/// The sum of one count over many statuses, up to the most that Kubernetes can hold.
pub(crate) fn total<'a>(mut statuses: impl Iterator<Item = &'a Value>, path: &str) -> Result<i32, Cause> {
    statuses.try_fold(0, |sum, status| Ok(count(status, path)?.unwrap_or(0).saturating_add(sum)))
}

/// The entry of `status.conditions` with this type.
pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    list(status, "/conditions").iter().find(|condition| condition["type"] == kind)
}

pub(crate) fn is_true(status: &Value, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition["status"] == "True")
}

/// Writes a field, creating the maps that lead to it.
pub(crate) fn set(value: &mut Value, path: &str, new: impl Into<Value>) -> Result<(), Cause> {
    let mut place = value;
    for step in path.split('/').skip(1) {
        if place.is_null() {
            *place = Map::new().into();
        }
        let blocked = || Cause::Malformed(format!("cannot set {}: a field above it is not a map", dotted(path)));
        let key = step.replace("~1", "/").replace("~0", "~");
        place = place.as_object_mut().ok_or_else(blocked)?.entry(key).or_insert(Value::Null);
    }
    *place = new.into();
    Ok(())
}

pub(crate) fn remove(value: &mut Value, path: &str) {
    if let Some((parent, key)) = path.rsplit_once('/')
        && let Some(Value::Object(parent)) = value.pointer_mut(parent)
    {
        parent.remove(key);
    }
}

/// Copies a field if `from` has it.
pub(crate) fn copy(from: &Value, to: &mut Value, path: &str) -> Result<(), Cause> {
    get(from, path).map_or(Ok(()), |found| set(to, path, found.clone()))
}

/// Those of `keys` that `value` has.
pub(crate) fn pick(value: &Value, keys: &[&str]) -> Map<String, Value> {
    let present = keys.iter().filter(|key| !value[**key].is_null());
    present.map(|key| ((*key).to_owned(), value[*key].clone())).collect()
}

pub(crate) fn dotted(path: &str) -> String {
    path.trim_start_matches('/').replace('/', ".")
}
