//! Random outages, reports, edits and restarts, against the promises of a graceful move.

use std::collections::BTreeMap;

use navarch_api::work::ResourceHealth;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::failover::Scene;
use crate::fixture::{AGGREGATED, DYNAMIC, EVEN};

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
const DOWN: &str = "taints: [{key: down, effect: NoExecute, timeAdded: NOW}]";
const TERMS: &str =
    "clusterAffinities: [{affinityName: one, clusterNames: [a, b]}, {affinityName: two, clusterNames: [c, d]}]";
const TWO: &str = "spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 2}]";

#[derive(Clone, Debug)]
enum Event {
    Fail(usize),
    Drain(usize),
    Recover(usize),
    Report(usize, bool),
    Scale(i32),
    Wait(i64),
    /// The binding's spec was stored, and its status was not.
    Restart,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        1 => (0..4usize).prop_map(Event::Fail),
        1 => (0..4usize).prop_map(Event::Drain),
        3 => (0..4usize).prop_map(Event::Recover),
        8 => (0..4usize, prop::bool::weighted(0.85)).prop_map(|(cluster, healthy)| Event::Report(cluster, healthy)),
        1 => (1..12).prop_map(Event::Scale),
        4 => (1..200i64).prop_map(Event::Wait),
        1 => Just(Event::Restart),
    ]
}

/// The replicas that members are told to run: their shares, and the copies that are being evicted.
fn running(scene: &Scene) -> BTreeMap<String, i32> {
    let tasks = scene.world.binding.iter().flat_map(|binding| &binding.spec.graceful_eviction_tasks);
    let evicted = tasks.map(|task| (task.from_cluster.clone(), task.replicas.unwrap_or_default()));
    evicted.chain(scene.shares().into_iter().map(|share| (share.name, share.replicas))).collect()
}

/// The clusters that are Ready and have reported health for their current share, with that share.
fn healthy(scene: &Scene) -> BTreeMap<String, i32> {
    let is_healthy = |name: &str, replicas| {
        scene.world.fleet.get(name).is_some_and(|it| it.is_ready())
            && scene.reports.get(name) == Some(&(ResourceHealth::Healthy, replicas))
    };
    scene.shares().into_iter().filter(|it| is_healthy(&it.name, it.replicas)).map(|it| (it.name, it.replicas)).collect()
}

fn simulate(placement: &str, application: bool, events: &[Event]) {
    let mut scene = Scene::new(&CLUSTERS.join(" "), placement, 6);
    // An unhealthy copy still serves.
    scene.status = serde_json::json!({"readyReplicas": 1});
    scene.failback("2m").failover(if application {
        "application: {decisionConditions: {tolerationSeconds: 90}}"
    } else {
        ""
    });
    scene.step();
    let mut status = scene.world.stored().status.clone();
    for event in events {
        match *event {
            Event::Fail(at) => _ = scene.set(CLUSTERS[at], false, DOWN),
            Event::Drain(at) => _ = scene.set(CLUSTERS[at], true, DOWN),
            Event::Recover(at) => _ = scene.set(CLUSTERS[at], true, ""),
            Event::Report(at, true) => _ = scene.report(CLUSTERS[at], ResourceHealth::Healthy),
            Event::Report(at, false) => _ = scene.report(CLUSTERS[at], ResourceHealth::Unhealthy),
            Event::Scale(replicas) => _ = scene.world.scale(replicas),
            Event::Wait(seconds) => _ = scene.pass(seconds),
            Event::Restart => scene.world.stored().status = status.clone(),
        }
        status = scene.world.stored().status.clone();
        let (before, was_healthy) = (running(&scene), healthy(&scene));
        scene.step();
        let after = running(&scene);
        // A copy that was being evicted has missed any scaling down, and catches up when it is taken back.
        let wanted = scene.world.stored().spec.replicas;
        let has_shrunk = before.iter().any(|(name, had)| after.get(name).is_none_or(|now| *now < wanted.min(*had)));
        if has_shrunk && !matches!(event, Event::Scale(_)) {
            let stays = was_healthy.keys().any(|name| scene.shares().iter().any(|share| share.name == *name));
            assert!(stays, "{event:?} took {before:?} to {after:?}, with only {was_healthy:?} healthy");
        }
    }

    // Once all is well for long enough, nothing is left over.
    CLUSTERS.iter().for_each(|name| _ = scene.set(name, true, ""));
    for _ in 0..12 {
        scene.report(&CLUSTERS.join(" "), ResourceHealth::Healthy).pass(200).step();
    }
    assert_eq!(scene.world.stored().annotation("navarch.io/moves"), Some(r#"v1:{"failback":true}"#));
    assert_eq!(scene.world.stored().spec.graceful_eviction_tasks, []);
    if placement.starts_with(TERMS) && !application {
        assert_eq!(scene.world.stored().status.scheduler_observed_affinity_name, "one");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 400, ..Config::default() })]

    #[test]
    fn no_graceful_move_removes_the_last_healthy_copy_and_every_move_ends(
        clusters in prop::sample::select(vec!["", TERMS, TWO]),
        strategy in prop::sample::select(vec!["", EVEN, DYNAMIC, AGGREGATED]),
        application: bool,
        events in prop::collection::vec(event(), 1..60),
    ) {
        let placement = Vec::from_iter([clusters, strategy].into_iter().filter(|it| !it.is_empty())).join(", ");
        simulate(&placement, application, &events);
    }
}
