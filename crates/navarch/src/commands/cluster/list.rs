//! `navarch cluster list`.

use navarch_hosted::api::State;
use navarch_hosted::manage::{self, Summary};
use navarch_runtime::Scope;
use serde_json::json;

use super::classify;
use crate::connection::Connection;
use crate::output::{self, Output};
use crate::table::Table;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  navarch cluster list -A\n  navarch cluster list -l env=prod -o json")]
pub struct Args {
    /// The namespace to show [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Show all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only the clusters that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    host: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.host.client().await?;
    let namespace =
        if args.all_namespaces { String::new() } else { args.namespace.unwrap_or_else(|| client.default_namespace()) };
    let scope = Scope::namespace(&namespace).labels(args.selector.unwrap_or_default());
    let tenants = manage::list(&client, &scope).await.map_err(classify)?;
    let clusters: Vec<_> = tenants.iter().map(Summary::of).collect();
    if let Some(format) = args.output.format {
        return format.print(&json!({"clusters": clusters}));
    } else if clusters.is_empty() {
        output::note(if namespace.is_empty() {
            "No clusters."
        } else {
            "No clusters in this namespace; -A shows all."
        });
        return Ok(());
    }
    let mut table = Table::new(&["NAMESPACE", "NAME", "VERSION", "STATUS", "ENDPOINT", "DATASTORE", "JOINED AS"]);
    for it in clusters {
        let status = format!("{:?}", it.status);
        let cells =
            [it.namespace, it.name, it.version, status, it.endpoint, it.data_store, it.joined_as.unwrap_or_default()];
        table.row(cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }));
    }
    output::print(&table.to_string())
}

/// Ends a sentence about a cluster with where it can be found, if it is Ready.
pub fn ready_clause(cluster: &Summary) -> String {
    if cluster.status != State::Ready {
        return String::new();
    }
    match &cluster.joined_as {
        Some(name) => format!("; it is Ready at {}, and on the hub as {name}", cluster.endpoint),
        None => format!("; it is Ready at {}", cluster.endpoint),
    }
}
