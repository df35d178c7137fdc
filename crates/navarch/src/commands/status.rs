//! `navarch status`: the fleet at a glance.

use anyhow::bail;
use jiff::Timestamp;

use crate::connection::Caller;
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

    /// Show the workloads of all namespaces, which is the default if you may see them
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
    hub: Caller,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.hub.client().await?;
    let namespace = match args.namespace.clone().filter(|name| !name.is_empty()) {
        _ if args.all_namespaces => None,
        None => navarch_inspect::own_namespace(&client).await,
        named => named,
    };
    let namespace = namespace.as_deref();
    let mut status = navarch_inspect::status(&client, namespace, Timestamp::now()).await.map_err(report::error)?;
    navarch_proxy::survey::add_causes(&client, &mut status).await;
    report::print(&args.output, &status, &status.warnings, |status| report::status(status, namespace, args.length))?;
    match status.fault(namespace.is_some()) {
        Some(fault) if args.exit_code => bail!("not all is well: {fault}"),
        _ => Ok(()),
    }
}
