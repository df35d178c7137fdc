//! First placements: filters, strategies, and the reasons given.

use navarch_planner::{AllowedClusters, Outcome, Skipped};

use crate::fixture::{AGGREGATED, DYNAMIC, EVEN, World, weights, yaml};

const FLEET: &str = "
    a: {room: 10, region: eu, zones: [eu1, eu2], provider: aws, labels: {env: prod, tier: '1'}},
    b: {room: 20, region: us, zones: [us1], labels: {env: prod, tier: '2'}},
    c: {room: 30, labels: {env: test}}";

#[track_caller]
fn check(placement: &str, replicas: i32, expected: &str) {
    World::new(FLEET, placement, replicas).expect(expected);
}

#[track_caller]
fn check_affinity(affinity: &str, expected: &str) {
    check(&format!("clusterAffinity: {{{affinity}}}"), 1, expected);
}

#[test]
fn every_part_of_an_affinity_must_hold() {
    check_affinity("", "a=1 b=1 c=1");
    check_affinity("clusterNames: [a, c, x], exclude: [c]", "a=1");
    check_affinity("labelSelector: {matchLabels: {env: prod}}, clusterNames: [b, c]", "b=1");
    check_affinity("clusterNames: [x]", "NoClusterFit:");
}

#[test]
fn an_unset_field_fails_in_and_passes_not_in() {
    let field = |requirement: &str| format!("fieldSelector: {{matchExpressions: [{{{requirement}}}]}}");
    check_affinity(&field("key: provider, operator: In, values: [aws, '']"), "a=1");
    check_affinity(&field("key: region, operator: NotIn, values: [eu]"), "b=1 c=1");
    check_affinity(&field("key: zone, operator: In, values: [eu2]"), "a=1");
    check_affinity(&field("key: zone, operator: NotIn, values: [eu2]"), "b=1 c=1");
}

#[test]
fn taints_and_missing_apis_keep_a_workload_out() {
    let fleet = "a: {taints: [{key: gpu, value: big, effect: NoSchedule}]}, b: {status: {apiEnablements: []}}";
    let mut world = World::new(fleet, "clusterTolerations: [{key: gpu, value: small}]", 1);
    assert_eq!(
        world.step().outcome.to_string(),
        "0/2 clusters are available: 1 cluster(s) did not have the API resource apps/v1 Deployment, \
         1 cluster(s) had untolerated taint {gpu=big:NoSchedule}."
    );
    world.placement("clusterTolerations: [{key: gpu, operator: Exists}]").expect("a=1");
}

#[test]
fn duplicated_and_static_weights_ignore_room() {
    check("", 500, "a=500 b=500 c=500");
    check(EVEN, 500, "a=167 b=167 c=166");
    check(&weights("a=1 b=2 c=3"), 600, "a=100 b=200 c=300");
}

#[test]
fn a_cluster_has_the_largest_static_weight_that_it_matches() {
    check(&weights("a=1 a=3 b=1"), 8, "a=6 b=2");
    check(&weights("x=5"), 3, "a=1 b=1 c=1");
}

#[test]
fn dynamic_weight_follows_free_room() {
    check(DYNAMIC, 6, "a=1 b=2 c=3");
    check(DYNAMIC, 60, "a=10 b=20 c=30");
    check(DYNAMIC, 61, "Unschedulable:");
}

#[test]
fn aggregated_uses_the_fewest_clusters() {
    check(AGGREGATED, 30, "c=30");
    check(AGGREGATED, 35, "b=14 c=21");
}

#[test]
fn an_object_without_replicas_goes_everywhere_whatever_the_strategy() {
    World::new(FLEET, &weights("a=1"), None).expect("a=0 b=0 c=0");
    World::new(FLEET, AGGREGATED, None).expect("a=0 b=0 c=0");
}

#[test]
fn affinities_are_tried_in_order_and_the_first_failure_is_reported() {
    let terms = format!(
        "{DYNAMIC}, clusterAffinities: [{{affinityName: none, clusterNames: [x]}},
            {{affinityName: small, clusterNames: [a]}}, {{affinityName: large, clusterNames: [b]}}]"
    );
    check(&terms, 10, "a=10");
    check(&terms, 21, "NoClusterFit:");
    let schedule = World::new(FLEET, &terms, 11).step();
    assert_eq!(schedule.affinity_name, "large");
    assert_eq!(
        schedule.passed_over[1].to_string(),
        "affinity small was passed over: the eligible clusters have room for 10 of the 11 replicas"
    );
}

#[test]
fn overflow_fills_tiers_in_order_and_empties_them_in_reverse() {
    let placement = format!(
        "{DYNAMIC}, clusterAffinities: [{{affinityName: own, clusterNames: [a], overflowAffinities: [
            {{affinityName: near, clusterNames: [b]}}, {{affinityName: far, clusterNames: [c]}}]}}]"
    );
    check(&placement, 61, "Unschedulable:");
    World::new(FLEET, &placement, None).expect("a=0");
    let mut world = World::new(FLEET, &placement, 35);
    world.expect("a=10 b=20 c=5").clusters("a: {room: 0}, b: {room: 0}").scale(12).expect("a=10 b=2");
    assert_eq!(world.verdicts()[2], "c: it takes only overflow, and earlier groups have room");
}

/// Schedules workloads that share the label `app: x` one after the other.
#[track_caller]
fn check_neighbours(relation: &str, workloads: &[(&str, &str)]) {
    let mut world = World::new(FLEET, "", 1);
    world.template.labels = yaml::<navarch_api::Labels>("app: x").into();
    for (index, (placement, expected)) in workloads.iter().enumerate() {
        (world.binding, world.template.name) = (None, format!("w{index}"));
        world
            .placement(&format!("workloadAffinity: {{{relation}: {{groupByLabelKey: app}}}}, {placement}"))
            .expect(expected);
        let binding = world.stored().clone();
        world.neighbours.insert(&binding);
        world.expect(expected);
    }
    (0..workloads.len()).for_each(|index| world.neighbours.remove(Some("shop"), &format!("w{index}-deployment")));
    world.placement(&format!("workloadAffinity: {{{relation}: {{groupByLabelKey: app}}}}")).expect("a=1 b=1 c=1");
}

#[test]
fn workloads_of_a_group_stay_together_or_apart() {
    check_neighbours("affinity", &[("clusterAffinity: {exclude: [c]}", "a=1 b=1"), (AGGREGATED, "b=1"), ("", "b=1")]);
    check_neighbours("antiAffinity", &[(AGGREGATED, "c=1"), (AGGREGATED, "b=1"), ("", "a=1"), ("", "NoClusterFit:")]);
}

#[track_caller]
fn check_allowed(selector: &str, expected: &str) {
    let mut world = World::new(FLEET, "clusterTolerations: [{operator: Exists}]", 1);
    world.allowed = AllowedClusters::parse(Some(selector));
    world.expect(expected);
}

#[test]
fn a_namespace_is_confined_by_a_selector_in_kubectls_syntax() {
    check_allowed(" ", "a=1 b=1 c=1");
    check_allowed("env=prod", "a=1 b=1");
    check_allowed("env == prod , tier != 1", "b=1");
    check_allowed("env in (test, prod),tier notin (2,3)", "a=1 c=1");
    check_allowed("!tier", "c=1");
    check_allowed("tier,tier>1,!example.com/x", "b=1");
    for typo in ["env=prod,", "env in (prod", "env: prod", "env=a b", "tier>x", "!env=prod", "{}"] {
        check_allowed(typo, "NoClusterFit:");
        let cluster = crate::fixture::cluster("a", &yaml(""));
        assert!(AllowedClusters::parse(Some(typo)).keeps(&cluster), "{typo} was read as a selector");
    }
}

#[test]
fn some_bindings_are_not_ours_to_place() {
    let mut world = World::new(FLEET, "", 1);
    world.policy.spec.scheduler_name = "other".into();
    assert_eq!(world.step().outcome, Outcome::Skipped(Skipped::OtherScheduler { name: "other".into() }));

    world.policy.spec.scheduler_name.clear();
    world.stored().spec.suspension = Some(yaml("scheduling: true"));
    assert_eq!(world.step().outcome, Outcome::Skipped(Skipped::Suspended));

    world.stored().spec.suspension = None;
    let mut orphan = world.expect("a=1 b=1 c=1").stored().clone();
    orphan.metadata.labels = None;
    world.clusters("b: {terminating: true}");
    let schedule = navarch_planner::schedule(&world.request(&orphan));
    assert_eq!(schedule.outcome, Outcome::Skipped(Skipped::NoPolicy));
    assert_eq!(schedule.clusters.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["a", "c"]);
}

#[test]
fn every_cluster_gets_a_reason_also_once_settled() {
    let placement =
        format!("{}, clusterAffinity: {{labelSelector: {{matchLabels: {{env: prod}}}}}}", weights("a=9 b=1"));
    let mut world = World::new(FLEET, &placement, 2);
    world.clusters("d: {labels: {env: prod}}");
    let expected = [
        "a: weight 9 of 10",
        "b: its share, at weight 1 of 10, rounds to zero",
        "c: its labels do not match env=prod",
        "d: it matches no entry of staticWeightList",
    ];
    assert_eq!(world.verdicts(), expected);
    assert_eq!(world.expect("a=2").verdicts(), expected);
}

#[test]
fn reasons_are_flat_json() {
    let world = World::new("a: {}", "clusterAffinity: {exclude: [a]}", 1);
    let binding = world.bound();
    let request = world.request(&binding);
    let verdicts = serde_json::to_value(navarch_planner::schedule(&request).verdicts(&request)).unwrap();
    let why: serde_json::Value = yaml("reason: Rejected, rejection: {reason: Affinity, part: exclude}");
    assert_eq!(verdicts[0]["why"], why);
}
