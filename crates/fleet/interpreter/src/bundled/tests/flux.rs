//! Flux and Kyverno, whose status is mostly conditions.

use super::*;

const EDITED: &str = "{metadata: {generation: 7}, status: {observedGeneration: 6}}";

#[test]
fn generation_advances_only_when_every_member_has_acted() {
    let current = "{generation: 2, observedGeneration: 2, resourceTemplateGeneration: 7}";
    let unreconciled = "{generation: 3, observedGeneration: 2, resourceTemplateGeneration: 7}";
    let undelivered = "{generation: 2, observedGeneration: 2, resourceTemplateGeneration: 6}";
    for name in ["Bucket", "GitRepository", "HelmRelease", "Kustomization", "CloneSet", "StatefulSet"] {
        check_aggregate(name, EDITED, &[], "{observedGeneration: 7}");
        check_aggregate(name, EDITED, &[current, current], "{observedGeneration: 7, generation: null}");
        for behind in [unreconciled, undelivered, "{observedGeneration: 2, resourceTemplateGeneration: 7}", "null"] {
            check_aggregate(name, EDITED, &[current, behind], "{observedGeneration: 6}");
        }
    }
}

#[test]
fn chart_generation_comes_from_its_ready_condition() {
    let observed = yaml(
        "{metadata: {generation: 4, annotations: {resourcetemplate.karmada.io/generation: '7'}},
          status: {observedGeneration: 4, conditions: [{type: Ready, observedGeneration: 4}]}}",
    );
    let report = kind("HelmChart").status(&observed).unwrap().unwrap().to_string();
    check_aggregate("HelmChart", EDITED, &[&report], "{observedGeneration: 7}");
}

#[test]
fn reports_hold_listed_fields_and_readable_generations() {
    check_status("Kustomization", "{metadata: {generation: 2}}", "{}");
    check_status(
        "Kustomization",
        "{metadata: {generation: 2, annotations: {resourcetemplate.karmada.io/generation: soon}},
          status: {inventory: {entries: [1]}, lastAppliedRevision: v3}}",
        "{generation: 2, lastAppliedRevision: v3}",
    );
}

#[test]
fn alike_conditions_merge_and_others_stay_apart() {
    let ready = |message| format!("{{conditions: [{{type: Ready, status: 'True', reason: Ok, message: {message}}}]}}");
    check_aggregate(
        "OCIRepository",
        "{}",
        &[&ready("pulled"), "{conditions: [{type: Ready, status: 'False', reason: Denied}]}", &ready("cached")],
        "{conditions: [{type: Ready, status: 'True', reason: Ok, message: 'c1=pulled, c3=cached'},
                       {type: Ready, status: 'False', reason: Denied, message: 'c2='}]}",
    );
}

#[test]
fn merged_message_fits_a_condition() {
    let status = format!("{{conditions: [{{type: Ready, message: {}}}]}}", "é".repeat(200));
    let aggregated = aggregate("Bucket", "{}", &[status.as_str(); 100]);
    let message = aggregated["status"]["conditions"][0]["message"].as_str().unwrap();
    assert!((32_760..=32_768).contains(&message.len()));
}

#[test]
fn failures_are_the_members_and_leave_with_them() {
    let template = "{status: {failures: 9, installFailures: 9}}";
    check_aggregate(
        "HelmRelease",
        template,
        &["{failures: 1}", "{failures: 3}"],
        "{failures: 4, installFailures: 0, upgradeFailures: null}",
    );
}

#[test]
fn revisions_outlast_a_silent_member_but_not_the_last_one() {
    let template = "{status: {lastAppliedRevision: v1}}";
    for name in ["Kustomization", "HelmRelease"] {
        check_aggregate(name, template, &["null"], "{lastAppliedRevision: v1, lastAttemptedRevision: null}");
        check_aggregate(name, template, &["{lastAppliedRevision: v2}", "{}"], "{lastAppliedRevision: v2}");
        check_aggregate(name, template, &[], "{lastAppliedRevision: '', lastAttemptedRevision: ''}");
    }
    check_aggregate("HelmRelease", "{}", &[], "{failures: 0, lastReleaseRevision: ''}");
    check_stored("HelmRelease", &[], "{failures: 0, lastReleaseRevision: null}");
}

#[test]
fn observed_settings_are_reported_but_not_merged() {
    let report = "{observedIgnore: '*.md'}";
    for name in ["Bucket", "GitRepository", "OCIRepository"] {
        check_status(name, "{status: {observedIgnore: '*.md', lastHandledReconcileAt: now}}", report);
        check_aggregate(name, "{}", &[report], "{observedIgnore: null}");
    }
}

#[test]
fn health_needs_a_fresh_success() {
    let ready = |reason: &str, rest: &str| {
        let conditions = format!("[{{type: Ready, status: 'True', reason: {reason}}}]");
        format!("{{status: {{observedGeneration: 1, conditions: {conditions}}}, {rest}}}")
    };
    let (fresh, stale) = ("metadata: {generation: 1}", "metadata: {generation: 2}");
    let suspended = "metadata: {generation: 2}, spec: {suspend: true}";
    check_health(
        "GitRepository",
        &[&ready("Succeeded", fresh), &ready("Succeeded", suspended)],
        &[&ready("Succeeded", stale), &ready("Progressing", fresh)],
    );
    check_health("HelmChart", &[&ready("ChartPackageSucceeded", fresh)], &[]);
    check_health(
        "HelmRelease",
        &[&ready("UpgradeSucceeded", "apiVersion: helm.toolkit.fluxcd.io/v2")],
        &[&ready("RollbackSucceeded", fresh), &ready("UpgradeSucceeded", "apiVersion: helm.toolkit.fluxcd.io/v2beta1")],
    );
    check_health("HelmRepository", &["{spec: {type: oci}}"], &["{spec: {type: default}}"]);
}

#[test]
fn suspension_in_a_member_wins() {
    check_retain("Bucket", "{spec: {suspend: true}}", "{spec: {suspend: false}}", "{spec: {suspend: false}}");
    check_retain("HelmRelease", "{}", "{spec: {suspend: true, timeout: 1m}}", "{spec: {suspend: true}}");
    check_retain("Kustomization", "{spec: {suspend: true}}", "{spec: {}}", "{spec: {suspend: true}}");
}

#[test]
fn every_reference_is_followed() {
    let source = "{secretRef: {name: a}, certSecretRef: {name: b}, proxySecretRef: {name: c}, serviceAccountName: d,
                   verify: {secretRef: {name: e}}, sts: {secretRef: {name: f}, certSecretRef: {name: g}}}";
    check_dependencies("Bucket", source, "Secret/a Secret/b Secret/c Secret/f Secret/g ServiceAccount/d");
    check_dependencies("GitRepository", source, "Secret/a Secret/c Secret/e ServiceAccount/d");
    check_dependencies("HelmChart", source, "Secret/e");
    check_dependencies("HelmRepository", source, "Secret/a Secret/b");
    check_dependencies("OCIRepository", source, "Secret/a Secret/b Secret/c Secret/e ServiceAccount/d");
    check_dependencies(
        "Kustomization",
        "{serviceAccountName: default, kubeConfig: {configMapRef: {name: a}}, decryption: {secretRef: {name: b}},
          postBuild: {substituteFrom: [{kind: ConfigMap, name: c}, {kind: Secret, name: d}, {kind: Role, name: e}]}}",
        "ConfigMap/a ConfigMap/c Secret/b Secret/d",
    );
    check_dependencies(
        "HelmRelease",
        "{kubeConfig: {secretRef: {name: a}}, valuesFrom: [{kind: ConfigMap, name: b}, {kind: Secret, name: ''}]}",
        "ConfigMap/b Secret/a",
    );
}

#[test]
fn policy_is_ready_only_everywhere() {
    let (ready, unready) = ("{ready: true, rulecount: {mutate: 2}}", "{ready: false, rulecount: {mutate: 1}}");
    check_aggregate(
        "Policy",
        "{}",
        &[unready, ready],
        "{ready: false, rulecount: {mutate: 3, validate: 0, generate: 0, verifyimages: 0}}",
    );
    check_aggregate("Policy", "{status: {ready: true}}", &[], "{ready: null, rulecount: null}");
    check_aggregate("Policy", "{}", &[ready, "null"], "{ready: false}");
    check_aggregate("Policy", "{}", &[ready, "{conditions: [{type: Ready, status: 'True'}]}"], "{ready: true}");
    let condition = "conditions: [{type: Ready, status: 'True', reason: Succeeded}]";
    check_health(
        "ClusterPolicy",
        &[&format!("{{status: {{{condition}}}}}")],
        &[&format!("{{status: {{ready: false, {condition}}}}}")],
    );
}
