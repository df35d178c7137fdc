//! Patches a JSON or YAML document that an object holds as a string. The result has sorted keys and no comments.

use navarch_api::overrides::{FieldOverrider, PatchOperation};
use serde_json::Value;

use super::{Cause, patch};

pub(super) fn change(manifest: &mut Value, overrider: &FieldOverrider) -> Result<(), Cause> {
    let path = || overrider.field_path.clone();
    // A parser's own message quotes the text, which may be a Secret's.
    let invalid = |format, line| Cause::InvalidDocument { path: path(), format, line };
    let text = patch::string_at(manifest, &overrider.field_path)?;
    if !overrider.yaml.is_empty() {
        let parsed = serde_saphyr::from_str(text);
        let document = parsed.map_err(|error| invalid("YAML", error.location().map_or(1, |at| at.line())))?;
        let written = serde_saphyr::to_string(&patched(document, &overrider.yaml)?);
        *text = written.map_err(|_| Cause::UnwritableDocument { path: path() })?;
    } else if !overrider.json.is_empty() {
        let document = serde_json::from_str(text).map_err(|error| invalid("JSON", error.line() as u64))?;
        *text = patched(document, &overrider.json)?.to_string();
    }
    Ok(())
}

fn patched(mut document: Value, operations: &[PatchOperation]) -> Result<Value, Cause> {
    for operation in operations {
        patch::apply(&mut document, &operation.sub_path, operation.operator, operation.value.as_ref())?;
    }
    Ok(document)
}
