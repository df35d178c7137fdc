//! Patches a JSON or YAML document that an object holds as a string.
//!
//! JSON loses only its white space: keys keep their order, and numbers their digits. YAML is read as `kubectl` reads
//! it, and comes back with sorted keys and no comments.

use std::collections::BTreeMap;

use navarch_api::overrides::{FieldOverrider, PatchOperation};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Cause, patch};

pub(super) fn change(manifest: &mut Value, overrider: &FieldOverrider) -> Result<(), Cause> {
    let path = || overrider.field_path.clone();
    // A parser's own message may quote the text, which may be a Secret's.
    let invalid = |format, line: usize| Cause::InvalidDocument { path: path(), format, line: line as u64 };
    let text = patch::string_at(manifest, &overrider.field_path)?;
    if !overrider.yaml.is_empty() {
        let mut document = read_yaml(text).map_err(|line| invalid("YAML", line))?;
        overrider.yaml.iter().try_for_each(|operation| apply(&mut document, operation))?;
        *text = serde_saphyr::to_string(&document).map_err(|_| Cause::UnwritableDocument { path: path() })?;
    } else {
        for operation in &overrider.json {
            let mut document = serde_json::from_str(text).map_err(|error| invalid("JSON", error.line()))?;
            apply(&mut document, operation)?;
            *text = write_like(&document, text.trim());
        }
    }
    Ok(())
}

fn apply(document: &mut Value, operation: &PatchOperation) -> Result<(), Cause> {
    patch::apply(document, &operation.sub_path, operation.operator, operation.value.as_ref())
}

/// The error is a line. A second document is one, since writing only the first would lose it.
fn read_yaml(text: &str) -> Result<Value, usize> {
    let input = navarch_manifests::parse("", text.as_bytes()).map_err(|problem| problem.location.line.unwrap_or(1))?;
    let mut documents = input.documents.into_iter();
    let first = documents.next().map(|document| document.value).unwrap_or_default();
    documents.next().map_or(Ok(first), |second| Err(second.location().line.unwrap_or(1)))
}

/// Writes `value` compactly, in the order and spelling of `original`, from which it differs by one operation.
fn write_like(value: &Value, original: &str) -> String {
    match value {
        Value::Object(map) => format!("{{{}}}", entries_like(map, original).join(",")),
        Value::Array(list) => format!("[{}]", items_like(list, original).join(",")),
        scalar if means(original, scalar) => original.into(),
        scalar => scalar.to_string(),
    }
}

fn entries_like(map: &Map<String, Value>, original: &str) -> Vec<String> {
    let old: BTreeMap<String, &RawValue> = serde_json::from_str(original).unwrap_or_default();
    let mut entries: Vec<_> = map.iter().map(|(key, value)| (key, value, old.get(key).map(|it| it.get()))).collect();
    // Each old value is a slice of `original`, so its address is its position there. A new key goes last.
    entries.sort_by_key(|(.., old)| old.map_or(usize::MAX, |text| text.as_ptr().addr()));
    let entry = |(key, value, old): (&String, &Value, Option<&str>)| {
        format!("{}:{}", Value::from(key.as_str()), write_like(value, old.unwrap_or_default()))
    };
    entries.into_iter().map(entry).collect()
}

fn items_like(list: &[Value], original: &str) -> Vec<String> {
    let old: Vec<&RawValue> = serde_json::from_str(original).unwrap_or_default();
    let same = old.iter().zip(list).take_while(|(old, new)| means(old.get(), new)).count();
    let item = |(index, value): (usize, &Value)| {
        // Behind an insertion or a removal, items keep their distance from the end.
        let position = if index < same { Some(index) } else { old.len().checked_sub(list.len() - index) };
        write_like(value, position.and_then(|position| old.get(position)).map_or("", |it| it.get()))
    };
    list.iter().enumerate().map(item).collect()
}

fn means(text: &str, value: &Value) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
}
