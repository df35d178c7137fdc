//! An object while it is being written. Only its metadata is parsed; the other fields stay the JSON that they came as.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

pub struct Object {
    pub metadata: Map<String, Value>,
    pub fields: BTreeMap<String, Box<RawValue>>,
}

impl Object {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        // A watch sends each object on one line.
        if json.trim_ascii().contains(&b'\n') {
            return Self::parse(&serde_json::to_vec(&serde_json::from_slice::<Value>(json)?)?);
        }
        let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(json)?;
        let metadata = match fields.remove("metadata") {
            Some(metadata) => serde_json::from_str(metadata.get())?,
            None => Map::new(),
        };
        Ok(Self { metadata, fields })
    }

    pub fn encode(&self) -> Bytes {
        // Spare capacity would stay allocated for as long as the object is stored.
        serde_json::to_vec(self).expect("every key is a string").into_boxed_slice().into()
    }

    /// A text of the metadata, or an empty one.
    pub fn meta(&self, name: &str) -> &str {
        self.metadata.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn set_meta(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.insert(name.to_owned(), value.into());
    }

    pub fn generation(&self) -> u64 {
        self.metadata.get("generation").and_then(Value::as_u64).unwrap_or(0)
    }

    pub fn set(&mut self, field: &str, value: &Value) {
        self.fields.insert(field.to_owned(), to_raw_value(value).expect("every key is a string"));
    }

    pub fn spec(&self) -> &str {
        self.fields.get("spec").map_or("null", |spec| spec.get())
    }

    /// The order of keys makes no difference.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        let parsed = |object: &Self| serde_json::from_str::<Value>(object.spec()).ok();
        self.spec() == other.spec() || parsed(self) == parsed(other)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("metadata", &self.metadata)?;
        for (name, value) in &self.fields {
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}
