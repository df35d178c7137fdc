//! `navarch cluster backup`.

use std::path::PathBuf;

use anyhow::Context;
use navarch_hosted::backup::{self, Saved};
use serde_json::json;

use super::{Target, classify};
use crate::encryption::Encrypting;
use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  navarch cluster backup eu-1 -f eu-1.backup --recipients-file keys.txt")]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The file to write or replace. It holds the cluster's Secrets and private keys
    #[arg(short, long, visible_alias = "filename", value_name = "FILE")]
    file: PathBuf,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    encrypting: Encrypting,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let recipients = args.encrypting.recipients(&args.file)?;
    let (client, tenant) = args.target.read().await?;
    let (key, file) = (tenant.key(), args.file.display().to_string());
    let saved = backup::save(&client, &tenant, &args.file, &recipients).await.map_err(classify);
    let Saved { revision, keys } = saved.with_context(|| format!("cannot back up {key}"))?;
    match args.output.format {
        Some(format) => format.print(
            &json!({"namespace": key.namespace, "name": key.name, "file": file, "revision": revision, "keys": keys}),
        ),
        None => output::print(&format!("cluster {key} saved in {file}: {keys} keys at revision {revision}\n")),
    }
}
