//! Nothing that a namespace's editor can write reaches into or out of that namespace.

use serde_json::{Value, json};

use crate::harness::*;

fn binding(name: &str, resource: Value, metadata: Value) -> String {
    let spec = json!({"resource": resource, "clusters": [{"name": "member1"}]});
    let mut binding = json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": metadata, "spec": spec});
    binding["metadata"]["name"] = name.into();
    binding.to_string()
}

fn reference(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name})
}

/// Delivers something through a hand-written binding. Whatever was written before it has been looked at by then.
fn settle(test: &Namespace) {
    test.hub.apply(&config_map("own", "{}"));
    test.hub.apply(&binding("by-hand", reference(&test.name, "own"), json!({})));
    test.hub.wait_binding("by-hand", "FullyApplied", "True", "");
    test.wait_placed("configmap", "own", "member1");
}

#[test]
fn a_policy_or_binding_cannot_deliver_from_another_namespace() {
    let (test, other) = (shared().namespace("editor"), shared().namespace("other"));
    other.hub.apply(&config_map("private", "{}"));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "karmada-edit"});
    let refusal = |object: &str| test.hub.try_apply(object).unwrap_err().to_string();

    let selectors = json!({"resourceSelectors": [reference(&other.name, "private")]}).to_string();
    assert!(refusal(&policy("reach", "ConfigMap", &selectors)).contains("spec.resourceSelectors[0].namespace"));
    for resource in [reference(&other.name, "private"), role] {
        assert!(refusal(&binding("reach", resource, json!({}))).contains("spec.resource.namespace"));
    }
    // The controllers' own user skips admission, which stands for a binding that was stored without it.
    let mut unchecked = test.hub.kubectl_command();
    let reach = binding("reach", reference(&other.name, "private"), json!({}));
    run(unchecked.args(["--as=system:navarch", "create", "--validate=false", "-f-"]), &reach).ok();
    test.hub.apply(&policy("roles", "ClusterRole/karmada-edit", "{}"));
    settle(&test);

    assert_eq!(other.copies("configmap", "private").unwrap(), "");
    assert_eq!(test.copies("clusterrole", "karmada-edit").unwrap(), "");
}

#[test]
fn forged_ids_and_claims_give_no_hold_on_another_namespaces_objects() {
    let (test, other) = (shared().namespace("editor"), shared().namespace("other"));
    let their_policy = other.hub.apply(&policy("all", "ConfigMap", "{}"));
    other.hub.apply(&config_map("private", "{a: b}"));
    let their_binding = other.hub.wait_binding("private-configmap", "FullyApplied", "True", "");
    let their_copy = other.member(1).get("configmap", "private").unwrap();

    test.hub.apply(&config_map("private", "{a: forged}"));
    let forged =
        json!({"labels": their_copy["metadata"]["labels"], "annotations": their_copy["metadata"]["annotations"]});
    test.hub.patch("configmap", "private", json!({"metadata": forged}));
    let labels = json!({"labels": their_binding["metadata"]["labels"]});
    test.hub.apply(&binding("private-configmap", reference(&test.name, "private"), labels));
    test.wait_placed("configmap", "private", "member1");
    let template = test.hub.get("configmap", "private").unwrap();
    let id = "propagationpolicy.karmada.io/permanent-id";
    assert_ne!(template["metadata"]["labels"][id], their_policy["metadata"]["labels"][id]);
    test.hub.delete("resourcebinding", "private-configmap");
    test.wait_placed("configmap", "private", "");

    assert_eq!(other.member(1).get("configmap", "private").unwrap(), their_copy);
}

#[test]
fn an_override_cannot_deliver_to_another_namespace() {
    let (test, other) = (shared().namespace("editor"), shared().namespace("other"));
    let rule = json!({"overriders": {"plaintext": [{"path": "/metadata/namespace", "operator": "replace", "value": other.name}]}});
    test.hub.apply(&policy("all", "ConfigMap", "{dependentOverrides: [move]}"));
    test.hub.apply(&any_policy("OverridePolicy", "move", "ConfigMap", &json!({"overrideRules": [rule]}).to_string()));

    test.hub.apply(&config_map("settings", "{}"));

    test.hub.wait_binding("settings-configmap", "FullyApplied", "False", "namespace");
    assert_eq!(other.copies("configmap", "settings").unwrap(), "");
}

#[test]
fn allowed_clusters_confine_policies_and_hand_written_bindings() {
    let test = shared().namespace("confined");
    test.hub.apply(&policy("all", "ConfigMap/settings", "{}"));
    test.hub.apply(&config_map("settings", "{}"));
    test.wait_placed("configmap", "settings", "member1 member2 member3");
    let region = |number: u32| {
        test.hub.get("cluster", &format!("member{number}")).unwrap()["metadata"]["labels"]["region"].clone()
    };
    let allowed = format!("region={}", region(2).as_str().unwrap());
    assert!(region(1) != region(2) && region(3) != region(2));

    test.hub.patch(
        "namespace",
        &test.name,
        json!({"metadata": {"annotations": {"navarch.io/allowed-clusters": allowed}}}),
    );

    test.wait_placed("configmap", "settings", "member2");
    test.hub.apply(&config_map("own", "{}"));
    test.hub.apply(&binding("by-hand", reference(&test.name, "own"), json!({})));
    test.hub.wait_binding("by-hand", "FullyApplied", "False", "allowed-clusters");
    assert_eq!(test.copies("configmap", "own").unwrap(), "");
}
