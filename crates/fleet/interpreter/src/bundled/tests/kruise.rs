//! OpenKruise and Argo Workflows, whose replicas can be divided.

use super::*;

const POD: &str = "{spec: {containers: [{resources: {limits: {cpu: 2}}, envFrom: [{secretRef: {name: keys}}]}]}}";

#[test]
fn omitted_replicas_are_one() {
    for name in ["CloneSet", "StatefulSet", "UnitedDeployment"] {
        check_replicas(name, "{}", 1, "{}");
        check_replicas(name, "{replicas: 0}", 0, "{}");
        check_revise(name, "{}", 5, "{replicas: 5}");
    }
    check_replicas("SidecarSet", "{}", 0, "{}");
}

#[test]
fn bad_count_names_its_field() {
    let error = kind("CloneSet").replicas(&yaml("{spec: {replicas: many}}")).unwrap_err();
    assert!(error.to_string().starts_with("spec.replicas must be a whole number"), "{error}");
}

#[test]
fn nested_templates_are_found() {
    let nested = |workload| format!("{{template: {{{workload}: {{spec: {{template: {POD}}}}}}}}}");
    check_replicas("UnitedDeployment", &nested("cloneSetTemplate"), 1, "{resourceRequest: {cpu: '2'}}");
    check_dependencies("UnitedDeployment", &nested("deploymentTemplate"), "Secret/keys");
    check_dependencies("AdvancedCronJob", &nested("jobTemplate"), "Secret/keys");
}

#[test]
fn undivided_parallelism_stays_as_written() {
    check_revise("Workflow", "{}", 1, "{}");
    check_revise("Workflow", "{parallelism: 8}", 1, "{parallelism: 1}");
    check_revise("BroadcastJob", "{parallelism: '40%'}", 1, "{parallelism: '40%'}");
    check_replicas(
        "Workflow",
        "{parallelism: 8, nodeSelector: {os: linux}}",
        8,
        "{nodeClaim: {nodeSelector: {os: linux}}}",
    );
}

#[test]
fn workloads_without_reports_count_nothing() {
    let template = "{status: {replicas: 3, active: 3, updateRevision: v1}}";
    check_aggregate("CloneSet", template, &[], "{replicas: 0, updateRevision: v1, currentRevision: null}");
    check_aggregate("CloneSet", template, &["null"], "{replicas: 0, updateRevision: ''}");
    check_aggregate("BroadcastJob", template, &[], "{active: 3, desired: null}");
    check_aggregate("DaemonSet", "{}", &["null"], "{daemonSetHash: 0}");
    check_stored("DaemonSet", &["null"], "{daemonSetHash: ''}");
    check_status("SidecarSet", "{status: {matchedPods: 1}}", "{matchedPods: 1, updatedPods: 0, readyPods: 0}");
}

#[test]
fn united_deployment_shows_the_last_condition_of_each_type() {
    let (first, last) = ("{conditions: [{type: A, reason: one}, {type: B}]}", "{conditions: [{type: A, reason: two}]}");
    check_aggregate("UnitedDeployment", "{}", &[first, last], "{conditions: [{type: A, reason: two}, {type: B}]}");
}

#[test]
fn sidecar_dependencies_are_beside_its_pods() {
    let set = yaml("{spec: {namespace: shop, imagePullSecrets: [{name: registry}]}}");
    let found = kind("SidecarSet").dependencies(&set).unwrap();
    assert_eq!(found.iter().map(|one| (&*one.namespace, &*one.name)).collect::<Vec<_>>(), [("shop", "registry")]);
    let anywhere = yaml("{spec: {imagePullSecrets: [{name: registry}]}}");
    assert_eq!(kind("SidecarSet").dependencies(&anywhere).unwrap(), []);
}

#[test]
fn workflow_references_are_found_at_any_depth() {
    check_dependencies(
        "Workflow",
        "{executor: {serviceAccountName: a}, artifactRepositoryRef: {configMap: b},
          volumeClaimTemplates: [{metadata: {name: g}}], volumes: [{secret: {name: h}}],
          arguments: {parameters: [{valueFrom: {configMapKeyRef: {name: c}}}]},
          templates: [
            {script: {env: [{valueFrom: {secretKeyRef: {name: d}}}]}, volumes: [{secret: {secretName: e}}]},
            {inputs: {artifacts: [{s3: {accessKeySecret: {name: f}}}]}, serviceAccountName: '{{inputs.account}}'}]}",
        "ConfigMap/b ConfigMap/c PersistentVolumeClaim/g Secret/d Secret/e Secret/f Secret/h ServiceAccount/a",
    );
}

#[test]
fn member_owned_fields_are_retained() {
    let hash = "{metadata: {annotations: {kruise.io/sidecarset-hash: abc}}}";
    check_retain("SidecarSet", "{}", hash, hash);
    let paused = "{spec: {suspend: true}, status: {phase: Running}}";
    check_retain("Workflow", "{spec: {}}", paused, paused);
    let labels = "{spec: {template: {metadata: {labels: {broadcastjob-name: sweep}}}}}";
    check_retain("BroadcastJob", "{spec: {template: {}}}", labels, labels);
}

#[test]
fn workloads_are_healthy_once_rolled_out() {
    let set = |spec: &str, status: &str| {
        format!(
            "{{metadata: {{generation: 2}}, spec: {{replicas: 4, {spec}}},
               status: {{observedGeneration: 2, {status}}}}}"
        )
    };
    let canary = "expectedUpdatedReplicas: 1, updatedReplicas: 1, availableReplicas: 4";
    check_health(
        "CloneSet",
        &[&set("", "updatedReplicas: 4, availableReplicas: 4"), &set("updateStrategy: {partition: 3}", canary)],
        &[&set("", canary), &set("", "updatedReplicas: 4, availableReplicas: 3")],
    );
    check_health(
        "UnitedDeployment",
        &[&set("", "updatedReplicas: 4, readyReplicas: 4")],
        &[&set("", "updatedReplicas: 4, readyReplicas: 3")],
    );
    check_health("DaemonSet", &[&set("", "")], &[&set("", "desiredNumberScheduled: 1")]);
    check_health(
        "SidecarSet",
        &[&set("", ""), &set("", "matchedPods: 2, updatedPods: 2")],
        &[&set("", "matchedPods: 2, updatedPods: 1")],
    );
    check_health(
        "BroadcastJob",
        &["{status: {desired: 2, active: 1}}"],
        &["{status: {desired: 2, active: 1, failed: 1}}"],
    );
    check_health("Workflow", &["{status: {phase: Running}}"], &["{status: {phase: Failed}}"]);
}

#[test]
fn broadcast_job_completes_with_its_last_member() {
    let done = "{succeeded: 2, phase: completed, conditions: [{type: Complete, status: 'True'}]}";
    check_aggregate("BroadcastJob", "{}", &[done, "null"], "{succeeded: 2, conditions: null, phase: ''}");
    check_aggregate("BroadcastJob", "{}", &["{phase: running}", done], "{conditions: null, phase: running}");
    check_aggregate(
        "BroadcastJob",
        "{}",
        &[done, done],
        "{succeeded: 4, failed: 0, phase: completed,
          conditions: [{type: Completed, status: 'True', reason: Completed, message: Job completed}]}",
    );
}

#[test]
fn united_deployment_is_stored_with_the_fields_of_its_schema() {
    let template = "{apiVersion: apps.kruise.io/v1beta1, kind: UnitedDeployment, metadata: {generation: 1}}";
    let mut aggregated = aggregate("UnitedDeployment", template, &["null"]);
    crate::make_storable(&mut aggregated);
    let expected = "{replicas: 0, readyReplicas: 0, updatedReplicas: 0, currentRevision: '', observedGeneration: 0}";
    assert_eq!(aggregated["status"], yaml(expected));
}
