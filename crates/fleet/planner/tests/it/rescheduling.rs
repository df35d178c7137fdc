//! What moves a placed workload, and what does not.

use jiff::SignedDuration;
use navarch_planner::{AllowedClusters, Outcome, Trigger};

use crate::fixture::{AGGREGATED, DYNAMIC, EVEN, World, weights, yaml};

const FLEET: &str = "a: {room: 10, labels: {env: prod}}, b: {room: 20, labels: {env: prod}}";
const PROD: &str = "clusterAffinity: {labelSelector: {matchLabels: {env: prod}}}";
const TWO_TERMS: &str =
    "clusterAffinities: [{affinityName: main, clusterNames: [a]}, {affinityName: spare, clusterNames: [b]}]";
const DOWN: &str = "a: {taints: [{key: down, effect: NoSchedule}]}";

#[test]
fn scaling_up_adds_by_free_room_and_moves_nothing() {
    World::new(FLEET, DYNAMIC, 3).expect("a=1 b=2").clusters("a: {room: 9}, b: {room: 0}").scale(8).expect("a=6 b=2");
    World::new(FLEET, AGGREGATED, 3).expect("b=3").clusters("a: {room: 99}").scale(9).expect("b=9");
}

#[test]
fn scaling_down_is_proportional_or_packs() {
    World::new(FLEET, DYNAMIC, 30).expect("a=10 b=20").clusters("a: {room: 99}").scale(6).expect("a=2 b=4");
    World::new(FLEET, AGGREGATED, 30).expect("a=10 b=20").scale(6).expect("b=6");
}

#[test]
fn scaling_to_zero_keeps_the_clusters() {
    World::new(FLEET, AGGREGATED, 3).expect("b=3").scale(0).expect("b=0").scale(2).expect("b=2");
    World::new(FLEET, &weights("a=1"), 3).needs("resourceRequest: {cpu: 1}").expect("a=3").scale(0).expect("a=0");
    World::new(FLEET, "", 3).expect("a=3 b=3").scale(0).expect("a=0 b=0");
    World::new(FLEET, AGGREGATED, 0).expect("a=0 b=0").scale(1).expect("b=1");
}

#[test]
fn a_new_cluster_gets_copies_but_no_share() {
    World::new(FLEET, "", 2).expect("a=2 b=2").clusters("c: {}").expect("a=2 b=2 c=2");
    World::new(FLEET, EVEN, None).expect("a=0 b=0").clusters("c: {}").expect("a=0 b=0 c=0");
    let mut world = World::new(FLEET, EVEN, 6);
    world.expect("a=3 b=3").clusters("c: {}").expect("a=3 b=3");
    assert!(world.verdicts()[2].contains("move only when"));
    world.request_reschedule().expect("a=2 b=2 c=2");
}

#[test]
fn a_requested_reschedule_counts_held_replicas_as_room() {
    let mut world = World::new(FLEET, DYNAMIC, 30);
    world.expect("a=10 b=20").clusters("a: {room: 30}, b: {room: 0}").expect("a=10 b=20");
    world.request_reschedule().expect("a=20 b=10");
}

#[test]
fn a_request_from_the_future_is_served_once() {
    let mut world = World::new(FLEET, DYNAMIC, 3);
    let later = world.now + SignedDuration::from_hours(1);
    world.expect("a=1 b=2").stored().spec.reschedule_triggered_at = Some(later.into());
    assert_eq!(world.step().outcome, Outcome::Placed(Trigger::Requested));
    assert_eq!(world.step().outcome, Outcome::Unchanged);
}

#[test]
fn a_taint_or_a_lost_api_moves_nothing() {
    let lost = format!("{DOWN}, b: {{status: {{apiEnablements: []}}}}");
    World::new(FLEET, "", 2).expect("a=2 b=2").clusters(&lost).expect("a=2 b=2");
    World::new(FLEET, EVEN, 2).expect("a=1 b=1").clusters(&lost).expect("a=1 b=1").scale(4).expect("a=2 b=2");
}

#[test]
fn a_share_leaves_a_cluster_that_it_may_no_longer_use() {
    let check = |change: fn(&mut World)| {
        let mut world = World::new(FLEET, &format!("{DYNAMIC}, {PROD}"), 3);
        change(world.expect("a=1 b=2"));
        world.expect("b=3");
    };
    check(|world| _ = world.clusters("a: {}"));
    check(|world| _ = world.clusters("a: {terminating: true, labels: {env: prod}}"));
    check(|world| _ = world.fleet.remove("a"));
    check(|world| world.clusters("b: {labels: {env: prod, ok: x}}").allowed = AllowedClusters::parse(Some("ok")));
    check(|world| world.stored().spec.graceful_eviction_tasks = vec![yaml("fromCluster: a, reason: R, producer: p")]);
}

#[test]
fn a_failure_keeps_what_runs_and_is_retried() {
    let mut world = World::new(FLEET, DYNAMIC, 3);
    world.expect("a=1 b=2").placement(&format!("{DYNAMIC}, clusterAffinity: {{clusterNames: [typo]}}"));
    world.expect("NoClusterFit: a=1 b=2").placement(DYNAMIC).expect("a=1 b=2");
    assert!(world.stored().status.conditions[0].is_true());
    world.scale(99).expect("Unschedulable: a=1 b=2").clusters("a: {terminating: true}").expect("Unschedulable: b=2");
    world.clusters("b: {room: 97}").expect("b=99");
}

#[test]
fn an_unreadable_confinement_allows_nothing_new_and_keeps_what_runs() {
    let mut world = World::new(FLEET, "", 1);
    world.expect("a=1 b=1").allowed = AllowedClusters::parse(Some("env in prod"));
    world.clusters("c: {labels: {env: prod}}").scale(2).expect("a=2 b=2");
    assert!(world.verdicts()[2].contains("\"env in prod\", which is not a label selector"));
}

#[test]
fn a_suspended_cluster_keeps_its_copy_until_delivery_resumes() {
    for (before, after, suspended, resumed) in [
        (weights("a=1"), weights("b=1"), "a=0 b=2", "b=2"),
        (EVEN.into(), format!("{EVEN}, clusterAffinity: {{exclude: [a]}}"), "a=0 b=2", "b=2"),
        (String::new(), "clusterAffinity: {exclude: [a]}".into(), "a=2 b=2", "b=2"),
    ] {
        let mut world = World::new(FLEET, &before, 2);
        world.step();
        world.policy.spec.suspension = Some(yaml("dispatchingOnClusters: {clusterNames: [a]}"));
        world.placement(&after).expect(suspended);
        assert_eq!(world.verdicts()[0], "a: keeps its copy until delivery to it resumes");
        world.policy.spec.suspension = None;
        world.expect(resumed);
    }
}

#[test]
fn suspension_holds_no_cluster_against_its_administrator() {
    let mut world = World::new(FLEET, "", 1);
    world.policy.spec.suspension = Some(yaml("dispatching: true"));
    world.clusters("c: {}").expect("a=1 b=1 c=1").allowed = AllowedClusters::parse(Some("env"));
    world.clusters("a: {terminating: true}").expect("b=1");
}

#[test]
fn only_the_affinity_in_use_is_watched_for_edits() {
    let mut world = World::new(FLEET, TWO_TERMS, 1);
    world.expect("a=1").placement(&TWO_TERMS.replace("[b]", "[c]"));
    assert_eq!(world.step().outcome, Outcome::Unchanged);
    world.placement(&TWO_TERMS.replace("[a]", "[a, b]"));
    assert_eq!(world.step().outcome, Outcome::Placed(Trigger::PlacementChanged));
}

#[test]
fn an_earlier_affinity_is_tried_again_only_on_request() {
    let mut world = World::new(FLEET, TWO_TERMS, 1);
    world.clusters(DOWN).expect("b=1").clusters("a: {}").scale(2).expect("b=2").request_reschedule().expect("a=2");
}
