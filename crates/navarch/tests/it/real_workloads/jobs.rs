//! A Job is work: each part of it runs once. These members have no Job controller, so the tests finish the copies.

use serde_json::{Value, json};

use crate::harness::*;

fn job(name: &str, spec: &str) -> String {
    let mut spec = yaml(spec);
    spec["template"] = yaml("{spec: {restartPolicy: Never, containers: [{name: app, image: 'app:1'}]}}");
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}).to_string()
}

fn divided(members: &str) -> String {
    format!(
        "{{placement: {{clusterAffinity: {{clusterNames: [{members}]}}, replicaScheduling: {{replicaSchedulingType: Divided}}}}}}"
    )
}

fn complete(member: &Api, name: &str) {
    let (copy, time) = (member.wait_for("job", name, |_| true), "2030-01-01T00:00:00Z");
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|it| json!({"type": it, "status": "True"}));
    let succeeded = copy["spec"]["completions"].as_i64().unwrap_or(1);
    let status = json!({"succeeded": succeeded, "conditions": conditions, "startTime": time, "completionTime": time});
    member.patch_status("job", name, status);
}

/// As in `member1=2/6`: the parallelism and the completions of each copy.
#[track_caller]
fn wait_shares(test: &Namespace, name: &str, expected: &[&str]) {
    let shares = || {
        let copies =
            test.members.iter().filter_map(|it| Some((&it.name, it.find("job", name).unwrap()?["spec"].take())));
        Vec::from_iter(copies.map(|(member, spec)| format!("{member}={}/{}", spec["parallelism"], spec["completions"])))
            .join(" ")
    };
    eventually("the shares", || {
        Some(shares()).filter(|it| expected.contains(&it.as_str())).ok_or_else(|| anyhow::anyhow!(shares()))
    });
}

fn is_complete(job: &Value) -> bool {
    condition(job, "Complete")["status"] == "True"
}

#[test]
fn completions_are_shared_out_once_and_an_indexed_job_stays_whole() {
    let fleet = bare();
    let test = fleet.namespace("job-shares");
    let scale = |parallelism: u32| test.hub.patch("job", "split", json!({"spec": {"parallelism": parallelism}}));
    test.hub.apply(&policy("all", "Job", &divided("member1, member2")));
    test.hub.apply(&job("shards", "{parallelism: 2, completions: 6, completionMode: Indexed}"));
    wait_shares(&test, "shards", &["member1=2/6", "member2=2/6"]);
    test.hub.delete("job", "shards");

    test.hub.apply(&job("split", "{parallelism: 2, completions: 12}"));
    wait_shares(&test, "split", &["member1=1/6 member2=1/6"]);
    scale(3);
    wait_shares(&test, "split", &["member1=2/6 member2=1/6", "member1=1/6 member2=2/6"]);
    test.hub.apply(&policy("all", "Job", &divided("member1")));
    test.hub.wait_binding("split-job", "Scheduled", "False", "6 of its completions need a cluster");
    test.hub.apply(&policy("all", "Job", &divided("member1, member3")));
    scale(1);
    wait_shares(&test, "split", &["member1=1/6 member3=0/6", "member1=0/6 member3=1/6"]);

    let is_first = test.member(1).get("job", "split").unwrap()["spec"]["parallelism"] == 1;
    let (first, second) = if is_first { (test.member(1), test.member(3)) } else { (test.member(3), test.member(1)) };
    complete(first, "split");
    second.wait_for("job", "split", |it| it["spec"]["parallelism"] == 1);
    first.delete("job", "split");
    complete(second, "split");
    assert_eq!(test.hub.wait_for("job", "split", is_complete)["status"]["succeeded"], 12);
    assert_eq!(first.find("job", "split").unwrap(), None);
}

#[test]
fn what_has_finished_never_runs_again() {
    let fleet = bare();
    let test = fleet.namespace("job-once");
    let place = |members: &str| {
        test.hub.apply(&policy("job", "Job", &only(members)));
        test.hub.apply(&policy("pod", "Pod", &only(members)));
        test.hub.apply(&policy("probe", "ConfigMap/probe", &only(members)));
    };
    // What is applied after a change shows that the change has been dealt with.
    let probe = |text: &str, member: usize| {
        test.hub.apply(&config_map("probe", &format!("{{after: {text}}}")));
        test.member(member).wait_for("configmap", "probe", |it| it["data"]["after"] == text);
    };
    place("member1");
    test.hub.apply(&job("once", "{}"));
    test.hub.apply("{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}");
    complete(test.member(1), "once");
    test.member(1).wait_for("pod", "once", |_| true);
    test.member(1).patch_status("pod", "once", json!({"phase": "Succeeded"}));
    for binding in ["once-job", "once-pod"] {
        test.hub
            .wait_for("resourcebinding", binding, |it| it["metadata"]["annotations"]["navarch.io/finished"] == "true");
    }
    let copies = || ["job", "pod"].map(|kind| test.copies(kind, "once").unwrap());

    place("member2");
    probe("move", 2);
    assert_eq!(copies(), ["member1", "member1"]);
    ["job", "pod"].iter().for_each(|kind| test.member(1).delete(kind, "once"));
    fleet.kill("navarch");
    fleet.up(&[]).ok();
    test.hub.patch("job", "once", json!({"metadata": {"labels": {"edited": "true"}}}));
    test.hub.wait_binding("once-job", "FullyApplied", "True", "");
    let work = navarch_api::names::work_name("Job", &test.name, "once");
    crate::harness::eventually("the Work's deletion", || test.hub.try_delete_work("member1", &work));
    test.hub.wait_binding("once-job", "FullyApplied", "False", "it has finished");
    test.hub.delete("resourcebinding", "once-job");
    probe("loss", 2);
    test.hub
        .wait_for("resourcebinding", "once-job", |it| it["metadata"]["annotations"]["navarch.io/finished"] == "true");
    assert_eq!(copies(), ["", ""]);
}
