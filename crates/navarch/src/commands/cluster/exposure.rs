//! The flags that give a new tenant its endpoint, and the choices that are made where they are left out.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Context;
use navarch_hosted::api::{ServiceType, TENANTS, TenantControlPlane, TenantSpec};
use navarch_runtime::{Client, Resource, Scope};
use serde_json::Value;

use crate::output;

/// Kubernetes' default.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
const API_PORT: u16 = 6443;

#[derive(Default, PartialEq, clap::Args)]
pub struct Exposure {
    /// How workers reach the API server [default: NodePort, or what a backup says]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    service_type: Option<Kind>,

    /// The IP address at which they reach it [default: that of a node, or of the Service]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,

    /// The port at which they reach it [default: a free node port, or 6443]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// Further names and addresses for its certificate, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cert_sans: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum Kind {
    NodePort,
    LoadBalancer,
    ClusterIP,
}

impl Exposure {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Gives `spec` an endpoint that has nothing in common with one that it had.
    pub async fn renew(&self, client: &Client, spec: &mut TenantSpec) -> anyhow::Result<()> {
        let (plane, network) = (&mut spec.control_plane, &mut spec.network_profile);
        let was = plane.service.service_type;
        let service_type = self.service_type.map(ServiceType::from).or(was).unwrap_or(ServiceType::NodePort);
        // Annotations may pin a load balancer's address or a DNS name.
        (plane.ingress, plane.gateway, plane.service.additional_metadata.annotations) = Default::default();
        if service_type != ServiceType::LoadBalancer {
            plane.service.allocate_load_balancer_node_ports = None;
            (network.load_balancer_class, network.load_balancer_source_ranges) = Default::default();
        }
        plane.service.service_type = Some(service_type);
        (network.advertise_address, network.cert_sans) = (String::new(), self.cert_sans.clone());
        if service_type != ServiceType::NodePort {
            network.address = self.address.map(|address| address.to_string()).unwrap_or_default();
            network.port = self.port.unwrap_or(if was == Some(service_type) { network.port } else { API_PORT });
            return Ok(());
        }
        match self.address {
            Some(address) => network.address = address.to_string(),
            None if was == Some(service_type) => {}
            None => network.address = node_address(client).await.context("cannot choose an address; pass --address")?,
        }
        network.port = match self.port {
            Some(port) => port,
            None => free_node_port(client, API_PORT).await.context("cannot choose a node port; pass --port")?,
        };
        if let Some(konnectivity) = &mut spec.addons.konnectivity {
            konnectivity.server.port = free_node_port(client, network.port).await?;
        }
        Ok(())
    }
}

impl From<Kind> for ServiceType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::NodePort => Self::NodePort,
            Kind::LoadBalancer => Self::LoadBalancer,
            Kind::ClusterIP => Self::ClusterIP,
        }
    }
}

async fn node_address(client: &Client) -> anyhow::Result<String> {
    let nodes: Vec<Value> = client.list(&Resource::NODES, &Scope::all()).await?;
    let is_ready =
        |node: &&Value| items(&node["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    let mut addresses = nodes.iter().filter(is_ready).flat_map(|node| items(&node["status"]["addresses"]));
    let address = addresses.find(|it| it["type"] == "InternalIP").and_then(|it| it["address"].as_str());
    let address = address.context("no node is Ready")?;
    output::note(&format!(
        "using {address}, the address of one node; pass --address or --service-type to choose another"
    ));
    Ok(address.to_owned())
}

/// At random, so that commands that run at the same time do not meet.
async fn free_node_port(client: &Client, besides: u16) -> anyhow::Result<u16> {
    let services: Vec<Value> = client.list(&Resource::SERVICES, &Scope::all()).await?;
    let tenants: Vec<TenantControlPlane> = client.list(&TENANTS, &Scope::all()).await?;
    let open =
        services.iter().flat_map(|service| items(&service["spec"]["ports"])).filter_map(|it| it["nodePort"].as_u64());
    let asked = tenants.iter().map(|tenant| tenant.spec.network_profile.port).chain([besides]);
    let taken: BTreeSet<u64> = open.chain(asked.map(u64::from)).collect();
    fastrand::choice(Vec::from_iter(NODE_PORTS.filter(|port| !taken.contains(&u64::from(*port)))))
        .context("all are taken")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
