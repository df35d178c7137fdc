//! The record, on a hub, of when its own certificates expire. Whoever renews them keeps it, and `doctor` reads it.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::keys::namespace;
use navarch_controlplane::objects::{config_map, string_map};
use navarch_controlplane::trust;
use navarch_membership::objects::Object;
use navarch_pki::Validity;
use navarch_runtime::{Client, Key, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAME: &str = "navarch-certificates";
/// The ConfigMap's entry, named for the version of its format.
const ENTRY: &str = "v1.json";

/// By the certificate's name.
pub type Expiries = BTreeMap<String, Expiry>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub expires: Timestamp,
    /// When it is due for renewal. An authority is never renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Timestamp>,
}

/// The expiries of the `NAME.crt` among `files`, each as `PREFIX/NAME`. Authorities' names end in `ca`.
pub fn of<'a>(prefix: &'a str, files: &'a BTreeMap<String, String>) -> impl Iterator<Item = (String, Expiry)> + 'a {
    files.iter().filter(|(file, _)| !trust::is_of_rotation(file)).filter_map(move |(file, text)| {
        let (name, validity) = (file.strip_suffix(".crt")?, Validity::of(text).ok()?);
        let renewal = (!name.ends_with("ca")).then(|| validity.renewal());
        Some((format!("{prefix}/{name}"), Expiry { expires: validity.end, renewal }))
    })
}

pub async fn publish(hub: &Client, expiries: &Expiries) -> anyhow::Result<()> {
    let data = string_map(&[(ENTRY, &serde_json::to_string_pretty(expiries)?)]);
    Object::new(Resource::CONFIG_MAPS, &key(), json!(config_map(data))).ensure(hub).await
}

/// `None` on a hub whose certificates navarch does not look after.
pub async fn read(hub: &Client) -> anyhow::Result<Option<Expiries>> {
    let read = async {
        let record: Value = hub.get(&Resource::CONFIG_MAPS, &key()).await?.unwrap_or_default();
        anyhow::Ok(record["data"][ENTRY].as_str().map(serde_json::from_str).transpose()?)
    };
    read.await.with_context(|| format!("cannot read ConfigMap {}", key()))
}

fn key() -> Key {
    Key::new(namespace::SYSTEM, NAME)
}
