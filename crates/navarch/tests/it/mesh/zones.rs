//! What zones know of each other.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_runtime::{Client, Key, Patch, Resource, Scope, TokenAccess};

use super::*;
use crate::harness::{Namespace, block_on, free_port, meshed};

/// One pod in each member, at 127.0.N.1.
fn spread(test: &Namespace) -> String {
    for (index, member) in test.members.iter().enumerate() {
        member.apply(SERVICE);
        start_pod(member, "a", &format!("127.0.{}.1", index + 1), json!({}));
    }
    wait_told(test.fleet, "member1", &tag(&test.name), EVERYWHERE);
    tag(&test.name)
}

const EVERYWHERE: &str = "member1=127.0.1.1 member2=127.0.2.1 member3=127.0.3.1";

#[test]
fn a_zone_learns_the_others_ready_endpoints_regions_and_addresses() {
    let fleet = meshed();
    let test = fleet.namespace("exchange");
    let tag = spread(&test);
    let region =
        |region: &str| test.hub.patch("clusters.cluster.karmada.io", "member3", json!({"spec": {"region": region}}));
    region("us-east");
    wait_told(&fleet, "member1", &tag, "member1=127.0.1.1 member3=127.0.3.1 member2=127.0.2.1");
    region("eu-central");

    set_ready(test.member(1), "a", "False");
    set_ready(test.member(3), "a", "False");
    wait_told(&fleet, "member1", &tag, "member2=127.0.2.1");
    let endpoints = json!({"member1": 0, "member2": 1, "member3": 0});
    eventually_eq("the hub's list", endpoints, || Ok(listed(&fleet, "hub", &tag)?["endpoints"].take()));

    let advertise = |address: &str| {
        test.member(2).patch(
            "service",
            "web",
            json!({"metadata": {"annotations": {"navarch.io/mesh-address": address}}}),
        )
    };
    advertise("gate.example");
    test.member(2).wait_event("web", "InvalidMeshAddress");
    advertise("127.0.2.200");
    wait_told(&fleet, "member1", &tag, "member2=127.0.2.200");
    wait_told(&fleet, "member2", &tag, "member2=127.0.2.1");

    test.hub.patch("zone", "member2", json!({"spec": {"enabled": false}}));
    wait_told(&fleet, "member1", &tag, "");
    test.hub.patch("zone", "member2", json!({"spec": {"enabled": true}}));
    wait_told(&fleet, "member1", &tag, "member2=127.0.2.200");
}

#[test]
fn a_zone_that_is_cut_off_serves_what_it_knew_even_after_a_restart() {
    let fleet = meshed();
    let test = fleet.namespace("cut-off");
    let tag = spread(&test);
    let command = std::fs::read_to_string(format!("/proc/{}/cmdline", fleet.pids()["member1-mesh"])).unwrap();
    fleet.freeze("hub-apiserver");
    fleet.kill("member1-mesh");
    let port = fleet.port("member1-xds");
    crate::harness::eventually("the zone's end", || Ok(std::net::TcpListener::bind(("127.0.0.1", port))?));
    let _restarted = Serve::start(&Vec::from_iter(command.split_terminator('\0').skip(1)));
    // The very first answer is complete.
    let first = crate::harness::eventually("an answer", || client::plain(port, "a.default", &tag));
    assert_eq!(first.endpoints().unwrap(), EVERYWHERE);

    set_ready(test.member(1), "a", "False");
    set_ready(test.member(3), "a", "False");
    wait_told(&fleet, "member1", &tag, "member2=127.0.2.1 member3=127.0.3.1");
    fleet.thaw("hub-apiserver");
    wait_told(&fleet, "member1", &tag, "member2=127.0.2.1");
}

#[test]
fn a_silent_zone_becomes_a_last_resort_and_is_then_dropped_until_it_is_heard_again() {
    let fleet = meshed();
    let test = fleet.namespace("silent");
    let tag = spread(&test);
    let of = |zone: &str| test.hub.within(&format!("karmada-es-{zone}"));
    for zone in ["member1", "member2", "member3"] {
        of(zone).wait_for("zonesummary", "heartbeat", |it| it["spec"]["renewed"].is_string());
    }
    // A zone counts time in its own heartbeats, so sending them for it makes the minutes pass.
    let beat =
        |zone: &str| of(zone).patch("zonesummary", "heartbeat", json!({"spec": {"renewed": jiff::Timestamp::now()}}));
    let told_after = |beats: usize| {
        for zone in ["member3", "member1"].repeat(beats) {
            beat(zone);
        }
        client::plain(fleet.port("member1-xds"), "a.default", &tag)?.endpoints()
    };
    let silent_zones = |context: &str| {
        fleet.navarch(&["mesh", "services", "--context", context, "-o", "json"]).json()["silentZones"].clone()
    };
    assert_eq!(json!([silent_zones("hub"), silent_zones("member1")]), json!([[], []]));
    fleet.freeze("member2-mesh");
    let earlier = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(2);
    of("member2").patch("zonesummary", "heartbeat", json!({"spec": {"renewed": earlier}}));
    eventually_eq("a last resort", "member1=127.0.1.1 member3=127.0.3.1 member2=127.0.2.1", || told_after(2));
    assert_eq!(json!([silent_zones("hub"), silent_zones("member1")]), json!([["member2"], ["member2"]]));
    eventually_eq("its endpoints to go", "member1=127.0.1.1 member3=127.0.3.1", || told_after(30));
    beat("member2");
    wait_told(&fleet, "member1", &tag, EVERYWHERE);

    // Without a heartbeat it is like a zone of an earlier version, which sends none.
    eventually_eq("a last resort", "member1=127.0.1.1 member3=127.0.3.1 member2=127.0.2.1", || told_after(2));
    of("member2").delete("zonesummary", "heartbeat");
    wait_told(&fleet, "member1", &tag, EVERYWHERE);
}

#[test]
fn a_replica_that_does_not_lead_follows_pods_by_itself() {
    let fleet = meshed();
    let test = fleet.namespace("replica");
    let tag = spread(&test);
    let port = free_port();
    // With a certificate of its own, it leaves the webhooks to the first replica.
    let flags = format!(
        "serve --parts=mesh --zone=member1 --federated --namespace=dubbo-system --listen=127.0.0.1:0 \
         --metrics-listen=127.0.0.1:0 --xds-listen=127.0.0.1:{port} --kubeconfig=PKI/member1-mesh/member1.kubeconfig \
         --tls-cert-file=PKI/navarch/server.crt --tls-private-key-file=PKI/navarch/server.key"
    );
    let flags =
        Vec::from_iter(flags.split(' ').map(|flag| flag.replace("PKI", fleet.dir.join("pki").to_str().unwrap())));
    let _replica = Serve::start(&Vec::from_iter(flags.iter().map(String::as_str)));
    let told = || client::plain(port, "a.default", &tag)?.endpoints();
    eventually_eq("the replica's endpoints", EVERYWHERE, told);

    let written =
        test.member(1).wait_for("dataplane", "a", |it| it["spec"]["networking"]["inbound"][0]["port"] == 8080);
    fleet.freeze("member1-mesh");
    set_ready(test.member(1), "a", "False");
    eventually_eq("the replica's endpoints", "member2=127.0.2.1 member3=127.0.3.1", told);
    assert_eq!(test.member(1).get("dataplane", "a").unwrap(), written);
}

#[test]
fn a_zone_takes_up_a_new_token() {
    let fleet = meshed();
    let test = fleet.namespace("token");
    let (own, tag) = (test.member(2).within("kube-system"), spread(&test));
    let before = own.get("secret", "navarch-mesh-hub").unwrap();
    test.hub.within("karmada-es-member2").delete("serviceaccount", "navarch-mesh-zone");
    // Any change of the Zone has the hub look at once, and undo that change too.
    test.hub.patch("zone", "member2", json!({"metadata": {"annotations": {"topology.kubernetes.io/region": "none"}}}));
    own.wait_for("secret", "navarch-mesh-hub", |secret| secret["data"]["token"] != before["data"]["token"]);
    let tokens_taken = || {
        fleet.log("member2-mesh").rsplit("serving version").next().unwrap().matches("took up the hub's token").count()
    };
    eventually_eq("the zone to take it up", true, || Ok(tokens_taken() > 1));
    set_ready(test.member(2), "a", "False");
    wait_told(&fleet, "member1", &tag, "member1=127.0.1.1 member3=127.0.3.1");
}

#[test]
fn a_zones_token_writes_only_its_own_summaries() {
    let fleet = meshed();
    let secret = fleet.member(1).within("kube-system").wait_for("secret", "navarch-mesh-hub", |_| true);
    let entry =
        |name: &str| String::from_utf8(STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap()).unwrap();
    let (endpoint, token, ca_bundle) = (entry("server"), entry("token"), entry("caBundle").into_bytes());
    let access = TokenAccess { endpoint, token, ca_bundle, ..TokenAccess::default() };
    let hub = block_on(async { Client::from_token(&access) }).unwrap();
    let summaries = fleet.hub().resource("zonesummary").unwrap();
    let write = |zone: &str, name: &str| {
        let path = summaries.path(&Key::new(format!("karmada-es-{zone}"), name));
        let object = json!({"apiVersion": summaries.api_version(), "kind": summaries.kind, "spec": {"version": 1}});
        Ok(block_on(hub.patch::<Value>(&path, Patch::Apply, &object))?)
    };
    write("member1", "clients").unwrap();
    check_refused(write("member2", "clients"), 403, "forbidden");
    check_refused(write("member1", "endpoints-32"), 403, "forbidden");
    check_refused(write("member1", "grants"), 403, "forbidden");
    let works = fleet.hub().resource("works").unwrap();
    for resource in [Resource::SECRETS, works] {
        let own = block_on(hub.list::<Value>(&resource, &Scope::namespace("karmada-es-member1")));
        check_refused(own.map_err(Into::into), 403, "forbidden");
    }
}
