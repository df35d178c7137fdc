//! The DataStore controller: probes each etcd, reports on it, and keeps a DataStore for as long as it is needed.
//!
//! Each probe reads the credentials again, which is how a change to a Secret is noticed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::condition::{self, Condition};
use navarch_etcd::Share;
use navarch_runtime::{Key, Next, Patch, Subject, aside, finalizers};
use serde_json::json;
use serde_json::value::RawValue;

use super::connection::{Connection, Credentials, ProbeOutcome};
use super::kind::{DataStoreStatus, Departed};
use super::{DATA_STORES, DataStore, ENABLE_AUTHENTICATION, Storage, Wait, isolation};
use crate::api::TenantControlPlane;
use crate::names::annotation;

pub(super) const VALID: &str = "kamaji.clastix.io/DataStoreValidation";
const DELETABLE: &str = "kamaji.clastix.io/DataStoreAllowedDeletion";
const FINALIZER: &str = "kamaji.clastix.io/TenantControlPlane";

const PROBE_WORKING: Duration = Duration::from_secs(10);
const PROBE_BROKEN: Duration = Duration::from_secs(2);

impl Storage {
    pub(super) async fn reconcile(&self, name: &str) -> anyhow::Result<Next> {
        let key = Key::cluster(name);
        let Some(store) = self.stores.get(&key) else {
            self.publish(name, None);
            self.metrics.show(&self.stores.values());
            return Ok(Next::Done);
        };
        let outcome = aside(self.probe(&store)).await?;
        self.publish(name, Some(&outcome));
        if store.annotation(annotation::PAUSED).is_none() {
            self.report(&key, &store, &outcome).await?;
        }
        self.metrics.show(&self.stores.values());
        Ok(Next::After(if outcome.fault().is_some() { PROBE_BROKEN } else { PROBE_WORKING }))
    }

    async fn probe(&self, store: &DataStore) -> anyhow::Result<ProbeOutcome> {
        let connection = match self.open(store).await {
            Ok(connection) => connection,
            Err(error) if error.downcast_ref().is_some_and(navarch_runtime::Error::is_transient) => return Err(error),
            Err(error) => {
                let reason =
                    if store.spec.driver == "etcd" { "TLSConfigurationValidationFailed" } else { "UnsupportedDriver" };
                return Ok(ProbeOutcome::Invalid(Wait::new(reason, format!("{error:#}"))));
            }
        };
        Ok(match enable_authentication(store, &connection).await {
            Ok(()) => ProbeOutcome::Working(connection),
            Err(error) => {
                connection.admitted.lock().clear();
                ProbeOutcome::Unreachable(connection, Wait::new("ConnectionFailed", format!("{error:#}")))
            }
        })
    }

    async fn open(&self, store: &DataStore) -> anyhow::Result<Arc<Connection>> {
        let (name, credentials) = (store.name().to_owned(), Credentials::read(&self.client, store).await?);
        let held = self.probes.borrow().get(&name).and_then(ProbeOutcome::connection).cloned();
        match held.filter(|held| held.credentials == credentials) {
            Some(held) => Ok(held),
            None => tokio::task::spawn_blocking(|| Connection::new(name, credentials)).await?.map(Arc::new),
        }
    }

    fn publish(&self, name: &str, outcome: Option<&ProbeOutcome>) {
        let changed = self.probes.send_if_modified(|probes| match outcome {
            Some(outcome) => probes.insert(name.into(), outcome.clone()).is_none_or(|old| !old.is_same(outcome)),
            None => probes.remove(name).is_some(),
        });
        if changed {
            // A tenant that names no DataStore may be waiting for this one as the default.
            let cares = |it: &TenantControlPlane| {
                let stores = stores_of(it);
                it.spec.data_store == name || stores.is_empty() || stores.iter().any(|store| store == name)
            };
            self.tenants.values().iter().filter(|it| cares(it)).for_each(|it| (self.wake)(it.key()));
        }
    }

    /// `probed` is the version that `outcome` describes.
    async fn report(&self, key: &Key, probed: &DataStore, outcome: &ProbeOutcome) -> anyhow::Result<()> {
        let removed = if let ProbeOutcome::Working(connection) = outcome {
            aside(connection.read_versions()).await;
            remove_departed(probed, connection).await
        } else {
            Vec::new()
        };
        let Some(store) = self.stores.get(key) else { return Ok(()) };
        let tenants = self.tenants.values();
        let needed = tenants.iter().any(|tenant| stores_of(tenant).contains(&key.name));
        let mut status = store.status.clone();
        let users = tenants.iter().filter(|tenant| tenant.status.storage.data_store_name == key.name);
        status.used_by = users.map(|tenant| tenant.key().to_string()).collect();
        status.used_by.sort();
        status.departed.retain(|departed| !removed.contains(departed));
        if let ProbeOutcome::Working(connection) = outcome {
            status.versions = isolation::distinct(&connection.versions.lock());
        }
        (status.observed_generation, status.ready) = (probed.metadata.generation, outcome.fault().is_none());
        for new in conditions(outcome, needed) {
            let (reason, message) = (if new.type_ == VALID { "NotReady" } else { "NotIsolated" }, new.message.clone());
            let is_fault = !new.is_true() && new.type_ != DELETABLE;
            if condition::set(&mut status.conditions, new.observed(status.observed_generation), Timestamp::now().into())
                && is_fault
            {
                self.recorder.warn(subject(&store), reason, message);
            }
        }
        let store = self.save(&store, status).await?;
        if !store.is_terminating() {
            finalizers::hold(&self.client, &self.stores, &store.metadata, FINALIZER, None).await?;
        } else if !needed {
            finalizers::release(&self.client, &self.stores, &store.metadata, &[FINALIZER]).await?;
        }
        Ok(())
    }

    pub(super) async fn save(&self, store: &Arc<DataStore>, status: DataStoreStatus) -> anyhow::Result<Arc<DataStore>> {
        if status == store.status {
            return Ok(store.clone());
        }
        let mut status = json!(status);
        for list in ["usedBy", "navarch.io/departed", "navarch.io/versions"] {
            // A merge patch empties a list only if it says null.
            status[list] = status[list].take();
        }
        let patch = json!({"metadata": {"resourceVersion": store.metadata.resource_version}, "status": status});
        let path = DATA_STORES.status_path(&Key::cluster(store.name()));
        let saved: Box<RawValue> = self.client.patch(&path, Patch::Merge, &patch).await?;
        Ok(self.stores.put(&saved)?)
    }
}

/// The DataStores that a tenant cannot do without.
pub(super) fn stores_of(tenant: &TenantControlPlane) -> Vec<String> {
    let storage = &tenant.status.storage;
    if storage.data_store_name.is_empty() {
        return Vec::new();
    }
    let overrides = tenant.spec.data_store_overrides.iter().map(|it| &it.data_store);
    let target = storage.transfer.iter().map(|transfer| &transfer.target);
    [&storage.data_store_name].into_iter().chain(overrides).chain(target).cloned().collect()
}

async fn enable_authentication(store: &DataStore, connection: &Connection) -> anyhow::Result<()> {
    connection.probe().await?;
    let asked =
        store.annotation(ENABLE_AUTHENTICATION) == Some("true") && store.annotation(annotation::PAUSED).is_none();
    if asked && !connection.authenticates() {
        let user = connection.credentials.user().context("the client certificate has no common name")?;
        connection.etcd.enable_authentication(&user).await.context("cannot turn authentication on")?;
        connection.probe().await?;
    }
    Ok(())
}

/// Removes what departed tenants have left, and returns those that are done.
async fn remove_departed(store: &DataStore, connection: &Connection) -> Vec<Departed> {
    let mut removed = Vec::new();
    for departed in &store.status.departed {
        let remove =
            async { Share::new(&departed.schema, &departed.user, &departed.uid)?.remove(&connection.etcd).await };
        match aside(remove).await {
            Ok(()) => removed.push(departed.clone()),
            Err(error) => {
                tracing::warn!(store = store.name(), schema = departed.schema, %error, "cannot remove a schema")
            }
        }
    }
    removed
}

fn conditions(outcome: &ProbeOutcome, needed: bool) -> Vec<Condition> {
    let deletable = if needed {
        Condition::new(DELETABLE, false, "DataStoreStillUsed", "tenants keep their state here")
    } else {
        Condition::new(DELETABLE, true, "DataStoreUnused", "no tenant keeps its state here")
    };
    let connection = match outcome {
        ProbeOutcome::Working(connection) => connection,
        ProbeOutcome::Unreachable(_, fault) | ProbeOutcome::Invalid(fault) => {
            return vec![Condition::new(VALID, false, fault.reason, &fault.message), deletable];
        }
    };
    let isolated = isolation::condition(connection.authenticates(), &connection.versions.lock());
    vec![Condition::new(VALID, true, "DataStoreIsValid", "etcd answers"), deletable, isolated]
}

fn subject(store: &DataStore) -> Subject {
    Subject {
        api_version: store.api().api_version(),
        kind: store.kind().into(),
        namespace: String::new(),
        name: store.name().into(),
        uid: store.metadata.uid.clone().unwrap_or_default(),
    }
}
