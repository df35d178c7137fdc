mod model;
mod reader;

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use self::reader::{Reader, SERVICE};
use crate::rules::{self, Kind};
use crate::{Catalog, Endpoint, ServiceId, Tags};

fn service() -> ServiceId {
    ServiceId { mesh: "default".into(), tag: SERVICE.into() }
}

fn endpoint(port: u16, tags: Tags) -> Endpoint {
    Endpoint { address: SocketAddr::from(([127, 0, 0, 1], port)), tags: Arc::new(tags), ingress: None }
}

fn tags(text: &str) -> Tags {
    text.split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn catalog_of(endpoints: Vec<Endpoint>, specs: &[(Kind, Value)]) -> Catalog {
    let catalog = Catalog::default();
    catalog.set_endpoints("east", &service(), endpoints);
    for (index, (kind, spec)) in specs.iter().enumerate() {
        assert_eq!(rules::check(*kind, spec).unwrap().faults, [], "{spec}");
        catalog.set_rule(*kind, &format!("rule-{index:03}"), "default", spec);
    }
    catalog
}

/// For the application `web`, of providers on ports 1 to 3, which have versions v1 to v3.
fn reader(specs: &[(Kind, Value)]) -> Reader {
    let endpoints = (1..=3).map(|port| endpoint(port, tags(&format!("app=basket version=v{port}"))));
    Reader::new(&catalog_of(endpoints.collect(), specs), "east", tags("app=web host=10.1.2.3"))
}

/// `call` is a path and its headers.
#[track_caller]
fn check(specs: &[(Kind, Value)], call: &str, ports: &[u32]) {
    let (path, headers) = call.split_once(' ').unwrap_or((call, ""));
    assert_eq!(Vec::from_iter(reader(specs).shares(path, &tags(headers)).into_keys()), ports, "{call} by {specs:?}");
}

fn condition(scope: &str, key: &str, text: &str) -> (Kind, Value) {
    (Kind::ConditionRoute, json!({"scope": scope, "key": key, "conditions": [text]}))
}

fn configs(scope: &str, key: &str, configs: Value) -> (Kind, Value) {
    (Kind::DynamicConfig, json!({"scope": scope, "key": key, "configs": configs}))
}

/// `zones` gives each zone's region and ports, and `expected` each locality's priority, weight and ports.
#[track_caller]
fn check_localities(zones: &[(&str, &str, &[u16])], expected: &[&str]) {
    let catalog = Catalog::default();
    for (zone, region, ports) in zones {
        catalog.set_region(zone, region);
        catalog.set_endpoints(zone, &service(), ports.iter().map(|port| endpoint(*port, Tags::new())).collect());
    }
    let described = Reader::new(&catalog, "home", Tags::new()).localities(SERVICE).into_iter().map(|entry| {
        let (zone, weight) =
            (&entry.locality.as_ref().unwrap().zone, entry.load_balancing_weight.as_ref().unwrap().value);
        format!("{zone} p{} w{weight} {:?}", entry.priority, reader::ports(&entry))
    });
    assert_eq!(Vec::from_iter(described), expected);
}

#[test]
fn the_own_zone_comes_first_then_its_region_and_priorities_have_no_gaps() {
    let others: [(&str, &str, &[u16]); 3] = [("far", "us", &[4, 5]), ("lost", "", &[6]), ("near", "eu", &[3])];
    let with = |home| [&[home][..], &others].concat();
    check_localities(
        &with(("home", "eu", &[2, 1])),
        &["home p0 w2 [1, 2]", "near p1 w1 [3]", "far p2 w2 [4, 5]", "lost p2 w1 [6]"],
    );
    check_localities(&with(("home", "eu", &[])), &["near p0 w1 [3]", "far p1 w2 [4, 5]", "lost p1 w1 [6]"]);
    check_localities(
        &with(("home", "", &[1])),
        &["home p0 w1 [1]", "far p1 w2 [4, 5]", "lost p1 w1 [6]", "near p1 w1 [3]"],
    );
    check_localities(&[], &[]);
}

#[test]
fn an_address_appears_once_and_a_gateway_weighs_as_much_as_its_pods() {
    let zones: [(&str, &str, &[u16]); 3] = [("far", "us", &[1, 2, 2, 2]), ("home", "eu", &[1]), ("near", "eu", &[1])];
    check_localities(&zones, &["home p0 w1 [1]", "far p1 w3 [2]"]);
}

#[test]
fn a_rule_applies_to_what_its_key_names() {
    let to_v2 = |scope, key| [condition(scope, key, "=> version=v2")];
    check(&to_v2("service", "shop.Cart::"), "/shop.Cart/Get", &[2]);
    check(&to_v2("service", "shop.Cart::"), "/shop.Carts/Get", &[1, 2, 3]);
    check(&to_v2("service", "shop.Cart:2.0:blue"), "/shop.Cart/Get", &[2]);
    check(
        &to_v2("service", "shop.Cart:2.0:blue"),
        "/shop.Cart/Get tri-service-version=2.0 tri-service-group=blue",
        &[2],
    );
    check(&to_v2("service", "shop.Cart:2.0:blue"), "/shop.Cart/Get tri-service-version=3.0", &[1, 2, 3]);
    check(&to_v2("application", "web"), "/any.Thing/Get", &[2]);
    check(&to_v2("application", "basket"), "/any.Thing/Get", &[1, 2, 3]);
    check(&[(Kind::ConditionRoute, json!({"key": "web", "enabled": false, "conditions": ["=>"]}))], "/a/b", &[1, 2, 3]);
    for (key, ports) in
        [("basket", &[3][..]), ("cart", &[3]), ("cart.shop", &[3]), (SERVICE, &[3]), ("web", &[1, 2, 3])]
    {
        let rule = json!({"key": key, "tags": [{"name": "gray", "addresses": ["127.0.0.1:3"]}]});
        check(&[(Kind::TagRoute, rule)], "/a/b dubbo.tag=gray", ports);
    }
}

#[test]
fn a_mapping_confines_a_rule_to_the_interfaces_providers() {
    for (application, ports) in [("basket", &[2][..]), ("till", &[1, 2, 3])] {
        let mapping = json!({"interfaceName": "shop.Cart", "applicationNames": [application]});
        check(&[condition("service", "shop.Cart", "=> version=v2"), (Kind::Mapping, mapping)], "/shop.Cart/Get", ports);
    }
}

#[test]
fn each_kind_of_string_match_chooses_members() {
    let cases: [(&str, Value, &[u32]); 8] = [
        ("version", json!({"prefix": "v"}), &[1, 2, 3]),
        ("version", json!({"regex": "v1|v3"}), &[1, 3]),
        ("version", json!({"regex": "v"}), &[]),
        ("version", json!({"wildcard": "*2"}), &[2]),
        ("version", json!({"wildcard": "*.*"}), &[]),
        ("version", json!({"noempty": "true"}), &[1, 2, 3]),
        ("version", json!({"empty": "true"}), &[]),
        ("absent", json!({"empty": "true"}), &[1, 2, 3]),
    ];
    for (key, value, ports) in cases {
        let tags = json!([{"name": "gray", "match": [{"key": key, "value": value}]}]);
        check(&[(Kind::TagRoute, json!({"key": "cart", "force": true, "tags": tags}))], "/a/b dubbo.tag=gray", ports);
    }
}

#[test]
fn the_most_particular_setting_wins() {
    let set = |side, parameters| json!([{"side": side, "parameters": parameters}]);
    let within = |cidr, ms| json!({"side": "consumer", "match": {"address": {"cird": cidr}}, "services": ["shop.Till"], "parameters": {"timeout": ms}});
    let reader = reader(&[
        configs("service", "shop.Cart", set("consumer", json!({"timeout": "2500", "Put.retries": "0"}))),
        configs("application", "cart", set("provider", json!({"timeout": 900, "retries": 2, "Get.timeout": 7}))),
        configs("application", "other", set("consumer", json!({"timeout": 1}))),
        configs("application", "web", json!([within("10.1.0.0/16", 10), within("10.2.0.0/16", 20)])),
    ]);
    let settings = |path| {
        let action = reader.action(path, &Tags::new()).unwrap().clone();
        let limit = action.max_stream_duration.unwrap().max_stream_duration.unwrap();
        (
            limit.seconds * 1000 + i64::from(limit.nanos) / 1_000_000,
            action.retry_policy.map(|policy| policy.num_retries.unwrap().value),
        )
    };
    assert_eq!(settings("/shop.Other/List"), (900, Some(2)));
    assert_eq!(settings("/shop.Cart/List"), (2500, Some(2)));
    assert_eq!(settings("/shop.Cart/Put"), (2500, None));
    assert_eq!(settings("/shop.Cart/Get"), (7, Some(2)));
    assert_eq!(settings("/shop.Till/List"), (10, Some(2)));
}

#[test]
fn each_provider_that_is_called_gets_its_weights_share() {
    let weigh = |port, weight| json!({"addresses": [format!("127.0.0.1:{port}")], "parameters": {"weight": weight}});
    let rule = configs("application", "cart", json!([weigh(2, 300), weigh(4, 300), weigh(5, 400)]));
    let untagged = |ports: &[u16]| ports.iter().map(|port| endpoint(*port, Tags::new())).collect();
    let catalog = catalog_of(untagged(&[1, 2]), &[rule]);
    let shares = || Vec::from_iter(Reader::new(&catalog, "east", Tags::new()).shares("/a/b", &Tags::new()));
    catalog.set_endpoints("west", &service(), untagged(&[3, 4, 6]));
    assert_eq!(shares(), [(1, 0.25), (2, 0.75)]);
    catalog.set_endpoints("west", &service(), untagged(&[3, 4, 5]));
    assert_eq!(shares(), [(1, 0.125), (2, 0.375), (5, 0.5)]);
}

#[test]
fn the_greatest_weights_still_fit_a_routes_sum() {
    let weigh = |address, weight| json!({"addresses": [address], "parameters": {"weight": weight}});
    let rule = configs("application", "cart", json!([weigh("127.0.*.*", i32::MAX), weigh("0.0.0.0:3", i32::MAX - 1)]));
    let shares = reader(&[rule]).shares("/a/b", &Tags::new());
    assert!(shares.len() == 3 && shares.values().all(|share| (share - 1.0 / 3.0).abs() < 1e-6), "{shares:?}");
}

#[test]
fn routes_grow_with_the_rules_and_not_with_their_combinations() {
    assert_eq!(reader(&[]).routes.len(), 2);
    let rules =
        Vec::from_iter((0..100).map(|n| condition("service", &format!("shop.S{n}"), "method=Get => version=v2")));
    assert_eq!(reader(&rules).routes.len(), 102);
}

#[test]
fn rules_that_together_need_too_many_routes_are_left_out_from_the_last() {
    let rules = Vec::from_iter(
        (0..14).map(|n| condition("application", "web", &format!("attachments[h{n}]=1 => version=v2 & k{n}!=a"))),
    );
    let forced = |(kind, mut spec): (Kind, Value)| {
        spec["force"] = true.into();
        (kind, spec)
    };
    let reader = reader(&Vec::from_iter(rules.into_iter().map(forced)));
    assert!(reader.shares("/a/b", &tags("h0=1")).is_empty());
    assert_eq!(reader.shares("/a/b", &tags("h13=1")).len(), 3);
}
