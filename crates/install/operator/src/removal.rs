//! Deleting a Karmada object removes its hub, in order, and then lets the object go.
//!
//! Data that outlives the pods is deleted only on request. Its keys stay with it, since it cannot be read without them.

use anyhow::Context;
use navarch_controlplane::pods::WORKLOAD_LABEL;
use navarch_hub::pods::{self, CLAIMS, Data, Hub, Storage};
use navarch_runtime::{Scope, finalizers};
use serde_json::Value;

use crate::Operator;
use crate::host::Host;
use crate::karmada::{FINALIZER, KEEP_LABEL, Karmada, PURGE_ANNOTATION};
use crate::status::State;

impl Operator {
    /// `None` once the object is let go.
    pub(crate) async fn remove(&self, karmada: &Karmada) -> anyhow::Result<Option<State>> {
        let cascades = karmada.label(KEEP_LABEL).is_none_or(|value| value == "false");
        let is_ours = finalizers::has(&karmada.metadata, FINALIZER) && karmada.has_hub();
        if cascades && is_ours && self.name_conflict(karmada).is_none() {
            let hint = || format!("cannot remove the hub (the label {KEEP_LABEL}=true abandons it)");
            if let Some(awaited) = self.remove_hub(karmada).await.with_context(hint)? {
                return Ok(Some(State::Progressing(format!("removing the hub: {awaited}"))));
            }
        }
        finalizers::release(&self.client, &self.watches.karmadas, &karmada.metadata, &[FINALIZER]).await?;
        Ok(None)
    }

    /// What is still awaited.
    async fn remove_hub(&self, karmada: &Karmada) -> anyhow::Result<Option<String>> {
        let (host, names) = (self.host(karmada).await?, karmada.names());
        if let Some(awaited) = pods::remove(&host.client, &names, Data::Keep).await? {
            return Ok(Some(awaited));
        }
        self.delete_kubeconfig(&names).await?;
        // Judged by what the hub last ran with, since the object may have been changed after that.
        match pods::stored(&host.client, &names).await? {
            _ if karmada.annotation(PURGE_ANNOTATION) == Some("true") => {}
            Some(hub) if has_data(&host, &hub).await? => {
                let kept = "etcd's data stays, with its keys, and a new Karmada object of this name takes it up again";
                self.events.note(karmada.subject(), "DataKept", kept);
                return Ok(None);
            }
            Some(_) => {}
            None => return Ok(None),
        }
        pods::remove(&host.client, &names, Data::Purge).await
    }
}

async fn has_data(host: &Host, hub: &Hub) -> anyhow::Result<bool> {
    let scope = Scope::namespace(&hub.names.namespace).labels(format!("{WORKLOAD_LABEL}={}", hub.names.etcd()));
    let claims = host.client.list::<Value>(&CLAIMS, &scope).await.context("cannot list etcd's claims")?;
    let is_bound = claims.iter().any(|claim| claim["spec"]["volumeName"].is_string());
    Ok(is_bound || hub.external_etcd.is_some() || matches!(hub.storage, Storage::HostPath(_)))
}
