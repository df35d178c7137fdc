//! `navarch doctor`: checks a hub and its members.

use anyhow::bail;
use jiff::Timestamp;
use navarch_doctor::Outcome;
use navarch_runtime::{Client, kubeconfig, load_config};
use serde_json::json;

use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::{self, Output};
use crate::report::{self, Length};

const EXAMPLES: &str = "Examples:
  navarch doctor
  navarch doctor --context hub -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = load_config(args.hub.kubeconfig.as_deref(), args.hub.context.as_deref()).await.map_err(bad_input)?;
    let certificate = kubeconfig::certificate(&config).await;
    let hub = Client::from_config(config).map_err(bad_input)?;
    let findings = navarch_doctor::examine(&hub, certificate.as_deref(), Timestamp::now()).await;
    let failed = findings.iter().filter(|finding| finding.outcome == Outcome::Failed).count();
    match args.output.format {
        Some(format) => format.print(&json!({"healthy": failed == 0, "findings": findings}))?,
        None => output::print(&report::doctor(&findings, args.length))?,
    }
    if failed > 0 {
        bail!("{failed} of {} checks failed", findings.len());
    }
    Ok(())
}
