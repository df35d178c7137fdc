//! A chart under a release: scripted cases, and random upgrades, rollbacks, outages and restarts.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::rollout::{Approval, Phase, Requests, Revision, RolloutStatus, StagedRollout, release_ref};
use navarch_api::{Key, ObjectRef};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::controllers::{Controllers, Member};
use crate::fixture::{EVEN, yaml};
use crate::hub::{CLUSTERS, Hub, NAMESPACE, claim, config_map, deployment, job};

const STAGES: &str = "stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest, approval: true}]";
const ROLLS_BACK: &str = "progressDeadlineSeconds: 60, onFailure: Rollback";
const EARLY: &str = "metadata: {annotations: {navarch.io/wave: '-1'}}";

/// A hub, and a user who keeps a chart on it as Helm does.
struct Shop {
    run: Controllers,
    /// Each object's fields, as last applied.
    installed: BTreeMap<ObjectRef, String>,
    /// How many turns the controllers get between two objects.
    turns: usize,
}

/// Only odd versions have `extra`, and every third `worker`. The Job of an even version keeps one name. `breaks` names
/// an object, and then the clusters in which it fails.
fn chart(version: u64, breaks: &str) -> BTreeMap<ObjectRef, String> {
    let migration = if version.is_multiple_of(2) { "migrate".to_owned() } else { format!("migrate-{version}") };
    let spec = |name: &str, rest: &str| {
        let clusters = breaks.strip_prefix(name).unwrap_or_default();
        format!("spec: {{version: {version}, breaks: '{clusters}', {rest}}}")
    };
    let code = format!("config: settings, needs: [settings, {migration}]");
    let task =
        spec("migrate", &format!("config: settings, needs: [settings], template: {{spec: {{image: {version}}}}}"));
    let mut objects = BTreeMap::from([
        (config_map("settings"), spec("settings", "")),
        (deployment("web"), spec("web", &code)),
        (deployment("api"), spec("api", &code)),
        (job(&migration), format!("{EARLY}, {task}")),
    ]);
    objects.extend((version % 2 == 1).then(|| (config_map("extra"), spec("extra", ""))));
    objects.extend(version.is_multiple_of(3).then(|| (deployment("worker"), spec("worker", &code))));
    objects
}

/// What a cluster that has `version` lists, but for Jobs. `worker` is not placed in `b`.
fn objects_of(version: u64, cluster: &str) -> String {
    let mut names = Vec::from_iter(chart(version, "").into_keys().filter(|it| it.kind != "Job").map(|it| it.name));
    names.retain(|name| (name.as_str(), cluster) != ("worker", "b"));
    names.sort();
    Vec::from_iter(names.iter().map(|name| format!("{name}@{version}"))).join(" ")
}

impl Shop {
    /// `terms` are the rollout policy's. `propagated` are the kinds that have a propagation policy.
    fn with(seed: u64, terms: &str, propagated: &[&str]) -> Self {
        let mut shop = Self { run: Controllers::new(seed), installed: BTreeMap::new(), turns: 3 };
        shop.set_rollout_policy("shop", Some(terms));
        let selector = |kind: &&str| {
            let api_version = [("Deployment", "apps/v1"), ("Job", "batch/v1")].into_iter().find(|(it, _)| it == kind);
            format!("{{apiVersion: {}, kind: {kind}}}", api_version.map_or("v1", |(_, version)| version))
        };
        let selectors = Vec::from_iter(propagated.iter().map(selector)).join(", ");
        shop.run.hub.set_policy("shop/all", &format!("resourceSelectors: [{selectors}], propagateDeps: true"));
        let worker = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: worker}], propagateDeps: true, \
                      placement: {clusterAffinity: {exclude: [b]}}";
        shop.run.hub.set_policy("shop/worker", worker);
        shop
    }

    fn new(terms: &str) -> Self {
        Self::with(0, terms, &["Deployment", "Job", "ConfigMap", "PersistentVolumeClaim"])
    }

    /// Version 1 is everywhere.
    fn installed(terms: &str) -> Self {
        let mut shop = Self::new(&format!("release: {{}}, {terms}"));
        shop.upgrade(1, "").expect("Complete 1 1 1");
        shop
    }

    fn set_rollout_policy(&mut self, name: &str, terms: Option<&str>) -> &mut Self {
        let policy =
            terms.map(|terms| yaml(&format!("metadata: {{namespace: shop, name: {name}}}, spec: {{{terms}}}")));
        self.run.hub.rollouts.set_policy(&mut self.run.hub.dry_run.index, Key::new(NAMESPACE, name), policy);
        self
    }

    fn apply(&mut self, objects: BTreeMap<ObjectRef, String>) -> Result<(), String> {
        let old = std::mem::replace(&mut self.installed, objects.clone());
        for (object, fields) in objects.iter().filter(|(object, fields)| old.get(object) != Some(fields)) {
            if object.kind == "Job" {
                self.run.hub.delete(object);
            }
            self.run.hub.apply(object, fields);
            self.run.take_turns(self.turns)?;
        }
        for object in old.keys().filter(|object| !objects.contains_key(object)) {
            self.run.hub.delete(object);
            self.run.take_turns(self.turns)?;
        }
        Ok(())
    }

    /// Lets `seconds` pass, a few at a time.
    fn pass(&mut self, seconds: i64) -> Result<(), String> {
        for step in [0, 6, 6, seconds] {
            self.run.hub.wait(step);
            self.run.settle()?;
        }
        Ok(())
    }

    fn rollout(&self, name: &str) -> Option<&StagedRollout> {
        self.run.hub.index().rollout_for(&release_ref(NAMESPACE, name)).map(|rollout| &**rollout)
    }

    fn status(&self) -> &RolloutStatus {
        &self.rollout("shop").expect("there is a release").status
    }

    fn request(&mut self, edit: impl FnOnce(&mut Requests, u32)) -> &mut Self {
        let mut rollout = self.rollout("shop").unwrap().clone();
        edit(&mut rollout.spec, rollout.status.revision);
        self.run.hub.rollouts.set_rollout(&mut self.run.hub.dry_run.index, &rollout);
        self
    }

    fn approve(&mut self) -> &mut Self {
        self.request(|spec, revision| {
            spec.approvals.push(Approval { revision, stage: "rest".into(), skip_soaks: false })
        })
    }

    fn undo(&mut self) -> &mut Self {
        self.request(|spec, revision| spec.aborted_revision = Some(revision))
    }

    #[track_caller]
    fn then(&mut self, step: impl FnOnce(&mut Self) -> Result<(), String>) -> &mut Self {
        if let Err(broken) = step(self).and_then(|()| self.pass(0)) {
            panic!("{}\nbroken: {broken}", self.run.log.join("\n"));
        }
        self
    }

    #[track_caller]
    fn upgrade(&mut self, version: u64, breaks: &str) -> &mut Self {
        self.then(|shop| shop.apply(chart(version, breaks)))
    }

    #[track_caller]
    fn edit(&mut self, change: impl FnOnce(&mut Hub)) -> &mut Self {
        change(&mut self.run.hub);
        self.then(|_| Ok(()))
    }

    /// Without Jobs.
    fn list(&self, cluster: &str) -> String {
        let all = self.run.copies.list(cluster);
        Vec::from_iter(all.split(' ').filter(|it| !it.starts_with("migrate"))).join(" ")
    }

    /// The one version of which the cluster has all objects and no others, or else what it has.
    fn version_in(&self, cluster: &str) -> String {
        let (all, mut versions) = (self.list(cluster), self.run.copies.versions(cluster));
        versions.find(|version| objects_of(*version, cluster) == all).map_or(format!("[{all}]"), |it| it.to_string())
    }

    /// The phase, then each cluster's version.
    #[track_caller]
    fn expect(&mut self, expected: &str) -> &mut Self {
        self.then(|_| Ok(()));
        let phase = self.rollout("shop").map_or("None".to_owned(), |rollout| format!("{:?}", rollout.status.phase));
        let seen = format!("{phase} {}", CLUSTERS.map(|cluster| self.version_in(cluster)).join(" "));
        assert!(seen == expected, "{}\nexpected {expected}, and found {seen}", self.run.log.join("\n"));
        self
    }

    /// The Jobs that have started since the last call, as `a:2 b:2`.
    #[track_caller]
    fn expect_runs(&mut self, expected: &str) -> &mut Self {
        let mut runs =
            Vec::from_iter(self.run.copies.started.drain(..).map(|(at, _, version)| format!("{at}:{version}")));
        runs.sort();
        assert_eq!(runs.join(" "), expected, "{}", self.run.log.join("\n"));
        self
    }
}

#[test]
fn an_upgrade_is_one_revision_with_one_approval_and_each_cluster_migrates_at_its_turn() {
    let mut shop = Shop::installed(STAGES);
    shop.expect_runs("a:1 b:1 c:1").upgrade(2, "").expect("AwaitingApproval 2 1 1").expect_runs("a:2");
    shop.approve().expect("Complete 2 2 2").expect_runs("b:2 c:2");
    shop.upgrade(3, "").expect("AwaitingApproval 3 2 2").approve().expect("Complete 3 3 3");
    let history = &shop.status().history;
    assert_eq!(Vec::from_iter(history.iter().map(|entry| entry.revision)), [1, 2, 3]);
    assert!(history[2].changes.contains(&"added Deployment worker".to_owned()), "{history:?}");
}

#[test]
fn a_hold_starts_no_rollout_and_makes_one_wait_past_its_deadline_without_failing() {
    let mut shop = Shop::installed(&format!("{STAGES}, {ROLLS_BACK}"));
    shop.edit(|hub| crate::drift::hold(hub, &deployment("web"), "a", 3600)).expect("Complete 1 1 1");
    assert_eq!(shop.status().revision, 1);
    shop.upgrade(2, "").then(|shop| shop.pass(600));
    assert_eq!((shop.status().phase, shop.version_in("b")), (Phase::Progressing, "1".to_owned()));
    assert!(shop.list("a").contains("web@1") && shop.list("a").contains("api@2"), "{}", shop.list("a"));
    assert!(shop.status().message.contains("held by ann"), "{}", shop.status().message);
    shop.then(|shop| shop.pass(3600)).expect("AwaitingApproval 2 1 1");
}

#[test]
fn one_broken_object_takes_back_all_with_what_was_added_and_removed_and_no_job_runs_again() {
    let mut shop = Shop::installed(&format!("{STAGES}, {ROLLS_BACK}"));
    shop.expect_runs("a:1 b:1 c:1").upgrade(6, "api a").then(|shop| shop.pass(60)).expect("RolledBack 1 1 1");
    assert_eq!(shop.status().failure, "a in stage canary stayed unhealthy for 60s (Deployment api)");
    shop.upgrade(1, "").expect("Complete 1 1 1").expect_runs("a:6");
}

#[test]
fn a_failed_migration_keeps_the_code_out_and_is_run_again_only_when_resumed() {
    let mut shop = Shop::installed(STAGES);
    shop.expect_runs("a:1 b:1 c:1").upgrade(3, "migrate a").expect("Failed [api@1 extra@1 settings@3 web@1] 1 1");
    shop.run.copies.is_mended = true;
    shop.then(|shop| shop.pass(600)).expect_runs("a:3");
    shop.request(|spec, _| spec.retries += 1).expect("AwaitingApproval 3 1 1").expect_runs("a:3");
}

#[test]
fn undo_and_a_rollback_of_the_chart_need_no_approval() {
    for rolls_chart_back in [false, true] {
        let mut shop = Shop::installed(STAGES);
        shop.upgrade(6, "").approve().expect("Complete 6 6 6").expect_runs("a:1 a:6 b:1 b:6 c:1 c:6");
        match rolls_chart_back {
            true => shop.upgrade(1, "").expect("Complete 1 1 1"),
            false => shop.undo().expect("RolledBack 1 1 1").upgrade(1, "").expect("Complete 1 1 1"),
        };
        shop.expect_runs("").upgrade(6, "").expect("AwaitingApproval 6 1 1").expect_runs("");
    }
}

#[test]
fn a_cluster_that_joins_gets_the_good_revision_in_order_even_if_its_objects_have_left_the_hub() {
    let mut shop = Shop::new(&format!("release: {{}}, {STAGES}"));
    shop.run.hub.dry_run.index.set_cluster("c", None);
    shop.upgrade(1, "").edit(|hub| hub.delete(&job("migrate-1"))).expect("Complete 1 1 []");
    assert_eq!(shop.status().revision, 1, "the end of a finished Job is no change");
    shop.upgrade(2, "").expect_runs("a:1 a:2 b:1").edit(|hub| hub.set_cluster("c", true, ""));
    shop.expect("AwaitingApproval 2 1 1").expect_runs("c:1");
}

#[test]
fn a_hook_waits_at_the_gate_and_does_not_run_once_it_is_deleted() {
    let mut shop = Shop::installed(STAGES);
    let hook = |hub: &mut Hub| hub.apply(&job("migrate-hook"), "spec: {version: 9, template: {}}");
    shop.expect_runs("a:1 b:1 c:1").edit(hook).expect("AwaitingApproval 1 1 1").expect_runs("a:9");
    shop.edit(|hub| hub.delete(&job("migrate-hook"))).expect("Complete 1 1 1").expect_runs("");
    shop.edit(hook).approve().expect("Complete 1 1 1").expect_runs("b:9 c:9");
}

#[test]
fn a_claim_that_a_revision_drops_stays_until_that_is_complete() {
    let mut shop = Shop::installed(STAGES);
    shop.edit(|hub| hub.apply(&claim("data"), "spec: {version: 1}")).approve().then(|_| Ok(()));
    shop.run.hub.delete(&claim("data"));
    shop.upgrade(2, "");
    assert!(shop.status().phase == Phase::AwaitingApproval && shop.list("a").contains("data@1"), "{}", shop.list("a"));
    shop.approve().expect("Complete 2 2 2");
}

#[test]
fn an_uninstall_is_staged_only_on_request_and_a_leftover_hook_does_not_hold_it_up() {
    let uninstall =
        |shop: &mut Shop| shop.apply(shop.installed.clone().into_iter().filter(|(it, _)| it.kind == "Job").collect());
    Shop::installed(STAGES).then(uninstall).expect("Complete [] [] []").expect_runs("a:1 b:1 c:1");
    let mut staged = Shop::installed(&format!("{STAGES}, stageDeletion: true"));
    staged.then(|shop| shop.apply(BTreeMap::new())).expect("AwaitingApproval [] 1 1").approve().expect("None [] [] []");
}

#[test]
fn a_claim_that_follows_its_workload_outlasts_a_trial_without_both() {
    let mut shop = Shop::with(0, &format!("release: {{}}, {STAGES}"), &["Deployment", "Job"]);
    let mut with_data = chart(2, "");
    with_data.extend([
        (claim("data"), "spec: {version: 2}".into()),
        (deployment("db"), "spec: {version: 2, claim: data}".into()),
    ]);
    shop.then(|shop| shop.apply(with_data)).upgrade(4, "").expect("AwaitingApproval [api@4 data@2 settings@4 web@4] [api@2 data@2 db@2 settings@2 web@2] [api@2 data@2 db@2 settings@2 web@2]");
    shop.undo().then(|shop| shop.pass(60));
    assert_eq!((shop.status().phase, shop.list("a")), (Phase::RolledBack, shop.list("b")));
    assert!(!shop.run.log.iter().any(|line| line.ends_with("loses data")));
    shop.request(|spec, _| (spec.aborted_revision, spec.retries) = (None, 1)).approve().expect("Complete 4 4 4");
    shop.undo().then(|shop| shop.pass(60));
    assert_eq!(
        (shop.status().phase, shop.list("c").as_str()),
        (Phase::RolledBack, "api@2 data@2 db@2 settings@2 web@2")
    );
}

#[test]
fn an_install_after_a_hook_or_a_leftover_is_a_first_delivery_and_repeats_no_job() {
    let only_jobs = |version| BTreeMap::from_iter(chart(version, "").into_iter().filter(|(it, _)| it.kind == "Job"));
    let mut shop = Shop::with(0, &format!("release: {{}}, {STAGES}"), &["Deployment", "Job"]);
    shop.edit(|hub| hub.apply(&job("migrate-hook"), "spec: {version: 9, template: {}}")).expect_runs("a:9 b:9 c:9");
    shop.upgrade(2, "").expect("Complete 2 2 2").expect_runs("a:2 b:2 c:2");
    shop.then(|shop| shop.apply(only_jobs(2))).expect("Complete [] [] []");
    shop.upgrade(2, "").expect("Complete 2 2 2").expect_runs("");
}

#[test]
fn code_waits_for_its_migration_in_a_cluster_that_takes_no_new_job_for_now() {
    let cordon = "taints: [{key: cluster.karmada.io/unschedulable, effect: NoSchedule}]";
    let mut shop = Shop::installed("stages: [{name: all}]");
    shop.edit(|hub| hub.set_cluster("c", true, cordon)).upgrade(5, "");
    assert!(
        shop.list("c").contains("web@1") && shop.status().message.contains("not cordoned"),
        "{}",
        shop.status().message
    );
    shop.edit(|hub| hub.set_cluster("c", true, "")).expect("Complete 5 5 5");
}

#[test]
fn a_migration_runs_in_every_cluster_of_a_policy_that_divides_replicas() {
    let mut shop = Shop::new(&format!("release: {{}}, {STAGES}"));
    let selectors = "[{apiVersion: apps/v1, kind: Deployment}, {apiVersion: batch/v1, kind: Job}]";
    shop.run
        .hub
        .set_policy("shop/all", &format!("resourceSelectors: {selectors}, propagateDeps: true, placement: {{{EVEN}}}"));
    shop.upgrade(2, "").expect_runs("a:2 b:2 c:2");
}

#[test]
fn what_has_left_the_hub_leaves_a_cluster_with_the_rest_of_its_release() {
    let mut shop = Shop::installed(STAGES);
    shop.edit(|hub| [job("migrate-1"), config_map("extra")].iter().for_each(|it| hub.delete(it)));
    let selectors = "[{apiVersion: apps/v1, kind: Deployment}, {apiVersion: v1, kind: ConfigMap}]";
    let without_c = format!(
        "resourceSelectors: {selectors}, propagateDeps: true, placement: {{clusterAffinity: {{exclude: [c]}}}}"
    );
    shop.edit(|hub| hub.set_policy("shop/all", &without_c)).then(|shop| shop.pass(600));
    assert_eq!(
        [shop.run.copies.list("b"), shop.run.copies.list("c")],
        ["api@1 extra@1 migrate-1@1 settings@1 web@1", ""]
    );
}

#[test]
fn a_charts_test_is_no_revision() {
    let mut shop = Shop::installed(STAGES);
    let test = "metadata: {annotations: {helm.sh/hook: test}}, spec: {version: 9, template: {}}";
    shop.expect_runs("a:1 b:1 c:1").edit(|hub| hub.apply(&job("migrate-test"), test)).expect_runs("a:9 b:9 c:9");
    assert_eq!(shop.status().revision, 1);
}

#[test]
fn a_first_revision_is_staged_on_request() {
    let mut shop = Shop::new(&format!("release: {{}}, stageFirstDelivery: true, {STAGES}"));
    shop.upgrade(1, "").expect("AwaitingApproval 1 [] []").approve().expect("Complete 1 1 1");
}

#[test]
fn a_policy_that_comes_changes_or_goes_restarts_nothing_and_lets_nothing_past_its_gate() {
    let selectors = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]";
    let mut shop = Shop::new(&format!("{selectors}, {STAGES}"));
    shop.run.copies.is_unordered = true;
    shop.upgrade(1, "")
        .set_rollout_policy("shop", Some(&format!("release: {{}}, {selectors}, {STAGES}")))
        .expect("Complete 1 1 1");
    shop.set_rollout_policy("shop", Some(&format!("release: {{}}, {STAGES}"))).expect("Complete 1 1 1");
    assert_eq!((shop.status().revision, shop.status().latest().unwrap().members().len()), (1, 5));
    shop.expect_runs("a:1 b:1 c:1").upgrade(2, "").set_rollout_policy("shop", None).expect("AwaitingApproval 2 1 1");
    shop.approve().expect("None 2 2 2");
    assert!(!shop.run.log.iter().any(|line| line.ends_with("loses web")));
}

#[test]
fn a_label_takes_no_edit_past_the_gate() {
    let mut shop = Shop::new(&format!("release: {{groupByLabel: app}}, {STAGES}"));
    let set = |name: &'static str, app: &'static str, version: u64| {
        move |hub: &mut Hub| {
            hub.apply(
                &deployment(name),
                &format!("metadata: {{labels: {{app: {app}}}}}, spec: {{version: {version}}}"),
            );
        }
    };
    shop.edit(set("web", "shop", 1)).edit(set("api", "bank", 1)).edit(set("web", "bank", 2));
    shop.expect("AwaitingApproval [api@1 web@2] [api@1 web@1] [api@1 web@1]");
    shop.approve().expect("None [api@1 web@2] [api@1 web@2] [api@1 web@2]");
    let bank = &shop.rollout("bank").unwrap().status;
    assert_eq!((bank.revision, bank.latest().unwrap().members().len()), (1, 2));
}

#[test]
fn a_release_waits_in_each_cluster_for_those_that_it_comes_after() {
    let mut shop = Shop::new("release: {groupByLabel: app, after: [db]}, stages: [{name: all}]");
    let set = |hub: &mut Hub, name: &str, app: &str, spec: &str| {
        hub.apply(&deployment(name), &format!("metadata: {{labels: {{app: {app}}}}}, spec: {{{spec}}}"));
    };
    shop.run.hub.dry_run.index.set_cluster("c", None);
    shop.edit(|hub| set(hub, "web", "shop", "version: 1, needs: [db]")).expect("Complete [] [] []");
    assert!(shop.status().message.ends_with("a waits for release db, which does not exist, to be healthy"));
    shop.edit(|hub| set(hub, "db", "db", "version: 1, breaks: b")).expect("Complete [db@1 web@1] [db@1] []");
    shop.edit(|hub| {
        set(hub, "web", "shop", "version: 2");
        set(hub, "db", "db", "version: 2, breaks: ''");
    });
    shop.edit(|hub| hub.set_cluster("c", true, "")).expect("Complete [db@2 web@2] [db@2 web@2] [db@2 web@2]");
}

#[test]
fn a_dependency_that_no_policy_selects_moves_with_the_release() {
    let mut shop = Shop::with(0, &format!("release: {{}}, {STAGES}"), &["Deployment"]);
    let generate = |version: u64| {
        move |hub: &mut Hub| {
            hub.apply(&config_map(&format!("cm{version}")), &format!("spec: {{version: {version}}}"));
            hub.apply(
                &deployment("web"),
                &format!("spec: {{version: {version}, config: cm{version}, needs: [cm{version}]}}"),
            );
        }
    };
    shop.edit(generate(1)).edit(generate(2)).edit(|hub| hub.delete(&config_map("cm1")));
    shop.expect("AwaitingApproval [cm2@2 web@2] [cm1@1 web@1] [cm1@1 web@1]");
    shop.approve().expect("Complete [cm2@2 web@2] [cm2@2 web@2] [cm2@2 web@2]");
    shop.undo().then(|_| Ok(()));
    assert!(CLUSTERS.iter().all(|it| shop.list(it).starts_with("cm1@1") && shop.list(it).ends_with("web@1")));
}

#[derive(Clone, Debug)]
enum Event {
    Upgrade(&'static str),
    /// Applies the chart of the last good revision, or of the one before if the latest is good.
    RollBack,
    Undo,
    Approve,
    Pause,
    Scale(u8),
    /// The hub deletes the finished Jobs.
    Expire,
    Outage(&'static str),
    Restart,
    Crash,
    Wait(i64),
    Settle,
}

fn any_event() -> impl Strategy<Value = Event> {
    let breaks = prop::sample::select(vec!["", "", "", "api a", "web c", "migrate a", "migrate b"]);
    prop_oneof![
        5 => breaks.prop_map(Event::Upgrade),
        2 => Just(Event::RollBack),
        2 => Just(Event::Undo),
        5 => Just(Event::Approve),
        1 => Just(Event::Pause),
        1 => (1..4u8).prop_map(Event::Scale),
        1 => Just(Event::Expire),
        1 => prop::sample::select(CLUSTERS.to_vec()).prop_map(Event::Outage),
        2 => Just(Event::Restart),
        2 => Just(Event::Crash),
        5 => prop::sample::select(vec![7, 7, 70, 1900]).prop_map(Event::Wait),
        3 => Just(Event::Settle),
    ]
}

/// The gate's stage opens for the first half of each of the first hours.
const WINDOWS: &str =
    "windows: [{start: '00:00', end: '00:30'}, {start: '01:00', end: '01:30'}, {start: '02:00', end: '00:00'}]";

struct Simulation {
    shop: Shop,
    /// What breaks each version.
    versions: Vec<&'static str>,
    approved: BTreeSet<u64>,
    down: BTreeSet<&'static str>,
    /// The versions that the gate's stage has been seen to have.
    seen: BTreeSet<u64>,
}

impl Simulation {
    fn version_of(&self, revision: Option<&Revision>) -> Option<u64> {
        let part = revision?.parts.iter().find(|part| part.resource.name == "settings")?;
        self.shop.run.hub.rollouts.content(part.stored_as.as_ref()?)["spec"]["version"].as_u64()
    }

    fn last_good(&self) -> Option<u64> {
        let status = self.shop.status();
        self.version_of(if status.phase == Phase::Complete { status.previous.as_ref() } else { status.stable() })
    }

    fn play(&mut self, event: &Event) -> Result<(), String> {
        self.shop.run.log.push(format!("{event:?}"));
        match *event {
            Event::Upgrade(breaks) => {
                self.versions.push(breaks);
                self.shop.apply(chart(self.versions.len() as u64, breaks))?;
            }
            Event::RollBack => {
                let Some(version) = self.last_good() else { return Ok(()) };
                self.shop.apply(chart(version, self.versions[version as usize - 1]))?;
            }
            Event::Undo => _ = self.shop.undo(),
            Event::Approve => {
                self.approved.extend(self.version_of(self.shop.status().latest()));
                self.shop.approve();
            }
            Event::Pause => _ = self.shop.request(|spec, _| spec.paused ^= true),
            Event::Scale(replicas) => {
                self.shop.run.hub.apply(&deployment("web"), &format!("spec: {{replicas: {replicas}}}"))
            }
            Event::Expire if self.shop.status().phase == Phase::Complete && self.shop.status().settling.is_none() => {
                let is_released = |it: &ObjectRef| {
                    self.version_of(self.shop.status().latest()).is_some_and(|version| {
                        chart(version, self.versions[version as usize - 1]).get(it) == self.shop.installed.get(it)
                    })
                };
                let jobs = Vec::from_iter(
                    self.shop.installed.keys().filter(|it| it.kind == "Job" && is_released(it)).cloned(),
                );
                for job in jobs {
                    self.shop.run.hub.delete(&job);
                    self.shop.installed.remove(&job);
                }
            }
            Event::Expire => {}
            Event::Outage(cluster) => {
                let is_ready = self.down.remove(cluster) || !self.down.insert(cluster);
                self.shop.run.hub.set_cluster(cluster, is_ready, "");
                self.shop.run.set_member(cluster, if is_ready { Member::Healthy } else { Member::Silent });
            }
            Event::Restart => self.shop.run.restart(),
            Event::Crash => self.shop.run.crashes = true,
            Event::Wait(seconds) => self.shop.run.hub.wait(seconds),
            Event::Settle => self.settle()?,
        }
        Ok(())
    }

    fn take_turns(&mut self, turns: usize) -> Result<(), String> {
        for _ in 0..turns {
            let was_given = self.shop.status().clusters.iter().any(|it| it.name != "a");
            self.shop.run.take_turns(1)?;
            let (status, hour) = (self.shop.status(), self.shop.run.hub.dry_run.now.as_second() % 86_400);
            let is_given = status.clusters.iter().any(|it| it.name != "a" && it.revision == status.revision);
            if is_given && !was_given && hour < 7200 && hour % 3600 >= 1800 {
                return Err("the stage has started outside its windows".into());
            }
        }
        self.check_gate()
    }

    fn check_gate(&mut self) -> Result<(), String> {
        self.seen.extend(["b", "c"].into_iter().flat_map(|cluster| self.shop.run.copies.versions(cluster)));
        self.seen
            .difference(&self.approved)
            .next()
            .map_or(Ok(()), |it| Err(format!("version {it} has passed the gate")))
    }

    /// Once nothing more happens, no cluster that can be reached has a mix, and no Job has run on a rollback.
    fn settle(&mut self) -> Result<(), String> {
        (0..3).try_for_each(|_| self.shop.pass(70))?;
        self.check_gate()?;
        let status = self.shop.status();
        for cluster in CLUSTERS.into_iter().filter(|cluster| !self.down.contains(cluster)) {
            let (found, wanted) = (self.shop.version_in(cluster), self.version_of(status.revision_of(cluster)));
            if Some(&found) != wanted.map(|it| it.to_string()).as_ref() {
                return Err(format!("{cluster} has settled on {found}, and is to have {wanted:?}"));
            }
            let runs =
                self.shop.run.copies.started.iter().filter(|(at, ..)| at == cluster).map(|(.., version)| version);
            if !runs.is_sorted() {
                return Err(format!("{cluster} has run an earlier Job after a later one"));
            }
        }
        Ok(())
    }
}

fn simulate(simulation: &mut Simulation, events: &[(Event, usize)]) -> Result<(), String> {
    simulation.play(&Event::Upgrade(""))?;
    simulation.settle()?;
    for (event, turns) in events {
        simulation.shop.turns = turns % 7;
        simulation.play(event)?;
        simulation.take_turns(*turns)?;
    }
    // Whatever came before, a good version gets through.
    let recoveries = Vec::from_iter(simulation.down.iter().copied().map(Event::Outage));
    simulation.shop.request(|spec, _| spec.paused = false);
    let ending = [Event::Wait(7200), Event::Upgrade(""), Event::Settle, Event::Approve, Event::Settle];
    recoveries.iter().chain(&ending).try_for_each(|event| simulation.play(event))?;
    let (shop, latest) = (&simulation.shop, simulation.versions.len().to_string());
    match shop.status().phase == Phase::Complete && CLUSTERS.iter().all(|cluster| shop.version_in(cluster) == latest) {
        true => Ok(()),
        false => Err(format!("the last version has not got through: {}", shop.status().summary())),
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 20, max_shrink_iters: 60, ..Config::default() })]

    #[test]
    fn no_cluster_settles_on_a_mix_and_nothing_passes_a_gate_a_window_or_a_wave(
        seed in any::<u64>().no_shrink(),
        events in prop::collection::vec((any_event(), prop::sample::select(vec![400, 0, 5, 30, 90])), 1..25),
    ) {
        let stages = STAGES.replace("approval: true", &format!("approval: true, {WINDOWS}"));
        let shop = Shop::with(seed, &format!("release: {{}}, {stages}, {ROLLS_BACK}"), &["Deployment", "Job", "ConfigMap"]);
        let mut simulation = Simulation { shop, versions: Vec::new(), approved: [1].into(), down: [].into(), seen: [].into() };
        if let Err(broken) = simulate(&mut simulation, &events) {
            return Err(TestCaseError::fail(format!("seed {seed}:\n{}\nbroken: {broken}\n", simulation.shop.run.log.join("\n"))));
        }
    }
}
