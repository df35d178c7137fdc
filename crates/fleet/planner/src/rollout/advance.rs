//! One step of a rollout.
//!
//! Every gate is judged anew in each step, from the first stage on. So a policy may be edited and clusters may come
//! and go at any time, and a cluster that sickens after its stage has passed closes the gates behind it again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use navarch_api::Time;
use navarch_api::rollout::{
    Assignment, ClusterState, ClusterStatus, OnFailure, Phase, Requests, RolloutStatus, StageState, StageStatus,
};

use super::stages::{Group, Wait, group, in_brackets, some_of};
use crate::Fleet;

/// All that a step depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// As stored, with the policy in force and the latest revision.
    pub status: &'a RolloutStatus,
    pub requests: &'a Requests,
    pub fleet: &'a Fleet,
    /// An entry for each cluster in which the object is placed. `None` if it has not answered for what it was given.
    pub reports: &'a BTreeMap<String, Option<Report>>,
    /// What some of those clusters wait for, for a person to read.
    pub notes: &'a BTreeMap<String, String>,
    pub now: Timestamp,
}

/// What a cluster says of one revision. It counts for no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    pub revision: u32,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Unhealthy,
    /// A Job has failed, so there is no use in waiting for the deadline.
    Failed,
    /// Another rollout keeps the revision, or a dependency of it, from the cluster.
    Blocked,
}

/// The status to store, and when to look again if nothing happens.
#[derive(Clone, Debug)]
pub struct Advanced {
    pub status: RolloutStatus,
    pub wake: Option<Timestamp>,
}

pub fn advance(situation: Situation) -> Advanced {
    let mut step = Step { status: situation.status.clone(), situation, wake: None };
    step.heed_requests();
    if step.status.stable_revision == Some(step.status.revision) {
        step.complete();
    } else if !step.is_withdrawn() {
        step.go_forward();
    }
    if step.is_withdrawn() {
        step.go_back();
    }
    step.forget_unused_revisions();
    Advanced { status: step.status, wake: step.wake }
}

struct Step<'a> {
    situation: Situation<'a>,
    status: RolloutStatus,
    wake: Option<Timestamp>,
}

impl Step<'_> {
    fn heed_requests(&mut self) {
        let (status, requests, placed) = (&mut self.status, self.situation.requests, self.situation.reports);
        if std::mem::replace(&mut status.retries, requests.retries) != requests.retries && status.phase.has_failed() {
            (status.phase, status.failure) = (Phase::Progressing, String::new());
            status.clusters.retain(|it| placed.contains_key(&it.name));
            status.clusters.iter_mut().for_each(|it| it.unhealthy_since = None);
        }
        if requests.aborted_revision != Some(status.revision) || self.is_withdrawn() {
            return;
        }
        if self.status.stable_revision == Some(self.status.revision) {
            self.undo();
        } else {
            self.fail("it was aborted".into(), OnFailure::Rollback);
        }
    }

    /// The revision is in every cluster, so they all go back to the one before.
    fn undo(&mut self) {
        let Some(previous) = self.status.previous.take() else { return };
        self.give(self.situation.reports.keys().cloned().collect());
        self.status.stable_revision = Some(previous.number);
        self.status.revisions.insert(0, previous);
        self.fail("it was undone".into(), OnFailure::Rollback);
    }

    fn is_withdrawn(&self) -> bool {
        matches!(self.status.phase, Phase::RollingBack | Phase::RolledBack)
    }

    fn fail(&mut self, failure: String, action: OnFailure) {
        let can_go_back = action == OnFailure::Rollback && self.status.stable_revision.is_some();
        self.status.phase = if can_go_back { Phase::RollingBack } else { Phase::Failed };
        self.status.failure = failure;
    }

    fn go_forward(&mut self) {
        self.forget_departed();
        self.roll_back_superseded();
        let groups = self.groups();
        groups.iter().for_each(|group| self.run_timers(group));
        let failure = groups.iter().find_map(|group| self.failure(group));
        if let Some(failure) = failure.filter(|_| self.status.phase != Phase::Failed) {
            self.fail(failure, self.status.policy.spec.on_failure);
        }
        if self.is_withdrawn() {
            self.status.stages = groups.iter().map(|group| self.describe(group, Some(&Wait::Resume))).collect();
            return;
        }

        let (mut stages, mut current) = (Vec::new(), None::<(String, Wait)>);
        for group in &groups {
            let wait = match &current {
                Some((earlier, _)) => Some(Wait::Stage(earlier.clone())),
                None => self.run_stage(group),
            };
            stages.push(self.describe(group, wait.as_ref()));
            current = current.or(wait.map(|wait| (group.stage.name.clone(), wait)));
        }
        self.status.stages = stages;
        self.conclude(current);
    }

    /// A cluster that the object has left still speaks against the change if it was unhealthy on it. So does one that
    /// had yet to soak and leaves its stage empty, or a failover would open the later stages to an untried change.
    fn forget_departed(&mut self) {
        let (latest, placed, groups) = (self.status.revision, self.situation.reports, self.groups());
        let is_occupied = |group: &Group| group.clusters.iter().any(|name| placed.contains_key(name));
        let earlier = groups.iter().take(groups.iter().rposition(is_occupied).unwrap_or_default());
        let emptied: BTreeSet<&String> = earlier.filter(|it| !is_occupied(it)).flat_map(|it| &it.clusters).collect();
        let objects = |it: &Assignment| it.unhealthy_since.is_some() || (!it.soaked && emptied.contains(&it.name));
        self.status.clusters.retain(|it| placed.contains_key(&it.name) || (it.revision == latest && objects(it)));
    }

    /// A cluster may wait long for its turn. If it fails on an earlier change meanwhile, it alone is rolled back.
    fn roll_back_superseded(&mut self) {
        let (situation, latest, policy) = (self.situation, self.status.revision, &self.status.policy.spec);
        let Some(stable) = self.status.stable_revision.filter(|_| policy.on_failure == OnFailure::Rollback) else {
            return;
        };
        let (deadline, now) = (policy.progress_deadline_seconds, situation.now);
        self.status.clusters.retain(|it| it.revision != stable || situation.health(&it.name, stable).is_none());
        for it in self.status.clusters.iter_mut().filter(|it| ![latest, stable].contains(&it.revision)) {
            let health = situation.health(&it.name, it.revision);
            it.unhealthy_since = match health {
                Some(Health::Unhealthy) => it.unhealthy_since.or(Some(timer_start(now))),
                None if situation.is_reachable(&it.name) => it.unhealthy_since,
                _ => None,
            };
            let end = it.unhealthy_since.map(|since| after(since, deadline));
            if health == Some(Health::Failed) || end.is_some_and(|end| end <= now) {
                *it = Assignment { name: std::mem::take(&mut it.name), revision: stable, ..Assignment::default() };
            } else {
                self.wake = end.into_iter().chain(self.wake).min();
            }
        }
    }

    fn groups(&self) -> Vec<Group> {
        let clusters = self.situation.reports.keys().chain(self.status.clusters.iter().map(|it| &it.name));
        let clusters: BTreeSet<_> = clusters.map(String::as_str).collect();
        group(&self.status.policy.spec, self.situation.fleet, clusters.into_iter())
    }

    fn run_timers(&mut self, group: &Group) {
        let (situation, latest) = (self.situation, self.status.revision);
        let soak = if situation.requests.skips_soaks(latest) { 0 } else { group.stage.soak_seconds };
        let (deadline, now) = (self.status.policy.spec.progress_deadline_seconds, situation.now);
        let start = timer_start(now);
        let members: BTreeSet<_> = group.clusters.iter().collect();
        for it in self.status.clusters.iter_mut().filter(|it| it.revision == latest && members.contains(&it.name)) {
            match situation.health(&it.name, latest) {
                _ if !situation.reports.contains_key(&it.name) => {
                    let start = situation.is_reachable(&it.name).then_some(start);
                    (it.healthy_since, it.unhealthy_since) = (None, it.unhealthy_since.or(start));
                }
                _ if !situation.is_reachable(&it.name) => (it.healthy_since, it.unhealthy_since) = (None, None),
                Some(Health::Blocked) => (it.healthy_since, it.unhealthy_since) = (None, None),
                Some(Health::Unhealthy | Health::Failed) => {
                    (it.healthy_since, it.unhealthy_since) = (None, it.unhealthy_since.or(Some(start)))
                }
                Some(Health::Healthy) => {
                    let since = *it.healthy_since.get_or_insert(start);
                    it.soaked |= soak == 0 || after(since, soak) <= now;
                    it.unhealthy_since = None;
                }
                None => {}
            }
            let soak_end = it.healthy_since.filter(|_| !it.soaked).map(|since| after(since, soak));
            let ends = soak_end.into_iter().chain(it.unhealthy_since.map(|since| after(since, deadline)));
            self.wake = ends.filter(|end| *end > now).chain(self.wake).min();
        }
    }

    fn state(&self, cluster: &str) -> ClusterState {
        let Situation { reports, now, .. } = self.situation;
        let is_casualty =
            !reports.contains_key(cluster) && self.given(cluster).is_some_and(|it| it.unhealthy_since.is_some());
        if !is_casualty && !self.situation.is_reachable(cluster) {
            return ClusterState::Unreachable;
        }
        let Some(given) = self.given(cluster) else { return ClusterState::Waiting };
        let deadline = self.status.policy.spec.progress_deadline_seconds;
        match self.situation.health(cluster, given.revision) {
            _ if given.unhealthy_since.is_some_and(|since| after(since, deadline) <= now) => ClusterState::Failed,
            Some(Health::Failed) => ClusterState::Failed,
            Some(Health::Healthy) if given.soaked => ClusterState::Done,
            Some(Health::Healthy) if given.healthy_since.is_some() => ClusterState::Soaking,
            Some(Health::Blocked) => ClusterState::Blocked,
            _ => ClusterState::Updating,
        }
    }

    fn given(&self, cluster: &str) -> Option<&Assignment> {
        self.status.assignment(cluster).filter(|it| it.revision == self.status.revision)
    }

    fn those(&self, group: &Group, states: &[ClusterState]) -> Vec<String> {
        group.clusters.iter().filter(|cluster| states.contains(&self.state(cluster))).cloned().collect()
    }

    /// An outage says nothing about a change, so an unreachable cluster never fails a stage.
    fn failure(&self, group: &Group) -> Option<String> {
        let (failed, deadline) =
            (self.those(group, &[ClusterState::Failed]), self.status.policy.spec.progress_deadline_seconds);
        let first = failed.first().filter(|_| failed.len() > group.stage.max_failures as usize)?;
        let how = match self.situation.health(first, self.status.revision) {
            Some(Health::Failed) => "failed".to_owned(),
            _ if !self.situation.reports.contains_key(first) => {
                "lost its copies before they had passed; `navarch rollout resume` goes on without it".to_owned()
            }
            _ => format!("stayed unhealthy for {deadline}s"),
        };
        let note = in_brackets(self.note(&failed).as_deref());
        Some(format!("{} in stage {} {how}{note}", some_of(&failed), group.stage.name))
    }

    fn note(&self, clusters: &[String]) -> Option<String> {
        self.situation.notes.get(clusters.first()?).cloned()
    }

    /// For a stage behind which all is done: gives the revision to as many clusters as it allows.
    fn run_stage(&mut self, group: &Group) -> Option<Wait> {
        use ClusterState::{Blocked, Failed, Soaking, Unreachable, Updating, Waiting};
        if group.is_gated && !self.situation.requests.approves(self.status.revision, &group.stage.name) {
            return Some(Wait::Approval);
        }
        let mut holding = self.those(group, &[Unreachable]);
        if holding.len() + self.those(group, &[Failed]).len() <= group.stage.max_failures as usize {
            holding.clear();
        }
        let busy =
            self.those(group, &[Updating, Blocked]).len() + holding.iter().filter_map(|it| self.given(it)).count();
        let room = group.stage.max_concurrent.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(busy));
        let closed = self.closure(group);
        if !self.is_held() && closed.is_none() {
            self.give(self.those(group, &[Waiting]).into_iter().take(room).collect());
        }

        let any = |states: &[ClusterState]| Some(self.those(group, states)).filter(|clusters| !clusters.is_empty());
        let soaking = self.those(group, &[Soaking]);
        let soak_start = soaking.iter().filter_map(|cluster| self.given(cluster)?.healthy_since).max();
        (self.failure(group).map(|_| Wait::Resume))
            .or(any(&[Updating]).map(|clusters| Wait::Health(clusters.clone(), self.note(&clusters))))
            .or(any(&[Blocked]).map(|clusters| Wait::Blocked(clusters.clone(), self.note(&clusters))))
            .or((!holding.is_empty()).then_some(Wait::Reachable(holding)))
            .or(closed)
            .or(any(&[Waiting]).map(|_| Wait::Resume))
            .or(soak_start.map(|since| Wait::Soak(after(since, group.stage.soak_seconds).into())))
    }

    /// What keeps a cluster that has yet to get the revision from it at this time.
    fn closure(&mut self, group: &Group) -> Option<Wait> {
        let given = group.clusters.iter().filter(|cluster| self.given(cluster).is_some()).count();
        let closed = group.stage.closed(self.situation.now, given > 0).filter(|_| given < group.clusters.len())?;
        self.wake = self.wake.into_iter().chain([closed.until]).min();
        Some(match closed.freeze {
            Some(freeze) => Wait::Freeze(Some(freeze.reason.clone()).filter(|it| !it.is_empty()), closed.until.into()),
            None => Wait::Window(closed.until.into()),
        })
    }

    fn is_held(&self) -> bool {
        self.situation.requests.paused || self.status.phase == Phase::Failed
    }

    fn give(&mut self, names: BTreeSet<String>) {
        let (revision, clusters) = (self.status.revision, &mut self.status.clusters);
        clusters.retain(|it| !names.contains(&it.name));
        clusters.extend(names.into_iter().map(|name| Assignment { name, revision, ..Assignment::default() }));
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
    }

    fn describe(&self, group: &Group, wait: Option<&Wait>) -> StageStatus {
        let state = wait.map_or(StageState::Done, Wait::state);
        StageStatus {
            state: if self.failure(group).is_some() { StageState::Failed } else { state },
            waits_for: wait.map(Wait::to_string).unwrap_or_default(),
            ..listed(group, |cluster| self.state(cluster))
        }
    }

    /// `current` is the first stage that is not done.
    fn conclude(&mut self, current: Option<(String, Wait)>) {
        let subject = self.subject();
        (self.status.phase, self.status.message) = match current {
            _ if self.status.phase == Phase::Failed => {
                (Phase::Failed, format!("{subject} has failed, and is paused: {}", self.status.failure))
            }
            _ if self.situation.requests.paused => (Phase::Paused, format!("{subject} is paused")),
            Some((stage, wait)) => {
                let phase = if wait == Wait::Approval { Phase::AwaitingApproval } else { Phase::Progressing };
                (phase, format!("{subject}: stage {stage} waits for {wait}"))
            }
            None => return self.complete(),
        };
    }

    fn complete(&mut self) {
        if self.status.stable_revision != Some(self.status.revision) {
            self.status.previous = self.status.stable().cloned();
        }
        self.status.clusters.clear();
        self.status.stable_revision = Some(self.status.revision);
        (self.status.phase, self.status.failure) = (Phase::Complete, String::new());
        self.status.message = format!("{} is released to every cluster", self.subject());
        // A cluster that gets a good revision for the first time takes it wave by wave too.
        let Situation { reports, notes, .. } = self.situation;
        let state = |cluster: &str| match reports.get(cluster).copied().flatten().map(|report| report.health) {
            _ if !notes.contains_key(cluster) => ClusterState::Done,
            Some(Health::Failed) => ClusterState::Failed,
            _ => ClusterState::Updating,
        };
        let describe = |group: &Group| {
            let is_done = group.clusters.iter().all(|cluster| !notes.contains_key(cluster));
            StageStatus { state: if is_done { StageState::Done } else { StageState::Updating }, ..listed(group, state) }
        };
        self.status.stages = self.groups().iter().map(describe).collect();
        if let Some((cluster, note)) = notes.first_key_value() {
            self.status.message =
                format!("{} is on its way to every cluster; {cluster} waits for {note}", self.subject());
        }
        self.wake = None;
    }

    /// Each touched cluster gets the stable revision, and stays listed until it has answered for it.
    fn go_back(&mut self) {
        let (situation, stable) = (self.situation, self.status.stable_revision.unwrap_or_default());
        self.status.clusters.retain(|it| {
            let is_restored = it.revision == stable && situation.health(&it.name, stable).is_some();
            situation.reports.contains_key(&it.name) && !is_restored
        });
        for it in &mut self.status.clusters {
            *it = Assignment { name: std::mem::take(&mut it.name), revision: stable, ..Assignment::default() };
        }
        let is_over = self.status.clusters.is_empty();
        let (phase, verb) = if is_over { (Phase::RolledBack, "was") } else { (Phase::RollingBack, "is being") };
        self.status.phase = phase;
        self.status.message =
            format!("{} {verb} rolled back to revision {stable}: {}", self.subject(), self.status.failure);
        self.show_failed_stages();
        self.wake = None;
    }

    /// After a rollback, all that is left to show is where the revision failed.
    fn show_failed_stages(&mut self) {
        let failed = Vec::from_iter(self.status.stages.iter().filter(|stage| stage.state == StageState::Failed));
        let clusters = failed.iter().flat_map(|stage| &stage.clusters).filter(|it| it.state == ClusterState::Failed);
        let clusters = BTreeSet::from_iter(clusters.map(|it| it.name.as_str()));
        let state =
            |cluster: &str| if clusters.contains(cluster) { ClusterState::Failed } else { ClusterState::Waiting };
        let describe = |group: &Group| match failed.iter().any(|stage| stage.name == group.stage.name) {
            true => StageStatus { state: StageState::Failed, ..listed(group, state) },
            false => listed(group, state),
        };
        self.status.stages = self.groups().iter().map(describe).collect();
    }

    fn subject(&self) -> String {
        let is_deletion = self.status.latest().is_some_and(|latest| latest.is_deletion());
        format!("revision {}{}", self.status.revision, if is_deletion { " (a deletion)" } else { "" })
    }

    fn forget_unused_revisions(&mut self) {
        let RolloutStatus { revision, stable_revision, revisions, clusters, .. } = &mut self.status;
        let used: BTreeSet<_> =
            clusters.iter().map(|it| it.revision).chain([*revision]).chain(*stable_revision).collect();
        revisions.retain(|it| used.contains(&it.number));
    }
}

impl Situation<'_> {
    fn is_reachable(&self, cluster: &str) -> bool {
        self.fleet.get(cluster).is_some_and(|cluster| cluster.is_ready())
    }

    fn health(&self, cluster: &str, revision: u32) -> Option<Health> {
        let report = (*self.reports.get(cluster)?)?;
        (report.revision == revision && self.is_reachable(cluster)).then_some(report.health)
    }
}

fn listed(group: &Group, state: impl Fn(&str) -> ClusterState) -> StageStatus {
    let clusters = group.clusters.iter().map(|name| ClusterStatus { name: name.clone(), state: state(name) });
    StageStatus { name: group.stage.name.clone(), clusters: clusters.collect(), ..StageStatus::default() }
}

/// Times are stored to the second, and a timer must not end early.
pub(super) fn timer_start(now: Timestamp) -> Time {
    Time::from(now.checked_add(SignedDuration::from_nanos(999_999_999)).unwrap_or(now))
}

pub(super) fn after(start: Time, seconds: u32) -> Timestamp {
    start.0.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
