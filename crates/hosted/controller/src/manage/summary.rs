//! A tenant in one line.

use navarch_api::{Labels, condition};
use navarch_runtime::Key;
use serde::Serialize;

use crate::api::{State, TenantControlPlane};
use crate::membership::{CLUSTER_NAME, JOINED};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub version: String,
    pub status: State,
    pub endpoint: String,
    pub data_store: String,
    /// Its name on the hub.
    pub joined_as: Option<String>,
}

impl Summary {
    pub fn of(tenant: &TenantControlPlane) -> Self {
        let (Key { namespace, name }, status) = (tenant.key(), &tenant.status);
        let is_joined = condition::is_true(&status.conditions, JOINED);
        Self {
            joined_as: is_joined.then(|| tenant.annotation(CLUSTER_NAME).unwrap_or(&name).to_owned()),
            namespace,
            name,
            labels: tenant.labels().clone(),
            version: tenant.spec.kubernetes.version.clone(),
            status: tenant.state(),
            endpoint: status.control_plane_endpoint.clone(),
            data_store: status.storage.data_store_name.clone(),
        }
    }
}
