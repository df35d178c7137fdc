//! `navarch status` never plays a problem down, and `--exit-code` tells a script whether all is well.

use anyhow::ensure;
use serde_json::json;

use crate::harness::{Namespace, any_policy, deployment, deployment_with, eventually, only, policy, shared};

/// A crash loop in every member, a pod that fits no node, a Job that fails, and an update to a broken image. Beside
/// them `scaled` is well, with more replicas than its share.
pub fn break_things(test: &Namespace) {
    let weights = [1, 2, 3].map(|it| json!({"targetCluster": {"clusterNames": [format!("member{it}")]}, "weight": it}));
    let division = json!({"replicaSchedulingType": "Divided", "weightPreference": {"staticWeightList": weights}});
    let broken = "containers: [{name: app, image: 'app:broken'}]";
    test.hub.apply(&deployment("updated", 1));
    test.hub.apply(&policy("updated", "Deployment/updated", &only("member1")));
    test.hub.apply(&deployment_with("crashing", 6, &format!("{{{broken}}}")));
    let divided = json!({"placement": {"replicaScheduling": division}});
    test.hub.apply(&policy("crashing", "Deployment/crashing", &divided.to_string()));
    test.hub.apply(&deployment_with("picky", 1, "{nodeSelector: {gpu: any}}"));
    test.hub.apply(&policy("picky", "Deployment/picky", &only("member2")));
    let job = format!("{{backoffLimit: 0, template: {{spec: {{restartPolicy: Never, {broken}}}}}}}");
    test.hub.apply(&format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: failing}}, spec: {job}}}"));
    test.hub.apply(&policy("failing", "Job/failing", &only("member3")));
    let five = "{overrideRules: [{overriders: {plaintext: [{path: /spec/replicas, operator: replace, value: 5}]}}]}";
    test.hub.apply(&any_policy("OverridePolicy", "five", "Deployment/scaled", five));
    test.hub.apply(&deployment("scaled", 2));
    test.hub.apply(&policy("scaled", "Deployment/scaled", &only("member3")));
    test.hub.wait_for("deployment", "updated", |it| it["status"]["readyReplicas"] == 1);
    test.set_image("updated", "app:broken");
}

#[test]
fn each_fault_is_told_with_its_cause_and_fails_the_exit_code() {
    let test = shared().namespace("status");
    let status = |flags: &[&str]| test.fleet.navarch(&[&["status", "-n", &test.name], flags].concat());
    status(&["--exit-code"]).ok();
    break_things(&test);
    let expected = [
        "in member1, member2, member3: 0 of 6 pods ready; CrashLoopBackOff",
        "in member2: 0 of 1 pods ready; Unschedulable: 0/3 nodes",
        "in member3: it has failed; Error: container app exited with code 1",
        "in member1: its update is stuck, and the old pods serve; CrashLoopBackOff",
        "member1=0/1, member2=0/2, member3=0/3",
        "member3=5",
    ];
    eventually("every cause", || {
        let text = status(&[]).result()?;
        ensure!(expected.iter().all(|part| text.contains(part)), "{text}");
        Ok(())
    });
    let scaled = status(&["-o", "json"]).json()["workloads"][4].take();
    assert_eq!((&scaled["replicas"], &scaled["delivery"][0]["replicas"]), (&json!({"member3": 2}), &json!(5)));
    status(&["--exit-code"]).fails(1, "not all is well: Job");

    for (kind, name) in [("deployment", "crashing"), ("deployment", "picky"), ("job", "failing")] {
        test.hub.delete(kind, name);
    }
    test.set_image("updated", "app:2");
    eventually("all to be well", || status(&["--exit-code"]).result());
    let misspelt = format!("{}x", test.name);
    test.fleet.navarch(&["status", "-n", &misspelt]).fails(2, &format!("did you mean {}?", test.name));
}
