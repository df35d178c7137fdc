//! Holds, and the way of drift: its rules from a policy to the Works, and its reports from the members to a binding.

use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::binding::AggregatedStatusItem;
use navarch_api::drift::{Drift, Field, Mode, Unchecked};
use navarch_api::hold::{Hold, Holds};
use navarch_api::keys::annotation::{DRIFT, HOLDS};
use navarch_api::work::ResourceHealth::{Healthy, Unhealthy};
use navarch_planner::status::summarize;

use crate::fixture::{EVEN, policy};
use crate::hub::{Hub, check, config_map, deployment};

fn web() -> ObjectRef {
    deployment("web")
}

fn place(hub: &mut Hub, clusters: &str, placement: &str, terms: &str) {
    let placement = format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}, {placement}}}");
    hub.set_policy("shop/p", &format!("{placement}, {terms}"));
}

fn running(clusters: &str, placement: &str, terms: &str) -> Hub {
    let mut hub = Hub::new();
    place(&mut hub, clusters, placement, terms);
    hub.apply(&config_map("env"), "");
    hub.apply(&web(), "spec: {replicas: 6, config: env}");
    hub.settle(Healthy);
    hub
}

pub fn hold(hub: &mut Hub, object: &ObjectRef, cluster: &str, seconds: u32) {
    let hold = Hold { seconds, since: hub.dry_run.now.into(), by: "ann".into(), ..Hold::default() };
    hub.edit_binding(object, |binding| Holds([(cluster.to_owned(), hold)].into()).store(&mut binding.metadata));
}

fn items(hub: &Hub) -> Vec<AggregatedStatusItem> {
    let binding = hub.binding(&web()).expect("it is bound");
    summarize(hub.index(), &binding, hub.dry_run.now).expect("it is planned").aggregated_status
}

fn codes(hub: &Hub) -> String {
    let code = |item: &AggregatedStatusItem| item.reason.map_or("Applied".to_owned(), |code| format!("{code:?}"));
    Vec::from_iter(items(hub).iter().map(code)).join(" ")
}

fn manifest(hub: &Hub, cluster: &str) -> serde_json::Value {
    hub.work(&web(), cluster).expect("it has a Work").full().spec.workload.manifests.remove(0)
}

#[test]
fn a_hold_is_in_force_once_its_cluster_answers_and_ends_on_time_after_a_restart() {
    let mut hub = running("a, b", "", "");
    let before = manifest(&hub, "a");
    hold(&mut hub, &web(), "a", 600);
    let end = hub.reconcile(&web()).requeue_at.expect("the hold has an end");
    assert_eq!((end.duration_since(hub.dry_run.now).as_secs(), codes(&hub).as_str()), (600, "Pending Applied"));
    hub.report("a", Healthy);
    assert_eq!(codes(&hub), "Held Applied");
    assert!(items(&hub)[0].applied_message.starts_with("held by ann until "));

    hub.apply(&web(), "spec: {replicas: 6, image: next}");
    hub.restart();
    hub.settle(Healthy);
    assert_eq!((manifest(&hub, "a"), &manifest(&hub, "b")["spec"]["image"]), (before, &"next".into()));
    assert!(hub.work(&web(), "a").unwrap().suspended && !hub.work(&web(), "b").unwrap().suspended);

    hub.wait(600);
    hub.restart();
    hub.settle(Healthy);
    assert_eq!((codes(&hub).as_str(), &manifest(&hub, "a")["spec"]["image"]), ("Applied Applied", &"next".into()));
    assert!(!hub.work(&web(), "a").unwrap().suspended && hub.binding(&web()).unwrap().annotation(HOLDS).is_none());
}

#[test]
fn a_held_copy_outlasts_a_move_and_holds_up_another_removal_only_if_it_must_take_over_replicas() {
    for (placement, clusters, expected) in [
        ("", "b, c", "b: Apply, c: Apply, a: Keep Held"),
        ("", "a, b", "a: Blocked Held, b: Apply, a: Keep Held, c: Remove"),
        (EVEN, "a, b", "a: Blocked Held, b: Apply, c: Apply, a: Keep Held"),
    ] {
        let mut hub = running("a, b, c", placement, "");
        hold(&mut hub, &web(), "a", 600);
        hub.settle(Healthy);
        place(&mut hub, clusters, placement, "");
        check(hub.reconcile(&web()), expected);
        hub.settle(Healthy);
        assert!(codes(&hub).starts_with("Held"));
        hub.wait(600);
        hub.settle(Healthy);
        assert_eq!(codes(&hub), "Applied Applied");
    }
}

#[test]
fn a_held_copy_keeps_the_dependency_that_its_template_has_dropped() {
    let mut hub = running("a, b", "", "propagateDeps: true");
    hold(&mut hub, &web(), "a", 600);
    hub.apply(&web(), "spec: {config: null}");
    hub.settle(Healthy);
    assert!(hub.work(&config_map("env"), "a").is_some());
    hub.wait(600);
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=1 b=1");
}

#[test]
fn a_held_copy_is_not_evicted_for_its_health_and_is_replaced_if_its_cluster_is_tainted() {
    let in_one = "spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 1}]";
    let failover = "propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 1}}}";
    let mut hub = running("a, b", in_one, failover);
    let placed = |hub: &Hub| hub.binding(&web()).unwrap().spec.clusters[0].name.clone();
    let home = placed(&hub);
    hold(&mut hub, &web(), &home, 600);
    hub.settle(Unhealthy);
    assert_eq!(placed(&hub), home);

    hub.set_cluster(&home, true, "taints: [{key: gone, effect: NoExecute, timeAdded: NOW}]");
    hub.settle(Healthy);
    assert!(placed(&hub) != home && hub.work(&web(), &placed(&hub)).is_some());
    assert!(hub.work(&web(), &home).is_some_and(|work| work.suspended));
}

#[test]
fn a_policys_rules_reach_its_works_and_its_dependencies_and_change_no_manifest() {
    let mut hub = running("a", "", "propagateDeps: true");
    let before = manifest(&hub, "a");
    for mode in [Some(Mode::Report), Some(Mode::RemoveAdditions), None] {
        let mut policy = policy("shop/p", "placement: {clusterAffinity: {clusterNames: [a]}}, propagateDeps: true");
        policy.metadata.annotations = mode.map(|mode| [(DRIFT.to_owned(), mode.as_str().to_owned())].into());
        hub.dry_run.index.set_policy(&policy.key(), Some(Arc::new(policy)));
        hub.settle(Healthy);
        let mode_of = |object| hub.work(&object, "a").unwrap().drift.as_ref().map(|rules| rules.mode);
        assert_eq!(([web(), config_map("env")].map(mode_of), &manifest(&hub, "a")), ([mode; 2], &before));
    }
}

#[test]
fn a_binding_shows_drift_and_never_its_absence_in_a_cluster_that_has_not_looked() {
    let mut hub = running("a, b", "", "");
    assert!(items(&hub).iter().all(|item| item.drift.is_none()));

    let work = hub.work(&web(), "a").unwrap();
    let mut observation = hub.index().work(&work.key).unwrap().observation();
    let field = Field { path: "spec.replicas".into(), manager: "kubectl".into(), ..Field::default() };
    observation.objects[0].drift = Some(Box::new(Drift { fields: vec![field], ..Drift::default() }));
    hub.dry_run.index.observe(&work.key, &work.uid, observation, hub.dry_run.now);
    let drifted = items(&hub).remove(0);
    assert!(drifted.is_well() && drifted.applied_message == "drifted: spec.replicas changed by kubectl", "{drifted:?}");

    let unchecked = |hub: &Hub| items(hub)[1].drift.as_ref().and_then(|drift| drift.unchecked);
    hub.apply(&web(), "spec: {image: next}");
    hub.reconcile(&web());
    assert_eq!(unchecked(&hub), Some(Unchecked::Pending));
    hub.set_cluster("b", true, "syncMode: Pull");
    assert_eq!(unchecked(&hub), Some(Unchecked::OtherAgent));
    hub.set_cluster("b", false, "");
    assert_eq!(unchecked(&hub), Some(Unchecked::ClusterNotReady));
}
