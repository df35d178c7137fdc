//! Staged rollouts: scripted cases, and a simulation of random ones.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::cluster::Cluster;
use navarch_api::rollout::{
    Approval, LocalReference, Part, Phase, Requests, RolloutPolicy, RolloutSpec, RolloutStatus, Stage,
};
use navarch_api::{Gvk, ObjectRef};
use navarch_planner::rollout::{
    Activity, Baseline, Content, Health, Report, RolloutPolicies, Situation, advance, begin, revise,
};
use navarch_planner::{Fleet, Template};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const CANARY_FIRST: &str = "stages: [{name: canary, clusters: {clusterNames: [a]}, soakSeconds: 30}, {name: rest}]";

fn parse<T: serde::de::DeserializeOwned>(fields: &str) -> T {
    serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap()
}

fn spec(fields: &str) -> RolloutSpec {
    parse(&format!("resourceSelectors: [], progressDeadlineSeconds: 60, {fields}"))
}

/// `web@1 cm@2` is the object web and its dependency cm, each with the name of its stored content.
fn parts(text: &str) -> Vec<Part> {
    let part = |stored: &str| Part {
        resource: LocalReference { name: stored.split('@').next().unwrap().into(), ..LocalReference::default() },
        stored_as: Some(stored.into()),
        ..Part::default()
    };
    text.split_whitespace().map(part).collect()
}

/// One object's rollout, and the clusters around it.
struct World {
    status: RolloutStatus,
    requests: Requests,
    reports: BTreeMap<String, Option<Report>>,
    down: BTreeSet<String>,
    now: Timestamp,
}

impl World {
    /// Revision 1 runs in `placed`, and nothing has changed yet.
    fn settled(policy: &str, placed: &str) -> Self {
        let mut status = begin(parts("web@1"), Baseline::Current);
        status.policy.spec = spec(policy);
        let healthy = Some(Report { revision: 1, health: Health::Healthy });
        let reports = placed.split(' ').map(|name| (name.to_owned(), healthy)).collect();
        let mut world =
            Self { status, requests: Requests::default(), reports, down: BTreeSet::new(), now: Timestamp::UNIX_EPOCH };
        world.step();
        world
    }

    /// Revision 2 has just been made.
    fn changed(policy: &str, placed: &str) -> Self {
        let mut world = Self::settled(policy, placed);
        world.edit("web@2");
        world
    }

    fn advanced(&self) -> RolloutStatus {
        let cluster = |name: &str| {
            let ready = json!({"type": "Ready", "status": if self.down.contains(name) { "False" } else { "True" }});
            let cluster =
                json!({"metadata": {"name": name}, "spec": {"syncMode": "Push"}, "status": {"conditions": [ready]}});
            Arc::new(serde_json::from_value::<Cluster>(cluster).unwrap())
        };
        let fleet: Fleet = CLUSTERS.into_iter().map(cluster).collect();
        let Self { status, requests, reports, now, .. } = self;
        advance(Situation { status, requests, fleet: &fleet, reports, notes: &BTreeMap::new(), now: *now }).status
    }

    fn step(&mut self) -> &mut Self {
        self.status = self.advanced();
        self
    }

    fn edit(&mut self, content: &str) -> &mut Self {
        revise(&mut self.status, parts(content));
        self.step()
    }

    fn has(&self, cluster: &str) -> Option<u32> {
        self.status.revision_of(cluster).map(|it| it.number)
    }

    fn report(&mut self, clusters: &str, health: Health) -> &mut Self {
        for name in clusters.split(' ') {
            self.reports.insert(name.into(), self.has(name).map(|revision| Report { revision, health }));
        }
        self.step()
    }

    fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.step()
    }

    fn with(&mut self, change: impl FnOnce(&mut Self)) -> &mut Self {
        change(self);
        self.step()
    }

    fn approve(&mut self, revision: u32, stage: &str) -> &mut Self {
        self.with(|it| it.requests.approvals.push(Approval { revision, stage: stage.into(), skip_soaks: false }))
    }

    /// The phase, then each placed cluster's revision.
    #[track_caller]
    fn expect(&mut self, expected: &str) -> &mut Self {
        let shown = |name: &String| self.has(name).map_or(" -".into(), |it| format!(" {it}"));
        let seen = format!("{:?}{}", self.status.phase, self.reports.keys().map(shown).collect::<String>());
        assert_eq!(seen, expected, "{}", self.status.message);
        self
    }
}

#[test]
fn a_stage_waits_for_health_on_that_change_and_then_for_the_soak() {
    let mut world = World::changed(CANARY_FIRST, "a b c");
    world.wait(1000).expect("Progressing 2 1 1");
    world.report("a", Health::Healthy).wait(29).expect("Progressing 2 1 1");
    world.report("a", Health::Unhealthy).report("a", Health::Healthy).wait(29).expect("Progressing 2 1 1");
    world.wait(1).expect("Progressing 2 2 2").report("b c", Health::Healthy).expect("Complete 2 2 2");
    assert_eq!(world.status.revisions.len(), 1);
}

#[test]
fn a_failure_is_rolled_back_until_it_is_tried_again() {
    let mut world = World::changed(&format!("{CANARY_FIRST}, onFailure: Rollback"), "a b");
    world.report("a", Health::Unhealthy).wait(59).expect("Progressing 2 1").wait(1).expect("RollingBack 1 1");
    world.report("a", Health::Healthy).wait(1000).expect("RolledBack 1 1");
    world.with(|it| it.requests.retries += 1).expect("Progressing 2 1");
}

#[test]
fn a_failure_pauses_by_default_and_can_be_aborted() {
    let mut world = World::changed(CANARY_FIRST, "a b");
    world.report("a", Health::Unhealthy).wait(60).expect("Failed 2 1");
    world.report("a", Health::Healthy).wait(1000).expect("Failed 2 1");
    world.with(|it| it.requests.aborted_revision = Some(2)).expect("RollingBack 1 1");
    world.edit("web@3").expect("Progressing 3 1");
}

#[test]
fn a_newer_change_starts_again_and_needs_its_own_approval() {
    let policy = "stages: [{name: one, clusters: {clusterNames: [a]}}, {name: two, approval: true, maxConcurrent: 1}]";
    let mut world = World::changed(policy, "a b c");
    world.report("a", Health::Healthy).approve(2, "one").expect("AwaitingApproval 2 1 1");
    world.approve(2, "two").expect("Progressing 2 2 1").edit("web@3").expect("Progressing 3 2 1");
    world.report("a", Health::Healthy).expect("AwaitingApproval 3 2 1");
}

#[test]
fn a_gate_holds_while_the_object_is_elsewhere() {
    let policy = "stages: [{name: one, clusters: {clusterNames: [a]}}, {name: two, approval: true}]";
    World::changed(policy, "a").report("a", Health::Healthy).expect("AwaitingApproval 2");
    let nobody = "stages: [{name: one, clusters: {clusterNames: [z]}, approval: true}]";
    World::changed(nobody, "a").expect("Progressing 2");
}

#[test]
fn an_unreachable_cluster_holds_its_stage_unless_it_is_allowed_for() {
    let policy = |limit| format!("stages: [{{name: one, clusters: {{clusterNames: [a, b]}}, maxFailures: {limit}}}]");
    for (limit, expected) in [(0, "Progressing 2 2 1"), (1, "Progressing 2 2 2")] {
        let mut world = World::changed(&policy(limit), "a b c");
        world.with(|it| _ = it.down.insert("b".into())).report("a", Health::Healthy).wait(1000).expect(expected);
    }
}

#[test]
fn a_canary_that_is_failed_over_still_fails_the_change() {
    let mut world = World::changed(CANARY_FIRST, "a b");
    world.report("a", Health::Unhealthy).with(|it| _ = it.reports.remove("a")).expect("Progressing 1");
    world.with(|it| _ = it.reports.insert("c".into(), None)).wait(60).expect("Failed 1 1");
}

#[test]
fn a_stage_is_not_passed_by_being_emptied() {
    let leave = |it: &mut World| _ = it.reports.remove("a");
    let mut unheard = World::changed(CANARY_FIRST, "a b");
    unheard.with(leave).wait(59).expect("Progressing 1").wait(1).expect("Failed 1");
    unheard.with(|it| it.requests.retries += 1).expect("Progressing 2");

    let mut soaking = World::changed(CANARY_FIRST, "a b");
    soaking.report("a", Health::Healthy).wait(29).with(leave).wait(1).expect("Progressing 1");

    let mut lost = World::changed(CANARY_FIRST, "a b");
    lost.report("a", Health::Unhealthy).with(|it| _ = it.down.insert("a".into()));
    lost.with(leave).wait(1000).expect("Progressing 1");
    lost.with(|it| it.down.clear()).wait(59).expect("Progressing 1");
    lost.report("a", Health::Healthy).wait(30).expect("Progressing 2 2");
}

#[test]
fn a_cluster_may_leave_a_stage_that_others_try_or_that_guards_nobody() {
    let pair = "stages: [{name: one, clusters: {clusterNames: [a, b]}}]";
    let mut world = World::changed(pair, "a b c");
    world.with(|it| _ = it.reports.remove("a")).report("b", Health::Healthy).expect("Progressing 2 2");
    world.with(|it| _ = it.reports.remove("c")).expect("Complete 2");
}

#[test]
fn a_pause_holds_later_changes_too() {
    let mut world = World::settled(CANARY_FIRST, "a b");
    world.with(|it| it.requests.paused = true).edit("web@2").expect("Paused 1 1");
    world.with(|it| it.requests.paused = false).expect("Progressing 2 1");
}

#[test]
fn a_return_to_the_stable_state_waits_for_nothing() {
    World::changed(CANARY_FIRST, "a b").edit("web@1").expect("Complete 3 3");
}

#[test]
fn a_finished_change_can_be_undone_once_and_is_staged_again_if_it_is_applied_anew() {
    let undo = |it: &mut World| it.requests.aborted_revision = Some(it.status.revision);
    let mut world = World::changed(CANARY_FIRST, "a b");
    world.report("a", Health::Healthy).wait(30).report("b", Health::Healthy).expect("Complete 2 2");
    world.with(undo).expect("RollingBack 1 1").report("a b", Health::Unhealthy).expect("RolledBack 1 1");
    world.edit("web@1").expect("Complete 3 3").with(undo).expect("Complete 3 3");
    world.edit("web@2").expect("Progressing 4 3");
}

#[test]
fn a_cluster_that_fails_on_a_superseded_change_is_rolled_back_while_it_waits() {
    let stages = "stages: [{name: one, clusters: {clusterNames: [a]}}, {name: two, approval: true}]";
    for (action, expected) in [("Rollback", "AwaitingApproval 3 1"), ("Pause", "AwaitingApproval 3 2")] {
        let mut world = World::changed(&format!("{stages}, onFailure: {action}"), "a b");
        world.report("a", Health::Healthy).approve(2, "two").report("b", Health::Unhealthy).wait(30).edit("web@3");
        world.report("a", Health::Healthy).wait(29).expect("AwaitingApproval 3 2").wait(1).expect(expected);
    }
}

#[test]
fn a_rollback_leaves_the_stage_that_failed_marked() {
    let mut world = World::changed(&format!("{CANARY_FIRST}, onFailure: Rollback"), "a b");
    world.report("a", Health::Failed).expect("RollingBack 1 1").report("a", Health::Healthy).expect("RolledBack 1 1");
    let states =
        Vec::from_iter(world.status.stages.iter().map(|it| format!("{:?} {:?}", it.state, it.clusters[0].state)));
    assert_eq!(states, ["Failed Failed", "Waiting Waiting"]);
}

#[test]
fn a_hotfix_skips_soaks_but_not_health_and_only_for_its_revision() {
    let mut world = World::changed(CANARY_FIRST, "a b");
    world.with(|it| it.requests.approvals.push(Approval { revision: 2, skip_soaks: true, ..Approval::default() }));
    world.expect("Progressing 2 1").report("a", Health::Healthy).expect("Progressing 2 2");
    world.edit("web@3").report("a", Health::Healthy).expect("Progressing 3 2");
}

#[test]
fn a_stage_starts_in_its_window_and_stops_for_a_freeze_and_a_rollback_waits_for_neither() {
    let times =
        "windows: [{start: '00:10', end: '00:20'}], freezes: [{start: '1970-01-01T00:30', end: '1970-01-01T01:00'}]";
    let mut world = World::changed(&format!("stages: [{{name: all, maxConcurrent: 1, {times}}}]"), "a b c");
    world.wait(599).expect("Progressing 1 1 1").wait(1).expect("Progressing 2 1 1");
    world.wait(900).report("a", Health::Healthy).expect("Progressing 2 2 1");
    world.wait(900).report("b", Health::Healthy).expect("Progressing 2 2 1");
    assert!(
        world.status.message.ends_with("the end of a freeze, until 1970-01-01T01:00:00Z"),
        "{}",
        world.status.message
    );
    world.with(|it| it.requests.aborted_revision = Some(2)).expect("RollingBack 1 1 1");
}

#[test]
fn a_dependency_is_staged_once_it_has_been_delivered() {
    let mut world = World::settled(CANARY_FIRST, "a b");
    world.edit("web@1 cm@1").expect("Complete 1 1").edit("web@1").expect("Progressing 2 1");
    world.edit("web@1 cm@2").expect("Progressing 3 1");
}

#[test]
fn a_staged_first_delivery_has_nothing_to_go_back_to() {
    let mut world = World::settled(&format!("{CANARY_FIRST}, onFailure: Rollback"), "a b");
    world.with(|it| {
        it.status = RolloutStatus { policy: it.status.policy.clone(), ..begin(parts("web@1"), Baseline::Unknown) }
    });
    world.expect("Progressing 1 -").report("a", Health::Unhealthy).wait(60).expect("Failed 1 -");
}

#[test]
fn only_what_reaches_a_cluster_is_a_change() {
    let content = |metadata: &str| Content::new(parse(&format!("kind: Pod, metadata: {{{metadata}}}")), &[]);
    let marks = "generation: 7, annotations: {kubectl.kubernetes.io/last-applied-configuration: x}, \
                 labels: {propagationpolicy.karmada.io/permanent-id: x}";
    assert!(content("").is_like(&content(marks)));
    assert!(!content("").is_like(&content("labels: {tier: web}")));
    let overriding = Arc::new(parse("metadata: {name: o}, spec: {}"));
    assert!(!content("").is_like(&Content::new(content("").object, &[overriding])));
}

#[test]
fn neither_another_policy_nor_a_label_gets_around_a_gate() {
    let policy = |metadata: &str, selector: &str, rest: &str| {
        let selectors = format!("resourceSelectors: [{{apiVersion: v1, kind: Pod, {selector}}}]");
        Arc::new(parse::<RolloutPolicy>(&format!("metadata: {{{metadata}}}, spec: {{{selectors}, {rest}}}")))
    };
    let gated = "stageDeletion: true, stages: [{name: s, approval: true}]";
    let mut policies = RolloutPolicies::from_iter([
        policy("name: gated", "labelSelector: {matchLabels: {tier: web}}", gated),
        policy("name: open, namespace: shop", "name: web", "stages: [{name: s}]"),
    ]);
    let pod = |tier: &str| {
        let metadata = format!("metadata: {{name: web, namespace: shop, labels: {{tier: {tier}}}}}");
        Template::of(&parse::<Value>(&format!("apiVersion: v1, kind: Pod, {metadata}")))
    };
    let web = ObjectRef::new(Gvk::new("v1", "Pod"), "shop", "web");
    let at = |second| Timestamp::from_second(second).unwrap();
    let first = policies.govern(&web, &pod("web"), None, Activity::Settled, at(0));
    let relabelled = |activity| policies.govern(&web, &pod("db"), first.as_ref(), activity, at(0)).unwrap().name;
    assert_eq!([relabelled(Activity::Changing), relabelled(Activity::Settled)], ["gated", "open"]);

    policies = RolloutPolicies::default();
    let lingering = policies.govern(&web, &pod("web"), first.as_ref(), Activity::Settled, at(0));
    let applies =
        |second| policies.govern(&web, &pod("web"), lingering.as_ref(), Activity::Settled, at(second)).is_some();
    assert_eq!([applies(59), applies(60)], [true, false]);

    // A change under way keeps its gate for good, also beside a policy that has none.
    for mut others in
        [RolloutPolicies::default(), [policy("name: open", "name: web", "stages: [{name: s}]")].into_iter().collect()]
    {
        let changing = |others: &RolloutPolicies| {
            others.govern(&web, &pod("web"), lingering.as_ref(), Activity::Changing, at(3600))
        };
        assert_eq!(changing(&others).unwrap().spec, first.as_ref().unwrap().spec);
        others.insert(policy("name: gated", "name: other", "stages: [{name: s}]"));
        assert_eq!(changing(&others).unwrap().spec, first.as_ref().unwrap().spec);
    }
}

#[derive(Clone, Debug)]
enum Event {
    Edit(u8),
    Answer(usize),
    AllAnswer,
    Outage(usize),
    Move(usize),
    Wait(i64),
    Approve(usize),
    Pause,
    Abort,
    Retry,
    Restart,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let cluster = || 0..CLUSTERS.len();
    let event = prop_oneof![
        2 => (1..8u8).prop_map(Event::Edit),
        8 => cluster().prop_map(Event::Answer),
        8 => Just(Event::AllAnswer),
        1 => cluster().prop_map(Event::Outage),
        1 => cluster().prop_map(Event::Move),
        10 => (1..40i64).prop_map(Event::Wait),
        5 => (0..3usize).prop_map(Event::Approve),
        1 => Just(Event::Pause),
        1 => Just(Event::Abort),
        2 => Just(Event::Retry),
        2 => Just(Event::Restart),
    ];
    prop::collection::vec(event, 0..120)
}

/// The stages `a`, `b c` and `d`, which leave `e` out, each with random terms.
fn policies() -> impl Strategy<Value = String> {
    let terms = (0..40u32, 1..3u32, 0..2u32, any::<bool>());
    (prop::collection::vec(terms, 3), prop_oneof![Just("Pause"), Just("Rollback")]).prop_map(|(terms, action)| {
        let stage = |(index, (names, (soak, concurrent, failures, approval)))| {
            format!(
                "{{name: s{index}, clusters: {{clusterNames: [{names}]}}, soakSeconds: {soak}, \
                 maxConcurrent: {concurrent}, maxFailures: {failures}, approval: {approval}}}"
            )
        };
        let stages: Vec<_> = ["a", "b, c", "d"].into_iter().zip(terms).enumerate().map(stage).collect();
        format!("onFailure: {action}, stages: [{}]", stages.join(", "))
    })
}

/// Judges a world by what its clusters have said and when, and not by the timers that it keeps itself.
struct Simulation {
    world: World,
    healthy_since: BTreeMap<(String, u32), Timestamp>,
    /// For each cluster and revision, its longest time of unbroken health.
    longest: BTreeMap<(String, u32), i64>,
}

impl Simulation {
    fn play(&mut self, event: &Event) {
        let world = &mut self.world;
        match *event {
            Event::Edit(content) => revise(&mut world.status, parts(&format!("web@{content}"))),
            Event::Answer(index) => self.answer(CLUSTERS[index]),
            Event::AllAnswer => CLUSTERS.into_iter().for_each(|name| self.answer(name)),
            Event::Outage(index) => _ = world.down.remove(CLUSTERS[index]) || world.down.insert(CLUSTERS[index].into()),
            Event::Move(index) => {
                if world.reports.remove(CLUSTERS[index]).is_none() {
                    world.reports.insert(CLUSTERS[index].into(), None);
                }
            }
            Event::Wait(seconds) => world.now += SignedDuration::from_secs(seconds),
            Event::Approve(index) => {
                world.requests.approvals.push(Approval {
                    revision: world.status.revision,
                    stage: format!("s{index}"),
                    skip_soaks: false,
                });
            }
            Event::Pause => world.requests.paused ^= true,
            Event::Abort => world.requests.aborted_revision = Some(world.status.revision),
            Event::Retry => {
                world.requests.aborted_revision = None;
                world.requests.retries += 1;
            }
            Event::Restart => world.status = serde_json::from_value(json!(world.status)).unwrap(),
        }
        self.watch_health();
        let after = self.world.advanced();
        self.check(&after);
        // A cluster that is given a revision answers for it anew, even if it has had it before.
        for (name, report) in &mut self.world.reports {
            let has = |status: &RolloutStatus| status.revision_of(name).map(|it| it.number);
            report.take_if(|it| has(&after) != has(&self.world.status) && has(&after) == Some(it.revision));
        }
        self.world.status = after;
    }

    /// Content 6 is broken everywhere, and content 7 in cluster `b`.
    fn answer(&mut self, name: &str) {
        let world = &mut self.world;
        let revision = world.status.revision_of(name).unwrap();
        let is_broken = revision.parts == parts("web@6") || (revision.parts == parts("web@7") && name == "b");
        let health = if is_broken { Health::Unhealthy } else { Health::Healthy };
        if let Some(report) = world.reports.get_mut(name).filter(|_| !world.down.contains(name)) {
            *report = Some(Report { revision: revision.number, health });
        }
    }

    fn is_healthy(&self, name: &str, revision: u32) -> bool {
        let healthy = Some(Report { revision, health: Health::Healthy });
        !self.world.down.contains(name) && self.world.reports.get(name) == Some(&healthy)
    }

    fn watch_health(&mut self) {
        let (revision, now) = (self.world.status.revision, self.world.now);
        for name in CLUSTERS {
            let key = (name.to_owned(), revision);
            if self.is_healthy(name, revision) {
                let lasted = now.duration_since(*self.healthy_since.entry(key.clone()).or_insert(now)).as_secs();
                self.longest.entry(key).and_modify(|it| *it = lasted.max(*it)).or_insert(lasted);
            } else if self.world.down.contains(name) || !self.world.reports.contains_key(name) {
                self.healthy_since.remove(&key);
            }
        }
    }

    fn check(&self, after: &RolloutStatus) {
        let (before, latest) = (&self.world.status, after.revision);
        let stages = &after.policy.spec.stages;
        for name in CLUSTERS {
            let has = after.revision_of(name).expect("every cluster's revision is kept").number;
            let is_undone =
                before.stable_revision == Some(latest) && self.world.requests.aborted_revision == Some(latest);
            let good = if is_undone { before.previous.as_ref().map(|it| it.number) } else { before.stable_revision };
            if Some(has) == self.world.has(name) || Some(has) == good {
                continue;
            }
            assert_eq!(has, latest, "{name} moves only to the latest or the stable revision");
            assert!(!self.world.requests.paused && self.world.requests.aborted_revision != Some(latest));
            let own = stages.iter().position(|stage| members(stage).any(|it| it == name)).unwrap_or(stages.len());
            let earlier = if after.phase == Phase::Complete { stages.len() } else { own };
            stages[..earlier].iter().for_each(|stage| self.check_passed(stage, latest));
            if let Some(stage) = stages.get(own) {
                assert!(!stage.approval || self.world.requests.approves(latest, &stage.name), "{name} is not approved");
            }
        }
        assert!(after.revisions.len() <= 2 + after.clusters.len());
    }

    fn check_passed(&self, stage: &Stage, revision: u32) {
        assert!(
            !stage.approval || self.world.requests.approves(revision, &stage.name),
            "{} is not approved",
            stage.name
        );
        let has_soaked = |name: &str| {
            let longest = self.longest.get(&(name.to_owned(), revision));
            self.is_healthy(name, revision) && longest.is_some_and(|it| *it >= stage.soak_seconds.into())
        };
        let short = members(stage).filter(|name| self.world.reports.contains_key(*name) && !has_soaked(name)).count();
        assert!(short <= stage.max_failures as usize, "a change has run ahead of stage {}", stage.name);
    }
}

fn members(stage: &Stage) -> impl Iterator<Item = &str> {
    stage.clusters.iter().flat_map(|it| &it.cluster_names).map(String::as_str)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 200, ..ProptestConfig::default()
    })]

    #[test]
    fn no_stage_runs_ahead_of_its_gate_and_a_good_change_gets_through(policy in policies(), events in events()) {
        let world = World::settled(&policy, "a b c d e");
        let mut simulation = Simulation { world, healthy_since: BTreeMap::new(), longest: BTreeMap::new() };
        for event in &events {
            simulation.play(event);
            prop_assert_eq!(&simulation.world.advanced(), &simulation.world.status, "a second look changes nothing");
        }
        simulation.world.down.clear();
        simulation.world.requests.paused = false;
        [Event::Edit(9), Event::Approve(0), Event::Approve(1), Event::Approve(2)].iter().for_each(|it| simulation.play(it));
        for _ in 0..8 {
            [Event::AllAnswer, Event::Wait(40)].iter().for_each(|it| simulation.play(it));
        }
        prop_assert_eq!(simulation.world.status.phase, Phase::Complete);
    }
}
