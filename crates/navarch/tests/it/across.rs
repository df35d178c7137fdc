//! `logs`, `exec`, `describe`, `events` and `get --watch`, across members. `pods::logs` has real containers.

use std::collections::BTreeSet;
use std::process::Stdio;

use anyhow::ensure;
use serde_json::json;

use crate::harness::{
    Namespace, Outcome, Running, bare, condition, config_map, deployment_with, eventually, grant, only, policy, shared,
};

fn words<'a>(test: &'a Namespace, line: &'a str) -> Vec<&'a str> {
    let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
    [command, "-n", &test.name].into_iter().chain(rest.split_whitespace()).collect()
}

fn navarch(test: &Namespace, line: &str) -> Outcome {
    test.fleet.navarch(&words(test, line))
}

fn start(test: &Namespace, line: &str) -> Running {
    Running::start(test.fleet.navarch_command().args(words(test, line)))
}

/// `web`, with an init container, and one ready pod in each of the first two members.
fn with_web(hint: &str) -> Namespace<'static> {
    let test = shared().namespace(hint);
    test.hub.apply(&policy("web", "Deployment", &only("member1, member2")));
    test.hub.apply(&deployment_with("web", 1, "{initContainers: [{name: init, image: init}]}"));
    for number in [1, 2] {
        test.member(number).wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 1);
    }
    eventually("the proxy", || navarch(&test, "get pods").result());
    test
}

/// The lines in order, without the pods' names.
fn nameless(log: &str) -> Vec<String> {
    let line = |line: &str| {
        let parts = Vec::from_iter(line.splitn(3, '/'));
        format!("{}/{}", parts[0], parts[2])
    };
    let mut lines = Vec::from_iter(log.lines().map(line));
    lines.sort();
    lines
}

#[test]
fn logs_come_from_every_pod_with_kubectls_flags() {
    let test = with_web("logs");
    let ready = ["[member1/app] (simulated) ready", "[member2/app] (simulated) ready"];
    assert_eq!(nameless(&navarch(&test, "logs deploy/web --tail 1").ok()), ready);
    assert_eq!(navarch(&test, "logs -l app=web --all-containers").ok().lines().count(), 8);
    assert_eq!(
        nameless(&navarch(&test, "logs deploy/web -c init -C member2 --tail=1").ok()),
        ["[member2/init] (simulated) ready"]
    );
    assert_eq!(navarch(&test, "logs deploy/web --since-time 2100-01-01T00:00:00Z").ok(), "");
    let pod = test.member(1).list("pods").unwrap()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(
        navarch(&test, &format!("logs {pod} -C member1 --since 1h")).ok(),
        "(simulated) started\n(simulated) ready\n"
    );
    assert!(navarch(&test, &format!("logs {pod} --timestamps --prefix=false")).ok().starts_with("20"));

    navarch(&test, "logs deploy/web --previous").fails(1, "has no previous log");
    navarch(&test, "logs deploy/web -c db").fails(1, "has no container db, only init, app");
    navarch(&test, "logs deploy/absent").fails(1, "found no deploy/absent");
    navarch(&test, "logs deploy/absent -f").fails(1, "found no deploy/absent");
    navarch(&test, "logs deploy/web -l app=web").fails(2, "cannot be used with");

    navarch(&test, "exec deploy/web -- true").fails(2, "several clusters (member1, member2); choose one with -C");
    navarch(&test, &format!("exec {pod} -- true")).fails(1, "simulated node");

    let mut command = test.fleet.navarch_command();
    command.args(words(&test, "logs deploy/web -f")).stdout(std::io::pipe().unwrap().1).stderr(Stdio::piped());
    let unread = Outcome::from(command.output().unwrap());
    assert!(unread.code == Some(0) && !unread.stderr.contains("error"), "{unread:?}");
}

#[test]
fn following_picks_up_new_pods_and_clusters_and_ends_with_a_job() {
    let test = with_web("follow");
    let following = start(&test, "logs deploy/web -f");
    following.wait_for("both pods", |log| log.lines().count() == 4);
    test.hub.apply(&policy("web", "Deployment", "{}"));
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    let log = following.wait_for("six pods", |log| log.matches(" ready\n").count() >= 6);
    assert_eq!(
        (log.lines().count(), BTreeSet::from_iter(log.lines()).len(), log.matches("[member3/").count()),
        (12, 12, 4)
    );

    let pod = "{restartPolicy: Never, containers: [{name: app, image: app}]}";
    test.member(3).apply(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {{template: {{spec: {pod}}}}}}}"
    ));
    assert_eq!(navarch(&test, "logs job/once -f --prefix=false").ok(), "(simulated) started\n(simulated) ready\n");
}

#[test]
fn objects_are_described_and_events_listed_and_watched() {
    let test = with_web("describe");
    eventually("the Events", || {
        let text = navarch(&test, "describe deploy/web").result()?;
        ensure!(text.matches("ScalingReplicaSet").count() == 2 && text.contains("member2"), "{text}");
        Ok(())
    });
    assert_eq!(navarch(&test, "describe pod web").ok().matches("Controlled By:").count(), 2);
    navarch(&test, "describe pod absent").fails(1, "found no pod/absent");
    test.member(3).apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {a: hunter2}}, stringData: {key: hunter2}}",
    );
    let secret = navarch(&test, "describe secret db").ok();
    assert!(secret.contains("key:  7 bytes") && !secret.contains("hunter2") && !secret.contains("aHVud"), "{secret}");

    let scaled = navarch(&test, "events --for deploy/web --no-headers").ok();
    assert_eq!(scaled.matches("ScalingReplicaSet").count(), 2, "{scaled}");
    assert!(scaled.lines().all(|line| line.contains(" Deployment/web ")), "{scaled}");
    assert_eq!(navarch(&test, "events --for deploy/web --types warning -C member1").ok(), "");
    navarch(&test, "events --types odd").fails(2, "Warning");
    let watching = start(&test, "events --for deploy/web -w -C member1");
    watching.wait_for("the list", |text| text.starts_with("LAST SEEN"));
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 3}}));
    watching.wait_for("the new Event", |text| text.contains("to 3"));
}

#[test]
fn a_team_hears_nothing_of_the_clusters_that_it_may_not_use() {
    let test = with_web("team");
    let rules = "{apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [list]},
        {apiGroups: [cluster.karmada.io], resources: [clusters/proxy], resourceNames: [member1, member3], verbs: [get]}";
    test.hub.apply(&grant("ClusterRole", rules));
    test.member(1)
        .apply(&grant("Role", "{apiGroups: ['', apps], resources: [pods, pods/log, deployments], verbs: [get, list]}"));
    let as_team = |line: &str| test.fleet.navarch_as(&test.name, &words(&test, line));
    eventually("the grant to arrive", || as_team("get pods -C member1").result());
    for line in ["get pods", "logs deploy/web"] {
        let outcome = as_team(line);
        assert!(!outcome.stderr.contains("warning") && outcome.stdout.contains("member1"), "{outcome:?}");
        assert!(!outcome.ok().contains("member2"));
    }
    as_team("get pods -C member1,member3").fails(1, "could not read member3");
    as_team("get secrets").fails(1, "could not read member1, member2, member3");
    as_team("get secrets -w").fails(1, "could not read member1, member2, member3");
}

#[test]
fn a_watch_outlives_a_members_restart_and_repeats_nothing() {
    let fleet = bare();
    let test = fleet.namespace("watch");
    test.member(2).apply(&config_map("kept", "{}"));
    eventually("the proxy", || navarch(&test, "get cm").result());
    navarch(&test, "get cm,deploy -w").fails(2, "only one kind");
    navarch(&test, "get nonsense -w").fails(2, "none of these clusters serves");
    let watching = start(&test, "get cm kept during after -w --output-watch-events");
    watching.wait_for("the list", |text| text.contains("kept"));

    fleet.kill("member2-apiserver");
    test.member(1).apply(&config_map("during", "{}"));
    watching.wait_for("the other member", |text| text.contains("during"));
    fleet.up(&[]).ok();
    eventually("member2", || test.member(2).try_apply(&config_map("after", "{}")));
    watching.wait_for("the member that is back", |text| text.contains("after"));
    test.member(2).delete("configmap", "kept");
    let text = watching.wait_for("the deletion", |text| text.contains("DELETED"));
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace().take(3)).join(" "));
    let expected = [
        "EVENT NAME CLUSTER",
        "ADDED kept member2",
        "ADDED during member1",
        "ADDED after member2",
        "DELETED kept member2",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    assert_eq!(watching.stderr().matches("warning: member2: ").count(), 1, "{}", watching.stderr());
    test.hub.wait_for("cluster", "member2", |cluster| condition(cluster, "Ready")["status"] == "True");
}
