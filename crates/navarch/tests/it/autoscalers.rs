//! With `navarch.io/follow-autoscalers`, templates follow what autoscalers do in the members.

use serde_json::{Value, json};

use crate::harness::*;

const RETAIN: &str = "resourcetemplate.karmada.io/retain-replicas";

fn autoscaler(target: &str) -> String {
    format!(
        "{{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {{name: {target}}},
          spec: {{maxReplicas: 9, scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {target}}}}}}}"
    )
}

#[test]
fn an_autoscalers_target_keeps_the_members_counts_and_shows_their_sum() {
    let test = shared().namespace("autoscaled");
    let label = |deployment: &Value| deployment["metadata"]["labels"][RETAIN].clone();
    let divided = "{placement: {clusterAffinity: {clusterNames: [member1, member2]}, \
        replicaScheduling: {replicaSchedulingType: Divided}}}";
    test.hub.apply(&policy("workloads", "Deployment", divided));
    test.hub.apply(&policy("autoscalers", "autoscaling/v2: HorizontalPodAutoscaler", &only("member1, member2")));
    for name in ["web", "own"] {
        test.hub.apply(&deployment(name, 2));
        test.hub.apply(&autoscaler(name));
        test.hub.wait_binding(&format!("{name}-horizontalpodautoscaler"), "FullyApplied", "True", "");
    }
    test.hub.patch("deployment", "own", json!({"metadata": {"labels": {RETAIN: "true"}}}));
    assert_eq!(label(&test.hub.get("deployment", "web").unwrap()), Value::Null, "nothing has asked for it yet");

    test.hub.patch(
        "namespace",
        &test.name,
        json!({"metadata": {"annotations": {"navarch.io/follow-autoscalers": "true"}}}),
    );
    test.member(1).wait_for("deployment", "web", |copy| label(copy) == "true");
    test.member(1).patch("deployment", "web", json!({"spec": {"replicas": 3}}));
    test.hub.wait_for("deployment", "web", |web| web["spec"]["replicas"] == 4);
    test.wait_placed("deployment", "web", "member1=3 member2=1");

    test.hub.delete("horizontalpodautoscaler", "own");
    test.hub.delete("horizontalpodautoscaler", "web");
    test.wait_placed("deployment", "web", "member1=2 member2=2");
    assert_eq!(label(&test.hub.get("deployment", "web").unwrap()), Value::Null);
    assert_eq!(label(&test.hub.get("deployment", "own").unwrap()), "true", "its user set that one");
}
