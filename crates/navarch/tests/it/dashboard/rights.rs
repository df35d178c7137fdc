//! A user with few rights sees what those allow, and is told what is missing.

use serde_json::json;
use tempfile::NamedTempFile;

use super::*;
use crate::harness::{Namespace, deployment, policy, shared, yaml};

/// A kubeconfig for the user who has the namespace's name, and whose context is in that namespace.
fn kubeconfig(test: &Namespace) -> NamedTempFile {
    let mut config = yaml(&std::fs::read_to_string(test.fleet.kubeconfig()).unwrap());
    for (list, entry, field) in [("users", "user", "as"), ("contexts", "context", "namespace")] {
        config[list].as_array_mut().unwrap().iter_mut().for_each(|it| it[entry][field] = test.name.as_str().into());
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), config.to_string()).unwrap();
    file
}

/// `scope` is `Cluster` or empty. Returns once the right to list `witness` is in force.
fn grant(test: &Namespace, scope: &str, rule: &str, witness: &str) {
    test.hub.apply(&format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: {scope}Role, metadata: {{name: $NAMESPACE}}, rules: [{rule}]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {scope}RoleBinding
metadata: {{name: $NAMESPACE}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {scope}Role, name: $NAMESPACE}}
subjects: [{{kind: User, name: $NAMESPACE}}]"
    ));
    let user = crate::harness::Api::connect(kubeconfig(test).path().into(), "hub", None).within(&test.name);
    eventually("the right", || user.list(witness));
}

#[track_caller]
fn check_says(view: &Value, words: &str) {
    assert!(view["notices"].to_string().contains(words), "{view:#}");
}

#[test]
fn each_right_adds_to_the_page_and_the_rest_is_named() {
    let test = shared().namespace("dash-rights");
    test.hub.apply(&deployment("web", 3));
    test.hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: login}}");
    test.hub.apply(&policy("web", "Deployment/web", DIVIDED));
    test.hub.apply(&policy("login", "Secret/login", "{placement: {}}"));
    let file = kubeconfig(&test);
    let start = || Dashboard::start(test.fleet, &["--kubeconfig", file.path().to_str().unwrap()]);
    let web = format!("workload?group=apps&kind=Deployment&namespace={}&name=web", test.name);

    let dashboard = start();
    let (fleet, grid) = (dashboard.view("fleet").unwrap(), dashboard.view("workloads").unwrap());
    assert_eq!((&fleet["clusters"], &grid["empty"], &grid["rows"]["total"]), (&Value::Null, &json!(false), &json!(0)));
    check_says(&fleet, "You may not list clusters");
    check_says(&grid, "You may not list resourcebindings");
    assert!(dashboard.view(&web).unwrap_err().to_string().contains("you may not list resourcebindings"));
    assert_eq!(dashboard.view("services").unwrap()["enabled"], false);

    // One namespace, with no right to watch.
    let groups = "[apps, policy.karmada.io, work.karmada.io]";
    grant(&test, "", &format!("{{apiGroups: {groups}, resources: ['*'], verbs: [get, list]}}"), "resourcebindings");
    let dashboard = start();
    let page = dashboard.wait_view(&web, |page| page["row"]["state"] == "Healthy");
    assert_eq!((&page["row"]["cells"]["member2"]["ready"], &page["placed"]), (&json!(1), &json!({})));
    check_says(&page, "You may not list clusters");
    check_says(&page, "You may not list events");
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 6}}));
    let grid = dashboard.wait_view("workloads?search=web", |grid| grid["rows"]["items"][0]["desired"] == 6);
    check_says(&grid, &format!("Only the namespace {}", test.name));
    assert_eq!(grid["namespaces"], json!([test.name]));
    let elsewhere = dashboard.view("workload?kind=ConfigMap&namespace=default&name=a").unwrap_err().to_string();
    assert!(elsewhere.starts_with("403") && elsewhere.contains("is outside it"), "{elsewhere}");

    grant(
        &test,
        "Cluster",
        "{apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [list, watch]}",
        "clusters",
    );
    let dashboard = start();
    let page = dashboard.wait_view(&web, |page| page["placed"]["member1"]["why"] == "weight 1 of 3");
    check_says(&page, "clusteroverridepolicies");
    let page = dashboard.view(&format!("workload?kind=Secret&namespace={}&name=login", test.name)).unwrap();
    assert_eq!(page["row"]["cells"].as_object().unwrap().len(), 3);
    check_says(&page, "You may not get this Secret");
    let loss = dashboard.view("what-if?cluster=member1").unwrap();
    assert_eq!(
        (&loss["answer"]["automatic"], &loss["answer"]["counts"]),
        (&Value::Null, &json!({"Shrinks": 1, "Moves": 1}))
    );
    check_says(&loss, "other namespaces would move too");
}
