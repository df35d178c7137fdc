//! `navarch operator install` and `uninstall`.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_operator::Installation;
use navarch_runtime::Ensured;
use serde_json::json;

use crate::commands::join::classify;
use crate::connection::Connection;
use crate::duration;
use crate::output::{self, Format, Output};

#[derive(clap::Args)]
pub struct InstallArgs {
    /// navarch's image, for the operator and its hubs
    #[arg(long, value_name = "IMAGE", value_parser = super::image)]
    image: String,

    /// A Secret for pulling that image. It must be in the operator's namespace and in each hub's (repeatable)
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,

    /// Where the operator runs. It serves every namespace
    #[arg(long, short, value_name = "NAME", default_value = "navarch-system", value_parser = super::namespace)]
    namespace: String,

    /// How many pods to run, of which one leads
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(..=100))]
    replicas: u32,

    /// Wait this long for the pods to be ready, such as 2m [default: do not wait]
    #[arg(long, visible_alias = "timeout")]
    #[arg(value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,

    /// Print the manifests, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: Connection,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    /// Remove it although there are Karmada objects. Their hubs go on running, but are no longer repaired or removed
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    cluster: Connection,

    #[command(flatten)]
    output: Output,
}

pub async fn install(args: InstallArgs) -> anyhow::Result<()> {
    let InstallArgs { namespace, image, replicas, image_pull_secret: pull_secrets, .. } = args;
    let installation = Installation { namespace, image, replicas, pull_secrets };
    if args.dry_run {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": installation.objects()});
        return args.output.format.unwrap_or(Format::Yaml).print(&list);
    }
    let client = args.cluster.client().await?;
    let result = match installation.apply(&client).await.map_err(classify).context("cannot install the operator")? {
        Ensured::Created => "installed",
        Ensured::Updated => "updated",
        Ensured::Unchanged => "unchanged",
    };
    if let Some(limit) = args.wait {
        output::note("Waiting for the operator's pods");
        installation.await_ready(&client, limit).await.context("the operator is installed, but not ready")?;
    }
    let namespace = installation.namespace;
    match args.output.format {
        Some(format) => format.print(&json!({"namespace": namespace, "result": result})),
        None => output::print(&format!("The operator in namespace {namespace} is {result}.\n")),
    }
}

pub async fn uninstall(args: UninstallArgs) -> anyhow::Result<()> {
    let client = args.cluster.client().await?;
    let karmadas = Vec::from_iter(navarch_operator::karmadas(&client).await?.iter().map(ToString::to_string));
    if !karmadas.is_empty() && !args.force {
        bail!("the operator still looks after {}; delete these Karmada objects, or pass --force", karmadas.join(", "));
    }
    let namespace = navarch_operator::uninstall(&client).await.context("cannot uninstall the operator")?;
    let result = if namespace.is_some() { "uninstalled" } else { "absent" };
    match args.output.format {
        Some(format) => format.print(&json!({"namespace": namespace, "result": result})),
        None => output::print(&format!("The operator is {result}.\n")),
    }
}
