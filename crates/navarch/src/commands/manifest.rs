//! `navarch manifest`: what the hub sends to one cluster for one object.

use navarch_inspect::Recorded;

use crate::connection::Connection;
use crate::object::ObjectArgs;
use crate::output::{Format, ShowSecrets, note};
use crate::report;

const EXAMPLES: &str = "Examples:
  navarch manifest deploy/web -n shop --cluster eu-1
  navarch manifest namespace/shop --cluster eu-1 -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,

    /// The member that gets it
    #[arg(short = 'C', long, value_name = "NAME")]
    cluster: String,

    /// The format to print
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "yaml")]
    format: Format,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let ((kind, name), client) = (args.object.kind_and_name()?, args.hub.client().await?);
    let namespace = args.object.namespace(&client);
    let recorded = navarch_inspect::manifests(&client, &kind, &namespace, &name, &args.cluster).await;
    let Recorded { mut manifests, is_suspended } = recorded.map_err(report::error)?;
    if is_suspended {
        note(&format!("warning: dispatching to {} is suspended, so it may hold an earlier version", args.cluster));
    }
    args.show.mask(&mut manifests);
    match manifests.as_slice() {
        [only] => args.format.print(only),
        several => args.format.print_manifests(several),
    }
}
