//! `navarch cluster restore`.

use std::path::PathBuf;

use anyhow::Context;
use navarch_hosted::backup::{Backup, Pki};
use navarch_hosted::manage::{self, RestoreOptions, Summary};

use super::exposure::ExposureFlags;
use super::list::ready_clause;
use super::waiting::Waiting;
use super::{Target, classify};
use crate::confirm;
use crate::encryption::{self, Decrypting};
use crate::exit::bad_input;
use crate::output::{self, Output};

const EXAMPLES: &str = "Examples:
  navarch cluster restore eu-1 -f eu-1.backup --identity key.txt
  navarch cluster restore eu-1-copy -f eu-1.backup --identity key.txt --join

A cluster that exists loses all that was written to it since the backup. One that does not is created.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The backup
    #[arg(short, long, visible_alias = "filename", value_name = "FILE")]
    file: PathBuf,

    /// Also give a copy, or a cluster that exists, the backup's authorities and service-account key
    #[arg(long)]
    replace_pki: bool,

    /// The last revision that the cluster's nodes may have seen, if its etcd was lost [default: the backup's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    min_revision: Option<i64>,

    /// Do not ask before overwriting a cluster that exists. Without a terminal, that needs this
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    output: Output,

    /// The DataStore for its state [default: the one that the backup is from]
    #[arg(long, value_name = "NAME", help_heading = "For a cluster that does not exist")]
    datastore: Option<String>,

    /// Make a copy a member of the hub, beside the original
    #[arg(long, help_heading = "For a cluster that does not exist")]
    join: bool,

    #[command(flatten, next_help_heading = "For a cluster that does not exist")]
    exposure: ExposureFlags,

    #[command(flatten)]
    decrypting: Decrypting,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let backup = Backup::open(&args.file, &args.decrypting.identities()?).map_err(bad_input)?;
    if !backup.is_encrypted() {
        encryption::warn_unencrypted(&args.file);
    }
    let (client, key) = args.target.open().await?;
    output::note(&format!(
        "the backup is of {}, made {} at revision {}",
        backup.origin(),
        backup.created(),
        backup.revision()
    ));
    let existing = manage::find(&client, &key).await.with_context(|| format!("cannot restore {key}"))?;
    if existing.is_some() {
        confirm::ask(&format!("Replace all that cluster {key} stores with the backup?"), args.yes)?;
    }
    let options = RestoreOptions {
        pki: if args.replace_pki { Pki::Backups } else { Pki::Own },
        min_revision: args.min_revision,
        data_store: args.datastore,
        join: args.join,
        exposure: args.exposure.into(),
    };
    let begun = manage::begin_restore(&client, &key, existing, backup, options, output::note).await.map_err(classify);
    let restore = begun.with_context(|| format!("cannot restore {key}"))?;
    let summary = Summary::of(&manage::await_restore(&args.waiting.waiter(&client), &key, &restore).await?);
    match args.output.format {
        Some(format) => format.print(&summary),
        None if args.waiting.no_wait => output::print(&format!("cluster {key} is being restored\n")),
        None => {
            output::print(&format!("cluster {key} restored with {} keys{}\n", restore.keys, ready_clause(&summary)))
        }
    }
}
