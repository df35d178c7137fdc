//! `navarch operator run`.

use navarch_hub::pods::Reach;
use navarch_operator::{Navarch, Options};

use crate::commands::serve;
use crate::connection::Connection;
use crate::daemon::{self, Daemon};
use crate::exit::bad_input;

#[derive(clap::Args)]
pub struct Args {
    /// navarch's image, for hubs that name none
    #[arg(long, value_name = "IMAGE", value_parser = super::image)]
    image: String,

    /// A Secret in each hub's namespace for pulling its images (repeatable)
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,

    /// Where the Lease is. Every namespace is served [default: that of the pod or the context]
    #[arg(long, short, value_name = "NAME", value_parser = super::namespace)]
    namespace: Option<String>,

    #[command(flatten)]
    cluster: Connection,

    #[command(flatten)]
    daemon: daemon::Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut daemon = Daemon::start(&args.daemon).await?;
    let Connection { kubeconfig, context } = args.cluster;
    let config = navarch_runtime::load_config(kubeconfig.as_deref(), context.as_deref()).await.map_err(bad_input)?;
    let client = daemon.connect("client", kubeconfig, context).await?;
    let options = Options {
        navarch: Navarch { image: args.image, pull_secrets: args.image_pull_secret, flags: serve::tuning_flags() },
        reach: Reach::of(&config),
        namespace: args.namespace.unwrap_or_else(|| client.default_namespace()),
        identity: format!("{}_{}", daemon::host_name(), daemon.address),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), metrics = %daemon.address, "operating");
    let work = navarch_operator::run(client, options, daemon.health.clone(), daemon.stop.clone());
    daemon.run(work).await
}
