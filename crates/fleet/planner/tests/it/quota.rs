//! FederatedResourceQuota, as scheduling enforces it.

use navarch_api::quota::Quota;
use navarch_planner::quota::{Allowance, Budget, usage};
use navarch_planner::{Observed, Outcome, reschedule};
use serde_json::json;

use crate::fixture::{EVEN, World, yaml};

/// Reschedules under a quota of `limit` CPUs, of which others use 2. Expects the outcome, the shares and the CPUs counted.
#[track_caller]
fn check(world: &mut World, limit: u32, expected: &str) {
    let quota: Quota =
        yaml(&format!("metadata: {{name: team}}, spec: {{overall: {{cpu: {limit}, requests.memory: 0}}}}"));
    let (allowance, mut binding) = (Allowance::new([&quota], [yaml("cpu: 2")]), world.bound());
    let stored = world.binding.as_ref().map(|it| &it.spec);
    let allowed = stored.map(usage).unwrap_or_default();
    let quota = Some(Budget { allowance: &allowance, allowed: &allowed, stored, usage: &usage });
    let decision = reschedule(
        &world.request(&binding),
        &Observed {
            copies: None,
            is_undeliverable: false,
            keeps_placement: false,
            is_needed_in: &|_| false,
            is_idle_in: &|_| false,
            quota,
        },
    );
    decision.apply(&mut binding);
    let outcome = match (&decision.schedule.outcome, &decision.withheld) {
        (_, Some(_)) => "withheld",
        (Outcome::Failed(failure), _) => failure.reason(),
        _ => "ok",
    };
    let shares: Vec<_> = binding.spec.clusters.iter().map(|it| it.replicas).collect();
    assert_eq!(
        format!("{outcome} {shares:?} {}", usage(&binding.spec).get("cpu").copied().unwrap_or_default()),
        expected
    );
    world.binding = Some(binding);
}

fn world(placement: &str, replicas: i32) -> World {
    let node = "status: {resourceSummary: {allocatable: {pods: 99, cpu: 99, memory: 99Gi}}}";
    let mut world = World::new(&format!("a: {{{node}}}, b: {{{node}}}"), placement, replicas);
    world.needs("resourceRequest: {cpu: 1, memory: 1Gi}");
    world
}

#[test]
fn growth_past_the_limit_is_refused_and_what_runs_stays() {
    let world = &mut world(EVEN, 4);
    check(world, 5, "QuotaExceeded [] 0");
    check(world, 6, "ok [2, 2] 4");
    check(world.scale(6), 6, "QuotaExceeded [2, 2] 4");
    check(world.scale(2), 1, "ok [1, 1] 2");
    check(world.needs("resourceRequest: {cpu: 3}"), 6, "withheld [1, 1] 2");
    check(world, 8, "ok [1, 1] 6");
}

#[test]
fn growth_that_is_refused_does_not_hold_up_a_failover() {
    let world = &mut world(EVEN, 4);
    check(world, 6, "ok [2, 2] 4");
    check(world.scale(6), 6, "QuotaExceeded [2, 2] 4");
    check(world.clusters("a: {taints: [{key: down, effect: NoExecute}]}"), 6, "QuotaExceeded [4] 4");
    check(world, 6, "QuotaExceeded [4] 4");
    check(world, 8, "ok [6] 6");
}

#[test]
fn every_copy_counts() {
    check(&mut world("", 3), 7, "QuotaExceeded [] 0");
    check(&mut world("", 3), 8, "ok [3, 3] 6");
    let component = |replicas| json!({"name": "c", "replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": "500m"}}});
    let mut world = world("", 0);
    world.shape.components = serde_json::from_value(json!([component(1), component(2)])).unwrap();
    check(&mut world, 5, "ok [0, 0] 3");
}
