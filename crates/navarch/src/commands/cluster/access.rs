//! `navarch cluster kubeconfig` and `navarch cluster join-command`: the ways into a tenant, for people and for nodes.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_hosted::access::{self, ADMIN_KEY, Admin, Route};
use navarch_hosted::api::{State, TenantControlPlane};
use navarch_hosted::names::component;
use navarch_hosted::stored::{Files, Stored};
use navarch_membership::pull::token::{self, TokenOptions};
use navarch_runtime::{Client, Resource};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Target, classify};
use crate::duration;
use crate::output::{self, Format, Output};

/// The group that a tenant lets join as nodes.
const NODE_TOKENS: &str = "system:bootstrappers:kubeadm:default-node-token";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  (umask 077; navarch cluster kubeconfig eu-1 > eu-1.kubeconfig)")]
pub struct KubeconfigArgs {
    #[command(flatten)]
    target: Target,

    /// The format of the kubeconfig
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ssh worker-1 sudo $(navarch cluster join-command eu-1 --ttl 15m)")]
pub struct JoinArgs {
    #[command(flatten)]
    target: Target,

    /// How long nodes can join with the token; 0s is for ever
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration::parse)]
    ttl: Duration,

    #[command(flatten)]
    output: Output,
}

pub async fn kubeconfig(args: KubeconfigArgs) -> anyhow::Result<()> {
    let (client, tenant) = args.target.read().await?;
    // It is rendered afresh, because whoever can edit the Secret could have added a program for kubectl to run.
    let access = public_access(&admin_secret(&client, &tenant).await?)?;
    args.output.print(&serde_json::from_str::<Value>(&navarch_controlplane::kubeconfig([(tenant.name(), &access)]))?)
}

pub async fn join_command(args: JoinArgs) -> anyhow::Result<()> {
    let (client, tenant) = args.target.read().await?;
    let (key, state) = (tenant.key(), tenant.state());
    if matches!(state, State::Provisioning | State::NotReady | State::Sleeping | State::Migrating) {
        bail!("cluster {key} is {state:?}, so no node can join it now");
    }
    let secret = admin_secret(&client, &tenant).await?;
    let mut admin = Admin::read(&secret, &tenant, Route::Endpoint)?;
    admin.access.server = public_access(&secret)?.server;
    let options = TokenOptions {
        ttl: args.ttl,
        usages: token::USAGES.map(String::from).into(),
        groups: vec![NODE_TOKENS.into()],
        description: "made by navarch cluster join-command".into(),
    };
    let created = token::create(&admin.client()?, &options).await.map_err(classify);
    let created = created.with_context(|| format!("cannot create a token in {key} at {}", admin.access.server))?;
    let command = format!("kubeadm join {}", created.arguments);
    match args.output.format {
        Some(format) => format.print(&json!({
            "command": command,
            "arguments": Vec::from_iter(created.arguments.split(' ')),
            "token": created.listed.token,
            "expires": created.listed.expires,
        })),
        None => output::print(&format!("{command}\n")),
    }
}

async fn admin_secret(client: &Client, tenant: &TenantControlPlane) -> anyhow::Result<Files> {
    let secret = client.get::<Box<RawValue>>(&Resource::SECRETS, &tenant.key_of(component::ADMIN)).await?;
    let missing = || format!("cluster {} has no kubeconfig yet: {}", tenant.key(), super::waiting::obstacle(tenant));
    Ok(Stored::secret(secret.with_context(missing)?.get())?.data)
}

fn public_access(secret: &Files) -> anyhow::Result<navarch_controlplane::Access> {
    let access = secret.get(ADMIN_KEY).and_then(|kubeconfig| access::parse(kubeconfig));
    access.with_context(|| format!("the admin Secret has no kubeconfig under {ADMIN_KEY}"))
}
