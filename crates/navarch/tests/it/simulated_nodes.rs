//! Simulated nodes, under the real scheduler and workload controllers of a member.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{condition, eventually, eventually_eq, shared};

fn deployment(image: &str) -> String {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {
        "initContainers": [{"name": "init", "image": "busybox"}],
        "containers": [{"name": "app", "image": image}],
    }});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string()
}

fn job(name: &str, image: &str) -> String {
    let pod = json!({"restartPolicy": "OnFailure", "containers": [{"name": "app", "image": image}]});
    let spec = json!({"completions": 2, "backoffLimit": 0, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}).to_string()
}

#[test]
fn members_differ_in_size_and_region_and_no_node_has_an_address_beyond_loopback() {
    let summary = |nodes: Vec<Value>| {
        for node in &nodes {
            assert_eq!(condition(node, "Ready")["status"], "True");
            assert_eq!(node["status"]["addresses"], json!([{"type": "Hostname", "address": "127.0.0.1"}]));
        }
        let zone = &nodes[0]["metadata"]["labels"]["topology.kubernetes.io/zone"];
        json!([nodes.len(), nodes[0]["status"]["allocatable"]["cpu"], zone])
    };
    let members: Vec<_> = shared().members().iter().map(|member| summary(member.list("nodes").unwrap())).collect();
    assert_eq!(json!(members), json!([[2, "4", "us-east-a"], [3, "8", "us-west-a"], [4, "16", "eu-central-a"]]));
}

#[test]
fn pods_become_ready_back_a_service_and_terminate() {
    let test = shared().namespace("pods");
    let member = test.member(1);
    member.apply(&deployment("nginx"));
    member.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}",
    );
    member.wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 3);
    eventually_eq("an endpoint for each pod", 3, || {
        let slices = member.list("endpointslices")?;
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        Ok(ready.map(|endpoint| endpoint["addresses"].to_string()).collect::<std::collections::BTreeSet<_>>().len())
    });

    member.delete("deployment", "web");
    eventually_eq("the pods to go", 0, || Ok(member.list("pods")?.len()));
}

#[test]
fn pods_use_what_they_are_told_to_and_a_members_autoscaler_follows() {
    let test = shared().namespace("usage");
    let member = test.member(1);
    let pod = |name: &str, usage: Option<&str>| {
        let annotations = usage.map_or(json!({}), |usage| json!({"navarch.io/simulated-usage": usage}));
        let containers = [json!({"name": "a", "image": "a"}), json!({"name": "b", "image": "b"})];
        let metadata = json!({"name": name, "labels": {"app": name}, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}).to_string()
    };
    for (name, usage) in [("idle", None), ("busy", Some("cpu=101m,memory=64Mi")), ("odd", Some("cpu=lots"))] {
        member.apply(&pod(name, usage));
        member.wait_for("pod", name, |pod| pod["status"]["phase"] == "Running");
    }
    let top = member.kubectl(&["top", "pods", "--no-headers"]);
    assert!(top.stderr.contains("pod odd: navarch.io/simulated-usage"), "{top:?}");
    assert_eq!(Vec::from_iter(top.ok().split_whitespace()), ["busy", "101m", "64Mi", "idle", "1m", "1Mi"]);
    assert_eq!(member.kubectl(&["top", "nodes", "--no-headers"]).ok().lines().count(), 2);
    member.kubectl(&["top", "pod", "none"]).fails(1, r#"pods "none" not found"#);

    let requests = "{containers: [{name: app, image: app, resources: {requests: {cpu: 100m}}}]}";
    member.apply(&crate::harness::deployment_with("web", 1, requests));
    member.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: load}, spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: load, image: load, args: ['http://web.$NAMESPACE:80']}]}}}}",
    );
    let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods?labelSelector=app%3Dweb", test.name);
    eventually_eq("the Job's load", true, || Ok(member.raw(&path)?.contains(r#""cpu":"100m""#)));
    member.apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
          spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    member.wait_for("deployment", "web", |web| web["spec"]["replicas"] == 2);
}

#[test]
fn a_rollout_of_a_broken_image_stalls() {
    let test = shared().namespace("broken");
    let member = test.member(2);
    member.apply(&deployment("nginx"));
    member.wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 3);
    member.apply(&deployment("nginx:broken"));
    let crashing = eventually("a crashing pod", || {
        let mut pods = member.list("pods")?;
        pods.retain(|pod| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        ensure!(pods.len() == 1, "{} crash", pods.len());
        Ok(pods.remove(0))
    });
    assert_eq!(condition(&crashing, "Ready")["status"], "False");
    member.wait_for("deployment", "web", |web| web["status"]["replicas"] == 4 && web["status"]["readyReplicas"] == 3);
}

#[test]
fn a_job_completes_unless_its_image_is_broken() {
    let test = shared().namespace("jobs");
    let member = test.member(3);
    member.apply(&job("good", "busybox"));
    member.apply(&job("bad", "busybox:broken"));
    let good = member.wait_for("job", "good", |job| condition(job, "Complete")["status"] == "True");
    assert_eq!(good["status"]["succeeded"], 2);
    member.wait_for("job", "bad", |job| condition(job, "Failed")["status"] == "True");
}
