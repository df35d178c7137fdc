//! A team's policies do in the members only what the team could do on the hub.

use serde_json::{Value, json};

use super::holder_of;
use crate::harness::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ROLLOUTS: &str = "navarch.io/v1alpha1";

/// What the platform's team gives a namespace, and keeps from it.
const GOVERNED: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: team},
 rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {pods: '2'}}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: $NAMESPACE}
spec:
  resourceSelectors:
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, namespace: $NAMESPACE, name: team}
    - {apiVersion: v1, kind: ResourceQuota, namespace: $NAMESPACE, name: team}
  placement: {}";

/// Each kind of navarch's that could make the members take an object of this kind.
fn carriers(api_version: &str, kind: &str, namespace: &str) -> Vec<Value> {
    let selectors = json!([{"apiVersion": api_version, "kind": kind, "name": "other"}]);
    let object = |version: &str, carrier: &str, spec: Value| json!({"apiVersion": version, "kind": carrier, "metadata": {"name": kind.to_lowercase()}, "spec": spec});
    let policy = |carrier, spec| object("policy.karmada.io/v1alpha1", carrier, spec);
    let binding = |resource: Value| {
        object(
            "work.karmada.io/v1alpha2",
            "ResourceBinding",
            json!({"resource": resource, "clusters": [{"name": "member1"}]}),
        )
    };
    let named =
        |api_version, kind| json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": "other"});
    let mut with_dependency = binding(named("v1", "Service"));
    with_dependency["metadata"]["annotations"] =
        json!({"resourcebinding.karmada.io/dependencies": json!([named(api_version, kind)]).to_string()});
    with_dependency["metadata"]["name"] = format!("needs-{}", kind.to_lowercase()).into();
    let rule = json!({"overriders": {"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]}});
    vec![
        policy("PropagationPolicy", json!({"resourceSelectors": selectors, "preemption": "Always", "placement": {}})),
        policy("OverridePolicy", json!({"resourceSelectors": selectors, "overrideRules": [rule]})),
        object(ROLLOUTS, "RolloutPolicy", json!({"resourceSelectors": selectors, "stages": [{"name": "all"}]})),
        binding(named(api_version, kind)),
        with_dependency,
    ]
}

#[test]
fn each_role_carries_only_the_kinds_that_it_may_write_and_only_in_its_namespace() {
    let (test, other) = (shared().namespace("team"), shared().namespace("other-team"));
    let kinds = [
        ("v1", "ConfigMap", "edit admin cluster-admin"),
        ("v1", "Secret", "edit admin cluster-admin"),
        ("apps/v1", "Deployment", "edit admin cluster-admin"),
        ("v1", "ResourceQuota", "cluster-admin"),
        ("v1", "LimitRange", "cluster-admin"),
        ("v1", "Endpoints", "cluster-admin"),
        (RBAC, "Role", "cluster-admin"),
        (RBAC, "RoleBinding", "cluster-admin"),
        ("later.example.com/v1", "Widget", "cluster-admin"),
    ];
    for role in ["view", "edit", "admin", "cluster-admin"] {
        let user = holder_of(role, &test);
        for (api_version, kind, allowed) in kinds {
            for carrier in carriers(api_version, kind, &test.name) {
                let (outcome, what) = (user.try_apply(&carrier.to_string()), format!("{role}: {carrier}"));
                if allowed.split(' ').any(|it| it == role) {
                    let stored = outcome.expect(&what);
                    user.delete(stored["kind"].as_str().unwrap(), stored["metadata"]["name"].as_str().unwrap());
                    continue;
                }
                let expected =
                    if role == "view" { "is forbidden".into() } else { format!("affects the kind {kind} in") };
                let refusal = outcome.expect_err(&what).to_string();
                assert!(refusal.contains(&expected), "{what}: {refusal}");
            }
        }
        let cluster_scoped = [
            any_policy("ClusterPropagationPolicy", &test.name, "ConfigMap/other", "{}"),
            any_policy("ClusterOverridePolicy", &test.name, "ConfigMap/other", "{}"),
        ];
        let work =
            "{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: w, namespace: karmada-es-member1}}";
        let elsewhere = carriers("v1", "ConfigMap", &other.name).into_iter().map(|it| it.to_string());
        for object in elsewhere.chain(cluster_scoped).chain([work.to_owned()]) {
            let refusal = user.within(&other.name).try_apply(&object).expect_err(&object).to_string();
            assert!(refusal.contains("is forbidden"), "{role}: {object}: {refusal}");
        }
        assert_eq!(user.list("overridepolicy").is_ok(), role != "view", "{role}");
    }
}

#[test]
fn what_the_platform_has_delivered_is_out_of_a_teams_hands() {
    let test = shared().namespace("governed");
    test.hub.apply(GOVERNED);
    test.hub.apply(&any_policy("OverridePolicy", "platforms", "ResourceQuota/team", "{}"));
    for binding in ["team-role", "team-resourcequota"] {
        test.hub.wait_binding(binding, "FullyApplied", "True", "");
    }
    test.hub.apply(&config_map("own", "{}"));
    let labelled = |copy: &Value| copy["metadata"]["labels"]["by"].clone();

    for role in ["edit", "admin"] {
        let user = holder_of(role, &test);
        let to_config_maps = json!({"spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}]}});
        let orphaned = json!([{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "0"}]);
        for outcome in [
            user.try_patch("resourcebinding", "team-resourcequota", json!({"spec": {"clusters": []}})).map(drop),
            user.try_patch("resourcebinding", "team-role", json!({"metadata": {"ownerReferences": orphaned}}))
                .map(drop),
            user.try_delete("resourcebinding", "team-role"),
            user.try_patch("overridepolicy", "platforms", to_config_maps).map(drop),
            user.try_delete("overridepolicy", "platforms"),
        ] {
            assert!(outcome.unwrap_err().to_string().contains("affects the kind R"), "{role}");
        }

        // Without selectors it is accepted, and reaches what its author may write, whatever its author says.
        let rule = json!({"overriders": {"labelsOverrider": [{"operator": "add", "value": {"by": role}}]}});
        let metadata = json!({"name": "all", "annotations": {"navarch.io/reach": "v1:/ResourceQuota"}});
        let everything = json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": metadata,
            "spec": {"overrideRules": [rule]},
        });
        user.apply(&everything.to_string());
        user.patch(
            "overridepolicy",
            "all",
            json!({"metadata": {"annotations": {"navarch.io/reach": "v1:/ResourceQuota"}}}),
        );
        user.patch("overridepolicy", "all", json!({"metadata": {"annotations": null}}));
        user.apply(&policy("own", "ConfigMap/own", "{}"));
        test.member(1).wait_for("configmap", "own", |copy| labelled(copy) == role);
        for kind in ["role", "resourcequota"] {
            test.hub.patch(kind, "team", json!({"metadata": {"labels": {"seen": role}}}));
            let copy = test.member(1).wait_for(kind, "team", |copy| copy["metadata"]["labels"]["seen"] == role);
            assert_eq!(labelled(&copy), Value::Null, "{role} reached the {kind}");
        }
    }

    let findings = test.fleet.navarch(&["doctor"]).stdout;
    assert!(findings.contains(&format!("OverridePolicy {}/platforms affects ResourceQuota", test.name)), "{findings}");
    assert!(!findings.contains(&format!("{}/all", test.name)), "{findings}");
    test.hub.delete("clusterpropagationpolicy", &test.name);
}

#[test]
fn a_quota_counts_what_is_delivered_however_it_gets_there() {
    let test = shared().namespace("counted");
    let user = holder_of("edit", &test);
    test.hub.apply(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: FederatedResourceQuota, metadata: {name: team},
          spec: {overall: {cpu: 500m}}}",
    );
    let pod =
        |cpu: &str| json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}]});
    let refused = |binding: &str| test.hub.wait_binding(binding, "Scheduled", "False", "FederatedResourceQuota team");
    let used =
        |cpu: &str| test.hub.wait_for("federatedresourcequota", "team", |it| it["status"]["overallUsed"]["cpu"] == cpu);

    user.apply(&deployment_with("web", 1, &pod("100m").to_string()));
    user.apply(&policy("web", "Deployment/web", &only("member1")));
    test.wait_placed("deployment", "web", "member1=1");
    let replicas = |count: u32| {
        let rule =
            json!({"overriders": {"plaintext": [{"path": "/spec/replicas", "operator": "replace", "value": count}]}});
        user.apply(&any_policy(
            "OverridePolicy",
            "web",
            "Deployment/web",
            &json!({"overrideRules": [rule]}).to_string(),
        ));
    };
    replicas(3);
    test.wait_placed("deployment", "web", "member1=3");
    used("300m");
    replicas(50);
    test.hub.wait_binding("web-deployment", "FullyApplied", "False", "FederatedResourceQuota team");
    let forged = json!({"metadata": {"annotations": {"navarch.io/quota-usage": "v1:{}"}}});
    assert_ne!(
        user.patch("resourcebinding", "web-deployment", forged)["metadata"]["annotations"]["navarch.io/quota-usage"],
        "v1:{}"
    );

    let labels = json!({"app": "a"});
    let mut once = pod("300m");
    once["restartPolicy"] = "Never".into();
    let job = json!({"template": {"spec": once}});
    for (api_version, kind, spec) in [
        (
            "apps/v1",
            "DaemonSet",
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod("300m")}}),
        ),
        ("batch/v1", "Job", job.clone()),
        ("batch/v1", "CronJob", json!({"schedule": "@yearly", "jobTemplate": {"spec": job}})),
    ] {
        let name = kind.to_lowercase();
        user.apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "big"}, "spec": spec}).to_string(),
        );
        user.apply(&policy(&name, &format!("{api_version}: {kind}/big"), &only("member1")));
        refused(&format!("big-{name}"));
        assert_eq!(test.copies(kind, "big").unwrap(), "");
    }

    test.hub.apply("{apiVersion: v1, kind: LimitRange, metadata: {name: team}, spec: {limits: [{type: Container, default: {cpu: 300m}}]}}");
    test.hub.apply(&policy("limits", "LimitRange", "{}"));
    test.hub.wait_binding("team-limitrange", "FullyApplied", "True", "");
    user.apply(&deployment("modest", 1));
    user.apply(&policy("modest", "Deployment/modest", &only("member1")));
    refused("modest-deployment");

    user.apply(&deployment_with("by-hand", 9, &pod("100m").to_string()));
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": test.name, "name": "by-hand"});
    let spec = json!({"resource": resource, "clusters": [{"name": "member1"}]});
    let binding = json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"name": "by-hand"}, "spec": spec});
    user.apply(&binding.to_string());
    test.hub.wait_binding("by-hand", "FullyApplied", "False", "FederatedResourceQuota team");

    assert_eq!(
        [test.copies("deployment", "web").unwrap(), test.copies("deployment", "by-hand").unwrap()],
        ["member1=3", ""]
    );
    used("300m");
}
