//! The subcommands. Each has a file with its `Args` and an `async fn run(args: Args) -> anyhow::Result<()>`.
//!
//! A variant's doc comment is the command's help, and the variants' order is the order of `navarch --help`.

mod crds;
mod down;
mod interpret;
mod join;
mod serve;
mod simulate_nodes;
mod unjoin;
mod up;
mod version;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a hub and members on this machine, and leave them running
    Up(up::Args),
    /// Stop the fleet that `up` started
    Down(down::Args),
    #[command(hide = true)]
    SimulateNodes(simulate_nodes::Args),
    /// Run a hub's controllers and its HTTPS server, in the foreground
    Serve(serve::Args),
    /// Add a cluster to the fleet
    Join(join::Args),
    /// Remove a cluster from the fleet, and what the hub delivered to it
    Unjoin(unjoin::Args),
    /// Show what a kind's rules answer for an object, or check Lua scripts
    Interpret(interpret::Args),
    /// Print the CustomResourceDefinitions that navarch installs
    Crds(crds::Args),
    /// Print navarch's version
    Version(version::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Up(args) => up::run(args).await,
            Self::Down(args) => down::run(args).await,
            Self::SimulateNodes(args) => simulate_nodes::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Join(args) => join::run(args).await,
            Self::Unjoin(args) => unjoin::run(args).await,
            Self::Interpret(args) => interpret::run(args).await,
            Self::Crds(args) => crds::run(args).await,
            Self::Version(args) => version::run(args).await,
        }
    }
}
