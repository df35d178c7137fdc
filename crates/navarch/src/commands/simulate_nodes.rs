//! `navarch simulate-nodes`, which `up` runs as the process `navarch-nodes`. It is not for users.

use std::path::PathBuf;

use crate::logging;

#[derive(clap::Args)]
pub struct Args {
    /// The folder with each member's NAME.kubeconfig
    #[arg(long, value_name = "DIR")]
    kubeconfigs: PathBuf,

    /// One for each member, on which its pods' logs are served
    #[arg(long, value_name = "PORTS", value_delimiter = ',', required = true)]
    ports: Vec<u16>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::init()?;
    navarch_local::simulate(&args.kubeconfigs, &args.ports).await
}
