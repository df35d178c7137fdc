//! `init --config`: a file that changes a description as a JSON merge patch does. A null restores the default.

use std::path::Path;

use anyhow::bail;
use navarch_hub::pods::Hub;
use navarch_manifests::{Document, Problem};
use serde_json::{Value, json};

use crate::output;

pub fn apply(hub: &Hub, file: &Path) -> anyhow::Result<Hub> {
    let input = navarch_manifests::read_documents(file)?;
    input.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    match input.documents.as_slice() {
        [] => Ok(hub.clone()),
        [document] => Ok(merge(hub, document)?),
        [_, second, ..] => bail!(second.location().problem("the settings must be a single document")),
    }
}

fn merge(hub: &Hub, document: &Document) -> Result<Hub, Problem> {
    let Value::Object(changes) = &document.value else {
        return Err(document.location().problem("expected a map of settings, as `navarch init --print-config` shows"));
    };
    let mut merged = json!(hub);
    // A hub has one kind of storage, so another kind replaces it.
    if let Some(Value::Object(kinds)) = changes.get("storage")
        && kinds.keys().any(|kind| merged["storage"].get(kind).is_none())
    {
        merged["storage"] = json!({});
    }
    json_patch::merge(&mut merged, &document.value);
    let defaults = json!(Hub::new(hub.names.clone(), &hub.images.navarch));
    fill(&mut merged, &defaults);
    for group in ["images", "certificates"] {
        fill(&mut merged[group], &defaults[group]);
    }
    // Only --namespace says which hub is meant, so one hub's settings can serve another.
    merged["names"] = json!(hub.names);
    serde_path_to_error::deserialize(merged).map_err(|error| document.problem(&error.path().to_string(), error.inner()))
}

fn fill(value: &mut Value, defaults: &Value) {
    if let (Value::Object(fields), Value::Object(defaults)) = (value, defaults) {
        for (name, default) in defaults {
            fields.entry(name).or_insert_with(|| default.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use navarch_hub::pods::Names;

    use super::*;

    /// Applies `file` to a hub with three replicas of navarch, and shows the value at `pointer` or the error.
    #[track_caller]
    fn check(file: &str, pointer: &str, expected: &str) {
        let mut hub = Hub::new(Names { namespace: "hub".into(), prefix: None }, "navarch:1");
        hub.navarch.replicas = Some(3);
        let document = navarch_manifests::parse("hub.yaml", file.as_bytes()).unwrap().documents.remove(0);
        let seen = merge(&hub, &document)
            .map_or_else(|it| it.to_string(), |it| json!(it).pointer(pointer).unwrap().to_string());
        assert!(seen.contains(expected), "{seen}");
    }

    #[test]
    fn a_file_changes_only_what_it_names() {
        check("navarch: {labels: {a: b}}", "/navarch", r#"{"labels":{"a":"b"},"replicas":3}"#);
        check("navarch: null", "/navarch", "{}");
        check("images: {kubeTag: null}", "/images/kubeTag", "v1.");
        check("storage: {emptyDir: {}}", "/storage", r#"{"emptyDir":{}}"#);
        check("storage: {claim: {storageClassName: fast}}", "/storage/claim", "5Gi");
        check("names: {namespace: other}", "/names/namespace", "hub");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        check("mesh: true\nnavarch:\n  replicas: many", "", "hub.yaml:3: navarch.replicas");
        check("navarch: {replica: 2}", "", "unknown field `replica`");
        check("images: 3", "", "images");
        check("[1]", "", "expected a map");
    }
}
