//! `navarch unjoin`.

use std::time::Duration;

use anyhow::Context;
use navarch_membership::{UnjoinOptions, Unjoined};

use crate::commands::join::{Target, classify};
use crate::output;

const EXAMPLES: &str = "Examples:
  navarch unjoin eu-1 --cluster-kubeconfig eu-1.yaml
  navarch unjoin eu-2 --timeout 10s --force";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// How long the hub has to take back what it delivered, such as 30s or 5m
    #[arg(long, visible_alias = "timeout")]
    #[arg(value_name = "DURATION", default_value = "60s", value_parser = crate::duration::parse)]
    wait: Duration,

    /// After that time, remove the cluster anyway, and abandon the objects in it
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { target, wait, force }: Args) -> anyhow::Result<()> {
    let (name, namespace) = (target.name.clone(), target.cluster_namespace.clone());
    let options = UnjoinOptions { name, namespace, wait, force, dry_run: target.dry_run };
    let member = target.member().await?;
    let unjoined = navarch_membership::unjoin(&target.hub().await?, member.as_ref(), &options).await;
    let unjoined = unjoined.map_err(classify).with_context(|| format!("cannot unjoin {}", target.name))?;
    if member.is_none() && unjoined != Unjoined::NotAMember {
        output::note("The hub's accounts stay in the cluster. To delete them, run this with --cluster-kubeconfig.");
    }
    target
        .report_departure(match unjoined {
            Unjoined::Removed => ("Removed", "unjoined"),
            Unjoined::Forced => ("Abandoned", "unjoined by force; objects that the hub delivered may remain in it"),
            Unjoined::NotAMember => ("NotAMember", "is not a member"),
        })
        .await
}
