//! `navarch unjoin`.

use std::time::Duration;

use anyhow::Context;
use navarch_join::{UnjoinOptions, Unjoined};

use crate::commands::join::{Target, classify};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// How long the hub has to take back what it delivered, such as 30s or 5m
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = crate::duration::parse)]
    wait: Duration,

    /// After that time, remove the cluster anyway, and abandon the objects in it
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { target, wait, force }: Args) -> anyhow::Result<()> {
    let (name, namespace) = (target.name.clone(), target.cluster_namespace.clone());
    let options = UnjoinOptions { name, namespace, wait, force, dry_run: target.dry_run };
    let member = target.member().await?;
    let unjoined = navarch_join::unjoin(&target.hub().await?, member.as_ref(), &options).await;
    let unjoined = unjoined.map_err(classify).with_context(|| format!("cannot unjoin {}", target.name))?;
    if member.is_none() && unjoined != Unjoined::NotAMember {
        output::note("The hub's accounts stay in the cluster. To delete them, run this with --cluster-kubeconfig.");
    }
    target.report(match unjoined {
        Unjoined::Removed => "unjoined",
        Unjoined::Forced => "unjoined by force; objects that the hub delivered may remain in it",
        Unjoined::NotAMember => "is not a member",
    })
}
