//! The content of the kinds that are not rules, read as protobuf's JSON is: a number may be quoted, null stands for
//! the zero value, and unknown keys are passed over.

pub mod dataplane;
pub mod mesh;
pub mod mtls;
pub mod spelling;

use std::collections::BTreeMap;

use navarch_api::Labels;
use navarch_api::validate::Fault;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

const NEEDS_SIDECAR: &str = "has no effect, since there is no sidecar";

/// Reads a spec, which may be absent. The error names the field.
pub fn read<T: DeserializeOwned>(spec: &Value) -> Result<T, String> {
    let spec = match spec {
        Value::Null => json!({}),
        Value::Object(_) => without_nulls(spec),
        _ => return Err("it is not an object".to_owned()),
    };
    serde_path_to_error::deserialize(spec).map_err(|error| error.to_string())
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        _ => value.clone(),
    }
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let number = match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse().ok(),
        value => value.as_u64().and_then(|number| number.try_into().ok()),
    };
    number.ok_or_else(|| D::Error::custom("expected a whole number from 0 to 4294967295"))
}

/// Each candidate is whether it applies, the field below `spec`, and the text.
fn warnings<const N: usize>(candidates: [(bool, &str, &str); N]) -> Vec<String> {
    let given = candidates.into_iter().filter(|(applies, ..)| *applies);
    given.map(|(_, field, text)| format!("spec.{field}: {text}")).collect()
}

/// Collects what is wrong with a spec.
#[derive(Default)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn require(&mut self, holds: bool, field: impl Into<String>, problem: impl Into<String>) {
        if !holds {
            self.0.push(Fault { field: field.into(), problem: problem.into() });
        }
    }
}

/// A ZoneIngress or a ZoneEgress. Like [`MetaData`], it is read only to see that it can be.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxy {
    #[serde(rename = "zone")]
    _zone: String,
    #[serde(rename = "networking")]
    _networking: dataplane::ProxyNetworking,
    #[serde(rename = "availableServices")]
    _available_services: Vec<BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MetaData {
    #[serde(rename = "app")]
    _app: String,
    #[serde(rename = "revision")]
    _revision: String,
    #[serde(rename = "services")]
    _services: BTreeMap<String, Described>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Described {
    #[serde(rename = "params")]
    _params: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Zone {
    /// Absent means true.
    pub enabled: Option<bool>,
}
