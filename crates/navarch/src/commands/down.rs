//! `navarch down`: stops a local fleet.

use navarch_local::{Data, Stopped};
use serde_json::json;

use super::up::{FleetDir, classify};
use crate::output::{self, Output};

const EXAMPLES: &str = "Examples:
  navarch down
  navarch down --dir ./fleet --purge";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    dir: FleetDir,

    /// Also delete the fleet's data, keys and logs
    #[arg(long)]
    purge: bool,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let path = args.dir.path()?;
    let data = if args.purge { Data::Purge } else { Data::Keep };
    let dir = path.display();
    let stopped = navarch_local::down(&path, data).await.map_err(classify)?;
    if let Some(format) = args.output.format {
        return format.print(&json!({
            "dir": dir.to_string(),
            "found": stopped.is_some(),
            "stopped": stopped.as_ref().map_or(0, |stopped| stopped.processes),
            "purged": args.purge && stopped.is_some(),
        }));
    }
    let Some(Stopped { processes, foreign_file }) = stopped else {
        return output::print(&format!("There is no fleet in {dir}.\n"));
    };
    let stopped = match processes {
        0 => "Nothing was running.".to_owned(),
        1 => "Stopped 1 process.".to_owned(),
        count => format!("Stopped {count} processes."),
    };
    let left = match (data, foreign_file) {
        (Data::Keep, _) => format!("The fleet's data stays in {dir}; --purge deletes it."),
        (Data::Purge, None) => format!("Deleted the fleet in {dir}."),
        (Data::Purge, Some(file)) => format!("Deleted the fleet, but kept {dir} for {file:?}, which is not navarch's."),
    };
    output::print(&format!("{stopped} {left}\n"))
}
