//! Removes a deleted tenant from its DataStores.
//!
//! A deletion never waits for an etcd. What cannot be removed now is noted on the DataStore, whose controller removes
//! it once the etcd is back.

use std::sync::Arc;

use navarch_etcd::{Existing, Share, Sharing, Upload};
use navarch_runtime::{Key, Precondition, Resource, aside};

use super::connection::Connection;
use super::controller::stores_of;
use super::kind::Departed;
use super::setup::share_of;
use super::{Storage, Wait, pods};
use crate::api::TenantControlPlane;

impl Storage {
    pub async fn release(&self, tenant: &TenantControlPlane) -> anyhow::Result<Result<(), Wait>> {
        // With such names it was never set up.
        let Ok(share) = share_of(tenant) else { return Ok(Ok(())) };
        let mut owed = [stores_of(tenant), tenant.status.storage.stores.clone()].concat();
        for name in &owed {
            // Waits for the first probe, after a restart.
            let _ = self.last_probe(name).await;
        }
        let working = self.working();
        if working.iter().any(|store| !store.authenticates() && owed.contains(&store.name))
            && !self.end_pods(tenant).await?
        {
            return Ok(Err(Wait::new("PodsStopping", "the API servers must stop before their keys are deleted")));
        }
        // Every store is asked, since a claim may have been made that the status does not show.
        for store in working {
            match aside(remove(tenant, &share, &store)).await {
                Ok(()) => owed.retain(|name| *name != store.name),
                Err(error) => {
                    tracing::warn!(tenant = %tenant.key(), store = store.name, %error, "cannot remove the keys")
                }
            }
        }
        let departed = Departed { uid: tenant.uid().into(), schema: share.schema().into(), user: share.user().into() };
        for name in owed {
            let Some(store) = self.stores.get(&Key::cluster(name)) else { continue };
            let mut status = store.status.clone();
            if !status.departed.contains(&departed) {
                status.departed.push(departed.clone());
                self.save(&store, status).await?;
            }
        }
        Ok(Ok(()))
    }

    /// An etcd without authentication cannot keep them from writing behind the deletion.
    async fn end_pods(&self, tenant: &TenantControlPlane) -> anyhow::Result<bool> {
        let deployment = self.client.get::<serde_json::Value>(&Resource::DEPLOYMENTS, &tenant.key()).await?;
        if let Some(metadata) = deployment.as_ref().map(|deployment| &deployment["metadata"]) {
            if !metadata["ownerReferences"].as_array().into_iter().flatten().any(|owner| owner["uid"] == tenant.uid()) {
                return Ok(true);
            }
            self.client.delete(&Resource::DEPLOYMENTS, &tenant.key(), Precondition::None).await?;
        }
        Ok(pods::stop(&self.client, &tenant.key()).await?)
    }
}

async fn remove(
    tenant: &TenantControlPlane,
    share: &Share,
    store: &Arc<Connection>,
) -> Result<(), navarch_etcd::Error> {
    store.admitted.lock().remove(tenant.uid());
    let storage = &tenant.status.storage;
    // A tenant that Kamaji set up may be deleted before it has been given its claims.
    if storage.stores.is_empty() && storage.data_store_name == store.name {
        match share.claim(&store.etcd, Existing::Adopt, Sharing::Allowed).await {
            Ok(()) | Err(navarch_etcd::Error::Taken(_)) => {}
            Err(error) => return Err(error),
        }
    }
    share.remove(&store.etcd).await?;
    Upload::discard_all(&store.etcd, &tenant.key().to_string()).await
}
