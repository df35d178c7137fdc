//! The part of a ZoneIngress or a ZoneEgress that follows from its pod.

use serde_json::{Value, json};

use super::pod::Member;
use super::service::Service;
use super::{Conversion, Error, Selecting, admin};
use crate::keys::annotation;
use crate::kinds::Kind;
use crate::spec::dataplane::ProxyNetworking;

/// Whether the conversion asks for the cluster's first node.
pub fn needs_node(pod: &Member, services: &[Selecting]) -> bool {
    pod.kind == Kind::ZoneIngress
        && !pod.annotations.contains_key(annotation::PUBLIC_ADDRESS)
        && services.iter().any(|(service, _)| service.spec.r#type == "NodePort")
}

impl Conversion {
    /// The `stored` spec, with the fields that the pod decides replaced.
    pub fn proxy(&self, pod: &Member, services: &[Selecting], node: &Value, stored: Value) -> Result<Value, Error> {
        if pod.key.namespace != self.system_namespace {
            return Err(Error::OutsideSystemNamespace(self.system_namespace.clone()));
        }
        let [(service, _)] = services else { return Err(Error::ServiceCount(services.len())) };
        let port = match self.inbounds(pod, services)?.as_slice() {
            [inbound] => inbound.port,
            several => return Err(Error::InboundCount(several.len())),
        };
        let advertised = if pod.kind == Kind::ZoneIngress { advertised(pod, service, node)? } else { None };
        let (advertised_address, advertised_port) = advertised.unwrap_or_default();
        let (address, admin) = (pod.address.clone(), admin(pod)?);
        let mut spec = if stored.is_object() { stored } else { json!({}) };
        spec["networking"] = json!(ProxyNetworking { address, port, advertised_address, advertised_port, admin });
        if pod.kind == Kind::ZoneEgress && !self.zone.is_empty() {
            spec["zone"] = self.zone.as_str().into();
        }
        Ok(spec)
    }
}

fn advertised(pod: &Member, service: &Service, node: &Value) -> Result<Option<(String, u32)>, Error> {
    match (pod.annotations.get(annotation::PUBLIC_ADDRESS), pod.port_in(annotation::PUBLIC_PORT)?) {
        (Some(address), Some(port)) => return Ok(Some((address.clone(), port))),
        (None, None) => {}
        _ => return Err(Error::HalfAnAddress),
    }
    let Some(port) = service.spec.ports.first() else { return Ok(None) };
    Ok(match service.spec.r#type.as_str() {
        "LoadBalancer" => {
            let mut addresses = service.balancer.iter().flat_map(|balancer| [&balancer.ip, &balancer.hostname]);
            addresses.find(|address| !address.is_empty()).map(|address| (address.clone(), port.port.into()))
        }
        "NodePort" => Some((node_address(node).ok_or(Error::NoNodeAddress)?.to_owned(), port.node_port.into())),
        _ => None,
    })
}

fn node_address(node: &Value) -> Option<&str> {
    let addresses = node["status"]["addresses"].as_array()?;
    let of_type = |wanted: &str| addresses.iter().find(|address| address["type"] == wanted);
    of_type("ExternalIP").or_else(|| of_type("InternalIP"))?["address"].as_str()
}
