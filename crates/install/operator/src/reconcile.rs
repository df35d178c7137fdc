//! One pass over one Karmada object. It never waits for a pod: it writes what is missing, reports, and comes back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_controlplane::trust;
use navarch_hub::pods;
use navarch_hub::registration::files;
use navarch_membership::InvalidRequest;
use navarch_pki::Validity;
use navarch_runtime::{Key, Next, Patch, Resource, Scope, finalizers};
use serde_json::json;
use serde_json::value::RawValue;

use crate::describe::{describe, version_of};
use crate::karmada::{FINALIZER, KARMADAS, KEEP_LABEL, Karmada, SecretRef, Status};
use crate::status::State;
use crate::{Operator, defaults};

/// For what no watch reports: the hub's own objects, and all that is in a remote host.
const RECHECK: Duration = Duration::from_secs(60);
const RECHECK_WHILE_WAITING: Duration = Duration::from_secs(5);

impl Operator {
    pub(crate) async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(karmada) = self.watches.karmadas.get(&key) else {
            self.expires(&key, None);
            return Ok(Next::Done);
        };
        let (mut karmada, mut status) = (karmada.clone(), karmada.status.clone());
        let outcome = if karmada.is_terminating() {
            self.remove(&karmada).await
        } else if karmada.spec.suspend {
            self.events.note(karmada.subject(), "Suspended", "nothing is changed or repaired");
            self.publish_expiry(&karmada).await;
            return Ok(Next::After(RECHECK));
        } else {
            karmada = self.complete(karmada).await?;
            let outcome = self.converge(&mut karmada, &mut status).await;
            self.publish_expiry(&karmada).await;
            outcome.map(Some)
        };
        let (state, next) = match outcome {
            Ok(None) => return Ok(Next::Done),
            Ok(Some(state @ State::Progressing(_))) => (state, Ok(Next::After(RECHECK_WHILE_WAITING))),
            Ok(Some(state)) => (state, Ok(Next::After(RECHECK))),
            // The cure may be a Secret, or the end of another object, which no watch reports.
            Err(error) if error.is::<InvalidRequest>() => {
                (State::Invalid(format!("{error:#}")), Ok(Next::After(RECHECK_WHILE_WAITING)))
            }
            Err(error) if error.downcast_ref().is_some_and(navarch_runtime::Error::is_conflict) => return Err(error),
            Err(error) => (State::Failed(format!("{error:#}")), Err(error)),
        };
        self.report(&karmada, status, &state).await?;
        next
    }

    /// Gives the object its finalizer, label and defaults, in one write.
    async fn complete(&self, karmada: Arc<Karmada>) -> anyhow::Result<Arc<Karmada>> {
        let (mut metadata, spec) = (karmada.metadata.clone(), defaults::missing(&karmada));
        finalizers::insert(&mut metadata, FINALIZER);
        metadata.labels.get_or_insert_default().entry(KEEP_LABEL.into()).or_insert_with(|| "false".into());
        if spec.is_none() && metadata == karmada.metadata {
            return Ok(karmada);
        }
        let patch = json!({
            "metadata": {
                "resourceVersion": metadata.resource_version,
                "finalizers": metadata.finalizers,
                "labels": metadata.labels,
            },
            "spec": spec.unwrap_or_else(|| json!({})),
        });
        let stored = self.client.patch::<Box<RawValue>>(&KARMADAS.path(&karmada.key()), Patch::Merge, &patch).await;
        Ok(self.watches.karmadas.put(&stored.context("cannot write the finalizer and the defaults")?)?)
    }

    async fn converge(&self, karmada: &mut Arc<Karmada>, status: &mut Status) -> anyhow::Result<State> {
        let hub = describe(karmada, &self.options.navarch)
            .map_err(|faults| InvalidRequest(Vec::from_iter(faults.iter().map(ToString::to_string)).join("; ")))?;
        hub.validate()?;
        if let Some(other) = self.name_conflict(karmada) {
            let problem = format!("Karmada {other} has the names {}-* already; rename this one", hub.names.id());
            return Err(InvalidRequest(problem).into());
        }
        let host = self.host(karmada).await?;

        status.secret_ref = SecretRef { namespace: hub.names.namespace.clone(), name: hub.names.admin_config() };
        status.api_server_service.name = hub.names.api_server();
        if !karmada.has_hub() {
            // Recorded first, so that a deletion knows whether there is anything to remove.
            *karmada = self.report(karmada, status.clone(), &State::Progressing("creating the hub".into())).await?;
            status.clone_from(&karmada.status);
        }
        let report = pods::converge(&host.client, &hub, &host.reach).await?;
        if karmada.is_remote() && !report.admin_kubeconfig.is_empty() {
            self.copy_kubeconfig(&hub.names, &report.admin_kubeconfig).await?;
        }
        let version = |image: Option<&str>| image.and_then(version_of).unwrap_or_default().to_owned();
        status.kubernetes_version =
            report.kubernetes_version.unwrap_or_else(|| version(hub.api_server.image.as_deref()));
        status.karmada_version = if hub.navarch_image() == self.options.navarch.image {
            concat!("v", env!("CARGO_PKG_VERSION")).to_owned()
        } else {
            version(Some(hub.navarch_image()))
        };
        Ok(report.waiting.map_or(State::Completed, |waiting| State::Progressing(waiting.to_string())))
    }

    /// The object that has a better right to this one's names: `a` and `a-karmada` would share theirs.
    pub(crate) fn name_conflict(&self, karmada: &Karmada) -> Option<Key> {
        let rank = |it: &Karmada| (!it.has_hub(), it.metadata.creation_timestamp.clone(), it.key());
        let neighbours = self.watches.karmadas.in_namespace(&karmada.key().namespace);
        neighbours.iter().find(|it| it.names() == karmada.names() && rank(it) < rank(karmada)).map(|it| it.key())
    }

    /// Also for a hub that is suspended or described wrongly, since its certificates age all the same.
    async fn publish_expiry(&self, karmada: &Karmada) {
        let names = karmada.names();
        let scope = Scope::namespace(&names.namespace).labels(format!("{}={}", pods::HUB_LABEL, names.id()));
        let secrets = async { anyhow::Ok(self.host(karmada).await?.client.list(&Resource::SECRETS, &scope).await?) };
        // With the host out of reach, the last known time stands.
        if let Ok(secrets) = secrets.await {
            let is_watched = |name: &str| name.ends_with(".crt") && !trust::is_of_rotation(name);
            let certificates = secrets.iter().flat_map(files).filter(|(name, _)| is_watched(name));
            let ends = certificates.filter_map(|(_, pem)| Some(Validity::of(&pem).ok()?.end));
            self.expires(&karmada.key(), ends.min());
        }
    }

    pub(crate) fn expires(&self, karmada: &Key, first: Option<Timestamp>) {
        self.health.expires(&format!("hub/{karmada}"), first);
    }
}
