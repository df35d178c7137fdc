//! What holds data is released when it only leaves a cluster, and deleted only with its template.

use navarch_api::ObjectRef;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::removal::Removal;
use navarch_api::work::ResourceHealth::Healthy;
use navarch_planner::{Action, Keep, Pass, Plan, Step, Terms, plan_cluster_removal};

use crate::fixture::EVEN;
use crate::hub::{Hub, check, claim, config_map, deployment};

const TAINT: &str = "taints: [{key: drain, effect: NoExecute, timeAdded: NOW}]";

fn place(hub: &mut Hub, clusters: &str, propagates: bool) {
    let terms =
        Vec::from_iter(clusters.split(' ').map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}")));
    hub.set_policy(
        "shop/p",
        &format!("placement: {{clusterAffinities: [{}]}}, propagateDeps: {propagates}", terms.join(", ")),
    );
}

/// `db` runs in `a`, with the claim `disk` and the ConfigMap `env`, and can go to `b`.
fn running(disk: &str, env: &str) -> Hub {
    let mut hub = Hub::new();
    place(&mut hub, "a b", true);
    hub.apply(&deployment("db"), "spec: {claim: disk, config: env}");
    hub.apply(&claim("disk"), disk);
    hub.apply(&config_map("env"), env);
    hub.settle(Healthy);
    assert_eq!(hub.counts(), "a=3");
    hub
}

/// Whether the copy in `a` is preserved, and what its member is told, once its Work has been deleted.
fn departure(hub: &mut Hub, object: &ObjectRef) -> (bool, Option<Removal>) {
    for _ in 0..10 {
        for template in [&deployment("db"), &claim("disk"), &config_map("env")] {
            hub.reconcile(template);
        }
        if hub.index().open_cluster("a").is_none() {
            let plan = plan_cluster_removal(hub.index(), "a", &Pass::new(0), hub.dry_run.now);
            hub.dry_run.carry_out(&plan);
        }
        if let Some(work) = hub.work(object, "a").filter(|work| work.terminating) {
            return (work.preserves, work.removal);
        }
        ["a", "b"].iter().for_each(|cluster| hub.report(cluster, Healthy));
        hub.wait(5);
    }
    panic!("{object} never leaves");
}

#[test]
fn a_claim_is_released_by_all_but_the_deletion_of_its_template() {
    type Mistake = fn(&mut Hub);
    let cases: [(Mistake, _); 7] = [
        (|hub| place(hub, "b", true), (true, Removal::Moved)),
        (|hub| place(hub, "a b", false), (true, Removal::Moved)),
        (|hub| hub.apply(&deployment("db"), "spec: {claim: other}"), (true, Removal::Moved)),
        (|hub| hub.delete(&deployment("db")), (true, Removal::Moved)),
        (|hub| hub.set_cluster("a", true, TAINT), (true, Removal::Moved)),
        (|hub| hub.set_cluster("a", true, "terminating: true"), (true, Removal::ClusterRemoved)),
        (|hub| hub.delete(&claim("disk")), (false, Removal::TemplateDeleted)),
    ];
    for (number, (mistake, (preserves, removal))) in cases.into_iter().enumerate() {
        let mut hub = running("", "");
        mistake(&mut hub);
        assert_eq!(departure(&mut hub, &claim("disk")), (preserves, Some(removal)), "case {number}");
    }
}

#[test]
fn an_annotation_says_otherwise() {
    let marked = |holds: bool| format!("metadata: {{annotations: {{navarch.io/holds-data: '{holds}'}}}}");
    for (object, expected) in [(claim("disk"), (false, None)), (config_map("env"), (true, Some(Removal::Moved)))] {
        let mut hub = running(&marked(false), &marked(true));
        place(&mut hub, "b", true);
        assert_eq!(departure(&mut hub, &object), expected, "{object}");
    }
}

#[test]
fn a_claim_that_is_deleted_just_after_its_workload_is_not_released() {
    let mut hub = running("", "");
    hub.delete(&deployment("db"));
    (0..2).for_each(|_| drop(hub.reconcile(&deployment("db"))));
    let waiting = hub.reconcile(&claim("disk"));
    assert!(waiting.requeue_at.is_some());
    check(waiting, "a: Keep JustDropped");
    hub.delete(&claim("disk"));
    assert_eq!(departure(&mut hub, &claim("disk")), (false, Some(Removal::TemplateDeleted)));
}

#[test]
fn a_deletion_in_the_foreground_waits_for_the_copies() {
    let (mut hub, db) = (running("", ""), deployment("db"));
    hub.apply(&db, "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z', finalizers: [foregroundDeletion]}");
    hub.dry_run.delete_binding(&hub.binding(&db).unwrap().key());
    check(hub.reconcile(&db), "a: Remove");
    check(hub.reconcile(&db), "");
    assert!(hub.binding(&db).is_some());
    hub.report("a", Healthy);
    hub.reconcile(&db);
    assert!(hub.binding(&db).is_none());
}

#[test]
fn copies_that_no_policy_claims_do_not_change() {
    let (mut hub, key) = (running("", ""), navarch_api::Key::new("shop", "o"));
    let rule = "overrideRules: [{overriders: {labelsOverrider: [{operator: add, value: {overridden: here}}]}}]";
    hub.set_override(key.clone(), Some(rule));
    hub.settle(Healthy);
    let specs = |hub: &Hub| Vec::from_iter(hub.works().iter().map(|work| work.full().spec));
    let before = specs(&hub);

    hub.dry_run.index.set_policy(&navarch_api::Key::new("shop", "p"), None);
    hub.settle(Healthy);
    check(hub.reconcile(&deployment("db")), "a: Apply");
    hub.set_override(key, None);
    hub.settle(Healthy);
    check(hub.reconcile(&config_map("env")), "a: Blocked Unclaimed, a: Keep Unreplaced");
    hub.dry_run.delete_binding(&hub.binding(&deployment("db")).unwrap().key());
    hub.settle(Healthy);
    assert_eq!(specs(&hub), before);
}

#[test]
fn a_work_that_awaits_a_late_write_stays_until_a_successor_needs_its_name() {
    let (mut hub, db) = (running("", ""), deployment("db"));
    place(&mut hub, "b", true);
    departure(&mut hub, &db);
    let work = hub.work(&db, "a").unwrap();
    let may_go = |hub: &Hub| hub.index().awaits_finalizer_change(hub.index().work(&work.key).unwrap());
    let vacated = Observation { generation: work.generation, outcome: Some(Outcome::Vacated), objects: vec![] };
    hub.dry_run.index.observe(&work.key, &work.uid, vacated, hub.dry_run.now);
    assert!(!may_go(&hub));

    place(&mut hub, "a", true);
    hub.reconcile(&db);
    assert!(may_go(&hub));
}

#[test]
fn a_stateful_set_loses_claims_when_it_is_scaled_down_but_not_when_its_replicas_move() {
    let (mut hub, db) = (Hub::new(), ObjectRef { kind: "StatefulSet".into(), ..deployment("db") });
    let mut step = |clusters: &str, replicas: u32| {
        let selectors = "resourceSelectors: [{apiVersion: apps/v1, kind: StatefulSet}]";
        hub.set_policy(
            "shop/p",
            &format!("{selectors}, placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}, {EVEN}}}"),
        );
        hub.apply(
            &db,
            &format!("spec: {{replicas: {replicas}, persistentVolumeClaimRetentionPolicy: {{whenScaled: Delete}}}}"),
        );
        hub.settle(Healthy);
        let spec = &hub.work(&db, "a").unwrap().full().spec.workload.manifests[0]["spec"];
        format!("{} {}", spec["replicas"], spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"].as_str().unwrap())
    };
    let seen = [step("a", 6), step("a", 4), step("a, b", 4), step("a, b", 6), step("a, b", 2)];
    assert_eq!(seen, ["6 Delete", "4 Delete", "2 Retain", "3 Retain", "1 Delete"]);
}

#[test]
fn a_release_that_was_cut_off_stands_when_the_template_is_deleted() {
    let mut hub = running("", "");
    let work = hub.work(&claim("disk"), "a").unwrap();
    let terms = Terms { preserves: true, removal: Some(Removal::Moved), ..Terms::of(&work) };
    let step = Step { cluster: "a".into(), action: Action::Keep { work, terms, why: Keep::InUse }, rendered: None };
    hub.dry_run.carry_out(&Plan { clusters: vec![step], ..Plan::default() });
    hub.delete(&claim("disk"));
    assert_eq!(departure(&mut hub, &claim("disk")), (true, Some(Removal::Moved)));
}

#[test]
fn a_member_is_told_that_a_stateful_set_goes_with_its_template() {
    let (mut hub, db) = (Hub::new(), ObjectRef { kind: "StatefulSet".into(), ..deployment("db") });
    hub.set_policy("shop/p", "resourceSelectors: [{apiVersion: apps/v1, kind: StatefulSet}], placement: {}");
    hub.apply(&db, "spec: {replicas: 1}");
    hub.settle(Healthy);
    hub.delete(&db);
    (0..3).for_each(|_| drop(hub.reconcile(&db)));
    let work = hub.work(&db, "a").unwrap();
    assert_eq!((work.terminating, work.preserves, work.removal), (true, false, Some(Removal::TemplateDeleted)));
}
