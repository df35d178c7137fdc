//! Pruning, stamping, masking and Job completions.

use navarch_api::binding::TargetCluster;
use navarch_api::mask::{self, Secrets};
use navarch_api::policy::ConflictResolution;
use navarch_planner::{BindingStamp, Revision, Share, Stamp, prune, render, stamp};
use serde_json::{Value, json};

use crate::fixture::{cluster, merge, object, yaml};

#[track_caller]
fn check_prune(kind: &str, before: &str, after: &str) {
    let of_kind = |fields| {
        let mut object = object(fields);
        merge(&mut object, yaml(kind));
        object
    };
    let mut manifest = of_kind(before);
    for _ in 0..2 {
        prune(&mut manifest);
        assert_eq!(manifest, of_kind(after));
    }
}

#[test]
fn what_the_hub_wrote_is_pruned() {
    let written =
        "status: {}, metadata: {uid: u, finalizers: [x], annotations: {a: b, deployment.kubernetes.io/revision: '1'}}";
    check_prune("", written, "metadata: {annotations: {a: b}}");
    let service = "apiVersion: v1, kind: Service";
    check_prune(
        service,
        "spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], type: ClusterIP}",
        "spec: {type: ClusterIP}",
    );
    check_prune(service, "spec: {clusterIP: None}", "spec: {clusterIP: None}");
    check_prune(
        "apiVersion: v1, kind: ServiceAccount",
        "secrets: [{name: web-token-x}, {name: own}]",
        "secrets: [{name: own}]",
    );
    check_prune("apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token", "data: {token: x}", "");
    let claim = "metadata: {annotations: {volume.kubernetes.io/selected-node: n1}}";
    check_prune("apiVersion: v1, kind: PersistentVolumeClaim", claim, "metadata: {annotations: {}}");
}

#[test]
fn a_job_loses_its_generated_selector_and_a_namesake_does_not() {
    let generated = "spec: {selector: {matchLabels: {batch.kubernetes.io/controller-uid: u}},
        template: {metadata: {labels: {app: x, controller-uid: u, job-name: web}}}}";
    let pruned = "spec: {selector: {matchLabels: {}}, template: {metadata: {labels: {app: x}}}}";
    check_prune("apiVersion: batch/v1, kind: Job", generated, pruned);
    check_prune("apiVersion: batch/v1, kind: Job, spec: {manualSelector: true}", generated, generated);
    check_prune("apiVersion: batch/v1, kind: Job", "spec: {ttlSecondsAfterFinished: 5}", "spec: {}");
    check_prune("apiVersion: example.com/v1, kind: Job", generated, generated);
}

const STAMP: Stamp = Stamp {
    work_namespace: "karmada-es-a",
    work_name: "web-1",
    work_id: "w",
    binding: Some(BindingStamp { namespace: Some("shop"), name: "web-deployment", id: "b" }),
    conflict_resolution: Some(ConflictResolution::Abort),
    template_uid: "u",
    template_generation: 2,
};

#[test]
fn a_stamp_is_exactly_karmadas_whatever_the_author_forged() {
    let mut manifest = object(
        "metadata: {labels: {app: x, work.karmada.io/permanent-id: forged,
           clusterresourcebinding.karmada.io/permanent-id: forged},
         annotations: {work.karmada.io/name: forged, work.karmada.io/conflict-resolution: overwrite,
           navarch.io/awaiting-change: x}}",
    );
    let labels = json!({
        "app": "x",
        "karmada.io/managed": "true",
        "resourcebinding.karmada.io/permanent-id": "b",
        "work.karmada.io/permanent-id": "w",
    });
    let annotations = json!({
        "resourcebinding.karmada.io/name": "web-deployment",
        "resourcebinding.karmada.io/namespace": "shop",
        "resourcetemplate.karmada.io/generation": "2",
        "resourcetemplate.karmada.io/managed-annotations": "resourcebinding.karmada.io/name,\
            resourcebinding.karmada.io/namespace,resourcetemplate.karmada.io/generation,\
            resourcetemplate.karmada.io/managed-annotations,resourcetemplate.karmada.io/managed-labels,\
            resourcetemplate.karmada.io/uid,work.karmada.io/conflict-resolution,work.karmada.io/name,\
            work.karmada.io/namespace",
        "resourcetemplate.karmada.io/managed-labels":
            "app,karmada.io/managed,resourcebinding.karmada.io/permanent-id,work.karmada.io/permanent-id",
        "resourcetemplate.karmada.io/uid": "u",
        "work.karmada.io/conflict-resolution": "overwrite",
        "work.karmada.io/name": "web-1",
        "work.karmada.io/namespace": "karmada-es-a",
    });
    for _ in 0..2 {
        stamp(&mut manifest, &STAMP);
        assert_eq!((&manifest["metadata"]["labels"], &manifest["metadata"]["annotations"]), (&labels, &annotations));
    }
    let unlisted = |written: &Value, list: &[&str]| {
        written.as_object().unwrap().keys().filter(|key| !list.contains(&key.as_str())).cloned().collect::<Vec<_>>()
    };
    assert_eq!(unlisted(&labels, &navarch_api::keys::BOOKKEEPING_LABELS), ["app"]);
    assert!(unlisted(&annotations, &navarch_api::keys::BOOKKEEPING_ANNOTATIONS).is_empty());
}

#[test]
fn malformed_objects_cause_no_panic() {
    for mut manifest in
        [json!(null), json!([1]), json!({"metadata": 3}), object("metadata: {labels: [], annotations: x}")]
    {
        prune(&mut manifest);
        Secrets::Masked.apply(&mut manifest);
        stamp(&mut manifest, &STAMP);
        assert_eq!(navarch_planner::Template::of(&manifest).labels.get("karmada.io/managed").unwrap(), "true");
    }
}

#[test]
fn masking_hides_a_secrets_values_but_not_which_changed() {
    let secret = |data: &str, copy: &str| {
        let annotations = format!("kubectl.kubernetes.io/last-applied-configuration: '{copy}'");
        object(&format!("apiVersion: v1, kind: Secret, data: {{{data}}}, metadata: {{annotations: {{{annotations}}}}}"))
    };
    let (mut before, mut after) = (secret("a: s1, b: s2", "s1"), secret("a: s1, b: s3, c: s4", "s1"));
    mask::pair(&mut before, &mut after);
    assert_eq!(before, secret("a: '***', b: '*** (before)'", "***"));
    assert_eq!(after, secret("a: '***', b: '*** (after)', c: '***'", "***"));
    let mut config = object("apiVersion: v1, kind: ConfigMap, data: {a: b}");
    Secrets::Masked.apply(&mut config);
    assert_eq!(config["data"]["a"], "b");
}

#[test]
fn a_divided_jobs_completions_follow_its_replicas() {
    let completions = |replicas: [i32; 2], divided: bool| -> Vec<Value> {
        let job = object("apiVersion: batch/v1, kind: Job, spec: {completions: 8}");
        let assignment =
            [("a", replicas[0]), ("b", replicas[1])].map(|(name, replicas)| TargetCluster::new(name, replicas));
        let share = if divided { Share::Divided(&assignment) } else { Share::Whole };
        let render = |name| render(&Revision { template: &job, overrides: &[] }, &cluster(name, &json!({})), share);
        ["a", "b"].map(|name| render(name).unwrap().manifest["spec"]["completions"].take()).into()
    };
    assert_eq!(completions([1, 3], true), [2, 6]);
    assert_eq!(completions([0, 0], true), [4, 4]);
    assert_eq!(completions([3, 3], false), [8, 8]);
}

const TRACKED: &str = "metadata: {labels: {app.kubernetes.io/instance: shop, helm.toolkit.fluxcd.io/name: shop},
    annotations: {argocd.argoproj.io/tracking-id: shop, argocd.argoproj.io/sync-wave: '1'}}";

#[test]
fn tracking_marks_are_withheld_unless_an_override_has_set_them() {
    let template = object(TRACKED);
    let mut manifest = template.clone();
    manifest["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"] = "theirs".into();

    navarch_planner::withhold_tracking(&mut manifest, &template);

    let expected = "metadata: {labels: {app.kubernetes.io/instance: shop, helm.toolkit.fluxcd.io/name: theirs},
        annotations: {argocd.argoproj.io/sync-wave: '1'}}";
    assert_eq!(manifest, object(expected));
}

#[test]
fn a_stored_manifest_stands_until_something_else_changes() {
    use navarch_planner::tolerance::Tolerance;
    let mut stored = object(TRACKED);
    stamp(&mut stored, &STAMP);
    let stands = |edit: &str, generation: i64| {
        let mut template = object(TRACKED);
        merge(&mut template, yaml(edit));
        let mut wanted = template.clone();
        navarch_planner::withhold_tracking(&mut wanted, &template);
        stamp(&mut wanted, &Stamp { template_generation: STAMP.template_generation + generation, ..STAMP });
        [Tolerance::Tracking, Tolerance::Claim].map(|tolerance| tolerance.allows(&stored, &wanted, &template))
    };
    assert_eq!(stands("", 0), [true, true]);
    assert_eq!(stands("metadata: {annotations: {propagationpolicy.karmada.io/name: other}}", 1), [false, true]);
    assert_eq!(stands("metadata: {labels: {helm.toolkit.fluxcd.io/name: other}}", 0), [false, false]);
    assert_eq!(stands("data: {a: b}", 0), [false, false]);
}
