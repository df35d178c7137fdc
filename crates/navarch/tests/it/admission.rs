//! The webhooks, as a user of the hub meets them.

use serde_json::{Value, json};

use crate::harness::{Api, Outcome, run, shared};

const ID: &str = "propagationpolicy.karmada.io/permanent-id";

fn policy(selector: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {{name: web}},
          spec: {{resourceSelectors: [{selector}], {rest}}}}}"
    )
}

fn kubectl(hub: &Api, verb: &str, yaml: &str) -> Outcome {
    run(hub.kubectl_command().args(verb.split(' ')).args(["-f", "-", "-o", "json"]), &format!("---\n{yaml}"))
}

#[track_caller]
fn check_refused(hub: &Api, yaml: &str, message: &str) {
    let error = format!("{:#}", hub.try_apply(yaml).unwrap_err());
    assert!(error.contains(message), "wanted {message:?} in: {error}");
}

#[test]
fn a_refusal_names_the_field_and_the_fix() {
    let test = shared().namespace("refusal");
    let foreign = policy("{apiVersion: v1, kind: Secret, namespace: default}", "");
    kubectl(&test.hub, "create", &foreign).fails(1, "spec.resourceSelectors[0].namespace: a policy in namespace");
    check_refused(
        &test.hub,
        &policy("{apiVersion: v1, kind: Secret}", "placement: {spreadConstraints: [{minGroups: 3, maxGroups: 2}]}"),
        "spec.placement.spreadConstraints[0].maxGroups: is below minGroups; use at least 3",
    );
    for version in ["v1alpha1", "v1alpha2"] {
        let binding = "kind: ResourceBinding, metadata: {name: a}, spec: {resource: {apiVersion: v1, kind: Secret, name: a, namespace: default}}";
        check_refused(
            &test.hub,
            &format!("{{apiVersion: work.karmada.io/{version}, {binding}}}"),
            "spec.resource.namespace",
        );
    }
}

#[test]
fn a_customization_must_compile_and_be_the_only_one() {
    let test = shared().namespace("scripts");
    let customization = |suffix: &str, script: &str| {
        format!(
            "{{apiVersion: config.karmada.io/v1alpha1, kind: ResourceInterpreterCustomization, metadata: {{name: $NAMESPACE{suffix}}},
              spec: {{target: {{apiVersion: $NAMESPACE.test/v1, kind: X}}, customizations: {{retention: {{luaScript: '{script}'}}}}}}}}"
        )
    };
    let valid = "function Retain(desired) return desired end";
    check_refused(&test.hub, &customization("", "function ("), "retention.luaScript: does not compile");
    test.hub.apply(&customization("", valid));
    check_refused(&test.hub, &customization("-again", valid), "already defines Retain");
    test.hub.delete("ric", &test.name);
}

#[test]
fn a_policy_is_completed_and_keeps_its_identity() {
    let test = shared().namespace("identity");
    let yaml = policy("{apiVersion: v1, kind: ConfigMap}", "");
    let created = kubectl(&test.hub, "create", &yaml).json();
    assert_eq!(created["spec"]["resourceSelectors"][0]["namespace"], test.name);
    assert_eq!(created["metadata"]["finalizers"], json!(["karmada.io/propagation-policy-controller"]));
    assert!(created["metadata"]["labels"][ID].is_string());

    let replaced = kubectl(&test.hub, "replace", &yaml).json();
    for field in ["labels", "finalizers", "generation"] {
        assert_eq!(replaced["metadata"][field], created["metadata"][field]);
    }
    let changed = test.hub.try_patch("pp", "web", json!({"metadata": {"labels": {ID: "other"}}}));
    assert!(changed.unwrap_err().to_string().contains("cannot be changed"));
}

#[test]
fn fields_that_karmada_lets_a_policy_leave_out_or_blank_get_their_defaults() {
    let test = shared().namespace("blanks");
    let terms = "preemption: '', activationPreference: '', propagateDeps: true, failover: {application: {}},
                 placement: {replicaScheduling: {replicaDivisionPreference: '', weightPreference: {staticWeightList: [{weight: 1}]}}}";
    let spec = kubectl(&test.hub, "create", &policy("{apiVersion: v1, kind: Secret}", terms)).json()["spec"].take();
    assert_eq!((&spec["preemption"], &spec["activationPreference"]), (&json!("Never"), &Value::Null));
    assert_eq!(spec["failover"]["application"]["decisionConditions"], json!({"tolerationSeconds": 300}));
    let division = &spec["placement"]["replicaScheduling"];
    assert_eq!(division["replicaDivisionPreference"], "Weighted");
    assert_eq!(division["weightPreference"]["staticWeightList"], json!([{"targetCluster": {}, "weight": 1}]));
}

#[test]
fn a_policy_that_will_disappoint_draws_warnings() {
    let test = shared().namespace("warnings");
    let selectors = "{apiVersion: apps/v1, kind: Deployment}, {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler},
                     {apiVersion: apps/v1, kind: Deploymnet}, {apiVersion: v1, kind: Event}, {apiVersion: v1, kind: Namespace}";
    let created = kubectl(&test.hub, "create", &policy(selectors, "association: true, failover: {cluster: {}}"));
    let warnings: Vec<_> = created.stderr.lines().collect();
    let expected = [
        "spec.association: has no effect",
        "does not serve apps/v1 Deploymnet",
        "never propagated",
        "is cluster-scoped",
    ];
    assert_eq!((created.code, warnings.len()), (Some(0), expected.len()), "{warnings:#?}");
    assert!(warnings.iter().zip(expected).all(|(line, part)| line.contains(part)), "{warnings:#?}");
}

#[test]
fn a_binding_can_be_read_and_written_at_its_old_version() {
    let test = shared().namespace("old-binding");
    let stored = test.hub.apply(
        "{apiVersion: work.karmada.io/v1alpha2, kind: ResourceBinding, metadata: {name: web-deployment},
          spec: {resource: {apiVersion: apps/v1, kind: Deployment, namespace: $NAMESPACE, name: web}, replicas: 3,
                 schedulerName: another, conflictResolution: Overwrite}}",
    );
    let path = format!("/apis/work.karmada.io/v1alpha1/namespaces/{}/resourcebindings", test.name);
    let mut old = serde_json::from_str::<Value>(&test.hub.raw(&path).unwrap()).unwrap()["items"][0].take();
    assert_eq!((&old["spec"]["resource"]["replicas"], &old["spec"]["schedulerName"]), (&json!(3), &Value::Null));

    old["spec"]["resource"]["replicas"] = 4.into();
    old["metadata"]["resourceVersion"] = Value::Null;
    kubectl(&test.hub, "replace", &old.to_string()).ok();
    let mut expected = stored["spec"].clone();
    expected["replicas"] = 4.into();
    assert_eq!(test.hub.get("rb", "web-deployment").unwrap()["spec"], expected);
}

#[test]
fn a_protected_object_stays_until_its_label_is_removed() {
    const LABEL: &str = "resourcetemplate.karmada.io/deletion-protected";
    let test = shared().namespace("protected");
    test.hub
        .apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: keep, labels: {{{LABEL}: Always}}}}}}"));
    let refusal = test.hub.try_delete("configmap", "keep").unwrap_err().to_string();
    assert!(refusal.contains(&format!("remove its label {LABEL}")), "{refusal}");
    assert!(refusal.contains("This resource is protected"), "Karmada's clients look for these words: {refusal}");

    test.hub.patch("configmap", "keep", json!({"metadata": {"labels": {LABEL: null}}}));
    test.hub.delete("configmap", "keep");
    test.hub.wait_gone("configmap", "keep");
}

#[test]
fn what_the_hub_stands_on_cannot_be_deleted() {
    let hub = shared().hub();
    for (kind, name, cause) in [
        ("namespace", "karmada-es-member1", "holds the Works of Cluster member1"),
        ("namespace", "karmada-cluster", "is part of the hub"),
        ("crd", "works.work.karmada.io", "remove every cluster first"),
        ("apiservice", "v1alpha1.cluster.karmada.io", "remove every cluster first"),
    ] {
        hub.kubectl(&["delete", kind, name, "--dry-run=server"]).fails(1, cause);
    }
}
