//! Statuses in the template's own terms, as the tools that wait for them judge.

use navarch_api::binding::{AggregatedStatusItem, ReasonCode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{DONE, current, fields};
use crate::Interpreter;
use crate::json::{self, int, is_true};
use crate::testing::*;

fn helms(api_version: &str, kind: &str, spec: &str) -> Value {
    let metadata = "{generation: 2, creationTimestamp: t0, annotations: {meta.helm.sh/release-name: shop}}";
    object(api_version, kind, &format!("metadata: {metadata}, spec: {{{spec}}}, status: {{observedGeneration: 1}}"))
}

/// Also checks that the same items would cause no second write.
#[track_caller]
fn aggregate(template: &Value, items: &[AggregatedStatusItem]) -> Value {
    let once = wait(Interpreter::default().aggregate(template, items)).unwrap().unwrap();
    assert_eq!(wait(Interpreter::default().aggregate(&once, items)).unwrap().unwrap(), once);
    once
}

fn hold(item: &mut AggregatedStatusItem, reason: ReasonCode) {
    (item.applied, item.applied_message, item.reason) = (false, "not yet".to_owned(), Some(reason));
}

/// Conditions are expected as `Type=Status`.
#[track_caller]
fn check(template: &Value, items: &[AggregatedStatusItem], expected: &str) {
    let mut status = aggregate(template, items)["status"].take();
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        *condition = format!("{}={}", json::text(condition, "/type"), json::text(condition, "/status")).into();
    }
    for (field, value) in fields(expected).as_object().unwrap() {
        assert_eq!(&status[field], value, "{field} of {status}");
    }
}

#[test]
fn a_tools_mark_chooses_the_form_unless_the_annotation_does() {
    let replicas = |metadata: &str| {
        let template = object("apps/v1", "Deployment", &format!("metadata: {{{metadata}}}, spec: {{replicas: 2}}"));
        let aggregated = wait(Interpreter::default().aggregate(&template, &items([DONE; 3].map(current))));
        aggregated.map(|it| int(&it.unwrap(), "/status/replicas")).map_err(|error| error.cause.to_string())
    };
    for (metadata, expected) in [
        ("labels: {app.kubernetes.io/instance: shop}", 6),
        ("annotations: {meta.helm.sh/release-name: shop}", 2),
        ("annotations: {helm.sh/hook: pre-upgrade}", 2),
        ("annotations: {argocd.argoproj.io/sync-wave: '1'}", 2),
        ("labels: {kustomize.toolkit.fluxcd.io/name: apps}", 2),
        ("annotations: {navarch.io/status: template}", 2),
        ("annotations: {navarch.io/status: sum, meta.helm.sh/release-name: shop}", 6),
    ] {
        assert_eq!(replicas(metadata), Ok(expected), "{metadata}");
    }
    let refusal = r#"the annotation navarch.io/status must be template or sum, and is "sums""#;
    assert_eq!(replicas("annotations: {navarch.io/status: sums}"), Err(refusal.to_owned()));
}

#[test]
fn counters_show_the_share_that_the_fleet_has_reached() {
    let template = helms("apps/v1", "Deployment", "replicas: 4");
    let starting = "specReplicas: 2, replicas: 2, updatedReplicas: 2";
    let expected = "replicas: 4, updatedReplicas: 4, availableReplicas: 2, unavailableReplicas: 2";
    check(&template, &items([DONE, starting].map(current)), expected);
    let mut staged = items([DONE, DONE].map(current));
    hold(&mut staged[1], ReasonCode::EarlierRevision);
    check(&template, &staged, "updatedReplicas: 2, availableReplicas: 4, observedGeneration: 1");
    hold(&mut staged[0], ReasonCode::Unscaled);
    check(&helms("apps/v1", "Deployment", "replicas: 5000"), &staged, "updatedReplicas: null, availableReplicas: 4");
    check(&template, &[], "replicas: null, unavailableReplicas: 4, observedGeneration: 1");
}

#[test]
fn a_canary_that_times_out_fails_the_wait_at_once() {
    let stuck = "specReplicas: 2, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]";
    let mut staged = items([stuck, DONE].map(current));
    hold(&mut staged[1], ReasonCode::EarlierRevision);
    let expected = "observedGeneration: 2, conditions: [Available=False, Progressing=False]";
    check(&helms("apps/v1", "Deployment", "replicas: 2"), &staged, expected);
}

#[test]
fn a_daemon_set_is_observed_once_every_cluster_is_done() {
    let (done, old) = ("updatedNumberScheduled: 1, numberAvailable: 1", "numberAvailable: 1");
    let reports = |both: [&str; 2]| items(both.map(|it| current(&format!("desiredNumberScheduled: 1, {it}"))));
    let (rolling, on_delete) =
        (helms("apps/v1", "DaemonSet", ""), helms("apps/v1", "DaemonSet", "updateStrategy: {type: OnDelete}"));
    check(&rolling, &reports([done, done]), "observedGeneration: 2, desiredNumberScheduled: 2");
    check(&rolling, &reports([done, old]), "observedGeneration: 1");
    check(&on_delete, &reports([done, old]), "observedGeneration: 2");
    check(&on_delete, &reports([done, "numberAvailable: 0"]), "observedGeneration: 1");
}

#[test]
fn a_budget_shows_its_tightest_cluster_and_an_autoscaler_its_largest() {
    let budget = helms("policy/v1", "PodDisruptionBudget", "");
    let loose = "currentHealthy: 3, disruptionsAllowed: 2, conditions: [{type: DisruptionAllowed, status: 'True'}]";
    let tight = "currentHealthy: 1, conditions: [{type: DisruptionAllowed, status: 'False', reason: InsufficientPods}]";
    let allowed = "currentHealthy: 3, observedGeneration: 2, conditions: [DisruptionAllowed=True]";
    check(&budget, &items([loose, loose].map(current)), allowed);
    check(&budget, &items([loose, tight].map(current)), "currentHealthy: 1, conditions: [DisruptionAllowed=False]");
    check(&budget, &items([loose, "-"].map(current)), "observedGeneration: 1, conditions: null");

    let scaler = helms("autoscaling/v2", "HorizontalPodAutoscaler", "");
    let report = |count: u8, able: &str| {
        let status =
            format!("status: {{currentReplicas: {count}, conditions: [{{type: AbleToScale, status: '{able}'}}]}}");
        wait(Interpreter::default().status(&object("autoscaling/v2", "HorizontalPodAutoscaler", &status)))
            .unwrap()
            .unwrap()
    };
    check(
        &scaler,
        &items([report(2, "True"), report(5, "True")]),
        "currentReplicas: 5, conditions: [AbleToScale=True]",
    );
    check(&scaler, &items([report(2, "False"), report(5, "True")]), "conditions: [AbleToScale=False]");
    let idle = fields("conditions: [{type: AbleToScale, status: 'False', reason: FailedGetScale}]");
    check(&scaler, &items([idle.clone(), report(5, "True")]), "conditions: [AbleToScale=True]");
    check(&scaler, &items([idle]), "conditions: [AbleToScale=False]");
    check(&scaler, &items([report(2, "True"), Value::Null]), "conditions: null");
}

const COMPLETE: &str =
    "succeeded: 2, startTime: t1, completionTime: t2, conditions: [{type: Complete, status: 'True'}]";

#[test]
fn a_job_that_ran_earlier_has_completed_there() {
    let helms = helms("batch/v1", "Job", "completions: 2");
    let mut plain = helms.clone();
    json::remove(&mut plain, "/metadata/annotations");
    let beside = |other: &str| {
        let mut items = items(["-", other].map(fields));
        hold(&mut items[0], ReasonCode::Finished);
        items
    };
    let complete = "succeeded: 2, conditions: [SuccessCriteriaMet=True, Complete=True]";
    for template in [&helms, &plain] {
        check(template, &beside("-")[..1], &format!("{complete}, startTime: t0, completionTime: t0"));
        check(template, &beside(COMPLETE), &format!("{complete}, startTime: t1, completionTime: t2"));
        check(template, &beside("active: 1, startTime: t1"), "active: 1, startTime: t1, conditions: null");
    }
}

#[test]
fn the_end_of_an_earlier_job_of_the_same_name_does_not_count() {
    let failed = "failed: 7, conditions: [{type: Failed, status: 'True'}]";
    for earlier in [COMPLETE, failed] {
        let mut items = items([COMPLETE, earlier].map(fields));
        hold(&mut items[1], ReasonCode::EarlierRevision);
        check(&helms("batch/v1", "Job", "completions: 2"), &items, "succeeded: 1, failed: null, conditions: null");
    }
}

/// Whether kstatus (Helm 4, Flux), `kubectl rollout status` and Argo CD, and Helm 3 take a workload for done. Helm 3
/// cannot judge a Deployment on the hub, so kubectl stands in for it there.
fn verdicts(object: &Value) -> [bool; 3] {
    let count = |field: &str| int(object, &format!("/status/{field}"));
    let (status, strategy) = (&object["status"], &object["spec"]["updateStrategy"]);
    let (wanted, replicas, updated) = (int(object, "/spec/replicas"), count("replicas"), count("updatedReplicas"));
    let (ready, available) = (count("readyReplicas"), count("availableReplicas"));
    let has_one_revision = status["currentRevision"] == status["updateRevision"];
    let is_whole = replicas == wanted && ready >= wanted;
    let verdicts = match (json::text(object, "/kind"), strategy["rollingUpdate"]["partition"].as_i64()) {
        ("Deployment", _) => {
            let kubectl = updated >= wanted && replicas <= updated && available >= updated;
            let is_finished =
                json::condition(status, "Progressing").is_some_and(|it| it["reason"] == "NewReplicaSetAvailable");
            [kubectl && is_whole && is_finished && is_true(status, "Available"), kubectl, kubectl]
        }
        ("ReplicaSet", _) => {
            [is_whole && available >= wanted && count("fullyLabeledReplicas") >= wanted, available >= wanted, true]
        }
        _ if strategy["type"] == "OnDelete" => [true, ready >= wanted, true],
        (_, Some(partition)) => {
            let is_updated = updated >= wanted - partition;
            let helm = is_updated && ready == wanted && (partition > 0 || has_one_revision);
            [is_whole && is_updated, ready >= wanted && is_updated, helm]
        }
        (_, None) => {
            let kstatus = is_whole && count("currentReplicas") >= wanted;
            [kstatus, ready >= wanted, updated >= wanted && ready == wanted].map(|done| done && has_one_revision)
        }
    };
    verdicts.map(|done| done && count("observedGeneration") == int(object, "/metadata/generation"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Current,
    Silent,
    HeldBack,
    OnEarlierTemplate,
    Unobserved,
}

fn standing() -> impl Strategy<Value = Standing> {
    use Standing::*;
    prop_oneof![12 => Just(Current), 1 => Just(Silent), 1 => Just(HeldBack), 1 => Just(OnEarlierTemplate), 1 => Just(Unobserved)]
}

/// A workload's copy. `asked_for` has nothing to do with the template's count, as under an override or an autoscaler.
#[derive(Clone, Debug)]
struct Member {
    standing: Standing,
    asked_for: i64,
    new: i64,
    old: i64,
    unready: i64,
}

fn member() -> impl Strategy<Value = Member> {
    let seldom = |range: std::ops::Range<i64>| prop_oneof![4 => Just(0), 1 => range];
    (standing(), 0..5i64, seldom(-2..3), seldom(1..3), any::<bool>(), seldom(1..3)).prop_map(
        |(standing, asked_for, surplus, old, is_surging, unready)| {
            let new = (asked_for + surplus - if is_surging { 0 } else { old }).max(0);
            Member { standing, asked_for, new, old, unready: unready.min(new + old) }
        },
    )
}

impl Member {
    fn copy_of(&self, template: &Value) -> Value {
        let (mut copy, pods) = (template.clone(), self.new + self.old);
        let made_from = if self.standing == Standing::OnEarlierTemplate { "1" } else { "2" };
        copy["metadata"] =
            json!({"generation": 5, "annotations": {"resourcetemplate.karmada.io/generation": made_from}});
        copy["spec"]["replicas"] = self.asked_for.into();
        let is_available = if pods - self.unready >= self.asked_for { "True" } else { "False" };
        copy["status"] = json!({
            "observedGeneration": if self.standing == Standing::Unobserved { 4 } else { 5 },
            "replicas": pods, "fullyLabeledReplicas": pods, "updatedReplicas": self.new,
            "readyReplicas": pods - self.unready, "availableReplicas": pods - self.unready,
            "currentReplicas": if self.old > 0 { self.old } else { self.new },
            "currentRevision": if self.old > 0 { "old" } else { "new" }, "updateRevision": "new",
            "conditions": [
                {"type": "Available", "status": is_available},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        });
        copy
    }
}

fn items_of(copies: impl Iterator<Item = (Standing, Value)>) -> Vec<AggregatedStatusItem> {
    let (standings, copies): (Vec<_>, Vec<_>) = copies.unzip();
    let mut items = items(copies.iter().map(|copy| wait(Interpreter::default().status(copy)).unwrap().unwrap()));
    for (item, standing) in items.iter_mut().zip(standings) {
        match standing {
            Standing::Silent => item.status = None,
            Standing::HeldBack => hold(item, ReasonCode::EarlierRevision),
            _ => {}
        }
    }
    items
}

const WORKLOADS: [(&str, &str); 6] = [
    ("Deployment", ""),
    ("ReplicaSet", ""),
    ("StatefulSet", "type: RollingUpdate"),
    ("StatefulSet", "rollingUpdate: {partition: 0}"),
    ("StatefulSet", "rollingUpdate: {partition: 2}"),
    ("StatefulSet", "type: OnDelete"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_workload_is_never_done_early_and_is_done_when_all_are(
        (kind, strategy) in prop::sample::select(&WORKLOADS[..]),
        wanted in 0..7i64,
        members in prop::collection::vec(member(), 0..4),
    ) {
        let template = helms("apps/v1", kind, &format!("replicas: {wanted}, updateStrategy: {{{strategy}}}"));
        let hub = aggregate(&template, &items_of(members.iter().map(|it| (it.standing, it.copy_of(&template)))));

        let is_done = |it: &Member| {
            it.standing == Standing::Current && it.new + it.old == it.asked_for && it.unready == 0
                && verdicts(&it.copy_of(&template)) == [true; 3]
        };
        prop_assert_eq!(verdicts(&hub), [!members.is_empty() && members.iter().all(is_done); 3], "{}", hub["status"]);

        let count = |field: &str| int(&hub, &format!("/status/{field}"));
        prop_assert!([0, count("availableReplicas"), count("readyReplicas"), count("replicas"), wanted].is_sorted());
        for field in ["updatedReplicas", "currentReplicas", "fullyLabeledReplicas"] {
            prop_assert!((0..=count("replicas")).contains(&count(field)), "{}", hub["status"]);
        }
    }

    #[test]
    fn a_job_is_never_done_early_and_fails_only_with_a_cluster(
        wanted in 1..5i64,
        rounds in prop::collection::vec(prop::collection::vec((standing(), 1..4i64, 0..6i64, 0..4i64), 1..4), 1..4),
    ) {
        let mut hub = helms("batch/v1", "Job", &format!("completions: {wanted}, backoffLimit: 2"));
        for members in rounds {
            let copies = members.iter().map(|&(standing, share, succeeded, failed)| {
                let end = if failed > 2 { "Failed" } else if succeeded >= share { "Complete" } else { "Running" };
                let status = format!("succeeded: {}, failed: {failed}, conditions: [{{type: {end}, status: 'True'}}]", succeeded.min(share));
                (standing, object("batch/v1", "Job", &format!("spec: {{completions: {share}}}, status: {{{status}}}")))
            });
            let before = hub;
            hub = aggregate(&before, &items_of(copies));

            let is_heard = |standing| !matches!(standing, Standing::Silent | Standing::HeldBack);
            let has_failed = members.iter().any(|&(standing, _, _, failed)| is_heard(standing) && failed > 2);
            let is_complete =
                !has_failed && members.iter().all(|&(standing, share, succeeded, _)| is_heard(standing) && succeeded >= share);
            prop_assert_eq!([is_true(&hub["status"], "Complete"), int(&hub, "/status/succeeded") >= wanted], [is_complete; 2]);
            prop_assert_eq!([is_true(&hub["status"], "Failed"), int(&hub, "/status/failed") > 2], [has_failed; 2]);
            prop_assert!(["/status/succeeded", "/status/failed"].iter().all(|path| int(&hub, path) >= int(&before, path)));
            if is_complete || has_failed {
                break;
            }
        }
    }
}
