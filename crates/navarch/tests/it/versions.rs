//! The oldest Kubernetes that navarch supports, as hub and as member, beside the one that the other tests use.
//!
//! `docs/reference/compatibility.md` has the command.

use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::*;

const OLDEST: &str = "v1.29.";
const POD: &str = "{metadata: {labels: {app: NAME}}, spec: {containers: [{name: app, image: 'example.com/app:1'}]}}";
const RUN: &str = "{spec: {restartPolicy: Never, containers: [{name: app, image: 'example.com/app:1'}]}}";
const PORTS: &str = "{selector: {app: deployment}, ports: [{port: 80}], type: NodePort}";
const SETS: &str = "{selector: {matchLabels: {app: NAME}}, template: POD}";

/// The usual kinds, each of which its hub completes with that version's defaults.
const KINDS: [(&str, &str, &str); 11] = [
    ("apps/v1", "Deployment", SETS),
    ("apps/v1", "DaemonSet", SETS),
    ("apps/v1", "StatefulSet", "{serviceName: service, selector: {matchLabels: {app: NAME}}, template: POD}"),
    ("batch/v1", "Job", "{template: RUN}"),
    ("batch/v1", "CronJob", "{schedule: '0 0 1 1 *', jobTemplate: {spec: {template: RUN}}}"),
    ("v1", "Pod", "{containers: [{name: app, image: 'example.com/app:1'}]}"),
    ("v1", "Service", PORTS),
    ("v1", "PersistentVolumeClaim", "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"),
    ("policy/v1", "PodDisruptionBudget", "{maxUnavailable: 1, selector: {matchLabels: {app: deployment}}}"),
    ("networking.k8s.io/v1", "Ingress", "{defaultBackend: {service: {name: service, port: {number: 80}}}}"),
    (
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "{maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: statefulset}}",
    ),
];

#[test]
#[ignore = "needs Kubernetes 1.29 in NAVARCH_TEST_OLDEST_KUBERNETES"]
fn hubs_and_members_of_the_oldest_and_the_newest_kubernetes_work_together() {
    let programs = std::env::var("NAVARCH_TEST_OLDEST_KUBERNETES").expect("the folder of Kubernetes 1.29's programs");
    let (old, new) = (Fleet::unstarted(), Fleet::unstarted());
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    run(Command::new(NAVARCH).env("PATH", path).args(["up", "--members", "2", "--dir"]).arg(&old.dir), "").ok();
    crate::rollouts::check_gate(&old);
    new.up(&["--members", "2"]).ok();

    for fleet in [&old, &new] {
        let kubeconfig = fleet.kubeconfig();
        let member = ["--cluster-kubeconfig", kubeconfig.to_str().unwrap(), "--cluster-context", "member2"];
        fleet.navarch(&[&["unjoin", "member2", "--wait", "3m"], &member[..]].concat()).ok();
    }
    for (fleet, other) in [(&old, &new), (&new, &old)] {
        let kubeconfig = other.kubeconfig();
        let member = ["--cluster-kubeconfig", kubeconfig.to_str().unwrap(), "--cluster-context", "member2"];
        fleet.navarch(&[&["join", "member2"], &member[..]].concat()).ok();
    }

    let is_oldest = |api: Api| api.raw("/version").unwrap().contains(OLDEST);
    assert_eq!([old.hub(), old.member(2), new.hub(), new.member(2)].map(is_oldest), [true, true, false, false]);
    check_fleet(&old, [old.member(1), new.member(2)]);
    check_fleet(&new, [new.member(1), old.member(2)]);
}

fn check_fleet(fleet: &Fleet, members: [Api; 2]) {
    let (hub, members) = (fleet.hub().within("mixed"), members.map(|member| member.within("mixed")));
    hub.wait_for("cluster", "member2", |it| {
        condition(it, "Ready")["status"] == "True" && it["status"]["nodeSummary"]["readyNum"] == 3
    });
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    for (api_version, kind, spec) in KINDS {
        let name = kind.to_lowercase();
        let spec = spec.replace("POD", POD).replace("RUN", RUN).replace("NAME", &name);
        hub.apply(&policy(&name, &format!("{api_version}: {kind}/{name}"), "{}"));
        hub.apply(&format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}"));
    }
    for name in KINDS.map(|(_, kind, _)| kind.to_lowercase()) {
        hub.wait_binding(&format!("{name}-{name}"), "FullyApplied", "True", "");
    }
    hub.wait_for("job", "job", |job| condition(job, "Complete")["status"] == "True" && job["status"]["succeeded"] == 2);
    hub.wait_for("statefulset", "statefulset", |set| set["status"]["readyReplicas"] == 2);
    hub.wait_for("daemonset", "daemonset", |set| set["status"]["numberReady"] == 5);
    hub.wait_for("pod", "pod", |pod| pod["status"]["phase"] == "Running");

    hub.patch("deployment", "deployment", json!({"spec": {"replicas": 2}}));
    hub.kubectl(&["rollout", "status", "deployment/deployment", "--timeout=2m"]).ok();
    for member in &members {
        member.patch("deployment", "deployment", json!({"spec": {"replicas": 5}}));
        member.wait_for("deployment", "deployment", |copy| copy["spec"]["replicas"] == 2);
    }
    let proxied = "/apis/cluster.karmada.io/v1alpha1/clusters/member2/proxy/apis/apps/v1/namespaces/mixed/deployments";
    assert!(eventually("the proxy", || hub.raw(proxied)).contains("DeploymentList"));
    fleet.navarch(&["explain", "deployment/deployment", "-n", "mixed"]).ok();
    fleet.navarch(&["doctor"]).ok();
    let warnings = hub.within("").list("events").unwrap();
    let is_fault = |event: &&Value| ["RepeatedDrift", "AggregateStatusFailed"].iter().any(|it| event["reason"] == *it);
    assert_eq!(warnings.iter().find(is_fault), None);

    hub.delete("deployment", "deployment");
    eventually("the copies to go", || {
        for member in &members {
            ensure!(member.find("deployment", "deployment")?.is_none(), "{} has it", member.name);
        }
        Ok(())
    });
}
