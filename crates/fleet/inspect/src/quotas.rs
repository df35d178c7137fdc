//! The ResourceQuotas that a FederatedResourceQuota's static assignments become, told as its copies.

use std::sync::Arc;

use navarch_api::quota::Quota;
use navarch_api::{ObjectRef, kinds};
use navarch_planner::{Action, Index, Pass, plan_quota};

use crate::tell::{Settled, drop_bookkeeping};
use crate::world::World;
use crate::{Note, Placed, State, Story};

/// One without assignments gets a story too, so that the loss of its last does not read as its deletion.
pub fn add_stories(world: &World, index: &Index, settled: &mut Settled) {
    for quota in world.snapshot.decoded::<Quota>(&[kinds::QUOTA]) {
        let key = quota.key();
        // It asks for something only if the quota is not in the index.
        let Ok(plan) = plan_quota(index, &key, &Pass::new(0)) else { continue };
        let id = ObjectRef::new(kinds::QUOTA.gvk(), &key.namespace, &key.name);
        let why = Note::new("Assigned", "staticAssignments gives it a ResourceQuota");
        let mut story = Story::new(id.clone(), kinds::QUOTA.api_version(), Note::new("Quota", "it needs no policy"));
        story.set_state(State::Synced, None);
        plan.events.iter().for_each(|event| story.warn(&event.message));
        for step in plan.clusters {
            let Action::Apply(wanted) = step.action else { continue };
            let mut manifest = wanted.work().into_owned().spec.workload.manifests.pop();
            manifest.iter_mut().for_each(drop_bookkeeping);
            story.add_copy(Placed { manifest: manifest.map(Arc::new), ..Placed::new(&step.cluster, 0, why.clone()) });
        }
        settled.stories.insert(id, story);
    }
}

/// Whether the story is of a quota that puts nothing into any cluster, and takes nothing out.
pub fn is_idle(story: &Story) -> bool {
    kinds::QUOTA.includes(&story.id)
        && story.clusters.is_empty()
        && story.warnings.is_empty()
        && story.changes.iter().all(Vec::is_empty)
}
