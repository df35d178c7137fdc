//! `navarch unregister`. The flags are karmadactl's.

use std::time::Duration;

use anyhow::Context;
use navarch_api::keys::namespace;
use navarch_membership::{UnjoinOptions, Unjoined, pull};

use crate::commands::join::{Target, classify};
use crate::output;

const EXAMPLES: &str = "Examples:
  navarch unregister edge-1 --cluster-kubeconfig edge-1.yaml
  navarch unregister edge-2 --wait 0s --force";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("kubeconfig", |flag| flag.visible_alias("karmada-config")))]
// The hub holds no credentials of such a cluster.
#[command(mut_arg("cluster_namespace", |flag| flag.hide(true)))]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The member's namespace for the agent and its Secret
    #[arg(long, short, value_name = "NAME", default_value = namespace::SYSTEM)]
    namespace: String,

    /// How long the agent has to take back what it delivered, such as 30s or 5m
    #[arg(long, visible_alias = "timeout")]
    #[arg(value_name = "DURATION", default_value = "60s", value_parser = crate::duration::parse)]
    wait: Duration,

    /// After that time, remove the cluster anyway, and abandon the objects in it
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { target, namespace, wait, force }: Args) -> anyhow::Result<()> {
    let options = UnjoinOptions { name: target.name.clone(), namespace, wait, force, dry_run: target.dry_run };
    let member = target.member().await?;
    let outcome = pull::unregister(&target.hub().await?, member.as_ref(), &options).await;
    let outcome = outcome.map_err(classify).with_context(|| format!("cannot unregister {}", target.name))?;
    if member.is_none() && outcome != Unjoined::NotAMember {
        output::note(
            "The agent stays in the cluster, with no rights. To delete it, run this with --cluster-kubeconfig.",
        );
    }
    target
        .report_departure(match outcome {
            Unjoined::Removed => ("Removed", "unregistered"),
            Unjoined::Forced => ("Abandoned", "unregistered; objects that its agent delivered may remain in it"),
            Unjoined::NotAMember => ("NotAMember", "is not a member"),
        })
        .await
}
