//! Marks an object, or a Table's row, with its cluster. An object is taken apart no further than its annotations.

use std::collections::BTreeMap;

use navarch_api::Gvk;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Result, Value, json};

type Fields<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Clone, Copy, Default)]
pub struct Stamp<'a> {
    pub cluster: &'a str,
    /// Without one, only the version and the type are set.
    pub annotation: Option<&'a str>,
    /// Takes the place of the object's `resourceVersion`.
    pub version: Option<&'a str>,
    /// For an item of a list, which may have no type.
    pub gvk: Option<&'a Gvk>,
}

/// What is read of an object or a Table.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub metadata: Metadata,
    api_version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub resource_version: String,
}

impl Head {
    pub fn of(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
    }

    fn is_table(&self) -> bool {
        self.kind == "Table" && self.api_version.starts_with("meta.k8s.io/")
    }
}

impl Stamp<'_> {
    /// The answer to a get, or the content of an event. Either may be a Table.
    pub fn answer(&self, head: &Head, json: &RawValue) -> Result<Box<RawValue>> {
        if !head.is_table() {
            return self.object(json);
        }
        let mut table: BTreeMap<String, Value> = serde_json::from_str(json.get())?;
        // A watch names the columns only once.
        if let Some(Value::Array(columns)) = table.get_mut("columnDefinitions") {
            columns.extend(self.column());
        }
        for row in table.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten() {
            *row = self.row(row.take())?;
        }
        self.version.into_iter().for_each(|it| _ = table.insert("metadata".into(), json!({"resourceVersion": it})));
        to_raw_value(&table)
    }

    pub fn object(&self, json: &RawValue) -> Result<Box<RawValue>> {
        let mut object: Fields = serde_json::from_str(json.get())?;
        let mut metadata: Fields = fields(object.get("metadata"))?;
        let mut annotations: Fields = fields(metadata.get("annotations"))?;
        let (cluster, version) = (to_raw_value(self.cluster)?, self.version.map(to_raw_value).transpose()?);
        annotations.extend(self.annotation.map(|key| (key.to_owned(), &*cluster)));
        let stamped = to_raw_value(&annotations)?;
        metadata.extend(self.annotation.map(|_| ("annotations".to_owned(), &*stamped)));
        metadata.extend(version.as_deref().map(|version| ("resourceVersion".to_owned(), version)));
        let metadata = to_raw_value(&metadata)?;
        object.insert("metadata".into(), &metadata);
        let Some(gvk) = self.gvk.filter(|_| !object.contains_key("kind")) else { return to_raw_value(&object) };
        let (api_version, kind) = (to_raw_value(&gvk.api_version())?, to_raw_value(&gvk.kind)?);
        object.extend([("apiVersion".to_owned(), &*api_version), ("kind".to_owned(), &*kind)]);
        to_raw_value(&object)
    }

    pub fn row(&self, row: Value) -> Result<Value> {
        let mut row: serde_json::Map<String, Value> = serde_json::from_value(row)?;
        if let Some(Value::Array(cells)) = row.get_mut("cells") {
            cells.extend(self.annotation.map(|_| self.cluster.into()));
        }
        if let Some(object) = row.get_mut("object").filter(|object| object.is_object()) {
            *object = serde_json::from_str(self.object(&to_raw_value(object)?)?.get())?;
        }
        Ok(row.into())
    }

    /// It comes last, and only with `-o wide`, so that a script finds the other columns where they always are.
    pub fn column(&self) -> Option<Value> {
        let description = "The member that has the object.";
        self.annotation.map(
            |_| json!({"name": "Cluster", "type": "string", "format": "", "description": description, "priority": 1}),
        )
    }
}

fn fields<'a>(json: Option<&&'a RawValue>) -> Result<Fields<'a>> {
    Ok(serde_json::from_str::<Option<Fields>>(json.map_or("null", |json| json.get()))?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(json: &str, expected: &str) {
        let (json, gvk) = (RawValue::from_string(json.into()).unwrap(), Gvk::new("v1", "Pod"));
        let stamp = Stamp { cluster: "eu", annotation: Some("from"), version: Some("v"), gvk: Some(&gvk) };
        assert_eq!(stamp.answer(&Head::of(&json).unwrap(), &json).unwrap().get(), expected);
    }

    #[test]
    fn an_object_keeps_its_text_and_cannot_claim_another_cluster() {
        check(
            r#"{"spec":{"n":1.50,"a":"\u00e9"},"metadata":{"annotations":{"from":"us","a\"":"b"}}}"#,
            r#"{"apiVersion":"v1","kind":"Pod","metadata":{"annotations":{"a\"":"b","from":"eu"},"resourceVersion":"v"},"spec":{"n":1.50,"a":"\u00e9"}}"#,
        );
    }

    #[test]
    fn a_row_gains_a_cell() {
        check(
            r#"{"apiVersion":"meta.k8s.io/v1","kind":"Table","rows":[{"cells":["web"],"object":null}]}"#,
            r#"{"apiVersion":"meta.k8s.io/v1","kind":"Table","metadata":{"resourceVersion":"v"},"rows":[{"cells":["web","eu"],"object":null}]}"#,
        );
    }
}
