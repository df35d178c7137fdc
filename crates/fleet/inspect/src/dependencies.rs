//! Sends objects after the workloads that need them, and Namespaces to every cluster.

use std::collections::BTreeMap;

use navarch_api::Gvk;
use navarch_api::binding::Binding;
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::{annotation, label};
use navarch_interpreter::Layer;

use crate::place::{Draft, Placement};
use crate::world::World;
use crate::{Dependency, Id, LeftOut, Note, State, Story};

/// The reason of a copy that namespace sync made.
pub const SYNCED: &str = "Synced";

pub async fn follow_workloads(world: &World<'_>, placement: &mut Placement) {
    let propagates = |draft: &Draft| draft.binding.as_ref().is_some_and(|binding| binding.spec.propagate_deps);
    let parents = placement.drafts.iter().filter(|(id, draft)| !id.namespace.is_empty() && propagates(draft));
    for id in parents.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
        // Out of the map for now, so that it and its dependencies can both be changed.
        let Some(mut parent) = placement.drafts.remove(&id) else { continue };
        for reference in references(world, &mut parent).await {
            attach(&mut parent, &reference, &mut placement.drafts);
        }
        placement.drafts.insert(id, parent);
    }
}

/// While a template is held back, or its rule gives no answer, the clusters go on needing what they needed.
async fn references(world: &World<'_>, parent: &mut Draft) -> Vec<DependentObjectReference> {
    if parent.frozen.is_none() {
        match world.interpreter.dependencies(&parent.object).await {
            Ok(references) => return references,
            Err(error) if error.layer == Layer::Webhook => {
                parent.story.warn("a webhook names its dependencies and was not called; those shown are its binding's");
            }
            Err(error) => parent.freeze(State::Failed, Note::new("InterpreterFailed", error)),
        }
    }
    declared(parent.binding.as_ref())
}

/// The dependencies that the controllers last recorded.
pub fn declared(binding: Option<&Binding>) -> Vec<DependentObjectReference> {
    let recorded = binding.and_then(|binding| binding.annotation(annotation::DEPENDENCIES));
    recorded.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn attach(parent: &mut Draft, reference: &DependentObjectReference, drafts: &mut BTreeMap<Id, Draft>) {
    let DependentObjectReference { api_version, kind, namespace, name, label_selector } = reference;
    let first = Id::new(Gvk::new(api_version, kind), &parent.story.id.namespace, name);
    if !namespace.is_empty() && *namespace != first.namespace {
        return parent.story.warn(format!("its dependency {kind} {namespace}/{name} is outside its namespace"));
    }
    let selector = label_selector.as_ref().filter(|_| name.is_empty());
    let in_range = |id: &Id| *id == Id { name: if name.is_empty() { &id.name } else { name }.clone(), ..first.clone() };
    let candidates = drafts.range_mut(&first..).take_while(|(id, _)| in_range(id));
    let mut names = Vec::new();
    for (id, draft) in candidates.filter(|(_, it)| selector.is_none_or(|wanted| wanted.matches(&it.template.labels))) {
        names.push((id.name.clone(), true));
        if draft.story.state != State::Skipped {
            let Story { id, preserved, clusters, .. } = &parent.story;
            require(draft, id, *preserved, clusters.iter().map(|placed| placed.name.as_str()));
        }
    }
    if names.is_empty() {
        names.push((name.clone(), false));
    }
    parent.story.dependencies.extend(names.into_iter().map(|(name, found)| Dependency {
        api_version: api_version.clone(),
        kind: kind.clone(),
        name,
        label_selector: selector.map(ToString::to_string),
        found,
    }));
}

/// Sends a dependency to the `clusters` of the workload `parent`.
pub fn require<'a>(dependency: &mut Draft, parent: &Id, preserved: bool, clusters: impl Iterator<Item = &'a str>) {
    let story = &mut dependency.story;
    if story.state == State::Unclaimed {
        story.set_state(State::Dependency, None);
        (story.preserved, dependency.frozen) = (false, None);
    }
    story.preserved |= story.state == State::Dependency && preserved;
    for cluster in clusters {
        story.add_cluster(cluster, Note::new("Required", format!("{parent} needs it")));
    }
}

/// A policy can add clusters to those of a synced Namespace, and takes none away.
pub fn sync_namespaces(world: &World, placement: &mut Placement) {
    for (id, draft) in placement.drafts.iter_mut().filter(|(id, _)| id.is_namespace()) {
        let exemption = why_not_synced(world, draft);
        let story = &mut draft.story;
        if story.state == State::Unclaimed && story.clusters.is_empty() {
            story.set_state(if exemption.is_some() { State::Skipped } else { State::Synced }, exemption.clone());
        }
        let allowed = world.allowed(&id.name);
        for cluster in placement.fleet.clusters().filter(|cluster| exemption.is_none() && !cluster.is_terminating()) {
            match allowed.check(cluster) {
                Ok(()) => story.add_cluster(cluster.name(), Note::new(SYNCED, "namespaces go to every cluster")),
                Err(why) if story.state == State::Synced => {
                    story.left_out.push(LeftOut { name: cluster.name().into(), why: Note::of(&why) });
                }
                Err(_) => {}
            }
        }
    }
}

fn why_not_synced(world: &World, namespace: &Draft) -> Option<Note> {
    let key = label::SKIP_AUTO_PROPAGATION;
    if namespace.template.name == "default" {
        Some(Note::new("DefaultNamespace", "every cluster has its own"))
    } else if namespace.template.labels.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        Some(Note::new("OptedOut", format!("it has the label {key}=true")))
    } else {
        world.skips.namespace(&namespace.template.name).as_ref().map(Note::of)
    }
}
