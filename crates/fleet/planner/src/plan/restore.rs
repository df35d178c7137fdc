//! Delivers, from what is stored, what a cluster's revision has and no binding asks for any more.
//!
//! A generated ConfigMap, for one, is pruned from the hub as soon as its successor is there. And a rollback brings back
//! the objects that the failed revision has deleted.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::binding::Binding;
use navarch_api::interpretation::RuleError;
use navarch_api::rollout::{Part, StagedRollout};

use super::manifest::Renderer;
use super::removal::{self, Cause};
use super::revisions::Stop;
use super::snapshot::Snapshot;
use super::survey::{Entry, Survey};
use crate::action::{Action, Step};
use crate::bind::attached;
use crate::index::Index;
use crate::pass::{Document, Loaded, Pass};
use crate::reason::Reason;
use crate::stored::{StoredPart, StoredTemplate};

pub struct Restorer<'a> {
    pub index: &'a Index,
    pub pass: &'a Pass,
    pub rollout: &'a StagedRollout,
    pub now: Timestamp,
}

impl Restorer<'_> {
    pub fn steps(&self, survey: &Survey) -> Result<Vec<Step>, Stop> {
        let is_deletion = self.rollout.status.latest().is_some_and(|latest| latest.is_deletion());
        let mut steps = Vec::new();
        for cluster in survey.clusters.iter().filter(|_| !is_deletion) {
            for entry in survey.entries_in(cluster) {
                if survey.is_due(entry, cluster)
                    && !self.has_own_plan(survey, entry, cluster)
                    && survey.hold_on(entry, cluster).is_none()
                {
                    steps.extend(self.restore(entry, cluster, survey.former_share(&entry.object, cluster))?);
                }
            }
        }
        Ok(steps)
    }

    fn has_own_plan(&self, survey: &Survey, entry: &Entry, cluster: &str) -> bool {
        let index = self.index;
        let Some(template) = index.template(&entry.object).filter(|it| !it.terminating) else {
            return index.awaits_listing(&entry.object.group_kind()) || (entry.is_member && !entry.part.released);
        };
        let parents = index.parents_of(template);
        let follows = |workload: &ObjectRef| parents.iter().any(|parent| parent.template() == *workload);
        survey.copies(entry).placed.contains(cluster) || entry.dependents.iter().all(follows)
    }

    fn restore(&self, entry: &Entry, cluster: &str, replicas: Option<i32>) -> Result<Option<Step>, Stop> {
        let Self { index, pass, now, .. } = *self;
        let (Some(stored), Some(model)) = (stored_part(index, self.rollout, entry.part), self.model(entry)) else {
            return Ok(None);
        };
        let mut object = Document::of(stored.content().object);
        if let Some(replicas) = replicas
            && let Some(scaled) = pass.revised(&object, replicas)??
        {
            object = Document::of(scaled.clone());
        }
        let loaded = Loaded::new(Arc::new(StoredTemplate::new((*object.value).clone())));
        let Some(snapshot) = Snapshot::with(index, &entry.object, pass, &loaded, now) else { return Ok(None) };
        // It is never stored. The Work names it, so that the template's next binding takes the Work over.
        let mut binding = attached(snapshot.facts());
        binding.spec.conflict_resolution = model.spec.conflict_resolution;
        binding.spec.preserve_resources_on_deletion = model.spec.preserve_resources_on_deletion;
        let renderer = Renderer::new(&snapshot, &binding)?;
        if let Some(work) = renderer.staging.withdrawn(cluster) {
            return Ok(Some(Step::new(
                cluster,
                removal::decide(index, pass, work, Cause::Withdrawn { binding: &binding }),
            )));
        }
        let step = renderer.step(cluster, None, None)?;
        match step.action {
            Action::Blocked(
                Reason::Replacing
                | Reason::ClusterNotFound
                | Reason::NotAllowed(_)
                | Reason::AwaitingRollout(_)
                | Reason::AwaitingDependency(_),
            ) => Ok(None),
            Action::Blocked(reason) => {
                Err(Stop::Failed(RuleError(format!("cannot restore {} in {cluster}: {reason}", entry.object))))
            }
            _ => Ok(Some(step)),
        }
    }

    /// The binding whose terms the object takes.
    fn model(&self, entry: &Entry) -> Option<&Arc<Binding>> {
        let candidates = entry.dependents.iter().cloned().chain(self.rollout.members());
        candidates.flat_map(|object| self.index.bindings_of(&object)).find(|binding| !binding.is_terminating())
    }
}

pub fn stored_part<'a>(index: &'a Index, rollout: &StagedRollout, part: &Part) -> Option<&'a Arc<StoredPart>> {
    index.part(part.stored_as.as_ref()?, &rollout.locate(&part.resource))
}
