//! With `view` or `edit` in a namespace and the team role, the commands work, and show nothing of other teams.

use std::fs;

use anyhow::ensure;
use serde_json::Value;

use crate::dashboard::Dashboard;
use crate::harness::*;
use crate::tour::follow;

const GUIDE: &str = include_str!("../../../../../docs/guides/teams.md");
const INCIDENT: &str = include_str!("../../../../../docs/guides/incident.md");

const EDITOR: &str = "--as ann --as-group shop --as-group everyone";
const VIEWER: &str = "--as vic --as-group auditors";
/// A Secret's value and its overrides', in base64, and the other team's name and cluster.
const NOT_TO_BE_SEEN: [&str; 5] = ["c3RvcmVk", "dGVhbXM=", "cGxhdGZvcm0=", "rival", "member1"];

const PLATFORM: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: rival}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: loose, namespace: rival}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs, namespace: rival}, spec: {selector: {matchLabels: {a: b}},
 template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: 'rival:broken'}]}}}}
---
{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: rival}, spec: {placement: {},
 resourceSelectors: [{apiVersion: v1, kind: ConfigMap, namespace: rival, name: loose}, {apiVersion: apps/v1, kind: Deployment, namespace: rival}]}}
---
{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterOverridePolicy, metadata: {name: platform}, spec: {
 resourceSelectors: [{apiVersion: v1, kind: Secret, name: login}],
 overrideRules: [{overriders: {plaintext: [{path: /data/ca, operator: add, value: cGxhdGZvcm0=}]}}]}}
---
{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterOverridePolicy, metadata: {name: mirror}, spec: {
 resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}],
 overrideRules: [{overriders: {imageOverrider: [{component: Registry, operator: replace, value: mirror.invalid}]}}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: loose, namespace: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: rival-free, namespace: shop}}
---
{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {name: login, namespace: shop}, spec: {placement: {},
 resourceSelectors: [{apiVersion: v1, kind: Secret, name: login}]}}";

const SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, data: {password: c3RvcmVk}}";
const OVERRIDE: &str =
    "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: login, namespace: shop},
  spec: {resourceSelectors: [{apiVersion: v1, kind: Secret, name: login}],
    overrideRules: [{overriders: {plaintext: [{path: /data/password, operator: replace, value: dGVhbXM=}]}}]}}";

/// Makes the group `auditors` viewers of `shop`, on the hub and in the members.
fn admit_viewers(hub: &Api) {
    let subjects = ["shop", "auditors"].map(|name| yaml(&format!("{{kind: Group, name: {name}}}")));
    hub.patch("rolebinding", "shop-view", serde_json::json!({"subjects": subjects}));
    hub.patch("clusterrolebinding", "shop-team", serde_json::json!({"subjects": subjects}));
}

fn ask(fleet: &Fleet, who: &str, line: &str, input: &str) -> Outcome {
    let outcome = run(fleet.navarch_command().args(line.split(' ').chain(who.split(' '))), input);
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    for text in NOT_TO_BE_SEEN.iter().filter(|text| !line.contains(*text)) {
        assert!(!said.contains(text), "`{line} {who}` shows {text}:\n{said}");
    }
    outcome
}

/// Waits until the command succeeds, warns of nothing, and prints `expected`.
#[track_caller]
fn check(fleet: &Fleet, who: &str, line: &str, input: &str, expected: &str) {
    eventually(line, || {
        let outcome = ask(fleet, who, line, input);
        ensure!(outcome.stderr.is_empty(), "{}", outcome.stderr);
        let printed = outcome.result()?;
        ensure!(printed.contains(expected), "{printed}");
        Ok(())
    });
}

/// One test, since binding the team role changes every member of the fleet.
#[test]
fn a_team_is_onboarded_and_sees_all_of_its_own_and_nothing_else() {
    let fleet = &Fleet::unstarted();
    fleet.up(&[]).ok();
    follow(fleet, GUIDE);
    let hub = fleet.hub().within("shop");
    for objects in [PLATFORM, SECRET, OVERRIDE] {
        hub.apply(objects);
    }
    ask(fleet, VIEWER, "explain deploy/cart -n shop", "").fails(1, "navarch-team");
    admit_viewers(&hub);

    let cart = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/team/cart.yaml")).unwrap();
    for who in [EDITOR, VIEWER] {
        check(fleet, who, "status -n shop --exit-code", "", "deployment/cart");
        check(fleet, who, "status -n shop -o json", "", "member3");
        check(fleet, who, "explain deploy/cart -n shop", "", "ClusterOverridePolicy mirror");
        check(fleet, who, "explain deploy/cart -n shop -o json", "", "mirror.invalid/nginx");
        check(fleet, who, "explain secret/login -n shop -o json", "", "data.password");
        check(fleet, who, "explain configmap/loose -n shop -o json", "", "Unclaimed");
        check(fleet, who, "plan --live -n shop -f - --exit-code", &cart, "No changes");
        check(fleet, who, "plan --live -n shop -f -", &cart.replace("1.29", "1.30"), "-> mirror.invalid/nginx:1.30");
        check(fleet, who, "get pods -n shop", "", "member3");
        check(fleet, who, "logs deploy/cart -n shop", "", "member2");
        check(fleet, who, "events -n shop", "", "member2");
        check(fleet, who, "drift -n shop", "", "");
        for line in ["status -n rival", "explain deploy/theirs -n rival", "explain namespace/rival"] {
            ask(fleet, who, line, "").fails(1, "you may not");
        }
        ask(fleet, who, "explain deploy/theirs -n shop", "").fails(1, "is not on the hub");
        ask(fleet, who, "explain secret/login -n shop --show-secrets", "").fails(1, "Secrets masked");
        ask(fleet, who, "plan --live -n shop -f -", &cart.replace("replicas: 1", "replicas: -1"))
            .fails(2, "would refuse");
        check_dashboard(fleet, who);
    }
    check_viewer_cannot_test_a_guess(fleet);
    check(fleet, VIEWER, "plan --live -n shop -f - --prune", &cart, "login");
    hub.apply(&deployment("orphan", 1));
    let unwell = ask(fleet, VIEWER, "status -n shop --exit-code", "");
    assert!(unwell.stdout.contains("Deployment shop/orphan  no policy has claimed it"), "{}", unwell.stdout);
    unwell.fails(1, "runs nowhere");
    Dashboard::start(fleet, &["-n", "shop"]).wait_view("fleet", |view| view["others"]["items"][0]["name"] == "orphan");
    hub.delete("deployment", "orphan");
    check(fleet, EDITOR, "plan --live -f -", &SECRET.replace("{password", "{new: bmV3, password"), "data.new");
    follow(fleet, INCIDENT);

    fleet.kill("navarch");
    for line in ["get pods -n shop", "status -n shop", "explain deploy/cart -n shop"] {
        ask(fleet, EDITOR, line, "").fails(1, "navarch serve");
    }
}

fn check_viewer_cannot_test_a_guess(fleet: &Fleet) {
    for (right, value) in [(SECRET, "c3RvcmVk"), (OVERRIDE, "dGVhbXM=")] {
        let plan = |file: &str| ask(fleet, VIEWER, "plan --live -f - -o json", file);
        let (right, wrong) = (plan(right), plan(&right.replace(value, "d3Jvbmc=")));
        assert!(right.stderr.contains("you may not get the kind Secret"), "{}", right.stderr);
        assert_eq!((right.stdout, right.stderr), (wrong.stdout, wrong.stderr));
    }
    // Nor does a policy list the names of Secrets.
    let everything = policy("all", "Secret", "{}");
    let listing = ask(fleet, VIEWER, "plan --live -n shop -f - --prune -o json", &everything);
    assert!(listing.stderr.contains("you may not read the kind Secret"), "{}", listing.stderr);
}

fn check_dashboard(fleet: &Fleet, who: &str) {
    let dashboard = Dashboard::start(fleet, &Vec::from_iter(["-n", "shop"].into_iter().chain(who.split(' '))));
    let page = |kind: &str| format!("workload?{kind}&namespace=shop");
    for (path, expected) in [
        ("fleet", "member3"),
        ("workloads", "cart"),
        ("releases", ""),
        (&page("group=apps&kind=Deployment&name=cart"), "mirror.invalid"),
        (&page("kind=Secret&name=login"), "data.password"),
    ] {
        let view: Value = dashboard.wait_view(path, |view| view.to_string().contains(expected));
        assert_eq!(view["notices"], serde_json::json!([]), "{path} {who}");
        let text = view.to_string();
        assert!(!NOT_TO_BE_SEEN.iter().any(|it| text.contains(it)), "{path} {who}: {text}");
    }
}
