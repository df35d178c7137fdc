//! `navarch explain` ends at the cause.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{Namespace, deployment, deployment_with, eventually, grant, only, policy, shared};

/// Waits until the explanation has all of `expected`.
#[track_caller]
fn explains(test: &Namespace, object: &str, expected: &[&str]) -> String {
    eventually(&format!("the cause of {object}"), || {
        let text = test.fleet.navarch(&["explain", object, "-n", &test.name]).result()?;
        ensure!(expected.iter().all(|words| text.contains(words)), "{text}");
        Ok(text)
    })
}

fn with_image(name: &str, image: &str) -> String {
    deployment_with(name, 2, &format!("{{containers: [{{name: app, image: '{image}'}}]}}"))
}

#[test]
fn a_bad_image_a_crash_and_a_pod_that_fits_no_node_are_each_named_once() {
    let test = shared().namespace("causes");
    test.hub.apply(&policy("all", "Deployment", &only("member1, member2")));
    test.hub.apply(&with_image("pull", "app:missing"));
    test.hub.apply(&with_image("crash", "app:broken"));
    let beside_db = "[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]";
    let pod = format!("{{affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {beside_db}}}}}}}");
    test.hub.apply(&deployment_with("picky", 1, &pod));

    let both = "Cause in member1, member2 (4 pods):";
    explains(&test, "deploy/pull", &[both, "ImagePullBackOff: cannot pull app:missing", "never finds an image"]);
    explains(&test, "deploy/picky", &["Unschedulable: 0/2 nodes are available", "didn't match pod affinity"]);
    let text = explains(&test, "deploy/crash", &[both, "CrashLoopBackOff: container app exited with code 1"]);
    assert_eq!(text.matches("CrashLoopBackOff").count(), 1, "{text}");
    let advice = text.lines().find_map(|line| line.trim().strip_prefix("See: navarch ")).unwrap();
    assert!(test.fleet.navarch(&Vec::from_iter(advice.split(' '))).ok().contains("fatal"));

    let data = test.fleet.navarch(&["explain", "deploy/crash", "-n", &test.name, "-o", "json"]).json();
    let brief = |it: &Value| json!([it["cluster"], it["causes"][0]["reason"], it["causes"][0]["container"]]);
    let expected = ["member1", "member2"].map(|name| json!([name, "CrashLoopBackOff", "app"]));
    assert_eq!(Vec::from_iter(data["causes"].as_array().unwrap().iter().map(brief)), expected);

    let all_but_the_proxy = "{apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [get, list]},
        {apiGroups: ['', apps, policy.karmada.io, work.karmada.io, config.karmada.io, navarch.io, apiextensions.k8s.io,
                     coordination.k8s.io, scheduling.k8s.io], resources: ['*'], verbs: [get, list]}";
    test.hub.apply(&grant("ClusterRole", all_but_the_proxy));
    eventually("an answer without the members", || {
        let text = test.fleet.navarch_as(&test.name, &["explain", "deploy/crash", "-n", &test.name]).result()?;
        ensure!(text.ends_with("\n  Not read in member1, member2: you may not use clusters/proxy for it\n"), "{text}");
        Ok(())
    });
}

#[test]
fn a_members_quota_is_named_for_each_kind_of_workload() {
    let test = shared().namespace("cause-quota");
    test.member(1).apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: '0'}}}");
    test.member(1).patch_status("resourcequota", "none", json!({"hard": {"pods": "0"}, "used": {"pods": "0"}}));
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    test.hub.apply(&policy("db", "apps/v1: StatefulSet", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&deployment("db", 1).replace("Deployment", "StatefulSet"));
    for object in ["deploy/web", "sts/db"] {
        explains(&test, object, &["Cause in member1", "FailedCreate: exceeded quota: none, requested: pods=1"]);
    }
}

#[test]
fn a_hand_edit_is_named_with_its_author() {
    let test = shared().namespace("cause-edit");
    test.hub.apply(&policy("web", "Deployment", &only("member1, member2")));
    test.hub.apply(&deployment("web", 1));
    test.member(2).wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 1);
    let patch = r#"{"spec": {"template": {"spec": {"initContainers": [{"name": "fix", "image": "fix:broken"}]}}}}"#;
    test.member(2).kubectl(&["patch", "deployment", "web", "-p", patch]).ok();
    let edit = "HandEdit: kubectl-patch set spec.template.spec.initContainers";
    let text = explains(&test, "deploy/web", &["Cause in member2", "init container fix exited with code 1", edit]);
    assert!(!text.contains("Cause in member1"), "{text}");

    let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": test.name, "name": "web"});
    let mut event =
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "repair"}, "involvedObject": subject});
    (event["reason"], event["message"]) = (json!("DriftRepaired"), json!("member1: undid an edit"));
    test.hub.apply(&event.to_string());
    explains(&test, "deploy/web", &["Repaired in member1: undid an edit"]);
}
