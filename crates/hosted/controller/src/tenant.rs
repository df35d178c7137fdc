//! The reconcile of one TenantControlPlane.
//!
//! Each object is written as early as its inputs allow, so one that waits holds up only those that need it. The status
//! is written once, at the end, whether or not the pass got that far.

mod arguments;
mod authority;
mod containers;
mod credentials;
mod deletion;
mod deployment;
mod diversion;
mod kubeadm;
mod routes;
mod service;
mod site;
mod sleeping;
mod state;
mod trust;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::condition;
use navarch_runtime::{Key, Next, aside, finalizers};
use serde_json::json;
use serde_json::value::RawValue;

pub use self::arguments::{Precedence, merge};
pub use self::deployment::sample as sample_deployment;
use self::deployment::{Inputs, Rollout};
pub use self::kubeadm::cluster_configuration;
pub use self::site::{Resolver, Site, split_hostname};
use self::state::Outcome;
pub use self::state::{blocked, now};
use self::trust::Trust;
pub use self::trust::signer;
use crate::api::{State, TENANTS, TenantControlPlane, TenantStatus};
use crate::datastore::{self, Backend};
use crate::host::Host;
use crate::inside::{self, Cluster};
use crate::names::condition::{ASLEEP, READY};
use crate::names::finalizer;
use crate::renewal::Requeue;
use crate::sleep;
use crate::stored::Stored;
use crate::version::Version;
use crate::wait::Wait;

const STORAGE_RECHECK: Duration = Duration::from_secs(5);

pub async fn reconcile(host: Arc<Host>, key: Key) -> anyhow::Result<Next> {
    let Some(tenant) = host.tenants.get(&key) else { return deletion::forget(&host, &key).await };
    let is_idle = if deletion::is_namespace_leaving(&host, &key) {
        // A namespace that is being deleted takes no new objects, and no pause may hold it up.
        !tenant.is_terminating()
    } else {
        tenant.is_paused()
    };
    if is_idle {
        host.tenant_clients.close(&key);
        host.sleepers.forget(&key);
        return Ok(Next::Done);
    }
    if tenant.is_terminating() {
        return Box::pin(deletion::finish(&host, &tenant)).await;
    }
    // Finalizer first: a crash after the first write to the DataStore would otherwise leak the tenant's share.
    if !finalizers::has(&tenant.metadata, finalizer::TENANT) {
        finalizers::hold(&host.client, &host.tenants, &tenant.metadata, finalizer::TENANT, None).await?;
        return Ok(Next::After(Duration::ZERO));
    }

    let (requeue, mut status) = (Requeue::default(), tenant.status.clone());
    let pass = Pass { host: &host, tenant: &tenant, requeue: &requeue };
    let outcome = Box::pin(pass.run(&mut status)).await;
    // Losing a race with another writer says nothing about the tenant, and the next pass follows at once.
    if !outcome.is_conflict() {
        state::report(&tenant, &outcome, &mut status);
    }
    save(&host, &tenant, &status).await?;
    for error in outcome.errors() {
        if let Some(delay) = error.downcast::<Wait>()?.retry {
            requeue.after(delay);
        }
    }
    Ok(requeue.next())
}

/// What every step of one reconcile works with.
#[derive(Clone, Copy)]
struct Pass<'a> {
    host: &'a Host,
    tenant: &'a TenantControlPlane,
    requeue: &'a Requeue,
}

/// What a tenant has once all that needs no DataStore is written.
struct Prepared {
    site: Site,
    trust: Trust,
    secrets: credentials::Secrets,
}

impl Pass<'_> {
    async fn run(self, status: &mut TenantStatus) -> Outcome {
        let mut outcome = Outcome { is_migrating: self.tenant.state() == State::Migrating, ..Outcome::default() };
        let prepared = match self.prepare(status).await {
            Ok(prepared) => {
                outcome.error = self.deploy(&prepared, status, &mut outcome.is_migrating).await.err();
                Some(prepared)
            }
            Err(error) => {
                outcome.error = Some(error);
                None
            }
        };
        let is_deployed = outcome.error.is_none();
        outcome.record(self.timed("routes", routes::ensure(self, status)).await);

        outcome.rollout = deployment::observe(self, status);
        outcome.is_diverted = condition::is_true(&status.conditions, ASLEEP);
        if sleep::concerns(self.tenant) && !outcome.is_diverted {
            match Box::pin(diversion::end(self, prepared.as_ref(), outcome.rollout.as_ref(), status)).await {
                Ok(goes_on) => outcome.is_diverted = goes_on,
                Err(error) => outcome.record(Err(error)),
            }
        }
        let serving = outcome.rollout.as_ref().filter(|rollout| rollout.is_serving() && !outcome.is_diverted);
        match (serving, &prepared) {
            (Some(rollout), Some(prepared)) => {
                let entered = aside(Box::pin(self.enter(prepared, rollout, status)));
                outcome.inside = Some(self.timed("inside", entered).await);
            }
            // A pass that cannot look inside has learnt nothing against the last one's verdict.
            (Some(_), None) if condition::is_true(&status.conditions, READY) => outcome.inside = Some(Ok(())),
            (Some(_), None) => {}
            (None, _) => self.host.tenant_clients.close(&self.tenant.key()),
        }

        if let Some(Prepared { trust, secrets, .. }) = &prepared {
            outcome.is_rotating = trust.is_introducing();
            let is_settled = outcome.has_never_run(self.tenant) || (is_deployed && outcome.is_settled());
            outcome.record(Box::pin(authority::advance(self, trust, &secrets.authority, is_settled, status)).await);
        }
        if let Some(prepared) = prepared.as_ref().filter(|_| sleep::concerns(self.tenant)) {
            self.timed("sleep", sleeping::consider(self, prepared, &outcome, status)).await;
        }
        outcome
    }

    async fn prepare(self, status: &mut TenantStatus) -> anyhow::Result<Prepared> {
        let service = self.timed("service", service::ensure(self, status)).await?;
        let site = Site::find(self, &service).await;
        if let Ok(site) = &site {
            status.control_plane_endpoint = site.endpoint();
            self.timed("kubeadmconfig", kubeadm::ensure(self, site, status)).await?;
        }
        let written = self.timed("certificates", credentials::ensure(self, site.as_ref().ok(), status)).await?;
        let site = site?;
        let (trust, secrets) = written.context("a tenant with an address has every certificate")?;
        Ok(Prepared { site, trust, secrets })
    }

    async fn deploy(
        self,
        prepared: &Prepared,
        status: &mut TenantStatus,
        is_migrating: &mut bool,
    ) -> anyhow::Result<()> {
        let is_asleep = Box::pin(sleeping::keep(self, prepared, status)).await?;
        let backend = self.timed("datastore", self.storage(status)).await?;
        *is_migrating = backend.migrating;
        let Prepared { site, trust, secrets } = prepared;
        let live = self.host.owned.deployments.get(&self.tenant.key());
        let tag = deployment::image_tag(self.tenant, &live.map(|cached| cached.json()).unwrap_or_default());
        let inputs = Inputs {
            tenant: self.tenant,
            version: self.next_version(&backend)?,
            tag,
            advertise: site.advertise,
            trust_file: trust.file(),
            backend: &backend,
            revision: secrets.revision(&status.storage),
            is_asleep,
        };
        self.timed("deployment", deployment::ensure(self, &inputs)).await?;
        if self.tenant.spec.addons.konnectivity.is_none() {
            credentials::discard_konnectivity(self, status).await?;
        }
        Ok(())
    }

    async fn storage(self, status: &mut TenantStatus) -> anyhow::Result<Backend> {
        let backend = self.host.storage.ensure(self.tenant, self.store_name(), &mut status.storage).await?;
        let backend = backend.map_err(|wait| Wait::new(wait.reason, wait.message).retry(STORAGE_RECHECK))?;
        match backend.condition.clone() {
            Some(moving) => drop(condition::set(&mut status.conditions, moving, state::now())),
            None => status.conditions.retain(|it| it.type_ != datastore::SETTLED),
        }
        if let Some(delay) = backend.again {
            self.requeue.after(delay);
        }
        Ok(backend)
    }

    fn store_name(&self) -> &str {
        let names = [&self.tenant.spec.data_store, &self.tenant.status.storage.data_store_name];
        names.into_iter().find(|name| !name.is_empty()).unwrap_or(&self.host.options.default_store)
    }

    /// Admission checks this too, but may have been bypassed. A Deployment that is held at zero runs no version.
    fn next_version(self, backend: &Backend) -> anyhow::Result<Version> {
        let installed = if backend.hold { "" } else { &self.tenant.status.kubernetes_resources.version.version };
        let version = self.tenant.spec.kubernetes.version.parse::<Version>().and_then(|next| next.follows(installed));
        Ok(version.map_err(|refusal| Wait::new("VersionRefused", refusal.to_string()))?)
    }

    async fn enter(self, prepared: &Prepared, rollout: &Rollout, status: &mut TenantStatus) -> anyhow::Result<()> {
        // Nodes and add-ons must never be told of a version that some API server does not run yet.
        let installed = &self.tenant.status.kubernetes_resources.version.version;
        let version = if rollout.is_complete || installed.is_empty() { &rollout.version } else { installed };
        let cluster = Cluster {
            tenant: self.tenant,
            site: &prepared.site,
            version,
            minor: version.parse::<Version>()?.minor,
            authorities: prepared.trust.bundle(),
            etcd_urls: self.host.storage.endpoints(self.store_name()),
        };
        inside::ensure(self.host, &cluster, &prepared.secrets.admin, status).await
    }

    async fn secret(self, component: &str) -> anyhow::Result<Option<Stored>> {
        self.host.owned.secret(self.tenant, component).await
    }

    /// Also keeps the step's future off the stack, which the steps together would overflow.
    fn timed<T>(self, step: &'static str, work: impl Future<Output = T> + Send) -> impl Future<Output = T> {
        let work = Box::pin(work);
        async move {
            let started = std::time::Instant::now();
            let result = work.await;
            self.host.metrics.handled(step, started.elapsed());
            result
        }
    }
}

/// Writes the status if it has changed, and records an Event for each change that a person should know of.
async fn save(host: &Host, tenant: &TenantControlPlane, status: &TenantStatus) -> anyhow::Result<()> {
    if *status == tenant.status {
        return Ok(());
    }
    let metadata = json!({"name": tenant.name(), "resourceVersion": tenant.metadata.resource_version});
    let body =
        json!({"apiVersion": TENANTS.api_version(), "kind": TENANTS.kind, "metadata": metadata, "status": status});
    let stored: Box<RawValue> = host.client.replace(&TENANTS.status_path(&tenant.key()), &body).await?;
    host.tenants.put(&stored)?;
    state::announce(&host.events, tenant, status);
    Ok(())
}
