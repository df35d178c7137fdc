//! What counts as a user's change, and what is never propagated.

use navarch_planner::{Skips, Template};

use crate::fixture::object;

#[test]
fn only_a_users_change_moves_the_digest() {
    let moves = |fields| Template::of(&object(fields)).digest != Template::of(&object("")).digest;
    for fields in [
        "status: {replicas: 1}",
        "metadata: {resourceVersion: '9', generation: 3, managedFields: [{}], finalizers: [x], ownerReferences: [{}]}",
        "metadata: {labels: {propagationpolicy.karmada.io/permanent-id: x}, annotations: {a.karmada.io/b: x}}",
        "metadata: {annotations: {navarch.io/awaiting-change: x, deployment.kubernetes.io/revision: '2'}}",
    ] {
        assert!(!moves(fields), "{fields}");
    }
    for fields in [
        "spec: {replicas: 1}",
        "data: {key: value}",
        "metadata: {labels: {app: x}}",
        "metadata: {annotations: {note: x}}",
        "metadata: {labels: {namespace.karmada.io/skip-auto-propagation: 'true'}}",
    ] {
        assert!(moves(fields), "{fields}");
    }
}

#[test]
fn the_digest_is_stable_across_releases() {
    let template = Template::of(&object("metadata: {labels: {app: x}}, spec: {replicas: 1}"));
    assert_eq!(template.digest, navarch_api::Digest::of_bytes(br#"[{"app":"x"},{},{"spec":{"replicas":1}}]"#));
}

#[track_caller]
fn check_skip(skips: &Skips, fields: &str, expected: Option<&str>) {
    let found = skips.template(&Template::of(&object(fields))).map(|skip| serde_json::json!(skip)["reason"].clone());
    assert_eq!(found, expected.map(Into::into));
}

#[test]
fn the_hubs_own_objects_are_skipped() {
    let skips = Skips::default();
    check_skip(&skips, "", None);
    check_skip(&skips, "apiVersion: work.karmada.io/v1alpha1", Some("HubApi"));
    check_skip(&skips, "apiVersion: v1, kind: Event", Some("HubApi"));
    check_skip(&skips, "apiVersion: example.com/v1, kind: Event", None);
    check_skip(&skips, "metadata: {namespace: karmada-es-a}", Some("ReservedNamespace"));
    check_skip(&skips, "metadata: {namespace: kube-prometheus}", Some("SkippedNamespace"));
    check_skip(&skips, "metadata: {labels: {resourcetemplate.karmada.io/claimed-by: x}}", Some("ClaimedElsewhere"));
    for marks in ["labels: {navarch.io/join: 'true'}", "annotations: {navarch.io/join-admitted: 'v1:1'}"] {
        check_skip(&skips, &format!("apiVersion: v1, kind: Secret, metadata: {{{marks}}}"), Some("JoinSecret"));
        check_skip(&skips, &format!("metadata: {{{marks}}}"), None);
    }
}

#[test]
fn flags_skip_apis_and_whole_namespace_names() {
    let skips = Skips::new("batch; a.io/v2;apps/v1/DaemonSet,StatefulSet;v1/Secret", &["dev|test"]).unwrap();
    for api in ["batch/v1, kind: Job", "a.io/v2", "apps/v1, kind: StatefulSet", "v1, kind: Secret"] {
        check_skip(&skips, &format!("apiVersion: {api}"), Some("SkippedApi"));
    }
    for fields in ["", "apiVersion: a.io/v1", "metadata: {namespace: developers}", "metadata: {namespace: latest}"] {
        check_skip(&skips, fields, None);
    }
    check_skip(&skips, "metadata: {namespace: test}", Some("SkippedNamespace"));
    let authentication =
        "apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: extension-apiserver-authentication}";
    check_skip(&skips, authentication, Some("HubAuthentication"));
    assert!(Skips::new("a/b/c/d", &["x"]).is_err() && Skips::new("", &["a)(b"]).is_err());
}
