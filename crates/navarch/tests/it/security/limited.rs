//! A hub, or an agent, that is not an administrator of its member.

use serde_json::{Value, json};

use crate::harness::*;
use crate::pull::edge::{Edge, NAME};

const ACCOUNT: &str = "system:serviceaccount:karmada-cluster:karmada-edge";
const DIVIDED: &str =
    "{placement: {replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted,
    weightPreference: {dynamicWeight: AvailableReplicas}}}}";

fn namespace(fleet: &Fleet, name: &str) -> (Api, Api) {
    let hub = fleet.hub().within(name);
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&policy("all", "ConfigMap/settings", "{}"));
    hub.apply(&config_map("settings", "{a: b}"));
    (hub, fleet.member(1).within(name))
}

fn rights(fleet: &Fleet) -> Value {
    let report: Value = serde_json::from_str(&fleet.navarch(&["doctor", "-o", "json"]).stdout).unwrap();
    let findings = report.as_object().unwrap().values().filter_map(Value::as_array).flatten();
    findings.into_iter().find(|it| it["check"] == "rights").unwrap().clone()
}

/// `shop` is granted, and `other` is not.
fn check_confined(fleet: &Fleet, account: &str) {
    let ((shop, in_shop), (other, in_other)) = (namespace(fleet, "shop"), namespace(fleet, "other"));
    shop.wait_binding("settings-configmap", "FullyApplied", "True", "");
    in_shop.patch("configmap", "settings", json!({"data": {"a": "drifted"}}));
    in_shop.wait_for("configmap", "settings", |it| it["data"]["a"] == "b");

    other.apply(&config_map("settings", "{a: refused}"));
    other.wait_binding(
        "settings-configmap",
        "FullyApplied",
        "False",
        "in the namespace \"other\"; give navarch that right",
    );
    shop.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}}");
    shop.apply(&policy("quota", "ResourceQuota", "{}"));
    shop.wait_binding("q-resourcequota", "FullyApplied", "False", "resource \"resourcequotas\"");
    let account = fleet.member(1).acting_as(account);
    assert!(account.within("").list("pods").is_err() && account.within("kube-system").list("secrets").is_err());

    for (api, kind, name) in
        [(&shop, "configmap", "settings"), (&shop, "resourcequota", "q"), (&other, "configmap", "settings")]
    {
        api.delete(kind, name);
    }
    in_shop.wait_gone("configmap", "settings");
    eventually_eq("the Works", [] as [Value; 0], || fleet.hub().within("karmada-es-edge").list("work"));
    assert!(in_other.find("configmap", "settings").unwrap().is_none_or(|it| it["data"]["a"] == "b"));
}

#[test]
fn a_hub_works_within_the_namespaces_that_it_is_given() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members=1"]).ok();
    fleet.navarch(&["unjoin", "member1", "--cluster-context=member1"]).ok();
    let join = |flags: &[&str]| fleet.navarch(&[&["join", NAME, "--cluster-context=member1"], flags].concat());
    join(&["--namespaces=kube-system"]).fails(2, "would lift the limit");
    join(&["--cluster-role=none"]).fails(2, "has no ClusterRole");
    join(&["--cluster-role=view"]).fails(2, "may not create anything");
    join(&[]).ok();
    fleet.member(1).wait_for("clusterrolebinding", "karmada-impersonator", |_| true);
    namespace(&fleet, "other").0.wait_binding("settings-configmap", "FullyApplied", "True", "");

    join(&["--namespaces=shop,spare"]).ok();
    join(&[]).ok();
    check_confined(&fleet, ACCOUNT);
    let (hub, member) = (fleet.hub().within("shop"), fleet.member(1).within("shop"));
    assert_eq!(fleet.hub().within("karmada-cluster").find("secret", "edge-impersonator").unwrap(), None);
    assert_eq!(member.find("clusterrolebinding", "karmada-impersonator").unwrap(), None);
    hub.apply(&deployment("web", 2));
    hub.apply(&policy("web", "Deployment", DIVIDED));
    hub.wait_for("deployment", "web", |it| it["status"]["readyReplicas"] == 2);
    let renewal = ["create", "token", "karmada-edge", "-n", "karmada-cluster", "--as", ACCOUNT];
    fleet.member(1).kubectl(&renewal).ok();
    assert!(rights(&fleet)["message"].as_str().unwrap().contains("has the ClusterRole admin in shop, spare"));

    let binding = "karmada-controller-manager:karmada-edge:delivery";
    member.within("spare").delete("rolebinding", binding);
    eventually_eq("doctor", json!("failed"), || Ok(rights(&fleet)["outcome"].take()));
    join(&["--cluster-role=edit"]).ok();
    assert_eq!(member.find("rolebinding", binding).unwrap(), None);
    let (other, _) = namespace(&fleet, "other");
    other.wait_binding("settings-configmap", "FullyApplied", "True", "");

    join(&["--cluster-role=cluster-admin"]).ok();
    namespace(&fleet, "new").0.wait_binding("settings-configmap", "FullyApplied", "True", "");
    let assign = |cpu: u32| {
        hub.apply(&format!(
            "{{apiVersion: policy.karmada.io/v1alpha1, kind: FederatedResourceQuota, metadata: {{name: q}},
              spec: {{overall: {{cpu: 9}}, staticAssignments: [{{clusterName: edge, hard: {{cpu: {cpu}}}}}]}}}}"
        ))
    };
    assign(1);
    member.wait_for("resourcequota", "q", |_| true);
    join(&["--namespaces=shop"]).ok();
    assign(2);
    eventually_eq("doctor", true, || {
        Ok(fleet.navarch(&["doctor"]).stdout.contains("cannot apply ResourceQuota shop/q"))
    });
    fleet.navarch(&["unjoin", NAME, "--cluster-context=member1"]).ok();
    assert_eq!([member.find("deployment", "web").unwrap(), member.find("rolebinding", binding).unwrap()], [None, None]);
}

#[test]
fn an_agent_works_within_the_namespaces_that_it_is_given() {
    let edge = Edge::up(&[]);
    let (fleet, account) = (&edge.fleet, "system:serviceaccount:karmada-system:karmada-agent-sa");
    edge.register(fleet.port("hub-apiserver"), &["--no-deploy", "--namespaces=shop"]).ok();
    let mut kubeconfig = yaml(&fleet.member(1).kubectl(&["config", "view", "--minify", "--flatten"]).ok());
    kubeconfig["users"][0]["user"]["as"] = account.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let _agent = edge.agent_with(&["--kubeconfig", file.path().to_str().unwrap()]);
    edge.wait_ready();

    check_confined(fleet, account);
    assert_eq!(rights(fleet)["message"], "its agent has the ClusterRole admin in shop");
    fleet.member(1).within("shop").delete("rolebinding", "karmada-agent:delivery");
    eventually_eq("doctor", json!("failed"), || Ok(rights(fleet)["outcome"].take()));

    fleet.navarch(&["unregister", NAME, "--cluster-context=member1"]).ok();
    assert_eq!(fleet.member(1).find("clusterrole", "karmada-agent").unwrap(), None);
}
