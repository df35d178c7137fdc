//! Brings a backup back: in place if the tenant exists, and as a new tenant if not.

use anyhow::bail;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Patch};
use serde_json::json;

use super::waiter::unmet_condition;
use super::{Exposure, Note, Waiter};
use crate::api::{TENANTS, TenantControlPlane};
use crate::backup::{Backup, Pki, Restore, is_restored};
use crate::datastore::RESTORE;
use crate::membership::JOIN;

pub struct RestoreOptions {
    pub pki: Pki,
    /// The last revision that the tenant's nodes may have seen. By default, the backup's.
    pub min_revision: Option<i64>,
    /// For a tenant that does not exist, as are the fields below.
    pub data_store: Option<String>,
    pub join: bool,
    pub exposure: Exposure,
}

/// Uploads the backup, and asks the controller to restore it. `existing` is the tenant to overwrite, if there is one.
pub async fn begin_restore(
    client: &Client,
    key: &Key,
    existing: Option<TenantControlPlane>,
    backup: Backup,
    options: RestoreOptions,
    note: Note,
) -> anyhow::Result<Restore> {
    let floor = options.min_revision.unwrap_or_default();
    if let Some(tenant) = existing {
        if options.data_store.is_some() || options.join || options.exposure.is_given() {
            let problem = "it exists, so it keeps its DataStore, labels and endpoint; leave those flags out";
            bail!(InvalidRequest(problem.into()));
        }
        return backup.replace(client, &tenant, options.pki, floor).await;
    }
    let mut tenant = backup.tenant(key);
    if let Some(store) = options.data_store {
        tenant.spec.data_store = store;
    }
    if options.join {
        tenant.metadata.labels.get_or_insert_default().insert(JOIN.into(), "true".into());
    }
    if *key != backup.origin() || options.exposure.is_given() {
        options.exposure.assign(client, &mut tenant.spec, note).await?;
    } else if options.min_revision.is_none() {
        note("if this is not the etcd that the cluster last ran on, pass --min-revision or restart its nodes");
    }
    backup.create(client, &tenant, options.pki, floor).await
}

/// Waits until the keys are back and the tenant is ready, and takes the request off it.
pub async fn await_restore(waiter: &Waiter<'_>, key: &Key, restore: &Restore) -> anyhow::Result<TenantControlPlane> {
    let (client, path) = (waiter.client, TENANTS.path(key));
    let missing = |live: &TenantControlPlane| (!is_restored(live, restore)).then(|| unmet_condition(live));
    let mut tenant = waiter.until(client.read(&path).await?, missing).await?;
    if is_restored(&tenant, restore) && tenant.annotation(RESTORE) == Some(&restore.id) {
        let patch = json!({"metadata": {"annotations": {RESTORE: null}}});
        tenant = client.patch(&path, Patch::Merge, &patch).await?;
    }
    waiter.ready(tenant).await
}
