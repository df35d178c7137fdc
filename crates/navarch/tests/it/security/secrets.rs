//! A Secret's content goes to the members that it is meant for, and nowhere else.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_runtime::{Discovery, Scope};
use serde_json::{Value, json};

use super::holder_of;
use crate::dashboard::Dashboard;
use crate::harness::*;

/// Each value is a multiple of three letters that begins with this, so in base64 each begins alike too.
const MARKER: &str = "hunter2hunter2x";

/// Has a cluster refuse the namespace's Secrets, with words that quote them.
const BLABBERING: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NAMESPACE}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}]
  validations: [{expression: 'false', messageExpression: \"'too weak: ' + string(object.data.password)\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NAMESPACE}
spec: {policyName: $NAMESPACE, validationActions: [Deny]}";

fn secret(name: &str, suffix: &str) -> Value {
    let data = json!({"password": STANDARD.encode(format!("{MARKER}{suffix}"))});
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data});
    let copy = secret.to_string();
    secret["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": copy, "kapp.k14s.io/original": copy, "note": MARKER});
    secret
}

fn has_marker(text: &str) -> bool {
    text.contains(MARKER) || text.contains(&STANDARD.encode(MARKER))
}

#[track_caller]
fn check_clean(source: &str, text: &str) {
    assert!(!has_marker(text), "{source} shows a Secret's content: {text}");
}

fn replacing(name: &str, path: &str) -> String {
    let overriders = json!({
        "plaintext": [{"path": path, "operator": "replace", "value": STANDARD.encode(format!("{MARKER}one"))}],
        "annotationsOverrider": [{"operator": "add", "value": {"hint": MARKER}}],
    });
    let rules = json!({"overrideRules": [{"targetCluster": {"clusterNames": ["member1"]}, "overriders": overriders}]});
    any_policy("OverridePolicy", name, &format!("Secret/{name}"), &rules.to_string())
}

/// Secrets that are overridden, staged, refused by a member, refused by their override, and in a member's way.
fn plant(test: &Namespace) {
    test.member(2).apply(&secret("taken", "old").to_string());
    test.member(2).apply(&secret("theirs", "old").to_string());
    test.member(3).apply(BLABBERING);
    eventually("member3 to refuse Secrets", || {
        let outcome = test.member(3).try_apply(&secret(&format!("try-{}", fastrand::u32(..)), "").to_string());
        ensure!(outcome.is_err_and(|error| has_marker(&error.to_string())));
        Ok(())
    });
    test.hub.apply(&replacing("login", "/data/password"));
    test.hub.apply(&replacing("broken", "/data/password/deeper"));
    test.hub.apply(
        "{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {name: staged}, spec: {
          resourceSelectors: [{apiVersion: v1, kind: Secret, name: staged}],
          stages: [{name: first, clusters: {clusterNames: [member1]}}, {name: rest}]}}",
    );
    for name in ["login", "broken", "taken", "staged"] {
        test.hub.apply(&secret(name, "hub").to_string());
    }
    test.hub.apply(&deployment_with("web", 1, "{volumes: [{name: login, secret: {secretName: login}}]}"));
    test.hub.apply(&policy("web", "Deployment/web", "{propagateDeps: true, placement: {}}"));
    for name in ["broken", "taken", "staged"] {
        test.hub.apply(&policy(name, &format!("Secret/{name}"), "{}"));
    }
    assert!(test.hub.wait_event("login", "SyncFailed").contains("denied request; the message is withheld"));
    test.hub.wait_binding("broken-secret", "FullyApplied", "False", "OverridePolicy");
    test.hub.wait_binding("taken-secret", "FullyApplied", "False", "already exists");
    test.member(1).wait_for("secret", "staged", |_| true);
    test.hub.apply(&secret("staged", "new").to_string());
}

#[test]
fn a_planted_marker_shows_in_no_output_page_log_or_object_of_a_viewers() {
    let test = shared().namespace("marker");
    plant(&test);
    check_commands(&test);
    check_pages(&test);

    let viewer = holder_of("view", &test);
    let (mut readable, scope) = (Vec::new(), Scope::namespace(&test.name));
    for served in block_on(Discovery::read(&test.hub.client)).unwrap().served.iter().filter(|it| it.resource.namespaced)
    {
        let Ok(objects) = block_on(viewer.client.list::<Value>(&served.resource, &scope)) else { continue };
        check_clean(&served.resource.plural, &json!(objects).to_string());
        readable.extend(objects.first().map(|_| served.resource.kind.to_string()));
    }
    for kind in ["Event", "ResourceBinding", "StagedRollout"] {
        assert!(readable.iter().any(|it| it == kind), "{readable:?}");
    }
    check_clean("the log", &test.fleet.log("navarch"));
    check_clean("the metrics", &http_get(test.fleet.port("navarch-metrics"), "/metrics").unwrap());

    // Equal Secrets have other digests, so a viewer cannot test a guess with one of their own.
    let digest = |binding: &str| {
        let binding = test.hub.get("resourcebinding", binding).unwrap();
        binding["metadata"]["annotations"]["navarch.io/template-digest"].as_str().unwrap().to_owned()
    };
    assert!(digest("taken-secret").starts_with("v2:") && digest("staged-secret").starts_with("v2:"));

    let overridden = test.member(1).get("secret", "login").unwrap().to_string();
    let original = STANDARD.encode(format!("{MARKER}hub"));
    assert!(!overridden.contains(&original) && !overridden.contains("digest-key"), "{overridden}");
    for kind in ["validatingadmissionpolicybinding", "validatingadmissionpolicy"] {
        test.member(3).delete(kind, &test.name);
    }
}

fn check_commands(test: &Namespace) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let edited = secret("login", "new");
    write("edited.json", edited.to_string());
    write("rules.yaml", [replacing("login", "/data/password"), policy("all", "Secret", "{}")].join("\n---\n"));
    write("clusters.yaml", test.hub.kubectl(&["get", "clusters", "-o", "yaml"]).ok());
    write("mistyped.yaml", format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, data: {MARKER}}}"));
    write("unencoded.yaml", format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, data: {{a: {MARKER}!}}}}"));
    write(
        "listed.yaml",
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {{a: [{MARKER}]}}}}"),
    );
    write(
        "unspaced.yaml",
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, stringData: {{a:{MARKER}}}}}"),
    );
    write("unclosed.yaml", format!("apiVersion: v1\nkind: Secret\nstringData:\n  a: \"{MARKER}\n"));
    let navarch = |line: &str| {
        let mut command = test.fleet.navarch_command();
        let line = line.replace("$NAMESPACE", &test.name);
        let outcome = run(command.current_dir(&folder).args(line.split(' ')), "");
        assert!(!outcome.stderr.contains("Usage:"), "{line}: {}", outcome.stderr);
        outcome.stdout + &outcome.stderr
    };
    let revealing = [
        "plan -f edited.json rules.yaml clusters.yaml",
        "plan --live -n $NAMESPACE -f edited.json",
        "explain secret/login -n $NAMESPACE",
        "get secrets -n $NAMESPACE --operation-scope all",
        if test.hub.list("sharedwork").unwrap().is_empty() { "get works -A" } else { "get sharedworks" },
        "manifest secret/login -n $NAMESPACE --cluster member1",
        "promote secret/theirs -C member2 -n $NAMESPACE --dry-run",
        "interpret --operation Retain --desired-file edited.json --observed-file edited.json",
    ];
    let others = [
        "explain secret/broken -n $NAMESPACE",
        "explain secret/taken -n $NAMESPACE",
        "explain secret/staged -n $NAMESPACE",
        "explain deploy/web -n $NAMESPACE",
        "plan --live --without member2 -n $NAMESPACE",
        "promote secret/taken -C member2 -n $NAMESPACE --dry-run",
        "rollout status secret/staged -n $NAMESPACE --watch=false",
        "status -n $NAMESPACE",
        "unjoin member2 --dry-run",
        "doctor",
    ];
    let mistakes = ["mistyped", "unencoded", "listed", "unspaced", "unclosed"].map(|file| {
        [format!("plan -f {file}.yaml rules.yaml clusters.yaml"), format!("plan --live -n $NAMESPACE -f {file}.yaml")]
    });
    for line in revealing.into_iter().chain(others).chain(mistakes.iter().flatten().map(String::as_str)) {
        check_clean(line, &(navarch(line) + &navarch(&format!("{line} -o json"))));
    }
    for line in revealing {
        let shown = navarch(&format!("{line} -o yaml --show-secrets"));
        assert!(has_marker(&shown), "{line}: {shown}");
    }
}

fn check_pages(test: &Namespace) {
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let page_of = |name: &str| format!("workload?kind=Secret&namespace={}&name={name}", test.name);
    let page = dashboard.wait_view(&page_of("login"), |page| page["row"]["cells"]["member3"]["state"] == "Failed");
    let fields = json!([
        {"path": "data.password", "before": "*** (before)", "after": "*** (after)"},
        {"path": "metadata.annotations.hint", "before": null, "after": "***"},
    ]);
    assert_eq!((&page["overrides"][0]["fields"], &page["events"][0]["reason"]), (&fields, &json!("SyncFailed")));
    assert_eq!(page["template"]["annotations"], json!({"note": "***"}));
    assert_eq!(page["placed"]["member1"]["why"], format!("Deployment {}/web needs it", test.name));
    let parent = format!("workload?group=apps&kind=Deployment&namespace={}&name=web", test.name);
    assert_eq!(dashboard.view(&parent).unwrap()["dependencies"][0]["row"]["state"], "Failed");
    let own = ["login", "broken", "taken", "staged"].map(page_of);
    let others = [&parent, "fleet", "workloads", "what-if?cluster=member3", "services", "pulse"];
    for path in own.iter().map(String::as_str).chain(others) {
        check_clean(path, &dashboard.view(path).unwrap().to_string());
    }
}

#[test]
fn helms_record_of_a_release_goes_out_only_by_name() {
    let (test, record) = (shared().namespace("helm-record"), "sh.helm.release.v1.shop.v1");
    for name in [record, "login"] {
        test.hub.apply(&secret(name, "").to_string());
    }
    test.hub.apply(&policy("all", "Secret", &only("member1")));
    test.wait_placed("secret", "login", "member1");
    let told = test.fleet.navarch(&["explain", "secret", record, "-n", &test.name]).stdout;
    assert!(told.contains("selected only by its name"), "{told}");
    assert_eq!(test.copies("secret", record).unwrap(), "");

    test.hub.apply(&policy("named", &format!("Secret/{record}"), &only("member2")));
    test.wait_placed("secret", record, "member2");
}

#[test]
fn a_pull_secret_that_leaves_an_account_leaves_its_copies_and_the_members_own_stays() {
    let test = shared().namespace("pull-secret");
    let names = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name})));
    let set =
        |api: &Api, secrets: &[&str]| api.patch("serviceaccount", "app", json!({"imagePullSecrets": names(secrets)}));
    let wait = |secrets: &[&str]| {
        test.member(1).wait_for("serviceaccount", "app", |it| it["imagePullSecrets"] == names(secrets))
    };
    test.hub.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}, imagePullSecrets: [{name: old}]}");
    test.hub.apply(&policy("app", "ServiceAccount/app", &only("member1")));
    wait(&["old"]);
    set(test.member(1), &["old", "local"]);
    set(&test.hub, &["new"]);
    wait(&["new", "local"]);
}
