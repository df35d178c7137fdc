//! The ways into a tenant, for people and for nodes.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_controlplane::{Access, Naming};
use navarch_membership::pull::token::{self, Created, TokenOptions};
use navarch_runtime::{Client, Resource};
use serde_json::Value;
use serde_json::value::RawValue;

use super::waiter::unmet_condition;
use crate::access::{self, ADMIN_KEY, Admin, Route};
use crate::api::{State, TenantControlPlane};
use crate::inside::BOOTSTRAPPERS;
use crate::names::component;
use crate::sleep;
use crate::stored::{Files, Stored};

const WAKE_LIMIT: Duration = Duration::from_secs(120);

/// The admin's kubeconfig. It is rendered afresh, because whoever can edit the Secret could have added a program for
/// kubectl to run.
pub async fn kubeconfig(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<Value> {
    let access = public_access(&admin_secret(client, tenant).await?)?;
    let name = tenant.name();
    Ok(access.document(Naming { cluster: name, user: name, context: name }))
}

/// Creates a bootstrap token with which `kubeadm join` adds a node. A tenant that sleeps because it was idle wakes.
pub async fn join_token(client: &Client, tenant: &TenantControlPlane, ttl: Duration) -> anyhow::Result<Created> {
    let (key, state) = (tenant.key(), tenant.state());
    if !sleep::is_asleep(tenant)
        && matches!(state, State::Provisioning | State::NotReady | State::Sleeping | State::Migrating)
    {
        bail!("cluster {key} is {state:?}, so no node can join it now");
    }
    let secret = admin_secret(client, tenant).await?;
    let mut admin = Admin::read(&secret, tenant, Route::Endpoint)?;
    admin.access.server = public_access(&secret)?.server;
    let options = TokenOptions {
        ttl,
        uses: 0,
        usages: token::USAGES.map(String::from).into(),
        groups: vec![BOOTSTRAPPERS.into()],
        description: "made by navarch cluster join-command".into(),
    };
    let limit = if sleep::is_asleep(tenant) { WAKE_LIMIT } else { access::REQUEST_LIMIT };
    let created = token::create(&admin.client()?.with_timeout(limit), &options).await;
    created.with_context(|| format!("cannot create a token in {key} at {}", admin.access.server))
}

async fn admin_secret(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<Files> {
    let secret = client.get::<Box<RawValue>>(&Resource::SECRETS, &tenant.key_of(component::ADMIN)).await?;
    let Some(secret) = secret else {
        bail!("cluster {} has no kubeconfig yet: {}", tenant.key(), unmet_condition(tenant));
    };
    Ok(Stored::secret(secret.get())?.data)
}

fn public_access(secret: &Files) -> anyhow::Result<Access> {
    let access = secret.get(ADMIN_KEY).and_then(|kubeconfig| access::parse(kubeconfig));
    access.with_context(|| format!("the admin Secret has no kubeconfig under {ADMIN_KEY}"))
}
