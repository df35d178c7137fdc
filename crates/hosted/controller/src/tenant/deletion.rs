//! The end of a tenant. Garbage collection removes its objects; this empties its share of the DataStore, and lets go of
//! every finalizer, so that a namespace is never held up for good.

use navarch_api::condition;
use navarch_runtime::{Key, Next, finalizers};
use serde_json::Value;

use super::{STORAGE_RECHECK, save, state};
use crate::api::{TENANTS, TenantControlPlane};
use crate::host::Host;
use crate::names::condition::{READY, RECONCILED};
use crate::names::{component, finalizer};
use crate::wait::Wait;

pub fn is_namespace_leaving(host: &Host, tenant: &Key) -> bool {
    host.namespaces.get(&Key::cluster(&tenant.namespace)).is_some_and(|namespace| namespace.is_terminating)
}

pub async fn finish(host: &Host, tenant: &TenantControlPlane) -> anyhow::Result<Next> {
    host.tenant_clients.close(&tenant.key());
    host.sleepers.forget(&tenant.key());
    if finalizers::has(&tenant.metadata, finalizer::TENANT)
        && let Err(wait) = host.storage.release(tenant).await?
    {
        let (error, mut status) = (Wait::new(wait.reason, wait.message).into(), tenant.status.clone());
        for kind in [READY, RECONCILED] {
            condition::set(&mut status.conditions, state::blocked(kind, &error), state::now());
        }
        save(host, tenant, &status).await?;
        return Ok(Next::After(STORAGE_RECHECK));
    }
    // The Secret goes first: once the tenant is gone, less would remind us of it.
    release_secret(host, &tenant.key()).await?;
    finalizers::release(&host.client, &host.tenants, &tenant.metadata, &[finalizer::TENANT, finalizer::INSIDE]).await?;
    Ok(Next::Done)
}

/// Tidies up after a tenant that is gone, perhaps because someone removed its finalizer by hand.
pub async fn forget(host: &Host, key: &Key) -> anyhow::Result<Next> {
    host.tenant_clients.close(key);
    host.resolver.forget(key);
    host.sleepers.forget(key);
    let secret = host.owned.secrets.get(&secret_key(key));
    let is_held = secret.is_some_and(|secret| finalizers::has(&secret.metadata, finalizer::DATASTORE_SECRET));
    if is_held && host.client.get::<Value>(&TENANTS, key).await?.is_none() {
        release_secret(host, key).await?;
    }
    Ok(Next::Done)
}

async fn release_secret(host: &Host, tenant: &Key) -> anyhow::Result<()> {
    let Some(secret) = host.owned.secrets.get(&secret_key(tenant)) else { return Ok(()) };
    Ok(finalizers::release(&host.client, &host.owned.secrets, &secret.metadata, &[finalizer::DATASTORE_SECRET]).await?)
}

fn secret_key(tenant: &Key) -> Key {
    Key::new(&tenant.namespace, format!("{}-{}", tenant.name, component::DATASTORE_CONFIG))
}
