//! When the members' counts become a Deployment's own.

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::condition::Condition;
use navarch_planner::{Template, autoscaled_total, condense};
use serde_json::json;

use crate::fixture::{EVEN, World, object};

/// Four replicas in two clusters, whose autoscalers have made them three and four.
fn scaled(placement: &str) -> World {
    let mut world = World::new("a: {}, b: {}", placement, 4);
    world.template = Template::of(&object(
        "metadata: {generation: 2, labels: {resourcetemplate.karmada.io/retain-replicas: 'true'}}",
    ));
    world.step();
    let report = |(cluster, count): (&str, i32)| AggregatedStatusItem {
        cluster_name: cluster.into(),
        status: Some(json!({"specReplicas": count, "replicas": count + 1, "resourceTemplateGeneration": 2}).into()),
        applied: true,
        ..AggregatedStatusItem::default()
    };
    let status = &mut world.stored().status;
    status.aggregated_status = [("a", 3), ("b", 4)].map(report).into();
    status.conditions.push(Condition::new("FullyApplied", true, "FullyAppliedSuccess", ""));
    world
}

#[track_caller]
fn check(change: impl FnOnce(&mut World), expected: Option<i32>) {
    let mut world = scaled(EVEN);
    change(&mut world);
    assert_eq!(autoscaled_total(&world.template.clone(), world.stored()), expected);
    assert_eq!(autoscaled_total(&world.template.clone(), &condense(world.stored().clone())), expected);
}

#[test]
fn a_divided_deployment_takes_the_counts_asked_for_without_the_surge() {
    check(|_| {}, Some(7));
    check(|world| world.stored().spec.replicas = 7, None);
    check(|world| *world = scaled(""), None);
    check(|world| world.template.labels = Default::default(), None);
}

#[test]
fn a_sum_that_may_be_partial_or_outdated_is_not_taken() {
    check(|world| drop(world.stored().status.aggregated_status.pop()), None);
    check(|world| world.stored().status.aggregated_status[0].status = None, None);
    check(|world| world.template.generation = 3, None);
    check(|world| world.stored().metadata.generation = Some(9), None);
    check(
        |world| world.stored().status.conditions.push(Condition::new("navarch.io/Settled", false, "Moving", "")),
        None,
    );
}
