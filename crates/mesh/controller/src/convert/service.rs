//! What the mesh keeps of a Service: which pods it selects, its ports, and where it is reached from outside.

use std::net::{IpAddr, SocketAddr};

use navarch_api::Labels;
use navarch_xds::MTLS_TAG;
use serde::Deserialize;

use super::Error;
use super::pod::Metadata;
use crate::keys::{self, annotation};
use crate::spec::dataplane::PROTOCOLS;

#[derive(Debug, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub spec: Spec,
    /// The first entry of its load balancer's status.
    pub balancer: Option<Balancer>,
    /// Only the mesh's own.
    annotations: Labels,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub r#type: String,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    selector: Labels,
    pub ports: Vec<Port>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub port: u16,
    pub target_port: Option<Target>,
    pub node_port: u16,
    pub protocol: String,
    app_protocol: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Target {
    Number(u32),
    Name(String),
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Balancer {
    pub ip: String,
    pub hostname: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    Whole,
    /// Only because some keys of the selector are disregarded.
    Partial,
}

impl Service {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Metadata,
            spec: Spec,
            status: serde_json::Value,
        }
        let Wire { metadata: Metadata { namespace, name, uid, mut annotations, .. }, spec, status } =
            serde_json::from_str(json)?;
        annotations.retain(|key, _| key.contains("dubbo.io/") || key == annotation::MESH_ADDRESS || key == MTLS_TAG);
        let balancer = Option::deserialize(&status["loadBalancer"]["ingress"][0])?;
        Ok(Self { namespace, name, uid, spec, balancer, annotations })
    }

    /// Whether, and how, the Service selects a pod of its namespace that has these labels.
    pub fn selects(&self, labels: &Labels, disregarded: &[String]) -> Option<Selection> {
        let is_ignored = self.annotations.get(annotation::IGNORE).and_then(|it| keys::switch(it)) == Some(true);
        if is_ignored || self.spec.selector.is_empty() {
            return None;
        }
        let mut unmet = self.spec.selector.iter().filter(|(key, value)| labels.get(*key) != Some(value)).peekable();
        match unmet.peek() {
            None => Some(Selection::Whole),
            Some(_) => unmet.all(|(key, _)| disregarded.contains(key)).then_some(Selection::Partial),
        }
    }

    /// Whether it demands mutual TLS in a permissive Mesh. A misspelt value does not leave it open.
    pub fn opts_in(&self) -> bool {
        self.annotations.get(MTLS_TAG).is_some_and(|value| keys::switch(value) != Some(false))
    }

    /// Whether other zones are to call its pods directly, whatever else there is.
    pub fn insists_on_pods(&self) -> bool {
        self.annotations.get(annotation::MESH_ADDRESS).is_some_and(|value| value == "pods")
    }

    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }

    pub fn tag(&self, port: &Port) -> String {
        format!("{}_{}_svc_{}", self.name, self.namespace, port.port)
    }

    pub fn protocol(&self, port: &Port) -> String {
        let declared = Some(port.app_protocol.to_lowercase()).filter(|it| PROTOCOLS.contains(&it.as_str()));
        let annotated = self.annotations.get(&format!("{}{}", port.port, annotation::PROTOCOL_SUFFIX));
        let annotated = annotated.filter(|it| !it.is_empty()).map(|it| it.to_lowercase());
        declared.or(annotated).unwrap_or_else(|| "tcp".to_owned())
    }

    /// The one address at which other zones reach `port`, or `None` if they call the pods themselves.
    pub fn advertised(&self, port: &Port) -> Result<Option<SocketAddr>, Error> {
        let port = if self.spec.r#type == "NodePort" && self.annotations.contains_key(annotation::MESH_ADDRESS) {
            port.node_port
        } else {
            port.port
        };
        let at = |address: &str| address.parse::<IpAddr>().ok().map(|address| SocketAddr::new(address, port));
        match self.annotations.get(annotation::MESH_ADDRESS) {
            None => {
                let balanced = self.balancer.iter().map(|balancer| &balancer.ip);
                Ok(balanced.chain(&self.spec.external_ips).find_map(|address| at(address)))
            }
            Some(value) if value == "pods" => Ok(None),
            Some(value) => at(value).or_else(|| value.parse().ok()).map(Some).ok_or_else(|| Error::Annotation {
                name: annotation::MESH_ADDRESS,
                value: value.clone(),
                wanted: "an IP address, IP:PORT or pods",
            }),
        }
    }
}
