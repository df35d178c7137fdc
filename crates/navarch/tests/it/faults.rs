//! navarch is killed, and members hang: nothing is lost, nothing leaks, and nobody else waits.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;
use crate::propagation::works;

/// The test's ConfigMaps, with their data.
fn contents(api: &Api) -> anyhow::Result<BTreeMap<String, Value>> {
    let entry = |it: Value| (it["metadata"]["name"].as_str().unwrap().to_owned(), it["data"].clone());
    Ok(api.list("configmap")?.into_iter().map(entry).filter(|(name, _)| name.starts_with("item-")).collect())
}

fn endpoint(fleet: &Fleet, path: &str) -> anyhow::Result<String> {
    http_get(fleet.port("navarch-metrics"), path)
}

#[test]
fn being_killed_at_any_point_loses_nothing_and_leaks_nothing() {
    let fleet = bare();
    let test = fleet.namespace("killed");
    let mut random = fastrand::Rng::with_seed(7);
    let mut placed = "";
    for round in 0..8 {
        placed = ["member1, member2", "member2, member3", "member1, member2, member3"][round % 3];
        test.hub.apply(&policy("all", "ConfigMap", &only(placed)));
        // The kill falls somewhere among these changes, while the earlier ones are on their way.
        let kill_at = random.usize(..12);
        for change in 0..12 {
            let name = format!("item-{}", random.usize(..16));
            match random.usize(..3) {
                0 => test.hub.delete("configmap", &name),
                _ => drop(test.hub.apply(&config_map(&name, &format!("{{r{round}: '{change}'}}")))),
            }
            if change == kill_at {
                fleet.kill("navarch");
            }
        }
        fleet.up(&[]).ok();
    }

    let wanted = contents(&test.hub).unwrap();
    for member in &test.members {
        let expected = if placed.contains(&member.name) { wanted.clone() } else { BTreeMap::new() };
        eventually_eq(&format!("the contents of {}", member.name), expected, || contents(member));
    }
    eventually_eq("one Work for each copy", wanted.len() * placed.split(", ").count(), || Ok(works(&test).len()));
    wanted.keys().for_each(|name| test.hub.delete("configmap", name));
    eventually_eq("the Works to go", 0, || Ok(works(&test).len()));
    eventually_eq("the bindings to go", 0, || Ok(test.hub.list("resourcebinding")?.len()));
    assert!(test.members.iter().all(|member| contents(member).unwrap().is_empty()));
}

#[test]
fn works_whose_binding_vanished_while_navarch_was_down_are_removed() {
    let fleet = bare();
    let test = fleet.namespace("orphans");
    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.apply(&config_map("item-1", "{}"));
    test.wait_placed("configmap", "item-1", "member1 member2 member3");

    fleet.kill("navarch");
    let strip = [
        "--as=system:navarch",
        "patch",
        "rb/item-1-configmap",
        "--type=merge",
        r#"-p={"metadata":{"finalizers":null}}"#,
    ];
    test.hub.kubectl(&strip).ok();
    test.hub.delete("configmap", "item-1");
    test.hub.delete("resourcebinding", "item-1-configmap");
    fleet.up(&[]).ok();

    test.wait_placed("configmap", "item-1", "");
}

#[test]
fn a_restart_writes_nothing_but_repairs_what_drifted_meanwhile() {
    let fleet = bare();
    let test = fleet.namespace("restart");
    test.hub.apply(&policy("all", "Deployment", "{}"));
    for name in ["steady", "drifted"] {
        test.hub.apply(&deployment(name, 1));
        test.hub.wait_binding(&format!("{name}-deployment"), "FullyApplied", "True", "");
    }
    let versions = || {
        let steady = |api: &Api| api.get("deployment", "steady").unwrap();
        let works =
            works(&test).into_iter().filter(|it| it["metadata"]["name"].as_str().unwrap().starts_with("steady"));
        let binding = test.hub.get("resourcebinding", "steady-deployment").unwrap();
        let objects = test.members.iter().chain([&test.hub]).map(steady).chain(works).chain([binding]);
        objects.map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let before = versions();

    fleet.kill("navarch");
    test.member(1).patch("deployment", "drifted", json!({"spec": {"replicas": 9}}));
    fleet.up(&[]).ok();
    test.member(1).wait_for("deployment", "drifted", |copy| copy["spec"]["replicas"] == 1);
    test.hub.apply(&deployment("marker", 1));
    test.hub.wait_binding("marker-deployment", "FullyApplied", "True", "");

    assert_eq!(versions(), before);
}

#[test]
fn a_hung_member_delays_no_other_and_catches_up() {
    let fleet = bare();
    let test = fleet.namespace("hung");
    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.apply(&config_map("item-gone", "{}"));
    test.wait_placed("configmap", "item-gone", "member1 member2 member3");

    fleet.freeze("member2-apiserver");
    test.hub.delete("configmap", "item-gone");
    // So many that, were any worker shared, its timeouts on the hung member would outlast this test's deadline.
    for number in 0..60 {
        test.hub.apply(&config_map(&format!("item-{number}"), "{a: b}"));
    }
    let wanted = contents(&test.hub).unwrap();
    for member in [test.member(1), test.member(3)] {
        eventually_eq(&format!("the contents of {}", member.name), wanted.clone(), || contents(member));
    }
    let binding = test.hub.wait_binding("item-59-configmap", "FullyApplied", "False", "member2: ");
    assert_eq!(binding["status"]["aggregatedStatus"][2]["applied"], true);

    fleet.thaw("member2-apiserver");
    eventually_eq("the contents of member2", wanted, || contents(test.member(2)));
    test.hub.wait_binding("item-59-configmap", "FullyApplied", "True", "");
}

#[test]
fn a_member_that_is_down_turns_not_ready_and_keeps_its_workloads() {
    let fleet = bare();
    let test = fleet.namespace("down");
    test.hub.apply(&policy("all", "Deployment", "{placement: {replicaScheduling: {replicaSchedulingType: Divided}}}"));
    test.hub.apply(&deployment("before", 6));
    test.hub.wait_binding("before-deployment", "FullyApplied", "True", "");
    let uid = test.member(3).get("deployment", "before").unwrap()["metadata"]["uid"].clone();

    // The first probe after a start counts at once, which spares this test the failure threshold.
    fleet.freeze("member3-apiserver");
    fleet.kill("navarch");
    std::thread::scope(|scope| {
        let restart = scope.spawn(|| fleet.up(&[]));
        let cluster = eventually("member3 to be unreachable", || {
            let cluster = test.hub.get("cluster", "member3")?;
            anyhow::ensure!(condition(&cluster, "Ready")["reason"] == "ClusterNotReachable", "{cluster}");
            Ok(cluster)
        });
        assert_eq!(cluster["spec"]["taints"][0]["key"], "cluster.karmada.io/not-ready");
        test.hub.apply(&deployment("during", 6));
        test.member(1).wait_for("deployment", "during", |copy| copy["spec"]["replicas"] == 3);
        fleet.thaw("member3-apiserver");
        drop(restart.join());
    });

    test.hub.wait_for("cluster", "member3", |it| {
        condition(it, "Ready")["status"] == "True" && it["spec"]["taints"].is_null()
    });
    assert_eq!(test.copies("deployment", "before").unwrap(), "member1=2 member2=2 member3=2");
    assert_eq!(test.member(3).get("deployment", "before").unwrap()["metadata"]["uid"], uid);
}

#[test]
fn delivery_goes_on_after_the_hubs_api_server_restarts() {
    let fleet = bare();
    let test = fleet.namespace("hub-restart");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("item-1", "{}"));
    test.wait_placed("configmap", "item-1", "member1");
    let pid = fleet.pids()["navarch"];

    fleet.kill("hub-apiserver");
    fleet.up(&[]).ok();
    test.hub.delete("configmap", "item-1");
    test.hub.apply(&config_map("item-2", "{}"));

    test.wait_placed("configmap", "item-2", "member1");
    test.wait_placed("configmap", "item-1", "");
    assert_eq!(fleet.pids()["navarch"], pid);
}

#[test]
fn serve_answers_probes_and_scrapes_and_gives_up_its_lease_when_stopped() {
    let fleet = bare();
    let system = fleet.hub().within("karmada-system");
    for path in ["/healthz", "/readyz"] {
        assert!(endpoint(&fleet, path).unwrap().starts_with("HTTP/1.0 200"), "{path}");
    }
    eventually("the metrics of a leader", || {
        let metrics = endpoint(&fleet, "/metrics")?;
        let lines = ["navarch_leader 1", r#"navarch_cluster_ready{cluster="member1"} 1"#, "navarch_queue_depth{"];
        anyhow::ensure!(lines.iter().all(|line| metrics.contains(line)), "{metrics}");
        Ok(())
    });
    assert!(system.get("lease", "navarch").unwrap()["spec"]["holderIdentity"].is_string());

    signal(fleet.pids()["navarch"], Signal::TERM).unwrap();

    system.wait_for("lease", "navarch", |lease| lease["spec"]["holderIdentity"].is_null());
    eventually("serve to stop", || endpoint(&fleet, "/healthz").err().ok_or_else(|| anyhow::anyhow!("it answers")));
}
