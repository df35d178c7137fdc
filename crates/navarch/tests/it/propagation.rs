//! Objects of any kind reach their members under Karmada's names, and leave them again.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_example_divides_six_replicas_and_kubectl_sees_the_rollout() {
    let test = shared().namespace("example");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/quickstart.yaml");

    test.hub.kubectl(&["apply", "-f", example]).ok();
    test.hub.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"]).ok();

    // Nothing is waited for here: the hub must not have said "done" before this was so.
    let available = |member: &Api| member.get("deployment", "web").unwrap()["status"]["availableReplicas"].clone();
    assert_eq!(test.members.iter().map(available).collect::<Vec<_>>(), [1, 2, 3]);
    test.hub.kubectl(&["wait", "--for=condition=Available", "deployment/web", "--timeout=120s"]).ok();
    assert!(test.hub.kubectl(&["get", "deployment", "web"]).ok().contains("6/6"));

    test.hub.kubectl(&["scale", "deployment/web", "--replicas=12"]).ok();
    test.wait_placed("deployment", "web", "member1=2 member2=4 member3=6");
    test.hub.kubectl(&["delete", "-f", example]).ok();
    test.wait_placed("deployment", "web", "");
    test.hub.wait_gone("resourcebinding", "web-deployment");
    eventually_eq("the Works to go", 0, || Ok(works(&test).len()));
}

#[test]
fn a_copy_carries_karmadas_labels_and_annotations() {
    let test = shared().namespace("marks");
    let policy = test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    let template = test.hub.apply(&config_map("settings", "{a: b}"));

    let binding = test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    let [work] = &works(&test)[..] else { panic!("not one Work") };
    let copy = test.member(1).get("configmap", "settings").unwrap();

    let label = |object: &Value, key: &str| (key.to_owned(), object["metadata"]["labels"][key].clone());
    let labels = [
        ("karmada.io/managed".to_owned(), json!("true")),
        label(&policy, "propagationpolicy.karmada.io/permanent-id"),
        label(&binding, "resourcebinding.karmada.io/permanent-id"),
        label(work, "work.karmada.io/permanent-id"),
    ];
    assert_eq!(copy["metadata"]["labels"], Value::from_iter(labels));
    let mut annotations = copy["metadata"]["annotations"].as_object().unwrap().clone();
    assert!(annotations.remove("resourcetemplate.karmada.io/managed-labels").is_some());
    assert!(annotations.remove("resourcetemplate.karmada.io/managed-annotations").is_some());
    assert!(annotations.remove("navarch.io/manifest-digest").is_some());
    let hub = test.hub.get("namespace", "karmada-system").unwrap()["metadata"]["uid"].take();
    let id = &work["metadata"]["labels"]["work.karmada.io/permanent-id"];
    let expected = json!({
        "navarch.io/delivered-by": format!("v1:{}/{}", hub.as_str().unwrap(), id.as_str().unwrap()),
        "propagationpolicy.karmada.io/namespace": test.name,
        "propagationpolicy.karmada.io/name": "all",
        "resourcebinding.karmada.io/namespace": test.name,
        "resourcebinding.karmada.io/name": "settings-configmap",
        "resourcetemplate.karmada.io/uid": template["metadata"]["uid"],
        "work.karmada.io/conflict-resolution": "abort",
        "work.karmada.io/namespace": "karmada-es-member1",
        "work.karmada.io/name": navarch_api::names::work_name("ConfigMap", &test.name, "settings"),
    });
    assert_eq!(Value::Object(annotations), expected);
    assert_eq!(work["metadata"]["finalizers"], json!(["karmada.io/execution-controller"]));
    assert_eq!(condition(&binding, "Scheduled")["reason"], "Success");
}

#[test]
fn a_name_of_250_characters_propagates_and_deletes() {
    let (test, name) = (shared().namespace("long"), "n".repeat(250));
    test.hub.apply(&policy("all", "ConfigMap", "{}"));

    test.hub.apply(&config_map(&name, "{}"));
    test.wait_placed("configmap", &name, "member1 member2 member3");

    test.hub.delete("configmap", &name);
    test.wait_placed("configmap", &name, "");
    eventually_eq("the Works to go", 0, || Ok(works(&test).len()));
}

#[test]
fn text_that_yaml_would_misread_arrives_unchanged() {
    let (test, text) = (shared().namespace("text"), "<a>\u{85}\u{7f}\u{2028}\0\t é 🚢 \\/");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{}"));

    test.hub.patch("configmap", "settings", json!({"data": {"text": text}}));

    test.member(1).wait_for("configmap", "settings", |copy| copy["data"]["text"] == text);
}

#[test]
fn cluster_scoped_names_with_colons_propagate_and_delete() {
    let test = shared().namespace("colons");
    // Both fold to the same binding and Work names.
    let names = [format!("team:ops:{}", test.name), format!("team.Ops.{}", test.name)];
    for (number, name) in names.iter().enumerate() {
        let policy = format!("{}-{number}", test.name);
        test.hub.apply(&any_policy(
            "ClusterPropagationPolicy",
            &policy,
            &format!("ClusterRole/{name}"),
            &only("member2"),
        ));
        test.hub.apply(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: '{name}'}}}}"
        ));
        test.wait_placed("clusterrole", name, "member2");
    }
    test.hub.get("clusterresourcebinding", &format!("team.ops.{}-clusterrole", test.name)).unwrap();

    test.hub.delete("clusterrole", &names[0]);
    test.wait_placed("clusterrole", &names[0], "");
    assert_eq!(test.copies("clusterrole", &names[1]).unwrap(), "member2");
    test.hub.delete("clusterrole", &names[1]);
    test.wait_placed("clusterrole", &names[1], "");
}

#[test]
fn a_custom_kind_propagates_when_its_crd_arrives_after_the_policy() {
    let test = shared().namespace("late-crd");
    let group = format!("{}.example.com", test.name);
    // It is called Service, to be neither pruned nor named like the built-in one beside it.
    test.hub.apply(&policy("custom", &format!("{group}/v1: Service"), &only("member1")));
    test.hub.apply(&policy("built-in", "Service", &only("member1")));
    test.hub.apply("{apiVersion: v1, kind: Service, metadata: {name: twin}, spec: {ports: [{port: 80}]}}");
    test.wait_placed("svc", "twin", "member1");
    let crd = format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: twins.{group}}}, \
         spec: {{group: {group}, scope: Namespaced, names: {{kind: Service, plural: twins, singular: twin}}, \
         versions: [{{name: v1, served: true, storage: true, \
         schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    );

    test.hub.apply(&crd);
    test.hub.apply(&format!(
        "{{apiVersion: {group}/v1, kind: Service, metadata: {{name: twin}}, spec: {{clusterIP: mine}}}}"
    ));
    assert!(test.hub.wait_event("twin", "ScheduleBindingFailed").contains("0/3 clusters are available"));
    let selector = format!("apiextensions.k8s.io/v1: CustomResourceDefinition/twins.{group}");
    test.hub.apply(&any_policy("ClusterPropagationPolicy", &test.name, &selector, &only("member1")));

    let kind = format!("twins.{group}");
    assert_eq!(test.member(1).wait_for(&kind, "twin", |_| true)["spec"]["clusterIP"], "mine");
    test.hub.delete(&kind, "twin");
    test.member(1).wait_gone(&kind, "twin");
    test.member(1).get("svc", "twin").unwrap();
}

#[test]
fn a_template_that_is_deleted_and_made_again_gets_new_copies() {
    let test = shared().namespace("reborn");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    for round in 0..3 {
        test.hub.delete("configmap", "settings");
        let template = test.hub.apply(&config_map("settings", &format!("{{round: '{round}'}}")));
        test.member(1).wait_for("configmap", "settings", |copy| {
            copy["metadata"]["annotations"]["resourcetemplate.karmada.io/uid"] == template["metadata"]["uid"]
        });
    }
}

#[test]
fn a_work_outlives_a_copy_that_is_slow_to_go() {
    let test = shared().namespace("outlive");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{a: b}"));
    test.wait_placed("configmap", "settings", "member1");
    test.member(1).patch("configmap", "settings", json!({"metadata": {"finalizers": ["example.com/hold"]}}));

    test.hub.delete("configmap", "settings");
    test.member(1).wait_for("configmap", "settings", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    test.hub.wait_gone("resourcebinding", "settings-configmap");
    assert_eq!(works(&test).len(), 1);

    test.member(1).patch("configmap", "settings", json!({"metadata": {"finalizers": null}}));
    eventually_eq("the Work to go", 0, || Ok(works(&test).len()));
}

#[test]
fn a_preserved_copy_stays_without_any_bookkeeping() {
    let test = shared().namespace("preserve");
    test.hub.apply(&policy("all", "ConfigMap", "{preserveResourcesOnDeletion: true}"));
    test.hub.apply(&config_map("settings", "{a: b}"));
    test.wait_placed("configmap", "settings", "member1 member2 member3");

    test.hub.delete("configmap", "settings");
    eventually_eq("the Works to go", 0, || Ok(works(&test).len()));

    for member in &test.members {
        let copy = member.get("configmap", "settings").unwrap();
        let metadata = &copy["metadata"];
        assert_eq!((&metadata["labels"], &metadata["annotations"]), (&Value::Null, &Value::Null));
        assert_eq!(copy["data"], json!({"a": "b"}));
    }
}

#[test]
fn a_suspended_cluster_gets_no_change_until_it_is_resumed_and_still_gets_the_deletion() {
    let test = shared().namespace("suspend");
    let suspended = "{suspension: {dispatchingOnClusters: {clusterNames: [member2]}}}";
    let value = |number| test.member(number).get("configmap", "settings").unwrap()["data"]["a"].clone();
    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.apply(&config_map("settings", "{a: old}"));
    test.wait_placed("configmap", "settings", "member1 member2 member3");
    let work = navarch_api::names::work_name("ConfigMap", &test.name, "settings");
    let wait_for_work = |holds: &dyn Fn(&Value) -> bool| {
        crate::harness::eventually("member2's Work", || {
            let work = test.hub.work("member2", &work)?;
            anyhow::ensure!(holds(&work), "{work}");
            Ok(())
        });
    };
    let suspend = || {
        test.hub.apply(&policy("all", "ConfigMap", suspended));
        // Suspension alone leaves nothing undone.
        wait_for_work(&|work| {
            condition(work, "Dispatching")["status"] == "False"
                && condition(work, "Applied")["observedGeneration"] == work["metadata"]["generation"]
        });
    };
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    suspend();

    test.hub.apply(&config_map("settings", "{a: new}"));
    test.member(1).wait_for("configmap", "settings", |copy| copy["data"]["a"] == "new");
    test.hub.wait_binding("settings-configmap", "FullyApplied", "False", "member2: dispatching is suspended");
    wait_for_work(&|work| {
        work["spec"]["workload"]["manifests"][0]["data"]["a"] == "new"
            && condition(work, "Dispatching")["observedGeneration"] == work["metadata"]["generation"]
    });
    assert_eq!(value(2), "old");

    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    assert_eq!(value(2), "new");

    suspend();
    test.hub.delete("configmap", "settings");
    test.wait_placed("configmap", "settings", "");
}

#[test]
fn a_hand_written_work_delivers_and_reports_each_manifest_and_removes_one_that_it_drops() {
    let test = shared().namespace("by-hand");
    let hub = test.hub.within("karmada-es-member3");
    let work = |names: &[&str]| {
        let manifest =
            |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": test.name, "name": name}});
        let spec = json!({"workload": {"manifests": names.iter().map(manifest).collect::<Vec<_>>()}});
        json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": test.name}, "spec": spec})
            .to_string()
    };

    hub.apply(&work(&["a", "b"]));
    hub.wait_for("work", &test.name, |work| {
        work["status"]["manifestStatuses"].as_array().is_some_and(|all| all.len() == 2)
    });
    hub.apply(&work(&["b"]));
    test.wait_placed("configmap", "a", "");
    assert_eq!(test.copies("configmap", "b").unwrap(), "member3");

    hub.delete("work", &test.name);
    test.wait_placed("configmap", "b", "");
}

#[test]
fn namespaces_are_synced_unless_they_opt_out_and_leave_with_the_hubs() {
    let fleet = shared();
    let skipped = format!("skipped-{:06x}", fastrand::u32(..1 << 24));
    let labels = "{namespace.karmada.io/skip-auto-propagation: 'TRUE'}";
    fleet.hub().apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {skipped}, labels: {labels}}}}}"));
    let test = fleet.namespace("synced");
    assert_eq!(test.copies("namespace", &skipped).unwrap(), "");

    // A policy that places a synced namespace, and then stops, must not take it away.
    let selector = format!("Namespace/{}", test.name);
    let binding = format!("{}-namespace", test.name);
    let uid = test.member(1).get("namespace", &test.name).unwrap()["metadata"]["uid"].clone();
    for member in ["member1", "member2"] {
        test.hub.apply(&any_policy("ClusterPropagationPolicy", &test.name, &selector, &only(member)));
        test.hub.wait_for("clusterresourcebinding", &binding, |it| {
            it["status"]["aggregatedStatus"]
                == json!([{"clusterName": member, "applied": true, "health": "Healthy", "status": {"phase": "Active"}}])
        });
    }
    let kept = test.member(1).get("namespace", &test.name).unwrap();
    assert_eq!((&kept["metadata"]["uid"], &kept["status"]["phase"]), (&uid, &json!("Active")));

    test.hub.delete("namespace", &test.name);
    test.wait_placed("namespace", &test.name, "");
}

/// The Works of the test's namespaced bindings, in all clusters.
pub fn works(test: &Namespace) -> Vec<Value> {
    let all =
        test.hub.works(navarch_membership::works::Wanted::Labelled("resourcebinding.karmada.io/permanent-id")).unwrap();
    let is_ours = |work: &Value| work["metadata"]["annotations"]["resourcebinding.karmada.io/namespace"] == test.name;
    all.into_iter().filter(is_ours).collect()
}
