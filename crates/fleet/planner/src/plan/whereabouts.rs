//! Where a release's objects were placed when they were deleted from the hub.
//!
//! A revision that has such an object may be yet to reach a cluster, or come back by a rollback. So its binding stays
//! until the rollout has taken down its clusters.

use std::collections::BTreeSet;

use navarch_api::ObjectRef;
use navarch_api::binding::TargetCluster;
use navarch_api::ending::Sign;
use navarch_api::rollout::{Deleted, LocalReference, Part, RolloutStatus, StagedRollout};

use super::copies::Copies;
use crate::index::{Index, TrackedWork};
use crate::schedule::runs_per_cluster;

pub fn note_deletions(index: &Index, rollout: &StagedRollout, status: &mut RolloutStatus) {
    let is_gone = |resource: &LocalReference| is_gone(index, &rollout.locate(resource));
    let mut deleted = std::mem::take(&mut status.deleted);
    deleted.retain(|it| is_gone(&it.resource) && status.kept_parts().any(|part| part.resource.is(&it.resource)));
    // "Everywhere" saves listing the clusters, and needs another object that keeps them in the release.
    let (all, mut covered) = (BTreeSet::from_iter(rollout.status.cluster_names()), None);
    for part in status.parts().filter(|part| part.released && is_gone(&part.resource)) {
        if deleted.iter().any(|known| known.resource.is(&part.resource)) {
            continue;
        }
        let covered = covered.get_or_insert_with(|| {
            let live = status.parts().filter(|it| it.released && lasts(&it.resource) && !is_gone(&it.resource));
            let placed = live.flat_map(|it| Copies::of(index, &rollout.locate(&it.resource)).placed);
            BTreeSet::from_iter(placed.map(str::to_owned).chain(deleted.iter().flat_map(anchors)))
        });
        let (mut clusters, may_spread) = shares(index, rollout, part);
        let everywhere = clusters.first().map(|first| first.replicas).filter(|share| {
            may_spread
                && clusters.iter().all(|it| it.replicas == *share && covered.contains(&it.name))
                && clusters.iter().map(|it| it.name.as_str()).eq(all.iter().copied())
        });
        clusters.retain(|_| everywhere.is_none());
        let record = Deleted { resource: part.resource.clone(), everywhere, clusters };
        covered.extend(anchors(&record));
        deleted.push(record);
    }
    status.deleted = deleted;
}

/// A Job's part in a cluster ends when it has run.
fn lasts(resource: &LocalReference) -> bool {
    Sign::of(resource.group(), &resource.kind).is_none()
}

fn anchors(deleted: &Deleted) -> impl Iterator<Item = String> {
    deleted.clusters.iter().filter(|_| lasts(&deleted.resource)).map(|it| it.name.clone())
}

/// The clusters that stay in the release for the sake of this object.
pub fn listed_clusters<'a>(status: &RolloutStatus, deleted: &'a Deleted) -> impl Iterator<Item = &'a str> {
    deleted
        .clusters
        .iter()
        .map(|it| it.name.as_str())
        .filter(move |it| status.former_share(deleted, it, false).is_some())
}

/// Whether the object has been deleted, and its release has yet to note that.
pub fn is_unnoted(index: &Index, object: &ObjectRef) -> bool {
    let release = index.rollout_of(object).filter(|rollout| rollout.is_release() && is_gone(index, object));
    release.is_some_and(|release| release.status.deleted.iter().all(|it| !release.names(&it.resource, object)))
}

pub fn is_gone(index: &Index, object: &ObjectRef) -> bool {
    index.template(object).is_none_or(|template| template.terminating)
}

/// In name order, and whether a cluster that joins may get as much as each.
fn shares(index: &Index, rollout: &StagedRollout, part: &Part) -> (Vec<TargetCluster>, bool) {
    let object = rollout.locate(&part.resource);
    let binding = index.bindings_of(&object).next();
    let mut clusters = match binding {
        Some(binding) => {
            Vec::from_iter(binding.spec.clusters.iter().map(|it| TargetCluster::new(&it.name, it.replicas)))
        }
        // Someone has removed its finalizer.
        None => Copies::of(index, &object).works().map(share_of).collect(),
    };
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    // A divided Job has no more work to give.
    (clusters, part.run.is_none() || binding.is_some_and(|binding| runs_per_cluster(binding)))
}

fn share_of(work: &TrackedWork) -> TargetCluster {
    let manifest = work.full().spec.workload.manifests.pop().unwrap_or_default();
    let replicas = manifest["spec"]["replicas"].as_i64().and_then(|count| count.try_into().ok());
    TargetCluster::new(work.cluster(), replicas.unwrap_or_default())
}
