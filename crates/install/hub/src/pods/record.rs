//! The description as the host stores it, in a ConfigMap. It is what a later `init` starts from, and what the
//! certificate rotator renews certificates by.

use anyhow::{Context, ensure};
use navarch_controlplane::objects::{config_map, string_map};
use navarch_runtime::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::versions::Versions;
use super::{Hub, Names, host};

const VERSION: u64 = 1;
const ENTRY: &str = "hub.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub hub: Hub,
    pub endpoint: Endpoint,
    /// What has last been seen to work on the hub's data. Older records lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran: Option<Versions>,
}

/// The description with which a hub was last converged. It outlives the hub for as long as the data does.
pub async fn stored(host: &Client, names: &Names) -> anyhow::Result<Option<Hub>> {
    Ok(Record::read(host, names).await?.map(|record| record.hub))
}

impl Record {
    pub fn new(hub: &Hub, endpoint: Endpoint) -> Self {
        Self { version: VERSION, hub: hub.clone(), endpoint, ran: None }
    }

    pub async fn read(host: &Client, names: &Names) -> anyhow::Result<Option<Self>> {
        let key = names.key(names.record());
        let Some(stored) = host::get(host, &Resource::CONFIG_MAPS, &key).await? else { return Ok(None) };
        let record = Self::parse(host::text(&stored["data"][ENTRY]), names);
        record.map(Some).with_context(|| format!("cannot use {ENTRY} of ConfigMap {key}"))
    }

    /// Fails if there is no hub.
    pub async fn require(host: &Client, names: &Names) -> anyhow::Result<Self> {
        let key = names.key(names.record());
        let fix = "check --namespace, and for a hub of the operator --prefix";
        Self::read(host, names)
            .await?
            .with_context(|| format!("there is no hub, since there is no ConfigMap {key}; {fix}"))
    }

    pub fn object(&self) -> Value {
        let data = string_map(&[(ENTRY, &format!("{:#}\n", json!(self)))]);
        self.hub.site().object(&self.hub.names.record(), config_map(data))
    }

    pub(super) fn parse(text: &str, names: &Names) -> anyhow::Result<Self> {
        let json: Value = serde_json::from_str(text)?;
        let version = &json["version"];
        ensure!(*version == VERSION, "it has version {version}, and this navarch reads {VERSION}; use a newer one");
        let record: Self = serde_json::from_value(json).context("it is damaged, or a newer navarch wrote it")?;
        let namespace = &record.hub.names.namespace;
        ensure!(record.hub.names == *names, "it describes another hub, in namespace {namespace}");
        Ok(record)
    }
}
