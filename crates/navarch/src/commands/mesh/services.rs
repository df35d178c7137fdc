//! `navarch mesh services`: where each service has ready endpoints, and who asks for it.

use navarch_mesh::survey::{self, Service};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{self, Output};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the Services of this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Show the Services of all namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only this Mesh
    #[arg(long, value_name = "NAME")]
    mesh: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client().await?;
    let mut services = survey::services(&client).await?;
    let silent = survey::silent_zones(&client).await?;
    for zone in &silent {
        output::note(&format!(
            "warning: zone {zone} sends no heartbeat, so other zones call it last or not at all; check its navarch and \
             its way to the hub"
        ));
    }
    let namespace = args.namespace.as_deref().filter(|name| !args.all_namespaces && !name.is_empty());
    services.retain(|service| {
        args.mesh.as_ref().is_none_or(|mesh| service.mesh == *mesh)
            && namespace.is_none_or(|namespace| service.tag.split('_').nth(1) == Some(namespace))
    });
    match args.output.format {
        Some(format) => format.print(&json!({"services": services, "silentZones": silent})),
        None if services.is_empty() => {
            output::note(
                "No services. A Service appears once it selects a pod annotated dubbo.io/xds-enable: enabled.",
            );
            Ok(())
        }
        None => output::print(&table(&services).to_string()),
    }
}

fn table(services: &[Service]) -> Table {
    let mut table = Table::new(&["MESH", "SERVICE", "CLIENTS", "READY ENDPOINTS"]);
    for Service { mesh, tag, endpoints, clients } in services {
        let clients = clients.values().map(|count| u64::from(*count)).sum::<u64>().to_string();
        let zones = Vec::from_iter(endpoints.iter().map(|(zone, count)| format!("{zone}={count}")));
        table.row([mesh, tag, &clients, &if zones.is_empty() { "none".to_owned() } else { zones.join(" ") }]);
    }
    table
}
