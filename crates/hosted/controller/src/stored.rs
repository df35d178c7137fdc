//! Secrets and ConfigMaps, as they are cached and as they are wanted.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use navarch_api::{Labels, ObjectMeta, Time};
use serde::Deserialize;

use crate::api::SecretStatus;
use crate::names::annotation;

pub type Files = BTreeMap<String, String>;

/// A Secret or ConfigMap, with the entries that are text. It is not `Debug`, since they are keys.
#[derive(Clone, Default, Deserialize)]
pub struct Stored {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub data: Files,
}

/// What a Secret or ConfigMap is to hold.
#[derive(Default)]
pub struct Content {
    pub data: Files,
    pub lifecycle: Option<Lifecycle>,
    pub finalizer: Option<&'static str>,
    /// The type of a new Secret, if not Opaque.
    pub secret_type: Option<&'static str>,
    pub labels: Labels,
    /// Annotations to set, or with `None` to remove.
    pub annotations: Vec<(&'static str, Option<String>)>,
}

/// The form of a certificate that is renewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    X509,
    Kubeconfig,
}

impl Lifecycle {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::X509 => "x509",
            Self::Kubeconfig => "kubeconfig",
        }
    }
}

impl Stored {
    pub fn config_map(json: &str) -> Result<Self, serde_json::Error> {
        let mut stored: Self = serde_json::from_str(json)?;
        stored.metadata.managed_fields = None;
        Ok(stored)
    }

    pub fn secret(json: &str) -> Result<Self, serde_json::Error> {
        let Self { metadata, data } = Self::config_map(json)?;
        let data = data.into_iter().filter_map(|(name, value)| Some((name, decode(&value)?))).collect();
        Ok(Self { metadata, data })
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// One entry, which is empty if there is none.
    pub fn file(&self, name: &str) -> &str {
        self.data.get(name).map_or("", String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn wants_rotation(&self) -> bool {
        self.annotation(annotation::ROTATE) == Some("")
    }

    pub fn checksum(&self) -> String {
        checksum(self.data.values())
    }

    pub fn report(&self, status: &mut SecretStatus) {
        status.secret_name = self.name().to_owned();
        track(&mut status.checksum, self.checksum(), &mut status.last_update);
    }
}

/// Sets `field`, and moves `last_update` only if that changes it.
pub fn track<T: PartialEq>(field: &mut T, value: T, last_update: &mut Option<Time>) {
    if *field != value || last_update.is_none() {
        (*field, *last_update) = (value, Some(jiff::Timestamp::now().into()));
    }
}

/// Kamaji's checksum, which tools compare. It only notices changes, so MD5's weakness does not matter.
pub fn checksum(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let sum = parts.into_iter().fold(Md5::new(), Md5::chain_update).finalize();
    format!("{:032x}", u128::from_be_bytes(sum.into()))
}

/// The text in a base64 field.
pub fn decode(field: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(field).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_md5_in_hexadecimal_with_its_leading_zeros() {
        assert_eq!(checksum([&"a".to_owned()]), "0cc175b9c0f1b6a831c399e269772661");
    }
}
