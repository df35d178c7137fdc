//! `grpcio` against the xDS server alone, where changes can come faster than any cluster would make them.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::BoxFuture;
use navarch_xds::rules::Kind;
use navarch_xds::{
    Authenticator, Bootstrap, Catalog, Client, ClientCredential, Credentials, Endpoint, Event, Identity, Node, Refusal,
};
use navarch_xds::{ResourceType, Server, ServiceId, Tags};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::GET;
use crate::harness::grpc::{Library, Peer};
use crate::harness::{block_on, eventually};

const ALL: [&str; 3] = ["v1", "v2", "v3"];

struct Anyone;

impl Authenticator for Anyone {
    fn identify<'a>(&'a self, _: &'a ClientCredential, node: &'a Node) -> BoxFuture<'a, Result<Identity, Refusal>> {
        let (zone, parameters) = (node.zone.clone(), node.metadata.clone());
        Box::pin(async { Ok(Identity { mesh: "default".into(), zone, parameters, ..Identity::default() }) })
    }

    fn observe(&self, _: Event, _: &Client) {}
}

/// Servers named for their versions, an xDS server that has none of them yet, and a client in the zone `east`.
struct Stage {
    client: Peer,
    catalog: Catalog,
    server: Server,
    ports: [u16; 3],
    _servers: Peer,
    _close: DropGuard,
}

impl Stage {
    fn new() -> Self {
        Self::with(Library::Python)
    }

    fn with(library: Library) -> Self {
        let (catalog, close, mut servers) = (Catalog::default(), CancellationToken::new(), Peer::for_servers());
        let server = Server::new(catalog.clone(), Arc::new(Anyone), &mut Default::default());
        let address = block_on(async {
            let (listener, server, close) =
                (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.clone(), close.clone());
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move { server.serve(listener, None, close).await });
            address
        });
        catalog.complete();
        let bootstrap = Bootstrap {
            server: address.to_string(),
            credentials: Credentials::Plain,
            node_id: "web-1".into(),
            zone: "east".into(),
            metadata: Tags::from([("application".into(), "web".into()), ("wanted".into(), "v3".into())]),
            certificates: None,
        };
        let client = Peer::client_of(library, &bootstrap.to_json(), "xds:///cart.shop:80");
        Self {
            client,
            catalog,
            server,
            ports: ALL.map(|name| servers.serve(name)),
            _servers: servers,
            _close: close.drop_guard(),
        }
    }

    fn provide(&self, zone: &str, versions: &[usize]) {
        let endpoint = |version: &usize| Endpoint {
            address: SocketAddr::from(([127, 0, 0, 1], self.ports[version - 1])),
            tags: Arc::new([("version".into(), format!("v{version}"))].into()),
            ingress: None,
        };
        let service = ServiceId { mesh: "default".into(), tag: "cart_shop_svc_80".into() };
        self.catalog.set_endpoints(zone, &service, versions.iter().map(endpoint).collect());
    }

    fn conditions(&self, conditions: &[&str]) {
        let spec = json!({"scope": "service", "key": "shop.Cart::", "conditions": conditions});
        self.catalog.set_rule(Kind::ConditionRoute, "cart", "default", &spec);
    }

    fn configure(&self, config: Value) {
        let spec = json!({"scope": "application", "key": "cart", "configs": [config]});
        self.catalog.set_rule(Kind::DynamicConfig, "cart", "default", &spec);
    }

    fn weigh(&self, version: &str, weight: u32) {
        let matches = json!({"param": [{"key": "version", "value": {"exact": version}}]});
        self.configure(json!({"side": "provider", "match": matches, "parameters": {"weight": weight}}));
    }

    #[track_caller]
    fn nothing_was_rejected(&self) {
        let clients = eventually("every response to be answered", || {
            let clients = self.server.clients();
            let is_settled =
                |client: &Client| client.total().rejected > 0 || client.counts(ResourceType::Endpoint).acknowledged > 0;
            anyhow::ensure!(!clients.is_empty() && clients.iter().all(is_settled), "{clients:?}");
            Ok(clients)
        });
        assert!(clients.iter().all(|client| client.last_rejection.is_none()), "{clients:#?}");
    }
}

#[test]
fn calls_go_to_the_nearest_zone_that_has_the_service() {
    let mut stage = Stage::new();
    stage.client.reaches(GET, &["UNAVAILABLE"]);
    for (zone, region) in [("east", "us"), ("west", "us"), ("paris", "eu")] {
        stage.catalog.set_region(zone, region);
    }
    // The addresses overlap, and one is a gateway's.
    stage.provide("paris", &[1, 3, 3]);
    stage.provide("west", &[2]);
    stage.provide("east", &[1]);
    stage.client.reaches(GET, &["v1"]);
    stage.client.aim("xds:///cart_shop_svc_80");
    stage.client.reaches(GET, &["v1"]);
    stage.client.keep_calling(GET);
    stage.provide("east", &[]);
    stage.client.reaches(GET, &["v2"]);
    stage.provide("west", &[]);
    stage.client.reaches(GET, &["v1", "v3"]);
    stage.client.none_failed();
    stage.provide("paris", &[]);
    stage.client.reaches(GET, &["UNAVAILABLE"]);
    stage.nothing_was_rejected();
}

#[test]
fn each_form_of_condition_is_understood() {
    check_conditions(Stage::new());
}

#[test]
fn nodes_client_understands_each_form_of_condition() {
    check_conditions(Stage::with(Library::Node));
}

fn check_conditions(mut stage: Stage) {
    stage.provide("east", &[1, 2, 3]);
    stage.conditions(&[
        "method=Drop =>",
        "method=Get,List* & method!=*Old => version!=v1",
        "attachments[user]=1~100,vip-*,*.test => version=$wanted",
        "method=a.(b+,#-é*[ & attachments[x]!=\\ => version=v1",
    ]);
    stage.client.reaches(GET, &["v2", "v3"]);
    stage.client.reaches("/shop.Cart/ListNew", &["v2", "v3"]);
    stage.client.reaches("/shop.Cart/ListOld", &ALL);
    stage.client.reaches("/shop.Till/Get", &ALL);
    stage.client.reaches("/shop.Cart/Drop", &["UNAVAILABLE"]);
    for user in ["1", "100", "vip-ann", "bob.test"] {
        stage.client.reaches(&format!("{GET} user={user}"), &["v3"]);
    }
    stage.client.reaches(&format!("{GET} user=101"), &["v2", "v3"]);
    stage.client.reaches("/shop.Cart/a.(b+ x=y", &["v1"]);
    stage.client.reaches("/shop.Cart/aX(b+ x=y", &ALL);
    stage.client.reaches("/shop.Cart/Put dubbo.tag=none dubbo.force.tag=true", &["UNAVAILABLE"]);
    stage.nothing_was_rejected();
}

#[test]
fn nodes_client_follows_zones_weights_and_parameters() {
    let mut stage = Stage::with(Library::Node);
    stage.client.reaches(GET, &["UNAVAILABLE"]);
    stage.provide("west", &[3]);
    stage.client.reaches(GET, &["v3"]);
    stage.provide("east", &[1, 2]);
    stage.client.reaches(GET, &["v1", "v2"]);
    stage.configure(json!({"parameters": {"retries": "1", "Hang.timeout": "20", "loadbalance": "leastactive"}}));
    eventually("calls to be retried", || {
        let tally = stage.client.call("/shop.Cart/Flaky", 5);
        anyhow::ensure!(tally.keys().all(|outcome| ALL.contains(&outcome.as_str())), "{tally:?}");
        Ok(())
    });
    stage.client.reaches("/shop.Cart/Hang", &["DEADLINE_EXCEEDED"]);
    stage.weigh("v2", 400);
    stage.client.splits(GET, "v2", 80);
    stage.nothing_was_rejected();
}

#[test]
fn each_dynamic_parameter_is_understood() {
    let mut stage = Stage::new();
    stage.provide("east", &[1, 2, 3]);
    stage.client.reaches("/shop.Cart/Flaky", &["UNAVAILABLE"]);
    stage.configure(json!({"parameters": {"retries": "1", "Hang.timeout": "20", "loadbalance": "leastactive"}}));
    stage.client.reaches("/shop.Cart/Flaky", &ALL);
    stage.client.reaches("/shop.Cart/Hang", &["DEADLINE_EXCEEDED"]);
    stage.configure(json!({"parameters": {"loadbalance": "consistenthash", "hash.header": "user"}}));
    eventually("each user to keep to one server", || {
        let tallies = Vec::from_iter((0..20).map(|user| stage.client.call(&format!("{GET} user={user}"), 5)));
        anyhow::ensure!(
            tallies.iter().all(|tally| tally.len() == 1) && tallies.iter().any(|tally| *tally != tallies[0]),
            "{tallies:?}"
        );
        Ok(())
    });
    stage.weigh("v2", 800);
    stage.client.splits(GET, "v2", 80);
    stage.weigh("v2", 0);
    stage.client.reaches(GET, &["v1", "v3"]);
    stage.nothing_was_rejected();
}

#[test]
fn no_call_fails_while_rules_and_endpoints_churn() {
    let mut stage = Stage::new();
    stage.provide("east", &[1, 2, 3]);
    stage.client.reaches(GET, &ALL);
    stage.client.keep_calling(GET);
    stage.client.keep_calling("/shop.Cart/Put dubbo.tag=gray");
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..400 {
        let version = rng.choice(ALL).unwrap();
        // The TagRoute never takes v1, which is always somewhere: without an untagged provider, calls must fail.
        let gray =
            json!([{"name": "gray", "match": [{"key": "version", "value": {"exact": rng.choice(["v2", "v3"])}}]}]);
        match rng.u8(..8) {
            0 | 1 => stage.conditions(&[&format!("method=Get => version={version}")]),
            2 => stage.weigh(version, rng.choice([0, 10, 100, 500]).unwrap()),
            3 => stage.catalog.set_rule(Kind::TagRoute, "cart", "default", &json!({"key": "cart", "tags": gray})),
            4 => stage.catalog.remove_rule(rng.choice(Kind::ALL).unwrap(), "cart"),
            5 => stage.server.clients().iter().for_each(|client| stage.server.disconnect(client.id)),
            _ => {
                stage.provide("west", &[1]);
                stage.provide("east", &Vec::from_iter((1..=3).filter(|_| rng.bool())));
            }
        }
        let tally = stage.client.call(GET, rng.u32(..4));
        assert!(tally.keys().all(|outcome| ALL.contains(&outcome.as_str())), "{tally:?}");
    }
    stage.client.none_failed();
    stage.nothing_was_rejected();
}
