//! `navarch status`: the fleet at a glance.

use jiff::Timestamp;

use crate::connection::Connection;
use crate::output::Output;
use crate::report::{self, Length};

const EXAMPLES: &str = "Examples:
  navarch status
  navarch status -n shop -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only this namespace's workloads
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Show the workloads of all namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let namespace = args.namespace.as_deref().filter(|name| !args.all_namespaces && !name.is_empty());
    let client = args.hub.client().await?;
    let status = navarch_inspect::status(&client, namespace, Timestamp::now()).await.map_err(report::error)?;
    report::print(&args.output, &status, &status.warnings, |status| report::status(status, namespace, args.length))
}
