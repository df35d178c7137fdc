//! A user's chart on the hub, with the real `helm`: it can wait there, and `plan` reads what it renders.

use std::process::Command;

use serde_json::json;

use crate::harness::*;
use crate::plan_live::changes;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/user_chart/shop");

fn helm(test: &Namespace, verb: &str, flags: &[&str]) -> Outcome {
    let mut command = Command::new("helm");
    command.args([verb, "shop", CHART]).args(["--namespace", &test.name, "--kube-context=hub"]);
    run(command.arg("--kubeconfig").arg(test.fleet.kubeconfig()).args(flags), "")
}

/// With a policy that is no part of the chart.
fn namespace(hint: &str, placement: &str) -> Namespace<'static> {
    let test = shared().namespace(hint);
    let mut selectors = vec![json!({"apiVersion": "v1", "kind": "Secret", "name": "web"})];
    for (api_version, kinds) in [
        ("apps/v1", "Deployment StatefulSet ReplicaSet DaemonSet"),
        ("batch/v1", "Job"),
        ("v1", "Service"),
        ("policy/v1", "PodDisruptionBudget"),
        ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ] {
        selectors.extend(kinds.split(' ').map(|kind| json!({"apiVersion": api_version, "kind": kind})));
    }
    test.hub.apply(&policy(
        "all",
        "Job",
        &json!({"resourceSelectors": selectors, "placement": yaml(placement)}).to_string(),
    ));
    test
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_waits_on_the_hub_for_every_cluster() {
    let test = namespace("helm-wait", "{}");
    let check_done = |tag: &str| {
        for (api, kind) in
            test.members.iter().chain([&test.hub]).flat_map(|it| [(it, "deployment"), (it, "statefulset")])
        {
            let object = api.get(kind, kind).unwrap();
            let counts = ["replicas", "updatedReplicas", "readyReplicas"].map(|count| object["status"][count].clone());
            let image = &object["spec"]["template"]["spec"]["containers"][0]["image"];
            assert_eq!(json!([image, counts]), json!([format!("example.com/app:{tag}"), [2, 2, 2]]), "{}", api.name);
        }
    };

    helm(&test, "install", &["--wait", "--wait-for-jobs", "--timeout=180s"]).ok();
    check_done("1");
    for api in test.members.iter().chain([&test.hub]) {
        assert_eq!(api.get("job", "seed-1").unwrap()["status"]["succeeded"], 1, "{}", api.name);
    }
    test.hub.wait_for("poddisruptionbudget", "web", |it| condition(it, "DisruptionAllowed")["status"] == "True");

    helm(&test, "upgrade", &["--wait", "--timeout=180s", "--set=tag=2"]).ok();
    check_done("2");

    let hold = json!({"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["member3"]}}}});
    test.hub.patch("propagationpolicy", "all", hold);
    test.hub.wait_for("resourcebinding", "deployment-deployment", |it| it["spec"]["suspension"].is_object());
    helm(&test, "upgrade", &["--wait", "--no-hooks", "--timeout=10s", "--set=tag=3"]).fails(1, "not ready");
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_template_is_planned_as_helm_would_apply_it() {
    // Without server-side apply, Helm writes as its version 3 does.
    for flag in ["--server-side=true", "--server-side=false"] {
        let test = namespace("helm-plan", "{clusterAffinity: {clusterNames: [member1]}}");
        helm(&test, "install", &[flag, "--wait", "--timeout=180s"]).ok();
        let plan = |files: &str, flags: &[&str]| {
            let args = ["plan", "--live", "--prune", "-f", "-", "-n", &test.name];
            run(test.fleet.navarch_command().args(args).args(flags), files)
        };
        let files = helm(&test, "template", &[]).ok();
        assert_eq!(plan(&files, &["--exit-code"]).ok(), "No changes.\n");

        let renamed = plan(&helm(&test, "template", &["--set=jobTag=2"]).ok(), &["-o", "json"]).json();
        assert_eq!(changes(&renamed), ["migrate Create member1", "seed-1 Delete member1", "seed-2 Create member1"]);
        assert_eq!(renamed["hub"].as_array().unwrap().len(), 3, "{renamed:#}");

        let new_hook = plan(&files.replace("migrate:1", "migrate:2"), &["-o", "json"]).json();
        assert_eq!(changes(&new_hook), ["migrate Create member1"]);
        let fewer_fields = plan(&files.replace("minReplicas: 2, ", ""), &["--exit-code"]);
        assert!(fewer_fields.stdout.contains("~ spec.minReplicas: 2 -> 1"), "{fewer_fields:#?}");
    }
}
