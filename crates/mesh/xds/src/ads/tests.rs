//! The protocol, one request at a time.

mod network;
mod security;

use std::net::SocketAddr;
use std::sync::Arc;

use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;
use envoy_types::pb::envoy::config::route::v3::{RouteConfiguration, route, route_action};
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::google::rpc::Status;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use prost::Message;
use serde_json::json;

use super::clients::Registration;
use super::session::{Response, Session};
use crate::ResourceType::{self, Cluster, Endpoint as Assignment, Listener, Route};
use crate::rules::Kind;
use crate::{
    Authenticator, Catalog, Client, ClientCredential, Counts, Endpoint, Event, Identity, Node, Refusal, Server,
    ServiceId, Tags,
};

/// Admits all but the node `stranger`. The identity of the node `passing` has run out at once.
#[derive(Default)]
struct Open(Mutex<Vec<Event>>);

impl Authenticator for Open {
    fn identify<'a>(&'a self, _: &'a ClientCredential, node: &'a Node) -> BoxFuture<'a, Result<Identity, Refusal>> {
        Box::pin(async {
            match node.id.as_str() {
                "stranger" => Err(Refusal::Forbidden("not here".into())),
                id => Ok(Identity { valid_for: (id == "passing").then(Default::default), ..identity("default") }),
            }
        })
    }

    fn observe(&self, event: Event, _: &Client) {
        self.0.lock().push(event);
    }
}

fn identity(mesh: &str) -> Identity {
    Identity {
        mesh: mesh.into(),
        zone: "east".into(),
        parameters: [("app".into(), "web".into())].into(),
        ..Identity::default()
    }
}

struct World {
    catalog: Catalog,
    server: Server,
    authenticator: Arc<Open>,
    registry: Registry,
}

impl World {
    /// Has the services `a` and `b`.
    fn new() -> Self {
        let (catalog, authenticator, mut registry) =
            (Catalog::default(), Arc::new(Open::default()), Registry::default());
        let world = Self {
            server: Server::new(catalog.clone(), authenticator.clone(), &mut registry),
            catalog,
            authenticator,
            registry,
        };
        world.provide("a", [1, 2]);
        world.provide("b", [3]);
        world
    }

    fn provide(&self, tag: &str, ports: impl IntoIterator<Item = u16>) {
        let endpoint = |port| Endpoint {
            address: SocketAddr::from(([127, 0, 0, 1], port)),
            tags: Arc::new(Tags::new()),
            ingress: None,
        };
        let service = ServiceId { mesh: "default".into(), tag: tag.into() };
        self.catalog.set_endpoints("east", &service, ports.into_iter().map(endpoint).collect());
    }

    fn prefer(&self, port: u16) {
        let spec = json!({"scope": "application", "key": "web", "conditions": [format!("=> port={port}")]});
        self.catalog.set_rule(Kind::ConditionRoute, "prefer", "default", &spec);
    }

    fn connect(&self, mesh: &str) -> Peer {
        self.connect_as(identity(mesh))
    }

    fn connect_as(&self, identity: Identity) -> Peer {
        let registration =
            Registration::new(self.server.clone(), identity, Node::default(), ([127, 0, 0, 1], 1).into());
        Peer { session: Session::new(registration), nonces: Default::default() }
    }
}

struct Peer {
    session: Session,
    nonces: [String; 4],
}

impl Peer {
    fn request(&self, kind: ResourceType, names: &[&str]) -> DiscoveryRequest {
        DiscoveryRequest { response_nonce: self.nonces[kind as usize].clone(), ..request(kind, names) }
    }

    fn ask(&mut self, kind: ResourceType, names: &[&str]) -> Vec<String> {
        self.send(self.request(kind, names))
    }

    fn send(&mut self, request: DiscoveryRequest) -> Vec<String> {
        self.session.receive(request).unwrap();
        self.hear()
    }

    /// Each response that is due, as its type and its resources.
    fn hear(&mut self) -> Vec<String> {
        let mut heard = Vec::new();
        while let Some(Response { type_url, nonce, resources, version_info }) = self.session.respond() {
            let kind = ResourceType::ALL.into_iter().find(|kind| kind.url() == type_url).unwrap();
            assert!(!version_info.is_empty() && !self.nonces.contains(&nonce));
            self.nonces[kind as usize] = nonce;
            let resources = resources.into_iter().map(|bytes| describe(kind, &Any::decode(bytes).unwrap()));
            heard.push(Vec::from_iter([kind.as_str().to_owned()].into_iter().chain(resources)).join(" "));
        }
        heard
    }

    /// Subscribes to the routes of `a`, and returns the cluster that they lead to.
    fn cluster(&mut self) -> String {
        self.ask(Route, &["a"])[0].strip_prefix("rds a>").unwrap().to_owned()
    }
}

fn request(kind: ResourceType, names: &[&str]) -> DiscoveryRequest {
    let resource_names = names.iter().map(|name| name.to_string()).collect();
    DiscoveryRequest { type_url: kind.url().into(), resource_names, ..Default::default() }
}

/// A name, with the last route's cluster or the number of endpoints.
fn describe(kind: ResourceType, resource: &Any) -> String {
    #[derive(Message)]
    struct Named {
        #[prost(string, tag = "1")]
        name: String,
    }
    assert_eq!(resource.type_url, kind.url());
    let bytes = resource.value.as_slice();
    let name = Named::decode(bytes).unwrap().name;
    match kind {
        Listener | Cluster => name,
        Assignment => {
            let localities = ClusterLoadAssignment::decode(bytes).unwrap().endpoints;
            format!("{name}={}", localities.iter().map(|locality| locality.lb_endpoints.len()).sum::<usize>())
        }
        Route => {
            let last = RouteConfiguration::decode(bytes).unwrap().virtual_hosts[0].routes.pop().unwrap();
            let Some(route::Action::Route(action)) = last.action else { panic!("{last:?}") };
            let Some(route_action::ClusterSpecifier::Cluster(cluster)) = action.cluster_specifier else { panic!() };
            format!("{name}>{cluster}")
        }
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_first_request_and_added_names_are_answered_and_an_ack_is_not() {
    let mut peer = World::new().connect("default");
    assert_eq!(peer.ask(Listener, &["a"]), ["lds a"]);
    assert_eq!(peer.ask(Listener, &["a"]), NOTHING);
    assert_eq!(peer.ask(Listener, &["a", "cart.shop:80", "not/a/service"]), ["lds a cart.shop:80"]);
    assert_eq!(peer.ask(Cluster, &[]), ["cds"]);
    assert_eq!(peer.ask(Cluster, &["a"]), ["cds a"]);
    assert_eq!(peer.ask(Cluster, &["a", "b", "b"]), ["cds a b"]);
    assert_eq!(peer.ask(Assignment, &["a"]), ["eds a=2"]);
    assert_eq!(peer.ask(Assignment, &["a", "b"]), ["eds b=1"]);
    assert_eq!(peer.send(DiscoveryRequest { type_url: "other".into(), ..request(Route, &["a"]) }), NOTHING);
}

#[test]
fn a_new_stream_gets_everything_whatever_it_quotes() {
    let quoting = DiscoveryRequest { version_info: "1".into(), response_nonce: "1".into(), ..request(Route, &["a"]) };
    assert_eq!(World::new().connect("default").send(quoting), ["rds a>a"]);
}

#[test]
fn a_change_reaches_only_those_whose_resources_it_changes() {
    let world = World::new();
    let (mut of_a, mut of_b, mut elsewhere) =
        (world.connect("default"), world.connect("default"), world.connect("other"));
    of_a.cluster();
    of_a.ask(Assignment, &["a"]);
    of_b.ask(Assignment, &["b"]);
    assert_eq!(elsewhere.ask(Assignment, &["a"]), ["eds a=0"]);
    elsewhere.cluster();
    world.provide("a", [1]);
    world.provide("a", [1, 2, 3]);
    assert_eq!([of_a.hear(), of_b.hear(), elsewhere.hear()], [vec!["eds a=3"], vec![], vec![]]);
    world.provide("a", [3, 2, 1]);
    world.catalog.set_rule(Kind::ConditionRoute, "other", "default", &json!({"key": "till", "conditions": ["=>"]}));
    assert_eq!(of_a.hear(), NOTHING);
    world.prefer(1);
    assert_eq!([of_a.hear().len(), of_b.hear().len(), elsewhere.hear().len()], [1, 0, 0]);
}

#[test]
fn clients_that_see_the_same_share_its_bytes() {
    let world = World::new();
    world.prefer(1);
    for kind in ResourceType::ALL {
        let mut peers = [world.connect("default"), world.connect("default")];
        let [first, second] = peers.each_mut().map(|peer| {
            peer.session.receive(request(kind, &["a"])).unwrap();
            peer.session.respond().unwrap().resources.remove(0)
        });
        assert_eq!(first.as_ptr(), second.as_ptr(), "{kind:?}");
    }
}

#[test]
fn a_service_may_come_after_its_client_and_go_before_it() {
    let world = World::new();
    let mut peer = world.connect("default");
    assert_eq!(peer.ask(Assignment, &["c"]), ["eds c=0"]);
    world.provide("c", [9]);
    assert_eq!(peer.hear(), ["eds c=1"]);
    world.catalog.set_zone("east", Default::default());
    assert_eq!(peer.hear(), ["eds c=0"]);
    assert!(world.catalog.services().is_empty());
}

#[test]
fn unsubscribing_ends_pushes_and_subscribing_again_resends() {
    let world = World::new();
    let mut peer = world.connect("default");
    peer.ask(Assignment, &["a", "b"]);
    assert_eq!(world.server.clients()[0].services, ["a", "b"]);
    assert_eq!(peer.ask(Assignment, &[]), NOTHING);
    world.provide("a", [1]);
    assert_eq!(peer.hear(), NOTHING);
    assert_eq!(peer.ask(Assignment, &["b"]), ["eds b=1"]);
}

#[test]
fn a_stale_request_is_not_answered_but_what_it_dropped_is_sent_again() {
    let world = World::new();
    let mut peer = world.connect("default");
    peer.ask(Assignment, &["a", "b"]);
    let stale = peer.request(Assignment, &["a", "c"]);
    world.provide("a", [1]);
    assert_eq!(peer.hear(), ["eds a=1"]);
    assert_eq!(peer.send(stale), NOTHING);
    assert_eq!(peer.ask(Assignment, &["a", "b", "c"]), ["eds b=1 c=0"]);
}

#[test]
fn a_nack_is_counted_once_and_not_answered_until_the_content_changes() {
    let world = World::new();
    let mut peer = world.connect("default");
    peer.ask(Assignment, &["a"]);
    let error_detail = Some(Status { message: format!("bad\n{}", "é".repeat(5000)), ..Default::default() });
    let nack = DiscoveryRequest { error_detail, ..peer.request(Assignment, &["a"]) };
    assert_eq!([peer.send(nack.clone()), peer.send(nack)], [NOTHING, NOTHING]);
    world.provide("a", [1]);
    assert_eq!(peer.hear(), ["eds a=1"]);
    peer.ask(Assignment, &["a"]);

    let client = world.server.clients().remove(0);
    assert_eq!(client.total(), Counts { sent: 2, acknowledged: 1, rejected: 1 });
    assert_eq!(client.counts(Assignment), client.total());
    let message = client.last_rejection.unwrap().message;
    assert!(message.starts_with("bad é") && message.chars().count() == 1024);
    drop(peer);
    assert_eq!(*world.authenticator.0.lock(), [Event::Connected, Event::Rejected, Event::Disconnected]);
    let mut metrics = String::new();
    prometheus_client::encoding::text::encode(&mut metrics, &world.registry).unwrap();
    assert!(
        metrics.contains("navarch_xds_nacks_total{type=\"eds\"} 1\n") && metrics.contains("navarch_xds_streams 0\n"),
        "{metrics}"
    );
}

#[test]
fn a_client_that_falls_behind_gets_only_the_latest_once_it_catches_up() {
    let world = World::new();
    let mut peer = world.connect("default");
    peer.ask(Assignment, &["a"]);
    let pushes = (3..=100).flat_map(|count| {
        world.provide("a", 1..=count);
        peer.hear()
    });
    assert_eq!(pushes.count(), 7);
    assert_eq!(peer.ask(Assignment, &["a"]), ["eds a=100"]);
}

#[test]
fn a_cluster_falls_back_in_place_and_outlives_its_route() {
    let world = World::new();
    world.provide("a", 1..=4);
    world.prefer(1);
    let mut peer = world.connect("default");
    let first = peer.cluster();
    assert_eq!(peer.ask(Assignment, &[&first]), [format!("eds {first}=1")]);
    world.provide("a", 2..=4);
    assert_eq!(peer.hear(), [format!("eds {first}=3")]);

    world.prefer(2);
    let second = peer.hear()[0].strip_prefix("rds a>").unwrap().to_owned();
    world.catalog.remove_rule(Kind::ConditionRoute, "prefer");
    assert_eq!(peer.hear(), ["rds a>a"]);
    assert_eq!(peer.ask(Assignment, &[&first, &second]), [format!("eds {second}=1")]);
    world.provide("a", 2..=3);
    assert_eq!(peer.hear(), [format!("eds {first}=2")]);
}

#[test]
fn another_process_understands_a_clusters_name_and_never_empties_one_that_it_does_not() {
    let with_rule = |port| {
        let world = World::new();
        world.prefer(port);
        world.connect("default")
    };
    let name = with_rule(1).cluster();
    assert_eq!(with_rule(1).ask(Assignment, &[&name]), [format!("eds {name}=1")]);
    let mut changed = with_rule(2);
    assert_eq!(changed.ask(Cluster, &[&name]), [format!("cds {name}")]);
    assert_eq!(changed.ask(Assignment, &[&name]), ["eds"]);
}

#[test]
fn a_stream_may_not_ask_for_everything() {
    let names = Vec::from_iter((0..1001).map(|number| format!("s{number}")));
    for kind in [Listener, Route, Assignment] {
        let greedy = DiscoveryRequest { resource_names: names.clone(), ..request(kind, &[]) };
        let refusal = World::new().connect("default").session.receive(greedy).unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
    }
}
