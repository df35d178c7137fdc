//! A tenant's `status.storage`, which also records how far a move or a restore has come.

use navarch_api::{Time, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::SecretStatus;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageStatus {
    /// The driver of the DataStore in use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: String,
    /// The DataStore in use. It differs from spec.dataStore until a move is complete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_store_name: String,
    /// The Secret that names the schema and the user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: ConfigStatus,
    /// The tenant's share of the database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: SetupStatus,
    /// The Secret with which the API server connects to the database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate: SecretStatus,
    /// Every DataStore that may hold something of this tenant, and is cleaned when the tenant is deleted.
    #[serde(default, skip_serializing_if = "is_default", rename = "navarch.io/stores")]
    pub stores: Vec<String>,
    /// The move or restore that is under way, or that failed.
    #[serde(default, skip_serializing_if = "is_default", rename = "navarch.io/transfer")]
    pub transfer: Option<Transfer>,
    /// The id of the last restore that was completed.
    #[serde(default, skip_serializing_if = "is_default", rename = "navarch.io/restored")]
    pub restored: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigStatus {
    /// The Secret's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_name: String,
    /// The MD5 of the Secret's data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checksum: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetupStatus {
    /// The name of the tenant's role, and of the folder that holds its keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: String,
    /// The tenant's user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: String,
    /// When the setup last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_update: Option<Time>,
    /// The checksum of the configuration that was set up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checksum: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// The DataStore that receives the keys.
    pub target: String,
    /// The id of the uploaded backup, if this is a restore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore: String,
    /// Preparing while the tenant still runs, Frozen while it is stopped and its keys are copied, or Failed.
    pub phase: Phase,
    /// When that phase began.
    pub since: Time,
    /// Why the transfer failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The settings under which it failed. A change to them starts it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Preparing,
    Frozen,
    Failed,
}

impl StorageStatus {
    /// Whether the tenant may neither write nor run.
    pub fn is_frozen(&self) -> bool {
        self.transfer.as_ref().is_some_and(|transfer| transfer.phase == Phase::Frozen)
    }

    pub(super) fn is_set_up(&self) -> bool {
        !self.setup.schema.is_empty() && !self.data_store_name.is_empty()
    }

    pub(super) fn knows(&self, store: &str) -> bool {
        self.stores.iter().any(|known| known == store)
    }

    pub(super) fn remember(&mut self, store: &str) {
        if !self.knows(store) {
            self.stores.push(store.into());
        }
    }
}
