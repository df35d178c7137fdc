//! The subcommands. Each has a file with its `Args` and an `async fn run(args: Args) -> anyhow::Result<()>`.
//!
//! A variant's doc comment is the command's help, and the variants' order is the order of `navarch --help`.

mod version;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print navarch's version
    Version(version::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Version(args) => version::run(args).await,
        }
    }
}
