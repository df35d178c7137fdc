//! The certificates of mutual TLS.
//!
//! A Mesh's [`root`] stays on the hub. It signs a key that each zone makes, which is that zone's [`grant`], and the
//! zone issues a certificate for each ServiceAccount. So no key travels, and a zone that is cut off keeps issuing.

pub mod events;
pub mod grant;
mod key;
pub mod root;
#[cfg(test)]
mod tests;
pub mod x509;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_runtime::{Key, Subject};
use navarch_xds::Mtls;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::Kind;
use crate::spec::{self, mtls};

/// What is kept of a Mesh.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Mesh {
    pub name: String,
    uid: String,
    /// `None` while mutual TLS is off.
    pub backend: Option<mtls::Backend>,
}

impl From<Value> for Mesh {
    fn from(mesh: Value) -> Self {
        // Settings that cannot be read do not open the Mesh to plain text.
        let settings = spec::read::<mtls::Spec>(&mesh["spec"]["mtls"]);
        let backend = settings.map_or_else(|_| Some(mtls::Backend::default()), |settings| settings.enabled());
        Self { name: Key::of(&mesh).name, uid: mesh["metadata"]["uid"].as_str().unwrap_or_default().into(), backend }
    }
}

impl Mesh {
    pub fn mtls(&self) -> Mtls {
        self.backend.as_ref().map_or(Mtls::Off, mtls::Backend::mode)
    }

    pub fn subject(&self) -> Subject {
        let (api_version, kind) = (Kind::Mesh.resource().api_version(), Kind::Mesh.name().to_owned());
        Subject { api_version, kind, namespace: String::new(), name: self.name.clone(), uid: self.uid.clone() }
    }
}

/// A Secret's entries that are text.
pub fn entries(secret: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok();
    let all = secret["data"].as_object().into_iter().flatten();
    all.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect()
}

pub fn secret<'a>(key: &Key, kind: &str, entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let data = BTreeMap::from_iter(entries.into_iter().map(|(name, text)| (name, STANDARD.encode(text))));
    let metadata = json!({"namespace": key.namespace, "name": key.name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data})
}
