//! The specs as they are written: protobuf JSON, in which null is absence and a number may be quoted.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

pub type Unknown = BTreeMap<String, IgnoredAny>;

pub fn decode<T: DeserializeOwned>(spec: &Value) -> Result<T, String> {
    let spec = if spec.is_null() { Value::Object(Map::new()) } else { without_nulls(spec) };
    serde_path_to_error::deserialize(spec).map_err(|error| match error.path().to_string().as_str() {
        "." => format!("spec: {}", error.inner()),
        path => format!("spec.{path}: {}", error.inner()),
    })
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(name, value)| (name.clone(), without_nulls(value))).collect())
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

macro_rules! message {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
            #[serde(flatten)]
            pub unknown: Unknown,
        }
    };
}
pub(crate) use message;

message!(ConditionRoute {
    config_version: String,
    scope: String,
    key: String,
    enabled: Option<bool>,
    force: bool,
    #[serde(rename = "runtime")]
    _runtime: bool,
    priority: Integer,
    conditions: Vec<String>,
});

message!(TagRoute {
    config_version: String,
    key: String,
    enabled: Option<bool>,
    force: bool,
    #[serde(rename = "runtime")]
    _runtime: bool,
    priority: Integer,
    tags: Vec<Tag>,
});

message!(Tag {
    name: String,
    addresses: Vec<String>,
    #[serde(rename = "match")]
    matches: Vec<ParamMatch>,
});

message!(DynamicConfig {
    config_version: String,
    scope: String,
    key: String,
    enabled: Option<bool>,
    configs: Vec<Config>,
});

message!(Config {
    side: String,
    enabled: Option<bool>,
    #[serde(rename = "type")]
    _label: String,
    parameters: BTreeMap<String, Text>,
    addresses: Vec<String>,
    provider_addresses: Vec<String>,
    applications: Vec<String>,
    services: Vec<String>,
    #[serde(rename = "match")]
    matches: ConfigMatch,
});

message!(ConfigMatch {
    address: Option<AddressMatch>,
    service: OneOf,
    application: OneOf,
    param: Vec<ParamMatch>,
});

message!(AddressMatch {
    exact: String,
    wildcard: String,
    // Dubbo's spelling.
    #[serde(rename = "cird", alias = "cidr")]
    cidr: String,
});

message!(OneOf {
    oneof: Vec<StringMatch>,
});

message!(ParamMatch { key: String, value: StringMatch });

message!(StringMatch {
    exact: Option<Text>,
    prefix: Option<Text>,
    regex: Option<Text>,
    wildcard: Option<Text>,
    empty: Option<Text>,
    noempty: Option<Text>,
});

message!(Mapping {
    #[serde(rename = "zone")]
    _zone: String,
    interface_name: String,
    application_names: Vec<String>,
});

/// Text that YAML may have read as a number or a boolean.
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            _ => Err(D::Error::custom("expected text or a number")),
        }
    }
}

#[derive(Default)]
pub struct Integer(pub i32);

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.0.parse().map(Self).map_err(|_| D::Error::custom("expected a 32-bit integer"))
    }
}
