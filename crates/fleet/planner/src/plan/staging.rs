//! Which state of a template each cluster gets, as the stored rollouts have it.
//!
//! A template that is part of a rollout is rendered from the hub's own object only while that is the same as the part
//! which the cluster has been given. A dependency that several rollouts share changes only when all of them allow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::ending::Ending;
use navarch_api::overrides::Override;
use navarch_api::rollout::{Part, Phase, StagedRollout};

use super::copies::Copies;
use super::membership::{only_follows_releases, subject_of};
use super::revisions::is_same;
use super::snapshot::Snapshot;
use super::survey::goes_first;
use crate::index::{Index, TrackedWork};
use crate::pass::{Document, Needs};
use crate::reason::{Reason, RolloutWait};
use crate::rollout::{Attempt, Content};
use crate::stored::StoredPart;

/// The rollouts' say in one template's plan.
pub struct Staging<'a> {
    index: &'a Index,
    overrides: Vec<Arc<Override>>,
    own: Option<Role<'a>>,
    /// The rollouts that depend on the template, each with the copies of the workloads that do.
    parents: Vec<(Role<'a>, Vec<Copies<'a>>)>,
    /// Whether those are all releases, and nothing else asks for the template.
    only_follows_releases: bool,
    /// `None` if no rollout has a say.
    copies: Option<Copies<'a>>,
    /// The template's stored parts, by name.
    parts: BTreeMap<&'a str, Compared<'a>>,
    /// What keeps all clusters from any change.
    hold: Option<Reason>,
}

/// The template in one rollout.
struct Role<'a> {
    rollout: &'a StagedRollout,
    subject: ObjectRef,
    is_member: bool,
    /// Its part of each revision that has one.
    parts: BTreeMap<u32, &'a Part>,
}

struct Compared<'a> {
    part: &'a Part,
    stored: &'a StoredPart,
    /// Whether the hub's object is the same.
    is_live: bool,
}

/// What one cluster is to have now.
#[derive(Default)]
struct Choice<'s, 'a> {
    /// `None` if no rollout has a say in the cluster.
    part: Option<&'s Compared<'a>>,
    /// Why that is still the part which the cluster has, and not its revision's.
    wait: Option<RolloutWait>,
}

/// What one cluster's manifest is made from.
pub struct Source {
    /// `None` for the hub's own object.
    pub older: Option<Document>,
    pub overrides: Vec<Arc<Override>>,
    pub part: Option<String>,
    /// For a release's Job.
    pub attempt: Option<Attempt>,
}

impl<'a> Staging<'a> {
    pub fn of(snapshot: &Snapshot<'a>) -> Result<Self, Needs> {
        let Snapshot { index, reference: object, .. } = *snapshot;
        let (template, facts) = (snapshot.template(), snapshot.facts());
        let own = index.rollout_of(object).map(|rollout| Role::new(rollout, object, true));
        let is_other =
            |rollout: &&Arc<StagedRollout>| own.as_ref().is_none_or(|own| own.rollout.key() != rollout.key());
        let parents = index.rollouts_involving(object).filter(is_other).map(|it| Role::new(it, object, false));
        let parents = Vec::from_iter(parents.map(|role| role.with_workloads(index)));
        let only_follows_releases = own.is_none() && only_follows_releases(index, template);
        let copies = (own.is_some() || !parents.is_empty()).then(|| Copies::of(index, object));
        let is_recorded = match &own {
            Some(Role { rollout, .. }) => {
                rollout.recorded().is_some_and(|status| rollout.is_release() || status.template_uid == facts.uid)
            }
            None if only_follows_releases && parents.is_empty() => false,
            None => subject_of(index, template).is_none(),
        };
        let (overrides, parts) = (index.overrides().select(facts), BTreeMap::new());
        let mut staging = Self { index, overrides, own, parents, only_follows_releases, copies, parts, hold: None };
        if is_recorded {
            staging.compare_parts(snapshot)?;
        } else {
            staging.hold = Some(Reason::AwaitingRollout(RolloutWait::Unrecorded));
        }
        Ok(staging)
    }

    fn roles(&self) -> impl Iterator<Item = &Role<'a>> {
        self.own.iter().chain(self.parents.iter().map(|(role, _)| role))
    }

    fn compare_parts(&mut self, snapshot: &Snapshot) -> Result<(), Needs> {
        let with_content = |part: &'a Part| {
            let stored = self.index.part(part.stored_as.as_ref()?, snapshot.reference)?;
            Some((stored.name.as_str(), (part, &**stored)))
        };
        let parts = Vec::from_iter(self.roles().flat_map(|role| role.parts.values().copied()));
        // The template's own rollout comes first, and only that knows a Job's run.
        let stored = BTreeMap::from_iter(parts.into_iter().rev().filter_map(with_content));
        if stored.is_empty() {
            return Ok(());
        }
        let live = Content::new((*snapshot.document().value).clone(), &self.overrides);
        for (name, (part, stored)) in stored {
            match is_same(snapshot.pass, &live, &stored.content())? {
                Ok(is_live) => drop(self.parts.insert(name, Compared { part, stored, is_live })),
                Err(error) => self.hold = Some(Reason::InterpreterFailed { event: "SyncWorkFailed", error }),
            }
        }
        Ok(())
    }

    /// Whether a rollback could still bring back what the template no longer has.
    pub fn is_under_way(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.rollout.status.phase != Phase::Complete)
    }

    /// Whether its release sees to it that its dependencies come first.
    pub fn is_in_release(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.rollout.is_release())
    }

    /// `works` are the template's in the cluster.
    pub fn source(&self, cluster: &str, mut works: impl Iterator<Item = &'a TrackedWork>) -> Result<Source, Reason> {
        let Some(chosen) = self.choose(cluster)?.part else { return Ok(self.latest()) };
        let (part, attempt) = (Some(chosen.stored.name.clone()), self.attempt(chosen.part));
        if chosen.is_live {
            return Ok(Source { part, attempt, ..self.latest() });
        }
        let content = chosen.stored.content();
        let work = works.find(|work| work.part == part);
        let manifest = work.and_then(|work| work.full().spec.workload.manifests.into_iter().next());
        let object = content.marked_like(&manifest.unwrap_or_default());
        Ok(Source { older: Some(Document::of(object)), overrides: content.overrides(), part, attempt })
    }

    /// The stored part that [`Self::source`] starts from.
    pub fn part_for(&self, cluster: &str) -> Result<Option<&'a str>, Reason> {
        Ok(self.choose(cluster)?.part.map(|chosen| chosen.stored.name.as_str()))
    }

    /// The template as it is now, which every cluster gets in the end.
    pub fn latest(&self) -> Source {
        Source { older: None, overrides: self.overrides.clone(), part: None, attempt: None }
    }

    /// Whether the cluster is done with the Job that it is to have. `None` unless that is a release's.
    pub fn has_run(&self, cluster: &str) -> Option<bool> {
        let own = self.own.as_ref().filter(|own| own.parts.values().any(|part| part.run.is_some()))?;
        let part = self.choose(cluster).ok()?.part?.part;
        part.run.as_ref().map(|_| own.rollout.status.has_run(part, cluster))
    }

    /// Why a cluster whose Work is as it should be does not have the template's latest state.
    pub fn lag(&self, cluster: &str) -> Option<Reason> {
        let Choice { part, wait } = self.choose(cluster).ok()?;
        let part = part?;
        // Whoever waits for a Job on the hub waits for just that Job.
        if part.is_live && part.part.run.is_some() {
            return None;
        }
        let wait = wait.or_else(|| self.own.as_ref()?.lag(cluster));
        let of_part = if self.parents.is_empty() { RolloutWait::Unrecorded } else { RolloutWait::Workloads };
        wait.or((!part.is_live).then_some(of_part)).map(Reason::EarlierRevision)
    }

    /// The cluster's Work, if it must go although the template is placed there: the revision that added the object has
    /// been rolled back, or its Job is to make way for another.
    pub fn withdrawn(&self, cluster: &str) -> Option<&'a TrackedWork> {
        let own = self.own.as_ref().filter(|own| own.rollout.is_release() && self.hold.is_none())?;
        let (status, work) = (&own.rollout.status, self.work(cluster)?);
        let revision = status.revision_of(cluster)?.number;
        let is_absent = !own.parts.contains_key(&revision) && own.parts.contains_key(&status.revision);
        (is_absent || matches!(self.choose(cluster), Err(Reason::Replacing))).then_some(work)
    }

    fn work(&self, cluster: &str) -> Option<&'a TrackedWork> {
        self.copies.as_ref()?.get(cluster)
    }

    fn attempt(&self, part: &Part) -> Option<Attempt> {
        Some(Attempt { run: part.run.clone()?, retries: self.own.as_ref()?.rollout.status.retries })
    }

    fn choose(&self, cluster: &str) -> Result<Choice<'_, 'a>, Reason> {
        let wanted = self.wanted(cluster)?;
        let Some(&(_, chosen)) = wanted.iter().min_by_key(|(_, it)| (it.is_live, it.stored.order)) else {
            return Ok(Choice::default());
        };
        let work = self.work(cluster);
        let has_run = self.own.as_ref().is_some_and(|own| own.rollout.status.has_run(chosen.part, cluster));
        let is_changing = work.is_none_or(|work| work.part.as_ref() != Some(&chosen.stored.name)) && !has_run;
        let mut asking = wanted.iter().filter(|(_, it)| is_changing && it.stored.name == chosen.stored.name);
        if let Some(wait) = asking.find_map(|(role, _)| role.wait(self.index, cluster, work)) {
            // Meanwhile the copy is scaled and judged as what it is.
            return match (work.and_then(|work| self.parts.get(work.part.as_deref()?)), wait) {
                (Some(kept), wait) => Ok(Choice { part: Some(kept), wait: Some(wait) }),
                (None, RolloutWait::Dependency(dependency)) => Err(Reason::AwaitingDependency(dependency)),
                (None, wait) => Err(Reason::AwaitingRollout(wait)),
            };
        }
        match work.zip(self.attempt(chosen.part)) {
            Some((work, wanted)) if is_superseded(work, &wanted) => Err(Reason::Replacing),
            _ => Ok(Choice { part: Some(chosen), wait: None }),
        }
    }

    /// What each rollout that has a say in the cluster asks for.
    fn wanted(&self, cluster: &str) -> Result<Vec<(&Role<'a>, &Compared<'a>)>, Reason> {
        if let Some(hold) = &self.hold {
            return Err(hold.clone());
        }
        let mut wanted = Vec::new();
        if let Some(own) = &self.own {
            let part = own.part_in(cluster).filter(|part| part.stored_as.is_some());
            wanted.push((own, part.ok_or_else(|| own.not_reached(cluster))?));
        }
        let parents = self.parents.iter().filter(|(_, workloads)| workloads.iter().any(|it| it.reaches(cluster)));
        let parents = Vec::from_iter(parents.map(|(role, _)| role));
        if let Some(parent) = parents.first()
            && self.only_follows_releases
            && parents.iter().all(|parent| parent.part_in(cluster).is_none())
        {
            return Err(parent.not_reached(cluster));
        }
        for parent in parents {
            // A revision that does not name the template leaves it as the oldest one that does.
            wanted.extend(parent.part_in(cluster).or(parent.parts.values().next().copied()).map(|part| (parent, part)));
        }
        let compared = wanted.into_iter().filter_map(|(role, part)| Some((role, part.stored_as.as_deref()?)));
        let find = |name: &str| self.parts.get(name).ok_or_else(|| Reason::RevisionNotFound(name.to_owned()));
        compared.map(|(role, name)| Ok((role, find(name)?))).collect()
    }
}

impl<'a> Role<'a> {
    fn new(rollout: &'a StagedRollout, object: &ObjectRef, is_member: bool) -> Self {
        let revisions = rollout.status.revisions.iter();
        let parts = revisions.filter_map(|it| Some((it.number, rollout.part_of(it, object)?))).collect();
        Self { rollout, subject: rollout.object(), is_member, parts }
    }

    fn with_workloads(self, index: &'a Index) -> (Self, Vec<Copies<'a>>) {
        let workloads = BTreeSet::from_iter(self.parts.values().flat_map(|part| self.rollout.dependents(part)));
        (self, workloads.iter().map(|workload| Copies::of(index, workload)).collect())
    }

    fn part_in(&self, cluster: &str) -> Option<&'a Part> {
        self.parts.get(&self.rollout.status.revision_of(cluster)?.number).copied()
    }

    fn lag(&self, cluster: &str) -> Option<RolloutWait> {
        let status = &self.rollout.status;
        if status.revision_of(cluster).map(|revision| revision.number) == Some(status.revision) {
            return status.settling.as_ref().map(|_| RolloutWait::Unrecorded);
        }
        Some(if status.phase.has_failed() { RolloutWait::Failed } else { RolloutWait::Stage }(status.revision))
    }

    fn not_reached(&self, cluster: &str) -> Reason {
        Reason::AwaitingRollout(self.lag(cluster).unwrap_or(RolloutWait::Unrecorded))
    }

    /// What must happen in the cluster before `work` moves to its revision's part, or is made from it.
    fn wait(&self, index: &Index, cluster: &str, work: Option<&TrackedWork>) -> Option<RolloutWait> {
        let (status, part) = (&self.rollout.status, self.part_in(cluster)?);
        let revision = status.revision_of(cluster)?;
        let (is_stable, is_first) = (Some(revision.number) == status.stable_revision, goes_first(part, self.is_member));
        // A copy that was there before the policy only gets the name of its part.
        let is_adopted = is_stable && work.is_some_and(|work| work.part.is_none());
        let is_alone =
            !self.rollout.is_release() && (is_first || revision.dependencies().iter().all(|it| it.stored_as.is_none()));
        if is_adopted || is_alone {
            return None;
        }
        let gate = index.gate(&self.subject, cluster).filter(|gate| gate.revision == revision.number);
        let Some(gate) = gate.filter(|_| work.is_some() || index.has_fresh_gates(&self.subject)) else {
            return Some(RolloutWait::Turn);
        };
        let is_rollback = work.is_some() && revision.restores.is_some();
        // Only a step forward may be held up by another rollout, and never a rollback or a failover.
        let is_forward = work.is_some() && !is_stable;
        let dependency =
            gate.dependency.as_ref().filter(|it| !is_first && it.wave <= part.wave && (is_forward || !it.is_opposed));
        let order = gate.order(part).filter(|_| !is_rollback);
        order.or(dependency.map(|missing| RolloutWait::Dependency(Box::new(missing.object.clone()))))
    }
}

/// A member cannot change what a Job runs, nor start one again that has failed.
fn is_superseded(work: &TrackedWork, wanted: &Attempt) -> bool {
    Attempt::of(work).is_some_and(|made| {
        made.run != wanted.run || (made != *wanted && work.observation().ending() == Some(Ending::Failed))
    })
}
