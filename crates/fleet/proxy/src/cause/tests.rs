use serde_json::{Value, json};

use super::*;

/// Each cause is shown as `SUMMARY [DETAIL] xPODS`.
#[track_caller]
fn check(copy: Value, pods: &[Value], events: &[Value], expected: &[&str]) {
    let causes = diagnose(&Evidence { copy, job: None, pods: pods.to_vec(), events: events.to_vec() });
    let shown = causes.iter().map(|cause| format!("{} [{}] x{}", cause.summary, cause.detail, cause.pods.len()));
    assert_eq!(Vec::from_iter(shown), expected);
}

fn workload(kind: &str, spec: Value, status: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "web", "uid": "web"}, "spec": spec, "status": status})
}

fn web() -> Value {
    workload("Deployment", json!({}), json!({}))
}

fn pod(status: Value) -> Value {
    let app = json!({"name": "app", "image": "app:2", "resources": {"limits": {"memory": "64Mi"}}});
    let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"nodeName": "n", "restartPolicy": "Always", "containers": [app], "volumes": volumes});
    json!({"metadata": {"name": "web-1", "uid": "pod"}, "spec": spec, "status": status})
}

fn app(state: Value, last: Value) -> Value {
    let container = json!({"name": "app", "state": state, "lastState": {"terminated": last}});
    pod(json!({"phase": "Running", "podIP": "192.0.2.7", "containerStatuses": [container]}))
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

fn event(uid: &str, reason: &str, message: &str) -> Value {
    json!({"involvedObject": {"uid": uid, "fieldPath": "spec.containers{app}"}, "reason": reason, "message": message})
}

#[test]
fn a_crash_loop_is_one_cause_in_each_of_its_states() {
    let ended = json!({"exitCode": 3, "message": "no database\n"});
    let pods = [
        app(waiting("CrashLoopBackOff", "back-off 40s restarting failed container=app pod=web-1"), ended.clone()),
        app(json!({"terminated": ended}), Value::Null),
        app(json!({"running": {}}), ended),
    ];
    check(web(), &pods, &[], &["CrashLoopBackOff: container app exited with code 3 [no database] x3"]);
}

#[test]
fn a_kill_is_put_down_to_memory_or_to_the_probe() {
    let killed = |reason| [app(waiting("CrashLoopBackOff", ""), json!({"exitCode": 137, "reason": reason}))];
    let probe = [event("pod", "Unhealthy", "Liveness probe failed: dial tcp 192.0.2.7:80: refused")];
    check(
        web(),
        &killed("OOMKilled"),
        &probe,
        &["OOMKilled: container app ran out of memory (its limit is 64Mi) [] x1"],
    );
    let expected = "Unhealthy: container app fails its liveness probe [dial tcp POD:80: refused] x1";
    check(web(), &killed("Error"), &probe, &[expected]);
    let probe = [event("pod", "Unhealthy", "Readiness probe failed: HTTP 503")];
    let expected = "Unhealthy: container app fails its readiness probe [HTTP 503] x1";
    check(web(), &[app(json!({"running": {}}), Value::Null)], &probe, &[expected]);
}

#[test]
fn a_failed_pull_has_the_registrys_words_wherever_they_are() {
    let expected = ["ImagePullBackOff: cannot pull app:2 [not found] x1"];
    let backing_off =
        |more| [app(waiting("ImagePullBackOff", &format!("Back-off pulling image \"app:2\"{more}")), json!(null))];
    check(web(), &[app(waiting("ErrImagePull", "not found"), Value::Null)], &[], &expected);
    check(web(), &backing_off(": ErrImagePull: not found"), &[], &expected);
    check(web(), &backing_off(""), &[event("pod", "Failed", "Failed to pull image \"app:2\": not found")], &expected);
}

#[test]
fn what_a_pod_lacks_is_named() {
    let lacking = app(waiting("CreateContainerConfigError", "secret \"db\" not found"), Value::Null);
    check(web(), &[lacking], &[], &["CreateContainerConfigError: container app: secret \"db\" not found [] x1"]);
    let events = [event("pod", "FailedScheduling", "past"), event("pod", "FailedMount", "configmap \"c\" not found")];
    check(web(), &[pod(json!({"phase": "Pending"}))], &events, &["FailedMount: configmap \"c\" not found [] x1"]);

    let init = |state| [pod(json!({"phase": "Pending", "initContainerStatuses": [{"name": "db", "state": state}]}))];
    check(web(), &init(json!({"running": {}})), &events, &["Starting: init container db has not finished [] x1"]);
    let expected = "CrashLoopBackOff: init container db exited with code 1 [] x1";
    check(web(), &init(json!({"terminated": {"exitCode": 1}})), &[], &[expected]);
}

#[test]
fn the_scheduler_and_the_claim_both_speak() {
    let message = "0/2 nodes are available: pod has unbound claims. preemption: 0/2 nodes are available.";
    let scheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    let claim = json!({"kind": "PersistentVolumeClaim", "name": "data"});
    let event = json!({"involvedObject": claim, "reason": "ProvisioningFailed", "message": "no class fast"});
    let expected = [
        "Unschedulable: 0/2 nodes are available: pod has unbound claims [] x1",
        "ProvisioningFailed: claim data: no class fast [] x1",
    ];
    check(web(), &[pod(json!({"conditions": [scheduled]}))], &[event], &expected);
}

#[test]
fn a_refusal_counts_only_while_pods_are_missing() {
    let message = "Error creating: pods \"web-x1\" is forbidden: exceeded quota: small";
    let (events, expected) = ([event("web", "FailedCreate", message)], ["FailedCreate: exceeded quota: small [] x0"]);
    let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message});
    check(workload("Deployment", json!({}), json!({"conditions": [failure]})), &[], &[], &expected);
    check(workload("StatefulSet", json!({"replicas": 2}), json!({"replicas": 1})), &[], &events, &expected);
    check(workload("StatefulSet", json!({"replicas": 2}), json!({"replicas": 2})), &[], &events, &[]);
    check(workload("DaemonSet", json!({}), json!({"desiredNumberScheduled": 1})), &[], &events, &expected);
    check(workload("Job", json!({"parallelism": 1}), json!({})), &[], &events, &expected);
    check(workload("Job", json!({"parallelism": 1}), json!({"active": 1})), &[], &events, &[]);
}

#[test]
fn a_failed_job_tells_why_and_a_complete_one_forgets_its_attempts() {
    let mut attempt = app(json!({"terminated": {"exitCode": 2}}), Value::Null);
    attempt["spec"]["restartPolicy"] = json!("Never");
    let attempts = [attempt];
    let job = |kind| {
        let condition = json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded", "message": "enough"});
        workload("Job", json!({}), json!({"conditions": [condition]}))
    };
    let expected = ["Error: container app exited with code 2 [] x1", "BackoffLimitExceeded: enough [] x0"];
    check(job("Failed"), &attempts, &[], &expected);
    check(job("Complete"), &attempts, &[], &[]);
}

#[test]
fn what_is_over_or_anothers_is_no_cause() {
    let ready = pod(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    let evicted = pod(json!({"phase": "Failed", "reason": "Evicted"}));
    check(web(), &[ready, evicted], &[event("pod", "FailedMount", "past"), event("other", "Failed", "no")], &[]);
    let service = workload("Service", json!({}), json!({}));
    check(service, &[], &[event("web", "SyncFailed", "no address")], &["SyncFailed: no address [] x0"]);
}

#[test]
fn a_summary_is_one_short_line() {
    let cause = Cause::new("Failed", &"é\n".repeat(5000));
    assert!(cause.summary.chars().count() <= MAX_SUMMARY_CHARS + 3 && !cause.summary.contains('\n'));
    assert_eq!(cause.detail.chars().count(), MAX_DETAIL_CHARS + 3);
}

#[test]
fn a_server_can_look_for_causes_on_any_thread() {
    fn is_send(_: impl Send) {}
    let _ = |hub: &Client, object: &ObjectRef| is_send(find(hub, object, &[]));
}

#[test]
fn what_waits_for_a_controller_says_for_which() {
    let summary = |copy| diagnose(&Evidence { copy, ..Evidence::default() }).pop().map(|cause| cause.summary);
    let claim =
        json!({"kind": "PersistentVolumeClaim", "spec": {"storageClassName": "fast"}, "status": {"phase": "Pending"}});
    assert!(summary(claim).unwrap().ends_with("it has StorageClass fast"));
    assert!(summary(json!({"kind": "Ingress"})).unwrap().ends_with("it has no IngressClass"));
    assert!(summary(json!({"kind": "Deployment", "spec": {"paused": true}})).unwrap().starts_with("Paused"));
    assert_eq!(summary(json!({"kind": "Ingress", "status": {"loadBalancer": {"ingress": [{"hostname": "a"}]}}})), None);
    assert_eq!(summary(json!({"kind": "Service", "spec": {"type": "ClusterIP"}})), None);
}
