//! Takes out of a team's stories the clusters that are others', and the content that the team may not read.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::mask::HIDDEN;
use navarch_api::{GroupKind, ObjectRef};
use navarch_planner::AllowedClusters;
use serde_json::json;

use crate::snapshot::Snapshot;
use crate::world::World;
use crate::{State, Story};

pub fn allowed_clusters(snapshot: &Snapshot, namespace: &str) -> AllowedClusters {
    AllowedClusters::of(snapshot.get(&ObjectRef::of_namespace(namespace)))
}

/// An object of a `hidden` kind keeps its story, without its content, if the team knows its name: by `is_known`, by its
/// binding, or from a workload that depends on it. Returns the kinds of the others.
pub fn stories(
    stories: &mut Vec<Story>,
    world: &World,
    namespace: &str,
    hidden: &BTreeSet<GroupKind>,
    is_known: impl Fn(&ObjectRef) -> bool,
) -> BTreeSet<String> {
    let is_hidden = |story: &Story| hidden.contains(&story.id.group_kind());
    let is_named =
        |it: &Story| is_known(&it.id) || world.bindings.contains_key(&it.id) || it.state == State::Dependency;
    let left_out = stories.extract_if(.., |story| is_hidden(story) && !is_named(story)).map(|it| it.id.kind).collect();

    // A policy that names a forbidden cluster must be told why it is not used.
    let placements = world.policies.iter().map(|policy| &policy.spec.placement);
    let terms = placements
        .flat_map(|it| it.cluster_affinities.iter().map(|term| term.affinity()).chain(it.cluster_affinity.clone()));
    let named = BTreeSet::from_iter(terms.flat_map(|affinity| affinity.cluster_names));
    let allowed = allowed_clusters(world.snapshot, namespace);
    let is_visible = |name: &String| named.contains(name) || world.cluster(name).is_some_and(|it| allowed.keeps(it));
    for story in stories {
        story.left_out.retain(|cluster| is_visible(&cluster.name));
        if is_hidden(story) {
            hide_content(story);
        }
    }
    left_out
}

fn hide_content(story: &mut Story) {
    let ObjectRef { kind, namespace, name, .. } = &story.id;
    let metadata = json!({"namespace": namespace, "name": name});
    let outline = Arc::new(json!({"apiVersion": story.api_version, "kind": kind, "metadata": metadata}));
    for manifest in story.clusters.iter_mut().flat_map(|placed| &mut placed.manifest) {
        *manifest = outline.clone();
    }
    let overridden = story.clusters.iter_mut().flat_map(|placed| &mut placed.overrides).flat_map(|it| &mut it.fields);
    for field in overridden.chain(story.changes.iter_mut().flatten().flat_map(|change| &mut change.fields)) {
        field.before.iter_mut().chain(&mut field.after).for_each(|value| *value = HIDDEN.into());
    }
}
