//! Spread constraints.

use navarch_planner::annotation::STRICT_SPREAD;

use crate::fixture::{AGGREGATED, DYNAMIC, EVEN, World, weights};

const FLEET: &str = "
    a: {room: 50, region: eu, zones: [eu1], provider: aws, labels: {rack: r1}},
    b: {room: 40, region: eu, zones: [eu1], provider: aws, labels: {rack: r1}},
    c: {room: 30, region: eu, zones: [eu2], provider: gcp, labels: {rack: r2}},
    d: {room: 20, region: us, zones: [us1], provider: aws},
    e: {room: 10, region: ap, zones: [ap1, ap2], provider: aws}";

/// Constraints such as `region:2-3 cluster:2-0`. Any other name is a label's.
fn constraints(constraints: &str) -> String {
    let constraint = |text: &str| {
        let (by, bounds) = text.split_once(':').expect("a colon");
        let (min, max) = bounds.split_once('-').expect("a dash");
        let key = if ["cluster", "region", "zone", "provider"].contains(&by) { "Field" } else { "Label" };
        format!("{{spreadBy{key}: {by}, minGroups: {min}, maxGroups: {max}}}")
    };
    format!("spreadConstraints: [{}]", constraints.split(' ').map(constraint).collect::<Vec<_>>().join(", "))
}

fn world(spread: &str, strategy: &str, replicas: i32) -> World {
    World::new(FLEET, &format!("{}, {strategy}", constraints(spread)), replicas)
}

#[track_caller]
fn check(spread: &str, strategy: &str, replicas: i32, expected: &str) {
    world(spread, strategy, replicas).expect(expected);
}

#[test]
fn by_cluster_takes_the_roomiest() {
    check("cluster:1-2", "", 1, "a=1 b=1");
    check("cluster:2-0", "", 1, "a=1 b=1 c=1 d=1 e=1");
    check("cluster:6-6", "", 1, "SchedulerError:");
    check("cluster:1-2", DYNAMIC, 9, "a=5 b=4");
    check("cluster:1-2", DYNAMIC, 91, "SchedulerError:");
}

#[test]
fn a_held_cluster_is_traded_only_for_want_of_room() {
    let mut world = world("cluster:1-1", AGGREGATED, 5);
    world.expect("a=5").clusters("a: {room: 1}").scale(6).expect("a=6").scale(8).expect("b=8");
}

#[test]
fn by_region_uses_as_few_regions_as_the_bounds_allow() {
    check("region:1-3 cluster:2-2", "", 1, "a=1 b=1");
    check("region:2-2 cluster:2-3", "", 15, "a=15 b=15 d=15");
    check("region:2-0 cluster:5-0", "", 1, "a=1 b=1 c=1 d=1 e=1");
    check("region:2-2 cluster:2-2", DYNAMIC, 35, "a=25 d=10");
    check("region:3-3 cluster:1-1", "", 1, "a=1 d=1 e=1");
    check("region:4-4 cluster:4-4", "", 1, "SchedulerError:");
    check("region:1-1 cluster:4-4", "", 1, "SchedulerError:");
}

#[test]
fn a_region_that_proves_unnecessary_once_the_others_are_held_is_dropped() {
    let fleet = "a: {region: eu, room: 9}, b: {region: us, room: 0}, c: {region: us, room: 0}";
    World::new(fleet, &constraints("region:1-2 cluster:2-3"), 5).expect("b=5 c=5");
}

#[test]
fn zones_providers_and_labels_are_spread_over() {
    check("zone:2-2 cluster:2-2", "", 1, "a=1 c=1");
    check("zone:2-2 cluster:2-0", "", 1, "a=1 b=1 c=1");
    check("zone:5-0 cluster:1-4", "", 1, "a=1 c=1 d=1 e=1");
    check("provider:2-0 cluster:2-2", DYNAMIC, 8, "a=5 c=3");
    check("provider:1-1 cluster:1-0", "", 1, "a=1 b=1 d=1 e=1");
    check("rack:2-2 cluster:2-2", "", 1, "a=1 c=1");
    check("rack:1-1", "", 1, "a=1 b=1");
    check("provider:3-3 cluster:1-0", "", 1, "SchedulerError:");
}

#[test]
fn several_constraints_hold_together() {
    check("region:2-2 provider:2-2 cluster:2-2", "", 1, "c=1 d=1");
    check("zone:2-2 cluster:1-1", "", 1, "e=1");
    check("region:3-3 provider:2-2 cluster:1-2", "", 1, "SchedulerError:");
}

#[test]
fn a_further_group_is_opened_for_want_of_room() {
    check("zone:1-2 cluster:1-0", DYNAMIC, 9, "a=5 b=4");
    check("zone:1-2 cluster:1-0", DYNAMIC, 120, "a=50 b=40 c=30");
    check("zone:1-1 cluster:1-0", DYNAMIC, 120, "SchedulerError:");
}

#[test]
fn static_weights_overrule_cluster_and_region_bounds_unless_strict() {
    check("zone:2-2 cluster:2-2", EVEN, 500, "a=250 c=250");
    let mut world = world("cluster:1-2", &weights("c=1 d=1 e=1"), 6);
    world.expect("c=2 d=2 e=2").switch_on(STRICT_SPREAD).expect("c=3 d=3");
}

#[test]
fn copies_stay_put_when_only_room_changes() {
    let mut world = world("region:1-1 cluster:1-2", "", 5);
    world
        .expect("a=5 b=5")
        .clusters("f: {region: us}, g: {region: us}, h: {region: us}, i: {region: us}")
        .expect("a=5 b=5");
    assert_eq!(world.verdicts()[5], "f: the spread constraints are met without it");
}

#[test]
fn copies_follow_their_groups() {
    let mut world = world("region:1-1 cluster:1-4", "", 1);
    world
        .expect("a=1 b=1 c=1")
        .clusters("f: {region: eu, room: 1}, g: {region: eu, room: 2}")
        .expect("a=1 b=1 c=1 g=1");
    world.clusters("a: {region: us}").expect("b=1 c=1 f=1 g=1");
}

#[test]
fn a_zone_listed_twice_is_one_zone() {
    let mut world = World::new("a: {zones: [z1]}, b: {zones: [z1]}", &constraints("zone:1-1"), 1);
    world.expect("a=1 b=1").clusters("b: {zones: [z2, z2], room: 1}").expect("a=1");
}

#[test]
fn many_regions_take_a_bounded_search() {
    let fleet: Vec<_> = (10..70).map(|n| format!("c{n}: {{region: r{n}, room: {n}}}")).collect();
    let expected: Vec<_> = (40..70).map(|n| format!("c{n}=1")).collect();
    World::new(&fleet.join(", "), &constraints("region:30-30 cluster:30-30"), 1).expect(&expected.join(" "));
}
