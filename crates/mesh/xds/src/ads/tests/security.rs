//! What servers, and clients of secured services, are sent as things change.

use super::*;
use crate::translate::SERVER_PREFIX;
use crate::{Features, Mtls};

fn member(namespace: &str) -> Identity {
    Identity {
        namespace: namespace.into(),
        features: Features { mtls: true, connect: true, ..Features::default() },
        ..identity("default")
    }
}

/// The types of the responses that are due.
fn due(peer: &mut Peer) -> Vec<ResourceType> {
    let kind = |response: Response| ResourceType::ALL.into_iter().find(|kind| kind.url() == response.type_url).unwrap();
    std::iter::from_fn(|| peer.session.respond()).map(kind).collect()
}

#[test]
fn a_policy_changes_only_the_routes_of_its_namespaces_servers() {
    let (world, name) = (World::new(), format!("{SERVER_PREFIX}[::]:80"));
    world.catalog.set_mesh("default", Some(Mtls::Strict));
    let mut peers = ["shop", "bank"].map(|namespace| world.connect_as(member(namespace)));
    for peer in &mut peers {
        assert_eq!(peer.ask(Listener, &[&name]), [format!("lds {name}")]);
        peer.session.receive(request(Route, &[&name])).unwrap();
        assert_eq!(due(peer), [Route]);
    }
    world.catalog.set_policy("shop", "nobody", Some(&json!({})));
    assert_eq!(peers.each_mut().map(due), [vec![Route], vec![]]);
    world.catalog.set_mesh("default", Some(Mtls::Off));
    assert_eq!(peers.each_mut().map(due), [vec![Listener], vec![Listener, Route]]);
}

#[test]
fn a_server_of_no_known_mesh_or_namespace_is_not_told_to_serve() {
    let (world, name) = (World::new(), format!("{SERVER_PREFIX}0.0.0.0:80"));
    let mut peer = world.connect_as(member("shop"));
    assert_eq!(peer.ask(Listener, &[&name]), ["lds"]);
    world.catalog.set_mesh("default", Some(Mtls::Off));
    assert_eq!(peer.hear(), [format!("lds {name}")]);
    assert_eq!(world.connect_as(member("")).ask(Listener, &[&name]), ["lds"]);
    world.catalog.set_mesh("default", None);
    assert_eq!(peer.hear(), ["lds"]);
}

#[test]
fn a_client_without_a_certificate_loses_its_endpoints_and_is_counted_once() {
    let world = World::new();
    let mut peers = [world.connect_as(member("shop")), world.connect("default")];
    for peer in &mut peers {
        peer.ask(Cluster, &["a", "b"]);
        peer.ask(Assignment, &["a"]);
    }
    world.catalog.set_mesh("default", Some(Mtls::Strict));
    assert_eq!(peers.each_mut().map(Peer::hear), [["cds a b"], ["eds a=0"]]);
    assert_eq!(world.server.0.metrics.without_certificates.get(), 1);
}

#[test]
fn a_client_that_rejects_connect_is_sent_what_it_can_reach_directly() {
    let (world, address) = (World::new(), SocketAddr::from(([127, 0, 0, 1], 9)));
    world.catalog.set_mesh("default", Some(Mtls::Strict));
    let remote = Endpoint { address, tags: Arc::default(), ingress: Some(address) };
    world.catalog.set_endpoints("west", &ServiceId { mesh: "default".into(), tag: "a".into() }, vec![remote]);
    let [mut able, mut unable] = ["shop", "shop"].map(|namespace| world.connect_as(member(namespace)));
    for peer in [&mut able, &mut unable] {
        peer.ask(Cluster, &["a"]);
        assert_eq!(peer.ask(Assignment, &["a"]), NOTHING);
    }
    assert_eq!(able.ask(Cluster, &["a"]), ["eds a=3"]);
    let nack = DiscoveryRequest { error_detail: Some(Status::default()), ..unable.request(Cluster, &["a"]) };
    assert_eq!(unable.send(nack), ["cds a", "eds a=2"]);
}
