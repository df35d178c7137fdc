//! Which state of a template each cluster gets, as the stored rollouts have it.
//!
//! A template that is part of a rollout is rendered from the hub's own object only while that is the same as the part
//! which the cluster has been given. A dependency that several rollouts share changes only when all of them allow it.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::overrides::Override;
use navarch_api::rollout::{Phase, StagedRollout};

use super::copies::{Copies, is_opposed};
use super::revisions::is_same;
use super::snapshot::Snapshot;
use crate::index::{Index, TrackedWork};
use crate::pass::{Document, Needs};
use crate::reason::{Reason, RolloutWait};
use crate::rollout::Content;
use crate::stored::StoredPart;

/// The rollouts' say in one template's plan.
pub struct Staging<'a> {
    index: &'a Index,
    object: &'a ObjectRef,
    overrides: Vec<Arc<Override>>,
    own: Option<&'a StagedRollout>,
    /// The rollouts that depend on the template, each with its workload's copies.
    parents: Vec<(&'a StagedRollout, Copies<'a>)>,
    /// The template's stored parts, by name.
    parts: BTreeMap<&'a str, Compared<'a>>,
    /// What keeps all clusters from any change.
    hold: Option<Reason>,
}

struct Compared<'a> {
    stored: &'a StoredPart,
    /// Whether the hub's object is the same.
    is_live: bool,
}

/// What one cluster's manifest is made from.
pub struct Source {
    /// `None` for the hub's own object.
    pub older: Option<Document>,
    pub overrides: Vec<Arc<Override>>,
    pub part: Option<String>,
}

impl<'a> Staging<'a> {
    pub fn of(snapshot: &Snapshot<'a>) -> Result<Self, Needs> {
        let Snapshot { index, reference: object, .. } = *snapshot;
        let facts = snapshot.facts();
        let own = index.rollout_of(object).map(Arc::as_ref);
        let parents = index.rollouts_involving(object).filter(|rollout| rollout.object() != *object);
        let parents = parents.map(|rollout| (&**rollout, Copies::of(index, &rollout.object()))).collect();
        let overrides = index.overrides().select(facts);
        let mut staging = Self { index, object, overrides, own, parents, parts: BTreeMap::new(), hold: None };
        let is_recorded = match own {
            Some(own) => own.recorded().is_some_and(|status| status.template_uid == facts.uid),
            None => index.rollout_policies().select(facts).is_none(),
        };
        if is_recorded {
            staging.compare_parts(snapshot)?;
        } else {
            staging.hold = Some(Reason::AwaitingRollout(RolloutWait::Unrecorded));
        }
        Ok(staging)
    }

    fn compare_parts(&mut self, snapshot: &Snapshot) -> Result<(), Needs> {
        let names = self.index.rollouts_involving(self.object).flat_map(|rollout| rollout.status.stored_parts());
        let stored = names.filter_map(|name| Some((name.as_str(), self.index.part(name, self.object)?)));
        let stored: BTreeMap<_, _> = stored.collect();
        if stored.is_empty() {
            return Ok(());
        }
        let live = Content::new((*snapshot.document().value).clone(), &self.overrides);
        for (name, stored) in stored {
            match is_same(snapshot.pass, &live, &stored.content())? {
                Ok(is_live) => drop(self.parts.insert(name, Compared { stored, is_live })),
                Err(error) => self.hold = Some(Reason::InterpreterFailed { event: "SyncWorkFailed", error }),
            }
        }
        Ok(())
    }

    /// Whether a rollback could still bring back what the template no longer has.
    pub fn is_under_way(&self) -> bool {
        self.own.is_some_and(|own| own.status.phase != Phase::Complete)
    }

    /// `works` are the template's in the cluster.
    pub fn source(&self, cluster: &str, mut works: impl Iterator<Item = &'a TrackedWork>) -> Result<Source, Reason> {
        let chosen = self.choose(cluster)?;
        let part = chosen.map(|chosen| chosen.stored.name.clone());
        let Some(older) = chosen.filter(|chosen| !chosen.is_live) else {
            return Ok(Source { older: None, overrides: self.overrides.clone(), part });
        };
        let content = older.stored.content();
        let work = works.find(|work| work.part == part);
        let manifest = work.and_then(|work| work.full().spec.workload.manifests.into_iter().next());
        let object = content.marked_like(&manifest.unwrap_or_default());
        Ok(Source { older: Some(Document::of(object)), overrides: content.overrides(), part })
    }

    /// The stored part that [`Self::source`] starts from.
    pub fn part_for(&self, cluster: &str) -> Result<Option<&'a str>, Reason> {
        Ok(self.choose(cluster)?.map(|chosen| chosen.stored.name.as_str()))
    }

    /// The template as it is now, which every cluster gets in the end.
    pub fn latest(&self) -> Source {
        Source { older: None, overrides: self.overrides.clone(), part: None }
    }

    /// Why a cluster whose Work is as it should be does not have the template's latest state.
    pub fn lag(&self, cluster: &str) -> Option<Reason> {
        if let Some(status) = self.own.map(|own| &own.status)
            && status.revision_of(cluster).map(|revision| revision.number) != Some(status.revision)
        {
            let wait = if status.phase.has_failed() { RolloutWait::Failed } else { RolloutWait::Stage };
            return Some(Reason::EarlierRevision(wait(status.revision)));
        }
        if self.choose(cluster).ok()??.is_live {
            return None;
        }
        let wait = if self.parents.is_empty() { RolloutWait::Unrecorded } else { RolloutWait::Workloads };
        Some(Reason::EarlierRevision(wait))
    }

    /// A dependency that must be in the cluster as its revision has it, before `work` moves to that revision.
    pub fn missing_part(&self, cluster: &str, work: Option<&TrackedWork>) -> Option<ObjectRef> {
        let rollout = self.own?;
        let revision = rollout.status.revision_of(cluster)?;
        if let (Some(work), Some(own_part)) = (work, revision.parts.first())
            && own_part.stored_as == work.part
        {
            return None;
        }
        // Only a step forward may be held up by another rollout, and never a rollback or a failover.
        let is_forward = work.is_some() && Some(revision.number) != rollout.status.stable_revision;
        for part in revision.dependencies().iter().filter(|part| part.stored_as.is_some()) {
            let object = rollout.locate(&part.resource);
            let has_arrived = Copies::of(self.index, &object).holding(cluster, part).is_some_and(|it| it.is_answered());
            if !has_arrived && (is_forward || !is_opposed(self.index, rollout, cluster, part)) {
                return Some(object);
            }
        }
        None
    }

    /// `None` if no rollout has a say in the cluster.
    fn choose(&self, cluster: &str) -> Result<Option<&Compared<'a>>, Reason> {
        if let Some(hold) = &self.hold {
            return Err(hold.clone());
        }
        let mut wanted = Vec::new();
        if let Some(own) = self.own {
            let not_reached = Reason::AwaitingRollout(RolloutWait::Stage(own.status.revision));
            wanted.push(own.part_in(cluster, self.object).ok_or(not_reached)?);
        }
        for (parent, _) in self.parents.iter().filter(|(_, copies)| copies.reaches(cluster)) {
            // A revision that does not name the template leaves it as the oldest one that does.
            let oldest = || parent.status.parts().find(|part| parent.locate(&part.resource) == *self.object);
            wanted.extend(parent.part_in(cluster, self.object).or_else(oldest));
        }
        let mut candidates = Vec::new();
        for name in wanted.iter().filter_map(|part| part.stored_as.as_deref()) {
            candidates.push(self.parts.get(name).ok_or_else(|| Reason::RevisionNotFound(name.to_owned()))?);
        }
        Ok(candidates.into_iter().min_by_key(|candidate| (candidate.is_live, candidate.stored.order)))
    }
}
