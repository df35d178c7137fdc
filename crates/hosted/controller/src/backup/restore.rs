//! The command line's half of a restore: check, upload, and only then ask the controller, which does the rest.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::{ObjectMeta, Time};
use navarch_etcd::archive::{Identities, Kind, Loading};
use navarch_etcd::{Etcd, Upload};
use navarch_membership::InvalidRequest;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Patch, Resource, finalizers};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::identity::{Renaming, cluster_id_in, without_tokens};
use super::{Header, Secret, check_overrides, reach};
use crate::api::{TENANTS, TenantControlPlane};
use crate::datastore::{RESTORE, raise_limit};
use crate::membership::{CLUSTER_NAME, JOIN};

/// On a tenant: the UID of the tenant whose backup it was made from.
const RESTORED_FROM: &str = "navarch.io/restored-from";
const LEFTOVERS_LIMIT: Duration = Duration::from_secs(30);

/// A file that has been checked from end to end.
pub struct Backup {
    path: PathBuf,
    file: Loading,
    header: Header,
}

/// Whose authorities and service-account key a restored tenant is to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pki {
    /// One that exists keeps those that its nodes trust, even if they were rotated after the backup. One that comes back
    /// under its own name has the backup's, and a copy gets new ones.
    Own,
    /// The backup's, whichever tenant it is.
    Backups,
}

/// A restore that the controller has been asked for.
pub struct Restore {
    pub id: String,
    pub keys: usize,
}

pub fn is_restored(tenant: &TenantControlPlane, restore: &Restore) -> bool {
    tenant.status.storage.restored == restore.id
}

impl Backup {
    pub fn open(path: &Path, identities: &Identities) -> Result<Self, InvalidRequest> {
        let (file, header) = super::open(path, Kind::Tenant, identities)?;
        Ok(Self { path: path.into(), file, header })
    }

    pub fn is_encrypted(&self) -> bool {
        self.file.is_encrypted()
    }

    /// The tenant that was saved.
    pub fn origin(&self) -> Key {
        Key::new(&self.header.namespace, &self.header.name)
    }

    pub fn created(&self) -> Time {
        self.header.created
    }

    pub fn revision(&self) -> i64 {
        self.header.revision
    }

    /// The tenant to create under `key`. A copy has nothing that only the original may have, and stays off the hub.
    pub fn tenant(&self, key: &Key) -> TenantControlPlane {
        let Header { labels, annotations, spec, uid, .. } = &self.header;
        let (mut labels, mut annotations, mut spec) = (labels.clone(), annotations.clone(), spec.clone());
        annotations.insert(RESTORED_FROM.into(), uid.clone());
        if *key != self.origin() {
            labels.remove(JOIN);
            annotations.remove(CLUSTER_NAME);
            (spec.data_store_schema, spec.data_store_username) = Default::default();
        }
        let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
        let (labels, annotations) = (Some(labels), Some(annotations));
        let metadata = ObjectMeta { namespace, name, labels, annotations, ..ObjectMeta::default() };
        TenantControlPlane { metadata, spec, ..TenantControlPlane::default() }
    }

    /// Creates `tenant` with the backup's keys. Its resource versions will lie above `floor`.
    pub async fn create(
        mut self,
        client: &Client,
        tenant: &TenantControlPlane,
        pki: Pki,
        floor: i64,
    ) -> anyhow::Result<Restore> {
        let key = tenant.key();
        let pki = if key == self.origin() { Pki::Backups } else { pki };
        dry_run(client, tenant).await?;
        self.check_leftovers(client, tenant, pki).await?;
        let restore = self.upload(client, tenant, &tenant.spec.data_store, pki, floor).await?;
        // Otherwise the controller makes them, as for any new tenant.
        if pki == Pki::Backups {
            self.write_pki(client, tenant).await?;
        }
        let mut tenant = tenant.clone();
        tenant.metadata.annotations.get_or_insert_default().insert(RESTORE.into(), restore.id.clone());
        client.create::<IgnoredAny>(&TENANTS, &key.namespace, &tenant).await?;
        Ok(restore)
    }

    /// Replaces the keys of a tenant that exists.
    pub async fn replace(
        mut self,
        client: &Client,
        tenant: &TenantControlPlane,
        pki: Pki,
        floor: i64,
    ) -> anyhow::Result<Restore> {
        self.check_fit(tenant, pki)?;
        let restore = self.upload(client, tenant, &tenant.status.storage.data_store_name, pki, floor).await?;
        let mut annotations = json!({RESTORE: restore.id});
        if pki == Pki::Backups {
            self.write_pki(client, tenant).await?;
            annotations[RESTORED_FROM] = json!(self.header.uid);
        }
        let patch = json!({"metadata": {"uid": tenant.uid(), "annotations": annotations}});
        client.patch::<IgnoredAny>(&TENANTS.path(&tenant.key()), Patch::Merge, &patch).await?;
        Ok(restore)
    }

    fn check_fit(&self, tenant: &TenantControlPlane, pki: Pki) -> anyhow::Result<()> {
        let (storage, saved) = (&tenant.status.storage, &self.header);
        let minor = |version: &str| version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
        let (has, needs) = (&tenant.spec.kubernetes.version, &saved.spec.kubernetes.version);
        let is_origin = [Some(tenant.uid()), tenant.annotation(RESTORED_FROM)].contains(&Some(saved.uid.as_str()));
        if !is_origin && pki == Pki::Own {
            bail!(InvalidRequest(format!(
                "the backup is of another cluster ({}, UID {}); choose a name that is free, or add --replace-pki to \
                 overwrite this cluster and cut off its nodes",
                self.origin(),
                saved.uid
            )));
        } else if minor(has) < minor(needs) {
            bail!("it runs Kubernetes {has}, and the backup is of {needs}; upgrade it first");
        } else if tenant.is_terminating() {
            bail!("it is being deleted; try again when it has gone");
        } else if tenant.is_paused() {
            bail!("it is paused; remove the annotation {} first", crate::names::annotation::PAUSED);
        } else if storage.setup.schema.is_empty() {
            bail!("it has no storage yet; `kubectl describe tcp` says why");
        } else if storage.transfer.as_ref().is_some_and(|transfer| transfer.restore.is_empty()) {
            bail!("it is moving to another DataStore; let that end, or set spec.dataStore back");
        }
        check_overrides(tenant)
    }

    /// A Secret that a deleted tenant still owns would be collected, and a stranger's must be neither overwritten nor adopted.
    async fn check_leftovers(&self, client: &Client, tenant: &TenantControlPlane, pki: Pki) -> anyhow::Result<()> {
        for (component, Secret { data, .. }) in &self.header.secrets {
            let key = tenant.key_of(component);
            let settled = || async {
                Ok(match client.get::<Value>(&Resource::SECRETS, &key).await? {
                    Some(live) if live["metadata"]["ownerReferences"].is_array() => {
                        Progress::Waiting(format!("Secret {key} still belongs to something else"))
                    }
                    live => Progress::Done(live),
                })
            };
            let is_foreign = |live: Value| pki == Pki::Own || live["data"] != json!(data);
            if wait::until(LEFTOVERS_LIMIT, settled).await?.is_some_and(is_foreign) {
                bail!("Secret {key} already exists; delete it, or choose another name");
            }
        }
        Ok(())
    }

    async fn upload(
        &mut self,
        client: &Client,
        tenant: &TenantControlPlane,
        store: &str,
        pki: Pki,
        floor: i64,
    ) -> anyhow::Result<Restore> {
        let (object, etcd) = reach(client, store).await?;
        let (floor, limit) = (floor.max(self.header.revision), raise_limit(&object).map_err(anyhow::Error::msg)?);
        etcd.distance_past(floor, limit).await.with_context(|| format!("cannot use DataStore {store}"))?;
        let (name, id) = (tenant.key().to_string(), finalizers::new_id());
        // The controller may be reading an earlier upload.
        if tenant.annotation(RESTORE).is_none() && tenant.status.storage.transfer.is_none() {
            Upload::discard_all(&etcd, &name).await?;
        }
        let upload = Upload::new(&name, &id)?;
        match self.send(&etcd, &upload, tenant, pki, floor).await {
            Ok(keys) => Ok(Restore { id, keys }),
            Err(error) => {
                // What stays is deleted by the next restore.
                let _ = upload.discard(&etcd).await;
                Err(error.context(format!("cannot upload {} to DataStore {store}", self.path.display())))
            }
        }
    }

    async fn send(
        &mut self,
        etcd: &Etcd,
        upload: &Upload,
        tenant: &TenantControlPlane,
        pki: Pki,
        floor: i64,
    ) -> anyhow::Result<usize> {
        let renaming = self.renaming(tenant)?;
        let (mut writer, mut count) = (upload.begin(etcd).await?, 0);
        while let Some(mut page) = self.file.page()? {
            if let Some(renaming) = &renaming {
                page = page.into_iter().filter_map(|entry| renaming.apply(entry)).collect();
                if pki == Pki::Own {
                    page = page.into_iter().filter_map(without_tokens).collect();
                }
            }
            count += page.len();
            writer.write(page).await?;
        }
        upload.seal(etcd, floor).await?;
        Ok(count)
    }

    fn renaming(&mut self, tenant: &TenantControlPlane) -> anyhow::Result<Option<Renaming>> {
        if tenant.key() == self.origin() {
            return Ok(None);
        }
        let id = cluster_id_in(&mut self.file)?.unwrap_or_default();
        let old_name = self.header.annotations.get(CLUSTER_NAME).unwrap_or(&self.header.name);
        let new_name = tenant.annotation(CLUSTER_NAME).unwrap_or(tenant.name());
        Ok(Some(Renaming::new(id, &tenant.key(), old_name, new_name)))
    }

    async fn write_pki(&self, client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<()> {
        for (component, Secret { annotations, data }) in &self.header.secrets {
            let key = tenant.key_of(component);
            let written = match client.get::<Value>(&Resource::SECRETS, &key).await? {
                Some(mut live) => {
                    (live["metadata"]["annotations"], live["data"]) = (json!(annotations), json!(data));
                    client.replace::<IgnoredAny>(&Resource::SECRETS.path(&key), &live).await
                }
                None => {
                    let secret = json!({"metadata": {"name": key.name, "annotations": annotations}, "data": data});
                    client.create(&Resource::SECRETS, &key.namespace, &secret).await
                }
            };
            written.with_context(|| format!("cannot write Secret {key}"))?;
        }
        Ok(())
    }
}

/// Has the API server and admission judge the tenant, without storing it.
async fn dry_run(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<()> {
    let path = format!("{}?dryRun=All", TENANTS.collection(&tenant.key().namespace));
    let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
    Ok(client.call(request.body(serde_json::to_vec(tenant)?)?).await.map(drop)?)
}
