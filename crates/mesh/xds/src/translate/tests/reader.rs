//! Reads resources as a gRPC client does.

use std::collections::BTreeMap;
use std::sync::Arc;

use envoy_types::pb::envoy::config::core::v3::{address, socket_address};
use envoy_types::pb::envoy::config::endpoint::v3::{ClusterLoadAssignment, LocalityLbEndpoints, lb_endpoint};
use envoy_types::pb::envoy::config::route::v3::header_matcher::HeaderMatchSpecifier;
use envoy_types::pb::envoy::config::route::v3::route_action::ClusterSpecifier;
use envoy_types::pb::envoy::config::route::v3::route_match::PathSpecifier;
use envoy_types::pb::envoy::config::route::v3::{HeaderMatcher, Route, RouteAction, RouteConfiguration, route};
use envoy_types::pb::envoy::r#type::matcher::v3::string_matcher::MatchPattern;
use envoy_types::pb::google::protobuf::Any;
use prost::Message;
use regex::Regex;

use crate::catalog::Watch;
use crate::translate::{ClusterName, Resource};
use crate::{Catalog, Identity, Tags};

pub const SERVICE: &str = "cart_shop_svc_80";

pub struct Reader {
    pub routes: Vec<(Route, Option<Regex>)>,
    watch: Watch,
}

impl Reader {
    pub fn new(catalog: &Catalog, zone: &str, parameters: Tags) -> Self {
        let client = Identity { mesh: "default".into(), zone: zone.into(), parameters, ..Identity::default() };
        let watch = Watch::new(catalog, 0, &Arc::default(), &Arc::new(client), SERVICE);
        let compiled = |route: Route| match &route.r#match.as_ref().unwrap().path_specifier {
            Some(PathSpecifier::SafeRegex(path)) => {
                (route.clone(), Some(Regex::new(&format!("^(?:{})$", path.regex)).unwrap()))
            }
            _ => (route, None),
        };
        let routes = decode::<RouteConfiguration>(&watch.routes()).virtual_hosts.remove(0).routes;
        Self { routes: routes.into_iter().map(compiled).collect(), watch }
    }

    pub fn action(&self, path: &str, headers: &Tags) -> Option<&RouteAction> {
        let matches = |(route, regex): &&(Route, Option<Regex>)| {
            let matcher = route.r#match.as_ref().unwrap();
            let has_path = match matcher.path_specifier.as_ref().unwrap() {
                PathSpecifier::Prefix(prefix) => path.starts_with(prefix),
                PathSpecifier::Path(exact) => path == exact,
                _ => regex.as_ref().unwrap().is_match(path),
            };
            has_path && matcher.headers.iter().all(|header| has_header(header, headers))
        };
        match self.routes.iter().find(matches).expect("the last route matches every call").0.action.as_ref()? {
            route::Action::Route(action) => Some(action),
            _ => None,
        }
    }

    /// The share of such calls that goes to each port. It is empty if they fail.
    pub fn shares(&self, path: &str, headers: &Tags) -> BTreeMap<u32, f64> {
        let clusters = match self.action(path, headers).and_then(|action| action.cluster_specifier.clone()) {
            Some(ClusterSpecifier::Cluster(name)) => vec![(name, 1)],
            Some(ClusterSpecifier::WeightedClusters(split)) => {
                split.clusters.into_iter().map(|cluster| (cluster.name, cluster.weight.unwrap().value)).collect()
            }
            _ => Vec::new(),
        };
        let total = clusters.iter().try_fold(0, |sum: u32, (_, weight)| sum.checked_add(*weight)).unwrap();
        let mut shares = BTreeMap::new();
        for (name, weight) in clusters {
            let nearest =
                Vec::from_iter(self.localities(&name).iter().filter(|zone| zone.priority == 0).flat_map(ports));
            for port in &nearest {
                *shares.entry(*port).or_default() += f64::from(weight) / f64::from(total) / nearest.len() as f64;
            }
        }
        shares
    }

    pub fn localities(&self, cluster: &str) -> Vec<LocalityLbEndpoints> {
        let subset = self.watch.subset(ClusterName::parse(cluster).unwrap().subset).unwrap();
        decode::<ClusterLoadAssignment>(&self.watch.assignment(cluster, &subset)).endpoints
    }
}

fn has_header(matcher: &HeaderMatcher, headers: &Tags) -> bool {
    let Some(value) = headers.get(&matcher.name) else { return false };
    match matcher.header_match_specifier.as_ref().unwrap() {
        HeaderMatchSpecifier::PresentMatch(wanted) => *wanted,
        HeaderMatchSpecifier::RangeMatch(range) => {
            value.parse().is_ok_and(|n: i64| (range.start..range.end).contains(&n))
        }
        HeaderMatchSpecifier::StringMatch(text) => match text.match_pattern.as_ref().unwrap() {
            MatchPattern::Exact(text) => value == text,
            MatchPattern::Prefix(text) => value.starts_with(text),
            MatchPattern::Suffix(text) => value.ends_with(text),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    }
}

pub fn ports(locality: &LocalityLbEndpoints) -> Vec<u32> {
    let ports = locality.lb_endpoints.iter().map(|entry| {
        let Some(lb_endpoint::HostIdentifier::Endpoint(endpoint)) = entry.host_identifier.clone() else { panic!() };
        let Some(address::Address::SocketAddress(socket)) = endpoint.address.unwrap().address else { panic!() };
        let Some(socket_address::PortSpecifier::PortValue(port)) = socket.port_specifier else { panic!() };
        port
    });
    ports.collect()
}

pub fn decode<M: Message + Default>(resource: &Resource) -> M {
    M::decode(Any::decode(resource.0.clone()).unwrap().value.as_slice()).unwrap()
}
