//! What a user does with tenants, from any machine that reaches the hosting cluster's API server.
//!
//! Nothing here prints, or takes the controller's place: it writes a TenantControlPlane, and reads what became of it.

mod credentials;
mod exposure;
mod new;
mod restore;
mod summary;
mod waiter;

use anyhow::{Context, anyhow, bail};
use navarch_runtime::{Client, Error, Key, Precondition, Scope};

pub use self::credentials::{join_token, kubeconfig};
pub use self::exposure::Exposure;
pub use self::new::NewTenant;
pub use self::restore::{RestoreOptions, await_restore, begin_restore};
pub use self::summary::Summary;
pub use self::waiter::Waiter;
pub(crate) use self::waiter::unmet_condition;
use crate::api::{TENANTS, TenantControlPlane};
use crate::cluster_api::control_plane_of;

/// Tells the user of progress, or of a choice that was made for them.
pub type Note = fn(&str);

/// The tenant, which must exist.
pub async fn get(client: &Client, key: &Key) -> anyhow::Result<TenantControlPlane> {
    let tenant = find(client, key).await?;
    tenant.with_context(|| format!("there is no cluster {key}; `navarch cluster list -A` shows all"))
}

pub async fn list(client: &Client, scope: &Scope) -> anyhow::Result<Vec<TenantControlPlane>> {
    client.list(&TENANTS, scope).await.map_err(not_hosting)
}

pub async fn create(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<TenantControlPlane> {
    let key = tenant.key();
    client.create(&TENANTS, &key.namespace, tenant).await.with_context(|| format!("cannot create {key}"))
}

/// Refuses a tenant that would be made again at once, without its data.
pub fn check_deletable(tenant: &TenantControlPlane) -> anyhow::Result<()> {
    if let Some(plane) = control_plane_of(tenant) {
        bail!(
            "cluster {} belongs to KamajiControlPlane {plane} of Cluster API; delete its Cluster instead",
            tenant.key()
        );
    }
    Ok(())
}

/// Deletes `tenant`, and not a successor of the same name.
pub async fn delete(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<()> {
    let key = tenant.key();
    let deleted = client.delete(&TENANTS, &key, Precondition::Uid(tenant.uid())).await;
    deleted.with_context(|| format!("cannot delete {key}"))
}

/// Fails in a cluster that does not know the kind.
pub async fn find(client: &Client, key: &Key) -> anyhow::Result<Option<TenantControlPlane>> {
    match client.read(&TENANTS.path(key)).await {
        Err(Error::Refused { code: 404, message, .. }) if message.contains(&format!("{:?}", key.name)) => Ok(None),
        result => result.map(Some).map_err(not_hosting),
    }
}

/// Explains the answer of a cluster that does not know the kind.
fn not_hosting(error: Error) -> anyhow::Error {
    if error.is_not_found() {
        anyhow!(
            "this cluster hosts no control planes; run `navarch init --with-hosting`, or choose another with --context"
        )
    } else {
        error.into()
    }
}
