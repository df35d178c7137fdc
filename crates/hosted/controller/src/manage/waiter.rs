//! Waits for a tenant, and says meanwhile what it is waiting for.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::condition;
use navarch_runtime::Client;
use navarch_runtime::wait::{self, Progress};

use super::Note;
use crate::api::{State, TENANTS, TenantControlPlane};
use crate::datastore::SETTLED;
use crate::membership::{JOIN, JOINED};
use crate::names::condition::{READY, RECONCILED};
use crate::sleep;

pub struct Waiter<'a> {
    pub client: &'a Client,
    /// Without one, nothing is waited for.
    pub timeout: Option<Duration>,
    pub note: Note,
}

impl Waiter<'_> {
    /// Until the tenant serves, or sleeps as it was asked to, and is on the hub if it is to be.
    pub async fn ready(&self, tenant: TenantControlPlane) -> anyhow::Result<TenantControlPlane> {
        let tenant = self.until(tenant, unready).await?;
        match condition::find(&tenant.status.conditions, JOINED) {
            Some(joined) if joined.reason == "NameTaken" => bail!("{} runs, but {}", tenant.key(), joined.message),
            None if self.timeout.is_some() && tenant.label(JOIN) == Some("true") => {
                (self.note)("warning: it has not joined a hub; check that its controller has one (--hub-kubeconfig)");
            }
            _ => {}
        }
        Ok(tenant)
    }

    /// Until `missing` finds nothing.
    pub(super) async fn until(
        &self,
        tenant: TenantControlPlane,
        missing: impl Fn(&TenantControlPlane) -> Option<String>,
    ) -> anyhow::Result<TenantControlPlane> {
        let key = tenant.key();
        self.follow(&tenant, |live| live.and_then(&missing))
            .await?
            .with_context(|| format!("cluster {key} was deleted meanwhile"))
    }

    pub async fn gone(&self, tenant: &TenantControlPlane) -> anyhow::Result<()> {
        let missing = |live: &TenantControlPlane| {
            if live.is_paused() { "it is paused, which holds up its deletion" } else { "its data is being deleted" }
                .into()
        };
        self.follow(tenant, |live| live.map(missing)).await.map(drop)
    }

    async fn follow(
        &self,
        tenant: &TenantControlPlane,
        missing: impl Fn(Option<&TenantControlPlane>) -> Option<String>,
    ) -> anyhow::Result<Option<TenantControlPlane>> {
        let Some(timeout) = self.timeout else { return Ok(Some(tenant.clone())) };
        let (key, said) = (tenant.key(), RefCell::new(String::new()));
        let look = || async {
            let live =
                self.client.get::<TenantControlPlane>(&TENANTS, &key).await?.filter(|live| live.uid() == tenant.uid());
            let Some(state) = missing(live.as_ref()) else { return Ok(Progress::Done(live)) };
            if said.replace(state.clone()) != state {
                (self.note)(&format!("waiting: {state}"));
            }
            Ok(Progress::Waiting(state))
        };
        wait::until(timeout, look).await.with_context(|| format!("stopped waiting for cluster {key}"))
    }
}

fn unready(tenant: &TenantControlPlane) -> Option<String> {
    let is_current = tenant.status.observed_generation >= tenant.metadata.generation;
    match tenant.state() {
        State::Sleeping if is_current && (tenant.spec.replicas() == 0 || sleep::is_asleep(tenant)) => None,
        State::Ready | State::WriteLimited if is_current => {
            let joined = condition::find(&tenant.status.conditions, JOINED)?;
            (!joined.is_true() && joined.reason != "NameTaken").then(|| joined.message.clone())
        }
        _ => Some(unmet_condition(tenant)),
    }
}

/// The message of the most telling of the conditions that do not hold.
pub fn unmet_condition(tenant: &TenantControlPlane) -> String {
    let conditions = [RECONCILED, SETTLED, READY].map(|type_| condition::find(&tenant.status.conditions, type_));
    let unmet = conditions.into_iter().flatten().find(|condition| !condition.is_true());
    unmet.map_or("the controller has not taken it up yet", |condition| &condition.message).to_owned()
}
