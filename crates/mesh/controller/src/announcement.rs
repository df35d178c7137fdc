//! The ConfigMap by which commands find the mesh in a cluster. It holds nothing secret.

use anyhow::Context;
use navarch_runtime::{Client, Key, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The ConfigMap's entry, named for the version of its format.
const ENTRY: &str = "v1.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "camelCase")]
pub enum Announcement {
    Global,
    Zone {
        zone: String,
        federated: bool,
        /// Holds the zone's summaries.
        namespace: String,
        server: Server,
    },
}

/// How clients reach a zone's xDS server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// `HOST:PORT`.
    pub address: String,
    pub tls: bool,
    /// The PEM certificate that signs the server's, if navarch keeps that itself.
    pub authority: Option<String>,
}

pub fn key() -> Key {
    Key::new("kube-public", "navarch-mesh")
}

impl Announcement {
    pub async fn read(client: &Client) -> anyhow::Result<Self> {
        let stored = client.get::<Value>(&Resource::CONFIG_MAPS, &key()).await;
        let stored = stored.with_context(|| format!("cannot read ConfigMap {}", key()))?.context(
            "the mesh does not run in this cluster; start it with `navarch up --mesh` or `navarch serve --parts mesh`",
        )?;
        serde_json::from_str(stored["data"][ENTRY].as_str().unwrap_or_default())
            .with_context(|| format!("cannot understand ConfigMap {}; use the navarch that the cluster runs", key()))
    }

    pub(crate) async fn publish(&self, client: &Client) -> anyhow::Result<()> {
        let data = json!({"data": {ENTRY: serde_json::to_string_pretty(self)?}});
        navarch_membership::objects::Object::new(Resource::CONFIG_MAPS, &key(), data).ensure(client).await
    }
}
