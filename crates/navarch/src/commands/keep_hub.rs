//! `navarch keep-hub`: renews the certificates of a hub in pods, and replaces etcd members that have lost their data.
//! Only navarch starts it.

use navarch_hub::pods::{self, Names};

use crate::daemon::{self, Daemon};

#[derive(clap::Args)]
pub struct Args {
    /// The hub's namespace
    #[arg(long, value_name = "NAME")]
    namespace: String,

    /// What the names of the hub's objects begin with, if the operator made them
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,

    #[command(flatten)]
    daemon: daemon::Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut daemon = Daemon::start(&args.daemon).await?;
    let host = daemon.connect("client", None, None).await?;
    let names = Names { namespace: args.namespace, prefix: args.prefix };
    let (health, stop) = (daemon.health.clone(), daemon.stop.clone());
    let installing = health.pending("the hub's own objects are not in place yet");
    let work = async {
        let rotating = pods::rotate_certificates(&host, &names, &health, installing);
        let replacing = pods::replace_etcd_members(&host, &names);
        stop.run_until_cancelled(async { tokio::join!(rotating, replacing) }).await;
        Ok(())
    };
    daemon.run(work).await
}
