//! What navarch does and does not touch in a member: its own fields, of its own objects.

use serde_json::{Value, json};

use crate::harness::*;
use crate::propagation::works;

#[test]
fn an_object_that_was_there_first_is_neither_overwritten_nor_deleted() {
    let test = shared().namespace("foreign");
    let theirs = test.member(1).apply(&config_map("plain", "{owner: them}"));
    // Another hub's copy has the managed label, and some other Work's id.
    let labels = json!({"karmada.io/managed": "true", "work.karmada.io/permanent-id": "of-another-hub"});
    test.member(1).apply(&config_map("labelled", "{owner: them}"));
    let labelled = test.member(1).patch("configmap", "labelled", json!({"metadata": {"labels": labels}}));
    test.hub.apply(&policy("all", "ConfigMap", "{}"));

    for name in ["plain", "labelled"] {
        test.hub.apply(&config_map(name, "{owner: us}"));
        test.hub.wait_binding(&format!("{name}-configmap"), "FullyApplied", "False", "already exists in the cluster");
        test.member(2).wait_for("configmap", name, |copy| copy["data"]["owner"] == "us");
        test.hub.delete("configmap", name);
    }
    eventually_eq("the Works to go", 0, || Ok(works(&test).len()));

    assert_eq!(test.member(1).get("configmap", "plain").unwrap(), theirs);
    assert_eq!(test.member(1).get("configmap", "labelled").unwrap(), labelled);
}

#[test]
fn overwrite_adopts_an_object_so_that_its_fields_follow_the_template() {
    let test = shared().namespace("adopt");
    let member = test.member(1);
    member.kubectl(&["create", "configmap", "settings", "--from-literal=old=1", "--from-literal=same=1"]).ok();
    let theirs = member.patch("configmap", "settings", json!({"metadata": {"labels": {"team": "a"}}}));
    test.hub.apply(&policy("all", "ConfigMap", "{conflictResolution: Overwrite}"));

    test.hub.apply(&config_map("settings", "{same: '1', new: '1'}"));
    member.wait_for("configmap", "settings", |copy| copy["data"] == json!({"same": "1", "new": "1"}));
    test.hub.apply(&config_map("settings", "{new: '1'}"));
    let copy = member.wait_for("configmap", "settings", |copy| copy["data"] == json!({"new": "1"}));

    assert_eq!(
        (&copy["metadata"]["uid"], &copy["metadata"]["labels"]["team"]),
        (&theirs["metadata"]["uid"], &json!("a"))
    );
    test.hub.delete("configmap", "settings");
    member.wait_gone("configmap", "settings");
}

#[test]
fn an_object_without_managed_fields_is_adopted_too() {
    let test = shared().namespace("untracked");
    let member = test.member(1);
    member.apply(&config_map("settings", "{old: '1'}"));
    let untracked = member.patch("configmap", "settings", json!({"metadata": {"managedFields": [{}]}}));
    assert!(untracked["metadata"]["managedFields"].is_null());

    test.hub.apply(&policy("all", "ConfigMap", "{conflictResolution: Overwrite}"));
    test.hub.apply(&config_map("settings", "{new: '1'}"));

    member.wait_for("configmap", "settings", |copy| copy["data"] == json!({"new": "1"}));
}

#[test]
fn a_removed_field_leaves_and_a_field_that_someone_else_added_stays() {
    let test = shared().namespace("fields");
    let member = test.member(1);
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    let container = |env: &str| format!("{{containers: [{{name: app, image: 'example.com/app:1', env: [{env}]}}]}}");
    test.hub.apply(&deployment_with("web", 1, &container("{name: A, value: a}, {name: B, value: b}")));
    member.wait_for("deployment", "web", |_| true);
    member.patch(
        "deployment",
        "web",
        json!([
            {"op": "add", "path": "/spec/minReadySeconds", "value": 1},
            {"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "THEIRS", "value": "c"}},
        ]),
    );

    test.hub.apply(&deployment_with("web", 1, &container("{name: A, value: a}")));

    let env = json!([{"name": "A", "value": "a"}, {"name": "THEIRS", "value": "c"}]);
    let copy =
        member.wait_for("deployment", "web", |copy| copy["spec"]["template"]["spec"]["containers"][0]["env"] == env);
    assert_eq!(copy["spec"]["minReadySeconds"], 1);
}

#[test]
fn a_list_with_a_repeated_key_is_delivered_and_later_tidied() {
    let test = shared().namespace("repeated");
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    let env = "/spec/template/spec/containers/0/env";
    let entries = |text: &str| {
        let entry = |entry: &str| json!({"name": entry[..1], "value": entry[2..]});
        Value::from_iter(text.split(' ').map(entry))
    };
    let mut web = yaml(&deployment("web", 1));
    web["spec"]["template"]["spec"]["containers"][0]["env"] = entries("A=0 A=1");
    run(test.hub.kubectl_command().args(["create", "-f-"]), &web.to_string()).ok();
    test.member(1).wait_for("deployment", "web", |copy| copy.pointer(env) == Some(&entries("A=1")));
    test.member(1).patch("deployment", "web", json!({"metadata": {"labels": {"team": "a"}}}));

    // An entry that a later one refers to has an effect.
    for (written, delivered) in [("A=0 B=$(A) A=2", "A=0 B=$(A) A=2"), ("B=0", "B=0"), ("C=0 D=1 C=2", "D=1 C=2")] {
        test.hub.patch("deployment", "web", json!([{"op": "replace", "path": env, "value": entries(written)}]));
        let copy = test.member(1).wait_for("deployment", "web", |copy| copy.pointer(env) == Some(&entries(delivered)));
        assert_eq!(copy["metadata"]["labels"]["team"], "a");
    }
}

#[test]
fn a_fight_over_a_field_is_slowed_down_and_reported() {
    let test = shared().namespace("fight");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map(&test.name, "{a: ours}"));

    for _ in 0..6 {
        test.member(1).wait_for("configmap", &test.name, |copy| copy["data"]["a"] == "ours");
        test.member(1).patch("configmap", &test.name, json!({"data": {"a": "theirs"}}));
    }

    let work = navarch_api::names::work_name("ConfigMap", &test.name, &test.name);
    assert!(test.hub.within("karmada-es-member1").wait_event(&work, "RepeatedDrift").contains("keeps changing"));
    test.member(1).wait_for("configmap", &test.name, |copy| copy["data"]["a"] == "ours");
}

#[test]
fn a_copy_that_drifts_loses_its_labels_or_is_deleted_is_restored() {
    let test = shared().namespace("drift");
    let member = test.member(1);
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{a: b, empty: ''}"));
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    let original = member.get("configmap", "settings").unwrap();
    let wait_restored = || {
        member.wait_for("configmap", "settings", |copy| {
            ["/data", "/metadata/labels", "/metadata/annotations"]
                .iter()
                .all(|part| copy.pointer(part) == original.pointer(part))
        })
    };

    for drift in [
        json!({"data": {"a": "x"}}),
        json!({"data": {"empty": null}}),
        json!({"metadata": {"labels": null, "annotations": null}}),
    ] {
        member.patch("configmap", "settings", drift);
        assert_eq!(wait_restored()["metadata"]["uid"], original["metadata"]["uid"]);
    }
    member.delete("configmap", "settings");
    assert_ne!(wait_restored()["metadata"]["uid"], original["metadata"]["uid"]);
}

#[test]
fn a_members_refusal_shows_on_the_binding_in_its_own_words_until_it_relents() {
    let test = shared().namespace("refusal");
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {secrets: '0'}}}";
    test.member(2).apply(quota);
    test.member(2).patch_status("resourcequota", "none", json!({"hard": {"secrets": "0"}, "used": {"secrets": "0"}}));
    test.hub.apply(&policy("all", "Secret", "{}"));

    test.hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {password: hunter2}}");

    let binding = test.hub.wait_binding("key-secret", "FullyApplied", "False", "exceeded quota: none");
    let item = &binding["status"]["aggregatedStatus"][1];
    assert_eq!((&item["clusterName"], &item["health"]), (&json!("member2"), &json!("Unknown")));
    assert!(item["appliedMessage"].as_str().unwrap().contains(r#"secrets "key" is forbidden"#), "{item}");
    assert!(test.hub.wait_event("key", "SyncFailed").contains("exceeded quota"));
    let log = test.fleet.log("navarch");
    assert!(!log.contains("hunter2") && !log.contains("aHVudGVyMg"));

    test.member(2).delete("resourcequota", "none");
    test.hub.wait_binding("key-secret", "FullyApplied", "True", "");
}
