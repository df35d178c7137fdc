//! The Secret with a hub's keys. Its annotations say which restore or rotation is under way, so that a step and the
//! note of it are one write.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use navarch_controlplane::objects;
use navarch_controlplane::trust::{self, Trust};
use navarch_runtime::{Client, Key, Patch, Resource};
use serde_json::{Value, json};

use super::{HUB_LABEL, Names, encryption, host};
use crate::registration::files;

pub type Files = BTreeMap<String, String>;

pub struct KeySecret {
    pub key: Key,
    pub files: Files,
    metadata: Value,
}

/// The command that brings a hub's keys back from a backup.
pub fn restore_keys(names: &Names) -> String {
    format!("navarch restore {} --keep-data -f BACKUP", names.arguments())
}

impl KeySecret {
    pub async fn find(host: &Client, names: &Names) -> anyhow::Result<Option<Self>> {
        Ok(host::get(host, &Resource::SECRETS, &names.key(names.keys())).await?.as_ref().map(Self::of))
    }

    /// Fails unless it can open the hub's data.
    pub async fn read(host: &Client, names: &Names) -> anyhow::Result<Self> {
        let found = Self::find(host, names).await?.filter(Self::has_encryption_key);
        found.with_context(|| {
            let key = names.key(names.keys());
            format!("Secret {key} has lost the key to the hub's data; bring it back with `{}`", restore_keys(names))
        })
    }

    pub fn of(secret: &Value) -> Self {
        Self { key: Key::of(secret), files: files(secret), metadata: secret["metadata"].clone() }
    }

    pub fn has_encryption_key(&self) -> bool {
        self.files.contains_key(encryption::FILE)
    }

    pub fn belongs_to(&self, names: &Names) -> bool {
        self.metadata["labels"][HUB_LABEL] == names.id()
    }

    /// The annotation's value, without the version of its format.
    pub fn annotation(&self, name: &str) -> anyhow::Result<Option<&str>> {
        let Some(value) = self.metadata["annotations"][name].as_str() else { return Ok(None) };
        ensure!(
            value.starts_with("v1:"),
            "a newer navarch wrote the annotation {name} of Secret {}; use that",
            self.key
        );
        Ok(value.strip_prefix("v1:"))
    }

    pub fn trust(&self) -> anyhow::Result<Trust> {
        let read = || {
            let signer = trust::load(&self.files, "ca")?.context("it has no ca.crt")?;
            anyhow::Ok(Trust::read(signer, &self.files, Timestamp::now())?)
        };
        read().with_context(|| format!("cannot use Secret {}", self.key))
    }

    /// Sets or removes an annotation, whatever else has changed.
    pub async fn annotate(&self, host: &Client, name: &str, value: Option<&str>) -> anyhow::Result<()> {
        self.patch(host, &json!({"metadata": {"annotations": annotations(name, value)}})).await
    }

    /// Replaces all the entries and sets an annotation, unless the Secret has changed since it was read.
    pub async fn replace(&self, host: &Client, files: &Files, name: &str, value: &str) -> anyhow::Result<()> {
        let mut data = json!(objects::secret(files).data);
        for gone in self.files.keys().filter(|file| !files.contains_key(*file)) {
            data[gone] = Value::Null;
        }
        let metadata =
            json!({"resourceVersion": self.metadata["resourceVersion"], "annotations": annotations(name, Some(value))});
        self.patch(host, &json!({"metadata": metadata, "data": data})).await
    }

    async fn patch(&self, host: &Client, patch: &Value) -> anyhow::Result<()> {
        let patched = host.patch::<Value>(&Resource::SECRETS.path(&self.key), Patch::Merge, patch).await;
        patched.map(drop).with_context(|| format!("cannot write Secret {}", self.key))
    }
}

pub fn annotations(name: &str, value: Option<&str>) -> Value {
    json!({name: value.map(|value| format!("v1:{value}"))})
}
