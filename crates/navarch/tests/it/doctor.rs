//! `navarch doctor`, on a healthy fleet and on one that is broken in several ways.

use serde_json::{Value, json};

use crate::harness::{Fleet, bare, eventually_eq, free_port, navarch};

/// The checks that do not pass, each as `OUTCOME CLUSTER CHECK`.
pub fn trouble(fleet: &Fleet) -> anyhow::Result<Vec<String>> {
    let outcome = fleet.navarch(&["doctor", "-o", "json"]);
    let report: Value = serde_json::from_str(&outcome.stdout)?;
    assert_eq!(outcome.code, Some(if report["healthy"] == true { 0 } else { 1 }));
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["outcome"] != "ok");
    let line = |it: &Value| {
        assert!(it["outcome"] == "skipped" || it["fix"].is_string(), "{it}");
        ["outcome", "cluster", "check"].map(|field| it[field].as_str().unwrap_or("hub")).join(" ")
    };
    Ok(findings.map(line).collect())
}

#[test]
fn each_fault_is_named_and_the_suggested_fix_mends_it() {
    let fleet = bare();
    let healthy = || eventually_eq("a healthy hub", [""; 0], || trouble(&fleet));
    healthy();
    fleet.navarch(&["doctor", "--context", "member1"]).fails(1, "1 of 2 checks failed");

    let binding = "karmada-controller-manager:karmada-member1";
    fleet.member(1).delete("clusterrolebinding", binding);
    fleet.hub().within("karmada-cluster").patch(
        "secret",
        "member2-impersonator",
        json!({"stringData": {"token": "wrong"}}),
    );
    fleet.hub().delete("validatingwebhookconfiguration", "validating-config");
    let expected = ["failed hub webhooks", "failed member1 rights", "failed member2 rights"];
    eventually_eq("three faults", expected, || trouble(&fleet));
    let text = fleet.navarch(&["doctor"]).stdout;
    assert!(text.contains("Fix: run `navarch join member1 --cluster-kubeconfig FILE` again"), "{text}");
    fleet.up(&[]).ok();
    healthy();

    fleet.kill("navarch");
    assert_eq!(trouble(&fleet).unwrap(), ["failed hub apiService", "failed hub webhooks", "failed hub leader"]);
}

#[test]
fn a_hub_that_does_not_answer_is_the_only_finding() {
    let folder = tempfile::tempdir().unwrap();
    let (file, port) = (folder.path().join("kubeconfig"), format!("127.0.0.1:{}", free_port()));
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{port}")}}],
    });
    std::fs::write(&file, config.to_string()).unwrap();
    navarch(&["doctor", "--kubeconfig", file.to_str().unwrap()]).fails(1, "1 of 1 checks failed");
}
