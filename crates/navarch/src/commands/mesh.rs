//! `navarch mesh`: what clients and people need to know of a running mesh.

mod bootstrap;
mod services;

const EXAMPLES: &str = "Examples:
  navarch mesh services
  navarch mesh bootstrap --context member1 -n shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a gRPC xDS bootstrap file for a client in the current cluster
    #[command(after_help = "Example:\n  navarch mesh bootstrap --context member1 -n shop > bootstrap.json\n  \
                            GRPC_XDS_BOOTSTRAP=bootstrap.json ./client xds:///cart.shop:80")]
    Bootstrap(bootstrap::Args),
    /// Show each service with its ready endpoints in each zone, and its clients
    #[command(after_help = "Example:\n  navarch mesh services -n shop")]
    Services(services::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Bootstrap(args) => bootstrap::run(args).await,
        Command::Services(args) => services::run(args).await,
    }
}
