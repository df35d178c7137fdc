//! With `propagateDeps`, what a workload needs goes where it goes, arrives first, and leaves with the last user.

use serde_json::{Value, json};

use crate::harness::*;

fn with_dependencies(name: &str, members: &str) -> String {
    let terms = format!("{{propagateDeps: true, placement: {{clusterAffinity: {{clusterNames: [{members}]}}}}}}");
    policy(name, &format!("Deployment/{name}"), &terms)
}

fn using(name: &str, config_map: &str) -> String {
    deployment_with(name, 1, &format!("{{volumes: [{{name: config, configMap: {{name: {config_map}}}}}]}}"))
}

#[test]
fn dependencies_arrive_before_the_workload_or_as_soon_as_they_exist() {
    let fleet = bare();
    let test = fleet.namespace("deps");
    test.hub.apply(&config_map("settings", "{a: '1'}"));
    test.hub.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}");
    let claim = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    test.hub
        .apply(&format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {claim}}}"));
    test.hub.apply(&with_dependencies("web", "member1"));
    let volumes = "[{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: late}}, \
                   {name: c, persistentVolumeClaim: {claimName: data}}]";

    test.hub.apply(&deployment_with("web", 1, &format!("{{serviceAccountName: robot, volumes: {volumes}}}")));

    let version = |object: Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let workload = version(test.member(1).wait_for("deployment", "web", |_| true));
    for (kind, name) in [("configmap", "settings"), ("serviceaccount", "robot"), ("pvc", "data")] {
        assert!(version(test.member(1).get(kind, name).unwrap()) < workload, "{kind} came after the workload");
    }
    test.hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: late}}");
    test.wait_placed("secret", "late", "member1");
    test.hub.apply(&config_map("settings", "{a: '2'}"));
    test.member(1).wait_for("configmap", "settings", |copy| copy["data"]["a"] == "2");

    test.hub.apply(&with_dependencies("web", "member2"));
    test.wait_placed("configmap", "settings", "member2");
    test.wait_placed("deployment", "web", "member2=1");
    test.hub.apply(&policy("web", "Deployment/web", &only("member2")));
    test.wait_placed("configmap", "settings", "");
}

#[test]
fn a_shared_dependency_leaves_with_its_last_user_and_keeps_its_own_policys_clusters() {
    let test = shared().namespace("shared-deps");
    test.hub.apply(&config_map("settings", "{}"));
    test.hub.apply(&config_map("other", "{}"));
    for (name, members) in [("a", "member1"), ("b", "member1, member2")] {
        test.hub.apply(&with_dependencies(name, members));
        test.hub.apply(&using(name, "settings"));
    }
    test.wait_placed("configmap", "settings", "member1 member2");
    let uid = test.member(1).get("configmap", "settings").unwrap()["metadata"]["uid"].clone();
    let parent = test.hub.get("resourcebinding", "a-deployment").unwrap();
    let label = navarch_api::names::depended_by_label(&test.name, "a-deployment");
    test.hub.wait_for("resourcebinding", "settings-configmap", |binding| {
        binding["metadata"]["labels"][&label] == parent["metadata"]["labels"]["resourcebinding.karmada.io/permanent-id"]
            && binding["spec"]["requiredBy"][0]["clusters"] == json!([{"name": "member1", "replicas": 1}])
    });

    test.hub.apply(&policy("own", "ConfigMap/settings", &only("member3")));
    test.wait_placed("configmap", "settings", "member1 member2 member3");
    test.hub.delete("deployment", "b");
    test.wait_placed("configmap", "settings", "member1 member3");
    assert_eq!(test.member(1).get("configmap", "settings").unwrap()["metadata"]["uid"], uid);

    test.hub.apply(&using("a", "other"));
    test.wait_placed("configmap", "settings", "member3");
    test.wait_placed("configmap", "other", "member1");
}

#[test]
fn a_dependency_stays_while_a_copy_that_is_held_back_still_uses_it() {
    let test = shared().namespace("held-deps");
    test.hub.apply(&config_map("old", "{}"));
    test.hub.apply(&config_map("new", "{}"));
    test.hub.apply(&with_dependencies("web", "member1"));
    test.hub.apply(&using("web", "old"));
    test.wait_placed("deployment", "web", "member1=1");
    test.hub.patch("propagationpolicy", "web", json!({"spec": {"suspension": {"dispatching": true}}}));
    test.hub.wait_for("resourcebinding", "web-deployment", |it| it["spec"]["suspension"].is_object());

    test.hub.apply(&using("web", "new"));
    test.wait_placed("configmap", "new", "member1");
    test.hub.wait_binding("web-deployment", "FullyApplied", "False", "suspended");
    test.hub.wait_binding("old-configmap", "FullyApplied", "True", "");

    test.hub.patch("propagationpolicy", "web", json!({"spec": {"suspension": null}}));
    test.wait_placed("configmap", "old", "");
}

#[test]
fn a_rule_can_name_dependencies_by_label_but_not_in_another_namespace() {
    let (test, other) = (shared().namespace("by-label"), shared().namespace("other"));
    other.hub.apply(&config_map("private", "{}"));
    let script = format!(
        "function GetDependencies(obj) return {{
           {{apiVersion = 'v1', kind = 'ConfigMap', labelSelector = {{matchLabels = {{wanted = 'yes'}}}}}},
           {{apiVersion = 'v1', kind = 'ConfigMap', namespace = '{}', name = 'private'}},
         }} end",
        other.name
    );
    let spec = json!({
        "target": {"apiVersion": "v1", "kind": "LimitRange"},
        "customizations": {"dependencyInterpretation": {"luaScript": script}},
    });
    let kind = "ResourceInterpreterCustomization";
    test.hub.apply(&json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": test.name}, "spec": spec}).to_string());
    test.hub.apply(&policy(
        "all",
        "LimitRange",
        "{propagateDeps: true, placement: {clusterAffinity: {clusterNames: [member1]}}}",
    ));
    test.hub.apply("{apiVersion: v1, kind: LimitRange, metadata: {name: parent}}");
    test.hub.apply(&config_map("settings", "{}"));

    test.hub.patch("configmap", "settings", json!({"metadata": {"labels": {"wanted": "yes"}}}));
    test.wait_placed("configmap", "settings", "member1");
    test.hub.patch("configmap", "settings", json!({"metadata": {"labels": {"wanted": "no"}}}));
    test.wait_placed("configmap", "settings", "");

    assert!(test.hub.wait_event("parent", "GetDependenciesFailed").contains("is in another namespace"));
    assert_eq!(other.copies("configmap", "private").unwrap(), "");
    test.hub.delete(kind, &test.name);
}

#[test]
fn workloads_that_disagree_on_a_dependencys_terms_are_told_in_what() {
    let test = shared().namespace("disagree");
    test.hub.apply(&config_map("settings", "{}"));
    for name in ["a", "b"] {
        test.hub.apply(&with_dependencies(name, "member1"));
        test.hub.apply(&using(name, "settings"));
    }
    test.wait_placed("configmap", "settings", "member1");
    test.hub.patch("propagationpolicy", "a", json!({"spec": {"conflictResolution": "Overwrite"}}));

    let message = test.hub.wait_event("settings-configmap", "DependencyPolicyConflict");
    assert!(message.contains("ConflictResolution conflicted") && !message.contains("Preserve"), "{message}");
    test.hub.wait_for("resourcebinding", "settings-configmap", |binding| {
        binding["spec"]["conflictResolution"] == "Overwrite" && binding["spec"]["preserveResourcesOnDeletion"] == false
    });
}
