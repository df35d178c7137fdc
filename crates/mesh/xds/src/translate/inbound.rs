//! What a gRPC server is sent: a Listener with its TLS, and routes with its authorization.
//!
//! Any change of a Listener drains its connections, so all that policies decide is in the routes.

use std::net::SocketAddr;

use envoy_types::pb::envoy::config::core::v3::TrafficDirection;
use envoy_types::pb::envoy::config::listener::v3 as lds;
use envoy_types::pb::envoy::config::rbac::v3 as rbac;
use envoy_types::pb::envoy::config::rbac::v3::principal::{Authenticated, Identifier, Set};
use envoy_types::pb::envoy::config::route::v3 as rds;
use envoy_types::pb::envoy::config::route::v3::header_matcher::HeaderMatchSpecifier;
use envoy_types::pb::envoy::extensions::filters::http::rbac::v3 as filter;
use envoy_types::pb::envoy::r#type::matcher::v3::string_matcher::MatchPattern;
use envoy_types::pb::envoy::r#type::matcher::v3::{PathMatcher, RegexMatcher, StringMatcher, path_matcher};

use super::resources::{connection_manager, http_filter, packed, socket_address};
use super::{Resource, transport};
use crate::ResourceType;
use crate::authorization::{Glob, Test};

/// Starts the names of a server's Listener and of its routes. No service's name does.
pub const SERVER_PREFIX: &str = "grpc/server?xds.resource.listening_address=";
const RBAC_FILTER: &str = "envoy.filters.http.rbac";

/// The address in such a name.
pub fn listening_address(name: &str) -> Option<SocketAddr> {
    name.strip_prefix(SERVER_PREFIX)?.parse().ok()
}

/// `accepted` counts only where the routes do not override it.
pub fn server_listener(name: &str, address: SocketAddr, demands_tls: bool, accepted: &Test) -> Resource {
    // A server compares the host as text, and IPv6 has many spellings.
    let host = name.trim_start_matches(SERVER_PREFIX).rsplit_once(':').map_or("", |(host, _)| host);
    let mut manager = connection_manager(name, vec![http_filter(RBAC_FILTER, packed(&authorization(accepted)))]);
    // Node's server misses a change of TLS unless the filters change too.
    manager.stat_prefix = if demands_tls { "mtls" } else { "plain" }.to_owned();
    let chain = lds::FilterChain {
        name: "inbound".to_owned(),
        filters: vec![lds::Filter {
            name: "envoy.filters.network.http_connection_manager".to_owned(),
            config_type: Some(lds::filter::ConfigType::TypedConfig(packed(&manager))),
        }],
        transport_socket: demands_tls.then(transport::of_server),
        ..Default::default()
    };
    let listener = lds::Listener {
        name: name.to_owned(),
        address: Some(socket_address(host.trim_matches(['[', ']']), address.port())),
        filter_chains: vec![chain],
        traffic_direction: TrafficDirection::Inbound.into(),
        ..Default::default()
    };
    Resource::new(ResourceType::Listener, &listener)
}

pub fn server_routes(name: &str, accepted: &Test) -> Resource {
    let everything = Some(rds::route_match::PathSpecifier::Prefix(String::new()));
    let per_route = filter::RbacPerRoute { rbac: Some(authorization(accepted)) };
    let route = rds::Route {
        r#match: Some(rds::RouteMatch { path_specifier: everything, ..Default::default() }),
        action: Some(rds::route::Action::NonForwardingAction(rds::NonForwardingAction {})),
        typed_per_filter_config: [(RBAC_FILTER.to_owned(), packed(&per_route))].into(),
        ..Default::default()
    };
    let host = rds::VirtualHost {
        name: "inbound".to_owned(),
        domains: vec!["*".to_owned()],
        routes: vec![route],
        ..Default::default()
    };
    let routes = rds::RouteConfiguration { name: name.to_owned(), virtual_hosts: vec![host], ..Default::default() };
    Resource::new(ResourceType::Route, &routes)
}

/// A principal can test all of a call, so one policy holds the whole test.
fn authorization(accepted: &Test) -> filter::Rbac {
    let policy = rbac::Policy {
        permissions: vec![rbac::Permission { rule: Some(rbac::permission::Rule::Any(true)) }],
        principals: vec![principal(accepted)],
        ..Default::default()
    };
    let policies = [("navarch".to_owned(), policy)].into();
    let rules = rbac::Rbac { action: rbac::rbac::Action::Allow.into(), policies, ..Default::default() };
    filter::Rbac { rules: Some(rules), ..Default::default() }
}

fn principal(test: &Test) -> rbac::Principal {
    let set = |tests: &[Test]| Set { ids: tests.iter().map(principal).collect() };
    let identifier = match test {
        Test::Known(true) => Identifier::Any(true),
        // No test of a port is left once the port is known.
        Test::Known(false) | Test::Port(_) => Identifier::NotId(Box::new(principal(&Test::Known(true)))),
        Test::All(tests) => Identifier::AndIds(set(tests)),
        Test::Any(tests) => Identifier::OrIds(set(tests)),
        Test::Not(test) => Identifier::NotId(Box::new(principal(test))),
        Test::Caller(glob) => Identifier::Authenticated(Authenticated { principal_name: Some(matcher(glob)) }),
        Test::Path(glob) => Identifier::UrlPath(PathMatcher { rule: Some(path_matcher::Rule::Path(matcher(glob))) }),
        Test::Header(name, glob) => header(name, matcher(glob)),
        Test::HeaderValue(name, glob) => {
            let regex = MatchPattern::SafeRegex(RegexMatcher { regex: glob.regex_in_list(), ..Default::default() });
            header(name, StringMatcher { match_pattern: Some(regex), ignore_case: false })
        }
    };
    rbac::Principal { identifier: Some(identifier) }
}

fn header(name: &str, value: StringMatcher) -> Identifier {
    Identifier::Header(rds::HeaderMatcher {
        name: name.to_owned(),
        header_match_specifier: Some(HeaderMatchSpecifier::StringMatch(value)),
        ..Default::default()
    })
}

pub(super) fn matcher(glob: &Glob) -> StringMatcher {
    let pattern = match glob.0.strip_suffix("**") {
        Some(prefix) if !prefix.is_empty() && !prefix.contains('*') => MatchPattern::Prefix(prefix.to_owned()),
        _ if !glob.0.contains('*') => MatchPattern::Exact(glob.0.clone()),
        _ => MatchPattern::SafeRegex(RegexMatcher { regex: glob.regex(), ..Default::default() }),
    };
    StringMatcher { match_pattern: Some(pattern), ignore_case: false }
}
