//! `navarch deinit`: removes the hub that `init` installed.

use std::time::Instant;

use anyhow::bail;
use navarch_hub::pods::{self, Data, Names, Waiter};
use navarch_runtime::Client;
use serde_json::json;

use super::init::Target;
use super::join::classify;
use crate::confirm;
use crate::output::{self, Output};

const EXAMPLES: &str = "Examples:
  navarch deinit                       # a later `navarch init` finds the data again
  navarch deinit --purge-data --yes";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Also delete etcd's claims, the hub's keys and its settings
    #[arg(long, alias = "purge")]
    purge_data: bool,

    /// Do not ask before deleting data. Without a terminal, deleting data needs this
    #[arg(long, short, alias = "force", short_alias = 'f')]
    yes: bool,

    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (host, names) = (args.target.host.client().await?, args.target.names());
    let data = if args.purge_data { Data::Purge } else { Data::Keep };
    let doomed = pods::removable(&host, &names, data).await.map_err(classify)?;
    let namespace = &names.namespace;
    let deletes_data = args.purge_data || is_on_empty_dir(&host, &names).await?;
    if !args.dry_run && !doomed.is_empty() {
        if deletes_data {
            let cause = if args.purge_data { "" } else { ", since its etcd is on an emptyDir" };
            confirm::ask(&format!("Delete the hub in {namespace}, and all that it stores{cause}?"), args.yes)?;
        }
        remove(&host, &names, data, &args.target).await?;
    }
    if let Some(format) = args.output.format {
        return format.print(&json!({"deleted": doomed, "dataPurged": args.purge_data, "dryRun": args.dry_run}));
    }
    output::print(&match data {
        _ if doomed.is_empty() => format!("There is no hub to remove in namespace {namespace}.\n"),
        _ if args.dry_run => doomed.iter().map(|object| format!("{object} deleted (dry run)\n")).collect(),
        Data::Keep if deletes_data => format!("Removed the hub, with its emptyDir. Its keys stay in {namespace}.\n"),
        Data::Keep => format!("Removed the hub. Its data and keys stay in {namespace}; --purge-data deletes them.\n"),
        Data::Purge => format!("Removed the hub from {namespace}, with its claims and keys.\n"),
    })
}

async fn remove(host: &Client, names: &Names, data: Data, target: &Target) -> anyhow::Result<()> {
    let (mut shown, mut since) = (String::new(), Instant::now());
    while let Some(waiting) = pods::remove(host, names, data).await? {
        if waiting != shown {
            output::note(&format!("waiting for {waiting}"));
            (shown, since) = (waiting, Instant::now());
        } else if since.elapsed() >= target.timeout {
            bail!("gave up waiting for {waiting}; run this again once it has gone");
        }
        tokio::time::sleep(Waiter::PAUSE).await;
    }
    Ok(())
}

/// A description that cannot be read does not stand in the way of a removal.
async fn is_on_empty_dir(host: &Client, names: &Names) -> anyhow::Result<bool> {
    match pods::stored(host, names).await {
        Ok(hub) => Ok(hub.is_some_and(|hub| hub.loses_data_with_pods())),
        Err(error) if error.is::<navarch_runtime::Error>() => Err(error),
        Err(_unreadable) => Ok(false),
    }
}
