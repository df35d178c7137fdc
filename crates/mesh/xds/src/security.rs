//! Which calls use mutual TLS, and which endpoints a client can therefore be given. Everything here is pure.

use std::sync::Arc;

use crate::translate::Zones;
use crate::{Endpoint, Tags};

/// The annotation with which a Service of a permissive Mesh opts in, and the tag that its inbounds then have.
pub const MTLS_TAG: &str = "navarch.io/mtls";
/// The bootstrap file's certificate provider.
pub(crate) const PROVIDER: &str = "navarch";
/// The entry of `node.metadata` that lists [`Features`].
pub(crate) const FEATURES_KEY: &str = "navarch.io/features";
pub(crate) const ALL_FEATURES: &str = "mtls,connect";

/// Which of a Mesh's services use mutual TLS. No gRPC server takes both TLS and plain text on one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mtls {
    #[default]
    Off,
    /// Those that opt in.
    Permissive,
    Strict,
}

impl Mtls {
    /// Whether an inbound with these tags demands it.
    pub fn covers(self, tags: &Tags) -> bool {
        match self {
            Self::Off => false,
            Self::Permissive => matches!(tags.get(MTLS_TAG).map(String::as_str), Some("enabled" | "true")),
            Self::Strict => true,
        }
    }
}

/// What a client can do. It would reject a Cluster that asks for more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Its bootstrap file names a certificate.
    pub mtls: bool,
    /// It can dial through an HTTP proxy that xDS names.
    pub connect: bool,
    pub library: Library,
}

/// The libraries that need a resource in a form of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Library {
    Java,
    Node,
    #[default]
    Other,
}

impl Features {
    pub(crate) fn declared(metadata: &Tags, user_agent: &str) -> Self {
        let has = |feature: &str| metadata.get(FEATURES_KEY).is_some_and(|all| all.split(',').any(|it| it == feature));
        let library = match user_agent.split(' ').nth(1) {
            Some("Java") => Library::Java,
            Some("Node") => Library::Node,
            _ => Library::Other,
        };
        // One bootstrap file serves every library, and Node's is known to lack this.
        Self { mtls: has("mtls"), connect: has("connect") && library != Library::Node, library }
    }
}

/// How one client calls one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Transport {
    Plain,
    /// The service demands a certificate, and the client has none.
    Refused,
    Tls,
    /// TLS, through the ingress of each zone that has one.
    Connect,
}

impl Transport {
    /// A Cluster has one transport. So in a permissive Mesh, one zone's opting in decides for all.
    pub fn choose(mtls: Mtls, zones: &Zones, features: Features, has_ingresses: bool) -> Self {
        let mut endpoints = zones.values().flat_map(|endpoints| endpoints.iter());
        let is_secured = match mtls {
            Mtls::Off => false,
            Mtls::Permissive => endpoints.any(|endpoint| mtls.covers(&endpoint.tags)),
            Mtls::Strict => true,
        };
        match features {
            _ if !is_secured => Self::Plain,
            Features { mtls: false, .. } => Self::Refused,
            Features { connect: true, .. } if has_ingresses => Self::Connect,
            Features { .. } => Self::Tls,
        }
    }

    /// The endpoints that can be called in this way.
    pub fn reachable(self, mtls: Mtls, zones: &Zones) -> Zones {
        let of_zone = |(zone, endpoints): (&String, &Arc<[Endpoint]>)| {
            let uses_ingress = self == Self::Connect && endpoints.iter().any(|endpoint| endpoint.ingress.is_some());
            let is_reachable = |endpoint: &&Endpoint| match self {
                Self::Plain => endpoint.ingress.is_none(),
                Self::Refused => false,
                Self::Tls | Self::Connect => endpoint.ingress.is_some() == uses_ingress && mtls.covers(&endpoint.tags),
            };
            if endpoints.iter().all(|endpoint| is_reachable(&endpoint)) {
                return (zone.clone(), endpoints.clone());
            }
            (zone.clone(), endpoints.iter().filter(is_reachable).cloned().collect())
        };
        zones.iter().map(of_zone).collect()
    }
}

/// What is known of the gRPC server behind one listening address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// The labels of each pod or Dataplane that it may be, with [`MTLS_TAG`] where that port has opted in.
    pub candidates: Vec<Tags>,
}

impl Workload {
    /// A server that nothing is known of is not opened to plain text.
    pub(crate) fn demands_tls(&self, mtls: Mtls) -> bool {
        mtls != Mtls::Off && (self.candidates.is_empty() || self.candidates.iter().any(|tags| mtls.covers(tags)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each endpoint is `ZONE:PORT`, with `+` if it has opted in and `>` if it is behind an ingress.
    #[track_caller]
    fn check(mtls: Mtls, endpoints: &str, declared: &str, expected: (Transport, &[u16])) {
        let mut zones = std::collections::BTreeMap::<String, Vec<Endpoint>>::new();
        for text in endpoints.split_whitespace() {
            let (zone, port) = text.trim_end_matches(['+', '>']).split_once(':').unwrap();
            let tags = Tags::from_iter(text.contains('+').then(|| (MTLS_TAG.to_owned(), "enabled".to_owned())));
            let address = format!("127.0.0.1:{port}").parse().unwrap();
            let endpoint = Endpoint { address, tags: Arc::new(tags), ingress: text.contains('>').then_some(address) };
            zones.entry(zone.to_owned()).or_default().push(endpoint);
        }
        let zones = Zones::from_iter(zones.into_iter().map(|(zone, endpoints)| (zone, endpoints.into())));
        let (declared, agent) = declared.split_once(" by ").unwrap_or((declared, "gRPC C-core"));
        let features = Features::declared(&[(FEATURES_KEY.to_owned(), declared.to_owned())].into(), agent);
        let transport = Transport::choose(mtls, &zones, features, endpoints.contains('>'));
        let reachable = transport.reachable(mtls, &zones);
        let ports = Vec::from_iter(reachable.values().flat_map(|it| it.iter()).map(|it| it.address.port()));
        assert_eq!((transport, &ports[..]), expected);
    }

    #[test]
    fn a_client_without_a_certificate_gets_no_endpoint_that_demands_one() {
        check(Mtls::Off, "a:1+ b:2", ALL_FEATURES, (Transport::Plain, &[1, 2]));
        check(Mtls::Strict, "a:1 b:2", ALL_FEATURES, (Transport::Tls, &[1, 2]));
        check(Mtls::Strict, "", ALL_FEATURES, (Transport::Tls, &[]));
        check(Mtls::Strict, "a:1 b:2", "", (Transport::Refused, &[]));
    }

    #[test]
    fn in_a_permissive_mesh_one_zones_opting_in_decides() {
        check(Mtls::Permissive, "a:1 b:2", ALL_FEATURES, (Transport::Plain, &[1, 2]));
        check(Mtls::Permissive, "a:1 b:2+", ALL_FEATURES, (Transport::Tls, &[2]));
        check(Mtls::Permissive, "a:1 b:2+", "", (Transport::Refused, &[]));
    }

    #[test]
    fn only_a_client_that_can_connect_is_sent_through_an_ingress() {
        let endpoints = "a:1 b:2 b:3> c:4";
        check(Mtls::Strict, endpoints, ALL_FEATURES, (Transport::Connect, &[1, 3, 4]));
        check(Mtls::Strict, endpoints, "mtls", (Transport::Tls, &[1, 2, 4]));
        check(Mtls::Strict, endpoints, "mtls,connect by gRPC Node Pure JS 1.14.1", (Transport::Tls, &[1, 2, 4]));
        check(Mtls::Off, endpoints, ALL_FEATURES, (Transport::Plain, &[1, 2, 4]));
    }
}
