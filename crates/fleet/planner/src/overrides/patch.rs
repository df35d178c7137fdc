//! The add, remove and replace of RFC 6902, with Karmada's negative list positions, which count from the end.

use navarch_api::overrides::OverriderOperator as Operator;
use serde_json::Value;

use super::Cause;

/// A missing value is null.
pub(super) fn apply(document: &mut Value, path: &str, operator: Operator, value: Option<&Value>) -> Result<(), Cause> {
    let value = || value.cloned().unwrap_or_default();
    let Some((parent_path, token)) = path.rsplit_once('/').filter(|_| path.starts_with('/')) else {
        if !path.is_empty() || operator == Operator::Remove {
            return Err(Cause::NotAPointer { path: path.into() });
        }
        *document = value();
        return Ok(());
    };
    match find(document, parent_path) {
        Some(Value::Object(map)) => {
            let key = unescape(token);
            match operator {
                Operator::Remove | Operator::Replace if !map.contains_key(&key) => {
                    return Err(Cause::MissingTarget { path: path.into() });
                }
                Operator::Remove => map.remove(&key),
                Operator::Add | Operator::Replace => map.insert(key, value()),
            };
        }
        Some(Value::Array(list)) => {
            let length = list.len();
            let index = match operator {
                Operator::Add if token == "-" => Some(length),
                Operator::Add => position(token, length + 1),
                Operator::Remove | Operator::Replace => position(token, length),
            };
            let index = index.ok_or_else(|| Cause::BadIndex { path: path.into(), length })?;
            match operator {
                Operator::Add => list.insert(index, value()),
                Operator::Remove => drop(list.remove(index)),
                Operator::Replace => list[index] = value(),
            }
        }
        _ => return Err(Cause::MissingParent { path: parent_path.into() }),
    }
    Ok(())
}

pub(super) fn string_at<'a>(document: &'a mut Value, path: &str) -> Result<&'a mut String, Cause> {
    match find(document, path) {
        _ if !path.starts_with('/') => Err(Cause::NotAPointer { path: path.into() }),
        Some(Value::String(text)) => Ok(text),
        _ => Err(Cause::NotAString { path: path.into() }),
    }
}

fn find<'a>(document: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('/').skip(1).try_fold(document, |value, token| match value {
        Value::Object(map) => map.get_mut(&unescape(token)),
        Value::Array(list) => position(token, list.len()).map(|index| &mut list[index]),
        _ => None,
    })
}

/// One of `count` positions.
fn position(token: &str, count: usize) -> Option<usize> {
    let index: isize = token.parse().ok()?;
    let from_start = if index < 0 { count.checked_add_signed(index)? } else { index.unsigned_abs() };
    (from_start < count).then_some(from_start)
}

fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}
