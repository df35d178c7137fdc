//! `navarch join`, `navarch unjoin`, and the hub's own objects.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_hub::hub::{self, Endpoint, HubOptions};
use navarch_membership::account_token::AccountToken;
use navarch_membership::{JoinOptions, Joined, Member};
use navarch_runtime::{Client, load_config};
use serde_json::{Value, json};

use crate::harness::{Fleet, block_on, condition, config_map, eventually, navarch, policy, shared};

#[test]
fn a_cluster_leaves_and_joins_again_through_an_exec_plugin() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "1", "--no-nodes"]).ok();
    let test = fleet.namespace("joined");
    let (hub, member) = (fleet.hub().within("karmada-cluster"), fleet.member(1).within("karmada-cluster"));
    let kubeconfig = exec_kubeconfig(&fleet);
    let run = |args: &[&str]| fleet.navarch(&[args, &["--cluster-kubeconfig", kubeconfig.to_str().unwrap()]].concat());

    let spared = fleet.namespace("spared");
    for (name, terms) in [("kept", "{preserveResourcesOnDeletion: true}"), ("taken", "{}")] {
        spared.hub.apply(&config_map(name, "{}"));
        spared.hub.apply(&policy(name, &format!("ConfigMap/{name}"), terms));
        spared.wait_placed("configmap", name, "member1");
    }
    member.apply("{apiVersion: v1, kind: Secret, metadata: {name: foreign}}");

    let foretold = run(&["unjoin", "member1", "--dry-run", "-o", "json"]).json();
    for (name, action) in [("kept", "Release"), ("taken", "Delete")] {
        let object = format!("ConfigMap {}/{name}", spared.name);
        let copy = foretold["copies"].as_array().unwrap().iter().find(|copy| copy["object"] == object);
        assert_eq!(copy.unwrap()["action"], action, "{foretold}");
    }
    assert_eq!(run(&["unjoin", "member1"]).ok(), "cluster/member1 unjoined\n");
    assert_eq!(member.find("clusterrolebinding", "karmada-controller-manager:karmada-member1").unwrap(), None);
    for (api, kind, name) in [
        (&member, "namespace", test.name.as_str()),
        (spared.member(1), "namespace", spared.name.as_str()),
        (spared.member(1), "configmap", "kept"),
        (&member, "namespace", "karmada-cluster"),
    ] {
        assert_eq!(api.get(kind, name).unwrap()["metadata"]["deletionTimestamp"], Value::Null, "{kind} {name}");
    }
    assert_eq!(spared.member(1).find("configmap", "taken").unwrap(), None);
    hub.wait_gone("secret", "member1");
    member.delete("secret", "foreign");
    assert_eq!(run(&["unjoin", "member1"]).ok(), "cluster/member1 is not a member\n");
    member.wait_gone("namespace", "karmada-cluster");

    hub.apply("{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: taken}, spec: {syncMode: Push, id: other}}");
    run(&["join", "taken"]).fails(1, "another cluster already has the name taken");
    fleet.navarch(&["unjoin", "taken"]).ok();

    run(&["join", "eu", "--dry-run"]).ok();
    assert_eq!(hub.list("cluster").unwrap(), [] as [Value; 0]);
    assert_eq!(run(&["join", "eu", "--cluster-region", "north", "--cluster-zones", "a,b"]).ok(), "cluster/eu joined\n");
    let cluster = hub.wait_for("cluster", "eu", |cluster| condition(cluster, "Ready")["status"] == "True");
    assert_eq!(cluster["spec"]["id"], member.get("namespace", "kube-system").unwrap()["metadata"]["uid"]);
    assert_eq!((&cluster["spec"]["region"], &cluster["spec"]["zones"]), (&json!("north"), &json!(["a", "b"])));
    let secret = hub.get("secret", "eu").unwrap();
    assert_eq!(secret["data"].as_object().unwrap().keys().collect::<Vec<_>>(), ["caBundle", "token"]);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], cluster["metadata"]["uid"]);

    assert!(AccountToken::stored(&secret).is_some(), "the token must expire");

    // A token without expiry, as karmadactl leaves one, is revoked.
    member.apply(
        "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
          metadata: {name: karmada-eu, annotations: {kubernetes.io/service-account.name: karmada-eu}}}",
    );
    hub.delete("secret", "eu-impersonator");
    assert!(run(&["join", "eu"]).ok().contains("had already joined"));
    hub.get("secret", "eu-impersonator").unwrap();
    assert_eq!(hub.get("secret", "eu").unwrap()["data"], secret["data"]);
    assert_eq!(member.find("secret", "karmada-eu").unwrap(), None);

    // With navarch down, nothing removes the finalizers.
    member.wait_for("namespace", &test.name, |_| true);
    fleet.kill("navarch");
    run(&["unjoin", "eu", "--wait", "0s"]).fails(1, "add --force");
    assert!(run(&["unjoin", "eu", "--wait", "0s", "--force"]).ok().contains("by force"));
    assert_eq!(
        block_on(hub.client.read::<Value>("/apis/cluster.karmada.io/direct/clusters")).unwrap()["items"],
        json!([])
    );
}

/// A kubeconfig for member1 whose credentials come from a program, as on EKS and GKE.
fn exec_kubeconfig(fleet: &Fleet) -> PathBuf {
    let mut config = fleet.member(1).kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json();
    let user = config["users"][0]["user"].take();
    let pem = |field: &str| String::from_utf8(STANDARD.decode(user[field].as_str().unwrap()).unwrap()).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let status =
        json!({"clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data")});
    let (credential, kubeconfig) =
        (fleet.dir.with_file_name("credential"), fleet.dir.with_file_name("exec-kubeconfig"));
    fs::write(&credential, json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string())
        .unwrap();
    config["users"][0]["user"] =
        json!({"exec": {"apiVersion": version, "command": "cat", "args": [credential], "interactiveMode": "Never"}});
    fs::write(&kubeconfig, config.to_string()).unwrap();
    kubeconfig
}

#[test]
fn a_name_or_a_cluster_is_never_registered_twice() {
    let fleet = shared();
    for (command, name, context, code, message) in [
        ("join", "again", "member1", 1, "already joined as member1"),
        ("join", "member2", "member1", 1, "already joined as member1"),
        ("join", "itself", "hub", 1, "is the hub itself"),
        ("join", "Upper", "member1", 2, "cannot name a cluster"),
        ("join", "impersonator", "member1", 2, "choose another name"),
        ("join", "lost", "nowhere", 2, "its contexts are"),
        ("unjoin", "member2", "member1", 1, "is not member2"),
        ("unjoin", "gone", "hub", 1, "is the hub itself"),
    ] {
        fleet.navarch(&[command, name, "--cluster-context", context]).fails(code, message);
    }
    fleet.navarch(&["join", "a", "--cluster-context", "member1", "--context", "member2"]).fails(1, "not a navarch hub");
    navarch(&["join", "a"]).fails(2, "--cluster-kubeconfig");
}

#[test]
fn installing_and_joining_again_need_no_right_to_write() {
    let test = shared().namespace("read-only");
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE},
          rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE},
          subjects: [{kind: User, name: $NAMESPACE}]}",
    );
    let kubeconfig = test.fleet.kubeconfig();
    let mut config = block_on(load_config(Some(&kubeconfig), Some("hub"))).unwrap();
    config.auth_info.impersonate = Some(test.name.clone());
    let reader = block_on(async { Client::from_config(config).unwrap() });
    let api_service = test.hub.get("apiservice", "v1alpha1.cluster.karmada.io").unwrap();
    let mut options = HubOptions {
        user: navarch_api::keys::HUB_USER.into(),
        ca_bundle: STANDARD.decode(api_service["spec"]["caBundle"].as_str().unwrap()).unwrap(),
        endpoint: Endpoint::Loopback { port: test.fleet.port("navarch") },
        url: format!("https://127.0.0.1:{}", test.fleet.port("hub-apiserver")),
    };

    eventually("an install without writes", || block_on(hub::install(&reader, &options)));
    let member = block_on(Member::from_kubeconfig(Some(&kubeconfig), Some("member1"))).unwrap();
    assert_eq!(
        block_on(navarch_membership::join(&reader, &member, &JoinOptions::new("member1"))).unwrap(),
        Joined::Already
    );

    options.ca_bundle.push(b'\n');
    let refusal = format!("{:#}", block_on(hub::install(&reader, &options)).unwrap_err());
    assert!(refusal.contains("forbidden"), "a change must be written: {refusal}");
    test.hub.delete("clusterrolebinding", &test.name);
    test.hub.delete("clusterrole", &test.name);
}
