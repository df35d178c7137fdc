//! `navarch version`, for those with `kubectl`'s habits.

use serde_json::json;

use crate::output::{self, Output};

const EXAMPLES: &str = "Example:
  navarch version -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    match args.output.format {
        Some(format) => format.print(&json!({ "version": version })),
        None => output::print(&format!("navarch {version}\n")),
    }
}
