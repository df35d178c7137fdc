//! A new tenant's endpoint, and the choices that are made where the user makes none.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Context;
use navarch_runtime::{Client, Resource, Scope};
use serde_json::Value;

use super::Note;
use crate::api::{ServiceType, TENANTS, TenantControlPlane, TenantSpec};

/// Kubernetes' default.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
const API_PORT: u16 = 6443;

#[derive(Default, PartialEq)]
pub struct Exposure {
    pub service_type: Option<ServiceType>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub cert_sans: Vec<String>,
}

impl Exposure {
    pub(super) fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Gives `spec` an endpoint that has nothing in common with one that it had.
    pub(super) async fn assign(&self, client: &Client, spec: &mut TenantSpec, note: Note) -> anyhow::Result<()> {
        let previous_type = spec.control_plane.service.service_type;
        let service_type = self.service_type.or(previous_type).unwrap_or(ServiceType::NodePort);
        let keeps_type = previous_type == Some(service_type);
        reset(spec, service_type);

        let network = &mut spec.network_profile;
        network.cert_sans = self.cert_sans.clone();
        if service_type != ServiceType::NodePort {
            network.address = self.address.map(|address| address.to_string()).unwrap_or_default();
            network.port = self.port.unwrap_or(if keeps_type { network.port } else { API_PORT });
            return Ok(());
        }
        if let Some(address) = self.address {
            network.address = address.to_string();
        } else if !keeps_type {
            network.address = node_address(client, note).await.context("cannot choose an address; pass --address")?;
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

/// Sets the Service's type, and drops what belongs to another type or leads to another tenant.
fn reset(spec: &mut TenantSpec, service_type: ServiceType) {
    let (plane, network) = (&mut spec.control_plane, &mut spec.network_profile);
    plane.service.service_type = Some(service_type);
    plane.ingress = None;
    plane.gateway = None;
    // Annotations may pin a load balancer's address or a DNS name.
    plane.service.additional_metadata.annotations.clear();
    network.advertise_address.clear();
    if service_type != ServiceType::LoadBalancer {
        plane.service.allocate_load_balancer_node_ports = None;
        network.load_balancer_class.clear();
        network.load_balancer_source_ranges.clear();
    }
}

async fn node_address(client: &Client, note: Note) -> anyhow::Result<String> {
    let nodes: Vec<Value> = client.list(&Resource::NODES, &Scope::all()).await?;
    let is_ready =
        |node: &&Value| items(&node["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    let mut addresses = nodes.iter().filter(is_ready).flat_map(|node| items(&node["status"]["addresses"]));
    let address = addresses.find(|it| it["type"] == "InternalIP").and_then(|it| it["address"].as_str());
    let address = address.context("no node is Ready")?;
    note(&format!("using {address}, the address of one node; pass --address or --service-type to choose another"));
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
