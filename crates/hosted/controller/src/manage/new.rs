//! The TenantControlPlane for the common cases.

use anyhow::Context;
use navarch_api::{Labels, ObjectMeta};
use navarch_runtime::{Client, Key};
use serde_json::Value;

use super::{Exposure, Note};
use crate::api::{Addons, TenantControlPlane, TenantSpec};
use crate::membership::JOIN;
use crate::version::with_v;

pub struct NewTenant {
    pub labels: Labels,
    /// Whether it becomes a member of the hub.
    pub join: bool,
    /// By default, that of the hosting cluster.
    pub kubernetes_version: Option<String>,
    pub registry: Option<String>,
    pub replicas: u16,
    /// By default, the controller's.
    pub data_store: Option<String>,
    pub addons: Addons,
    pub exposure: Exposure,
}

impl NewTenant {
    /// Asks the hosting cluster for what was left open, and writes nothing.
    pub async fn render(self, client: &Client, key: &Key, note: Note) -> anyhow::Result<TenantControlPlane> {
        let mut spec = TenantSpec {
            data_store: self.data_store.unwrap_or_default(),
            addons: self.addons,
            ..TenantSpec::default()
        };
        spec.kubernetes.version = match &self.kubernetes_version {
            Some(version) => with_v(version),
            None => host_version(client).await?,
        };
        if let Some(warning) = crate::version::warning(&spec.kubernetes.version) {
            note(&format!("Warning: {warning}"));
        }
        let deployment = &mut spec.control_plane.deployment;
        deployment.replicas = Some(self.replicas.into());
        if let Some(registry) = self.registry {
            deployment.registry_settings.registry = registry;
        }
        self.exposure.assign(client, &mut spec, note).await?;

        let mut labels = self.labels;
        if self.join {
            labels.insert(JOIN.into(), "true".into());
        }
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            labels: Some(labels),
            ..ObjectMeta::default()
        };
        Ok(TenantControlPlane { metadata, spec, ..TenantControlPlane::default() })
    }
}

/// Without a vendor's suffix, which the public images lack.
async fn host_version(client: &Client) -> anyhow::Result<String> {
    let version: Value = client.read("/version").await?;
    let plain = version["gitVersion"].as_str().and_then(|version| version.split(['-', '+']).next());
    plain.map(str::to_owned).context("the hosting cluster does not tell its version; pass --kubernetes-version")
}
