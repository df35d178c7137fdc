//! Which policy a template belongs to, and what happens to its copies when that changes.

use serde_json::{Value, json};

use crate::harness::*;

fn claimant(template: &Value) -> &Value {
    &template["metadata"]["annotations"]["propagationpolicy.karmada.io/name"]
}

#[test]
fn a_claim_is_kept_against_a_better_policy_unless_that_one_preempts() {
    let test = shared().namespace("preempt");
    test.hub.apply(&policy("broad", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("first", "{}"));
    test.wait_placed("configmap", "first", "member1");

    let better = "{priority: 5, placement: {clusterAffinity: {clusterNames: [member2]}}}";
    test.hub.apply(&policy("better", "ConfigMap", better));
    test.hub.apply(&config_map("second", "{}"));
    test.wait_placed("configmap", "second", "member2");
    assert_eq!(claimant(&test.hub.get("configmap", "first").unwrap()), "broad");

    let preempting = "{priority: 1, preemption: Always, placement: {clusterAffinity: {clusterNames: [member3]}}}";
    test.hub.apply(&policy("pushy", "ConfigMap/first", preempting));
    test.wait_placed("configmap", "first", "member3");
    assert!(test.hub.wait_event("first", "PreemptPolicySucceed").contains("broad"));
}

#[test]
fn a_template_gets_the_policy_that_was_written_just_before_it() {
    let test = shared().namespace("in-order");
    test.hub.apply(&policy("broad", "ConfigMap", "{schedulerName: nobody}"));
    let names: Vec<_> = (0..15).map(|number| format!("item-{number}")).collect();

    for name in &names {
        test.hub.apply(&policy(name, &format!("ConfigMap/{name}"), "{schedulerName: nobody}"));
        test.hub.apply(&config_map(name, "{}"));
    }

    for name in &names {
        assert_eq!(claimant(&test.hub.wait_for("configmap", name, |it| claimant(it).is_string())), name);
    }
}

#[test]
fn deleting_a_policy_keeps_its_workloads_and_a_new_one_takes_them_over_in_place() {
    let test = shared().namespace("handover");
    let member = test.member(1);
    test.hub.apply(&policy("old", "Deployment", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    test.hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 1);
    let uids = || {
        ["deployment", "pod"]
            .map(|kind| member.list(kind).unwrap().iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>())
    };
    let before = uids();

    test.hub.kubectl(&["delete", "propagationpolicy", "old"]).ok();
    assert!(claimant(&test.hub.get("deployment", "web").unwrap()).is_null());
    test.hub.wait_event("web", "PolicyReleased");
    assert_eq!(claimant(&member.get("deployment", "web").unwrap()), "old");
    test.hub.apply(&policy("new", "Deployment", &only("member1, member2")));

    member.wait_for("deployment", "web", |copy| claimant(copy) == "new");
    test.wait_placed("deployment", "web", "member1=1 member2=1");
    assert_eq!(uids(), before);
}

#[test]
fn a_template_that_stops_matching_is_matched_again_and_otherwise_keeps_its_copies() {
    let test = shared().namespace("rematch");
    for (tier, member) in [("gold", "member1"), ("silver", "member2")] {
        let selectors =
            format!("[{{apiVersion: v1, kind: ConfigMap, labelSelector: {{matchLabels: {{tier: {tier}}}}}}}]");
        let terms =
            format!("{{resourceSelectors: {selectors}, placement: {{clusterAffinity: {{clusterNames: [{member}]}}}}}}");
        test.hub.apply(&policy(tier, "ConfigMap", &terms));
    }
    test.hub.apply(&config_map("settings", "{}"));
    let set_tier = |tier| {
        test.hub.patch("configmap", "settings", json!({"metadata": {"labels": {"tier": tier}}, "data": {"tier": tier}}))
    };

    set_tier("gold");
    test.wait_placed("configmap", "settings", "member1");
    set_tier("silver");
    test.wait_placed("configmap", "settings", "member2");
    set_tier("none");

    assert!(test.hub.wait_event("settings", "PolicyReleased").contains("its copies stay"));
    test.hub.wait_binding("settings-configmap", "FullyApplied", "False", "no policy claims it");
    assert_eq!(test.member(2).get("configmap", "settings").unwrap()["data"]["tier"], "silver");
    test.hub.delete("configmap", "settings");
    test.wait_placed("configmap", "settings", "");
}

#[test]
fn a_lazy_policy_acts_at_the_templates_next_change_even_across_a_restart() {
    let fleet = bare();
    let test = fleet.namespace("lazy");
    let lazy = |member| {
        format!("{{activationPreference: Lazy, placement: {{clusterAffinity: {{clusterNames: [{member}]}}}}}}")
    };
    // A template made after the restart is reconciled after all those that were there.
    let restart_and_settle = |marker, member| {
        fleet.kill("navarch");
        fleet.up(&[]).ok();
        test.hub.apply(&config_map(marker, "{}"));
        test.hub.wait_binding(&format!("{marker}-configmap"), "FullyApplied", "True", "");
        test.wait_placed("configmap", marker, member);
    };
    test.hub.apply(&config_map("early", "{v: '1'}"));
    test.hub.apply(&policy("lazy", "ConfigMap", &lazy("member1")));
    test.hub.wait_for("configmap", "early", |template| claimant(template) == "lazy");

    restart_and_settle("late", "member1");
    assert!(test.hub.find("resourcebinding", "early-configmap").unwrap().is_none());
    test.hub.apply(&config_map("early", "{v: '2'}"));
    test.wait_placed("configmap", "early", "member1");

    test.hub.apply(&policy("lazy", "ConfigMap", &lazy("member2")));
    restart_and_settle("later", "member2");
    assert_eq!(test.copies("configmap", "early").unwrap(), "member1");
    test.hub.apply(&config_map("early", "{v: '3'}"));
    test.wait_placed("configmap", "early", "member2");
}

#[test]
fn a_selector_matches_any_version_and_one_that_cannot_work_is_reported() {
    let test = shared().namespace("selectors");
    test.hub.apply(&policy("old-version", "autoscaling/v1: HorizontalPodAutoscaler", "{}"));
    test.hub.apply(
        "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web},
          spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    test.wait_placed("hpa", "web", "member1 member2 member3");

    let skipped = test.hub.within(&format!("kube-{}", test.name));
    skipped.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    skipped.apply(&policy("all", "ConfigMap", "{}"));
    skipped.apply(&config_map("settings", "{}"));
    assert!(skipped.wait_event("settings", "PropagationSkipped").contains("--skipped-propagating-namespaces"));
    assert!(skipped.list("resourcebinding").unwrap().is_empty());
}
