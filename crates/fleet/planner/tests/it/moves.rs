//! Every move makes before it breaks, whatever has started it.

use navarch_api::Key;
use navarch_api::work::ResourceHealth::{Healthy, Unhealthy};
use navarch_planner::{Pass, plan_cluster_removal};
use serde_json::json;

use crate::failover::Scene;
use crate::fixture::{EVEN, yaml};
use crate::hub::{Hub, check, config_map, deployment};

fn place(scene: &mut Scene, clusters: &str, strategy: &str) {
    scene.world.policy.spec.placement = yaml(&format!("clusterAffinity: {{clusterNames: [{clusters}]}}, {strategy}"));
}

/// It is healthy in `b` and `c`, and its unhealthy copies have this many ready pods.
fn running(strategy: &str, ready: i32) -> Scene {
    let mut scene = Scene::new("a b c", "", 4);
    scene.status = json!({"readyReplicas": ready});
    place(&mut scene, "b, c", strategy);
    scene.step();
    scene.report("b c", Healthy);
    scene
}

#[test]
fn mistyped_names_take_nothing_away_until_the_cluster_that_gains_is_healthy() {
    let mut scene = running(EVEN, 1);
    place(&mut scene, "a, membr2, membr3", EVEN);
    scene.expect("a=4 b=2 c=2 AwaitingReplacement").report("a", Unhealthy).pass(3600);
    scene.expect("a=4 b=2 c=2 AwaitingReplacement").report("a", Healthy).expect("a=4");
}

#[test]
fn a_share_shrinks_only_once_the_others_have_grown() {
    let mut scene = running(EVEN, 1);
    place(&mut scene, "a, b, c", EVEN);
    scene.world.scale(3);
    scene.expect("a=1 b=2 c=2 AwaitingReplacement").report("a", Healthy).expect("a=1 b=1 c=1");
}

#[test]
fn undoing_the_edit_ends_the_move() {
    let mut scene = running("", 1);
    place(&mut scene, "a", "");
    scene.expect("a=4 b=4 c=4 AwaitingReplacement").report("a", Unhealthy);
    place(&mut scene, "b, c", "");
    scene.expect("b=4 c=4");
}

#[test]
fn only_a_copy_that_is_known_to_serve_nothing_goes_without_waiting() {
    for (ready, is_up, expected) in [(0, true, "a=4 c=4"), (1, true, "a=4 b=4 c=4"), (0, false, "a=4 b=4 c=4")] {
        let mut scene = running("", ready);
        scene.report("b", Unhealthy).set("b", is_up, "");
        place(&mut scene, "a", "");
        scene.expect(&format!("{expected} AwaitingReplacement"));
    }
}

#[test]
fn nothing_is_waited_for_if_no_cluster_gains_or_the_policy_purges_directly() {
    let mut scene = running("", 1);
    scene.report("b", Unhealthy);
    place(&mut scene, "b", "");
    scene.expect("b=4").failover("cluster: {purgeMode: Directly}");
    place(&mut scene, "a", "");
    scene.expect("a=4");
}

/// `web` and the ConfigMap `env` share a policy, which prefers the first of the clusters.
fn share_a_policy(hub: &mut Hub, clusters: &[&str]) {
    let selectors = "[{apiVersion: apps/v1, kind: Deployment}, {apiVersion: v1, kind: ConfigMap}]";
    let terms = Vec::from_iter(clusters.iter().map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}")));
    hub.set_policy(
        "shop/p",
        &format!("resourceSelectors: {selectors}, placement: {{clusterAffinities: [{}]}}", terms.join(", ")),
    );
    hub.apply(&deployment("web"), "spec: {}");
    hub.apply(&config_map("env"), "");
}

#[test]
fn what_runs_no_pods_stays_for_the_workload_that_leaves_with_it() {
    let (mut hub, web, env) = (Hub::new(), deployment("web"), config_map("env"));
    share_a_policy(&mut hub, &["a"]);
    hub.settle(Healthy);
    share_a_policy(&mut hub, &["b"]);
    hub.reconcile(&env);
    hub.report("b", Healthy);
    check(hub.reconcile(&env), "b: Apply, a: Keep Serving");
    hub.reconcile(&web);
    check(hub.reconcile(&env), "b: Apply, a: Keep Serving");
    hub.report("b", Healthy);
    hub.reconcile(&web);
    check(hub.reconcile(&env), "b: Apply, a: Remove");
}

#[test]
fn a_cluster_that_leaves_the_fleet_is_emptied_once_its_workloads_are_healthy_elsewhere() {
    let mut hub = Hub::new();
    share_a_policy(&mut hub, &["a", "b"]);
    hub.settle(Healthy);
    hub.set_cluster("a", true, "terminating: true");
    let empty = |hub: &Hub| plan_cluster_removal(hub.index(), "a", &Pass::new(0), hub.dry_run.now);
    check(empty(&hub), "a: Keep Evicting, a: Keep Evicting");
    hub.settle(Unhealthy);
    assert_eq!(hub.counts(), "a=2 b=2");
    hub.set_cluster("a", false, "terminating: true");
    check(empty(&hub), "a: Remove, a: Remove");
    hub.set_cluster("a", true, "terminating: true");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "b=2");
}

fn place_in(hub: &mut Hub, cluster: &str) {
    hub.set_policy("shop/p", &format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}"));
}

fn web_in_a() -> Hub {
    let mut hub = Hub::new();
    place_in(&mut hub, "a");
    hub.apply(&deployment("web"), "spec: {replicas: 2}");
    hub.settle(Healthy);
    hub
}

/// Reconciles for a while, in which `b` is not healthy.
fn without_b(hub: &mut Hub) {
    for _ in 0..4 {
        hub.reconcile(&deployment("web"));
        hub.report("a", Healthy);
        hub.report("b", Unhealthy);
    }
}

fn set_override(hub: &mut Hub, cluster: &str, path: &str, value: &str) {
    let overriders = format!("{{plaintext: [{{path: {path}, operator: replace, value: {value}}}]}}");
    let rules = format!("overrideRules: [{{targetCluster: {{clusterNames: [{cluster}]}}, overriders: {overriders}}}]");
    hub.set_override(Key::new("shop", "o"), Some(&rules));
}

#[test]
fn a_move_outlasts_the_deletion_of_its_binding() {
    let mut hub = web_in_a();
    place_in(&mut hub, "b");
    without_b(&mut hub);
    hub.dry_run.delete_binding(&hub.binding(&deployment("web")).unwrap().key());
    without_b(&mut hub);
    assert_eq!(hub.counts(), "a=1 b=1");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "b=1");
}

#[test]
fn a_copy_that_an_override_scales_to_zero_replaces_nothing() {
    let mut hub = web_in_a();
    set_override(&mut hub, "b", "/spec/replicas", "0");
    place_in(&mut hub, "b");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=1 b=1");
    hub.set_override(Key::new("shop", "o"), None);
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "b=1");
}

#[test]
fn a_renamed_workload_goes_once_its_successor_is_healthy() {
    let mut hub = web_in_a();
    set_override(&mut hub, "a", "/metadata/name", "oops");
    hub.settle(Unhealthy);
    assert_eq!(hub.counts(), "a=2");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=1");
}
