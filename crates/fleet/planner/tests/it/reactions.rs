//! ClusterTaintPolicy and Remedy.

use navarch_api::Time;
use navarch_api::reaction::{Remedy, TaintPolicy};
use navarch_planner::reaction::{remedy_actions, taints};

use crate::fixture::{cluster, yaml};

const UNREADY: &str = "[{conditionType: Ready, operator: NotIn, statusValues: ['True']}]";
const READY: &str = "[{conditionType: Ready, operator: In, statusValues: ['True']}]";

/// `ready` is the status of cluster `a`, which has the taint `old`. The policies are listed oldest first.
#[track_caller]
fn check(ready: &str, policies: &[String], expected: &str) {
    let conditions = if ready.is_empty() { String::new() } else { format!("{{type: Ready, status: '{ready}'}}") };
    let a = cluster(
        "a",
        &yaml(&format!("taints: [{{key: old, effect: NoExecute}}], status: {{conditions: [{conditions}]}}")),
    );
    let policy =
        |(age, spec)| yaml(&format!("metadata: {{creationTimestamp: '2030-01-01T00:00:0{age}Z'}}, spec: {{{spec}}}"));
    let policies: Vec<TaintPolicy> = policies.iter().enumerate().rev().map(policy).collect();
    let stamped = taints(&a, &policies, Time::default())
        .into_iter()
        .map(|it| it.key + if it.time_added.is_some() { "*" } else { "" });
    assert_eq!(Vec::from_iter(stamped).join(" "), expected);
}

fn policy(key: &str, add: &str, remove: &str) -> String {
    format!("taints: [{{key: {key}, effect: NoExecute}}], addOnConditions: {add}, removeOnConditions: {remove}")
}

#[test]
fn taints_follow_the_conditions_that_a_cluster_has() {
    let usual = [policy("down", UNREADY, READY), policy("old", UNREADY, READY)];
    check("Unknown", &usual, "old down*");
    check("True", &usual, "");
    check("", &usual, "old");
    check("False", &[policy("down", "[]", "[]")], "old");
    check("False", &[format!("targetClusters: {{exclude: [a]}}, {}", policy("down", UNREADY, READY))], "old");
}

#[test]
fn the_newest_policy_wins_and_a_taint_that_stays_keeps_its_time() {
    check("True", &[policy("old", READY, "[]"), policy("old", "[]", READY)], "");
    check("True", &[policy("old", "[]", READY), policy("old", READY, "[]")], "old");
    check("True", &[policy("new", READY, READY)], "old");
}

#[test]
fn remedy_actions_are_the_sorted_union_of_those_that_match() {
    let a = cluster("a", &yaml("status: {conditions: [{type: Dns, status: 'False'}]}"));
    let when = |kind: &str, operator: &str| {
        format!(
            "decisionMatches: [{{clusterConditionMatch: {{conditionType: {kind}, operator: {operator}, conditionStatus: 'True'}}}}]"
        )
    };
    let remedies = [
        "actions: [Z, Always]".to_owned(),
        format!("actions: [Z, Unequal], {}", when("Dns", "NotEqual")),
        format!("actions: [Equal], {}", when("Dns", "Equal")),
        format!("actions: [Missing], {}", when("Other", "NotEqual")),
        "actions: [Elsewhere], clusterAffinity: {clusterNames: [b]}".to_owned(),
    ];
    let remedies = remedies.map(|spec| yaml::<Remedy>(&format!("spec: {{{spec}}}")));
    assert_eq!(remedy_actions(&a, &remedies), ["Always", "Unequal", "Z"]);
}
