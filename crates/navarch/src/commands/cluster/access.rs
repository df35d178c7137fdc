//! `navarch cluster kubeconfig` and `navarch cluster join-command`: the ways into a tenant, for people and for nodes.

use std::time::Duration;

use navarch_hosted::manage;
use serde_json::json;

use super::{Target, classify};
use crate::duration;
use crate::output::{self, Format, Output};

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
    args.output.print(&manage::kubeconfig(&client, &tenant).await?)
}

pub async fn join_command(args: JoinArgs) -> anyhow::Result<()> {
    let (client, tenant) = args.target.read().await?;
    let created = manage::join_token(&client, &tenant, args.ttl).await.map_err(classify)?;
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
