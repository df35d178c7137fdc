//! Eviction, failback and relief, step by step.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use navarch_api::binding::{AggregatedStatusItem, TargetCluster};
use navarch_api::work::ResourceHealth;
use navarch_planner::{Decision, Observed, PodFacts, hand_over_state, reschedule, shares, unschedulable};
use serde_json::{Value, json};

use crate::fixture::{AGGREGATED, DYNAMIC, EVEN, World, cluster, merge, yaml};

const DOWN: &str = "taints: [{key: down, effect: NoExecute, timeAdded: NOW}]";
const ONE: &str = "spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 1}]";

/// A world in which members report on their copies.
#[derive(Clone)]
pub struct Scene {
    pub world: World,
    /// The health of each copy, and the size that it describes.
    pub reports: BTreeMap<String, (ResourceHealth, i32)>,
    pub status: Value,
    pub is_needed: bool,
}

impl Scene {
    pub fn new(names: &str, placement: &str, replicas: impl Into<Option<i32>>) -> Self {
        let world = World::new("", placement, replicas);
        let mut scene = Self { world, reports: BTreeMap::new(), status: json!({}), is_needed: false };
        names.split(' ').for_each(|name| _ = scene.set(name, true, ""));
        scene.pass(60);
        scene
    }

    /// Replaces a cluster. `NOW` in its fields is the time.
    pub fn set(&mut self, name: &str, ready: bool, fields: &str) -> &mut Self {
        let now = self.world.now.to_string();
        let old = self.world.fleet.get(name).filter(|old| old.is_ready() == ready);
        let since = old.map_or(now.clone(), |old| old.status.conditions[0].last_transition_time.to_string());
        let condition =
            json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": since});
        let mut all = json!({"status": {"kubernetesVersion": "v1", "conditions": [condition]}});
        merge(&mut all, yaml(&fields.replace("NOW", &format!("'{now}'"))));
        self.world.fleet.insert(cluster(name, &all));
        self
    }

    pub fn failover(&mut self, terms: &str) -> &mut Self {
        self.world.policy.spec.failover = Some(yaml(terms));
        self
    }

    pub fn failback(&mut self, after: &str) -> &mut Self {
        self.world.policy.metadata.annotations = Some([("navarch.io/failback-after".into(), after.into())].into());
        self
    }

    pub fn pass(&mut self, seconds: i64) -> &mut Self {
        self.world.now += SignedDuration::from_secs(seconds);
        self
    }

    pub fn shares(&self) -> Vec<TargetCluster> {
        let mut shares = self.world.binding.as_ref().map(shares).unwrap_or_default();
        shares.sort_by(|a, b| a.name.cmp(&b.name));
        shares
    }

    /// These clusters report on the share that they have now.
    pub fn report(&mut self, names: &str, health: ResourceHealth) -> &mut Self {
        for share in self.shares().into_iter().filter(|share| names.split(' ').any(|name| name == share.name)) {
            self.reports.insert(share.name, (health, share.replicas));
        }
        self
    }

    fn healthy(&mut self, names: &str) -> &mut Self {
        self.report(names, ResourceHealth::Healthy)
    }

    /// As the controllers see them: health counts only in a Ready cluster, and for the current size.
    fn copies(&self) -> Vec<AggregatedStatusItem> {
        let copy = |share: TargetCluster| {
            let is_ready = self.world.fleet.get(&share.name).is_some_and(|it| it.is_ready());
            let report = self.reports.get(&share.name).filter(|(_, size)| is_ready && *size == share.replicas);
            let health = Some(report.map_or(ResourceHealth::Unknown, |(health, _)| *health));
            let status = Some(self.status.clone());
            AggregatedStatusItem {
                cluster_name: share.name,
                status: status.map(Into::into),
                applied: true,
                health,
                ..Default::default()
            }
        };
        self.shares().into_iter().map(copy).collect()
    }

    pub fn step(&mut self) -> Decision {
        let (mut binding, copies) = (self.world.bound(), self.copies());
        let is_current = self.world.binding.as_ref().is_some_and(|stored| stored.spec == binding.spec);
        let observed = Observed {
            keeps_placement: false,
            copies: is_current.then_some(&copies),
            is_undeliverable: false,
            is_needed_in: &|_| self.is_needed,
            is_idle_in: &|_| false,
            quota: None,
        };
        let decision = reschedule(&self.world.request(&binding), &observed);
        decision.apply(&mut binding);
        self.world.binding = Some(binding);
        let shares = self.shares();
        self.reports.retain(|name, _| shares.iter().any(|share| share.name == *name));
        decision
    }

    /// Reschedules until nothing changes. Expects each cluster's replicas, `-NAME` for each eviction, and the reason of a wait.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> &mut Self {
        (0..3).for_each(|_| drop(self.step()));
        let settled = self.world.binding.clone();
        let decision = self.step();
        assert_eq!(self.world.binding, settled);
        let shares = self.shares().into_iter().map(|it| format!("{}={}", it.name, it.replicas));
        let tasks = self.world.stored().spec.graceful_eviction_tasks.iter().map(|it| format!("-{}", it.from_cluster));
        let words: Vec<_> =
            shares.chain(tasks).chain(decision.waits.first().map(|it| it.reason().to_owned())).collect();
        assert_eq!(words.join(" "), expected, "{:?}", decision.waits);
        self
    }
}

#[test]
fn the_old_copy_goes_only_when_its_replacements_are_healthy_at_their_new_size() {
    let mut scene = Scene::new("a b c", EVEN, 6);
    scene.expect("a=2 b=2 c=2").healthy("a b c").set("a", true, DOWN).expect("b=3 c=3 -a AwaitingReplacement");
    scene.healthy("b").expect("b=3 c=3 -a AwaitingReplacement").pass(3600).expect("b=3 c=3 -a ReplacementOverdue");
    scene.healthy("c").expect("b=3 c=3").set("a", true, "").pass(3600).expect("b=3 c=3");
    assert_eq!(scene.world.stored().annotation("navarch.io/moves"), None);
}

#[test]
fn a_toleration_delays_the_eviction_and_does_not_let_the_workload_back_in() {
    let tolerating = |seconds: &str| format!("clusterTolerations: [{{key: down, operator: Exists{seconds}}}]");
    let mut scene = Scene::new("a b", &tolerating(", tolerationSeconds: 30"), 1);
    scene.expect("a=1 b=1").healthy("a b").set("a", true, DOWN).pass(29).expect("a=1 b=1 EvictionPending");
    assert_eq!(scene.step().again, Some(scene.world.now + SignedDuration::from_secs(1)));
    scene.pass(1).expect("b=1");
    Scene::new("a b", &tolerating(""), 1).set("a", true, DOWN).pass(9999).expect("a=1 b=1");
}

#[test]
fn a_workload_with_nowhere_to_go_stays() {
    let mut scene = Scene::new("a b", DYNAMIC, 4);
    scene.failover("cluster: {purgeMode: Directly}").expect("a=2 b=2").set("b", true, "room: 1").set("a", true, DOWN);
    scene.expect("a=2 b=2 NoReplacement").set("b", true, "room: 2").expect("b=4 -a AwaitingReplacement");
}

#[test]
fn a_workload_without_room_to_grow_fails_over_at_the_size_that_it_has() {
    let mut scene = Scene::new("a b", DYNAMIC, 4);
    scene.expect("a=2 b=2").healthy("a b").world.scale(999);
    scene.expect("a=2 b=2").set("a", true, DOWN).expect("b=4 -a AwaitingReplacement").healthy("b").expect("b=4");
    assert_eq!(scene.world.stored().spec.replicas, 999);
    scene.set("b", true, "room: 999").expect("b=999");
}

#[test]
fn a_cluster_that_is_fit_again_is_taken_back_if_there_is_no_other() {
    let mut scene = Scene::new("a b", ONE, 1);
    scene.expect("a=1").set("a", true, DOWN).expect("b=1 -a AwaitingReplacement");
    scene.set("b", true, DOWN).expect("b=1 -a NoReplacement").set("a", true, "").expect("a=1 -b AwaitingReplacement");
}

#[test]
fn evictions_are_held_while_most_of_the_fleet_looks_down() {
    let mut scene = Scene::new("a b c", EVEN, 6);
    scene.expect("a=2 b=2 c=2").set("a", false, DOWN).pass(9).expect("a=2 b=2 c=2 EvictionPending");
    scene.set("b", false, DOWN).pass(600).expect("a=2 b=2 c=2 FleetDown");
    scene.set("b", true, "").pass(9).expect("a=2 b=2 c=2 FleetDown").pass(9).expect("b=3 c=3 -a AwaitingReplacement");
}

#[test]
fn a_cluster_that_returns_is_given_time_to_lose_the_taint_of_its_outage() {
    let mut scene = Scene::new("a b c", EVEN, 6);
    let still_tainted = DOWN.replace("NOW", &format!("'{}'", scene.world.now));
    scene.expect("a=2 b=2 c=2").set("a", false, DOWN).set("b", false, DOWN).pass(600).expect("a=2 b=2 c=2 FleetDown");
    scene.set("b", true, "").set("a", true, &still_tainted).expect("a=2 b=2 c=2 EvictionPending");
    scene.clone().set("a", true, "").pass(60).expect("a=2 b=2 c=2");
    scene.pass(12).expect("b=3 c=3 -a AwaitingReplacement");
}

#[test]
fn what_others_may_need_leaves_after_them() {
    let mut scene = Scene::new("a b", "", None);
    scene.is_needed = true;
    scene.expect("a=0 b=0").healthy("a b").set("a", true, DOWN).expect("b=0 -a StillNeeded").is_needed = false;
    scene.expect("b=0");
}

#[test]
fn what_others_still_need_stays_once_the_taint_is_gone() {
    let mut scene = Scene::new("a b", "", None);
    scene.is_needed = true;
    scene.expect("a=0 b=0").healthy("a b").set("a", true, DOWN).expect("b=0 -a StillNeeded");
    scene.set("a", true, "").expect("a=0 b=0");
}

#[test]
fn application_failover_waits_for_unbroken_ill_health_and_then_shuns_the_cluster() {
    let mut scene = Scene::new("a b", "", 1);
    scene.failover("application: {decisionConditions: {tolerationSeconds: 60}}").expect("a=1 b=1").healthy("b");
    scene
        .report("a", ResourceHealth::Unhealthy)
        .expect("a=1 b=1 EvictionPending")
        .pass(59)
        .healthy("a")
        .expect("a=1 b=1");
    scene
        .report("a", ResourceHealth::Unhealthy)
        .expect("a=1 b=1 EvictionPending")
        .pass(59)
        .expect("a=1 b=1 EvictionPending");
    scene.pass(1).expect("b=1").pass(299).expect("b=1").pass(1).expect("a=1 b=1");
}

#[test]
fn a_release_that_fails_everywhere_is_evicted_from_nowhere() {
    let mut scene = Scene::new("a b", "", 1);
    scene.failover("application: {decisionConditions: {tolerationSeconds: 60}}").expect("a=1 b=1");
    scene.report("a", ResourceHealth::Unhealthy).expect("a=1 b=1 EvictionPending").pass(30);
    scene
        .report("b", ResourceHealth::Unhealthy)
        .expect("a=1 b=1 EvictionPending")
        .pass(30)
        .expect("a=1 b=1 UnhealthyEverywhere");
}

#[test]
fn purge_mode_never_leaves_the_old_copy_to_the_user() {
    let mut scene = Scene::new("a b", ONE, 1);
    scene.failover("application: {decisionConditions: {tolerationSeconds: 0}, purgeMode: Never}").expect("a=1");
    scene
        .report("a", ResourceHealth::Unhealthy)
        .expect("b=1 -a DeletionSuppressed")
        .healthy("b")
        .expect("b=1 -a DeletionSuppressed");
    scene.world.stored().spec.graceful_eviction_tasks[0].suppress_deletion = Some(false);
    scene.expect("b=1");
}

#[test]
fn state_reaches_the_replacement_and_its_absence_holds_the_eviction() {
    let mut scene = Scene::new("a b", ONE, 1);
    scene.failover(
        "cluster: {purgeMode: Directly, statePreservation: {rules: [{aliasLabelName: job, jsonPath: '{.job.id}'}]}}",
    );
    scene.expect("a=1").set("a", true, DOWN).expect("a=1 StateMissing").status = json!({"job": {"id": "j7"}});
    let spec = &scene.expect("b=1 -a AwaitingReplacement").world.stored().spec;
    let mut manifest = json!({"metadata": {"name": "web"}});
    hand_over_state(&mut manifest, spec, "b");
    assert_eq!(manifest["metadata"]["labels"], json!({"job": "j7"}));
}

#[test]
fn failback_brings_new_copies_first_and_ignores_a_flapping_cluster() {
    let mut scene = Scene::new("a b c", EVEN, 6);
    scene.failback("5m").expect("a=2 b=2 c=2").set("a", false, DOWN).pass(60).expect("b=3 c=3 -a AwaitingReplacement");
    scene.healthy("b c").expect("b=3 c=3");
    for _ in 0..3 {
        scene.set("a", true, "").expect("b=3 c=3 FailbackPending").pass(299).expect("b=3 c=3 FailbackPending");
        scene.set("a", false, DOWN).pass(60).expect("b=3 c=3");
    }
    // Nor does scaling put anything there early.
    scene.set("a", true, "").world.scale(12);
    scene.expect("b=6 c=6 FailbackPending").healthy("b c").pass(300).expect("a=4 b=6 c=6 AwaitingReplacement");
    scene.healthy("a").expect("a=4 b=4 c=4");
}

#[test]
fn failback_returns_to_the_first_term_and_to_the_very_cluster() {
    let terms =
        "clusterAffinities: [{affinityName: one, clusterNames: [a]}, {affinityName: two, clusterNames: [b, c]}]";
    for placement in [format!("{terms}, {ONE}"), ONE.to_owned(), AGGREGATED.to_owned()] {
        let mut scene = Scene::new("a b c", &placement, 2);
        scene.failback("1m").expect("a=2").set("a", true, DOWN).expect("b=2 -a AwaitingReplacement").healthy("b");
        scene.set("c", true, "room: 999").set("a", true, "").expect("b=2 FailbackPending").pass(60);
        scene.expect("a=2 b=2 AwaitingReplacement").healthy("a").expect("a=2");
    }
}

#[test]
fn failback_also_serves_what_was_placed_during_the_outage_or_before_it_was_asked_for() {
    let mut scene = Scene::new("a b", EVEN, 4);
    scene.failback("1m").set("a", false, DOWN).expect("b=4").set("a", true, "").expect("b=4").pass(60).healthy("b");
    scene.expect("a=2 b=4 AwaitingReplacement").healthy("a").expect("a=2 b=2");

    let mut scene = Scene::new("a b", EVEN, 4);
    scene.set("a", false, DOWN).expect("b=4").set("a", true, "").pass(600).expect("b=4").failback("1m").expect("b=4");
    scene.pass(60).expect("a=2 b=4 AwaitingReplacement");
}

#[test]
fn a_workload_that_may_not_run_twice_fails_back_old_copy_first() {
    let mut scene = Scene::new("a b", ONE, 1);
    scene.failover("cluster: {purgeMode: Directly}").failback("1m").expect("a=1").set("a", true, DOWN);
    scene.expect("b=1 -a AwaitingReplacement").healthy("b").set("a", true, "").expect("b=1 FailbackPending");
    scene.pass(60).expect("a=1 -b AwaitingReplacement");
}

#[test]
fn unschedulable_replicas_move_once_and_only_if_there_is_room() {
    let stuck = "status: {navarch.io/unschedulable: [{namespace: shop, deployment: web, replicas: 2}]}";
    let mut scene = Scene::new("a b", DYNAMIC, 8);
    scene.expect("a=4 b=4").report("a", ResourceHealth::Unhealthy).status = json!({"readyReplicas": 3});
    scene.set("b", true, "room: 0").set("a", true, stuck).expect("a=4 b=4").set("b", true, "").expect("a=3 b=5");
    scene.world.scale(10);
    scene.expect("a=3 b=7");
    Scene::new("a b", EVEN, 8).expect("a=4 b=4").set("a", true, stuck).expect("a=4 b=4");
}

#[test]
fn a_pod_is_reported_after_five_minutes_without_a_node() {
    let pod = |owner: &str, reason: &str, since: &str| {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": since});
        let metadata = json!({"namespace": "shop", "ownerReferences": [{"kind": owner, "name": "my-web-5d8f"}]});
        PodFacts::of(&json!({"metadata": metadata, "status": {"conditions": [condition]}}))
    };
    let (old, new) = ("2030-01-01T00:00:00Z", "2030-01-01T00:00:01Z");
    let pods = [
        ("ReplicaSet", "Unschedulable", old),
        ("ReplicaSet", "Unschedulable", new),
        ("Job", "Unschedulable", old),
        ("ReplicaSet", "SchedulingGated", old),
    ];
    let found = unschedulable(
        &pods.map(|(owner, reason, since)| pod(owner, reason, since)),
        "2030-01-01T00:05:00Z".parse().unwrap(),
    );
    assert_eq!(json!(found), json!([{"namespace": "shop", "deployment": "my-web", "replicas": 1}]));
}
