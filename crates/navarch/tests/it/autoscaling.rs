//! FederatedHPA and CronFederatedHPA, on the usage that simulated nodes report.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::pull::edge::{Edge, NAME, WORKS};

const QUICKSTART: &str = include_str!("../../../../examples/quickstart.yaml");
const EXAMPLE: &str = include_str!("../../../../examples/autoscaling.yaml");
const AT_ONCE: &str = "behavior: {scaleDown: {stabilizationWindowSeconds: 0}}";

/// A member lists a kind's objects where an adapter would list a metric's series.
const QUEUE: &str = "
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
 metadata: {name: jobs.external.metrics.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
 spec: {group: external.metrics.k8s.io, scope: Namespaced, names: {kind: Series, plural: jobs},
  versions: [{name: v1beta1, served: true, storage: true,
   schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
---
{apiVersion: external.metrics.k8s.io/v1beta1, kind: Series, metadata: {name: waiting}, value: '50'}";

/// Each pod requests 10m of CPU, and uses `cpu`.
fn workload(name: &str, replicas: u32, cpu: &str) -> String {
    let pod = "{containers: [{name: app, image: app, resources: {requests: {cpu: 10m}}}]}";
    let mut object = yaml(&deployment_with(name, replicas, pod));
    json_patch::merge(&mut object, &using(cpu));
    object.to_string()
}

fn using(cpu: &str) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {"navarch.io/simulated-usage": format!("cpu={cpu}")}}}}})
}

fn autoscaler(name: &str, target: &str, terms: &str) -> String {
    format!(
        "{{apiVersion: autoscaling.karmada.io/v1alpha1, kind: FederatedHPA, metadata: {{name: {name}}},
           spec: {{scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {target}}}, {terms}}}}}"
    )
}

fn cron(name: &str, target: &str, rules: &str) -> String {
    format!(
        "{{apiVersion: autoscaling.karmada.io/v1alpha1, kind: CronFederatedHPA, metadata: {{name: {name}}},
           spec: {{scaleTargetRef: {{{target}}}, rules: [{rules}]}}}}"
    )
}

#[track_caller]
fn wait_reason(hub: &Api, name: &str, type_: &str, reason: &str) -> String {
    let found = hub.wait_for("fhpa", name, |it| condition(it, type_)["reason"] == reason);
    condition(&found, type_)["message"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_replicas(hub: &Api, name: &str, replicas: u32) {
    hub.wait_for("deployment", name, |it| it["spec"]["replicas"] == replicas);
}

#[test]
fn the_example_scales_up_and_explain_says_why_also_to_a_team() {
    let test = shared().namespace("fhpa");
    test.hub.apply(QUICKSTART);
    test.hub.patch("deployment", "web", using("100m"));
    test.hub.apply(EXAMPLE);
    test.wait_placed("deployment", "web", "member1=2 member2=4 member3=6");
    assert!(test.hub.wait_event("web", "SuccessfulRescale").contains("cpu is above its target"));
    let status = test.hub.wait_for("fhpa", "web", |it| it["status"]["desiredReplicas"] == 12)["status"].take();
    assert_eq!((&status["observedGeneration"], status["lastScaleTime"].is_string()), (&json!(1), true));
    assert_eq!(
        status["currentMetrics"][0]["resource"]["current"],
        json!({"averageUtilization": 200, "averageValue": "100m"})
    );

    let explain = |user: &str, object: &str| test.fleet.navarch_as(user, &["explain", object, "-n", &test.name]);
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE},
          roleRef: {kind: ClusterRole, name: navarch-team}, subjects: [{kind: User, name: $NAMESPACE-viewer}, {kind: User, name: $NAMESPACE}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view},
 roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: $NAMESPACE-viewer}]}",
    );
    test.hub.apply(&grant("Role", "{apiGroups: [apps, work.karmada.io], resources: ['*'], verbs: [get, list]}"));
    let own = test.fleet.navarch(&["explain", "deploy/web", "-n", &test.name]).ok();
    let teams = eventually("the viewer's rights", || {
        explain(&format!("{}-viewer", test.name), "cronfhpa/office-hours").result()
    });
    for (text, expected) in [&own, &teams].into_iter().flat_map(|text| {
        ["FederatedHPA web (3 to 12)", "cpu calls for", "200%", "m requested", "minReplicas 6"].map(|it| (text, it))
    }) {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    println!("{own}");
    assert!(!eventually("the other's rights", || explain(&test.name, "deploy/web").result()).contains("FederatedHPA"));
    explain(&test.name, "fhpa/web").fails(1, "you may not get federatedhpas");
}

#[test]
fn an_autoscaler_that_has_a_rival_stands_still_and_says_why() {
    let test = shared().namespace("rivals");
    let hub = &test.hub;
    hub.apply(&policy("all", "Deployment", &only("member2")));
    let names = ["twice", "retained", "theirs"];
    names.iter().for_each(|name| drop(hub.apply(&deployment(name, 1))));
    hub.patch(
        "deployment",
        "retained",
        json!({"metadata": {"labels": {"resourcetemplate.karmada.io/retain-replicas": "true"}}}),
    );
    test.member(2).apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: own},
          spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: theirs}}}",
    );
    names.iter().for_each(|name| drop(hub.wait_binding(&format!("{name}-deployment"), "FullyApplied", "True", "")));
    hub.apply(&autoscaler("first", "twice", "maxReplicas: 3"));
    hub.apply(&autoscaler("lost", "none", "maxReplicas: 3"));
    names.iter().for_each(|name| drop(hub.apply(&autoscaler(name, name, "minReplicas: 2, maxReplicas: 3"))));
    assert!(wait_reason(hub, "twice", "ScalingActive", "AmbiguousSelector").contains("FederatedHPA first"));
    assert!(wait_reason(hub, "theirs", "ScalingActive", "MemberAutoscaler").contains("own in member2"));
    wait_reason(hub, "retained", "ScalingActive", "ReplicasRetained");
    assert!(hub.wait_event("lost", "FailedGetScaleTargetRef").contains("does not exist"));
    assert_eq!(names.map(|name| hub.get("deployment", name).unwrap()["spec"]["replicas"].take()), [1, 1, 1]);
}

#[test]
fn admission_completes_an_autoscaler_and_refuses_what_could_not_run() {
    let test = shared().namespace("fhpa-admission");
    let spec =
        test.hub.apply(&autoscaler("a", "web", "maxReplicas: 3, behavior: {scaleUp: {tolerance: 0.05}}"))["spec"]
            .take();
    assert_eq!(
        (&spec["minReplicas"], &spec["metrics"][0]["resource"]["target"]["averageUtilization"]),
        (&json!(1), &json!(80))
    );
    let (up, down) = (&spec["behavior"]["scaleUp"], &spec["behavior"]["scaleDown"]);
    assert_eq!((&up["tolerance"], &up["stabilizationWindowSeconds"]), (&json!("0.05"), &json!(0)));
    assert_eq!(down, &yaml("{selectPolicy: Max, policies: [{type: Percent, value: 100, periodSeconds: 15}]}"));
    let rule = |schedule: &str| format!("{{name: a, schedule: '{schedule}', targetReplicas: 1}}");
    for (object, expected) in [
        (autoscaler("b", "web", "minReplicas: 4, maxReplicas: 3"), "spec.maxReplicas"),
        (cron("c", "apiVersion: apps/v1, kind: Deployment, name: web", &rule("0 0 L * *")), "spec.rules[0].schedule"),
        (cron("d", "apiVersion: v1, kind: Node, name: web", &rule("@daily")), "has no namespace"),
    ] {
        let refusal = test.hub.try_apply(&object).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn an_autoscaler_says_when_its_replicas_find_no_cluster_or_no_node() {
    let test = shared().namespace("fhpa-room");
    let hub = &test.hub;
    let by_room =
        "{placement: {replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}}}";
    hub.apply(&policy("many", "Deployment/many", by_room));
    hub.apply(&policy("large", "Deployment/large", &only("member1")));
    hub.apply(&deployment_with(
        "large",
        1,
        "{containers: [{name: app, image: app, resources: {requests: {cpu: 999}}}]}",
    ));
    hub.apply(&workload("many", 1, "100m"));
    for binding in ["many-deployment", "large-deployment"] {
        hub.wait_binding(binding, "FullyApplied", "True", "");
    }
    hub.patch("deployment", "many", json!({"spec": {"replicas": 50000}}));
    hub.wait_binding("many-deployment", "Scheduled", "False", "");
    for name in ["many", "large"] {
        hub.apply(&autoscaler(name, name, "maxReplicas: 90000"));
    }
    assert!(wait_reason(hub, "many", "ScalingLimited", "ReplicasNotPlaced").starts_with("only 1 of 50000"));
    assert!(wait_reason(hub, "large", "ScalingLimited", "PodsUnschedulable").ends_with("in member1"));
    for name in ["many", "large"] {
        hub.delete("deployment", name);
    }
}

#[test]
fn mistakes_are_named_by_admission_explain_and_status() {
    let test = shared().namespace("fhpa-mistakes");
    let (hub, navarch) = (&test.hub, |args: &[&str]| test.fleet.navarch(&[args, &["-n", &test.name]].concat()));
    hub.apply(&policy("all", "Deployment", &only("member2")));
    hub.apply(&deployment("web", 1));
    hub.apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: plain},
          spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    let mistyped = |name, right, wrong| autoscaler(name, "web", "maxReplicas: 3").replace(right, wrong);
    let rule = "{name: a, schedule: '@yearly', targetReplicas: 1}";
    let advice = "write apiVersion: apps/v1 and kind: Deployment";
    for (object, expected) in [
        (mistyped("lower", "Deployment", "deployment"), advice),
        (mistyped("core", "apps/v1", "v1"), advice),
        (mistyped("daemons", "Deployment", "DaemonSet"), "no scale subresource"),
        (cron("later", "apiVersion: apps/v2, kind: Deployment, name: web", rule), "write apiVersion: apps/v1"),
        (cron("rollout", "apiVersion: example.com/v1, kind: Nothing, name: web", rule), "serves no kind Nothing"),
    ] {
        let created = run(hub.kubectl_command().args(["create", "-f", "-"]), &yaml(&object).to_string());
        assert!(created.stderr.contains(expected), "{created:?}");
    }
    hub.apply(&crate::services::shared_service("absent", "types: [CrossCluster]"));
    hub.wait_for("mcs", "absent", |it| condition(it, "ServiceApplied")["status"] == "False");
    wait_reason(hub, "lower", "AbleToScale", "FailedGetScaleTargetRef");

    navarch(&["explain", "fhpa/lower"]).fails(1, advice);
    navarch(&["explain", "fhpa/core"]).fails(1, advice);
    navarch(&["explain", "mcs/absent"]).fails(1, "does nothing: Service");
    let (explained, status) = (navarch(&["explain", "deploy/web"]).ok(), navarch(&["status"]).ok());
    for (text, expected) in [
        (&explained, "HorizontalPodAutoscaler plain does nothing"),
        (&explained, "no kind deployment"),
        (&status, "no kind deployment"),
        (&status, "absent is not on the hub"),
    ] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
}

#[test]
fn overdue_rules_run_once_and_a_failure_is_recorded() {
    let test = shared().namespace("cron");
    let hub = &test.hub;
    let run = |name: &str, target: &str, values: &[&str]| {
        let rules =
            values.iter().enumerate().map(|(at, value)| format!("{{name: r{at}, schedule: '@yearly', {value}}}"));
        hub.apply(&cron(name, target, &Vec::from_iter(rules).join(", ")));
        let histories = |it: &Value| it["status"]["executionHistories"].as_array().cloned().unwrap_or_default();
        let mut entries = histories(&hub.wait_for("cronfhpa", name, |it| histories(it).len() == values.len()));
        entries.iter_mut().for_each(|entry| entry["nextExecutionTime"] = "2020-01-01T00:00:00Z".into());
        hub.patch_status("cronfhpa", name, json!({"executionHistories": entries}));
        histories(&hub.wait_for("cronfhpa", name, |it| histories(it)[0]["nextExecutionTime"] != "2020-01-01T00:00:00Z"))
    };
    hub.apply(&deployment("web", 0));
    let entries = run(
        "replicas",
        "apiVersion: apps/v1, kind: Deployment, name: web",
        &["targetReplicas: 2", "targetReplicas: 3"],
    );
    assert_eq!(hub.get("deployment", "web").unwrap()["spec"]["replicas"], 3);
    let [success] = &entries[0]["successfulExecutions"].as_array().unwrap()[..] else { panic!("{entries:?}") };
    assert_eq!((&success["scheduleTime"], &success["appliedReplicas"]), (&json!("2020-01-01T00:00:00Z"), &json!(2)));
    // As Helm 4 does it, without force.
    let reapply = |object: &str| {
        crate::harness::run(
            hub.kubectl_command().args(["apply", "--server-side", "-f", "-"]),
            &yaml(object).to_string(),
        )
        .ok()
    };
    reapply(&deployment("web", 1));

    hub.apply(&policy("all", "Deployment", &only("member3")));
    hub.wait_binding("web-deployment", "FullyApplied", "True", "");
    hub.apply(&autoscaler("web", "web", "maxReplicas: 5"));
    let target = "apiVersion: autoscaling.karmada.io/v1alpha1, kind: FederatedHPA, name: web";
    let entries = run("bounds", target, &["targetMinReplicas: 4", "targetMinReplicas: 6"]);
    assert!(entries[1]["failedExecutions"][0]["message"].as_str().unwrap().contains("above maxReplicas 5"));
    hub.wait_event("bounds", "ScaleFailed");
    test.wait_placed("deployment", "web", "member3=4");
    let scaled = hub.wait_for("fhpa", "web", |it| it["status"]["desiredReplicas"] == 4);
    assert_eq!(scaled["status"]["currentReplicas"], 4);
    assert!(test.fleet.navarch(&["status", "-n", &test.name]).ok().contains("the last run of rule r1 failed"));
    reapply(&autoscaler("web", "web", "minReplicas: 2, maxReplicas: 5"));
}

#[test]
fn a_pull_member_is_measured_by_its_agent_and_a_silent_member_holds_the_count() {
    let edge = Edge { fleet: Fleet::unstarted() };
    let fleet = &edge.fleet;
    fleet.up(&["--members=2"]).ok();
    fleet.navarch(&["unjoin", "member1", "--cluster-context=member1"]).ok();
    edge.register(fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let _agent = edge.agent();
    edge.wait_ready();
    let test = fleet.namespace("shop");
    let (hub, works) = (&test.hub, fleet.hub().within(WORKS));
    hub.apply(&policy("all", "Deployment", "{}"));
    hub.apply(&workload("web", 2, "1m"));
    test.wait_placed("deployment", "web", "member1=2 member2=2");

    // Only the Pull member sees the queue. The other has no such metric, which stops no scale-up.
    test.member(1).apply(QUEUE);
    let queue = "{type: External, external: {metric: {name: jobs}, target: {type: AverageValue, averageValue: 8}}}";
    hub.apply(&autoscaler("web", "web", &format!("maxReplicas: 9, metrics: [{queue}], {AT_ONCE}")));
    test.wait_placed("deployment", "web", "member1=4 member2=4");

    fleet.freeze("member2-apiserver");
    let idle = hub.apply(&autoscaler("web", "web", &format!("maxReplicas: 9, {AT_ONCE}")));
    let held = hub.wait_for("fhpa", "web", |it| {
        it["status"]["observedGeneration"] == idle["metadata"]["generation"]
            && condition(it, "ScalingActive")["status"] == "True"
    });
    let limited = condition(&held, "ScalingLimited");
    assert_eq!((&limited["reason"], &held["status"]["desiredReplicas"]), (&json!("ClusterSilent"), &json!(4)));
    assert!(limited["message"].as_str().unwrap().ends_with("of member2"), "{limited}");
    assert_eq!(held["status"]["navarch.io/decision"]["clusters"][1]["name"], NAME);
    fleet.thaw("member2-apiserver");
    wait_replicas(hub, "web", 1);

    let measured = || Ok(works.list("work")?.iter().filter(|it| it["status"]["navarch.io/usage"].is_object()).count());
    assert_eq!(measured().unwrap(), 1);
    hub.delete("fhpa", "web");
    eventually_eq("the agent to stop measuring", 0, measured);
}

/// Each autoscaler has a Deployment with one pod, in one of the members.
#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn many_autoscalers() {
    let (count, namespaces) = (setting("NAVARCH_BENCH_AUTOSCALERS", 1000), setting("NAVARCH_BENCH_NAMESPACES", 10));
    // The smallest member has room for 220 pods.
    let members = count.div_ceil(200);
    let fleet = Fleet::benchmarked(&["--members", &members.to_string()]);
    let (everywhere, pids) = (fleet.hub().within(""), fleet.pids());
    let teams = Vec::from_iter((0..namespaces).map(|_| fleet.namespace("bench")));
    let each = |object: &dyn Fn(&str) -> String| {
        for (number, team) in (0..count).zip(teams.iter().cycle()) {
            team.hub.apply(&object(&format!("web-{number}")));
        }
    };
    let wait_all = |kind: &str, is_done: &dyn Fn(&Value) -> bool| {
        // Each step has the harness's time limit.
        for done in (0..count).step_by(100).chain([count]) {
            eventually_eq(&format!("{done} of the {kind}"), true, || {
                sleep(Duration::from_secs(1));
                Ok(everywhere.list(kind)?.iter().filter(|it| is_done(it)).count() as u64 >= done)
            });
        }
    };
    let show = |when: &str| {
        let (window, processes) =
            (Duration::from_secs(setting("NAVARCH_BENCH_SECONDS", 60)), ["navarch", "hub-apiserver"]);
        // The last statuses are still being written.
        sleep(Duration::from_secs(15));
        let before = processes.map(|name| cpu_time(pids[name]));
        sleep(window);
        for (name, before) in processes.into_iter().zip(before) {
            let share = 100.0 * (cpu_time(pids[name]) - before).div_duration_f64(window);
            let (now, peak) = (memory(pids[name], "VmRSS"), memory(pids[name], "VmHWM"));
            println!("{when}: {name} takes {share:.1}% of a core and {now:.1} MiB, {peak:.1} MiB at the peak");
        }
    };
    for (team, member) in teams.iter().zip((1..=members).cycle()) {
        team.hub.apply(&policy("all", "Deployment", &only(&format!("member{member}"))));
    }
    each(&|name| workload(name, 1, "8m"));
    wait_all("deployments", &|it| it["status"]["readyReplicas"] == 1);
    show(&format!("{count} workloads"));
    each(&|name| autoscaler(name, name, "maxReplicas: 5"));
    wait_all("fhpa", &|it| condition(it, "ScalingActive")["status"] == "True");
    show(&format!("with {count} autoscalers"));
}
