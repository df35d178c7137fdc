//! Mistakes and races that could cost a running copy, and do not.

use serde_json::json;

use crate::harness::*;
use crate::propagation::works;

#[test]
fn a_move_that_the_new_cluster_refuses_keeps_the_old_copy() {
    let test = shared().namespace("refused-move");
    test.member(2).apply(&config_map("settings", "{owner: them}"));
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{owner: us}"));
    test.member(1).wait_for("configmap", "settings", |_| true);

    test.hub.apply(&policy("all", "ConfigMap", &only("member2")));

    test.hub.wait_binding("settings-configmap", "FullyApplied", "False", "already exists");
    test.hub.wait_binding("settings-configmap", "navarch.io/Settled", "False", "member2");
    test.member(1).get("configmap", "settings").unwrap();
    test.member(2).delete("configmap", "settings");
    test.wait_placed("configmap", "settings", "member2");
}

#[test]
fn preserving_holds_for_a_deletion_that_comes_before_it_is_delivered() {
    let fleet = bare();
    let test = fleet.namespace("overtaken");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{}"));
    test.wait_placed("configmap", "settings", "member1");

    fleet.kill("navarch");
    let preserve = r#"-p={"spec":{"preserveResourcesOnDeletion":true}}"#;
    test.hub.kubectl(&["--as=system:navarch", "patch", "pp/all", "--type=merge", preserve]).ok();
    test.hub.delete("configmap", "settings");
    fleet.up(&[]).ok();

    eventually_eq("the Work to go", 0, || Ok(works(&test).len()));
    test.member(1).get("configmap", "settings").unwrap();
}

#[test]
fn suspending_and_preserving_apply_while_the_policy_cannot() {
    let test = shared().namespace("blocked");
    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    test.hub.apply(&config_map("settings", "{}"));
    test.wait_placed("configmap", "settings", "member1 member2 member3");

    let terms = "{dependentOverrides: [missing], preserveResourcesOnDeletion: true, suspension: {dispatching: true}}";
    test.hub.apply(&policy("all", "ConfigMap", terms));

    let is_safe = |work: &&serde_json::Value| {
        work["spec"]["suspendDispatching"] == true && work["spec"]["preserveResourcesOnDeletion"] == true
    };
    eventually_eq("the Works to follow", 3, || Ok(works(&test).iter().filter(is_safe).count()));
}

#[test]
fn deleting_a_binding_removes_no_copy_until_it_is_pruned() {
    let test = shared().namespace("unbind");
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    let first = test.hub.wait_binding("web-deployment", "FullyApplied", "True", "");
    let uid = test.member(1).get("deployment", "web").unwrap()["metadata"]["uid"].clone();

    test.hub.delete("resourcebinding", "web-deployment");
    test.hub.wait_for("resourcebinding", "web-deployment", |it| it["metadata"]["uid"] != first["metadata"]["uid"]);
    test.hub.wait_binding("web-deployment", "FullyApplied", "True", "");
    assert_eq!(test.member(1).get("deployment", "web").unwrap()["metadata"]["uid"], uid);

    test.hub.kubectl(&["delete", "propagationpolicy/web"]).ok();
    test.hub.kubectl(&["delete", "resourcebinding/web-deployment"]).ok();
    let pruned = test.fleet.navarch(&["prune", "member1", "deployment/web", "-n", &test.name, "--yes"]).ok();
    assert!(pruned.contains("no policy claims it"), "{pruned}");
    test.wait_placed("deployment", "web", "");
}

#[test]
fn a_protected_template_keeps_its_copies_when_its_namespace_is_deleted() {
    let test = shared().namespace("protected");
    let protect = |value| json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": value}}});
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{}"));
    test.hub.patch("configmap", "settings", protect(Some("Always")));
    test.wait_placed("configmap", "settings", "member1");

    test.hub.delete("namespace", &test.name);
    test.hub.wait_gone("resourcebinding", "settings-configmap");
    let [work] = &works(&test)[..] else { panic!("not one Work") };
    assert!(work["metadata"]["deletionTimestamp"].is_null());

    test.hub.patch("configmap", "settings", protect(None));
    test.hub.delete("configmap", "settings");
    test.wait_placed("configmap", "settings", "");
}

/// What a request would hold that creates `object` again.
fn as_created(mut object: serde_json::Value) -> serde_json::Value {
    let unstored = json!({"uid": null, "resourceVersion": null, "managedFields": null, "creationTimestamp": null});
    json_patch::merge(&mut object, &json!({"metadata": unstored, "status": null}));
    object
}

#[test]
fn a_work_or_a_copy_whose_write_lands_late_is_removed() {
    let test = shared().namespace("late");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{}"));
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    let (work, copy) = (as_created(works(&test).remove(0)), test.member(1).get("configmap", "settings").unwrap());
    test.hub.apply(&policy("all", "ConfigMap", &only("member2")));
    test.wait_placed("configmap", "settings", "member2");
    eventually_eq("the old Work to go", 1, || Ok(works(&test).len()));

    test.member(1).apply(&as_created(copy).to_string());
    test.wait_placed("configmap", "settings", "member2");

    test.hub.apply(&work.to_string());
    eventually_eq("the late Work to go", 1, || Ok(works(&test).len()));
    test.wait_placed("configmap", "settings", "member2");
}

#[test]
fn a_work_that_is_restored_from_its_export_keeps_its_copy() {
    let test = shared().namespace("restored");
    let (hub, member) = (test.hub.within("karmada-es-member1"), test.member(1));
    let mut manifest = yaml(&config_map("settings", "{}"));
    manifest["metadata"]["namespace"] = json!(test.name);
    let work = json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": test.name},
                      "spec": {"workload": {"manifests": [manifest]}}});
    hub.apply(&work.to_string());
    member.wait_for("configmap", "settings", |_| true);
    let export = as_created(hub.get("work", &test.name).unwrap());
    hub.delete("work", &test.name);
    hub.wait_gone("work", &test.name);

    hub.apply(&export.to_string());
    let copy = member.wait_for("configmap", "settings", |_| true);
    // Long enough for two searches for late copies.
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!(member.get("configmap", "settings").unwrap()["metadata"]["uid"], copy["metadata"]["uid"]);
    hub.delete("work", &test.name);
}

#[test]
fn a_binding_that_is_deleted_while_navarch_is_down_costs_no_copy() {
    let fleet = bare();
    let test = fleet.namespace("unbound-down");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{}"));
    let first = test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    let uid = || test.member(1).get("configmap", "settings").unwrap()["metadata"]["uid"].take();
    let before = uid();

    fleet.kill("navarch");
    test.hub.delete("resourcebinding", "settings-configmap");
    fleet.up(&[]).ok();

    test.hub.wait_for("resourcebinding", "settings-configmap", |it| it["metadata"]["uid"] != first["metadata"]["uid"]);
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    assert_eq!(uid(), before);
}
