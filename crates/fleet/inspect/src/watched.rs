//! A hub as a process that watches it holds it. Questions about it need no request.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation;
use navarch_api::rollout::{STAGED_ROLLOUT, StagedRollout};
use navarch_api::{ObjectRef, kinds};
use navarch_planner::Skips;
use serde_json::Value;

use crate::snapshot::{Snapshot, Source};
use crate::trial::Trial;
use crate::world::World;
use crate::{Status, Story, status};

#[derive(Default)]
pub struct Watched {
    /// `None` if they may not be read.
    pub clusters: Option<Vec<Arc<Cluster>>>,
    pub bindings: Vec<Arc<Binding>>,
    /// Policies of every kind, quotas, rollouts, interpreter rules, Namespaces and PriorityClasses, each with its type.
    pub rules: Vec<Arc<Value>>,
    /// See [`crate::unclaimed`].
    pub unclaimed: BTreeSet<ObjectRef>,
}

impl Watched {
    /// As [`crate::status`], without its warnings.
    pub fn status(&self, now: Timestamp) -> Status {
        let mut status = status::sum_up(self.clusters.as_deref(), &self.bindings, &self.snapshot(now, |_| true));
        status.add_unclaimed(&self.unclaimed);
        status
    }

    /// Those that have a status.
    pub fn rollouts(&self, now: Timestamp) -> Vec<Arc<StagedRollout>> {
        let snapshot = self.snapshot(now, |id| STAGED_ROLLOUT.includes(id));
        let rollouts = snapshot.decoded::<StagedRollout>(&[STAGED_ROLLOUT]);
        rollouts.filter(|rollout| rollout.recorded().is_some()).map(Arc::new).collect()
    }

    /// The story that [`crate::explain`] tells, less the dependencies, or `None` without the clusters. `crd` defines the
    /// template's kind. No other template is needed: what depends on this one is taken from the bindings.
    pub async fn story(&self, template: Value, crd: Option<Value>, skips: &Skips, now: Timestamp) -> Option<Story> {
        let (id, clusters) = (ObjectRef::of(&template), self.clusters.as_ref()?);
        let mut snapshot = self.snapshot(now, |rule| match rule.is_namespace() {
            true => rule.name == id.namespace,
            false => rule.namespace.is_empty() || rule.namespace == id.namespace,
        });
        crd.into_iter().chain([template]).for_each(|object| snapshot.insert(object));
        let has_quota = snapshot.objects.keys().any(|rule| kinds::QUOTA.includes(rule));
        let world = World::with(&snapshot, skips, clusters.clone(), self.bearing_on(&id, has_quota, now));
        let mut story = Trial::only(&world, |it| *it == id).settle().await.stories.remove(&id)?;
        story.dependencies.clear();
        story.mask_manifests(world.secrets);
        Some(story)
    }

    pub(crate) fn snapshot(&self, now: Timestamp, is_wanted: impl Fn(&ObjectRef) -> bool) -> Snapshot {
        let objects = self.rules.iter().map(|rule| (ObjectRef::of(rule), rule.clone())).filter(|(id, _)| is_wanted(id));
        Snapshot { objects: objects.collect(), ..Snapshot::new(Source::Hub, now) }
    }

    /// The object's own binding, and those that may depend on it, or hold capacity, quota or a place in a group.
    fn bearing_on(&self, id: &ObjectRef, has_quota: bool, now: Timestamp) -> Vec<Arc<Binding>> {
        let bears = |binding: &&Arc<Binding>| {
            let spec = &binding.spec;
            let is_near = has_quota
                || spec.resource.name == id.name
                || spec.workload_affinity_groups.is_some()
                || binding.annotation(annotation::DEPENDENCIES).is_some();
            (spec.resource.namespace == id.namespace && is_near) || !navarch_planner::in_flight(binding, now).is_empty()
        };
        self.bindings.iter().filter(bears).cloned().collect()
    }
}
