//! Saves one tenant in a file, and brings it back, from any machine that reaches the hosting cluster's API server.
//!
//! The file holds the tenant's keys at one revision, its TenantControlPlane, and the keys that cannot be made again:
//! those of its two authorities and of its service accounts.

mod forward;
mod identity;
mod restore;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail};
use jiff::Timestamp;
use navarch_api::{Labels, ObjectMeta, Time};
use navarch_etcd::archive::{Identities, Kind, Loading, Recipients, Saving};
use navarch_etcd::{Etcd, Reader};
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::forward::dial;
pub use self::identity::{cluster_id, cluster_id_in};
pub use self::restore::{Backup, Pki, Restore, is_restored};
use crate::api::{TENANTS, TenantControlPlane, TenantSpec};
use crate::datastore::{Credentials, DATA_STORES, DataStore, EVENTS, RESTORE};
use crate::names::{annotation, component};

const PKI: [&str; 3] = [component::CA, component::FRONT_PROXY_CA, component::SERVICE_ACCOUNT];
/// Annotations that describe one object at one moment.
const PASSING: [&str; 5] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    annotation::PAUSED,
    annotation::CHECKSUM,
    annotation::ROTATE,
    RESTORE,
];

/// The first frame of a file of format 1, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    created: Time,
    revision: i64,
    namespace: String,
    name: String,
    uid: String,
    labels: Labels,
    annotations: Labels,
    /// Names the DataStore that the keys were read from.
    spec: TenantSpec,
    /// By component.
    secrets: BTreeMap<String, Secret>,
}

#[derive(Serialize, Deserialize)]
struct Secret {
    annotations: Labels,
    /// In base64.
    data: Labels,
}

#[derive(Serialize)]
pub struct Saved {
    pub revision: i64,
    pub keys: usize,
}

pub async fn save(
    client: &Client,
    tenant: &TenantControlPlane,
    path: &Path,
    recipients: &Recipients,
) -> anyhow::Result<Saved> {
    check_overrides(tenant)?;
    let storage = &tenant.status.storage;
    if storage.setup.schema.is_empty() {
        bail!("it has no storage yet");
    }
    let mut file = create(path, Kind::Tenant, recipients)?;
    let (_, etcd) = reach(client, &storage.data_store_name).await?;
    let mut keys = Reader::open(&etcd, &format!("/{}/", storage.setup.schema)).await?;
    // Only now is it known that this revision shows neither half of a restore nor a store that the tenant has left.
    let live = client.read::<TenantControlPlane>(&TENANTS.path(&tenant.key())).await?;
    if live.is_terminating() || live.uid() != tenant.uid() {
        bail!("it is being deleted, so its keys may be gone already");
    }
    let now = live.status.storage;
    if now.is_frozen() || (&now.data_store_name, &now.restored) != (&storage.data_store_name, &storage.restored) {
        bail!("it is being moved or restored; try again when that has ended");
    }
    let count = file.fill(&header(client, tenant, keys.revision()).await?, &mut keys).await?;
    file.finish()?;
    Ok(Saved { revision: keys.revision(), keys: count })
}

/// Begins a backup file. A path that cannot be written is the user's to correct.
pub fn create(path: &Path, kind: Kind, recipients: &Recipients) -> Result<Saving, InvalidRequest> {
    Saving::create(path, kind, recipients)
        .map_err(|error| InvalidRequest(format!("cannot write {}: {error}", path.display())))
}

/// Checks a backup file from end to end, and returns it with its header.
pub fn open<H: DeserializeOwned>(
    path: &Path,
    kind: Kind,
    identities: &Identities,
) -> Result<(Loading, H), InvalidRequest> {
    Loading::open(path, kind, identities)
        .map_err(|error| InvalidRequest(format!("cannot use {}: {error}", path.display())))
}

async fn header(client: &Client, tenant: &TenantControlPlane, revision: i64) -> anyhow::Result<Header> {
    let mut secrets = BTreeMap::new();
    for component in PKI {
        let key = tenant.key_of(component);
        let read = client.read::<Value>(&Resource::SECRETS.path(&key)).await;
        let mut secret = read.with_context(|| format!("cannot read Secret {key}"))?;
        let annotations = lasting_annotations(&serde_json::from_value(secret["metadata"].take())?);
        let data =
            serde_json::from_value(secret["data"].take()).ok().with_context(|| format!("Secret {key} is empty"))?;
        secrets.insert(component.to_owned(), Secret { annotations, data });
    }
    let Key { namespace, name } = tenant.key();
    Ok(Header {
        created: Timestamp::now().into(),
        revision,
        namespace,
        name,
        uid: tenant.uid().into(),
        labels: tenant.labels().clone(),
        annotations: lasting_annotations(&tenant.metadata),
        spec: TenantSpec { data_store: tenant.status.storage.data_store_name.clone(), ..tenant.spec.clone() },
        secrets,
    })
}

fn lasting_annotations(metadata: &ObjectMeta) -> Labels {
    let mut annotations = metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| !PASSING.contains(&key.as_str()));
    annotations
}

fn check_overrides(tenant: &TenantControlPlane) -> anyhow::Result<()> {
    match tenant.spec.data_store_overrides.iter().find(|it| it.resource != EVENTS) {
        Some(it) => bail!("it keeps {} in DataStore {}, and a backup covers only one etcd", it.resource, it.data_store),
        None => Ok(()),
    }
}

async fn reach(client: &Client, name: &str) -> anyhow::Result<(DataStore, Etcd)> {
    let store = client.get::<DataStore>(&DATA_STORES, &Key::cluster(name)).await?;
    let store = store.with_context(|| format!("there is no DataStore {name:?}"))?;
    let connect = async {
        let etcd = Credentials::read(client, &store).await?.etcd(&dial(client.clone()))?;
        etcd.revision().await?;
        anyhow::Ok(etcd)
    };
    let etcd = connect.await.with_context(|| format!("cannot use DataStore {name}"))?;
    Ok((store, etcd))
}
