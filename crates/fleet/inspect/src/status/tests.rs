use serde_json::{from_value, json};

use super::*;
use crate::Watched;

/// A Deployment of two replicas, with `changes` merged into its binding.
fn web(reports: &[Value], changes: Value) -> Status {
    let cluster = |name| {
        let ready = json!({"type": "Ready", "status": if name == "down" { "False" } else { "True" }});
        json!({"metadata": {"name": name}, "spec": {}, "status": {"conditions": [ready]}})
    };
    let clusters = Vec::from_iter(reports.iter().map(|it| json!({"name": it["clusterName"], "replicas": 2})));
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"});
    let mut binding = json!({
        "metadata": {"namespace": "shop", "name": "web", "generation": 2},
        "spec": {"resource": resource, "replicas": 2, "clusters": clusters, "placement": {}},
        "status": {"aggregatedStatus": reports, "conditions": [{"type": "Scheduled", "status": "True"}]},
    });
    for (pointer, value) in changes.as_object().into_iter().flatten() {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        binding.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    let clusters = from_value(json!(["a", "b", "down"].map(cluster))).unwrap();
    Watched { clusters, bindings: from_value(json!([binding])).unwrap(), ..Watched::default() }
        .status(Timestamp::UNIX_EPOCH)
}

fn copy(cluster: &str, ready: i32, replicas: i32) -> Value {
    let health = if ready == replicas { "Healthy" } else { "Unhealthy" };
    let status = json!({"specReplicas": replicas, "readyReplicas": (ready > 0).then_some(ready)});
    json!({"clusterName": cluster, "applied": true, "health": health, "status": status})
}

fn updating(cluster: &str) -> Value {
    let mut report = copy(cluster, 1, 1);
    report["health"] = "Unhealthy".into();
    report["status"]["navarch.io/update"] = json!({"serving": true, "stuck": false});
    report
}

fn held(mut report: Value, reason: &str) -> Value {
    (report["applied"], report["appliedMessage"]) = (false.into(), "it waits".into());
    report["navarch.io/reason"] = reason.into();
    report
}

/// `expected` leaves out the cluster that is down. The namespace is well if there is none, and nothing is in progress.
#[track_caller]
fn check(status: &Status, expected: &[&str]) {
    let of_workloads = status.problems.iter().filter(|it| it.id.name == "web");
    assert_eq!(Vec::from_iter(of_workloads.map(Trouble::why)), expected);
    assert!(expected.is_empty() || status.fault(true).is_some());
}

#[test]
fn copies_that_differ_only_in_their_counts_are_one_problem() {
    check(&web(&[copy("a", 0, 1), copy("b", 1, 3)], json!({})), &["in a, b: 1 of 4 pods ready"]);
}

#[test]
fn a_cause_parts_copies_and_a_fault_ends_the_hope_for_an_update() {
    let cause = |summary: &str, is_fault| Cause { summary: summary.into(), is_fault };
    let explained = |reports: &[Value], a: Cause, b: Cause| {
        let mut status = web(reports, json!({}));
        let causes = [(status.workloads[0].id.clone(), [("a".into(), a), ("b".into(), b)].into())];
        status.add_causes(&causes.into());
        status
    };
    let status = explained(&[copy("a", 0, 1), copy("b", 0, 2)], cause("Crash", true), cause("NoNode", true));
    check(&status, &["in a: 0 of 1 pods ready; Crash", "in b: 0 of 2 pods ready; NoNode"]);
    assert_eq!(status.problems[0].id.name, "down");
    let status = explained(&[updating("a"), updating("b")], cause("Crash", true), cause("Starting", false));
    check(&status, &["in a: its update is stuck, and the old pods serve; Crash"]);
    assert_eq!(status.workloads[0].state, DeliveryState::Stuck);
}

#[test]
fn a_job_that_has_failed_says_so() {
    let failed = json!({"type": "Failed", "status": "True", "reason": "DeadlineExceeded", "message": "too slow"});
    let job = json!({"clusterName": "a", "applied": true, "health": "Unhealthy", "status": {"conditions": [failed]}});
    let status = web(&[job], json!({}));
    check(&status, &["in a: it has failed; DeadlineExceeded: too slow"]);
    assert_eq!(status.workloads[0].state, DeliveryState::Failed);
}

#[test]
fn being_held_hides_no_fault() {
    check(&web(&[held(copy("a", 2, 2), "EarlierRevision")], json!({})), &[]);
    check(&web(&[held(copy("a", 0, 2), "EarlierRevision")], json!({})), &["in a: 0 of 2 pods ready; it waits"]);
    let mut suspended = held(copy("a", 0, 2), "Suspended");
    suspended["health"] = "Unknown".into();
    check(&web(&[suspended], json!({})), &["in a: 0 of 2 pods ready; it waits"]);
    let status = web(&[copy("down", 2, 2)], json!({"/spec/suspension": {"dispatching": true}}));
    check(&status, &["whether it runs is unknown: down is not ready"]);
}

#[test]
fn a_lost_cluster_is_repeated_only_for_what_runs_nowhere_else() {
    check(&web(&[copy("a", 2, 2), copy("down", 2, 2)], json!({})), &[]);
    check(&web(&[copy("down", 2, 2)], json!({})), &["whether it runs is unknown: down is not ready"]);
    let crashing = "in a: 0 of 2 pods ready";
    check(
        &web(&[copy("a", 0, 2), copy("down", 2, 2)], json!({})),
        &["whether it runs is unknown: down is not ready", crashing],
    );
    check(&web(&[copy("a", 0, 2), copy("down", 0, 2)], json!({})), &[crashing]);
    check(&web(&[copy("down", 0, 0)], json!({"/spec/replicas": 0})), &[]);
    let done = json!({"conditions": [{"type": "Complete", "status": "True"}]});
    let job = json!({"/spec/resource/apiVersion": "batch/v1", "/spec/resource/kind": "Job"});
    check(&web(&[json!({"clusterName": "down", "applied": true, "status": done})], job), &[]);
}

#[test]
fn a_purge_is_stuck_while_the_old_cluster_is_down() {
    let purging = |from: &str| {
        let task = json!({"fromCluster": from, "purgeMode": "Directly", "reason": "x", "producer": "x"});
        web(&[held(json!({"clusterName": "a"}), "Purging")], json!({"/spec/gracefulEvictionTasks": [task]}))
    };
    check(&purging("b"), &[]);
    let stuck = "in a: purgeMode is Directly, so it waits until down is back or is unjoined";
    check(&purging("down"), &["whether it runs is unknown: down is not ready", stuck]);
}

#[test]
fn a_move_that_cannot_end_is_a_problem_and_one_that_can_is_in_progress() {
    let unsettled = |reason: &str| {
        let condition = json!({"type": "navarch.io/Settled", "status": "False", "reason": reason, "message": "why"});
        web(&[copy("a", 2, 2)], json!({"/status/conditions": [condition]}))
    };
    check(&unsettled("NoReplacement"), &["why"]);
    check(&unsettled("EvictionPending"), &[]);
    assert_eq!(unsettled("EvictionPending").fault(true).unwrap(), "Deployment shop/web is in progress: why");
}

#[test]
fn all_is_well_only_if_nothing_is_broken_changing_or_unknown() {
    let well = || web(&[copy("a", 10, 10)], json!({}));
    assert_eq!(well().workloads[0].delivery[0].replicas, Some(10));
    // The cluster that is down holds nothing of the namespace.
    assert_eq!(well().fault(true), None);
    assert!(well().fault(false).unwrap().starts_with("Cluster down: not ready"));
    assert!(web(&[copy("a", 2, 2), copy("down", 2, 2)], json!({})).fault(true).is_some());
    assert_eq!(web(&[], json!({"/spec/replicas": 0})).fault(true), None);

    let late = json!({"type": "FullyApplied", "status": "True", "observedGeneration": 1});
    for status in [
        web(&[updating("a")], json!({})),
        web(&[copy("a", 2, 2)], json!({"/status/conditions": [late]})),
        web(&[copy("a", 2, 2)], json!({"/metadata/deletionTimestamp": "2026-01-01T00:00:00Z"})),
        Status { warnings: vec!["you may not read it".into()], ..well() },
        Status { clusters: vec![], ..well() },
    ] {
        assert!(status.fault(true).is_some(), "{status:?}");
    }
}

#[test]
fn the_default_mesh_is_listed_only_if_a_cluster_refuses_it() {
    let mesh = json!({"/spec/resource": {"apiVersion": "dubbo.io/v1alpha1", "kind": "Mesh", "name": "default"}});
    assert_eq!(web(&[copy("a", 0, 0), copy("down", 0, 0)], mesh.clone()).workloads.len(), 0);
    assert_eq!(web(&[held(json!({"clusterName": "a"}), "ApplyFailed")], mesh).workloads.len(), 1);
}
