//! `navarch mesh`: what clients and people need to know of a running mesh.

mod bootstrap;
mod folder;
mod relay;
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
    /// Print a gRPC xDS bootstrap file for the current cluster, or write all the files of a ServiceAccount
    #[command(after_help = "Examples:\n  navarch mesh bootstrap --context member1 -n shop > bootstrap.json\n  \
                            GRPC_XDS_BOOTSTRAP=bootstrap.json ./client xds:///cart.shop:80\n  \
                            eval \"$(navarch mesh bootstrap -n shop --service-account web --dir ./web)\"")]
    Bootstrap(bootstrap::Args),
    /// Pass xDS from loopback to the zone with an identity, for Java and Node
    #[command(after_help = "Example:\n  navarch mesh relay --dir ./web &\n  \
                            GRPC_XDS_BOOTSTRAP=web/bootstrap-relay.json node client.js")]
    Relay(relay::Args),
    /// Show each service with its ready endpoints in each zone, and its clients
    #[command(after_help = "Example:\n  navarch mesh services -n shop")]
    Services(services::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Bootstrap(args) => bootstrap::run(args).await,
        Command::Relay(args) => relay::run(args).await,
        Command::Services(args) => services::run(args).await,
    }
}
