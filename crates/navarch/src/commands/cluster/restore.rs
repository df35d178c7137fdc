//! `navarch cluster restore`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use navarch_hosted::api::{TENANTS, TenantControlPlane};
use navarch_hosted::backup::{Backup, Pki, Restore, is_restored};
use navarch_hosted::datastore::RESTORE;
use navarch_hosted::membership::JOIN;
use navarch_runtime::{Client, Key, Patch};
use serde_json::json;

use super::exposure::Exposure;
use super::list::Summary;
use super::waiting::{Waiting, obstacle};
use super::{Target, classify, find};
use crate::exit::bad_input;
use crate::output::{self, Output};

const EXAMPLES: &str = "Examples:
  navarch cluster restore eu-1 -f eu-1.backup
  navarch cluster restore eu-1-copy -f eu-1.backup --join

A cluster that exists loses all that was written to it since the backup. One that does not is created.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The backup
    #[arg(short, long, visible_alias = "filename", value_name = "FILE")]
    file: PathBuf,

    /// Also give a cluster that exists the backup's authorities and service-account key
    #[arg(long)]
    replace_pki: bool,

    /// The last revision that the cluster's nodes may have seen, if its etcd was lost [default: the backup's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    min_revision: Option<i64>,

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
    exposure: Exposure,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let backup = Backup::open(&args.file).map_err(bad_input)?;
    let (client, key) = args.target.open().await?;
    output::note(&format!(
        "the backup is of {}, made {} at revision {}",
        backup.origin(),
        backup.created(),
        backup.revision()
    ));
    let begun = begin(&args, &client, &key, backup).await.map_err(classify);
    let restore = begun.with_context(|| format!("cannot restore {key}"))?;

    let mut tenant: TenantControlPlane = client.read(&TENANTS.path(&key)).await?;
    tenant = args.waiting.until(&client, tenant, |live| (!is_restored(live, &restore)).then(|| obstacle(live))).await?;
    if is_restored(&tenant, &restore) && tenant.annotation(RESTORE) == Some(&restore.id) {
        let patch = json!({"metadata": {"annotations": {RESTORE: null}}});
        tenant = client.patch(&TENANTS.path(&key), Patch::Merge, &patch).await?;
    }
    let summary = Summary::of(&args.waiting.ready(&client, tenant).await?);
    match args.output.format {
        Some(format) => format.print(&summary),
        None if args.waiting.no_wait => output::print(&format!("cluster {key} is being restored\n")),
        None => output::print(&format!("cluster {key} restored with {} keys{}\n", restore.keys, summary.outlook())),
    }
}

async fn begin(args: &Args, client: &Client, key: &Key, backup: Backup) -> anyhow::Result<Restore> {
    let floor = args.min_revision.unwrap_or_default();
    if let Some(tenant) = find(client, key).await? {
        if args.datastore.is_some() || args.join || args.exposure.is_given() {
            return Err(bad_input(anyhow!(
                "it exists, so it keeps its DataStore, labels and endpoint; leave those flags out"
            )));
        }
        return backup.replace(client, &tenant, if args.replace_pki { Pki::Replace } else { Pki::Keep }, floor).await;
    }
    let mut tenant = backup.tenant(key);
    if let Some(store) = &args.datastore {
        tenant.spec.data_store = store.clone();
    }
    if args.join {
        tenant.metadata.labels.get_or_insert_default().insert(JOIN.into(), "true".into());
    }
    if *key != backup.origin() || args.exposure.is_given() {
        args.exposure.renew(client, &mut tenant.spec).await?;
    } else if args.min_revision.is_none() {
        output::note("if this is not the etcd that the cluster last ran on, pass --min-revision or restart its nodes");
    }
    backup.create(client, &tenant, floor).await
}
