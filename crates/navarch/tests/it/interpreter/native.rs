//! Native rules in a running fleet.

use serde_json::{Value, json};

use crate::harness::{Namespace, condition, eventually_eq, shared};

fn duplicate(test: &Namespace, policy_kind: &str, selector: &str) {
    test.hub.apply(&format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: {policy_kind}, metadata: {{name: $NAMESPACE}}, spec: {{
            resourceSelectors: [{{{selector}}}], placement: {{clusterAffinity: {{clusterNames: [member1, member2]}}}}}}}}"
    ));
}

fn workload(kind: &str, name: &str, image: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{selector: {{matchLabels: {{app: {name}}}}},
            template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: app, image: '{image}'}}]}}}}}}}}"
    )
}

#[test]
fn jobs_complete_and_fail_on_the_hub() {
    let test = shared().namespace("jobs");
    duplicate(&test, "PropagationPolicy", "apiVersion: batch/v1, kind: Job");
    for (name, image, deadline) in [("good", "app:1", 600), ("late", "app:broken", 1)] {
        test.hub.apply(&format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {{activeDeadlineSeconds: {deadline},
                template: {{spec: {{restartPolicy: Never, containers: [{{name: app, image: '{image}'}}]}}}}}}}}"
        ));
    }
    let good = test.hub.wait_for("job", "good", |job| condition(job, "Complete")["status"] == "True");
    assert_eq!(good["status"]["succeeded"], 2);
    let late = test.hub.wait_for("job", "late", |job| condition(job, "Failed")["status"] == "True");
    assert!(condition(&late, "Failed")["message"].as_str().unwrap().contains("deadline"), "{late:#}");
}

#[test]
fn rollout_status_waits_for_every_duplicate() {
    let test = shared().namespace("rollout");
    for kind in ["StatefulSet", "DaemonSet"] {
        test.hub.apply(&workload(kind, &kind.to_lowercase(), "app:1"));
    }
    duplicate(
        &test,
        "PropagationPolicy",
        "apiVersion: apps/v1, kind: StatefulSet}, {apiVersion: apps/v1, kind: DaemonSet",
    );
    for (kind, ready) in [("statefulset", "readyReplicas"), ("daemonset", "numberReady")] {
        test.hub.kubectl(&["rollout", "status", kind, kind, "--timeout=120s"]).ok();
        for member in [1, 2] {
            assert!(test.member(member).get(kind, kind).unwrap()["status"][ready].as_i64() >= Some(1));
        }
    }
}

#[test]
fn only_a_node_port_that_the_user_chose_is_forced_on_members() {
    let test = shared().namespace("ports");
    // Kubernetes allocates ports below 30086 only on request, so nothing else can have taken this one.
    let chosen = 30000 + fastrand::u32(..80);
    let service = |name: &str, ports: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{type: NodePort, ports: [{ports}]}}}}"
        )
    };
    let on_hub =
        test.hub.apply(&service("web", &format!("{{name: a, port: 80}}, {{name: b, port: 81, nodePort: {chosen}}}")));
    let allocated = &on_hub["spec"]["ports"][0]["nodePort"];
    test.member(1).apply(&service("squatter", &format!("{{port: 80, nodePort: {allocated}}}")));
    duplicate(&test, "PropagationPolicy", "apiVersion: v1, kind: Service");
    let before = test.member(1).wait_for("service", "web", |_| true);
    assert_eq!(before["spec"]["ports"][1]["nodePort"], chosen);
    test.hub.patch("service", "web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    let after = test.member(1).wait_for("service", "web", |web| web["spec"]["sessionAffinity"] == "ClientIP");
    assert_eq!(after["spec"]["ports"], before["spec"]["ports"]);
}

#[test]
fn each_member_aggregates_a_cluster_role_for_itself() {
    let test = shared().namespace("roles");
    let role = |rest: &str| format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, {rest}}}");
    let rules = |resource: &str| json!([{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]);
    let part = |resource| {
        role(&format!("metadata: {{name: $NAMESPACE-part, labels: {{of: $NAMESPACE}}}}, rules: {}", rules(resource)))
    };
    test.hub.apply(&part("pods"));
    test.member(1).apply(&part("services"));
    let selector = "aggregationRule: {clusterRoleSelectors: [{matchLabels: {of: $NAMESPACE}}]}";
    test.hub.apply(&role(&format!("metadata: {{name: $NAMESPACE}}, {selector}, rules: {}", rules("pods"))));
    duplicate(
        &test,
        "ClusterPropagationPolicy",
        "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, name: $NAMESPACE",
    );
    test.member(1).wait_for("clusterrole", &test.name, |role| role["rules"] == rules("services"));
    // With no part of its own, this member would have rules only if the hub's were sent.
    assert_eq!(test.member(2).wait_for("clusterrole", &test.name, |_| true)["rules"], Value::Null);
}

#[test]
fn a_members_autoscaler_is_not_fought() {
    let test = shared().namespace("hpa");
    duplicate(&test, "PropagationPolicy", "apiVersion: apps/v1, kind: Deployment");
    test.hub.apply(&workload("Deployment", "web", "app:1"));
    test.member(1).wait_for("deployment", "web", |_| true);
    // An autoscaler raises a workload to its minimum even without metrics.
    test.member(1).apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {
            minReplicas: 3, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    test.hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 4);
    test.member(1).delete("horizontalpodautoscaler", "web");
    // Restoring a drifted field is a write, in which the count must survive.
    let image = "/spec/template/spec/containers/0/image";
    test.member(1).patch("deployment", "web", json!([{"op": "replace", "path": image, "value": "app:2"}]));
    let restored = test.member(1).wait_for("deployment", "web", |web| web.pointer(image).unwrap() == "app:1");
    assert_eq!(restored["spec"]["replicas"], 3);
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    eventually_eq("the hub's count", 2, || Ok(test.member(1).get("deployment", "web")?["spec"]["replicas"].take()));
}
