//! Saves a hub in one file, from any machine that reaches the host's API server: its data at one revision, the Secret
//! with its keys, and its description.
//!
//! The data are etcd's keys and values, not a snapshot, so they go back into any version of etcd, with any number of
//! members, or into an external one.

mod restore;
mod stage;

use std::path::Path;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use navarch_api::Time;
use navarch_etcd::Reader;
use navarch_etcd::archive::{Kind, Recipients};
pub use navarch_hosted::backup::Saved;
use navarch_runtime::Client;
use serde::{Deserialize, Serialize};

pub use self::restore::{Backup, ExistingData};
pub(super) use self::stage::Stage;
use super::etcd::client;
use super::key_secret::{Files, KeySecret};
use super::record::Record;
use super::{Names, Reach, encryption};

/// The first frame of a file of format 1.
#[derive(Serialize, Deserialize)]
struct Header {
    created: Time,
    revision: i64,
    record: Record,
    keys: Files,
}

pub async fn save(
    host: &Client,
    names: &Names,
    reach: &Reach,
    path: &Path,
    recipients: &Recipients,
) -> anyhow::Result<Saved> {
    let mut file = navarch_hosted::backup::create(path, Kind::Hub, recipients)?;
    let (record, before) = (Record::require(host, names).await?, KeySecret::read(host, names).await?);
    let (etcd, folder) = (client::connect(host, &record.hub, reach).await?, record.hub.etcd_folder());
    let mut data = Reader::open(&etcd, &folder).await.context("cannot read its etcd")?;
    // Only now is it known that this revision is no half of a restore, and that these keys open it.
    let secret = KeySecret::read(host, names).await?;
    for secret in [&before, &secret] {
        ensure!(Stage::of(secret)?.is_none_or(|stage| stage.has_data()), "it is being restored; finish that first");
    }
    let is_same_key = before.files.get(encryption::FILE) == secret.files.get(encryption::FILE);
    ensure!(is_same_key, "its encryption key has just changed; try again");

    let revision = data.revision();
    let header = Header { created: Timestamp::now().into(), revision, record, keys: secret.files };
    let keys = file.fill(&header, &mut data).await?;
    ensure!(keys > 0, "its etcd has nothing under {folder}, so no file was written");
    file.finish()?;
    Ok(Saved { revision, keys })
}
