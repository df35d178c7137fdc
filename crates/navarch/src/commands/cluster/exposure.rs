//! The flags that give a new tenant its endpoint.

use std::net::IpAddr;

use navarch_hosted::api::ServiceType;
use navarch_hosted::manage::Exposure;

#[derive(clap::Args)]
pub struct ExposureFlags {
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

impl From<ExposureFlags> for Exposure {
    fn from(ExposureFlags { service_type, address, port, cert_sans }: ExposureFlags) -> Self {
        Self { service_type: service_type.map(ServiceType::from), address, port, cert_sans }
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
