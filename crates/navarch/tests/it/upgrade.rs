//! A fleet that the last release filled opens with this build: no member object changes, and all goes on.
//!
//! The members have no controllers, so only navarch writes there, and a copy is healthy once the test says so.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{
    Fleet, Namespace, any_policy, config_map, deployment, deployment_with, eventually, eventually_eq, only, policy, run,
};

const KINDS: [&str; 9] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "Deployment",
    "Namespace",
    "ResourceQuota",
    "Secret",
    "Service",
    "ServiceAccount",
];
const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// The UID, generation and resource version of each member object, under `cluster Kind namespace/name`.
type Versions = BTreeMap<String, [Value; 3]>;

#[test]
#[ignore = "needs a build of the last release; run .ci/upgrade"]
fn a_fleet_of_the_last_release_carries_on_unchanged() {
    let released =
        std::env::var("NAVARCH_RELEASED_PROGRAM").expect("NAVARCH_RELEASED_PROGRAM names the released build");
    let fleet = Fleet::unstarted();
    let run_released = |args: &[&str]| run(Command::new(&released).args(args).arg("--dir").arg(&fleet.dir), "").ok();
    run_released(&["up", "--members", "3", "--no-nodes"]);
    let test = fleet.namespace("upgrade");
    deliver_with_overrides_and_dependencies(&test);
    deliver_what_stays_untouched(&test);
    stop_a_rollout_at_its_gate(&test);
    begin_a_failover(&test);
    let before = versions(&fleet);

    run_released(&["down"]);
    fleet.up(&[]).ok();
    pass_through_every_member(&test);
    assert_unchanged(&before, &versions(&fleet), &[]);

    finish_the_rollout(&test);
    finish_the_failover(&test);
    edit_and_delete(&test);
    assert_unchanged(&before, &versions(&fleet), &["gated", "evicted", "shop", "settings", "password"]);
    assert!(!fleet.log("navarch").contains("panicked"), "navarch has panicked");
}

fn deliver_with_overrides_and_dependencies(test: &Namespace) {
    let rules = "{overrideRules: [{targetCluster: {clusterNames: [member2]}, overriders: {
                    imageOverrider: [{component: Registry, operator: replace, value: mirror.example.com}],
                    labelsOverrider: [{operator: add, value: {tier: gold}}]}}]}";
    let terms = "{propagateDeps: true,
                  placement: {clusterAffinity: {clusterNames: [member1, member2]}, replicaScheduling: {}}}";
    let pod = "{volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: password}}]}";
    test.hub.apply(&any_policy("OverridePolicy", "mirror", "Deployment/shop", rules));
    test.hub.apply(&config_map("settings", "{colour: red}"));
    test.hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: password}, data: {key: b2xk}}");
    test.hub.apply(&policy("shop", "Deployment/shop", terms));
    test.hub.apply(&deployment_with("shop", 4, pod));
    wait_images(test, "shop", "example.com/app:1 mirror.example.com/app:1 -");
    test.wait_placed("deployment", "shop", "member1=2 member2=2");
    test.wait_placed("configmap", "settings", "member1 member2");
    test.wait_placed("secret", "password", "member1 member2");
}

fn deliver_what_stays_untouched(test: &Namespace) {
    let both = only("member1, member2");
    test.hub.apply("{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {ports: [{port: 80}]}}");
    test.hub.apply(&policy("front", "Service/front", &both));
    test.hub.apply("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}}");
    test.hub.apply(&any_policy("ClusterPropagationPolicy", "reader", "ClusterRole/reader", &both));
    test.hub.apply(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: FederatedResourceQuota, metadata: {name: team},
          spec: {overall: {cpu: '4'}, staticAssignments: [{clusterName: member1, hard: {cpu: '1'}}]}}",
    );
    // An odd count, so that a tie broken in another way would show.
    let divided = "{placement: {clusterAffinity: {clusterNames: [member1, member2]}, replicaScheduling: {}}}";
    test.hub.apply(&policy("idle", "Deployment/idle", divided));
    test.hub.apply(&deployment("idle", 3));
    wait_images(test, "idle", "example.com/app:1 example.com/app:1 -");
    test.wait_placed("service", "front", "member1 member2");
    test.wait_placed("clusterrole", "reader", "member1 member2");
    test.wait_placed("resourcequota", "team", "member1");
}

fn stop_a_rollout_at_its_gate(test: &Namespace) {
    test.hub.apply(
        "{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {name: gated}, spec: {
            resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: gated}],
            stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest, approval: true}]}}",
    );
    test.hub.apply(&policy("gated", "Deployment/gated", &only("member1, member2")));
    test.hub.apply(&deployment("gated", 2));
    wait_phase(test, 1, "Complete");
    set_image(test, "gated", "example.com/app:2");
    wait_phase(test, 2, "AwaitingApproval");
    wait_images(test, "gated", "example.com/app:2 example.com/app:1 -");
}

fn finish_the_rollout(test: &Namespace) {
    wait_phase(test, 2, "AwaitingApproval");
    wait_images(test, "gated", "example.com/app:2 example.com/app:1 -");
    test.fleet.navarch(&["rollout", "approve", "deploy/gated", "-n", &test.name]).ok();
    wait_phase(test, 2, "Complete");
    wait_images(test, "gated", "example.com/app:2 example.com/app:2 -");
}

/// The replacement is not healthy, so the old copy stays.
fn begin_a_failover(test: &Namespace) {
    let terms = "{placement: {clusterAffinities: [{affinityName: home, clusterNames: [member3]},
                                                  {affinityName: spare, clusterNames: [member1]}]}}";
    test.hub.apply(&policy("evicted", "Deployment/evicted", terms));
    test.hub.apply(&deployment("evicted", 2));
    test.wait_placed("deployment", "evicted", "member3=2");
    report_ready(test, "evicted").unwrap();
    test.hub.patch("cluster", "member3", json!({"spec": {"taints": [{"key": "outage", "effect": "NoExecute"}]}}));
    wait_failover_under_way(test);
}

fn wait_failover_under_way(test: &Namespace) {
    test.wait_placed("deployment", "evicted", "member1=2 member3=2");
    test.hub.wait_for("resourcebinding", "evicted-deployment", |binding| {
        binding["spec"]["gracefulEvictionTasks"][0]["fromCluster"] == "member3"
    });
}

fn finish_the_failover(test: &Namespace) {
    wait_failover_under_way(test);
    let replacement = test.member(1).get("deployment", "evicted").unwrap();
    test.member(1).report_ready(&replacement).unwrap();
    test.wait_placed("deployment", "evicted", "member1=2");
    test.hub.wait_for("resourcebinding", "evicted-deployment", |it| it["spec"]["gracefulEvictionTasks"].is_null());
}

fn edit_and_delete(test: &Namespace) {
    set_image(test, "shop", "example.com/app:2");
    wait_images(test, "shop", "example.com/app:2 mirror.example.com/app:2 -");
    test.hub.apply(&config_map("settings", "{colour: blue}"));
    for member in &test.members[..2] {
        member.wait_for("configmap", "settings", |copy| copy["data"]["colour"] == "blue");
    }
    report_ready(test, "shop").unwrap();
    test.hub.wait_for("deployment", "shop", |template| template["status"]["readyReplicas"] == 4);

    test.hub.delete("deployment", "shop");
    for (kind, name) in [("deployment", "shop"), ("configmap", "settings"), ("secret", "password")] {
        test.wait_placed(kind, name, "");
    }
    test.hub.wait_gone("resourcebinding", "shop-deployment");
}

/// Shows that this build leads, and writes to every member. It leaves nothing there.
fn pass_through_every_member(test: &Namespace) {
    test.hub.apply(&policy("probe", "ConfigMap/probe", "{placement: {clusterTolerations: [{operator: Exists}]}}"));
    test.hub.apply(&config_map("probe", "{}"));
    test.wait_placed("configmap", "probe", "member1 member2 member3");
    test.hub.delete("configmap", "probe");
    test.wait_placed("configmap", "probe", "");
}

fn set_image(test: &Namespace, name: &str, image: &str) {
    test.hub.patch("deployment", name, json!([{"op": "replace", "path": IMAGE, "value": image}]));
}

/// Waits for the image in each member, or `-` where there is no copy.
#[track_caller]
fn wait_images(test: &Namespace, name: &str, expected: &str) {
    eventually_eq(&format!("the images of {name}"), expected, || {
        let mut images = Vec::new();
        for member in &test.members {
            let copy = member.find("deployment", name)?.unwrap_or_default();
            images.push(copy.pointer(IMAGE).and_then(Value::as_str).unwrap_or("-").to_owned());
        }
        Ok(images.join(" "))
    });
}

/// Keeps the rollout's copies healthy until it has reached `phase`.
#[track_caller]
fn wait_phase(test: &Namespace, revision: u32, phase: &str) {
    eventually(&format!("revision {revision} to be {phase}"), || {
        report_ready(test, "gated")?;
        let status = test.hub.get("stagedrollout", "gated-deployment")?["status"].take();
        ensure!(status["revision"] == revision && status["phase"] == phase, "{status:#}");
        Ok(())
    });
}

fn report_ready(test: &Namespace, name: &str) -> anyhow::Result<()> {
    for member in &test.members {
        if let Some(copy) = member.find("deployment", name)? {
            member.report_ready(&copy)?;
        }
    }
    Ok(())
}

fn versions(fleet: &Fleet) -> Versions {
    let mut versions = Versions::new();
    for member in fleet.members() {
        for kind in KINDS {
            for object in eventually(kind, || member.within("").list(kind)) {
                let metadata = &object["metadata"];
                let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
                // Kubernetes may write its own objects when it starts.
                if !namespace.starts_with("kube-") {
                    let version = ["uid", "generation", "resourceVersion"].map(|field| metadata[field].clone());
                    versions.insert(format!("{} {kind} {namespace}/{name}", member.name), version);
                }
            }
        }
    }
    versions
}

/// Objects with a name in `edited` may differ.
#[track_caller]
fn assert_unchanged(before: &Versions, after: &Versions, edited: &[&str]) {
    let is_edited = |object: &str| edited.iter().any(|name| object.ends_with(&format!("/{name}")));
    let mut changes = BTreeMap::new();
    for object in before.keys().chain(after.keys()) {
        if !is_edited(object) && before.get(object) != after.get(object) {
            changes.insert(object, (before.get(object), after.get(object)));
        }
    }
    assert!(changes.is_empty(), "member objects have changed: {changes:#?}");
}
