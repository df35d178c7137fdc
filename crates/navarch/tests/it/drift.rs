//! Edits made in a member: how they show, what a policy does about them, and how a hold protects one.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{
    Api, Namespace, Outcome, config_map, deployment, eventually, eventually_eq, only, policy, shared, yaml,
};

const SIDECAR: &str =
    r#"{"spec": {"template": {"spec": {"containers": [{"name": "debug", "image": "example.com/sh"}]}}}}"#;
const EDITOR: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ann},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}, subjects: [{kind: User, name: ann}]}";

fn navarch(test: &Namespace, args: &[&str]) -> Outcome {
    test.fleet.navarch(&[args, &["-n", &test.name]].concat())
}

/// Waits until `navarch drift` has checked all, and lists just these as `CLUSTER PATH CHANGE MANAGER`.
#[track_caller]
fn wait_drift(test: &Namespace, expected: &[&str]) {
    eventually_eq("the drift", expected.join("\n"), || {
        let outcome = navarch(test, &["drift", "-o", "json"]);
        let report: Value = serde_json::from_str(&outcome.stdout)?;
        ensure!(report["unchecked"] == json!([]) && report["checked"] != 0, "{report}");
        let mut lines = Vec::new();
        for copy in report["drifted"].as_array().unwrap() {
            for field in copy["fields"].as_array().unwrap() {
                let words = [&copy["cluster"], &field["path"], &field["change"], &field["manager"]];
                lines.push(Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" "));
            }
        }
        assert_eq!(outcome.code, Some(i32::from(!lines.is_empty())));
        Ok(lines.join("\n"))
    });
}

#[track_caller]
fn wait_repair(test: &Namespace, kind: &str, text: &str) {
    eventually(&format!("an Event with {text:?}"), || {
        let mut events = test.hub.list("events")?;
        events.retain(|it| it["reason"] == "DriftRepaired" && it["involvedObject"]["kind"] == kind);
        let messages = Vec::from_iter(events.iter().filter_map(|it| it["message"].as_str()));
        ensure!(messages.iter().any(|message| message.contains(text)), "{messages:?}");
        Ok(())
    });
}

fn annotated(policy: &str, annotations: Value) -> String {
    let mut policy = yaml(policy);
    policy["metadata"]["annotations"] = annotations;
    policy.to_string()
}

fn patch(member: &Api, object: &str, patch: &str) {
    member.kubectl(&["patch", object, "-p", patch]).ok();
}

fn containers(web: &Value) -> &Vec<Value> {
    web["spec"]["template"]["spec"]["containers"].as_array().unwrap()
}

#[test]
fn a_repair_leaves_an_event_and_an_addition_shows_until_a_policy_removes_it() {
    let test = shared().namespace("drift");
    let (member, placed) = (test.member(1), policy("web", "Deployment", &only("member1")));
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&placed);
    test.hub.wait_binding("web-deployment", "FullyApplied", "True", "");
    wait_drift(&test, &[]);

    member.kubectl(&["set", "image", "deployment/web", "app=example.com/app:2"]).ok();
    wait_repair(&test, "Deployment", "member1: undid spec.template.spec.containers[app].image changed by kubectl-set");
    member.kubectl(&["label", "deployment/web", "app-"]).ok();
    wait_repair(&test, "Deployment", "undid metadata.labels.app removed");
    let metrics = crate::harness::http_get(test.fleet.port("navarch-metrics"), "/metrics").unwrap();
    let repairs = metrics.lines().find_map(|it| it.strip_prefix(r#"navarch_drift_repairs_total{cluster="member1"} "#));
    assert!(repairs.unwrap().parse::<u32>().unwrap() >= 2);

    patch(member, "deployment/web", SIDECAR);
    member.kubectl(&["annotate", "deployment/web", "tuned=yes", "--field-manager=some-operator"]).ok();
    wait_drift(&test, &["member1 spec.template.spec.containers[debug] Added kubectl-patch"]);
    assert!(navarch(&test, &["status"]).stdout.contains("containers[debug] added by kubectl-patch"));
    navarch(&test, &["drift", "deploy/web"]).fails(1, "1 copy drifted");
    navarch(&test, &["drift", "deploy/wbe"]).fails(1, "has no copy");
    navarch(&test, &["drift", "--cluster", "membr1"]).fails(2, "member1");

    test.hub.apply(&annotated(&placed, json!({"navarch.io/drift": "remove-additions"})));
    let web = member.wait_for("deployment", "web", |web| containers(web).len() == 1);
    assert_eq!(web["metadata"]["annotations"]["tuned"], "yes");
    wait_repair(&test, "Deployment", "containers[debug] added by kubectl-patch");
    wait_drift(&test, &[]);
}

#[test]
fn a_policy_that_only_reports_shows_no_secret_and_still_delivers_a_new_version() {
    let test = shared().namespace("report");
    let (member, placed) = (test.member(1), policy("db", "Secret", &only("member1")));
    let secret = |more: &str| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: db}}, data: {{a: b2xk, b: b2xk, {more}}}}}")
    };
    for (key, bad, fix) in [("drift", "off", "remove-additions"), ("drift-ignore", "/data/b", "spec.replicas")] {
        let refusal = test.hub.try_apply(&annotated(&placed, json!({format!("navarch.io/{key}"): bad}))).unwrap_err();
        assert!(format!("{refusal:#}").contains(fix), "{refusal:#}");
    }
    test.hub.apply(&annotated(&placed, json!({"navarch.io/drift": "report", "navarch.io/drift-ignore": "data.b"})));
    test.hub.apply(&secret(""));
    test.hub.wait_binding("db-secret", "FullyApplied", "True", "");

    patch(member, "secret/db", r#"{"data": {"a": "aHVudGVy", "b": "aHVudGVy"}}"#);
    wait_drift(&test, &["member1 data.a Changed kubectl-patch"]);
    let shown = navarch(&test, &["drift"]).stdout + &test.hub.get("resourcebinding", "db-secret").unwrap().to_string();
    assert!(!shown.contains("aHVudGVy") && !shown.contains("b2xk"), "{shown}");
    assert_eq!(member.get("secret", "db").unwrap()["data"]["a"], "aHVudGVy");

    test.hub.apply(&secret("c: bmV3"));
    member.wait_for("secret", "db", |db| db["data"] == json!({"a": "b2xk", "b": "aHVudGVy", "c": "bmV3"}));
    wait_drift(&test, &[]);

    member.delete("secret", "db");
    wait_drift(&test, &["member1 Deleted"]);
    test.hub.apply(&annotated(&placed, json!({"navarch.io/drift": "repair"})));
    wait_repair(&test, "Secret", "member1: undid deletion of the copy");
    wait_drift(&test, &[]);
}

#[test]
fn a_rollback_by_hand_is_no_new_version_to_a_policy_that_only_reports() {
    let test = shared().namespace("undo");
    let (member, placed) = (test.member(1), policy("web", "Deployment", &only("member1")));
    test.hub.apply(&annotated(&placed, json!({"navarch.io/drift": "report"})));
    for (revision, image) in [("1", "example.com/app:1"), ("2", "example.com/app:2")] {
        test.hub.apply(&deployment("web", 1).replace("example.com/app:1", image));
        member.wait_for("deployment", "web", |web| {
            web["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == revision
        });
    }
    member.kubectl(&["rollout", "undo", "deployment/web"]).ok();
    wait_drift(&test, &["member1 spec.template.spec.containers[app].image Changed kubectl"]);
    assert_eq!(containers(&member.get("deployment", "web").unwrap())[0]["image"], "example.com/app:1");
}

#[test]
fn an_editors_hold_protects_one_copy_until_it_is_ended_or_over() {
    let test = shared().namespace("hold");
    test.hub.apply(EDITOR);
    test.hub.apply(&config_map("env", "{a: one}"));
    test.hub.apply(&policy("env", "ConfigMap", &only("member1, member2")));
    test.hub.wait_binding("env-configmap", "FullyApplied", "True", "");
    let mut config = yaml(&std::fs::read_to_string(test.fleet.kubeconfig()).unwrap());
    config["users"].as_array_mut().unwrap().iter_mut().for_each(|user| user["user"]["as"] = "ann".into());
    let file = test.fleet.dir.with_file_name(&test.name);
    std::fs::write(&file, config.to_string()).unwrap();
    let ann = |args: &[&str]| navarch(&test, &[args, &["--kubeconfig", file.to_str().unwrap()]].concat());
    let hold = |args: &[&str]| ann(&[&["hold", "cm/env", "--cluster", "member1"], args].concat());
    let value = |number| test.member(number).get("configmap", "env").map(|env| env["data"]["a"].clone());

    ann(&["hold", "cm/env", "--cluster", "member3", "--for", "1h"]).fails(2, "only in member1, member2");
    hold(&["--for", "200h"]).fails(2, "168h");
    let placed = hold(&["--for", "1h", "--reason", "outage"]).ok();
    assert!(placed.starts_with("configmap/env in member1 is held by ann until "), "{placed}");
    patch(test.member(1), "configmap/env", r#"{"data": {"a": "mended"}}"#);
    test.hub.apply(&config_map("env", "{a: two}"));
    eventually_eq("the other copy", "two", || value(2));
    wait_drift(&test, &["member1 data.a Changed kubectl-patch"]);
    assert_eq!(value(1).unwrap(), "mended");
    for shown in [navarch(&test, &["status"]), navarch(&test, &["explain", "cm/env"]), ann(&["drift"])] {
        assert!(shown.stdout.contains("held by ann until") && shown.stdout.contains("outage"), "{}", shown.stdout);
    }
    let planned = test.fleet.dir.with_file_name(format!("{}.json", test.name));
    std::fs::write(&planned, config_map("env", "{a: three}")).unwrap();
    let plan = navarch(&test, &["plan", "--live", "-f", planned.to_str().unwrap()]).ok();
    assert!(plan.contains("1 to update, 1 to hold") && plan.contains("held by ann"), "{plan}");

    assert_eq!(hold(&["--end"]).ok(), "configmap/env in member1 is no longer held\n");
    eventually_eq("the copy", "two", || value(1));
    wait_repair(&test, "ConfigMap", "data.a changed by kubectl-patch");

    hold(&["--for", "1h"]).ok();
    patch(test.member(1), "configmap/env", r#"{"data": {"a": "mended"}}"#);
    let shortened = hold(&["--for", "2s"]);
    assert!(shortened.code == Some(0) || shortened.stderr.contains("has ended already"), "{shortened:?}");
    eventually_eq("the copy", "two", || value(1));
    test.hub.wait_event("env", "HoldExpired");
}
