//! `navarch explain`: why a live object is where it is, and what holds it up.

use jiff::Timestamp;

use crate::connection::Connection;
use crate::object::ObjectArgs;
use crate::output::{Output, ShowSecrets};
use crate::report::{self, Length};
use crate::skips::SkipFlags;

const EXAMPLES: &str = "Examples:
  navarch explain deploy/web -n shop
  navarch explain clusterrole reader -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Connection,

    #[command(flatten)]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (kind, name) = args.object.kind_and_name()?;
    let (skips, client) = (args.skips.parse()?, args.hub.client().await?);
    let namespace = args.object.namespace(&client);
    let explanation =
        navarch_inspect::explain(&client, &kind, &namespace, &name, &skips, args.show.secrets(), Timestamp::now())
            .await;
    report::print(&args.output, &explanation.map_err(report::error)?, &[], |it| report::explanation(it, args.length))
}
