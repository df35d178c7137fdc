//! An object's JSON, taken apart no further than its top-level fields and its metadata.
//!
//! Every change of a Work or a copy passes through here, and building a tree of all of it would be most of the cost.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Digest;

const MANAGERS: &str = "managedFields";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub struct Outline<'a> {
    /// Without the type, which the items of a list lack.
    content: Fields<'a>,
    status: Option<&'a RawValue>,
    metadata: Fields<'a>,
    pub managers: Vec<Manager<'a>>,
}

/// An entry of `managedFields`.
pub struct Manager<'a> {
    pub role: Role<'a>,
    pub json: &'a RawValue,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Role<'a> {
    #[serde(borrow)]
    pub manager: Cow<'a, str>,
    #[serde(borrow)]
    pub operation: Cow<'a, str>,
    #[serde(borrow)]
    pub subresource: Cow<'a, str>,
}

impl<'a> Outline<'a> {
    pub fn of(json: &'a str) -> serde_json::Result<Self> {
        let mut content: Fields = serde_json::from_str(json)?;
        let [_, _, status, metadata] = ["apiVersion", "kind", "status", "metadata"].map(|key| content.remove(key));
        let mut metadata: Fields = read(metadata)?;
        let managers: Vec<&RawValue> = read(metadata.remove(MANAGERS))?;
        let managers = managers.into_iter().map(|json| Ok(Manager { role: read(Some(json))?, json }));
        Ok(Self { content, status, metadata, managers: managers.collect::<serde_json::Result<_>>()? })
    }

    /// A field beside `metadata` and `status`.
    pub fn field<T: Deserialize<'a> + Default>(&self, key: &str) -> serde_json::Result<T> {
        read(self.content.get(key).copied())
    }

    pub fn metadata<T: Deserialize<'a> + Default>(&self, key: &str) -> serde_json::Result<T> {
        read(self.metadata.get(key).copied())
    }

    /// Leaves out these fields beside `metadata` and `status`.
    pub fn forget(&mut self, keys: &[&str]) {
        self.content.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Of its labels, annotations and content, as the server spells them.
    pub fn digest(&self) -> serde_json::Result<Digest> {
        let parts = (self.metadata.get("labels"), self.metadata.get("annotations"), &self.content);
        Ok(Digest::of_bytes(&serde_json::to_vec(&parts)?))
    }

    /// The object with this type, and with the managers that are left.
    pub fn to_json(&self, api_version: &str, kind: &str) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Object<'a> {
            api_version: &'a str,
            kind: &'a str,
            metadata: Metadata<'a>,
            #[serde(flatten)]
            content: &'a Fields<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<&'a RawValue>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata<'a> {
            #[serde(flatten)]
            fields: &'a Fields<'a>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            managed_fields: Vec<&'a RawValue>,
        }
        let metadata =
            Metadata { fields: &self.metadata, managed_fields: self.managers.iter().map(|it| it.json).collect() };
        serde_json::to_vec(&Object { api_version, kind, metadata, content: &self.content, status: self.status })
    }
}

/// What is missing or null reads as the default.
fn read<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> serde_json::Result<T> {
    Ok(serde_json::from_str::<Option<T>>(json.map_or("null", RawValue::get))?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object() -> Value {
        let managers = json!([{"manager": "a\"", "operation": "Apply"}, {"manager": "b", "subresource": "status"}]);
        let metadata = json!({"name": "web", "labels": {"a": "1"}, "resourceVersion": "1", "managedFields": managers});
        json!({"metadata": metadata, "spec": {"n": [1.5, null]}, "da\"ta": "é", "status": {"ready": 1}})
    }

    #[test]
    fn an_object_comes_back_with_its_type_and_the_managers_that_are_kept() {
        let (mut expected, text) = (object(), object().to_string());
        let mut outline = Outline::of(&text).unwrap();
        outline.managers.retain(|it| it.role.manager == "a\"");
        expected["metadata"]["managedFields"].as_array_mut().unwrap().pop();
        (expected["apiVersion"], expected["kind"]) = (json!("v1"), json!("Thing"));
        assert_eq!(serde_json::from_slice::<Value>(&outline.to_json("v1", "Thing").unwrap()).unwrap(), expected);
    }

    #[test]
    fn the_digest_follows_only_what_a_manifest_can_set() {
        let digest = |object: &Value| Outline::of(&object.to_string()).unwrap().digest().unwrap();
        let cases =
            [("/status", false), ("/metadata/resourceVersion", false), ("/metadata/labels/a", true), ("/spec", true)];
        for (path, counts) in cases {
            let mut changed = object();
            *changed.pointer_mut(path).unwrap() = json!("2");
            assert_eq!(digest(&changed) != digest(&object()), counts, "{path}");
        }
    }
}
