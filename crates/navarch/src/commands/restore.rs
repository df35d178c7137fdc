//! `navarch restore`: brings a hub in pods back from a backup.

use std::path::PathBuf;

use anyhow::Context;
use navarch_hub::pods;
use navarch_hub::pods::backup::{Backup, ExistingData};

use super::init::{self, AnyHub, Changes, kubeconfig_file};
use super::join::classify;
use crate::confirm;
use crate::encryption::{self, Decrypting};
use crate::exit::bad_input;
use crate::output::{self, Format};

const EXAMPLES: &str =
    "The kubeconfig is the host's. A setting that is left out stays as the namespace has it, or else as the backup has.

Examples:
  navarch restore -f hub.backup --identity key.txt --output hub.kubeconfig
  navarch restore -f hub.backup --identity key.txt --etcd-replicas 3
  navarch restore -f hub.backup --passphrase --overwrite";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    hub: AnyHub,

    /// The backup
    #[arg(short, long, visible_alias = "filename", value_name = "FILE")]
    file: PathBuf,

    /// Replace the data of this same hub, or what its etcd still holds, with the backup's
    #[arg(long)]
    overwrite: bool,

    /// Bring back only the keys and settings, for data that is still there
    #[arg(long, conflicts_with = "overwrite")]
    keep_data: bool,

    /// Do not ask before overwriting. Without a terminal, --overwrite needs this
    #[arg(long, short)]
    yes: bool,

    /// Where to write the hub's admin kubeconfig
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print data in this format instead of text
    #[arg(short = 'o', value_name = "FORMAT")]
    format: Option<Format>,

    #[command(flatten)]
    changes: Changes,

    #[command(flatten)]
    decrypting: Decrypting,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let backup = Backup::open(&args.file, &args.decrypting.identities()?).map_err(bad_input)?;
    if !backup.is_encrypted() {
        encryption::warn_unencrypted(&args.file);
    }
    let (origin, created, revision) = (&backup.origin().namespace, backup.created(), backup.revision());
    output::note(&format!("the backup is of the hub in namespace {origin}, made {created} at revision {revision}"));
    if let Some(file) = &args.output {
        kubeconfig_file::check(file).map_err(bad_input)?;
    }
    let (waiter, names) = (args.hub.target.waiter("navarch restore").await?, args.hub.names());
    let start = pods::stored(&waiter.host, &names).await?.unwrap_or_else(|| backup.hub(&names));
    let mut hub = args.changes.apply(start.clone(), Some(&start))?;
    init::forget_lost_owner(&waiter.host, &mut hub).await?;

    let existing = if args.overwrite {
        confirm::ask(&format!("Replace all that the hub in {} stores with the backup?", names.namespace), args.yes)?;
        ExistingData::Overwrite
    } else if args.keep_data {
        ExistingData::Keep
    } else {
        ExistingData::Refuse
    };
    let url = backup.url();
    let report = backup.restore(&waiter, &hub, existing).await.map_err(classify).context("cannot restore the hub")?;
    if report.url != url {
        output::note(&format!(
            "warning: the hub was at {url}, so kubeconfigs need its new address, and pull members \
             `navarch register --replace-agent`"
        ));
    }
    if let Some(file) = &args.output {
        kubeconfig_file::write(file, &report.admin_kubeconfig)?;
    }
    init::print_result(args.format, args.output.as_deref(), &hub, &report)
}
