//! A binding's status from its members' observations, and how long their answers are waited for.

use navarch_api::condition;
use navarch_api::keys::condition::FULLY_APPLIED;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::ResourceHealth::{Healthy, Unhealthy};
use navarch_api::{Key, ObjectRef};
use navarch_planner::status::{answers_due, summarize};

use crate::hub::{Hub, NAMESPACE, config_map, deployment};

fn web() -> ObjectRef {
    deployment("web")
}

fn place(hub: &mut Hub, clusters: &str, terms: &str) {
    hub.set_policy("shop/p", &format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}, {terms}"));
}

/// `web` has its Works, and no member has answered.
fn dispatched(clusters: &str) -> Hub {
    let mut hub = Hub::new();
    place(&mut hub, clusters, "");
    hub.apply(&web(), "spec: {config: env}");
    hub.reconcile(&web());
    hub
}

/// `web` is healthy in `a` when `change` comes. Expects each cluster's reason code, or `Applied`, and its health.
#[track_caller]
fn check(change: impl FnOnce(&mut Hub), expected: &str) {
    let mut hub = dispatched("a");
    hub.report("a", Healthy);
    change(&mut hub);
    hub.reconcile(&web());
    let status =
        summarize(hub.index(), &hub.binding(&web()).expect("it is bound"), hub.dry_run.now).expect("it is planned");
    let items = &status.aggregated_status;
    let shown = items.iter().map(|item| {
        assert_eq!((item.applied, item.applied_message.is_empty()), (item.reason.is_none(), item.reason.is_none()));
        let code = item.reason.map_or("Applied".to_owned(), |code| format!("{code:?}"));
        format!("{}: {code} {:?}", item.cluster_name, item.health.expect("every item has a health"))
    });
    assert_eq!(Vec::from_iter(shown).join(", "), expected);
    let is_fully_applied = !items.is_empty() && items.iter().all(|item| item.applied);
    assert_eq!(condition::is_true(&status.conditions, FULLY_APPLIED), is_fully_applied);
}

/// `web` is dispatched to `a` and `b`. Expects the seconds from then until their answers are due.
#[track_caller]
fn check_due(change: impl FnOnce(&mut Hub), expected: Option<i64>) {
    let mut hub = dispatched("a, b");
    let since = hub.dry_run.now;
    change(&mut hub);
    let due = answers_due(hub.index(), &hub.binding(&web()).expect("it is bound"), since);
    assert_eq!(due.map(|due| due.duration_since(since).as_secs()), expected);
}

fn edit(hub: &mut Hub) {
    hub.apply(&web(), "spec: {image: next}");
}

#[test]
fn health_counts_only_for_the_current_generation_in_a_ready_cluster() {
    check(|_| {}, "a: Applied Healthy");
    check(|hub| hub.report("a", Unhealthy), "a: Applied Unhealthy");
    check(edit, "a: Pending Unknown");
    check(|hub| hub.set_cluster("a", false, ""), "a: Applied Unknown");
}

#[test]
fn a_cluster_that_has_not_applied_its_work_says_why() {
    check(|hub| place(hub, "a, b", ""), "a: Applied Healthy, b: Pending Unknown");
    check(|hub| place(hub, "a", "suspension: {dispatching: true}"), "a: Suspended Unknown");
    let go_down = |hub: &mut Hub| {
        hub.set_cluster("a", false, "");
        edit(hub);
    };
    check(go_down, "a: ClusterNotReady Unknown");
    let refuse = |hub: &mut Hub| {
        let work = hub.work(&web(), "a").unwrap();
        let outcome = Some(Outcome::Failed { recreating: false, message: "forbidden".into() });
        let refusal = Observation { generation: work.generation, outcome, objects: Vec::new() };
        hub.dry_run.index.observe(&work.key, &work.uid, refusal, hub.dry_run.now);
    };
    check(refuse, "a: ApplyFailed Unknown");
}

#[test]
fn a_cluster_that_the_plan_holds_back_says_why() {
    check(
        |hub| place(hub, "b", "failover: {cluster: {purgeMode: Directly}}"),
        "a: Leaving Unknown, b: Pending Unknown",
    );
    check(|hub| place(hub, "a", "dependentOverrides: [absent]"), "a: MissingOverride Unknown");
    check(|hub| hub.confine(Some("not a selector")), "a: NotAllowed Unknown");
    let unclaim = |hub: &mut Hub| {
        hub.dry_run.index.set_policy(&Key::new(NAMESPACE, "p"), None);
        edit(hub);
    };
    check(unclaim, "a: Unclaimed Unknown");
    let need_config = |hub: &mut Hub| {
        hub.apply(&config_map("env"), "");
        place(hub, "a", "propagateDeps: true");
        edit(hub);
    };
    check(need_config, "a: AwaitingDependency Unknown");
    for (growth, expected) in [("replicas: 2", "a: Unscaled Unknown"), ("cpu: 2", "a: QuotaExceeded Unknown")] {
        let outgrow_quota = |hub: &mut Hub| {
            hub.set_quota(Some("overall: {cpu: 1}"));
            hub.apply(&web(), &format!("spec: {{{growth}}}"));
        };
        check(outgrow_quota, expected);
    }
}

#[test]
fn a_binding_has_no_status_until_it_is_planned_as_it_is() {
    let has_status = |hub: &Hub| summarize(hub.index(), &hub.binding(&web()).unwrap(), hub.dry_run.now).is_some();
    let mut hub = dispatched("a");
    assert!(has_status(&hub));
    hub.restart();
    assert!(!has_status(&hub));
    hub.reconcile(&web());
    hub.edit_binding(&web(), |binding| binding.metadata.generation = Some(9));
    assert!(!has_status(&hub));
}

#[test]
fn only_ready_clusters_that_have_not_answered_are_waited_for() {
    check_due(|_| {}, Some(3));
    check_due(|hub| hub.report("a", Healthy), Some(3));
    check_due(|hub| ["a", "b"].into_iter().for_each(|name| hub.report(name, Unhealthy)), None);
    check_due(|hub| ["a", "b"].into_iter().for_each(|name| hub.set_cluster(name, false, "")), None);
    let block = |hub: &mut Hub| {
        place(hub, "a, b", "dependentOverrides: [absent]");
        hub.reconcile(&web());
    };
    check_due(block, None);
}

#[test]
fn a_cluster_that_answers_for_other_works_is_given_longer() {
    for (seconds, expected) in [(2, 5), (20, 23), (29, 30)] {
        let answer_another = |hub: &mut Hub| {
            let api = deployment("api");
            hub.apply(&api, "");
            hub.reconcile(&api);
            hub.wait(seconds);
            hub.dry_run.answer(&hub.work(&api, "a").unwrap().key, Healthy);
        };
        check_due(answer_another, Some(expected));
    }
}
