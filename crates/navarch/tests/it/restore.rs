//! Restores of the members' and the hub's etcd under a running navarch, with one Pull and one Push member.

use std::fs;

use serde_json::json;

use crate::doctor::trouble;
use crate::harness::{Api, ApiServers, Etcd, Fleet, config_map, eventually_eq, policy};
use crate::pull::edge::Edge;

#[test]
fn a_fleet_converges_after_a_restore_or_a_rebuild() {
    let edge = Edge { fleet: Fleet::unstarted() };
    let fleet = &edge.fleet;
    fleet.up(&["--members=2", "--no-nodes"]).ok();
    fleet.navarch(&["unjoin", "member1", "--cluster-context=member1"]).ok();
    edge.register(fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let _agent = edge.agent();
    edge.wait_ready();
    let test = fleet.namespace("restored");
    let await_copies = |value: &str| {
        for member in &test.members {
            member.wait_for("configmap", "settings", |copy| copy["data"]["value"] == value);
        }
    };
    let deliver = |value: &str| {
        test.hub.apply(&config_map("settings", &format!("{{value: {value}}}")));
        await_copies(value);
    };
    test.hub.apply(&policy("all", "ConfigMap/settings", "{}"));
    deliver("saved");
    let (hub, members) = (fleet.snapshot(Etcd::Hub), fleet.snapshot(Etcd::Members));
    advance(test.member(1));
    advance(&test.hub);
    deliver("later");

    // The members' API servers go on with the caches of the lost history.
    fleet.restore(&members, ApiServers::KeepRunning);
    await_copies("later");
    test.members.iter().for_each(|member| member.delete("configmap", "settings"));
    await_copies("later");
    eventually_eq("both members' stalls", ["failed edge watches", "failed member2 watches"], || trouble(fleet));
    assert!(fleet.navarch(&["status"]).ok().contains("it cannot be watched"));

    test.hub.apply(&config_map("settings", "{value: saved, added: later}"));
    await_copies("saved");
    // The hub's revision is soon past where the watches were.
    fleet.restore(&hub, ApiServers::Restart);
    advance(&test.hub);
    for member in &test.members {
        member.wait_for("configmap", "settings", |copy| copy["data"] == json!({"value": "saved"}));
    }
    deliver("anew");

    // member2 comes back empty at its old address.
    let before = test.hub.get("cluster", "member2").unwrap();
    fleet.kill("navarch");
    for process in ["member1-apiserver", "member2-apiserver", "member-etcd"] {
        fleet.kill(process);
    }
    fs::remove_dir_all(fleet.dir.join("data/member-etcd")).unwrap();
    fleet.up(&[]).ok();
    test.member(2).wait_for("configmap", "settings", |copy| copy["data"]["value"] == "anew");
    assert_eq!(test.hub.get("cluster", "member2").unwrap()["metadata"]["uid"], before["metadata"]["uid"]);
}

/// Moves etcd's revision on by more than an idle cluster's writes do in minutes.
fn advance(api: &Api) {
    api.apply(&config_map("counter", "{}"));
    for count in 0..200 {
        api.patch("configmap", "counter", json!({"data": {"count": count.to_string()}}));
    }
}
