//! The server over real connections.

use std::future::pending;

use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use futures::stream;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::{Assignment, World, describe, request};

async fn listen(world: &World) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), world.server.clone());
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { server.serve(listener, None, CancellationToken::new()).await });
    url
}

/// Has asked for the assignment of `a`.
struct Remote {
    requests: mpsc::Sender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
}

impl Remote {
    async fn connect(url: &str, id: &str) -> Result<Self, Status> {
        let endpoint = Channel::from_shared(url.to_owned()).unwrap().initial_stream_window_size(1 << 16);
        let (requests, mut queue) = mpsc::channel(1);
        let node = Some(Node { id: id.into(), ..Default::default() });
        requests.send(DiscoveryRequest { node, ..request(Assignment, &["a"]) }).await.unwrap();
        let mut client = AggregatedDiscoveryServiceClient::new(endpoint.connect().await.unwrap());
        let response =
            client.stream_aggregated_resources(stream::poll_fn(move |context| queue.poll_recv(context))).await?;
        Ok(Self { requests, responses: response.into_inner() })
    }

    async fn next(&mut self) -> Result<String, Status> {
        let response = self.responses.message().await?.unwrap();
        let ack = DiscoveryRequest { response_nonce: response.nonce, ..request(Assignment, &["a"]) };
        self.requests.send(ack).await.unwrap();
        Ok(describe(Assignment, &response.resources[0]))
    }
}

/// The addresses are only parsed. Nothing listens on them.
#[test]
fn plaintext_is_refused_off_loopback() {
    let allows = |address: &str, has_tls: bool| crate::ads::check_transport(address.parse().unwrap(), has_tls).is_ok();
    for address in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        assert!(allows(address, false) && allows(address, true), "{address}");
    }
    for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"] {
        assert!(!allows(address, false) && allows(address, true), "{address}");
    }
}

#[tokio::test]
async fn the_first_answer_comes_from_complete_state() {
    let (world, other) = (World::new(), World::new());
    let (url, other_url) = (listen(&world).await, listen(&other).await);
    other.catalog.complete();
    let load = async {
        // By the end of these, a server that did not wait would have answered.
        for _ in 0..5 {
            Remote::connect(&other_url, "").await.unwrap().next().await.unwrap();
        }
        world.provide("a", 1..=5);
        world.catalog.complete();
        pending().await
    };
    let first = async { Remote::connect(&url, "").await.unwrap().next().await.unwrap() };
    assert_eq!(tokio::select! { first = first => first, never = load => never }, "a=5");
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_no_other_and_has_no_backlog() {
    let world = World::new();
    let url = listen(&world).await;
    world.catalog.complete();
    let mut slow = Remote::connect(&url, "slow").await.unwrap();
    let mut quick = Remote::connect(&url, "quick").await.unwrap();
    quick.next().await.unwrap();
    for count in 3000..3020 {
        world.provide("a", 1..=count);
        assert_eq!(quick.next().await.unwrap(), format!("a={count}"));
    }
    // Fewer than a client that reads but does not answer: the connection's window is full.
    assert!(world.server.clients()[0].total().sent < 8);
    while slow.next().await.unwrap() != "a=3019" {}
}

#[tokio::test]
async fn a_stream_ends_when_it_is_refused_dismissed_or_out_of_date() {
    let world = World::new();
    let url = listen(&world).await;
    world.catalog.complete();
    assert_eq!(Remote::connect(&url, "stranger").await.err().unwrap().code(), Code::PermissionDenied);
    assert_eq!(Remote::connect(&url, "passing").await.unwrap().next().await.unwrap_err().code(), Code::Unavailable);
    let mut remote = Remote::connect(&url, "").await.unwrap();
    remote.next().await.unwrap();
    world.server.disconnect(world.server.clients().last().unwrap().id);
    assert_eq!(remote.next().await.unwrap_err().code(), Code::Unavailable);
    assert!(world.server.clients().is_empty());
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_and_those_before_it_are_served() {
    let (world, listener) = (World::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (address, server) = (listener.local_addr().unwrap(), world.server.clone());
    tokio::spawn(async move { server.accept(listener, None, 1).await });
    world.catalog.complete();
    let mut first = Remote::connect(&format!("http://{address}"), "").await.unwrap();
    first.next().await.unwrap();

    assert_eq!(TcpStream::connect(address).await.unwrap().read(&mut [0]).await.unwrap(), 0);

    assert_eq!(world.server.0.metrics.refused_connections.get(), 1);
    world.provide("a", 1..=7);
    assert_eq!(first.next().await.unwrap(), "a=7");
    assert_eq!([1024, u64::MAX].map(crate::ads::connection_limit), [768, 50_000]);
}

#[tokio::test]
async fn a_request_past_the_limit_ends_its_stream() {
    let world = World::new();
    let url = listen(&world).await;
    world.catalog.complete();
    assert_eq!(Remote::connect(&url, &"a".repeat(1 << 20)).await.err().unwrap().code(), Code::OutOfRange);
}
