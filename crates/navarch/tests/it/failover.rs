//! Workloads that leave a cluster, and come back.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{
    Fleet, condition, config_map, deployment, deployment_with, eventually, eventually_eq, policy, shared,
};

const FAILOVER: &str = include_str!("../../../../examples/failover.yaml");
const REBALANCE: &str = include_str!("../../../../examples/rebalance.yaml");
const FIRST_THEN_SECOND: &str = "clusterAffinities: [{affinityName: first, clusterNames: [member1]},
                                                     {affinityName: second, clusterNames: [member2]}]";

/// The ready replicas of the example in these members, which are read in this order.
fn ready(fleet: &Fleet, members: &[usize]) -> anyhow::Result<Vec<i64>> {
    let ready = |member: &usize| {
        let copy = fleet.member(*member).find("deployment", "resilient")?.unwrap_or_default();
        Ok(copy["status"]["readyReplicas"].as_i64().unwrap_or_default())
    };
    members.iter().map(ready).collect()
}

fn wait_binding(fleet: &Fleet, holds: impl Fn(&Value) -> bool) {
    fleet.hub().wait_for("resourcebinding", "resilient-deployment", holds);
}

/// Waits for the even split, and sees that the workload is never short on the way there.
fn wait_home(fleet: &Fleet) {
    eventually("the move back", || {
        // The member that grows is read last, so that a step between two reads cannot look like a dip.
        let ready = ready(fleet, &[2, 3, 1])?;
        assert!(ready.iter().sum::<i64>() >= 6, "only {ready:?} are ready");
        ensure!(ready == [2, 2, 2], "{ready:?}");
        Ok(())
    });
    wait_binding(fleet, |it| condition(it, "navarch.io/Settled").is_null());
}

/// `serve`, killed and started again by hand, since `up` would bring the member back too.
struct Restarted(Child, Command);

impl Restarted {
    fn new(fleet: &Fleet) -> Self {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", fleet.pids()["navarch"])).unwrap();
        let mut words = line.split_terminator('\0');
        let mut command = Command::new(words.next().unwrap());
        fleet.kill("navarch");
        for port in ["navarch", "navarch-metrics"] {
            eventually("its port", || Ok(std::net::TcpListener::bind(("127.0.0.1", fleet.port(port)))?));
        }
        Self(command.args(words).stderr(Stdio::null()).spawn().unwrap(), command)
    }

    fn again(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        self.0 = self.1.spawn().unwrap();
    }
}

impl Drop for Restarted {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn replicas_leave_a_lost_member_and_return_without_a_dip() {
    let fleet = Fleet::unstarted();
    fleet.up(&[]).ok();
    let hub = fleet.hub();
    hub.apply(&FAILOVER.replace("failback-after: 30s", "failback-after: 3s"));
    hub.apply("{apiVersion: remedy.karmada.io/v1alpha1, kind: Remedy, metadata: {name: down}, spec: {actions: [TrafficControl],
                decisionMatches: [{clusterConditionMatch: {conditionType: Ready, operator: NotEqual, conditionStatus: 'True'}}]}}");
    eventually_eq("the even split", [2, 2, 2], || ready(&fleet, &[1, 2, 3]));
    let first = fleet.member(1).get("deployment", "resilient").unwrap()["metadata"]["uid"].clone();

    let manager = fleet.pids()["member1-controller-manager"];
    fleet.kill("member1-apiserver");
    eventually_eq("the failover", [3, 3], || ready(&fleet, &[2, 3]));
    wait_binding(&fleet, |it| it["spec"]["gracefulEvictionTasks"].is_null());
    assert_eq!(hub.get("cluster", "member1").unwrap()["status"]["remedyActions"], json!(["TrafficControl"]));
    std::thread::scope(|scope| {
        scope.spawn(|| fleet.up(&[]).ok());
        wait_home(&fleet);
    });
    assert_ne!(
        fleet.member(1).get("deployment", "resilient").unwrap()["metadata"]["uid"],
        first,
        "the old copy must go"
    );
    assert_ne!(fleet.pids()["member1-controller-manager"], manager, "its garbage collector would still be backing off");
    eventually_eq("the old pods to go", 2, || Ok(fleet.member(1).list("pods")?.len()));
    hub.wait_for("cluster", "member1", |it| it["status"]["remedyActions"].is_null() && it["spec"]["taints"].is_null());

    // Again, with navarch killed during each move. Frozen schedulers keep the moves from ending before that.
    fleet.freeze("member2-scheduler");
    fleet.kill("member1-apiserver");
    let mut serve = Restarted::new(&fleet);
    wait_binding(&fleet, |it| it["spec"]["gracefulEvictionTasks"][0]["fromCluster"] == "member1");
    serve.again();
    fleet.thaw("member2-scheduler");
    eventually_eq("the failover", [3, 3], || ready(&fleet, &[2, 3]));
    wait_binding(&fleet, |it| it["spec"]["gracefulEvictionTasks"].is_null());
    drop(serve);
    fleet.freeze("member1-scheduler");
    fleet.up(&[]).ok();
    wait_binding(&fleet, |it| it["metadata"]["annotations"]["navarch.io/moves"].as_str().unwrap().contains("held"));
    fleet.kill("navarch");
    fleet.up(&[]).ok();
    fleet.thaw("member1-scheduler");
    wait_home(&fleet);

    drain_and_rebalance(&fleet);
}

fn drain_and_rebalance(fleet: &Fleet) {
    let hub = fleet.hub();
    hub.patch(
        "propagationpolicy",
        "resilient",
        json!({"metadata": {"annotations": {"navarch.io/failback-after": null}}}),
    );
    hub.apply(&format!("{}\n---\n{}", config_map("settings", "{}"), policy("settings", "ConfigMap/settings", "{}")));
    fleet.member(3).wait_for("configmap", "settings", |_| true);
    fleet.navarch(&["drain", "nowhere"]).fails(2, "has no cluster");
    assert_eq!(fleet.navarch(&["cordon", "member3"]).ok(), "cluster/member3 cordoned\n");

    fleet.freeze("member2-scheduler");
    let waiting = fleet.navarch(&["drain", "member3", "--timeout", "0s"]);
    assert!(waiting.stdout.contains("Deployment default/resilient"), "{waiting:?}");
    waiting.fails(1, "2 object(s) have not left");
    hub.wait_for("resourcebinding", "settings-configmap", |it| {
        condition(it, "navarch.io/Settled")["reason"] == "StillNeeded"
    });
    assert_eq!(ready(fleet, &[3]).unwrap(), [2]);
    fleet.thaw("member2-scheduler");
    assert_eq!(fleet.navarch(&["drain", "member3", "--timeout", "2m"]).ok(), "cluster/member3 drained\n");
    assert_eq!(ready(fleet, &[1, 2, 3]).unwrap(), [3, 3, 0]);
    assert_eq!(fleet.member(3).find("configmap", "settings").unwrap(), None);

    fleet.navarch(&["uncordon", "member3"]).ok();
    fleet.member(3).wait_for("configmap", "settings", |_| true);
    assert_eq!(ready(fleet, &[1, 2, 3]).unwrap(), [3, 3, 0]);
    hub.apply(
        &REBALANCE.replace(
            "  ttlSeconds",
            "    - {apiVersion: v1, kind: Secret, namespace: default, name: none}\n  ttlSeconds",
        ),
    );
    let status =
        &hub.wait_for("workloadrebalancer", "resilient", |it| it["status"]["finishTime"].is_string())["status"];
    let results: Value =
        status["observedWorkloads"].as_array().unwrap().iter().map(|it| json!([it["result"], it["reason"]])).collect();
    assert_eq!(results, json!([["Successful", null], ["Failed", "ReferencedBindingNotFound"]]));
    eventually_eq("the rebalancing", [2, 2, 2], || ready(fleet, &[1, 2, 3]));
    hub.patch("workloadrebalancer", "resilient", json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    hub.wait_gone("workloadrebalancer", "resilient");
}

fn in_member1(overriders: &str) -> String {
    format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {{name: fault}},
           spec: {{overrideRules: [{{targetCluster: {{clusterNames: [member1]}}, overriders: {overriders}}}]}}}}"
    )
}

#[test]
fn a_workload_that_fails_in_one_cluster_moves_with_its_state() {
    let test = shared().namespace("app-failover");
    test.hub.apply(&in_member1("{imageOverrider: [{component: Tag, operator: replace, value: broken}]}"));
    let state = "statePreservation: {rules: [{aliasLabelName: example.com/had, jsonPath: '{.replicas}'}]}";
    let failover =
        format!("{{application: {{decisionConditions: {{tolerationSeconds: 3}}, purgeMode: Directly, {state}}}}}");
    test.hub.apply(&policy(
        "web",
        "Deployment",
        &format!("{{propagateDeps: true, failover: {failover}, placement: {{{FIRST_THEN_SECOND}}}}}"),
    ));
    // With a readiness gate that nobody opens, the replacement stays unhealthy, and so keeps what was handed to it.
    test.hub.apply(&deployment_with("web", 2, "{readinessGates: [{conditionType: example.com/gate}]}"));

    let heir = test.member(2).wait_for("deployment", "web", |_| true);
    assert_eq!(heir["metadata"]["labels"]["example.com/had"], "2");
    assert_eq!(test.member(1).find("deployment", "web").unwrap(), None, "the old copy goes first");
    assert_eq!(test.member(1).list("pod").unwrap().len(), 0, "and so do its pods");
    test.hub.wait_binding("web-deployment", "navarch.io/Settled", "False", "nowhere else to go");
}

#[test]
fn replicas_that_no_node_takes_go_to_another_cluster() {
    let test = shared().namespace("unschedulable");
    test.hub.apply(&in_member1(
        "{plaintext: [{path: /spec/template/spec/nodeSelector, operator: add, value: {no: node}}]}",
    ));
    let placement = "clusterAffinity: {clusterNames: [member1, member2]}, replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
    test.hub.apply(&policy("web", "Deployment", &format!("{{placement: {{{placement}}}}}")));
    test.hub.apply(&deployment("web", 2));
    test.wait_placed("deployment", "web", "member1=1 member2=1");

    let pod = eventually("an unschedulable pod", || {
        let pod = test.member(1).list("pod")?.pop().unwrap_or_default();
        ensure!(condition(&pod, "PodScheduled")["reason"] == "Unschedulable", "{pod}");
        Ok(pod)
    });
    let mut waiting = condition(&pod, "PodScheduled").clone();
    waiting["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
    test.member(1).patch_status("pod", pod["metadata"]["name"].as_str().unwrap(), json!({"conditions": [waiting]}));

    test.wait_placed("deployment", "web", "member2=2");
}
