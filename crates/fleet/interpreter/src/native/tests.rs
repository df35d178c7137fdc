mod waiting;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::testing::*;
use crate::{Division, Interpreter, json};

const META: &str = "metadata: {generation: 2, creationTimestamp: '2030-01-01T00:00:00Z'}";

/// Also checks that the same reports would cause no second write.
#[track_caller]
fn aggregate(template: &Value, reports: impl IntoIterator<Item = Value>) -> Value {
    let (interpreter, items) = (Interpreter::default(), items(reports));
    let once = wait(interpreter.aggregate(template, &items)).unwrap().unwrap();
    assert_eq!(wait(interpreter.aggregate(&once, &items)).unwrap().unwrap(), once);
    once
}

fn fields(text: &str) -> Value {
    if text == "-" { Value::Null } else { yaml(&format!("{{{text}}}")) }
}

/// A report on the second generation, unless `text` says otherwise.
fn current(text: &str) -> Value {
    let mut report = fields(text);
    for field in ["generation", "observedGeneration", "resourceTemplateGeneration"] {
        report.as_object_mut().map(|report| report.entry(field).or_insert(json!(2)));
    }
    report
}

/// `expected` is the observed generation, then Available, then the reason of Progressing.
#[track_caller]
fn check_deployment(reports: &[&str], expected: &str) {
    let template =
        object("apps/v1", "Deployment", &format!("{META}, spec: {{replicas: 2}}, status: {{observedGeneration: 2}}"));
    let status = &aggregate(&template, reports.iter().map(|text| current(text)))["status"];
    let read = |kind, field| json::text(json::condition(status, kind).unwrap(), field);
    let got =
        format!("{} {} {}", status["observedGeneration"], read("Available", "/status"), read("Progressing", "/reason"));
    assert_eq!(got, expected);
}

const DONE: &str = "specReplicas: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 2";

#[test]
fn a_deployment_is_done_when_every_cluster_is() {
    check_deployment(&[DONE, DONE], "2 True NewReplicaSetAvailable");
    check_deployment(&[DONE, "specReplicas: 0"], "2 True NewReplicaSetAvailable");
}

#[test]
fn a_deployment_waits_for_every_cluster_to_report_on_this_generation() {
    check_deployment(&[], "1 Unknown ReplicaSetUpdated");
    check_deployment(&[DONE, "-"], "1 Unknown ReplicaSetUpdated");
    check_deployment(&[DONE, &format!("{DONE}, resourceTemplateGeneration: 1")], "1 Unknown ReplicaSetUpdated");
    check_deployment(&[DONE, &format!("{DONE}, generation: 3")], "1 Unknown ReplicaSetUpdated");
}

#[test]
fn a_cluster_that_has_not_applied_its_new_share_is_behind() {
    let mut items = items([current(DONE)]);
    (items[0].applied, items[0].applied_message) = (false, "not yet".to_owned());
    let aggregated = wait(Interpreter::default().aggregate(&object("apps/v1", "Deployment", META), &items));
    assert_eq!(aggregated.unwrap().unwrap()["status"]["observedGeneration"], Value::Null);
}

#[test]
fn one_finished_duplicate_does_not_speak_for_the_other() {
    check_deployment(&[DONE, "specReplicas: 2"], "1 False ReplicaSetUpdated");
    check_deployment(&[DONE, "specReplicas: 2, replicas: 2, updatedReplicas: 2"], "2 False ReplicaSetUpdated");
}

#[test]
fn available_without_a_pod_does_not_count() {
    let available = "conditions: [{type: Available, status: 'True'}]";
    check_deployment(&[&format!("specReplicas: 0, {available}")], "2 False ReplicaSetUpdated");
    check_deployment(&[DONE, &format!("specReplicas: 1, {available}")], "1 False ReplicaSetUpdated");
}

#[test]
fn an_exceeded_deadline_reaches_kubectl_unless_it_is_old() {
    let stuck = "specReplicas: 2, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]";
    check_deployment(&[DONE, stuck], "2 False ProgressDeadlineExceeded");
    check_deployment(&[DONE, &format!("{stuck}, resourceTemplateGeneration: 1")], "1 Unknown ReplicaSetUpdated");
}

#[test]
fn stateful_and_daemon_sets_wait_for_their_slowest_cluster() {
    let seen = |kind, spec: &str, reports: [&str; 2]| {
        let template = object("apps/v1", kind, &format!("{META}, spec: {{{spec}}}"));
        aggregate(&template, reports.map(current))["status"]["observedGeneration"].clone()
    };
    let rolling = "replicas: 2, updateStrategy: {rollingUpdate: {partition: 0}}";
    let done = "specReplicas: 2, readyReplicas: 2, updatedReplicas: 2";
    assert_eq!(seen("StatefulSet", rolling, [done, done]), 2);
    assert_eq!(seen("StatefulSet", rolling, [done, "specReplicas: 2, readyReplicas: 2, updatedReplicas: 1"]), 1);
    let surplus = "desiredNumberScheduled: 1, updatedNumberScheduled: 2, numberAvailable: 2";
    assert_eq!(seen("DaemonSet", "", [surplus, surplus]), 2);
    assert_eq!(seen("DaemonSet", "", [surplus, "desiredNumberScheduled: 1"]), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn kubectl_sees_a_deployment_done_exactly_when_every_member_is(
        members in prop::collection::vec((1..3i64, 0..3i64, 0..2i64, 0..4i64, prop::bool::weighted(0.9)), 1..4),
        divided: bool,
    ) {
        let kubectl_done = |object: &Value| {
            let n = |path| json::int(object, path);
            let updated = n("/status/updatedReplicas");
            n("/status/observedGeneration") >= n("/metadata/generation") && updated >= n("/spec/replicas")
                && n("/status/replicas") <= updated && n("/status/availableReplicas") >= updated
        };
        let copies: Vec<Value> = members.iter().map(|&(share, updated, old, available, fresh)| json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": if divided { share } else { 2 }},
            "metadata": {"generation": 5, "annotations": {"resourcetemplate.karmada.io/generation": "2"}},
            "status": {
                "observedGeneration": if fresh { 5 } else { 4 }, "replicas": updated + old, "updatedReplicas": updated,
                "availableReplicas": available.min(updated + old),
            },
        })).collect();
        let total: i64 = if divided { members.iter().map(|member| member.0).sum() } else { 2 };
        let template = object("apps/v1", "Deployment", &format!("{META}, spec: {{replicas: {total}}}"));
        let reports = copies.iter().map(|copy| wait(Interpreter::default().status(copy)).unwrap().unwrap());
        prop_assert_eq!(kubectl_done(&aggregate(&template, reports)), copies.iter().all(kubectl_done));
    }
}

#[track_caller]
fn check_status(api_version: &str, kind: &str, template: &str, reports: &[&str], expected: &str) {
    let aggregated = aggregate(&object(api_version, kind, template), reports.iter().map(|text| fields(text)));
    let mut status = aggregated["status"].clone();
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        *condition = format!("{}={}", json::text(condition, "/type"), json::text(condition, "/status")).into();
    }
    assert_eq!(status, fields(expected));
}

#[test]
fn a_job_fails_with_any_cluster_and_completes_with_all() {
    let check = |template, reports: &[&str], expected| check_status("batch/v1", "Job", template, reports, expected);
    let complete = "succeeded: 1, startTime: t1, completionTime: t3, conditions: [{type: Complete, status: 'True'}]";
    let failed = "failed: 2, startTime: t2, conditions: [{type: Failed, status: 'True'}]";
    check("", &[complete, "-"], "succeeded: 1");
    check("", &[complete, "active: 1, startTime: t0"], "succeeded: 1, active: 1, startTime: t0");
    check("status: {succeeded: 5, startTime: t9}", &["startTime: t0"], "succeeded: 5, startTime: t9");
    check("", &[failed, "active: 1"], "failed: 2, startTime: t2, conditions: [FailureTarget=True, Failed=True]");
    let both = "succeeded: 2, startTime: t1, completionTime: t3, conditions: [SuccessCriteriaMet=True, Complete=True]";
    check("", &[complete, complete], both);
    check("status: {conditions: [{type: Failed, status: 'True'}]}", &[complete], "conditions: [Failed=True]");
}

#[test]
fn phases_follow_the_cluster_that_is_furthest_behind() {
    check_status("v1", "PersistentVolumeClaim", "", &[], "phase: Pending");
    check_status("v1", "PersistentVolumeClaim", "", &["phase: Bound", "-"], "phase: Pending");
    check_status("v1", "PersistentVolumeClaim", "", &["phase: Lost", "phase: Pending"], "phase: Lost");
    check_status("v1", "PersistentVolume", "", &["phase: Released", "phase: Bound"], "phase: Bound");
    check_status("v1", "Pod", "", &["phase: Succeeded", "phase: Running"], "phase: Running, conditions: [Ready=False]");
}

#[test]
fn lists_and_counters_are_merged() {
    let (first, second) =
        ("loadBalancer: {ingress: [{hostname: b}, {hostname: a}]}", "loadBalancer: {ingress: [{hostname: a}]}");
    let merged = "loadBalancer: {ingress: [{hostname: a}, {hostname: b}]}";
    check_status("v1", "Service", "spec: {type: LoadBalancer}", &[first, second], merged);
    check_status("v1", "Service", "status: {}", &[first], "");
    check_status("networking.k8s.io/v1", "Ingress", "", &[first, "-"], merged);
    let runs = ["active: [{name: x1}], lastScheduleTime: t2", "active: [{name: x2}], lastScheduleTime: t1"];
    check_status("batch/v1", "CronJob", "", &runs, "active: [{name: x1}, {name: x2}], lastScheduleTime: t2");
    let budget =
        "currentHealthy: 3, desiredHealthy: 0, expectedPods: 0, disruptionsAllowed: 0, disruptedPods: {b/p: t1}";
    let budgets = ["currentHealthy: 1", "currentHealthy: 2, disruptedPods: {p: t1}"];
    check_status("policy/v1", "PodDisruptionBudget", "", &budgets, budget);
    let scalers = ["currentReplicas: 1, desiredReplicas: 2"; 2];
    check_status("autoscaling/v2", "HorizontalPodAutoscaler", "", &scalers, "currentReplicas: 2, desiredReplicas: 4");
}

#[test]
fn health() {
    let table = yaml(
        "- [apps/v1, Deployment, 'spec: {replicas: 1}, status: {updatedReplicas: 1, availableReplicas: 1}', 'spec: {replicas: 1}']
- [apps/v1, StatefulSet, 'spec: {replicas: 0}', 'metadata: {generation: 1}']
- [apps/v1, ReplicaSet, 'spec: {replicas: 1}, status: {availableReplicas: 1}', 'spec: {replicas: 1}']
- [apps/v1, DaemonSet, 'status: {}', 'status: {updatedNumberScheduled: 1}']
- [batch/v1, Job, 'status: {failed: 1}', 'status: {conditions: [{type: Failed, status: \"True\"}]}']
- [v1, Pod, 'status: {phase: Succeeded}', 'status: {phase: Running}']
- [v1, Service, 'spec: {type: NodePort}', 'spec: {type: LoadBalancer}']
- [networking.k8s.io/v1, Ingress, 'status: {loadBalancer: {ingress: [{hostname: a}]}}', 'status: {loadBalancer: {ingress: [{}]}}']
- [v1, PersistentVolumeClaim, 'status: {phase: Bound}', 'status: {phase: Pending}']
- [policy/v1, PodDisruptionBudget, 'status: {currentHealthy: 1, desiredHealthy: 1}', 'status: {desiredHealthy: 1}']",
    );
    for [version, kind, well, ill] in serde_json::from_value::<Vec<[String; 4]>>(table).unwrap() {
        let health = |rest| wait(Interpreter::default().health(&object(&version, &kind, rest))).unwrap();
        assert_eq!((health(&well), health(&ill)), (true, false), "{kind}");
    }
}

#[track_caller]
fn check_retain(api_version: &str, kind: &str, [desired, observed, expected]: [&str; 3]) {
    let [desired, observed, expected] = [desired, observed, expected].map(|rest| object(api_version, kind, rest));
    assert_eq!(wait(Interpreter::default().retain(&desired, &observed)), Ok(Some(expected)));
}

#[test]
fn members_keep_what_they_chose() {
    check_retain(
        "v1",
        "Service",
        ["spec: {type: A}", "spec: {type: B, clusterIP: x}", "spec: {type: A, clusterIP: x}"],
    );
    check_retain("v1", "PersistentVolumeClaim", ["", "spec: {volumeName: v}", "spec: {volumeName: v}"]);
    check_retain("v1", "PersistentVolume", ["", "spec: {claimRef: {name: c}}", "spec: {claimRef: {name: c}}"]);
    check_retain("v1", "Secret", ["data: {a: b}", "data: {a: c}", "data: {a: b}"]);
    let token = "type: kubernetes.io/service-account-token";
    check_retain("v1", "Secret", [token, "data: {a: c}", &format!("{token}, data: {{a: c}}")]);
    let (ours, theirs) = ("secrets: [{name: b}]", "secrets: [{name: a}, {name: b}]");
    check_retain("v1", "ServiceAccount", [ours, theirs, "secrets: [{name: b}, {name: a}]"]);
    let generated = "spec: {selector: {matchLabels: {u: '1'}}, template: {metadata: {labels: {u: '1'}}}}";
    check_retain("batch/v1", "Job", ["", generated, generated]);
    let admitted = "spec: {nodeName: n1, containers: [{name: a, volumeMounts: [{name: token}]}]}";
    check_retain("v1", "Pod", ["spec: {containers: [{name: a}]}", admitted, admitted]);
}

#[test]
fn a_job_counts_the_pods_that_can_run_at_once() {
    let pod = "{nodeSelector: {disk: ssd}, overhead: {cpu: 10m},
        containers: [{resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 100m}}}, {resources: {requests: {cpu: 200m}}}],
        initContainers: [{resources: {requests: {cpu: 50m, memory: 2Gi}}}]}";
    let job =
        object("batch/v1", "Job", &format!("spec: {{parallelism: 5, completions: 3, template: {{spec: {pod}}}}}"));
    let shape = wait(Interpreter::default().shape(&job, Division::Other)).unwrap().unwrap();
    assert_eq!(shape.replicas, 3);
    let expected = "nodeClaim: {nodeSelector: {disk: ssd}}, resourceRequest: {cpu: 310m, memory: 2Gi}";
    assert_eq!(json!(shape.requirements), fields(expected));
    assert_eq!(wait(Interpreter::default().revise_replicas(&job, 1)).unwrap().unwrap()["spec"]["parallelism"], 1);
}

#[test]
fn a_count_that_is_no_number_is_named() {
    let deployment = object("apps/v1", "Deployment", "spec: {replicas: many}");
    let error = wait(Interpreter::default().shape(&deployment, Division::Other)).unwrap_err();
    assert_eq!(error.cause.to_string(), "spec.replicas must be a whole number from 0 to 2147483647");
    let error =
        wait(Interpreter::default().aggregate(&deployment, &items([fields("readyReplicas: '2'")]))).unwrap_err();
    assert_eq!(error.cause.to_string(), "readyReplicas must be a whole number from 0 to 2147483647");
}

#[track_caller]
fn check_dependencies(api_version: &str, kind: &str, rest: &str, expected: &str) {
    let found = wait(Interpreter::default().dependencies(&object(api_version, kind, rest))).unwrap();
    assert!(found.iter().all(|it| it.namespace == "shop"));
    let show = |it: &navarch_api::config::DependentObjectReference| {
        format!("{}/{}", it.kind, it.label_selector.as_ref().map_or(it.name.clone(), ToString::to_string))
    };
    assert_eq!(found.iter().map(show).collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn dependencies_are_sorted_and_unique() {
    let pod = "{serviceAccountName: sa, imagePullSecrets: [{name: pull}],
        initContainers: [{envFrom: [{configMapRef: {name: b}}, {secretRef: {name: pull}}]}],
        containers: [{env: [{valueFrom: {configMapKeyRef: {name: a}}}, {value: x}]}],
        volumes: [{projected: {sources: [{secret: {name: p}}]}}, {csi: {nodePublishSecretRef: {name: csi}}},
                  {persistentVolumeClaim: {claimName: data}}, {persistentVolumeClaim: {claimName: shared}}]}";
    let set = format!("spec: {{volumeClaimTemplates: [{{metadata: {{name: data}}}}], template: {{spec: {pod}}}}}");
    let expected =
        "ConfigMap/a ConfigMap/b PersistentVolumeClaim/shared Secret/csi Secret/p Secret/pull ServiceAccount/sa";
    check_dependencies("apps/v1", "StatefulSet", &set, expected);
    check_dependencies("v1", "Pod", "spec: {serviceAccountName: default}", "");
    let cron = "spec: {jobTemplate: {spec: {template: {spec: {volumes: [{secret: {secretName: s}}]}}}}}";
    check_dependencies("batch/v1", "CronJob", cron, "Secret/s");
    check_dependencies("networking.k8s.io/v1", "Ingress", "spec: {tls: [{hosts: [a]}, {secretName: t}]}", "Secret/t");
    let derived = "EndpointSlice/kubernetes.io/service-name=derived-cart Service/derived-cart";
    check_dependencies("multicluster.x-k8s.io/v1alpha1", "ServiceImport", "", derived);
}
