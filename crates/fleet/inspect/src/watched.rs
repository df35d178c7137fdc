//! A hub as a process that watches it holds it. Questions about it need no request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::rollout::{RolloutStatus, STAGED_ROLLOUT, StagedRollout};
use navarch_planner::Skips;
use serde_json::Value;

use crate::place::{Draft, place};
use crate::snapshot::{Snapshot, Source};
use crate::world::World;
use crate::{Id, State, Status, Story, copies, dependencies, status};

#[derive(Default)]
pub struct Watched {
    /// `None` if they may not be read.
    pub clusters: Option<Vec<Arc<Cluster>>>,
    pub bindings: Vec<Arc<Binding>>,
    /// Policies of every kind, quotas, rollouts, interpreter rules, Namespaces and PriorityClasses, each with its type.
    pub rules: Vec<Arc<Value>>,
}

impl Watched {
    /// As [`crate::status`], without its warnings.
    pub fn status(&self, now: Timestamp) -> Status {
        status::sum_up(self.clusters.as_deref(), &self.bindings, &self.snapshot(now, |_| true))
    }

    /// How each staged rollout stands, by the object that it rolls out.
    pub fn rollouts(&self, now: Timestamp) -> BTreeMap<Id, RolloutStatus> {
        let snapshot = self.snapshot(now, |id| id.is(&STAGED_ROLLOUT));
        let rollouts = snapshot.decoded::<StagedRollout>(&[STAGED_ROLLOUT]);
        rollouts.filter_map(|it| Some((Id::rolled_out(&it), it.recorded()?.clone()))).collect()
    }

    /// The story that [`crate::explain`] tells, less the dependencies, or `None` without the clusters. `crd` defines the
    /// template's kind. No other template is needed: what depends on this one is taken from the bindings.
    pub async fn story(&self, template: Value, crd: Option<Value>, skips: &Skips, now: Timestamp) -> Option<Story> {
        let (id, clusters) = (Id::of(&template), self.clusters.as_ref()?);
        let mut snapshot = self.snapshot(now, |rule| match rule.is_namespace() {
            true => rule.name == id.namespace,
            false => rule.namespace.is_empty() || rule.namespace == id.namespace,
        });
        crd.into_iter().chain([template]).for_each(|object| snapshot.insert(object));
        let mut world = World::of(&snapshot, skips);
        world.clusters = clusters.iter().map(|cluster| Cluster::clone(cluster)).collect();
        world.bindings = self.bearing_on(&id, !world.quotas.is_empty(), now);

        let mut placement = place(&world, &world.bindings).await;
        placement.drafts.retain(|other, _| *other == id);
        if let Some((draft, binding)) = placement.drafts.get_mut(&id).zip(world.bindings.get(&id)) {
            self.follow_parents(draft, binding);
        }
        dependencies::sync_namespaces(&world, &mut placement);
        let mut story = copies::deliver(&world, placement, &BTreeMap::new()).await.stories.remove(&id)?;
        story.mask_secrets();
        Some(story)
    }

    pub(crate) fn snapshot(&self, now: Timestamp, is_wanted: impl Fn(&Id) -> bool) -> Snapshot {
        let objects = self.rules.iter().map(|rule| (Id::of(rule), rule.clone())).filter(|(id, _)| is_wanted(id));
        Snapshot { objects: objects.collect(), ..Snapshot::new(Source::Hub, now) }
    }

    /// The object's own binding, and those that hold capacity, quota or a place in an affinity group.
    fn bearing_on(&self, id: &Id, has_quota: bool, now: Timestamp) -> BTreeMap<Id, Binding> {
        let bears = |binding: &Binding| {
            let spec = &binding.spec;
            let is_near = has_quota || spec.workload_affinity_groups.is_some() || spec.resource.name == id.name;
            (spec.resource.namespace == id.namespace && is_near) || !navarch_planner::in_flight(binding, now).is_empty()
        };
        let bearing = self.bindings.iter().filter(|binding| !binding.is_terminating() && bears(binding));
        bearing.map(|binding| (Id::referenced(&binding.spec.resource), Binding::clone(binding))).collect()
    }

    fn follow_parents(&self, draft: &mut Draft, binding: &Binding) {
        if binding.spec.required_by.is_empty() || draft.story.state == State::Skipped {
            return;
        }
        let siblings = self.bindings.iter().filter(|it| it.namespace() == binding.namespace());
        let siblings: HashMap<_, _> = siblings.map(|it| (it.name(), &it.spec)).collect();
        for parent in &binding.spec.required_by {
            let Some(spec) = siblings.get(parent.name.as_str()) else { continue };
            let clusters = parent.clusters.iter().map(|target| target.name.as_str());
            dependencies::require(
                draft,
                &Id::referenced(&spec.resource),
                spec.preserve_resources_on_deletion,
                clusters,
            );
        }
    }
}
