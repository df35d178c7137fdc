//! A Dataplane's spec, and the rules that it must meet.

use std::net::IpAddr;

use navarch_api::validate::Fault;
use navarch_api::{Labels, is_default, names};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Faults, NEEDS_SIDECAR, number, warnings};
use crate::keys::tag;

pub const PROTOCOLS: [&str; 6] = ["tcp", "http", "http2", "grpc", "kafka", "triple"];
/// The port of a Dataplane that offers no service. Nothing listens there.
pub const RESERVED_PORT: u32 = 49151;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dataplane {
    pub networking: Option<Networking>,
    #[serde(skip_serializing_if = "is_default")]
    pub extensions: Labels,
    #[serde(skip_serializing)]
    pub metrics: Map<String, Value>,
    #[serde(skip_serializing)]
    pub probes: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Networking {
    pub address: String,
    #[serde(skip_serializing_if = "is_default")]
    pub advertised_address: String,
    pub inbound: Vec<Inbound>,
    #[serde(skip_serializing_if = "is_default")]
    pub outbound: Vec<Outbound>,
    #[serde(skip_serializing_if = "is_default")]
    pub admin: Option<Admin>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inbound {
    #[serde(deserialize_with = "number")]
    pub port: u32,
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    pub service_port: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub address: String,
    #[serde(skip_serializing_if = "is_default")]
    pub service_address: String,
    pub tags: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    #[serde(skip_serializing_if = "is_default")]
    pub state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Ready,
    NotReady,
    Ignored,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbound {
    pub address: String,
    #[serde(deserialize_with = "number")]
    pub port: u32,
    pub tags: Labels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Admin {
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    pub port: u32,
}

/// The `networking` of a ZoneIngress or a ZoneEgress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxyNetworking {
    pub address: String,
    #[serde(deserialize_with = "number")]
    pub port: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub advertised_address: String,
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    pub advertised_port: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub admin: Option<Admin>,
}

impl Inbound {
    pub fn new(port: u32, tags: Labels, state: State) -> Self {
        Self { port, tags, state, health: Some(Health { ready: state == State::Ready }), ..Self::default() }
    }

    /// One that says nothing of its health is ready.
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready && self.health.is_none_or(|health| health.ready)
    }
}

impl Dataplane {
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Faults::default();
        match &self.networking {
            Some(networking) => networking.check(&mut faults),
            None => faults.require(false, "spec.networking", "is missing; give it an address and an inbound"),
        }
        faults.0
    }

    pub fn warnings(&self) -> Vec<String> {
        let Some(networking) = &self.networking else { return Vec::new() };
        let is_named = |address: &str| !address.is_empty() && address.parse::<IpAddr>().is_err();
        let unusable = "gRPC takes only IP addresses, so no client is sent to this name";
        warnings([
            (is_named(&networking.address), "networking.address", unusable),
            (is_named(&networking.advertised_address), "networking.advertisedAddress", unusable),
            (!networking.outbound.is_empty(), "networking.outbound", NEEDS_SIDECAR),
            (!self.metrics.is_empty(), "metrics", NEEDS_SIDECAR),
            (!self.probes.is_empty(), "probes", NEEDS_SIDECAR),
        ])
    }
}

impl Networking {
    fn check(&self, faults: &mut Faults) {
        let at = "spec.networking";
        let is_host = match self.address.parse::<IpAddr>() {
            Ok(address) => !address.is_unspecified(),
            Err(_) => names::is_dns_subdomain(&self.address.to_ascii_lowercase()),
        };
        faults.require(is_host, format!("{at}.address"), "must be a DNS name, or an IP address but 0.0.0.0 and ::");
        faults.require(!self.inbound.is_empty(), at, "has no inbound; add at least one");
        if let Some(admin) = self.admin.filter(|admin| admin.port != 0) {
            check_port(faults, format!("{at}.admin.port"), admin.port);
        }
        for (index, inbound) in self.inbound.iter().enumerate() {
            inbound.check(faults, &format!("{at}.inbound[{index}]"));
        }
        for (index, outbound) in self.outbound.iter().enumerate() {
            let at = format!("{at}.outbound[{index}]");
            check_port(faults, format!("{at}.port"), outbound.port);
            check_address(faults, format!("{at}.address"), &outbound.address);
            check_tags(faults, &at, &outbound.tags);
        }
    }
}

impl Inbound {
    fn check(&self, faults: &mut Faults, at: &str) {
        check_port(faults, format!("{at}.port"), self.port);
        if self.service_port != 0 {
            check_port(faults, format!("{at}.servicePort"), self.service_port);
        }
        check_address(faults, format!("{at}.address"), &self.address);
        check_address(faults, format!("{at}.serviceAddress"), &self.service_address);
        check_tags(faults, at, &self.tags);
        if let Some(protocol) = self.tags.get(tag::PROTOCOL) {
            let is_known = PROTOCOLS.iter().any(|known| known.eq_ignore_ascii_case(protocol));
            let problem = format!("{protocol:?} is not one of {}", PROTOCOLS.join(", "));
            faults.require(is_known, format!("{at}.tags[{:?}]", tag::PROTOCOL), problem);
        }
    }
}

fn check_port(faults: &mut Faults, field: String, port: u32) {
    faults.require((1..=65535).contains(&port), field, "must be from 1 to 65535");
}

fn check_address(faults: &mut Faults, field: String, address: &str) {
    faults.require(address.is_empty() || address.parse::<IpAddr>().is_ok(), field, "must be an IP address");
}

fn check_tags(faults: &mut Faults, at: &str, tags: &Labels) {
    let field = |key: &str| format!("{at}.tags[{key:?}]");
    let is_made_of = |text: &str, signs: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    faults.require(tags.contains_key(tag::SERVICE), field(tag::SERVICE), "is missing; name the service there");
    for (key, value) in tags {
        faults.require(is_made_of(key, "._:/-"), field(key), "the key must be made of letters, digits and ._:/-");
        faults.require(is_made_of(value, "._:-"), field(key), "the value must be made of letters, digits and ._:-");
    }
}
