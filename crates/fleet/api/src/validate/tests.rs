//! Each case gives an object, and the fields at fault.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Fault;
use crate::overrides::Override;
use crate::policy::Policy;
use crate::{Time, defaults, validate, warnings};

#[track_caller]
fn check(faults: Vec<Fault>, under: &str, expected: &[&str]) {
    let fields: Vec<_> = faults.iter().map(|fault| fault.field.strip_prefix(under).unwrap_or(&fault.field)).collect();
    assert_eq!(fields, expected, "{faults:#?}");
    assert!(faults.iter().all(|fault| fault.problem.contains("; ")), "a fault names no fix: {faults:#?}");
}

fn object<T: DeserializeOwned>(spec: Value) -> T {
    serde_json::from_value(json!({"metadata": {"namespace": "shop", "name": "a"}, "spec": spec})).unwrap()
}

fn policy(mut spec: Value) -> Policy {
    spec.as_object_mut().unwrap().entry("resourceSelectors").or_insert(json!([{"apiVersion": "v1", "kind": "Pod"}]));
    let mut policy = object(spec);
    defaults::policy(&mut policy);
    policy
}

#[track_caller]
fn check_policy(spec: Value, expected: &[&str]) {
    check(validate::policy(&policy(spec)), "spec.", expected);
}

#[track_caller]
fn check_placement(placement: Value, expected: &[&str]) {
    check(validate::policy(&policy(json!({"placement": placement}))), "spec.placement.", expected);
}

#[track_caller]
fn check_overriders(overriders: Value, expected: &[&str]) {
    let policy = object(json!({"overrideRules": [{"overriders": overriders}]}));
    check(validate::overrides(&policy), "spec.overrideRules[0].overriders.", expected);
}

#[track_caller]
fn check_cluster(spec: Value, expected: &[&str]) {
    let mut cluster = object(spec);
    defaults::new_cluster(&mut cluster, Time::default());
    check(validate::cluster(&cluster), "spec.", expected);
}

#[track_caller]
fn check_webhook(changes: Value, expected: &[&str]) {
    let mut hook = json!({"name": "a.example.com", "clientConfig": {"url": "https://localhost/x"}, "interpreterContextVersions": ["v1alpha1"]});
    hook.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let configuration = serde_json::from_value(json!({"webhooks": [hook]})).unwrap();
    check(validate::webhook_configuration(&configuration), "webhooks[0].", expected);
}

#[test]
fn a_policy_selects_within_its_namespace_and_names_what_it_preempts() {
    check_policy(json!({}), &[]);
    check_policy(json!({"resourceSelectors": []}), &["resourceSelectors"]);
    check_policy(
        json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod", "namespace": "bank"}]}),
        &["resourceSelectors[0].namespace"],
    );
    check_policy(json!({"preemption": "Always"}), &["resourceSelectors[0].name"]);
    check_policy(
        json!({"suspension": {"dispatching": true, "dispatchingOnClusters": {"clusterNames": ["a"]}}}),
        &["suspension.dispatchingOnClusters"],
    );
}

#[test]
fn a_policy_keeps_its_scheduler_and_id() {
    let mut old = policy(json!({}));
    old.metadata.labels = Some([(old.id_label().into(), "1".into())].into());
    check(validate::policy_update(&old, &old), "", &[]);
    let expected = ["spec.schedulerName", "metadata.labels[propagationpolicy.karmada.io/permanent-id]"];
    check(validate::policy_update(&old, &policy(json!({"schedulerName": "other"}))), "", &expected);
}

#[test]
fn failover_waits_only_when_graceful() {
    let failover = |application: Value| json!({"propagateDeps": true, "failover": {"application": application}});
    let grace = ["failover.application.gracePeriodSeconds"];
    check_policy(failover(json!({"decisionConditions": {}})), &[]);
    check_policy(failover(json!({"decisionConditions": {}, "gracePeriodSeconds": 0})), &grace);
    check_policy(failover(json!({"decisionConditions": {}, "gracePeriodSeconds": 5, "purgeMode": "Never"})), &grace);
    check_policy(json!({"failover": {"application": {"decisionConditions": {}}}}), &["propagateDeps"]);
}

#[test]
fn selectors_can_be_evaluated() {
    let selector =
        |name: &str, requirement: Value| json!({"clusterAffinity": {name: {"matchExpressions": [requirement]}}});
    for (name, requirement, field) in [
        ("labelSelector", json!({"key": "a", "operator": "In"}), "values"),
        ("labelSelector", json!({"key": "a", "operator": "Exists", "values": ["b"]}), "values"),
        ("labelSelector", json!({"key": "a", "operator": "Gt", "values": ["1"]}), "operator"),
        ("labelSelector", json!({"key": "a/b/c", "operator": "Exists"}), "key"),
        ("fieldSelector", json!({"key": "name", "operator": "In", "values": ["a"]}), "key"),
        ("fieldSelector", json!({"key": "zone", "operator": "Exists"}), "operator"),
    ] {
        let policy = policy(json!({"placement": selector(name, requirement)}));
        let (faults, warnings) = (validate::policy(&policy), warnings::policy(&policy));
        // Karmada admits any label selector.
        let (found, none) = if name == "labelSelector" { (warnings, faults) } else { (faults, warnings) };
        check(found, &format!("spec.placement.clusterAffinity.{name}.matchExpressions[0]."), &[field]);
        check(none, "", &[]);
    }
}

#[test]
fn affinity_terms_are_distinct_and_overflow_follows_capacity() {
    check_placement(
        json!({"clusterAffinity": {}, "clusterAffinities": [{"affinityName": "a"}]}),
        &["clusterAffinities"],
    );
    check_placement(
        json!({"clusterAffinities": [{"affinityName": "a"}, {"affinityName": "a"}]}),
        &["clusterAffinities[1].affinityName"],
    );
    let terms = |overflow: &str| json!([{"affinityName": "a", "clusterNames": ["eu"], "overflowAffinities": [{"affinityName": overflow}]}]);
    let aggregated = json!({"replicaDivisionPreference": "Aggregated"});
    check_placement(json!({"clusterAffinities": terms("b"), "replicaScheduling": aggregated}), &[]);
    check_placement(
        json!({"clusterAffinities": terms("b"), "replicaScheduling": {}}),
        &["clusterAffinities[0].overflowAffinities"],
    );
    check_placement(
        json!({"clusterAffinities": terms("a"), "replicaScheduling": aggregated}),
        &["clusterAffinities[0].overflowAffinities[0].affinityName"],
    );
    let term = json!({"groupByLabelKey": "app"});
    check_placement(
        json!({"workloadAffinity": {"affinity": term, "antiAffinity": term}}),
        &["workloadAffinity.antiAffinity.groupByLabelKey"],
    );
}

#[test]
fn spread_bounds_are_consistent() {
    check_placement(
        json!({"spreadConstraints": [{"minGroups": 3}, {"spreadByField": "zone"}, {"spreadByLabel": "a"}]}),
        &[],
    );
    check_placement(
        json!({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]}),
        &["spreadConstraints[0].maxGroups"],
    );
    check_placement(json!({"spreadConstraints": [{}, {}]}), &["spreadConstraints[1].spreadByField"]);
    check_placement(json!({"spreadConstraints": [{"spreadByField": "region"}]}), &["spreadConstraints"]);
}

#[test]
fn overriders_are_well_formed() {
    check_overriders(
        json!({"labelsOverrider": [{"operator": "add", "value": {"a": "${cluster.name}"}}]}),
        &["labelsOverrider[0].value"],
    );
    check_overriders(
        json!({"annotationsOverrider": [{"operator": "add", "value": {"Example.com/a": "any text"}}]}),
        &[],
    );
    check_overriders(
        json!({"argsOverrider": [{"containerName": "a", "operator": "replace"}]}),
        &["argsOverrider[0].operator"],
    );
    check_overriders(
        json!({"fieldOverrider": [{"fieldPath": "data"}]}),
        &["fieldOverrider[0].fieldPath", "fieldOverrider[0]"],
    );
    let operations = json!([{"subPath": "/a", "operator": "add"}, {"subPath": "/a", "operator": "remove", "value": 1}]);
    check_overriders(
        json!({"fieldOverrider": [{"fieldPath": "/a", "yaml": operations}]}),
        &["fieldOverrider[0].yaml[0].value", "fieldOverrider[0].yaml[1].value"],
    );
    let both = object(json!({"targetCluster": {}, "overrideRules": [{"overriders": {}}]}));
    check(validate::overrides(&both), "", &["spec.targetCluster"]);
}

#[test]
fn a_binding_stays_in_its_namespace() {
    let binding = |namespace: &str| {
        object(json!({"resource": {"apiVersion": "v1", "kind": "Secret", "name": "a", "namespace": namespace}}))
    };
    check(validate::binding(&binding("shop")), "", &[]);
    check(validate::binding(&binding("bank")), "", &["spec.resource.namespace"]);
    check(validate::binding(&binding("")), "", &["spec.resource.namespace"]);
}

#[test]
fn a_cluster_has_plain_urls_and_a_short_name() {
    check_cluster(json!({"apiEndpoint": "https://[::1]:6443/k8s", "proxyURL": "socks5://me:pw@localhost:1"}), &[]);
    for endpoint in
        ["localhost:1", "https:localhost", "https://me@localhost", "https://localhost?a=b", "https://localhost#a"]
    {
        check_cluster(json!({"apiEndpoint": endpoint}), &["apiEndpoint"]);
    }
    check_cluster(
        json!({"proxyURL": "ftp://localhost", "zone": "a", "zones": ["b c"]}),
        &["proxyURL", "zones[0]", "zone"],
    );
    for name in ["", "a.b", "A", &"a".repeat(49)] {
        check(validate::cluster_name(name), "", &["metadata.name"]);
    }
}

#[test]
fn a_clusters_taints_are_distinct_and_its_models_contiguous() {
    let taint = |effect: &str| json!({"key": "a", "effect": effect});
    check_cluster(
        json!({"taints": [taint("NoSchedule"), taint("NoExecute"), taint("NoSchedule"), taint("PreferNoSchedule")]}),
        &["taints[2]", "taints[3].effect"],
    );
    let model = |grade: u32, name: &str, min: u32, max: u32| json!({"grade": grade, "ranges": [{"name": name, "min": min, "max": max}]});
    check_cluster(json!({"resourceModels": [model(1, "cpu", 2, 3), model(0, "cpu", 1, 2)]}), &[]);
    check_cluster(
        json!({"resourceModels": [model(0, "cpu", 0, 2), model(1, "cpu", 3, 4)]}),
        &["resourceModels[1].ranges[0].min"],
    );
    check_cluster(
        json!({"resourceModels": [model(0, "cpu", 0, 2), model(0, "memory", 2, 4)]}),
        &["resourceModels[1].grade", "resourceModels[1].ranges"],
    );
}

#[test]
fn a_webhook_is_reachable_and_its_rules_can_match() {
    check_webhook(json!({"clientConfig": {"service": {"namespace": "a", "name": "b", "path": "/"}}}), &[]);
    check_webhook(json!({"clientConfig": {}}), &["clientConfig"]);
    check_webhook(
        json!({"clientConfig": {"url": "http://localhost"}, "name": "a", "timeoutSeconds": 0}),
        &["name", "timeoutSeconds", "clientConfig.url"],
    );
    check_webhook(json!({"name": "example.com."}), &[]);
    check_webhook(json!({"name": format!("{}.com", "a".repeat(64))}), &["name"]);
    check_webhook(json!({"interpreterContextVersions": ["v1alpha1", "1"]}), &["interpreterContextVersions[1]"]);
    let blank = json!({"operations": ["*"], "apiGroups": [""], "apiVersions": [""], "kinds": [""]});
    check_webhook(json!({"rules": [blank]}), &["rules[0].apiVersions[0]", "rules[0].kinds[0]"]);
    check_webhook(json!({"interpreterContextVersions": ["v2"]}), &["interpreterContextVersions"]);
    let rule = json!({"operations": ["retain", "Fly"], "apiGroups": ["*", ""], "apiVersions": [], "kinds": ["*"]});
    check_webhook(
        json!({"rules": [rule]}),
        &["rules[0].apiGroups", "rules[0].apiVersions", "rules[0].operations[0]", "rules[0].operations[1]"],
    );
}

#[test]
fn only_dependency_scripts_may_be_defined_twice() {
    let script = json!({"luaScript": "--"});
    let new: crate::config::ResourceInterpreterCustomization = object(
        json!({"target": {"apiVersion": "v1", "kind": "X"}, "customizations": {"retention": script, "dependencyInterpretation": script}}),
    );
    let mut other = new.clone();
    check(validate::customization_among(&new, &[other.clone()]), "", &[]);
    other.metadata.name = Some("b".into());
    check(validate::customization_among(&new, &[other]), "", &["spec.customizations.retention"]);
}

#[test]
fn fields_that_are_not_honoured_draw_warnings() {
    check(warnings::policy(&policy(json!({}))), "", &[]);
    let spec = json!({"association": true, "failover": {"cluster": {"statePreservation": {"rules": []}}}});
    check(warnings::policy(&policy(spec)), "spec.", &["association", "failover.cluster.statePreservation"]);
    let quota = object(json!({"overall": {"cpu": 1, "limits.cpu": 1, "example.com/gpu": 1}}));
    check(warnings::quota(&quota), "spec.overall.", &["limits.cpu"]);
    let relative: Override = object(json!({"overriders": {"plaintext": [{"path": "spec", "operator": "remove"}]}}));
    check(validate::overrides(&relative), "", &[]);
    check(warnings::overrides(&relative), "", &["spec.overriders.plaintext[0].path"]);
}

#[test]
fn an_old_purge_mode_is_accepted_with_a_warning_that_names_the_new_one() {
    for (old, new) in [("Immediately", "Directly"), ("Graciously", "Gracefully")] {
        let with = |mode| policy(json!({"propagateDeps": true, "failover": {"application": {"purgeMode": mode}}}));
        check(validate::policy(&with(old)), "", &[]);
        check(warnings::policy(&with(new)), "", &[]);
        let warnings = warnings::policy(&with(old));
        assert!(warnings[0].problem.ends_with(&format!("write {new}")), "{warnings:?}");
        check(warnings, "spec.", &["failover.application.purgeMode"]);
    }
}

#[test]
fn faults_that_karmada_admits_draw_warnings() {
    let clusters = json!({"labelSelector": {"matchLabels": {"a": "b c"}}});
    let stray = json!({"fieldOverrider": [{"fieldPath": "/a", "json": [{"subPath": "/b", "operator": "remove"}]}]});
    let dubious: Override = object(
        json!({"resourceSelectors": [{"apiVersion": "v1"}], "overriders": stray, "overrideRules": [{"targetCluster": clusters}]}),
    );
    check(validate::overrides(&dubious), "", &[]);
    let expected =
        ["resourceSelectors[0].kind", "overriders", "overrideRules[0].targetCluster.labelSelector.matchLabels"];
    check(warnings::overrides(&dubious), "spec.", &expected);

    let aimless = object(json!({"target": {"apiVersion": "v1", "kind": ""}, "customizations": {}}));
    check(warnings::customization(&aimless), "", &["spec.target.kind"]);
}

#[test]
fn a_quota_hands_out_no_more_than_it_has() {
    let assigned = |name: &str, hard: Value| json!({"clusterName": name, "hard": hard});
    let quota =
        |overall: Value, all: &[Value]| validate::quota(&object(json!({"overall": overall, "staticAssignments": all})));
    let six = json!({"cpu": "6"});
    check(
        quota(
            json!({"cpu": 12, "requests.storage": "1Gi", "count/jobs.batch": 1}),
            &[assigned("a", six.clone()), assigned("b", six.clone())],
        ),
        "",
        &[],
    );
    check(
        quota(json!({"cpu": 11}), &[assigned("a", six.clone()), assigned("b", six.clone())]),
        "spec.",
        &["overall.cpu"],
    );
    check(quota(json!({"cpus": 1, "memory": -1, "pods": "1.5"}), &[]), "spec.overall.", &["cpus", "memory", "pods"]);
    check(quota(json!({}), &[assigned("A", six)]), "spec.staticAssignments[0].", &["clusterName", "hard.cpu"]);
}

#[test]
fn a_taint_policy_names_each_taint_once() {
    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let taints =
        [taint("a", "NoExecute"), taint("a", "NoSchedule"), taint("a", "NoExecute"), taint("a b", "NoExecute")];
    check(validate::taint_policy(&object(json!({"taints": taints}))), "spec.", &["taints[2]", "taints[3].key"]);
}

#[test]
fn a_failback_delay_is_a_duration() {
    for (delay, faults) in [("5m", 0), ("0s", 0), ("1h30m", 0), ("5", 1), ("-1m", 1), ("soon", 1)] {
        let mut policy = policy(json!({}));
        policy.metadata.annotations = Some([("navarch.io/failback-after".into(), delay.into())].into());
        assert_eq!(validate::policy(&policy).len(), faults, "{delay}");
    }
}
