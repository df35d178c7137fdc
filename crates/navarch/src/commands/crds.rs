//! `navarch crds`: the CustomResourceDefinitions that navarch installs.

use serde_json::json;

use crate::output::{Format, Output};

const EXAMPLES: &str = "Examples:
  navarch crds > crds.yaml
  navarch crds -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let items =
        [navarch_api::crds(), navarch_hosted::crds(), navarch_mesh::crds(), vec![navarch_operator::crd()]].concat();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    args.output.format.unwrap_or(Format::Yaml).print(&list)
}
