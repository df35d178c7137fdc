//! `navarch status`: the fleet at a glance.

use anyhow::bail;
use jiff::Timestamp;

use crate::connection::Connection;
use crate::output::Output;
use crate::report::{self, Length};

const EXAMPLES: &str = "Examples:
  navarch status
  navarch status -n shop -o json
  navarch status -n shop --exit-code";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only this namespace's workloads
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Show the workloads of all namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Exit with 1 if anything is broken, in progress or hidden from you
    #[arg(long)]
    exit_code: bool,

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
    let mut status = navarch_inspect::status(&client, namespace, Timestamp::now()).await.map_err(report::error)?;
    navarch_proxy::survey::add_causes(&client, &mut status).await;
    report::print(&args.output, &status, &status.warnings, |status| report::status(status, namespace, args.length))?;
    match status.fault(namespace.is_some()) {
        Some(fault) if args.exit_code => bail!("not all is well: {fault}"),
        _ => Ok(()),
    }
}
