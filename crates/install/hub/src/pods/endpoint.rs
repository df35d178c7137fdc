//! Where a hub's API server can be reached.

use std::net::Ipv6Addr;

use navarch_runtime::{Client, Resource, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host::{self, items, text};
use super::{Hub, ServiceType};

pub const PORT: u16 = 5443;

/// Where the caller runs.
#[derive(Clone, Debug)]
pub enum Reach {
    /// In a pod of the host.
    Inside,
    /// Elsewhere. `api_host` is the name or address under which it reaches the host's own API server.
    Outside { api_host: String },
}

impl Reach {
    /// That of this process, when `host` is its way to the host's API server.
    pub fn of(host: &kube::Config) -> Self {
        let api_host = host.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let is_in_host = std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|own| own == api_host);
        if is_in_host { Self::Inside } else { Self::Outside { api_host } }
    }
}

/// The addresses that the host gave the API server's Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub cluster_ip: Option<String>,
    /// The name or address, and the port, for clients outside the host.
    pub outside: Option<(String, u16)>,
}

impl Endpoint {
    pub async fn find(host: &Client, hub: &Hub, reach: &Reach, before: &Self) -> anyhow::Result<Self> {
        let service = host::get(host, &Resource::SERVICES, &hub.names.key(hub.names.api_server())).await?;
        let nodes = match (hub.service.r#type, &hub.service.address) {
            (ServiceType::NodePort, None) => host::list(host, &Resource::NODES, &Scope::all()).await?,
            _ => Vec::new(),
        };
        Ok(Self::choose(hub, &service.unwrap_or_default(), &nodes, reach, before))
    }

    pub(super) fn choose(hub: &Hub, service: &Value, nodes: &[Value], reach: &Reach, before: &Self) -> Self {
        let (found, port) = match hub.service.r#type {
            ServiceType::ClusterIP => (None, Some(PORT)),
            ServiceType::LoadBalancer => {
                let ingress = &service["status"]["loadBalancer"]["ingress"][0];
                (ingress["hostname"].as_str().or(ingress["ip"].as_str()), Some(PORT))
            }
            ServiceType::NodePort => {
                let port = service["spec"]["ports"][0]["nodePort"].as_u64();
                (node_address(nodes, reach, before), port.and_then(|port| port.try_into().ok()))
            }
        };
        let address = hub.service.address.as_deref().or(found).map(str::to_owned);
        Self { cluster_ip: service["spec"]["clusterIP"].as_str().map(str::to_owned), outside: address.zip(port) }
    }

    /// For the API server's certificate.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.cluster_ip.iter().chain(self.outside.as_ref().map(|(address, _)| address))
    }

    /// The URL for users and agents.
    pub fn url(&self, hub: &Hub) -> String {
        self.outside.as_ref().map_or_else(|| hub.inside_url(), |(address, port)| url(address, *port))
    }

    /// The URL for the caller. A node reaches a cluster IP, too, but knows no name of the cluster's DNS.
    pub fn url_for(&self, hub: &Hub, reach: &Reach) -> String {
        match (reach, &self.outside, &self.cluster_ip) {
            (Reach::Inside, _, Some(address)) | (_, None, Some(address)) => url(address, PORT),
            _ => self.url(hub),
        }
    }
}

/// The address of last time while a node has it, since kubeconfigs hold it. Then the one that the caller is known to
/// reach, then a Ready node's external one, then its internal one.
fn node_address<'a>(nodes: &'a [Value], reach: &Reach, before: &Endpoint) -> Option<&'a str> {
    let rank = |node: &Value, entry: &Value| {
        let address = text(&entry["address"]);
        let was_chosen = before.outside.as_ref().is_some_and(|(chosen, _)| chosen == address);
        let is_reached = matches!(reach, Reach::Outside { api_host } if api_host == address);
        let is_ready = host::condition(node, "Ready")["status"] == "True";
        (!was_chosen, !is_reached, !is_ready, entry["type"] != "ExternalIP")
    };
    let entries = nodes.iter().flat_map(|node| items(&node["status"]["addresses"]).map(move |entry| (node, entry)));
    let addresses = entries.filter(|(_, entry)| entry["type"] == "ExternalIP" || entry["type"] == "InternalIP");
    addresses.min_by_key(|(node, entry)| rank(node, entry)).map(|(_, entry)| text(&entry["address"]))
}

fn url(address: &str, port: u16) -> String {
    match address.parse::<Ipv6Addr>() {
        Ok(_) => format!("https://[{address}]:{port}"),
        Err(_) => format!("https://{address}:{port}"),
    }
}
