//! `navarch cluster list`, and the summary of a tenant that the other commands print too.

use navarch_api::{Labels, condition};
use navarch_hosted::api::{State, TENANTS, TenantControlPlane};
use navarch_hosted::membership::{CLUSTER_NAME, JOINED};
use navarch_runtime::{Key, Scope};
use serde::Serialize;
use serde_json::json;

use super::not_hosting;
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    namespace: String,
    name: String,
    labels: Labels,
    version: String,
    status: State,
    endpoint: String,
    data_store: String,
    /// Its name on the hub.
    joined_as: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.host.client().await?;
    let namespace =
        if args.all_namespaces { String::new() } else { args.namespace.unwrap_or_else(|| client.default_namespace()) };
    let scope = Scope::namespace(&namespace).labels(args.selector.unwrap_or_default());
    let tenants: Vec<TenantControlPlane> =
        client.list(&TENANTS, &scope).await.map_err(|it| super::classify(not_hosting(it)))?;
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

impl Summary {
    pub fn of(tenant: &TenantControlPlane) -> Self {
        let (Key { namespace, name }, status) = (tenant.key(), &tenant.status);
        let is_joined = condition::is_true(&status.conditions, JOINED);
        Self {
            joined_as: is_joined.then(|| tenant.annotation(CLUSTER_NAME).unwrap_or(&name).to_owned()),
            namespace,
            name,
            labels: tenant.labels().clone(),
            version: tenant.spec.kubernetes.version.clone(),
            status: tenant.state(),
            endpoint: status.control_plane_endpoint.clone(),
            data_store: status.storage.data_store_name.clone(),
        }
    }

    /// Ends a sentence about the cluster with where it can be found.
    pub fn outlook(&self) -> String {
        let joined = self.joined_as.as_ref().map(|name| format!(", and on the hub as {name}")).unwrap_or_default();
        if self.status == State::Ready { format!("; it is Ready at {}{joined}", self.endpoint) } else { String::new() }
    }
}
