//! A Pull member as Karmada's agent leaves it: the renewal of that agent's certificate, and its replacement.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_membership::pull::request;
use navarch_runtime::{Client, load_config};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use super::edge::{Edge, NAME, WORKS};
use crate::harness::{Namespace, block_on, config_map, deployment, eventually, eventually_eq, policy};

const USER: &str = "system:karmada:agent:edge";
const AGENTS: &str = "system:karmada:agents";

#[test]
fn karmadas_agent_is_renewed_and_then_replaced_without_a_write_to_its_member() {
    let edge = Edge::up(&[]);
    let fleet = &edge.fleet;
    edge.register(fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let agent = edge.agent();
    edge.wait_ready();
    let test = fleet.namespace("swapped");
    test.hub.apply(&policy("all", "ConfigMap/settings", "{}"));
    test.hub.apply(&config_map("settings", "{value: old}"));
    test.hub.wait_binding("settings-configmap", "FullyApplied", "True", "");
    drop(agent);
    leave_as_karmada_would(&test);
    let copy = || test.member(1).get("configmap", "settings").unwrap();
    let (before, cluster) = (copy(), test.hub.get("cluster", NAME).unwrap());

    let mut config = block_on(load_config(Some(&fleet.kubeconfig()), Some("hub"))).unwrap();
    config.auth_info.impersonate = Some(USER.into());
    config.auth_info.impersonate_groups = Some(vec![AGENTS.into()]);
    let karmadas = block_on(async { Client::from_config(config) }).unwrap();
    let renew = || block_on(request::submit(&karmadas, &renewal(), std::time::Duration::from_secs(60)));
    assert!(eventually("a renewal", renew).starts_with("-----BEGIN CERTIFICATE-----"));

    edge.register(fleet.port("hub-apiserver"), &["--no-deploy", "--replace-agent"]).fails(1, "--replace-agent edge");
    fleet.navarch(&["token", "create", "--replace-agent=egde"]).fails(2, "no Pull cluster egde");
    let command = fleet.navarch(&["token", "create", "--replace-agent", NAME, "--print-register-command"]).ok();
    let command = Vec::from_iter(command.split_whitespace().skip(1).chain(["--context=member1", "--no-deploy"]));
    fleet.navarch(&command).ok();
    assert_eq!(test.member(1).within("karmada-system").find("deployment", "karmada-agent").unwrap(), None);
    let works = format!("/apis/work.karmada.io/v1alpha1/namespaces/{WORKS}/works");
    let refusal = || Ok(block_on(karmadas.read::<Value>(&works)).err().and_then(|error| error.code()));
    eventually_eq("the old agent's loss of its rights", Some(403), refusal);

    // The copy's Work has been looked over once it reports the copy again.
    let _agent = edge.agent();
    eventually_eq(
        "the Work's report",
        "Healthy",
        || Ok(work(&test)["status"]["manifestStatuses"][0]["health"].clone()),
    );
    assert_eq!((copy(), &edge.wait_ready()["metadata"]["uid"]), (before, &cluster["metadata"]["uid"]));
    test.hub.apply(&config_map("settings", "{other: new}"));
    test.member(1).wait_for("configmap", "settings", |copy| copy["data"] == json!({"other": "new"}));
}

fn work(test: &Namespace) -> Value {
    let mut works = test.hub.within(WORKS).list("work").unwrap().into_iter();
    works.find(|work| work["spec"]["workload"]["manifests"][0]["kind"] == "ConfigMap").unwrap()
}

fn leave_as_karmada_would(test: &Namespace) {
    let (hub, member) = (&test.hub, test.member(1));
    hub.patch("cluster", NAME, json!({"metadata": {"annotations": {"navarch.io/registration": null}}}));
    let subjects = json!({"subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": USER}]});
    hub.patch("clusterrolebinding", "system:karmada:edge:agent", subjects.clone());
    hub.within(WORKS).patch("rolebinding", "system:karmada:edge:agent-work", subjects);
    let lease = json!({"spec": {"holderIdentity": NAME, "leaseDurationSeconds": 3600}});
    hub.within("karmada-cluster").patch("lease", NAME, lease);

    let applied = json!({"type": "Applied", "status": "True", "reason": "AppliedSuccessful", "message": "done",
        "lastTransitionTime": "2025-01-01T00:00:00Z"});
    let status = json!({"conditions": [applied], "manifestStatuses": null});
    hub.within(WORKS).patch_status("work", work(test)["metadata"]["name"].as_str().unwrap(), status);

    let mut manager = member.get("configmap", "settings").unwrap()["metadata"]["managedFields"][0].take();
    (manager["manager"], manager["operation"]) = ("karmada-agent".into(), "Update".into());
    member.patch("configmap", "settings", json!({"metadata": {"managedFields": [manager]}}));
    member.within("karmada-system").apply(&deployment("karmada-agent", 1));
}

/// The request of Karmada's agent, which has one organization.
fn renewal() -> Value {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, AGENTS);
    params.distinguished_name.push(DnType::CommonName, USER);
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    json!({"metadata": {"generateName": "edge-"}, "spec": {
        "request": STANDARD.encode(pem),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["digital signature", "key encipherment", "client auth"],
    }})
}
