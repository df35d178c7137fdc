//! Listeners, Clusters and assignments of endpoints.

use std::collections::BTreeMap;

use bytes::Bytes;
use envoy_types::pb::envoy::config::cluster::v3 as cds;
use envoy_types::pb::envoy::config::core::v3 as base;
use envoy_types::pb::envoy::config::endpoint::v3 as eds;
use envoy_types::pb::envoy::config::listener::v3 as lds;
use envoy_types::pb::envoy::extensions::filters::http::router::v3::Router;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3 as http;
use envoy_types::pb::envoy::extensions::load_balancing_policies::least_request::v3::LeastRequest;
use envoy_types::pb::envoy::extensions::load_balancing_policies::round_robin::v3::RoundRobin;
use envoy_types::pb::envoy::extensions::load_balancing_policies::wrr_locality::v3::WrrLocality;
use envoy_types::pb::google::protobuf::{Any, UInt32Value};
use prost::{Message, Name};

use super::subset::Provider;
use super::{ClusterName, Distance, Home, transport};
use crate::rules::dynamic::Balancer;
use crate::security::{Library, Transport};
use crate::{Endpoint, ResourceType};

/// An encoded `Any`, ready to be copied into a response.
#[derive(Debug, PartialEq)]
pub struct Resource(pub Bytes);

impl Resource {
    pub(super) fn new(kind: ResourceType, message: &impl Message) -> Self {
        Self(Any { type_url: kind.url().to_owned(), value: message.encode_to_vec() }.encode_to_vec().into())
    }
}

/// The routes are named after the service, so every spelling of a target shares them.
pub fn listener(target: &str, service: &str) -> Resource {
    let manager = connection_manager(service, Vec::new());
    let api_listener = Some(lds::ApiListener { api_listener: Some(packed(&manager)) });
    Resource::new(
        ResourceType::Listener,
        &lds::Listener { name: target.to_owned(), api_listener, ..Default::default() },
    )
}

/// Runs `filters` and then the router, by the routes of that name.
pub(super) fn connection_manager(routes: &str, mut filters: Vec<http::HttpFilter>) -> http::HttpConnectionManager {
    filters.push(http_filter("envoy.filters.http.router", packed(&Router::default())));
    let routes = http::Rds { config_source: Some(same_stream()), route_config_name: routes.to_owned() };
    http::HttpConnectionManager {
        route_specifier: Some(http::http_connection_manager::RouteSpecifier::Rds(routes)),
        http_filters: filters,
        ..Default::default()
    }
}

pub(super) fn http_filter(name: &str, config: Any) -> http::HttpFilter {
    let config_type = Some(http::http_filter::ConfigType::TypedConfig(config));
    http::HttpFilter { name: name.to_owned(), config_type, ..Default::default() }
}

pub fn cluster(name: &ClusterName, mesh: &str, transport: Transport, library: Library) -> Resource {
    use cds::cluster::{ClusterDiscoveryType, DiscoveryType, EdsClusterConfig, LbPolicy};
    let (policy, policies) = match name.balancer {
        Balancer::RoundRobin => (LbPolicy::RoundRobin, None),
        Balancer::RingHash => (LbPolicy::RingHash, None),
        // grpc-go up to 1.72 rejects LEAST_REQUEST in the old field, before it reads the list that overrides it.
        Balancer::LeastRequest => (LbPolicy::RoundRobin, Some(least_request_where_known())),
    };
    let cluster = cds::Cluster {
        name: name.to_string(),
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::Eds.into())),
        eds_cluster_config: Some(EdsClusterConfig { eds_config: Some(same_stream()), service_name: String::new() }),
        lb_policy: policy.into(),
        load_balancing_policy: policies,
        transport_socket: transport::of_client(transport, library, mesh, name.service),
        ..Default::default()
    };
    Resource::new(ResourceType::Cluster, &cluster)
}

/// gRPC's C core rejects a Cluster that asks for least-request alone. From a list, a client takes the first it knows.
fn least_request_where_known() -> cds::LoadBalancingPolicy {
    let list = |configs: Vec<Any>| {
        let policy = |config: Any| cds::load_balancing_policy::Policy {
            typed_extension_config: Some(base::TypedExtensionConfig {
                name: config.type_url.clone(),
                typed_config: Some(config),
            }),
        };
        cds::LoadBalancingPolicy { policies: configs.into_iter().map(policy).collect() }
    };
    let within_a_zone = list(vec![packed(&LeastRequest::default()), packed(&RoundRobin::default())]);
    list(vec![packed(&WrrLocality { endpoint_picking_policy: Some(within_a_zone) })])
}

/// The client's own zone comes first, then its region, then the rest, and silent zones last.
pub fn assignment(name: &str, mut providers: Vec<Provider>, home: Home) -> Resource {
    providers.sort_by_cached_key(|(zone, _)| home.distance(zone));
    // A client rejects an address that appears twice, so it goes to the nearest zone that has it.
    let mut owners = BTreeMap::new();
    let mut localities = BTreeMap::<(Distance, &str), eds::LocalityLbEndpoints>::new();
    for (zone, endpoint) in providers {
        let is_new = !owners.contains_key(&endpoint.address);
        if *owners.entry(endpoint.address).or_insert(zone) == zone {
            let locality = localities.entry((home.distance(zone), zone)).or_default();
            locality.load_balancing_weight.get_or_insert(UInt32Value { value: 0 }).value += 1;
            locality.lb_endpoints.extend(is_new.then(|| lb_endpoint(endpoint)));
        }
    }
    // Priorities may have no gaps.
    let mut priorities = BTreeMap::new();
    let placed = |((distance, zone), endpoints): ((Distance, &str), _)| {
        let next = priorities.values().max().map_or(0, |last| last + 1);
        let region = home.topology.regions.get(zone).cloned().unwrap_or_default();
        let locality = Some(base::Locality { region, zone: zone.to_owned(), sub_zone: String::new() });
        eds::LocalityLbEndpoints { locality, priority: *priorities.entry(distance).or_insert(next), ..endpoints }
    };
    let endpoints = localities.into_iter().map(placed).collect();
    let assignment = eds::ClusterLoadAssignment { cluster_name: name.to_owned(), endpoints, ..Default::default() };
    Resource::new(ResourceType::Endpoint, &assignment)
}

pub(super) fn socket_address(host: &str, port: u16) -> base::Address {
    let socket = base::SocketAddress {
        address: host.to_owned(),
        port_specifier: Some(base::socket_address::PortSpecifier::PortValue(port.into())),
        ..Default::default()
    };
    base::Address { address: Some(base::address::Address::SocketAddress(socket)) }
}

fn lb_endpoint(endpoint: &Endpoint) -> eds::LbEndpoint {
    let address = Some(socket_address(&endpoint.address.ip().to_string(), endpoint.address.port()));
    eds::LbEndpoint {
        metadata: endpoint.ingress.map(transport::through),
        health_status: base::HealthStatus::Healthy.into(),
        host_identifier: Some(eds::lb_endpoint::HostIdentifier::Endpoint(eds::Endpoint {
            address,
            ..Default::default()
        })),
        ..Default::default()
    }
}

fn same_stream() -> base::ConfigSource {
    base::ConfigSource {
        config_source_specifier: Some(base::config_source::ConfigSourceSpecifier::Ads(base::AggregatedConfigSource {})),
        resource_api_version: base::ApiVersion::V3.into(),
        ..Default::default()
    }
}

pub(super) fn packed<M: Name>(message: &M) -> Any {
    Any { type_url: format!("type.googleapis.com/{}", M::full_name()), value: message.encode_to_vec() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn least_request_is_only_in_the_list_of_policies() {
        let encoded =
            cluster(&ClusterName::parse("cart~least-request").unwrap(), "m", Transport::Plain, Library::Other).0;
        let sent = cds::Cluster::decode(Any::decode(encoded).unwrap().value.as_slice()).unwrap();
        assert_eq!(sent.lb_policy(), cds::cluster::LbPolicy::RoundRobin);
        assert_eq!(sent.load_balancing_policy, Some(least_request_where_known()));
    }
}
