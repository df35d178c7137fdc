//! `grpcio` on the fleet of `up --mesh`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use super::raw::{ENDPOINTS, Raw};
use super::{GET, bootstrap, metric, pod, service, set_ready};
use crate::harness::grpc::{Peer, python};
use crate::harness::{NAVARCH, Namespace, block_on, eventually, eventually_eq, meshed, run};

/// Starts the pods `near-1` and `near-2` in member1 and `far-1` and `far-3` in member2, with those versions. Returns
/// their servers, and a client in member1.
fn deploy(test: &Namespace) -> (Peer, Peer) {
    let mut servers = Peer::for_servers();
    for (member, names) in [(test.member(1), ["near-1", "near-2"]), (test.member(2), ["far-1", "far-3"])] {
        service(member, "cart");
        for name in names {
            let version = format!("v{}", name.split_once('-').unwrap().1);
            pod(member, name, servers.serve(name), json!({"labels": {"app": "cart", "version": version}}));
        }
    }
    let mut client =
        Peer::client(&bootstrap(test.fleet, test.member(1), &[]), &format!("xds:///cart.{}:80", test.name));
    client.reaches(GET, &["near-1", "near-2"]);
    eventually_eq("member1 to hear of member2's pods", json!({"member1": 2, "member2": 2}), || {
        let command = ["mesh", "services", "--context", "member1", "-n", &test.name, "-o", "json"];
        Ok(test.fleet.navarch(&command).json()["services"][0]["endpoints"].clone())
    });
    (servers, client)
}

/// Writes a rule on the hub, which is deleted when this is dropped.
struct Rule<'a>(&'a Namespace<'a>, &'static str);

impl<'a> Rule<'a> {
    fn write(test: &'a Namespace, kind: &'static str, spec: Value) -> Self {
        let metadata = json!({"name": test.name});
        let rule = json!({"apiVersion": "dubbo.io/v1alpha1", "kind": kind, "metadata": metadata, "mesh": "default", "spec": spec});
        test.hub.apply(&rule.to_string());
        Self(test, kind)
    }

    fn list_goes_to_v3(test: &'a Namespace) -> Self {
        Self::write(
            test,
            "ConditionRoute",
            json!({"scope": "service", "key": "shop.Cart::", "conditions": ["method=List => version=v3"]}),
        )
    }
}

impl Drop for Rule<'_> {
    fn drop(&mut self) {
        let _ = self.0.hub.try_delete(self.1, &self.0.name);
    }
}

fn of_version(version: &str) -> Value {
    json!([{"key": "version", "value": {"exact": version}}])
}

#[test]
fn calls_stay_local_fail_over_return_and_obey_the_hubs_rules() {
    let fleet = meshed();
    let test = fleet.namespace("steer");
    let (_servers, mut client) = deploy(&test);
    client.keep_calling(GET);
    assert_eq!(Vec::from_iter(client.call(GET, 100).into_keys()), ["near-1", "near-2"]);

    set_ready(test.member(1), "near-1", false);
    client.reaches(GET, &["near-2"]);
    set_ready(test.member(1), "near-2", false);
    client.reaches(GET, &["far-1", "far-3"]);
    set_ready(test.member(1), "near-1", true);
    set_ready(test.member(1), "near-2", true);
    client.reaches(GET, &["near-1", "near-2"]);

    client.aim(&format!("xds:///cart_{}_svc_80", test.name));
    let rule = Rule::list_goes_to_v3(&test);
    client.reaches("/shop.Cart/List", &["far-3"]);
    client.reaches(GET, &["near-1", "near-2"]);
    drop(rule);
    client.reaches("/shop.Cart/List", &["near-1", "near-2"]);

    let rule =
        Rule::write(&test, "TagRoute", json!({"key": "cart", "tags": [{"name": "gray", "match": of_version("v2")}]}));
    client.reaches(&format!("{GET} dubbo.tag=gray"), &["near-2"]);
    client.reaches(GET, &["near-1"]);
    drop(rule);

    let heavy = json!({"side": "provider", "match": {"param": of_version("v3")}, "parameters": {"weight": "600"}});
    let rule = Rule::write(&test, "DynamicConfig", json!({"scope": "application", "key": "cart", "configs": [heavy]}));
    client.splits(GET, "far-3", 75);
    drop(rule);
    client.reaches(GET, &["near-1", "near-2"]);
    client.none_failed();
}

#[test]
fn no_call_fails_or_strays_while_navarch_is_killed_and_restarted() {
    let fleet = meshed();
    let test = fleet.namespace("restart");
    let (_servers, mut client) = deploy(&test);
    let _rule = Rule::list_goes_to_v3(&test);
    client.reaches("/shop.Cart/List", &["far-3"]);

    // These calls depend on a rule and on another zone, which a restarted zone must have before it answers.
    client.keep_calling("/shop.Cart/List");
    for processes in [&["member1-mesh"][..], &["navarch", "member1-mesh", "member2-mesh"]] {
        processes.iter().for_each(|process| fleet.kill(process));
        assert_eq!(Vec::from_iter(client.call(GET, 50).into_keys()), ["near-1", "near-2"]);
        fleet.up(&[]).ok();
        eventually("the client to reconnect", || {
            ensure!(
                metric(&fleet, test.member(1), "navarch_xds_acks_total{type=\"eds\"}")? > 0,
                "nothing is acknowledged"
            );
            Ok(())
        });
    }
    set_ready(test.member(1), "near-1", false);
    client.reaches(GET, &["near-2"]);
    assert_eq!(Vec::from_iter(client.none_failed().into_keys()), ["far-3"]);
}

#[test]
fn a_rejection_shows_in_the_metrics_and_the_pods_insight() {
    let fleet = meshed();
    let test = fleet.namespace("nack");
    let member = test.member(1);
    pod(member, "web", 1, json!({}));
    member.wait_for("dataplane", "web", |_| true);
    let nacks = || metric(&fleet, member, "navarch_xds_nacks_total{type=\"eds\"}");
    let before = nacks().unwrap();
    let _stream = block_on(async {
        let mut stream = Raw::connect(fleet.port("member1-xds"), &format!("web.{}", test.name), None).await;
        stream.subscribe(ENDPOINTS, "cart").await;
        stream.receive(Some("this client dislikes it")).await.unwrap();
        stream
    });
    eventually_eq("the rejection to be counted", before + 1, nacks);
    member.wait_for("dataplaneinsight", "web", |insight| {
        let subscription = &insight["status"]["subscriptions"][0];
        subscription["status"]["eds"]["responsesRejected"] == "1"
            && insight.to_string().contains("this client dislikes it")
    });
}

#[test]
fn the_example_prints_what_its_page_shows() {
    let fleet = meshed();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/mesh");
    let programs = [PathBuf::from(NAVARCH), fleet.state()["programs"]["kubectl"].as_str().unwrap().into()];
    let path = std::env::join_paths(programs.iter().map(|program| program.parent().unwrap())).unwrap();
    let mut demo = Command::new(python());
    demo.arg(folder.join("demo.py")).env("PATH", path).env("KUBECONFIG", fleet.kubeconfig());
    let printed = run(demo.env("KUBECACHEDIR", fleet.dir.join("data/kubectl")), "").ok();

    let without_shares =
        |text: &str| Vec::from_iter(text.split_whitespace().filter(|word| !word.ends_with('%'))).join(" ");
    let page = std::fs::read_to_string(folder.join("README.md")).unwrap();
    assert_eq!(without_shares(&printed), without_shares(page.split("```").nth(3).unwrap()));
}
