//! What a member adds or changes never blocks a copy, and is told apart from its failure.

use serde_json::{Value, json};

use crate::harness::*;

fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

#[test]
fn drift_that_makes_an_apply_invalid_is_repaired_and_other_additions_stay() {
    let test = shared().namespace("intruded");
    let env = "env: [{name: LEVEL, valueFrom: {configMapKeyRef: {name: settings, key: a, optional: true}}}]";
    let web =
        |image: &str| deployment_with("web", 0, &format!("{{containers: [{{name: app, image: '{image}', {env}}}]}}"));
    test.hub.apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}");
    test.hub.apply(&web("app:1"));
    for kind in ["Service", "Deployment"] {
        test.hub.apply(&policy(&kind.to_lowercase(), kind, &only("member1")));
        test.member(1).wait_for(kind, "web", |_| true);
    }
    let member = test.member(1);
    member.patch("service", "web", json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 83}]));
    member.wait_for("service", "web", |it| {
        it["spec"]["ports"].as_array().unwrap().len() == 1 && it["spec"]["ports"][0]["port"] == 80
    });

    member.kubectl(&["rollout", "restart", "deployment/web"]).ok();
    member.kubectl(&["set", "env", "deployment/web", "LEVEL=debug"]).ok();
    test.hub.apply(&web("app:2"));
    let copy = member.wait_for("deployment", "web", |it| container(it)["image"] == "app:2");
    assert_eq!(container(&copy)["env"][0]["value"], Value::Null);
    assert!(copy["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());
}

#[test]
fn what_admission_added_to_a_pod_stays_and_an_edit_that_cannot_be_taken_says_so() {
    let test = shared().namespace("admitted");
    test.member(1).apply(
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $NAMESPACE}, handler: boxed,
          scheduling: {tolerations: [{key: boxed, operator: Exists}]}}",
    );
    test.hub.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: boxed}, spec: {runtimeClassName: $NAMESPACE,
          tolerations: [{key: own, operator: Exists}], containers: [{name: app, image: 'app:1', workingDir: /a}]}}",
    );
    test.hub.apply(&policy("pod", "Pod", &only("member1")));
    test.member(1).wait_for("pod", "boxed", |_| true);
    test.hub.kubectl(&["set", "image", "pod/boxed", "app=app:2"]).ok();
    test.member(1).wait_for("pod", "boxed", |it| it["spec"]["containers"][0]["image"] == "app:2");

    let rule = json!({"overriders": {"plaintext": [{"path": "/spec/containers/0/workingDir", "operator": "replace", "value": "/b"}]}});
    test.hub.apply(&any_policy("OverridePolicy", "pod", "Pod", &json!({"overrideRules": [rule]}).to_string()));
    test.hub.wait_binding("boxed-pod", "FullyApplied", "False", "delete the copy there to have it made anew");
    test.member(1).kubectl(&["delete", "pod", "boxed", "--force"]).ok();
    test.member(1).wait_for("pod", "boxed", |it| it["spec"]["containers"][0]["workingDir"] == "/b");
    test.member(1).delete("runtimeclass", &test.name);
}

#[test]
fn any_autoscalers_count_stands_until_the_hub_asks_for_another() {
    let test = shared().namespace("scaled");
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    test.wait_placed("deployment", "web", "member1=1");
    let scale = ["patch", "deployment/web", "--subresource=scale", "--field-manager=k3s", "--type=merge", "-p"];
    test.member(1).kubectl(&[&scale[..], &[r#"{"spec":{"replicas":3}}"#]].concat()).ok();
    test.hub.kubectl(&["set", "image", "deployment/web", "app=app:2"]).ok();
    assert_eq!(
        test.member(1).wait_for("deployment", "web", |it| container(it)["image"] == "app:2")["spec"]["replicas"],
        3
    );
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    test.wait_placed("deployment", "web", "member1=2");
}

#[test]
fn a_stuck_update_is_told_and_not_failed_over_until_it_stops_serving() {
    let fleet = bare();
    let test = fleet.namespace("stuck");
    let terms =
        "{propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 1}}}, placement: {
        clusterAffinities: [{affinityName: a, clusterNames: [member1]}, {affinityName: b, clusterNames: [member2]}]}}";
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    let report = |available: u32| {
        let generation = test.member(1).wait_for("deployment", "web", |_| true)["metadata"]["generation"].take();
        let conditions = json!([
            {"type": "Available", "status": if available > 0 { "True" } else { "False" }},
            {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"},
        ]);
        let status = json!({
            "observedGeneration": generation, "replicas": 2, "updatedReplicas": 1, "readyReplicas": available,
            "availableReplicas": available, "conditions": conditions,
        });
        test.member(1).patch_status("deployment", "web", status);
    };
    report(1);
    let told = || {
        Ok(fleet.navarch(&["explain", "deploy/web", "-n", &test.name, "-o", "json"]).json()["delivery"][0]["state"]
            .take())
    };
    eventually_eq("its state", json!("Stuck"), told);
    test.hub.apply(&policy("web", "Deployment", terms));
    let binding = test.hub.wait_for("resourcebinding", "web-deployment", |it| {
        it["spec"]["failover"].is_object()
            && it["status"]["schedulerObservedGeneration"] == it["metadata"]["generation"]
    });
    assert_eq!(binding["status"]["aggregatedStatus"][0]["health"], "Unhealthy");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(test.copies("deployment", "web").unwrap(), "member1=1");
    report(0);
    test.member(2).wait_for("deployment", "web", |_| true);
}

#[test]
fn a_claim_grows_and_gets_the_members_class_though_the_hub_knows_neither() {
    let test = shared().namespace("grown");
    let claim = |size: &str| {
        format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {{storageClassName: $NAMESPACE,
              accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}}}}}"
        )
    };
    test.member(1).apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NAMESPACE}, provisioner: example.com/a,
          allowVolumeExpansion: true}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE}, spec: {storageClassName: $NAMESPACE,
  accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /unused}}}",
    );
    test.hub.apply(&claim("1Gi"));
    test.hub.apply(&policy("data", "PersistentVolumeClaim", &only("member1")));
    test.hub.wait_for("pvc", "data", |it| it["status"]["phase"] == "Bound");
    test.hub.apply(&claim("2Gi"));
    test.member(1).wait_for("pvc", "data", |it| it["spec"]["resources"]["requests"]["storage"] == "2Gi");
    ["storageclass", "persistentvolume"].iter().for_each(|kind| test.member(1).delete(kind, &test.name));
}
