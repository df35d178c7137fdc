//! Laws that hold of every fleet and policy, on seeded random ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::policy::Placement;
use navarch_planner::annotation::STRICT_SPREAD;
use navarch_planner::{InFlight, Outcome, Policies, Reservations, claim};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fixture::{AGGREGATED, DYNAMIC, EVEN, World, cluster, policy, weights, yaml};

fn clusters() -> impl Strategy<Value = Vec<Arc<Cluster>>> {
    let traits = (0..40, 0..3, vec(0..4, 1..3), 0..3, proptest::bool::weighted(0.15));
    let build = |(index, (room, region, zones, tier, tainted)): (usize, (i32, i32, Vec<i32>, i32, bool))| {
        let fields = json!({
            "room": room,
            "region": format!("r{region}"),
            "zones": zones.iter().map(|zone| format!("z{zone}")).collect::<Vec<_>>(),
            "labels": {"tier": format!("t{tier}")},
            "taints": Vec::from_iter(tainted.then(|| json!({"key": "k", "effect": "NoSchedule"}))),
        });
        cluster(&format!("c{index}"), &fields)
    };
    vec(traits, 1..9).prop_map(move |all| all.into_iter().enumerate().map(build).collect())
}

fn static_weights() -> impl Strategy<Value = String> {
    let listed = |all: Vec<i32>| all.iter().enumerate().map(|(n, weight)| format!("c{n}={weight}")).collect::<Vec<_>>();
    vec(1..9, 1..9).prop_map(move |all| weights(&listed(all).join(" ")))
}

fn placement() -> impl Strategy<Value = Placement> {
    let strategy =
        prop_oneof![4 => select(vec!["", EVEN, DYNAMIC, AGGREGATED]).prop_map(String::from), 1 => static_weights()];
    let affinity = select(vec![
        "",
        "clusterAffinity: {exclude: [c1]}",
        "clusterAffinities: [{affinityName: one, labelSelector: {matchLabels: {tier: t0}}}, {affinityName: two}]",
        "clusterAffinities: [{affinityName: one, clusterNames: [c0, c1], overflowAffinities: [{affinityName: two}]}]",
    ]);
    let dimensions =
        vec!["spreadByField: cluster", "spreadByField: region", "spreadByField: zone", "spreadByLabel: tier"];
    let spread = (proptest::sample::subsequence(dimensions, 0..3), vec((1..3, 0..3), 2));
    (strategy, affinity, spread).prop_map(|(strategy, affinity, (dimensions, bounds))| {
        let constraint = |(by, (min, extra)): (&str, (i32, i32))| {
            yaml(&format!("{by}, minGroups: {min}, maxGroups: {}", if extra == 2 { 0 } else { min + extra }))
        };
        let overflow_is_valid = !affinity.contains("overflow") || [DYNAMIC, AGGREGATED].contains(&strategy.as_str());
        Placement {
            replica_scheduling: yaml::<Placement>(&strategy).replica_scheduling,
            spread_constraints: dimensions.into_iter().zip(bounds).map(constraint).collect(),
            ..yaml(if overflow_is_valid { affinity } else { "" })
        }
    })
}

fn world(clusters: &[Arc<Cluster>], placement: &Placement, replicas: Option<i32>) -> World {
    let mut world = World::new("", "", replicas);
    world.fleet = clusters.iter().cloned().collect();
    world.policy.spec.placement = placement.clone();
    world
}

fn shares(world: &mut World) -> BTreeMap<String, i32> {
    world.step().clusters.into_iter().map(|it| (it.name, it.replicas)).collect()
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 200, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn shares_sum_to_the_total(clusters in clusters(), placement in placement(), totals in vec(0..80, 1..4)) {
        let mut world = world(&clusters, &placement, None);
        for total in totals {
            let before = world.binding.as_ref().map(|it| it.spec.clusters.clone()).unwrap_or_default();
            let schedule = world.scale(total).step();
            let mut replicas = schedule.clusters.iter().map(|it| it.replicas);
            match (schedule.is_scheduled(), &placement.replica_scheduling) {
                (false, _) => prop_assert_eq!(&schedule.clusters, &before),
                (true, Some(_)) => prop_assert_eq!(replicas.sum::<i32>(), total),
                (true, None) => prop_assert!(replicas.all(|each| each == total)),
            }
        }
    }

    #[test]
    fn a_static_share_never_shrinks_as_the_total_grows(
        clusters in clusters(),
        strategy in static_weights(),
        total in 1..200,
        uid in "[a-z]{2}",
    ) {
        let mut world = world(&clusters, &yaml(&strategy), Some(total));
        world.template.uid = uid;
        let (smaller, larger) = (shares(&mut world), shares(world.scale(total + 1)));
        prop_assert!(smaller.iter().all(|(name, share)| larger.get(name) >= Some(share)), "{smaller:?} {larger:?}");
    }

    #[test]
    fn replanning_a_settled_fleet_changes_nothing(
        fleets in vec(clusters(), 1..4),
        placement in placement(),
        replicas in proptest::option::of(0..60),
        switch in select(vec!["unrelated", STRICT_SPREAD]),
    ) {
        let mut world = world(&[], &placement, replicas);
        world.switch_on(switch);
        for clusters in fleets {
            world.fleet = clusters.into_iter().collect();
            world.reservations = Reservations::default();
            let before = world.bound().spec.clusters;
            world.step();
            let settled = world.stored().clone();
            world.reservations.insert(&settled, InFlight::added(&settled, &before));
            let outcome = world.step().outcome;
            prop_assert!(!matches!(outcome, Outcome::Placed(_)), "{outcome}");
            prop_assert_eq!(&*world.stored(), &settled);
            prop_assert_eq!(world.verdicts().len(), world.fleet.clusters().len());
        }
    }

    #[test]
    fn a_change_of_room_alone_moves_nothing(
        clusters in clusters(),
        placement in placement(),
        replicas in 1..30,
        rooms in vec(0..99, 9),
    ) {
        let mut world = world(&clusters, &placement, Some(replicas));
        if world.step().is_scheduled() {
            for (cluster, room) in clusters.iter().zip(rooms) {
                let mut changed = Cluster::clone(cluster);
                changed.status.resource_summary = Some(yaml(&format!("allocatable: {{pods: {room}}}")));
                world.fleet.insert(changed.into());
            }
            prop_assert_eq!(world.step().outcome, Outcome::Unchanged);
        }
    }

    #[test]
    fn the_order_of_clusters_does_not_matter(
        (clusters, shuffled) in clusters().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle())),
        placement in placement(),
        replicas in 1..60,
    ) {
        let [one, other] = [clusters, shuffled].map(|clusters| world(&clusters, &placement, Some(replicas)).step());
        prop_assert_eq!(one, other);
    }

    #[test]
    fn the_order_of_policies_does_not_matter(
        traits in vec((select(vec!["", "shop/"]), 0..2, select(vec!["", "web", "other"])), 1..7),
    ) {
        let build = |(index, (scope, priority, name)): (usize, &(&str, i32, &str))| {
            let selector = format!("apiVersion: apps/v1, kind: Deployment, name: '{name}'");
            let spec = format!("priority: {priority}, resourceSelectors: [{{{selector}}}]");
            Arc::new(policy(&format!("{scope}p{index}"), &spec))
        };
        let forwards: Policies = traits.iter().enumerate().map(build).collect();
        let backwards: Policies = traits.iter().enumerate().rev().map(build).collect();
        let template = World::new("", "", None).template;
        prop_assert_eq!(claim(&template, &forwards), claim(&template, &backwards));
    }
}
