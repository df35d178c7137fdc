//! MultiClusterService, ServiceExport and ServiceImport: carries out the plan for each Service's name.

pub mod collectors;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use futures::FutureExt;
use jiff::Timestamp;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::keys::{finalizer, label};
use navarch_api::service::MultiClusterService;
use navarch_api::service::clusterset::{ServiceExport, ServiceImport};
use navarch_api::service::{endpoints, service};
use navarch_api::{ObjectMeta, kinds};
use navarch_member::endpoints::SLICES;
use navarch_planner::{DerivedChange, ImportedSlice, Pass, ServicePlan, SliceChange, plan_collection, plan_service};
use navarch_runtime::{Cache, Controller, Error, Health, Key, Next, Patch, Precondition, Resource, Scope};
use navarch_runtime::{drive, finalizers, together};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::executor::{Executor, seed};
use crate::feed::Feed;
use crate::queues::Queues;
use crate::scoped::typed;
use crate::time::now;

const WORKERS: usize = 4;

pub struct Services {
    executor: Arc<Executor>,
    shared: Cache<MultiClusterService>,
    exports: Cache<ServiceExport>,
    imports: Cache<ServiceImport>,
    slices: Cache<ImportedSlice>,
    /// Set while the hub has an older CRD of ServiceImport, whose status has no conditions.
    drops_conditions: Arc<AtomicBool>,
}

impl Services {
    pub fn new(executor: Arc<Executor>) -> Arc<Self> {
        let services = Self {
            shared: typed(&kinds::MULTI_CLUSTER_SERVICE, |it: &mut MultiClusterService| &mut it.metadata),
            exports: typed(&kinds::SERVICE_EXPORT, |it: &mut ServiceExport| &mut it.metadata),
            imports: typed(&kinds::SERVICE_IMPORT, |it: &mut ServiceImport| &mut it.metadata),
            slices: Cache::decoding(SLICES, ImportedSlice::decode),
            drops_conditions: Arc::default(),
            executor,
        };
        let index = &services.executor.index;
        index.follow(&services.shared, |index, key, it| index.set_multi_cluster_service(key, it));
        index.follow(&services.exports, |index, key, it| index.set_service_export(key, it));
        index.follow(&services.imports, |index, key, it| index.set_service_import(key, it));
        index.follow(&services.slices, |index, key, it| index.set_imported_slice(key, it));

        let drops_conditions = services.drops_conditions.clone();
        services.executor.rules.crds.subscribe(move |_, _, _| drops_conditions.store(false, Ordering::SeqCst));
        Arc::new(services)
    }

    /// What must be listed before anything is planned.
    pub fn feeds(&self) -> [(&dyn Feed, Scope); 2] {
        let imported = Scope::all().labels(format!("{}={}", endpoints::MANAGED_BY, endpoints::IMPORTED));
        [(&self.shared, Scope::all()), (&self.slices, imported)]
    }

    pub async fn run(self: Arc<Self>, health: &Health, queues: &Queues) -> Infallible {
        let (client, all) = (&self.executor.client, Scope::all());
        let ask = |cluster: String| {
            let executor = self.executor.clone();
            async move { executor.run(|index, pass| Ok(plan_collection(index, &cluster, pass))).await }
        };
        let controllers = async {
            // Their CRDs may be someone else's, and not serve this version. That must not hold up the rest.
            let _ = tokio::join!(self.exports.try_synced(), self.imports.try_synced());
            let reconcile = |key| self.clone().reconcile(key);
            drive(Controller::named("service"), health, &queues.services, WORKERS, reconcile).await
        };
        let all = vec![
            self.exports.run(client, &all).boxed(),
            self.imports.run(client, &all).boxed(),
            controllers.boxed(),
            drive(Controller::named("endpoints"), health, &queues.collections, 1, ask).boxed(),
        ];
        together(all).await
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Executor { client, index, .. } = &*self.executor;
        if let Some(shared) = self.shared.get(&key).filter(|it| it.is_in_force()) {
            let id = Some(label::SERVICE_ID);
            let held = finalizers::hold(client, &self.shared, &shared.metadata, finalizer::SERVICE, id).await;
            held.context("cannot add the MultiClusterService's finalizer")?;
        }

        let mut pass = Pass::new(seed());
        let planner = |pass: &Pass| plan_service(&index.read(), &key, pass, Timestamp::now());
        let mut plan = self.executor.with_answers(&mut pass, planner).await?;

        // One way of sharing that fails must not hold up the other.
        let dispatched = self.dispatch(&key, &mut plan, &pass).await;
        let imported = self.import(&key, &mut plan).await;
        dispatched.and(imported).map(|()| if plan.works.retry { Next::Retry } else { Next::Done })
    }

    async fn dispatch(&self, key: &Key, plan: &mut ServicePlan, pass: &Pass) -> anyhow::Result<()> {
        let Executor { client, works, events, .. } = &*self.executor;
        let shared = self.shared.get(key);
        self.executor.carry_out(&plan.works, pass).await.inspect_err(|error| {
            if let Some(shared) = shared.as_ref().filter(|_| !error.downcast_ref().is_some_and(passes)) {
                events.warn(shared.subject(), "DispatchEndpointSliceFailed", format!("{error:#}"));
            }
        })?;
        for work in &plan.released {
            let released =
                finalizers::release(client, &works.cache, &work.without_spec().metadata, &finalizer::COLLECTED).await;
            released.with_context(|| format!("cannot remove Karmada's finalizers from Work {}", work.key))?;
        }
        if let Some(updated) = plan.shared.take() {
            self.write_status(&self.shared, &updated.metadata, json!({"conditions": updated.status.conditions}))
                .await?;
        }
        if let Some(shared) = shared.filter(|it| plan.is_finalized && it.is_terminating()) {
            let released = finalizers::release(client, &self.shared, &shared.metadata, &[finalizer::SERVICE]).await;
            released.context("cannot remove the MultiClusterService's finalizer")?;
        }
        Ok(())
    }

    async fn import(&self, key: &Key, plan: &mut ServicePlan) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        // It comes first, since only slices that are still as Karmada wrote them show that a Service is Karmada's.
        if let Some(change) = &plan.derived {
            match self.write_derived(key, change).await {
                // That makes the import dirty, and the next plan has its status.
                Ok(()) => plan.import = None,
                Err(error) if passes(&error) => return Err(error).context("cannot write the derived Service"),
                Err(error) => {
                    plan.import = self.imports.get(key).and_then(|import| self.refused(&import, &error));
                    outcome = Err(error).context("cannot write the derived Service");
                }
            }
        }
        for change in &plan.slices {
            outcome =
                outcome.and(self.write_slice(key, change).await.context("cannot write an imported EndpointSlice"));
        }
        if let Some(updated) = plan.export.take() {
            self.write_status(&self.exports, &updated.metadata, json!(updated.status)).await?;
        }
        if let Some(updated) = plan.import.take() {
            self.write_import_status(updated).await?;
        }
        outcome
    }

    /// The import with a status that says so. `None` if it has that already.
    fn refused(&self, import: &ServiceImport, error: &Error) -> Option<ServiceImport> {
        let (mut updated, message) = (import.clone(), format!("the hub refuses the derived Service: {error}"));
        self.executor.events.warn(import.subject(), "SyncDerivedServiceFailed", &message);
        let failed = Condition::new(READY, false, "Failed", message).observed(import.metadata.generation);
        condition::set(&mut updated.status.conditions, failed, now()).then_some(updated)
    }

    async fn write_import_status(&self, updated: ServiceImport) -> anyhow::Result<()> {
        let has_clusters =
            self.imports.get(&updated.key()).is_some_and(|it| it.status.clusters == updated.status.clusters);
        if has_clusters && self.drops_conditions.load(Ordering::SeqCst) {
            return Ok(());
        }
        let status = json!({"clusters": updated.status.clusters, "conditions": updated.status.conditions});
        let stored = self.write_status(&self.imports, &updated.metadata, status).await?;
        self.drops_conditions.store(stored.status.conditions.is_empty(), Ordering::SeqCst);
        Ok(())
    }

    async fn write_slice(&self, service: &Key, change: &SliceChange) -> Result<(), Error> {
        let client = &self.executor.client;
        let stored: Box<RawValue> = match change {
            SliceChange::Create(slice) => client.create(&SLICES, &service.namespace, slice).await?,
            SliceChange::Update(key, patch) => client.patch(&SLICES.path(key), Patch::Merge, patch).await?,
            SliceChange::Delete(slice) => {
                return client.delete(&SLICES, &slice.key, Precondition::Uid(&slice.uid)).await;
            }
        };
        self.slices.put(&stored).map(drop)
    }

    async fn write_derived(&self, import: &Key, change: &DerivedChange) -> Result<(), Error> {
        let Executor { client, templates, .. } = &*self.executor;
        match change {
            DerivedChange::Create(derived) => {
                let stored: Box<RawValue> = client.create(&Resource::SERVICES, &import.namespace, derived).await?;
                let watched = templates.of_kind(&service(import).group_kind());
                watched.map_or(Ok(()), |watched| watched.cache.put(&stored).map(drop))
            }
            DerivedChange::Update(stored, patch) => templates.patch(client, stored, patch.clone()).await,
            DerivedChange::Delete(stored) => {
                client.delete(&Resource::SERVICES, &stored.key(), Precondition::Uid(&stored.facts.uid)).await
            }
        }
    }

    /// A merge patch leaves alone what other controllers report, such as a load balancer's address.
    async fn write_status<T: Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        metadata: &ObjectMeta,
        status: Value,
    ) -> anyhow::Result<Arc<T>> {
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status});
        let path = cache.resource().status_path(&Key::from(metadata));
        let stored = self.executor.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
        Ok(cache.put(&stored.with_context(|| format!("cannot write the {}'s status", cache.resource().kind))?)?)
    }
}

/// Whether another try is likely to end it, so that nobody need be told.
fn passes(error: &Error) -> bool {
    error.is_transient() || error.is_not_found()
}
