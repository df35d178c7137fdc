//! `navarch rotate`: replaces the encryption key or the certificate authority of a hub in pods.

use std::path::PathBuf;

use anyhow::Context;
use navarch_hub::pods::rotation::{self, AuthorityOptions, OldAuthority, Reencrypted};
use serde_json::json;

use super::init::{AnyHub, kubeconfig_file};
use super::join::classify;
use crate::confirm;
use crate::exit::bad_input;
use crate::output::{self, Format, Output};

const EXAMPLES: &str = "The kubeconfig is the host's. After an interruption, the same command carries on.

Examples:
  navarch rotate encryption-key
  navarch rotate authority --output hub.kubeconfig";

const AUTHORITY_EXAMPLES: &str =
    "The hub's pods and pull agents follow by themselves. A kubeconfig with a client certificate must be replaced.

Examples:
  navarch rotate authority --output hub.kubeconfig
  navarch rotate authority --output hub.kubeconfig --keep-old    # hand it out, then run the first";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Encrypt all Secrets and Works with a new key, and drop the old one
    #[command(after_help = "Example:\n  navarch rotate encryption-key")]
    EncryptionKey(EncryptionKey),
    /// Give the hub a new certificate authority, and stop trusting the old one
    #[command(after_help = AUTHORITY_EXAMPLES)]
    Authority(Authority),
}

#[derive(clap::Args)]
struct EncryptionKey {
    #[command(flatten)]
    hub: AnyHub,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Authority {
    #[command(flatten)]
    hub: AnyHub,

    /// Where to write the hub's admin kubeconfig, before the old one stops working
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print data in this format instead of text
    #[arg(short = 'o', value_name = "FORMAT")]
    format: Option<Format>,

    /// A Secret in the hub's namespace whose tls.crt and tls.key are the new authority [default: a self-signed one]
    #[arg(long, value_name = "NAME")]
    ca_secret: Option<String>,

    /// Stop while both authorities are trusted. A later run retires the old one
    #[arg(long)]
    keep_old: bool,

    /// Retire the old authority even if that cuts off pull agents
    #[arg(long, conflicts_with = "keep_old")]
    force: bool,

    /// Do not ask before old kubeconfigs stop working. Without a terminal, that needs this
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::EncryptionKey(args) => encryption_key(args).await,
        Command::Authority(args) => authority(args).await,
    }
}

async fn encryption_key(args: EncryptionKey) -> anyhow::Result<()> {
    let (waiter, names) = (args.hub.target.waiter("navarch rotate encryption-key").await?, args.hub.names());
    let rotated = rotation::rotate_encryption_key(&waiter, &names).await.map_err(classify);
    let Reencrypted { key, objects } = rotated.context("cannot rotate the hub's encryption key")?;
    match args.output.format {
        Some(format) => format.print(&json!({"namespace": names.namespace, "key": key, "objects": objects})),
        None => output::print(&format!(
            "The hub in namespace {} has the new encryption key {key}; {objects} objects were written again.\n\
             Make a new backup: earlier ones hold the old key.\n",
            names.namespace
        )),
    }
}

async fn authority(args: Authority) -> anyhow::Result<()> {
    if let Some(file) = &args.output {
        kubeconfig_file::check(file).map_err(bad_input)?;
    }
    let (waiter, names) = (args.hub.target.waiter("navarch rotate authority").await?, args.hub.names());
    let namespace = &names.namespace;
    let old = if args.keep_old {
        OldAuthority::Keep
    } else {
        confirm::ask(&format!("End every kubeconfig with a certificate of the hub in {namespace}?"), args.yes)?;
        if args.force { OldAuthority::Force } else { OldAuthority::Retire }
    };
    let write = |kubeconfig: &str| args.output.iter().try_for_each(|file| kubeconfig_file::write(file, kubeconfig));
    let options = AuthorityOptions { secret: args.ca_secret.as_deref(), old, on_kubeconfig: &write };
    let rotated = rotation::rotate_authority(&waiter, &names, &options).await.map_err(classify);
    let is_retired = rotated.context("cannot rotate the hub's authority")?;

    let (file, secret) = (args.output.as_ref().map(|file| file.to_string_lossy()), names.admin_config());
    if let Some(format) = args.format {
        return format.print(
            &json!({"namespace": namespace, "retired": is_retired, "kubeconfig": file, "kubeconfigSecret": secret}),
        );
    }
    let kubeconfig = file.map_or_else(|| format!("Secret {namespace}/{secret}"), String::from);
    output::print(&if is_retired {
        format!(
            "The hub in namespace {namespace} has a new authority, and refuses certificates of the old one.\n\
             The admin's new kubeconfig is in {kubeconfig}. Make a new backup: earlier ones hold the old authority.\n"
        )
    } else {
        format!(
            "The hub in namespace {namespace} has a new authority, and still trusts the old one.\n\
             The admin's new kubeconfig is in {kubeconfig}. Once everyone has a new one, run this again without --keep-old.\n"
        )
    })
}
