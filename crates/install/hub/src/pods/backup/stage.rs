//! How far a restore has come. Until all the data is there, nothing starts an API server on it.

use std::fmt;

use anyhow::bail;
use navarch_runtime::Client;

use crate::pods::Names;
use crate::pods::key_secret::KeySecret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The keys are back. What etcd holds, if anything, is not the restore's to delete.
    Begun,
    /// etcd may hold half of a backup.
    Loading,
    /// It holds all of the backup with this id, and the hub has not been ready since.
    Loaded(String),
}

impl Stage {
    /// On the Secret with the hub's keys.
    pub const ANNOTATION: &str = "navarch.io/restore";

    pub fn of(secret: &KeySecret) -> anyhow::Result<Option<Self>> {
        Ok(secret.annotation(Self::ANNOTATION)?.map(|text| match text.strip_prefix("loaded:") {
            Some(id) => Self::Loaded(id.to_owned()),
            None if text == "loading" => Self::Loading,
            None => Self::Begun,
        }))
    }

    pub fn has_data(&self) -> bool {
        matches!(self, Self::Loaded(_))
    }

    /// Returns the Secret if its annotation is to go once the hub is ready.
    pub async fn check_may_start(host: &Client, names: &Names) -> anyhow::Result<Option<KeySecret>> {
        let Some(secret) = KeySecret::find(host, names).await? else { return Ok(None) };
        match Self::of(&secret)? {
            None => Ok(None),
            Some(Self::Loaded(_)) => Ok(Some(secret)),
            Some(_) => bail!(
                "a restore of the hub in namespace {0} has not finished; run `navarch restore` again, or delete the hub \
                 with `navarch deinit -n {0} --purge-data`",
                names.namespace
            ),
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Begun => f.write_str("begun"),
            Self::Loading => f.write_str("loading"),
            Self::Loaded(id) => write!(f, "loaded:{id}"),
        }
    }
}
