//! `navarch cluster`: hosted control planes, from their creation to their backup.

mod access;
mod backup;
mod create;
mod delete;
mod exposure;
mod list;
mod restore;
mod waiting;

use anyhow::anyhow;
use navarch_api::names;
use navarch_hosted::api::TenantControlPlane;
use navarch_hosted::manage;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Error, Key};

use crate::connection::Connection;
use crate::exit::bad_input;

const EXAMPLES: &str = "Examples:
  navarch cluster create eu-1 --join --label env=prod
  navarch cluster join-command eu-1
  navarch cluster backup eu-1 -f eu-1.backup --passphrase

These commands talk to the cluster that hosts the control planes, not to the hub.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a control plane, and wait until it is Ready
    Create(create::Args),
    /// Show the hosted control planes
    List(list::Args),
    /// Print a cluster's admin kubeconfig
    Kubeconfig(access::KubeconfigArgs),
    /// Create a bootstrap token, and print the `kubeadm join` command that uses it
    #[command(name = "join-command")]
    Join(access::JoinArgs),
    /// Delete a control plane with all of its data, and take it out of the fleet
    Delete(delete::Args),
    /// Save a cluster's state and keys in a file
    Backup(backup::Args),
    /// Bring a backup back, in place or under a new name
    Restore(restore::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Create(args) => create::run(args).await,
        Command::List(args) => list::run(args).await,
        Command::Kubeconfig(args) => access::kubeconfig(args).await,
        Command::Join(args) => access::join_command(args).await,
        Command::Delete(args) => delete::run(args).await,
        Command::Backup(args) => backup::run(args).await,
        Command::Restore(args) => restore::run(args).await,
    }
}

/// One tenant of one hosting cluster.
#[derive(clap::Args)]
struct Target {
    /// The name of the TenantControlPlane
    name: String,

    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    host: Connection,
}

impl Target {
    async fn open(&self) -> anyhow::Result<(Client, Key)> {
        let mut given = [Some(&self.name), self.namespace.as_ref()].into_iter().flatten();
        if let Some(name) = given.find(|name| !names::is_dns_label(name)) {
            return Err(bad_input(anyhow!(
                "{name:?} is not a name; use at most 63 lower-case letters, digits and '-'"
            )));
        }
        let client = self.host.client().await?;
        let key = Key::new(self.namespace.clone().unwrap_or_else(|| client.default_namespace()), &self.name);
        Ok((client, key))
    }

    /// The tenant, which must exist.
    async fn read(&self) -> anyhow::Result<(Client, TenantControlPlane)> {
        let (client, key) = self.open().await?;
        let tenant = manage::get(&client, &key).await?;
        Ok((client, tenant))
    }
}

/// What the API server or admission finds wrong with a tenant is the user's to correct.
fn classify(error: anyhow::Error) -> anyhow::Error {
    let is_refused =
        |error: &Error| matches!(error.code(), Some(400 | 422)) || error.to_string().contains("denied the request");
    if error.is::<InvalidRequest>() || error.downcast_ref().is_some_and(is_refused) { bad_input(error) } else { error }
}
