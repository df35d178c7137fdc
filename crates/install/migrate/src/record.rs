//! The hub's own memory of a takeover: what was replaced, and how far it has come. It is there from before the first
//! change until after the last step of a rollback.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use navarch_api::keys::namespace;
use navarch_runtime::{Client, Key, Precondition, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hub::text;
use crate::swap::Saved;

const PROGRESS: &str = "v1.json";
/// Karmada's CRDs alone would nearly fill a Secret.
const REPLACED: &str = "v1.replaced.json.gz";

pub struct Record {
    pub progress: Progress,
    /// An entry is never changed, so no later run can take navarch's object for Karmada's.
    pub replaced: Vec<Saved>,
    /// Each write rests on the one before, so that two runs at once cannot both go on.
    version: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub phase: Phase,
    /// On the machine that began the takeover.
    pub backup: PathBuf,
    /// Whether the Clusters could not be read for that file, and are yet to be saved.
    pub lacks_clusters: bool,
    /// Whether a rollback found the ResourceRegistries in navarch's hands, and so must give them back.
    #[serde(default)]
    pub has_registries: bool,
    pub place: Option<Place>,
    /// Further ones for `serve`.
    pub flags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    TakingOver,
    Complete,
    RollingBack,
}

/// Where `serve` runs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Place {
    Local { dir: PathBuf },
    Pods { namespace: String, image: String, hub_url: String },
}

pub fn key() -> Key {
    Key::new(namespace::SYSTEM, "navarch-migration")
}

impl Record {
    pub fn new(progress: Progress, replaced: Vec<Saved>) -> Self {
        Self { progress, replaced, version: None }
    }

    pub async fn read(hub: &Client) -> anyhow::Result<Option<Self>> {
        let secret = hub.get::<Value>(&Resource::SECRETS, &key()).await;
        let secret = secret.with_context(|| format!("cannot read Secret {}", key()))?;
        let decoded = secret.as_ref().map(Self::decode).transpose();
        decoded.with_context(|| {
            format!(
                "cannot use Secret {}, which is damaged or of a newer navarch; use that one, or delete the Secret and \
                 run `navarch migrate --rollback --backup FILE`",
                key()
            )
        })
    }

    pub async fn store(&mut self, hub: &Client) -> anyhow::Result<()> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&serde_json::to_vec(&self.replaced)?)?;
        let secret = json!({
            "metadata": {"name": key().name, "resourceVersion": self.version},
            "data": {PROGRESS: STANDARD.encode(serde_json::to_vec(&self.progress)?), REPLACED: STANDARD.encode(packed.finish()?)},
        });
        let stored: Result<Value, _> = match self.version {
            Some(_) => hub.replace(&Resource::SECRETS.path(&key()), &secret).await,
            None => hub.create(&Resource::SECRETS, &key().namespace, &secret).await,
        };
        let stored = match stored {
            Err(error) if error.is_conflict() => anyhow::bail!("another `navarch migrate` is at work on this hub"),
            stored => stored.with_context(|| format!("cannot write Secret {}", key()))?,
        };
        self.version = Some(text(&stored["metadata"]["resourceVersion"]).to_owned());
        Ok(())
    }

    pub async fn delete(self, hub: &Client) -> anyhow::Result<()> {
        let unchanged = self.version.as_deref().map_or(Precondition::None, Precondition::Version);
        let deleted = hub.delete(&Resource::SECRETS, &key(), unchanged).await;
        deleted.with_context(|| format!("cannot delete Secret {}", key()))
    }

    fn decode(secret: &Value) -> anyhow::Result<Self> {
        let entry = |name: &str| -> anyhow::Result<Vec<u8>> {
            Ok(STANDARD.decode(secret["data"][name].as_str().with_context(|| format!("it has no {name}"))?)?)
        };
        let mut replaced = Vec::new();
        GzDecoder::new(&entry(REPLACED)?[..]).read_to_end(&mut replaced)?;
        Ok(Self {
            progress: serde_json::from_slice(&entry(PROGRESS)?)?,
            replaced: serde_json::from_slice(&replaced)?,
            version: Some(text(&secret["metadata"]["resourceVersion"]).to_owned()),
        })
    }
}
