//! How a tenant is exposed, and the networks inside it.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{IntOrString, Metadata};

const SERVICE_RANGE: &str = "10.96.0.0/16";
const POD_RANGE: &str = "10.244.0.0/16";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
}

record! {
    /// The API server's address, and the cluster's own networks.
    pub struct NetworkProfile {
        /// Where the API server is reached. By default, the Service's cluster IP or load balancer. A NodePort needs one.
        pub address: String,
        /// The IP address that nodes and pods of the cluster use, if it is not that one.
        pub advertise_address: String,
        /// The port of the API server and its Service, and for a NodePort also the node port.
        #[schemars(range(min = 1, max = 65535), extend("format" = "int32"))]
        pub port: u16 = 6443,
        /// Make the address an external IP of a ClusterIP or NodePort Service.
        #[serde(rename = "allowAddressAsExternalIP")]
        pub allow_address_as_external_ip: bool,
        /// Further DNS names and addresses for the API server's certificate.
        #[serde(rename = "certSANs")]
        pub cert_sans: Vec<String>,
        /// The CIDRs from which the load balancer accepts connections.
        #[schemars(length(max = 16))]
        pub load_balancer_source_ranges: Vec<String>,
        /// The implementation of the load balancer.
        #[schemars(length(min = 1), extend("x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "loadBalancerClass cannot be changed"},
        ]))]
        pub load_balancer_class: String,
        /// The DNS domain of the cluster's Services.
        #[schemars(extend("pattern" = "\\.", "x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "clusterDomain cannot be changed"},
        ]))]
        pub cluster_domain: String = "cluster.local".into(),
        /// The range of Service addresses. Deprecated in favour of serviceCidrs.
        pub service_cidr: String = SERVICE_RANGE.into(),
        /// The range of pod addresses. Deprecated in favour of podCidrs.
        pub pod_cidr: String = POD_RANGE.into(),
        /// The ranges of Service addresses, one for each IP family.
        #[schemars(length(min = 1, max = 2))]
        pub service_cidrs: Vec<String>,
        /// The ranges of pod addresses, one for each IP family.
        #[schemars(length(min = 1, max = 2))]
        pub pod_cidrs: Vec<String>,
        /// The addresses of the cluster's DNS Service. By default, the tenth of each Service range.
        #[serde(rename = "dnsServiceIPs")]
        #[schemars(length(max = 8))]
        pub dns_service_ips: Vec<String>,
    }

    /// The Service in front of the API server.
    #[schemars(extend("required" = ["serviceType"], "x-kubernetes-validations" = [{
        "rule": "self.serviceType == 'LoadBalancer' || !has(self.allocateLoadBalancerNodePorts)",
        "message": "allocateLoadBalancerNodePorts needs the serviceType LoadBalancer",
    }]))]
    pub struct ServiceSpec {
        /// The Service's type.
        pub service_type: Option<ServiceType>,
        /// Labels and annotations for the Service.
        pub additional_metadata: Metadata,
        /// Whether a load balancer gets node ports. By default it does.
        pub allocate_load_balancer_node_ports: Option<bool>,
        /// Further ports, for additional containers.
        pub additional_ports: Vec<AdditionalPort>,
    }

    /// A port of the Service.
    #[schemars(extend("required" = ["name", "port", "targetPort"]))]
    pub struct AdditionalPort {
        /// The port's name.
        pub name: String,
        /// The IP protocol.
        #[schemars(extend("enum" = ["TCP", "UDP", "SCTP"]))]
        pub protocol: String = "TCP".into(),
        /// A hint of the application protocol.
        pub app_protocol: String,
        /// The port that the Service exposes.
        pub port: i32,
        /// The number or name of the pod's port.
        pub target_port: IntOrString,
    }

    /// An Ingress to the API server.
    pub struct IngressSpec {
        /// Labels and annotations for the Ingress, such as the one that turns on TLS passthrough.
        pub additional_metadata: Metadata,
        /// The class of the Ingress.
        pub ingress_class_name: String,
        /// The host, or host:port, that nodes and kubeconfigs use.
        pub hostname: String,
    }

    /// A TLSRoute to the API server.
    pub struct GatewaySpec {
        /// Labels and annotations for the route.
        pub additional_metadata: Metadata,
        /// The Gateways that the route attaches to.
        pub parent_refs: Vec<ParentReference>,
        /// The host that nodes and kubeconfigs use.
        pub hostname: String,
    }

    /// A Gateway, or one listener of it.
    #[schemars(extend("required" = ["name"]))]
    pub struct ParentReference {
        /// The parent's API group.
        pub group: Option<String>,
        /// The parent's kind.
        pub kind: String,
        /// The parent's namespace. By default, that of the route.
        pub namespace: String,
        /// The parent's name.
        pub name: String,
        /// The name of one listener.
        pub section_name: String,
        /// The port of the listeners.
        pub port: Option<i32>,
    }
}

impl NetworkProfile {
    pub fn service_ranges(&self) -> Vec<String> {
        ranges(&self.service_cidrs, &self.service_cidr, SERVICE_RANGE)
    }

    pub fn pod_ranges(&self) -> Vec<String> {
        ranges(&self.pod_cidrs, &self.pod_cidr, POD_RANGE)
    }

    /// The address of the `kubernetes` Service.
    pub fn api_service_ip(&self) -> Option<IpAddr> {
        nth(self.service_ranges().first()?, 1, 1)
    }

    pub fn dns_ips(&self) -> Vec<String> {
        if !self.dns_service_ips.is_empty() {
            return self.dns_service_ips.clone();
        }
        // In IPv6 it is the address that is written `::10`.
        self.service_ranges().iter().filter_map(|range| nth(range, 10, 0x10)).map(|ip| ip.to_string()).collect()
    }
}

/// Sorted as text, as Kamaji does: the order decides a cluster's primary IP family, which must never change.
fn ranges(plural: &[String], singular: &str, default: &str) -> Vec<String> {
    let mut ranges = plural.to_vec();
    ranges.sort();
    ranges.dedup();
    if ranges.is_empty() {
        ranges.push(if singular.is_empty() { default } else { singular }.to_owned());
    }
    ranges
}

fn nth(range: &str, in_v4: u32, in_v6: u128) -> Option<IpAddr> {
    let range: IpNet = range.parse().ok()?;
    let address = match range.network() {
        IpAddr::V4(first) => IpAddr::V4(first.to_bits().checked_add(in_v4)?.into()),
        IpAddr::V6(first) => IpAddr::V6(first.to_bits().checked_add(in_v6)?.into()),
    };
    range.contains(&address).then_some(address)
}
