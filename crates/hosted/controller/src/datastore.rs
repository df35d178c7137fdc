//! DataStores, and each tenant's share of one.
//!
//! The DataStore controller keeps a connection to each etcd. A tenant's reconcile calls [`Storage::ensure`], which
//! asks etcd nothing about a tenant that it has already set up over that connection.

mod connection;
mod controller;
mod isolation;
mod kind;
mod metrics;
mod pods;
mod release;
mod secrets;
mod setup;
mod status;
mod transfer;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_api::condition::Condition;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Queue, Recorder, Scope, aside, drive};
use tokio::sync::watch::Sender;

pub use self::connection::Credentials;
use self::connection::{Connection, ProbeOutcome};
pub use self::isolation::{AUTHENTICATION_DISABLED, ISOLATED};
pub use self::kind::{DATA_STORES, DataStore, ENABLE_AUTHENTICATION, crd};
pub use self::metrics::Metrics;
pub use self::status::{Phase, StorageStatus};
pub use self::transfer::{RESTORE, SETTLED, raise_limit};
use crate::api::TenantControlPlane;
use crate::owned::Owned;

/// Events expire within the hour, so they alone may be left behind in an override.
pub(crate) const EVENTS: &str = "/events";

const WORKERS: usize = 4;
/// Longer than it takes to find out that an etcd is away.
const FIRST_PROBE_LIMIT: Duration = Duration::from_secs(60);

pub struct Storage {
    client: Client,
    owned: Arc<Owned>,
    tenants: Arc<Cache<TenantControlPlane>>,
    stores: Cache<DataStore>,
    queue: Arc<Queue<Key>>,
    /// What the last probe of each DataStore found.
    probes: Sender<BTreeMap<String, ProbeOutcome>>,
    recorder: Arc<Recorder>,
    metrics: Metrics,
    wake: Box<dyn Fn(Key) + Send + Sync>,
}

/// Where a tenant's API server keeps its keys.
#[derive(Default)]
pub struct Backend {
    /// URLs.
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// Resources that are kept elsewhere, with their URLs.
    pub overrides: Vec<(String, Vec<String>)>,
    /// The Deployment must have no replicas.
    pub hold: bool,
    pub migrating: bool,
    /// Of the type [`SETTLED`], while a move or a restore is unfinished.
    pub condition: Option<Condition>,
    /// When to ask again.
    pub again: Option<Duration>,
}

/// Why a tenant cannot have its storage yet.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
}

impl Wait {
    fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    fn on(store: &str, error: navarch_etcd::Error) -> Self {
        use navarch_etcd::Error::*;
        let (reason, advice) = match &error {
            Taken(_) => ("StorageTaken", "; see \"Names\" in docs/reference/datastores.md"),
            Occupied => ("DataStoreNotIsolated", isolation::ADVICE),
            TooFarBehind { .. } => ("RevisionTooFarBehind", ""),
            NoUpload => ("BackupMissing", ", or remove the annotation navarch.io/restore"),
            Misconfigured(_) | Unreachable(_) | Refused(_) => ("DataStoreNotReady", ""),
        };
        Self::new(reason, format!("DataStore {store}: {error}{advice}"))
    }

    /// Tells a reason to wait from a failure.
    fn split<T>(result: anyhow::Result<T>) -> anyhow::Result<Result<T, Self>> {
        result.map_or_else(|error| error.downcast().map(Err), |value| Ok(Ok(value)))
    }
}

impl Storage {
    /// `wake` is told of each tenant whose DataStores have changed.
    pub(crate) fn new(
        client: Client,
        tenants: Arc<Cache<TenantControlPlane>>,
        recorder: Arc<Recorder>,
        metrics: Metrics,
        wake: impl Fn(Key) + Send + Sync + 'static,
        owned: Arc<Owned>,
    ) -> Arc<Self> {
        let (stores, queue) = (Cache::<DataStore>::new(DATA_STORES), Arc::<Queue<Key>>::default());
        let changed = queue.clone();
        stores.subscribe(move |key, old, new| {
            // A probe's own report must not start the next probe.
            let inputs = |it: &Arc<DataStore>| {
                (it.spec.clone(), it.metadata.annotations.clone(), it.is_terminating(), it.status.departed.len())
            };
            if old.map(inputs) != new.map(inputs) {
                changed.add(key.clone());
            }
        });
        let changed = queue.clone();
        tenants.subscribe(move |_, old, new| {
            let [old, new] = [old, new].map(|tenant| tenant.map(|it| controller::stores_of(it)).unwrap_or_default());
            if old != new {
                old.into_iter().chain(new).for_each(|name| changed.add(Key::cluster(name)));
            }
        });
        let probes = Sender::default();
        Arc::new(Self { client, owned, tenants, stores, queue, probes, recorder, metrics, wake: Box::new(wake) })
    }

    /// Keeps the cache of DataStores current.
    pub async fn watch(&self) -> Infallible {
        self.stores.run(&self.client, &Scope::all()).await
    }

    pub async fn synced(&self) {
        self.stores.synced().await;
    }

    /// The DataStore controller. [`ensure`](Self::ensure) and [`release`](Self::release) need it.
    pub async fn run(self: &Arc<Self>, health: &Health) -> Infallible {
        tokio::join!(self.stores.synced(), self.tenants.synced());
        let reconcile = |key: Key| {
            let storage = self.clone();
            async move { storage.reconcile(&key.name).await }
        };
        drive(Controller::named("datastore"), health, &self.queue, WORKERS, reconcile).await
    }

    /// The URLs of a DataStore, if it exists.
    pub fn endpoints(&self, name: &str) -> Vec<String> {
        let store = self.stores.get(&Key::cluster(name)).unwrap_or_default();
        store.spec.endpoints.iter().map(|endpoint| format!("https://{endpoint}")).collect()
    }

    /// Whether a spec may ask for these names. An empty one stands for the tenant's UID.
    pub fn check_names(schema: &str, user: &str) -> Result<(), String> {
        let given = [("dataStoreSchema", schema), ("dataStoreUsername", user)].into_iter();
        given.filter(|(_, name)| !name.is_empty()).try_for_each(|(field, name)| {
            navarch_etcd::check_name(name).map_err(|fault| format!("spec.{field}: {fault}"))
        })
    }

    /// The connection to a DataStore whose credentials could be read, and why it does not work, if it does not.
    async fn last_probe(&self, name: &str) -> Result<(Arc<Connection>, Option<Wait>), Wait> {
        self.stores.synced().await;
        if self.stores.get(&Key::cluster(name)).is_none() {
            return Err(Wait::new("DataStoreNotFound", format!("there is no DataStore {name:?}; create it")));
        }
        let mut probes = self.probes.subscribe();
        let probed = async { probes.wait_for(|probes| probes.contains_key(name)).await.ok()?.get(name).cloned() };
        let outcome = aside(tokio::time::timeout(FIRST_PROBE_LIMIT, probed)).await.ok().flatten();
        let not_ready = |why: &str| Wait::new("DataStoreNotReady", format!("DataStore {name} is not ready: {why}"));
        match outcome {
            Some(ProbeOutcome::Working(connection)) => Ok((connection, None)),
            Some(ProbeOutcome::Unreachable(connection, fault)) => Ok((connection, Some(not_ready(&fault.message)))),
            Some(ProbeOutcome::Invalid(fault)) => Err(not_ready(&fault.message)),
            None => Err(not_ready("it has not been tried yet")),
        }
    }

    /// The connection to a DataStore that is ready.
    async fn connect(&self, name: &str) -> Result<Arc<Connection>, Wait> {
        let (connection, fault) = self.last_probe(name).await?;
        fault.map_or(Ok(connection), Err)
    }

    fn working(&self) -> Vec<Arc<Connection>> {
        let mut working = Vec::new();
        for outcome in self.probes.borrow().values() {
            if let ProbeOutcome::Working(connection) = outcome {
                working.push(connection.clone());
            }
        }
        working
    }
}
