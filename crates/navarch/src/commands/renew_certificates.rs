//! `navarch renew-certificates`, which `up` runs as the process `certificates`. It is not for users.

use std::path::PathBuf;
use std::time::Duration;

use crate::daemon::{self, Daemon};
use crate::duration;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,

    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    lifetime: Duration,

    #[command(flatten)]
    daemon: daemon::Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let daemon = Daemon::start(&args.daemon).await?;
    let (health, stop) = (daemon.health.clone(), daemon.stop.clone());
    let renewal = async {
        stop.run_until_cancelled(navarch_local::renew(&args.dir, args.lifetime, &health)).await;
        Ok(())
    };
    daemon.run(renewal).await
}
