//! FederatedResourceQuota.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{Namespace, bare, condition, deployment, deployment_with, eventually, only, policy, shared};

const QUOTA: &str = include_str!("../../../../examples/quota.yaml");

fn requesting(name: &str, cpu: &str) -> String {
    deployment_with(
        name,
        1,
        &format!("{{containers: [{{name: app, image: nginx, resources: {{requests: {{cpu: {cpu}}}}}}}]}}"),
    )
}

/// Waits until `placed` of the bindings are placed, and the other `refused` say why not. Returns the placed templates.
#[track_caller]
fn wait_split(test: &Namespace, placed: usize, refused: usize) -> Vec<String> {
    eventually("the quota to be shared out", || {
        let (with, without): (Vec<Value>, Vec<_>) =
            test.hub.list("resourcebinding")?.into_iter().partition(|it| it["spec"]["clusters"].is_array());
        let told = without.iter().filter(|it| condition(it, "Scheduled")["reason"] == "QuotaExceeded").count();
        ensure!(
            (with.len(), without.len(), told) == (placed, refused, refused),
            "{} placed, {told} refused",
            with.len()
        );
        Ok(with.iter().map(|it| it["spec"]["resource"]["name"].as_str().unwrap().to_owned()).collect())
    })
}

#[test]
fn a_burst_never_exceeds_the_quota_and_what_is_freed_is_handed_on() {
    let test = shared().namespace("quota");
    test.hub.apply(QUOTA);
    test.member(1).wait_for("resourcequota", "team", |it| it["spec"]["hard"] == json!({"cpu": "100m"}));
    (0..12).for_each(|number| drop(test.hub.apply(&requesting(&format!("web-{number}"), "100m"))));
    // One policy releases all of them to the pipeline's workers at once.
    test.hub.apply(&policy("all", "Deployment", &only("member2")));

    let placed = wait_split(&test, 5, 7);
    test.hub.wait_for("federatedresourcequota", "team", |it| {
        let status = &it["status"];
        status["overallUsed"] == json!({"cpu": "500m"})
            && status["aggregatedStatus"][0]["hard"] == json!({"cpu": "100m"})
    });

    let cpu = |copy: &Value| copy["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone();
    test.member(2).wait_for("deployment", &placed[0], |_| true);
    test.hub.apply(&requesting(&placed[0], "900m"));
    test.hub.wait_binding(&format!("{}-deployment", placed[0]), "FullyApplied", "False", "its new requests do not fit");
    assert_eq!(cpu(&test.member(2).get("deployment", &placed[0]).unwrap()), "100m");

    test.hub.delete("deployment", &placed[1]);
    wait_split(&test, 5, 6);
    test.hub.delete("federatedresourcequota", "team");
    wait_split(&test, 11, 0);
    test.member(2).wait_for("deployment", &placed[0], |copy| cpu(copy) == "900m");
    test.member(1).wait_gone("resourcequota", "team");
}

#[test]
fn a_members_own_quota_limits_its_share_once_the_cluster_asks_for_that() {
    let fleet = bare();
    let test = fleet.namespace("own-quota");
    let count = |value: Option<&str>| {
        test.hub.patch("cluster", "member3", json!({"metadata": {"annotations": {"navarch.io/count-quotas": value}}}))
    };
    test.member(3).apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: '2'}}}");
    count(Some("true"));
    let status = "{allocatable: {pods: '10'}, conditions: [{type: Ready, status: 'True'}]}";
    test.member(3).apply("{apiVersion: v1, kind: Node, metadata: {name: $NAMESPACE}}");
    test.member(3).patch_status("node", &test.name, crate::harness::yaml(status));
    test.hub.wait_for("cluster", "member3", |it| {
        it["status"]["navarch.io/quotas"]["namespaces"][&test.name]["pods"] == "2"
    });

    let terms = "{placement: {clusterAffinity: {clusterNames: [member3]}, \
        replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}}}";
    test.hub.apply(&policy("web", "Deployment/web", terms));
    test.hub.apply(&deployment("web", 3));
    test.hub.wait_binding("web-deployment", "Scheduled", "False", "room for 2 of the 3");
    test.member(3).patch("resourcequota", "small", json!({"spec": {"hard": {"pods": "3"}}}));
    test.wait_placed("deployment", "web", "member3=3");

    count(None);
    test.member(3).delete("node", &test.name);
    test.hub.wait_for("cluster", "member3", |it| it["status"]["navarch.io/quotas"].is_null());
}
