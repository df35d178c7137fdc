//! The storage step of a tenant's reconcile.

use std::sync::Arc;

use navarch_etcd::{Access, Existing, Share, Sharing, Upload};
use navarch_runtime::{Key, aside};

use super::connection::Connection;
use super::kind::{ADOPT, SHARE_WITHOUT_AUTHENTICATION};
use super::{Backend, Storage, StorageStatus, Wait};
use crate::api::TenantControlPlane;

/// One pass over one tenant.
pub(super) struct Pass<'a> {
    pub storage: &'a Storage,
    /// With its status as it is stored.
    pub tenant: &'a TenantControlPlane,
    pub share: Share,
    /// The DataStore that the tenant asks for.
    pub wanted: &'a str,
}

impl Storage {
    /// Sets the tenant up in `wanted`, or takes the next step of getting it there. The caller must store `status`
    /// whatever the outcome, and must not limit the time: a copy is part of one call.
    pub async fn ensure(
        &self,
        tenant: &TenantControlPlane,
        wanted: &str,
        status: &mut StorageStatus,
    ) -> anyhow::Result<Result<Backend, Wait>> {
        let pass = async { Pass { storage: self, tenant, share: share_of(tenant)?, wanted }.run(status).await };
        Wait::split(Box::pin(pass).await)
    }
}

pub(super) fn share_of(tenant: &TenantControlPlane) -> Result<Share, Wait> {
    let (spec, setup, uid) = (&tenant.spec, &tenant.status.storage.setup, tenant.uid());
    let first = |names: [&String; 2]| names.into_iter().find(|name| !name.is_empty()).map_or(uid, |it| it).to_owned();
    let (schema, user) =
        (first([&setup.schema, &spec.data_store_schema]), first([&setup.user, &spec.data_store_username]));
    Share::new(&schema, &user, uid).map_err(|error| Wait::new("InvalidStorageName", error.to_string()))
}

impl Pass<'_> {
    pub fn stored(&self) -> &StorageStatus {
        &self.tenant.status.storage
    }

    async fn run(&self, status: &mut StorageStatus) -> anyhow::Result<Backend> {
        let stored = self.stored();
        let home = if stored.is_set_up() { &stored.data_store_name } else { self.wanted };
        if !stored.is_frozen() {
            self.admit(home, status).await?;
        }
        (status.driver, status.data_store_name) = ("etcd".into(), home.into());
        (status.setup.schema, status.setup.user) = (self.share.schema().into(), self.share.user().into());
        let progress = self.transfer(status).await?;

        let (home, _) = self.storage.last_probe(&status.data_store_name).await?;
        let mut overrides = Vec::new();
        for it in &self.tenant.spec.data_store_overrides {
            let (other, _) = self.storage.last_probe(&it.data_store).await?;
            check_override(&home, &other)?;
            self.admit(&other.name, status).await?;
            overrides.push((it.resource.clone(), other.urls()));
        }
        let renewal = self.write_secrets(&home, status).await?;
        Ok(Backend {
            endpoints: home.urls(),
            prefix: format!("/{}", self.share.schema()),
            overrides,
            // Pods stop only once the record says that they must, and start only once it says where.
            hold: stored.is_frozen() || (status.is_frozen() && !stored.is_set_up()),
            migrating: stored.is_frozen() || progress.as_ref().is_some_and(|it| it.is_moving),
            again: Some(progress.as_ref().and_then(|it| it.again).unwrap_or(renewal)),
            condition: progress.and_then(|it| it.condition),
        })
    }

    /// Gives the tenant its user and role in a DataStore, with the right to write.
    async fn admit(&self, name: &str, status: &mut StorageStatus) -> Result<(), Wait> {
        let (connection, fault) = self.storage.last_probe(name).await?;
        let uid = self.tenant.uid();
        match fault {
            // What runs need not wait for its etcd to be checked.
            Some(_) if self.stored().knows(name) => return Ok(()),
            Some(fault) => return Err(fault),
            None if self.stored().knows(name) && connection.admitted.lock().contains(uid) => return Ok(()),
            None => {}
        }
        aside(self.claim(&connection, Existing::Refuse, status)).await?;
        aside(self.share.allow(&connection.etcd, Access::ReadWrite)).await.map_err(connection.fault())?;
        if let Ok(upload) = Upload::new(&self.tenant.key().to_string(), &self.stored().restored) {
            upload.discard(&connection.etcd).await.map_err(connection.fault())?;
        }
        connection.admitted.lock().insert(uid.into());
        Ok(())
    }

    /// Claims the tenant's names. What is there already is treated as `existing` says, unless more is known of it.
    pub async fn claim(&self, store: &Connection, existing: Existing, status: &mut StorageStatus) -> Result<(), Wait> {
        let (stored, name) = (self.stored(), store.name.as_str());
        let object = self.storage.stores.get(&Key::cluster(name)).unwrap_or_default();
        // Kamaji makes no claims, and keeps no list of stores.
        let is_inherited = stored.is_set_up() && stored.stores.is_empty() && self.uses(name);
        let was_here = stored.knows(name) || is_inherited;
        if !was_here && object.is_terminating() {
            return Err(Wait::new("DataStoreNotReady", format!("DataStore {name} is being deleted; choose another")));
        } else if !was_here {
            self.reserve_user(store).await?;
        }
        let permit = format!("{}={}", self.tenant.key(), self.share.schema());
        let is_permitted = object.annotation(ADOPT).is_some_and(|all| all.split(',').any(|it| it.trim() == permit));
        let existing = match (is_permitted, was_here) {
            (true, _) => Existing::TakeOver,
            (false, true) => Existing::Adopt,
            (false, false) => existing,
        };
        // A tenant that is adopted, or that runs here already, exposes nothing that was not exposed before.
        let is_new = !(is_permitted || (was_here && self.uses(name)));
        let is_shareable = store.authenticates() || object.annotation(SHARE_WITHOUT_AUTHENTICATION) == Some("true");
        let sharing = if is_new && !is_shareable { Sharing::Refused } else { Sharing::Allowed };
        self.share.claim(&store.etcd, existing, sharing).await.map_err(store.fault())?;
        status.remember(name);
        Ok(())
    }

    fn uses(&self, name: &str) -> bool {
        self.stored().data_store_name == name
            || self.tenant.spec.data_store_overrides.iter().any(|it| it.data_store == name)
    }

    /// A certificate opens every etcd that trusts its authority, so a chosen user name must be free in all of them.
    async fn reserve_user(&self, store: &Connection) -> Result<(), Wait> {
        let (user, uid) = (self.share.user(), self.tenant.uid());
        if user == uid {
            return Ok(());
        }
        let probes = self.storage.probes.borrow().clone();
        // No etcd need know these names yet: a DataStore's own user gets the role root when authentication is turned
        // on, and another tenant's UID becomes a user wherever that tenant moves.
        let mut connections = probes.values().filter_map(|outcome| outcome.connection());
        let is_administrator =
            connections.any(|it| it.shares_authority(store) && it.credentials.user().as_deref() == Some(user));
        if is_administrator || self.storage.tenants.values().iter().any(|it| it.uid() == user) {
            return Err(Wait::on(&store.name, navarch_etcd::Taken::User(user.into()).into()));
        }
        for (name, outcome) in probes.iter().filter(|(name, _)| **name != store.name && !self.stored().knows(name)) {
            let Some(other) = outcome.connection().filter(|other| other.shares_authority(store)) else { continue };
            if outcome.fault().is_some() {
                let has_it = |it: &Arc<TenantControlPlane>| {
                    it.uid() != uid && it.status.storage.setup.user == user && it.status.storage.knows(name)
                };
                if self.storage.tenants.values().iter().any(has_it) {
                    return Err(Wait::on(name, navarch_etcd::Taken::User(user.into()).into()));
                }
            } else if !store.etcd.is_same(&other.etcd).await.map_err(other.fault())? {
                self.share.reserve_user(&other.etcd).await.map_err(other.fault())?;
            }
        }
        Ok(())
    }
}

/// The API server shows one certificate to all of its etcds.
pub(super) fn check_override(home: &Connection, other: &Connection) -> Result<(), Wait> {
    if home.shares_authority(other) {
        return Ok(());
    }
    let message =
        format!("the override DataStore {} must have the same certificate authority as {}", other.name, home.name);
    Err(Wait::new("AuthorityMismatch", message))
}
