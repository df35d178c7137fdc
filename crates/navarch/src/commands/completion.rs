//! `navarch completion`: the script that teaches a shell navarch's commands and flags.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, output};

const EXAMPLES: &str = "Examples:
  source <(navarch completion bash)
  navarch completion zsh > ~/.zfunc/_navarch
  navarch completion fish > ~/.config/fish/completions/navarch.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell that is to read the script
    shell: Shell,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // The generators would offer the hidden commands too.
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut root = Command::new("navarch").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "navarch", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
