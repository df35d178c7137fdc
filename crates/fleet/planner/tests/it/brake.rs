//! One edit takes only so many objects out of a cluster until someone confirms.

use std::sync::Arc;

use navarch_api::keys::annotation::CONFIRM_REMOVAL;
use navarch_api::work::ResourceHealth::Healthy;
use navarch_api::work::WorkSpec;
use navarch_planner::brake::{Edit, HeldRemovals, warnings};

use crate::fixture::{EVEN, policy};
use crate::hub::{Hub, config_map, deployment};

const BY_LABEL: &str =
    "clusterAffinity: {labelSelector: {matchExpressions: [{key: name, operator: In, values: [a, b]}]}}";
const TYPO: &str = "labels: {name: typo}";

fn named(clusters: &str) -> String {
    format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}, propagateDeps: true")
}

/// So many Deployments of two replicas, each with a ConfigMap of its own if `spec` propagates dependencies.
fn running(count: usize, spec: &str) -> Hub {
    let mut hub = Hub::new();
    hub.set_policy("shop/p", spec);
    for name in (0..count).map(|number| format!("web-{number}")) {
        hub.apply(&deployment(&name), &format!("spec: {{replicas: 2, cpu: 0, config: {name}}}"));
        hub.apply(&config_map(&name), "");
    }
    hub.settle(Healthy);
    hub
}

fn specs(hub: &Hub) -> Vec<(i64, WorkSpec)> {
    hub.works().iter().map(|work| (work.generation, work.full().spec)).collect()
}

/// As `navarch prune` does.
pub fn confirm(hub: &mut Hub, cluster: &str) {
    for template in hub.templates() {
        let held = hub.binding(&template).map(|binding| HeldRemovals::of(&binding)).unwrap_or_default();
        let Some(held) = held.get(cluster) else { continue };
        hub.edit_binding(&template, |binding| {
            let annotations = binding.metadata.annotations.get_or_insert_default();
            *annotations.entry(CONFIRM_REMOVAL.into()).or_default() += &format!(",{}@{cluster}", held.code);
        });
    }
}

#[test]
fn up_to_the_limit_goes_and_more_stays() {
    for (count, limit, expected) in
        [(10, None, "b=20"), (11, None, "a=22"), (11, Some(22), "b=22"), (2, Some(3), "a=4")]
    {
        let mut hub = running(count, &named("a"));
        limit.inspect(|limit| hub.set_removal_limit(*limit));
        hub.set_policy("shop/p", &named("b"));
        hub.settle(Healthy);
        assert_eq!(hub.counts(), expected, "{count} workloads");
    }
}

#[test]
fn undoing_the_edit_changes_nothing() {
    for strategy in ["", EVEN] {
        let spec = format!("placement: {{{BY_LABEL}, {strategy}}}");
        let mut hub = running(21, &spec);
        let before = specs(&hub);
        hub.set_cluster("a", true, TYPO);
        hub.settle(Healthy);
        assert_eq!(hub.index().held_in("a").len(), 21);
        hub.restart();
        hub.settle(Healthy);
        hub.set_cluster("a", true, "");
        hub.settle(Healthy);
        hub.set_policy("shop/p", &named("c").replace("true", "false"));
        hub.settle(Healthy);
        assert_eq!(hub.index().held_in("b").len(), 21);
        hub.set_policy("shop/p", &spec);
        hub.settle(Healthy);
        assert_eq!((specs(&hub), hub.index().held_in("a").len(), hub.index().held_in("b").len()), (before, 0, 0));
    }
}

#[test]
fn a_confirmation_is_for_one_edit_and_one_cluster() {
    let mut hub = running(11, &named("a, b"));
    hub.set_policy("shop/p", &named("c"));
    hub.settle(Healthy);
    confirm(&mut hub, "a");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "b=22 c=22");

    let code = HeldRemovals::of(&hub.binding(&deployment("web-0")).unwrap()).get("b").unwrap().code.clone();
    let mut confirmed = policy("shop/p", &named("c"));
    confirmed.metadata.annotations = Some([(CONFIRM_REMOVAL.into(), code)].into());
    hub.dry_run.index.set_policy(&confirmed.key(), Some(Arc::new(confirmed.clone())));
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "c=22");

    confirmed.spec = policy("shop/p", &named("a")).spec;
    hub.dry_run.index.set_policy(&confirmed.key(), Some(Arc::new(confirmed)));
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "c=22");
}

#[test]
fn dependencies_that_a_policy_stops_propagating_are_held_too() {
    let mut hub = running(21, &named("a"));
    hub.set_policy("shop/p", &named("a").replace("true", "false"));
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=42");
    confirm(&mut hub, "a");
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=21");
}

#[test]
fn a_workload_that_is_scaled_meanwhile_keeps_its_held_copy_and_returns_to_it() {
    let (mut hub, web) = (running(21, &format!("placement: {{{BY_LABEL}, {EVEN}}}")), deployment("web-0"));
    let shares = |hub: &Hub| {
        ["a", "b"].map(|it| hub.work(&web, it).unwrap().full().spec.workload.manifests[0]["spec"]["replicas"].clone())
    };
    hub.set_cluster("a", true, TYPO);
    hub.settle(Healthy);
    hub.apply(&web, "spec: {replicas: 4}");
    hub.settle(Healthy);
    assert_eq!(shares(&hub), [1, 4]);
    hub.set_cluster("a", true, "");
    hub.settle(Healthy);
    assert_eq!((shares(&hub), hub.index().held_in("a").len()), ([2.into(), 2.into()], 0));
}

#[test]
fn deletions_drains_and_unjoins_are_not_held() {
    for fields in ["taints: [{key: drain, effect: NoExecute, timeAdded: NOW}]", "terminating: true"] {
        let mut hub = running(21, &named("a, b"));
        hub.set_cluster("a", true, fields);
        hub.settle(Healthy);
        assert_eq!(hub.counts(), "b=42", "{fields}");
        for template in hub.templates() {
            hub.delete(&template);
            (0..2).for_each(|_| drop(hub.reconcile(&template)));
        }
        hub.settle(Healthy);
        assert_eq!(hub.counts(), "");
    }
}

#[test]
fn admission_is_told_the_count_that_the_brake_then_finds() {
    let mut hub = running(11, &named("a, b"));
    let warn =
        |hub: &Hub, spec: &str| warnings(hub.index(), &Edit::Policy(policy("shop/p", spec).into()), hub.dry_run.now);
    assert_eq!(warn(&hub, &named("a, b, c")), [""; 0]);
    let warned = warn(&hub, &named("b"));
    assert!(warned[0].contains("would take 22 objects out of a"), "{warned:?}");
    hub.set_policy("shop/p", &named("b"));
    let progress = hub.reconcile(&deployment("web-0")).progress.unwrap();
    assert_eq!(Vec::from_iter(progress.reason_in("a").map(ToString::to_string)), warned);
}
