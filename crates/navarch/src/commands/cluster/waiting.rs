//! Waits for a tenant, and says meanwhile what it is waiting for.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::condition;
use navarch_hosted::api::{State, TENANTS, TenantControlPlane};
use navarch_hosted::datastore::SETTLED;
use navarch_hosted::membership::{JOIN, JOINED};
use navarch_hosted::names::condition::{READY, RECONCILED};
use navarch_runtime::Client;
use navarch_runtime::wait::{self, Progress};

use crate::{duration, output};

#[derive(clap::Args)]
pub struct Waiting {
    /// Return as soon as the request is stored
    #[arg(long)]
    pub no_wait: bool,

    /// How long to wait. The controller carries on afterwards
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
}

impl Waiting {
    /// Until the tenant serves, or sleeps as it was asked to, and is on the hub if it is to be.
    pub async fn ready(&self, client: &Client, tenant: TenantControlPlane) -> anyhow::Result<TenantControlPlane> {
        let tenant = self.until(client, tenant, unready).await?;
        match condition::find(&tenant.status.conditions, JOINED) {
            Some(joined) if joined.reason == "NameTaken" => bail!("{} runs, but {}", tenant.key(), joined.message),
            None if !self.no_wait && tenant.label(JOIN) == Some("true") => {
                output::note("warning: it has not joined a hub; check that its controller has one (--hub-kubeconfig)");
            }
            _ => {}
        }
        Ok(tenant)
    }

    /// Until `missing` finds nothing.
    pub async fn until(
        &self,
        client: &Client,
        tenant: TenantControlPlane,
        missing: impl Fn(&TenantControlPlane) -> Option<String>,
    ) -> anyhow::Result<TenantControlPlane> {
        let key = tenant.key();
        self.follow(client, &tenant, |live| live.and_then(&missing))
            .await?
            .with_context(|| format!("cluster {key} was deleted meanwhile"))
    }

    pub async fn gone(&self, client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<()> {
        let missing = |live: &TenantControlPlane| {
            if live.is_paused() { "it is paused, which holds up its deletion" } else { "its data is being deleted" }
                .into()
        };
        self.follow(client, tenant, |live| live.map(missing)).await.map(drop)
    }

    async fn follow(
        &self,
        client: &Client,
        tenant: &TenantControlPlane,
        missing: impl Fn(Option<&TenantControlPlane>) -> Option<String>,
    ) -> anyhow::Result<Option<TenantControlPlane>> {
        if self.no_wait {
            return Ok(Some(tenant.clone()));
        }
        let (key, said) = (tenant.key(), RefCell::new(String::new()));
        let look = || async {
            let live =
                client.get::<TenantControlPlane>(&TENANTS, &key).await?.filter(|live| live.uid() == tenant.uid());
            let Some(state) = missing(live.as_ref()) else { return Ok(Progress::Done(live)) };
            if said.replace(state.clone()) != state {
                output::note(&format!("waiting: {state}"));
            }
            Ok(Progress::Waiting(state))
        };
        wait::until(self.timeout, look).await.with_context(|| format!("stopped waiting for cluster {key}"))
    }
}

fn unready(tenant: &TenantControlPlane) -> Option<String> {
    let is_current = tenant.status.observed_generation >= tenant.metadata.generation;
    match tenant.state() {
        State::Sleeping if is_current && tenant.spec.replicas() == 0 => None,
        State::Ready | State::WriteLimited if is_current => {
            let joined = condition::find(&tenant.status.conditions, JOINED)?;
            (!joined.is_true() && joined.reason != "NameTaken").then(|| joined.message.clone())
        }
        _ => Some(obstacle(tenant)),
    }
}

/// The most telling of the conditions that do not hold.
pub fn obstacle(tenant: &TenantControlPlane) -> String {
    let conditions = [RECONCILED, SETTLED, READY].map(|type_| condition::find(&tenant.status.conditions, type_));
    let unmet = conditions.into_iter().flatten().find(|condition| !condition.is_true());
    unmet.map_or("the controller has not taken it up yet", |condition| &condition.message).to_owned()
}
