//! What a FederatedHPA decides, and which rules of a CronFederatedHPA are due.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

use std::time::Duration;

use jiff::Timestamp;
use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::report::{PodGroup, PodSums, Reading, Report};
use navarch_api::autoscaling::{self, FederatedHpa};
use navarch_planner::autoscale::pods::{self, Measured, Pod};
use navarch_planner::autoscale::{Answer, Decision, History, Workload, cron, decide, mistakes};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const CPU: &str = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}";
const UNLIMITED: &str = "{scaleUp: {policies: [{type: Pods, value: 999, periodSeconds: 1}]}, \
                         scaleDown: {stabilizationWindowSeconds: 0}}";

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(serde_saphyr::from_str::<Value>(text).unwrap()).unwrap()
}

fn at(time: &str) -> Timestamp {
    format!("2030-01-{time}:00Z").parse().unwrap()
}

/// From 1 to 50 replicas.
fn autoscaler(metrics: &str, behavior: &str) -> FederatedHpa {
    let target = "scaleTargetRef: {kind: Deployment, name: web}";
    let mut it = yaml(&format!("{{spec: {{{target}, maxReplicas: 50, metrics: [{metrics}], behavior: {behavior}}}}}"));
    autoscaling::default(&mut it);
    it
}

/// Each cluster is `SHARE:READING`, with further readings after `&`. A reading is `-` if it has failed, `=VALUE`, or the
/// percent that each ready pod uses of its 100m, followed by `,UNREADY,MISSING`. A share alone is a silent cluster.
fn workload(current: i32, clusters: &str) -> Workload {
    let answer = |(position, text): (usize, &str)| {
        let (share, readings) = text.split_once(':').unwrap_or((text, ""));
        let share: i32 = share.parse().unwrap();
        let reading = |text: &str| match text.strip_prefix('=') {
            _ if text == "-" => Reading::Failed("no".into()),
            Some(value) => Reading::Value(value.parse::<i64>().unwrap() * 1000),
            None => {
                let numbers = Vec::from_iter(text.split(',').map(|it| it.parse::<u32>().unwrap()).chain([0, 0]));
                let group = |pods: u32| PodGroup { pods, requests: i64::from(pods) * 100 };
                let ready = share as u32 - numbers[1] - numbers[2];
                let usage = i64::from(ready * numbers[0]);
                Reading::Pods(PodSums {
                    usage,
                    ready: group(ready),
                    unready: group(numbers[1]),
                    missing: group(numbers[2]),
                })
            }
        };
        let report = (!readings.is_empty()).then(|| Report {
            spec_replicas: share,
            status_replicas: share,
            ready_pods: share as u32,
            selector: "app=web".into(),
            readings: readings.split('&').map(reading).collect(),
            ..Report::default()
        });
        Answer { cluster: format!("c{position}"), share, report: report.ok_or("it is not Ready".into()) }
    };
    Workload {
        current,
        scheduled: current,
        scheduling_failure: None,
        clusters: clusters.split(' ').enumerate().map(answer).collect(),
    }
}

fn once(autoscaler: &FederatedHpa, workload: &Workload) -> Decision {
    decide(autoscaler, workload, &History::default(), at("01T00:00"))
}

/// `expected` is the count, and then reasons of conditions.
#[track_caller]
fn check(metrics: &str, current: i32, clusters: &str, expected: &str) {
    let decision = once(&autoscaler(metrics, UNLIMITED), &workload(current, clusters));
    let mut expected = expected.split(' ');
    assert_eq!(decision.desired.to_string(), expected.next().unwrap(), "{decision:#?}");
    expected.for_each(|reason| assert!(decision.conditions.iter().any(|it| it.reason == reason), "{decision:#?}"));
}

/// One pass a minute in one cluster. Each of `demand` is the count at which the metric is on target, or `-` for silence.
#[track_caller]
fn check_passes(behavior: &str, mut current: i32, demand: &str, expected: &str) {
    let (autoscaler, mut now) =
        (autoscaler(&named("External", "AverageValue, averageValue: 1"), behavior), at("01T00:00"));
    let (mut history, mut counts) = (History::starting_at(current, vec![], now), Vec::new());
    for demand in demand.split(' ') {
        let cluster = if demand == "-" { current.to_string() } else { format!("{current}:={demand}") };
        let decision = decide(&autoscaler, &workload(current, &cluster), &history, now);
        history.record(&autoscaler.spec, decision.recommended, decision.desired - current, now);
        (current, now) = (decision.desired, now + Duration::from_secs(60));
        counts.push(current.to_string());
    }
    assert_eq!(counts.join(" "), expected);
}

fn named(type_: &str, target: &str) -> String {
    let source =
        format!("describedObject: {{kind: Service, name: web}}, metric: {{name: m}}, target: {{type: {target}}}");
    format!("{{type: {type_}, {}: {{{source}}}}}", type_.to_lowercase())
}

#[test]
fn divided_replicas_are_a_total_and_duplicated_ones_are_for_each_cluster() {
    check(CPU, 6, "2:100 4:100", "12 ValidMetricFound DesiredWithinRange");
    check(CPU, 2, "2:150 2:50 2:100", "4");
    check(CPU, 6, "2:55 4:55", "6");
    check(CPU, 6, "2:45 4:45", "6");
    check(CPU, 6, "2:56 4:56", "7");
    check(CPU, 6, "6:0", "1 TooFewReplicas");
    check(CPU, 6, "6:900", "50 TooManyReplicas");
    check(&named("Pods", "AverageValue, averageValue: 10m"), 3, "1:10 2:40", "9");
}

#[test]
fn a_count_that_finds_no_room_is_not_multiplied_again() {
    let waiting = Workload { current: 12, ..workload(6, "2:100 4:100") };
    assert_eq!(once(&autoscaler(CPU, UNLIMITED), &waiting).desired, 12);
}

#[test]
fn a_count_that_is_not_placed_rises_no_further_and_says_so() {
    let unplaced = |clusters| {
        let workload = Workload { current: 8, scheduling_failure: Some("no room".into()), ..workload(4, clusters) };
        let decision = once(&autoscaler(CPU, UNLIMITED), &workload);
        let limited = decision.conditions.iter().find(|it| it.type_ == "ScalingLimited").unwrap();
        assert!(limited.holds && limited.message.starts_with("only 4 of 8") && limited.message.ends_with("no room"));
        (decision.desired, limited.reason)
    };
    assert_eq!([unplaced("4:400"), unplaced("4:25")], [(8, "ReplicasNotPlaced"), (2, "ReplicasNotPlaced")]);
}

#[test]
fn a_cluster_that_answers_is_not_called_silent() {
    let decision = once(&autoscaler(CPU, UNLIMITED), &workload(4, "2:- 2:-"));
    let reasons = Vec::from_iter(decision.conditions.iter().map(|it| it.reason));
    assert_eq!(reasons, ["SucceededGetScale", "FailedGetResourceMetric"]);
    assert!(decision.reasoning.clusters.iter().all(|it| !it.silent));
}

#[test]
fn a_mistake_is_blamed_on_its_own_field() {
    let warned = |metric: &str| {
        String::from_iter(mistakes::warnings(&autoscaler(metric, "null")).into_iter().map(|it| it.problem))
    };
    assert_eq!(warned(CPU), "");
    assert!(warned(&CPU.replace("averageUtilization", "averageValue")).contains("cpu is kept at 50 a pod"));
    assert!(warned(&CPU.replace("cpu", "CPU")).contains("no resource named CPU"));
    let cron = yaml(
        "{spec: {scaleTargetRef: {apiVersion: autoscaling/v2, kind: FederatedHPA, name: web},
          rules: [{name: up, schedule: '@daily', targetMinReplicas: 9}]}}",
    );
    assert_eq!(Vec::from_iter(mistakes::cron_faults(&cron).into_iter().map(|it| it.field)), ["spec.scaleTargetRef"]);
}

#[test]
fn a_rolling_updates_surge_adds_no_replicas() {
    let mut surging = workload(2, "3:40");
    surging.clusters[0].share = 2;
    assert_eq!(once(&autoscaler(CPU, UNLIMITED), &surging).desired, 2);
}

#[test]
fn pods_that_are_not_known_count_against_the_change() {
    check(CPU, 4, "4:100,2", "4");
    check(CPU, 4, "4:200,1,1", "8");
    check(CPU, 10, "10:10,0,1", "4");
    check(CPU, 4, "4:10,0,2", "4");
    check(CPU, 4, "4:0,4", "4 FailedGetResourceMetric");
}

#[test]
fn a_silent_cluster_lets_the_count_rise_but_not_fall() {
    check(CPU, 6, "2:10 4", "6 ClusterSilent");
    check(CPU, 6, "2:10 4:-", "6 MetricMissing");
    check(CPU, 6, "2:100 4", "12 ClusterSilent");
    check(CPU, 6, "2 4", "6 ClusterSilent FailedGetResourceMetric");
    check(CPU, 60, "20 40", "50 TooManyReplicas");
    check(&named("Object", "Value, value: 100"), 4, "2:=50 2", "4 ClusterSilent");
}

#[test]
fn an_objects_metric_is_summed_and_of_an_external_one_the_largest_counts() {
    check(&named("Object", "Value, value: 100"), 4, "2:=100 2:=100", "8");
    check(&named("Object", "AverageValue, averageValue: 10"), 2, "2:=60 2:=60", "6");
    let queue = named("External", "AverageValue, averageValue: 10");
    check(&queue, 4, "2:=100 2:=90", "10");
    check(&queue, 4, "2:=100 2", "10");
    let mut summing = autoscaler(&queue, UNLIMITED);
    summing.metadata.annotations = Some([(autoscaling::EXTERNAL_METRICS.into(), "sum".into())].into());
    assert_eq!(once(&summing, &workload(4, "2:=100 2:=90")).desired, 19);
}

#[test]
fn the_largest_proposal_wins_and_a_failed_metric_stops_only_a_scale_down() {
    let both = format!("{CPU}, {}", named("External", "Value, value: 10"));
    check(&both, 4, "4:25&=20", "8");
    check(&both, 4, "4:25&-", "4 FailedGetExternalMetric");
    check(&both, 4, "4:100&-", "8 ValidMetricFound");
}

#[test]
fn a_workload_at_zero_or_with_a_members_autoscaler_is_left_alone() {
    check(CPU, 0, "0", "0 ScalingDisabled");
    let mut contested = workload(60, "60:100");
    contested.clusters[0].report.as_mut().unwrap().rival = Some("theirs".into());
    let decision = once(&autoscaler(CPU, UNLIMITED), &contested);
    assert_eq!((decision.desired, decision.conditions[1].reason), (60, "MemberAutoscaler"));
}

#[test]
fn windows_and_policies_pace_the_count() {
    check_passes("null", 1, "20 20 20 20", "4 8 16 20");
    check_passes("null", 8, "2 2 2 2 2 2", "8 8 8 8 8 2");
    check_passes("{scaleDown: {stabilizationWindowSeconds: 100}}", 8, "2 - - - 2 2", "8 8 8 8 8 2");
    check_passes("{scaleUp: {stabilizationWindowSeconds: 100}}", 2, "5 6 6 6", "2 2 6 6");
    check_passes("{scaleUp: {policies: [{type: Pods, value: 2, periodSeconds: 100}]}}", 2, "9 9 9 9", "4 4 6 6");
    let policies =
        "policies: [{type: Pods, value: 1, periodSeconds: 30}, {type: Percent, value: 50, periodSeconds: 30}]";
    for (select, expected) in [("Max", "4 2"), ("Min", "8 7"), ("Disabled", "9 9")] {
        let behavior = format!("{{scaleDown: {{stabilizationWindowSeconds: 0, selectPolicy: {select}, {policies}}}}}");
        check_passes(&behavior, 9, "1 1", expected);
    }
    check_passes("{scaleUp: {tolerance: '0.01'}}", 20, "21", "21");
    check_passes("{scaleUp: {tolerance: '0.5'}}", 20, "30", "20");
}

#[test]
fn pods_are_sorted_by_what_their_sample_is_worth() {
    let container =
        |name: &str| json!({"name": name, "resources": {"requests": {"cpu": "100m"}}, "restartPolicy": "Always"});
    let pod = |name: &str, phase: &str, ready_since: &str| {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(ready_since)});
        let spec = json!({"containers": [container("app")], "initContainers": [{"name": "init"}, container("proxy")]});
        json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": phase, "startTime": at(ready_since), "conditions": [ready]}})
    };
    let mut all = [
        pod("old", "Running", "01T00:00"),
        pod("new", "Running", "01T01:00"),
        pod("waits", "Pending", "01T00:00"),
        pod("unsampled", "Running", "01T00:00"),
        pod("failed", "Failed", "01T00:00"),
    ];
    all[3]["spec"]["resources"] = json!({"requests": {"cpu": "1"}});
    let all = all.map(|pod| serde_json::from_value::<Pod>(pod).unwrap());
    let usage = "containers: [{name: app, usage: {cpu: 30m}}, {name: proxy, usage: {cpu: 1500000n}}]";
    let sample = |name| {
        yaml(&format!("{{metadata: {{name: {name}}}, timestamp: '{}', window: 15.2s, {usage}}}", at("01T01:00")))
    };
    let samples = pods::by_name(["old", "new", "failed"].map(sample).into());
    let sums = |resource, container| {
        let measured = Measured { resource, container, needs_requests: true };
        let sums = pods::resource_sums(&all.each_ref(), &samples, measured, at("01T01:01"))?;
        Ok::<_, String>((sums.usage, [sums.ready, sums.unready, sums.missing].map(|it| (it.pods, it.requests))))
    };
    assert_eq!(sums("cpu", None), Ok((32, [(1, 200), (2, 400), (1, 1000)])));
    assert_eq!(sums("cpu", Some("app")), Ok((30, [(1, 100), (2, 200), (1, 100)])));
    assert!(sums("memory", None).unwrap_err().contains("container app requests no memory"));
    assert!(sums("CPU", None).unwrap_err().contains("no resource named CPU"));
    assert!(sums("cpu", Some("ap")).unwrap_err().contains("no pod has a container ap"));
}

#[test]
fn a_scales_selector_is_read_as_it_is_printed() {
    let text = "app=web,!old,tier in (a,b),track notin (canary),zone";
    assert_eq!(pods::parse_selector(text).unwrap().to_string(), text);
    assert_eq!(pods::parse_selector("cores>2"), None);
}

#[test]
fn a_missed_rule_runs_once_unless_it_was_suspended_or_edited() {
    let mut stored: CronFederatedHpa = yaml(
        "{spec: {scaleTargetRef: {kind: Deployment, name: web}, rules: [
           {name: up, schedule: '0 8 * * *', targetReplicas: 9, failedHistoryLimit: 0},
           {name: down, schedule: '0 20 * * *', targetReplicas: 1},
           {name: also, schedule: '0 8 * * *', targetReplicas: 8}]}}",
    );
    let due = |it: &CronFederatedHpa, now| Vec::from_iter(cron::agenda(it, at(now)).due.iter().map(|due| due.rule));
    assert!(due(&stored, "01T08:00").is_empty(), "nothing runs at creation");
    stored.status = cron::agenda(&stored, at("01T07:00")).status;
    assert_eq!([due(&stored, "01T07:59"), due(&stored, "01T08:00")], [vec![], vec![0, 2]]);
    assert_eq!([due(&stored, "01T21:00"), due(&stored, "05T09:00")], [vec![0, 2, 1], vec![1, 0, 2]]);

    let mut agenda = cron::agenda(&stored, at("01T09:00"));
    agenda.record(&stored, agenda.due[0], Err("no".into()), at("01T09:00"));
    agenda.record(&stored, agenda.due[1], Ok(()), at("01T09:00"));
    let [up, _, also] = &agenda.status.execution_histories[..] else { panic!() };
    assert_eq!((up.failed_executions.len(), up.next_execution_time), (0, Some(at("02T08:00").into())));
    assert_eq!(also.successful_executions[0].schedule_time, Some(at("01T08:00").into()));

    (stored.spec.rules[0].suspend, stored.spec.rules[1].target_replicas) = (true, Some(2));
    assert_eq!(due(&stored, "01T21:00"), [2]);
    assert_eq!(cron::agenda(&stored, at("01T21:00")).status.execution_histories[0].next_execution_time, None);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_count_stays_within_its_bounds_and_never_falls_while_a_cluster_is_silent(
        clusters in prop::collection::vec((1..12_i32, prop::option::weighted(0.7, 0..400_u32)), 1..5),
        earlier in 1..50_i32,
        behavior in prop::sample::select(vec!["null", "{}", UNLIMITED]),
    ) {
        let text = |(share, usage): &(i32, Option<u32>)| usage.map_or(share.to_string(), |it| format!("{share}:{it}"));
        let current = clusters.iter().map(|(share, _)| share).sum();
        let workload = workload(current, &Vec::from_iter(clusters.iter().map(text)).join(" "));
        let history = History::starting_at(earlier, vec![], at("01T00:00"));
        let desired = decide(&autoscaler(CPU, behavior), &workload, &history, at("01T00:01")).desired;
        let least = if clusters.iter().any(|(_, usage)| usage.is_none()) { current } else { 1 };
        prop_assert!((least..=50).contains(&desired));
    }

    #[test]
    fn no_report_of_an_agent_breaks_the_arithmetic(usage: i64, requests: i64, pods: u32, replicas: i32) {
        let group = PodGroup { pods, requests };
        let sums = Reading::Pods(PodSums { usage, ready: group, unready: group, missing: group });
        let mut workload = workload(4, "2:1 2:1");
        for report in workload.clusters.iter_mut().flat_map(|it| &mut it.report) {
            report.readings = vec![sums.clone(), Reading::Value(usage)];
            (report.status_replicas, report.ready_pods) = (replicas, pods);
        }
        let metrics = format!("{CPU}, {}", named("Object", "AverageValue, averageValue: 9E"));
        let desired = once(&autoscaler(&metrics, "{}"), &workload).desired;
        prop_assert!((1..=50).contains(&desired));
    }
}
