//! The difference between two manifests, field by field.

use std::collections::BTreeSet;

use navarch_api::mask::{self, Secrets, is_secret};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `spec.containers[app].args`. Items are named where they have names, and numbered otherwise.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

pub fn between(before: &Value, after: &Value, secrets: Secrets) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    if secrets == Secrets::Masked && (is_secret(before) || is_secret(after)) {
        let (mut before, mut after) = (before.clone(), after.clone());
        mask::pair(&mut before, &mut after);
        compare("", &before, &after, &mut changes);
    } else {
        compare("", before, after, &mut changes);
    }
    changes
}

fn compare(path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    let has_entries = |value: &Value| value.as_object().is_some_and(|entries| !entries.is_empty());
    match (before, after) {
        _ if before == after => {}
        (Value::Object(_), Value::Object(_)) => compare_entries(path, before, after, changes),
        (Value::Null, map) | (map, Value::Null) if has_entries(map) && !path.ends_with(']') => {
            compare_entries(path, before, after, changes);
        }
        (Value::Array(old), Value::Array(new)) if is_named(old) && is_named(new) && keeps_order(old, new) => {
            for name in names(old).chain(names(new).filter(|name| named(old, name).is_null())) {
                compare(&format!("{path}[{name}]"), named(old, name), named(new, name), changes);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.iter().chain(new).all(Value::is_object) => {
            for index in 0..old.len().max(new.len()) {
                compare(&format!("{path}[{index}]"), &before[index], &after[index], changes);
            }
        }
        _ => {
            let present = |value: &Value| (!value.is_null()).then(|| value.clone());
            changes.push(FieldChange { path: path.into(), before: present(before), after: present(after) });
        }
    }
}

fn compare_entries(path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    let keys: BTreeSet<_> = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    for key in keys {
        let path = match key.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_') {
            true if path.is_empty() => key.clone(),
            true => format!("{path}.{key}"),
            false => format!("{path}[{key:?}]"),
        };
        compare(&path, &before[key], &after[key], changes);
    }
}

fn names(items: &[Value]) -> impl Iterator<Item = &str> {
    items.iter().filter_map(|item| item["name"].as_str())
}

fn named<'a>(items: &'a [Value], name: &str) -> &'a Value {
    items.iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

fn is_named(items: &[Value]) -> bool {
    names(items).collect::<BTreeSet<_>>().len() == items.len()
}

/// A new order is a change too, and only positions can show it.
fn keeps_order(old: &[Value], new: &[Value]) -> bool {
    names(old).filter(|name| !named(new, name).is_null()).eq(names(new).filter(|name| !named(old, name).is_null()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(before: Value, after: Value, expected: &[&str]) {
        let side = |value: Option<Value>| value.map_or("-".to_owned(), |value| value.to_string());
        let describe = |it: FieldChange| format!("{} {} {}", it.path, side(it.before), side(it.after));
        assert_eq!(between(&before, &after, Secrets::Masked).into_iter().map(describe).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn maps_are_compared_down_to_their_values() {
        check(json!({"a": {"b": 1}}), json!({"c": {"d.e": [1]}}), &["a.b 1 -", r#"c["d.e"] - [1]"#]);
    }

    #[test]
    fn an_inserted_item_does_not_shift_the_named_ones() {
        let (a, b) = (json!({"name": "a"}), json!({"name": "b"}));
        check(json!({"env": [b]}), json!({"env": [a, b]}), &[r#"env[a] - {"name":"a"}"#]);
        check(json!({"env": [b, a]}), json!({"env": [a, b]}), &[r#"env[0].name "b" "a""#, r#"env[1].name "a" "b""#]);
    }

    #[test]
    fn a_secret_shows_which_keys_changed_and_no_value() {
        let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        let expected = [r#"data.b "*** (before)" "*** (after)""#, r#"data.c - "***""#];
        check(secret(json!({"a": "1", "b": "2"})), secret(json!({"a": "1", "b": "3", "c": "4"})), &expected);
    }
}
