//! `navarch backup`: saves a hub in pods in one file.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use navarch_hub::pods::backup::{self, Saved};
use serde_json::json;

use super::init::AnyHub;
use super::join::classify;
use crate::encryption::Encrypting;
use crate::output::{self, Output};

const EXAMPLES: &str = "The kubeconfig is the host's. The hub keeps running.

Examples:
  navarch backup -f hub.backup --recipients-file keys.txt
  navarch backup -f hub.backup --passphrase";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    hub: AnyHub,

    /// The file to write or replace. It holds every key to the hub and its members
    #[arg(short, long, visible_alias = "filename", value_name = "FILE")]
    file: PathBuf,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    encrypting: Encrypting,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let recipients = args.encrypting.recipients(&args.file)?;
    let (waiter, names) = (args.hub.target.waiter("navarch backup").await?, args.hub.names());
    let (namespace, file) = (&names.namespace, args.file.display().to_string());
    let saving = backup::save(&waiter.host, &names, &waiter.reach, &args.file, &recipients);
    let saved = tokio::time::timeout(waiter.limit, saving).await;
    let saved = saved.unwrap_or_else(|_| Err(anyhow!("gave up after {} s; raise --timeout", waiter.limit.as_secs())));
    let Saved { revision, keys } =
        saved.map_err(classify).with_context(|| format!("cannot back up the hub in namespace {namespace}"))?;
    match args.output.format {
        Some(format) => {
            format.print(&json!({"namespace": namespace, "file": file, "revision": revision, "keys": keys}))
        }
        None => output::print(&format!(
            "The hub in namespace {namespace} is saved in {file}: {keys} keys at revision {revision}.\n"
        )),
    }
}
