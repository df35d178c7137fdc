//! `navarch cluster delete`.

use navarch_hosted::manage;
use serde_json::json;

use super::Target;
use super::waiting::Waiting;
use crate::confirm;
use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  navarch cluster backup eu-1 -f eu-1.backup --passphrase && navarch cluster delete eu-1"
)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Do not ask before deleting it and its data. Without a terminal this is needed
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, tenant) = args.target.read().await?;
    let key = tenant.key();
    manage::check_deletable(&tenant)?;
    confirm::ask(&format!("Delete cluster {key}, and all that it stores?"), args.yes)?;
    manage::delete(&client, &tenant).await?;
    args.waiting.waiter(&client).gone(&tenant).await?;
    let is_gone = !args.waiting.no_wait;
    match args.output.format {
        Some(format) => format.print(&json!({"namespace": key.namespace, "name": key.name, "gone": is_gone})),
        None => output::print(&format!("cluster {key} {}\n", if is_gone { "deleted" } else { "is being deleted" })),
    }
}
