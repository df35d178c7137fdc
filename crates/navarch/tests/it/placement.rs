//! The controllers feed the scheduler what it needs, ask it again when they should, and delete nothing on a failure.

use serde_json::{Value, json};

use crate::harness::*;

const DIVIDED: &str = "{placement: {replicaScheduling: {replicaSchedulingType: Divided}}}";
const BY_CAPACITY: &str =
    "{placement: {replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}}}";

/// A node with no kubelet, which offers `count` of a resource that only this test asks for.
fn add_node(test: &Namespace, member: usize, suffix: &str, count: u32) {
    let name = format!("{}-{suffix}", test.name);
    let taints = json!([{"key": test.name, "effect": "NoSchedule"}]);
    test.member(member).apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": taints}})
            .to_string(),
    );
    let room =
        json!({"pods": "100", "cpu": "8", "memory": "8Gi", format!("example.com/{}", test.name): count.to_string()});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    test.member(member).patch_status("node", &name, status);
}

/// A Deployment whose pods each need `count` of the test's resource.
fn hungry(test: &Namespace, name: &str, replicas: u32, count: u32) -> String {
    let resources = json!({"limits": {format!("example.com/{}", test.name): count.to_string()}});
    let container = json!({"name": "app", "image": "example.com/app:1", "resources": resources});
    deployment_with(
        name,
        replicas,
        &json!({"containers": [container], "tolerations": [{"operator": "Exists"}]}).to_string(),
    )
}

fn remove_nodes(test: &Namespace) {
    for member in &test.members {
        member
            .list("node")
            .unwrap()
            .iter()
            .for_each(|node| member.delete("node", node["metadata"]["name"].as_str().unwrap()));
    }
}

#[test]
fn a_cluster_reports_its_version_apis_and_capacity() {
    let test = shared().namespace("summary");
    let nodes = test.member(1).list("node").unwrap().len();

    let cluster = test.hub.wait_for("cluster", "member1", |it| {
        it["status"]["nodeSummary"] == json!({"totalNum": nodes, "readyNum": nodes})
    });

    let status = &cluster["status"];
    assert_eq!(status["kubernetesVersion"], yaml(&test.member(1).raw("/version").unwrap())["gitVersion"]);
    let apps = status["apiEnablements"].as_array().unwrap().iter().find(|it| it["groupVersion"] == "apps/v1").unwrap();
    assert!(apps["resources"].as_array().unwrap().contains(&json!({"name": "deployments", "kind": "Deployment"})));
    assert!(status["resourceSummary"]["allocatable"]["cpu"].is_string(), "{status}");
    assert_eq!(
        test.hub.get("namespace", "karmada-es-member1").unwrap()["metadata"]["labels"]["karmada.io/system"],
        "true"
    );
}

#[test]
fn a_policy_that_fits_nowhere_keeps_the_running_workload() {
    let test = shared().namespace("typo");
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    test.wait_placed("deployment", "web", "member1=1");

    test.hub.apply(&policy("web", "Deployment", &only("membre1")));

    let binding = test.hub.wait_binding("web-deployment", "Scheduled", "False", "0/3 clusters are available");
    assert_eq!(condition(&binding, "Scheduled")["reason"], "NoClusterFit");
    assert_eq!(test.copies("deployment", "web").unwrap(), "member1=1");
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    test.hub.wait_binding("web-deployment", "FullyApplied", "False", "replica count has not been placed");
    test.hub.apply(&policy("web", "Deployment", &only("member2")));
    test.wait_placed("deployment", "web", "member2=2");
}

#[test]
fn scaling_to_zero_keeps_the_copies() {
    let test = shared().namespace("zero");
    test.hub.apply(&policy("web", "Deployment", DIVIDED));
    test.hub.apply(&deployment_with("web", 3, "{tolerations: [{key: any, operator: Exists}]}"));
    test.wait_placed("deployment", "web", "member1=1 member2=1 member3=1");

    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 0}}));

    test.wait_placed("deployment", "web", "member1=0 member2=0 member3=0");
}

#[test]
fn a_suspended_cluster_keeps_its_copy_through_rescheduling() {
    let test = shared().namespace("parked");
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    test.wait_placed("deployment", "web", "member1=1");

    let moved = "{placement: {clusterAffinity: {clusterNames: [member2]}}, suspension: {dispatchingOnClusters: {clusterNames: [member1]}}}";
    test.hub.apply(&policy("web", "Deployment", moved));
    test.member(2).wait_for("deployment", "web", |_| true);
    test.hub.wait_for("resourcebinding", "web-deployment", |it| it["status"]["aggregatedStatus"][1]["applied"] == true);
    assert_eq!(test.copies("deployment", "web").unwrap(), "member1=1 member2=1");

    test.hub.apply(&policy("web", "Deployment", &only("member2")));
    test.wait_placed("deployment", "web", "member2=1");
}

#[test]
fn another_scheduler_may_fill_in_the_clusters() {
    let test = shared().namespace("theirs");
    test.hub.apply(&policy("web", "Deployment", "{schedulerName: theirs}"));
    test.hub.apply(&deployment("web", 3));
    let binding = test.hub.wait_binding("web-deployment", "FullyApplied", "False", "placed in no cluster");
    assert_eq!(condition(&binding, "Scheduled"), &Value::Null);

    test.hub.patch(
        "resourcebinding",
        "web-deployment",
        json!({"spec": {"clusters": [{"name": "member3", "replicas": 2}]}}),
    );

    test.wait_placed("deployment", "web", "member3=2");
}

#[test]
fn workloads_of_an_anti_affinity_group_made_together_land_apart() {
    let test = shared().namespace("apart");
    let terms = "{placement: {workloadAffinity: {antiAffinity: {groupByLabelKey: shard}}, spreadConstraints: [{maxGroups: 1}]}}";
    for name in ["a", "b", "c"] {
        let mut shard = yaml(&deployment(name, 1));
        shard["metadata"]["labels"]["shard"] = "db".into();
        test.hub.apply(&shard.to_string());
    }

    test.hub.apply(&policy("shards", "Deployment", terms));

    eventually_eq("one in each member", [1, 1, 1], || {
        Ok([1, 2, 3].map(|n| test.member(n).list("deployment").unwrap().len()))
    });
}

#[test]
fn a_workload_waits_for_a_node_that_can_hold_its_pod() {
    let fleet = bare();
    let test = fleet.namespace("wait");
    // Together these have room for the pod, and neither has.
    add_node(&test, 1, "a", 1);
    add_node(&test, 1, "b", 1);
    test.hub.wait_for("cluster", "member1", |it| it["status"]["nodeSummary"]["readyNum"] == 2);
    test.hub.apply(&policy("all", "Deployment", BY_CAPACITY));
    test.hub.apply(&hungry(&test, "train", 1, 2));
    let binding = test.hub.wait_binding("train-deployment", "Scheduled", "False", "");
    assert_eq!(condition(&binding, "Scheduled")["reason"], "Unschedulable");

    add_node(&test, 2, "c", 2);

    test.wait_placed("deployment", "train", "member2=1");
    remove_nodes(&test);
}

#[test]
fn a_burst_does_not_pile_onto_one_cluster_and_priority_goes_first() {
    let fleet = bare();
    let test = fleet.namespace("burst");
    for member in 1..=3 {
        add_node(&test, member, "a", 2);
        let key = format!("example.com/{}", test.name);
        test.hub.wait_for("cluster", &format!("member{member}"), |it| {
            it["status"]["resourceSummary"]["allocatable"][&key] == "2"
        });
    }
    test.hub.apply(&format!(
        "{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: {}}}, value: 100}}",
        test.name
    ));
    let mut urgent = yaml(BY_CAPACITY);
    urgent["schedulePriority"] = json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": test.name});
    test.hub.apply(&policy("all", "Deployment", BY_CAPACITY));
    test.hub.apply(&policy("urgent", "Deployment/z-urgent", &urgent.to_string()));

    // They are all found at once, in the order of their names.
    fleet.kill("navarch");
    for name in (0..16).map(|number| format!("job-{number}")).chain(["z-urgent".to_owned()]) {
        test.hub.apply(&hungry(&test, &name, 1, 1));
    }
    fleet.up(&[]).ok();

    let binding = test.hub.wait_binding("z-urgent-deployment", "Scheduled", "True", "");
    assert_eq!(binding["spec"]["schedulePriority"]["priority"], 100);
    (0..16).for_each(|number| {
        drop(test.hub.wait_for("rb", &format!("job-{number}-deployment"), |it| it["status"].is_object()))
    });
    eventually_eq("two in each member", [2, 2, 2], || {
        Ok([1, 2, 3].map(|n| test.member(n).list("deployment").unwrap().len()))
    });
    remove_nodes(&test);
}

#[test]
fn a_clusters_new_label_moves_workloads_and_changes_overrides() {
    let fleet = bare();
    let test = fleet.namespace("relabel");
    let selector = json!({"labelSelector": {"matchLabels": {&test.name: "yes"}}});
    let rule = json!({"targetCluster": selector, "overriders": {"labelsOverrider": [{"operator": "add", "value": {"chosen": "yes"}}]}});
    let rules = json!({"overrideRules": [rule]}).to_string();
    test.hub.apply(&any_policy("OverridePolicy", "mark", "ConfigMap/everywhere", &rules));
    test.hub.apply(&any_policy("ClusterOverridePolicy", &test.name, &format!("Namespace/{}", test.name), &rules));
    test.hub.apply(&policy("everywhere", "ConfigMap/everywhere", "{}"));
    test.hub.apply(&policy(
        "chosen",
        "ConfigMap/chosen",
        &json!({"placement": {"clusterAffinity": selector}}).to_string(),
    ));
    test.hub.apply(&config_map("everywhere", "{}"));
    test.hub.apply(&config_map("chosen", "{}"));
    test.hub.wait_binding("chosen-configmap", "Scheduled", "False", "");

    for (label, marked) in [(json!("yes"), json!("yes")), (Value::Null, Value::Null)] {
        test.hub.patch("cluster", "member2", json!({"metadata": {"labels": {&test.name: label}}}));
        test.member(2).wait_for("configmap", "everywhere", |copy| copy["metadata"]["labels"]["chosen"] == marked);
        test.member(2).wait_for("namespace", &test.name, |copy| copy["metadata"]["labels"]["chosen"] == marked);
        test.wait_placed("configmap", "chosen", "member2");
    }
}

#[test]
fn an_override_is_awaited_and_one_that_fails_keeps_the_last_good_manifest() {
    let test = shared().namespace("override");
    let set = |path: &str| {
        let plaintext = json!([{"path": path, "operator": "replace", "value": "overridden"}]);
        let rule = json!({"targetCluster": {"clusterNames": ["member2"]}, "overriders": {"plaintext": plaintext}});
        test.hub.apply(&any_policy(
            "OverridePolicy",
            "local",
            "ConfigMap",
            &json!({"overrideRules": [rule]}).to_string(),
        ));
    };
    let data = |number| test.member(number).get("configmap", "settings").unwrap()["data"].clone();
    test.hub.apply(&policy("all", "ConfigMap", "{dependentOverrides: [local]}"));
    test.hub.apply(&config_map("settings", "{a: '1', b: '1'}"));
    assert!(test.hub.wait_event("settings", "ApplyPolicyFailed").contains("local"));
    assert_eq!(test.copies("configmap", "settings").unwrap(), "");

    set("/data/a");
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    assert_eq!([data(1), data(2)], [json!({"a": "1", "b": "1"}), json!({"a": "overridden", "b": "1"})]);

    set("/data/missing");
    test.hub.wait_binding("settings-configmap", "FullyApplied", "False", "/data/missing");
    test.hub.apply(&config_map("settings", "{a: '2', b: '2'}"));
    test.member(1).wait_for("configmap", "settings", |copy| copy["data"]["b"] == "2");
    assert_eq!(data(2), json!({"a": "overridden", "b": "1"}));

    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.delete("overridepolicy", "local");
    test.member(2).wait_for("configmap", "settings", |copy| copy["data"] == json!({"a": "2", "b": "2"}));
    let recorded = |work: &Value| work["metadata"]["annotations"]["policy.karmada.io/applied-overrides"].is_string();
    assert!(!crate::propagation::works(&test).iter().any(recorded));
}

#[test]
fn a_rebalancer_brings_a_workload_back_to_its_first_affinity() {
    let fleet = bare();
    let test = fleet.namespace("first-affinity");
    let label = |value: Option<&str>| {
        test.hub.patch("cluster", "member1", json!({"metadata": {"labels": {"example.com/first": value}}}))
    };
    let terms = "{placement: {clusterAffinities: [
        {affinityName: group1, labelSelector: {matchLabels: {example.com/first: 'yes'}}},
        {affinityName: group2, clusterNames: [member2]}]}}";
    label(Some("yes"));
    test.hub.apply(&policy("settings", "ConfigMap", terms));
    test.hub.apply(&config_map("settings", "{}"));
    test.wait_placed("configmap", "settings", "member1");
    label(None);
    test.wait_placed("configmap", "settings", "member2");

    label(Some("yes"));
    // A plan that is made after the label has returned moves nothing.
    test.hub.apply(&config_map("settings", "{edited: 'yes'}"));
    test.member(2).wait_for("configmap", "settings", |copy| copy["data"]["edited"] == "yes");
    test.wait_placed("configmap", "settings", "member2");
    // A request counts only if it is later, in whole seconds, than the last placement.
    let placed = test.hub.get("resourcebinding", "settings-configmap").unwrap()["status"]["lastScheduledTime"].take();
    let placed: jiff::Timestamp = placed.as_str().unwrap().parse().unwrap();
    eventually("the next second", || {
        anyhow::ensure!(jiff::Timestamp::now().as_second() > placed.as_second());
        Ok(())
    });
    test.hub.apply(
        "{apiVersion: apps.karmada.io/v1alpha1, kind: WorkloadRebalancer, metadata: {name: $NAMESPACE}, spec:
          {ttlSecondsAfterFinished: 0, workloads: [{apiVersion: v1, kind: ConfigMap, namespace: $NAMESPACE, name: settings}]}}",
    );
    test.wait_placed("configmap", "settings", "member1");
    label(None);
}
