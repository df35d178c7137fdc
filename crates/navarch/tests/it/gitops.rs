//! What Argo CD, Flux and readers of ClusterProfiles see.

use anyhow::ensure;
use mlua::{Lua, LuaOptions, StdLib};
use serde_json::{Value, json};

use crate::harness::*;

const PAGE: &str = include_str!("../../../../docs/reference/gitops.md");
const BINDING: &str = "work.karmada.io_ResourceBinding";
const ROLLOUT: &str = "navarch.io_StagedRollout";

/// What the page's script for a kind says of an object, as `STATUS: MESSAGE`.
fn health(kind: &str, object: &Value) -> String {
    fn convert(lua: &Lua, value: &Value) -> mlua::Value {
        match value {
            Value::Null => mlua::Value::Nil,
            Value::Bool(it) => mlua::Value::Boolean(*it),
            Value::Number(it) => mlua::Value::Number(it.as_f64().unwrap()),
            Value::String(it) => mlua::Value::String(lua.create_string(it).unwrap()),
            Value::Array(items) => {
                mlua::Value::Table(lua.create_sequence_from(items.iter().map(|it| convert(lua, it))).unwrap())
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, it)| (key.as_str(), convert(lua, it)));
                mlua::Value::Table(lua.create_table_from(fields).unwrap())
            }
        }
    }
    let config = yaml(PAGE.split("```yaml").nth(1).unwrap().split("```").next().unwrap());
    let script = config["data"][format!("resource.customizations.health.{kind}")].as_str().unwrap();
    let lua = Lua::new_with(StdLib::TABLE, LuaOptions::default()).unwrap();
    lua.globals().set("obj", convert(&lua, object)).unwrap();
    let answer: mlua::Table = lua.load(script).eval().unwrap();
    format!("{}: {}", answer.get::<String>("status").unwrap(), answer.get::<String>("message").unwrap())
}

#[track_caller]
fn wait_health(hub: &Api, kind: &str, name: &str, expected: &str) {
    eventually(&format!("{name} to be {expected}"), || {
        let found = health(kind, &hub.get(kind.split_once('_').unwrap().1, name)?);
        ensure!(found.starts_with(expected), "{found}");
        Ok(())
    });
}

#[test]
fn an_object_without_a_status_is_progressing() {
    for kind in [BINDING, "work.karmada.io_ClusterResourceBinding", ROLLOUT] {
        assert!(health(kind, &json!({"metadata": {"generation": 1}, "spec": {}})).starts_with("Progressing"));
    }
}

#[test]
fn argo_cds_checks_follow_a_binding() {
    let test = shared().namespace("argo");
    test.member(2).apply(&config_map("settings", "{owner: them}"));
    test.hub.apply(&config_map("settings", "{a: b}"));
    let place = |terms: &str, expected: &str| {
        test.hub.apply(&policy("all", "ConfigMap", terms));
        wait_health(&test.hub, BINDING, "settings-configmap", expected);
    };

    place(&only("nowhere"), "Degraded");
    place(&only("member1"), "Healthy");
    place(&only("member1, member2"), "Degraded: member2: cannot apply");
    place("{suspension: {dispatching: true}, placement: {clusterAffinity: {clusterNames: [member3]}}}", "Suspended");
}

#[test]
fn argo_cds_checks_follow_a_rollout() {
    let test = shared().namespace("argo-rollout");
    test.hub.apply(
        "{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {name: all}, spec: {
          stageFirstDelivery: true, resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: settings}],
          stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest, approval: true}]}}",
    );
    test.hub.apply(&policy("all", "ConfigMap/settings", &only("member1, member2")));
    let rollout = |action| test.fleet.navarch(&["rollout", action, "configmap/settings", "-n", &test.name]).ok();

    test.hub.apply(&config_map("settings", "{a: '1'}"));
    wait_health(&test.hub, ROLLOUT, "settings-configmap", "Suspended");
    rollout("approve");
    wait_health(&test.hub, ROLLOUT, "settings-configmap", "Healthy");
    test.hub.apply(&config_map("settings", "{a: '2'}"));
    wait_health(&test.hub, ROLLOUT, "settings-configmap", "Suspended");
    rollout("abort");
    wait_health(&test.hub, ROLLOUT, "settings-configmap", "Degraded");
}

#[test]
fn tracking_marks_stay_on_the_hub() {
    let test = shared().namespace("tracking");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));

    test.hub.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings,
          labels: {kustomize.toolkit.fluxcd.io/name: apps, app.kubernetes.io/instance: shop},
          annotations: {argocd.argoproj.io/tracking-id: 'shop:/ConfigMap:shop/settings'}}}",
    );

    let metadata = &test.member(1).wait_for("configmap", "settings", |_| true)["metadata"];
    assert_eq!(metadata["labels"]["app.kubernetes.io/instance"], "shop");
    assert!(!["fluxcd", "argocd"].iter().any(|tool| metadata.to_string().contains(tool)), "{metadata}");
}

#[test]
fn each_cluster_is_published_once_the_hub_has_the_profile_crd() {
    let fleet = bare();
    let hub = fleet.hub().within("karmada-cluster");
    let crd = "clusterprofiles.multicluster.x-k8s.io";
    hub.apply(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {crd}}}, spec: {{
          group: multicluster.x-k8s.io, scope: Namespaced, names: {{kind: ClusterProfile, plural: clusterprofiles}},
          versions: [{{name: v1alpha1, served: true, storage: true, subresources: {{status: {{}}}},
            schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    ));

    let cluster = hub.get("cluster", "member2").unwrap();
    let profile =
        hub.wait_for("clusterprofile", "member2", |it| condition(it, "ControlPlaneHealthy")["status"] == "True");
    assert_eq!(profile["spec"], json!({"displayName": "member2", "clusterManager": {"name": "navarch"}}));
    assert_eq!(profile["metadata"]["labels"]["x-k8s.io/cluster-manager"], "navarch");
    assert_eq!(profile["metadata"]["ownerReferences"][0]["uid"], cluster["metadata"]["uid"]);
    assert_eq!(profile["status"]["version"]["kubernetes"], cluster["status"]["kubernetesVersion"]);
    assert_eq!(profile["status"]["properties"][0]["value"], cluster["spec"]["id"]);
    for label in [json!("gold"), Value::Null] {
        hub.patch("cluster", "member2", json!({"metadata": {"labels": {"profiled": label}}}));
        hub.wait_for("clusterprofile", "member2", |it| it["metadata"]["labels"]["profiled"] == label);
    }
    hub.delete("crd", crd);
}
