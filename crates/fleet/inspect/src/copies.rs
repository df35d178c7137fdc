//! Renders what each cluster gets, and so finishes each object's story.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation;
use navarch_api::overrides::Override;
use navarch_interpreter::Layer;
use navarch_planner::annotation::AWAITING_CHANGE;
use navarch_planner::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS, Revision, Share, Step};
use serde_json::Value;

use crate::merge::LAST_APPLIED;
use crate::place::{Draft, Placement, place};
use crate::world::World;
use crate::{AppliedOverride, Id, Note, Placed, Story, dependencies, fields, rollout};

/// The reasons of the blocks that concern one cluster alone, and keep no copy from leaving another.
pub const NOT_ALLOWED: &str = "NotAllowed";
pub const SUSPENDED: &str = "Suspended";

/// Where everything stands once the controllers have nothing left to do.
pub struct Settled {
    pub stories: BTreeMap<Id, Story>,
    pub bindings: BTreeMap<Id, Binding>,
    pub warnings: Vec<String>,
}

/// Runs every step, starting from `bindings`.
pub async fn settle(world: &World<'_>, bindings: &BTreeMap<Id, Binding>) -> Settled {
    let mut placement = place(world, bindings).await;
    dependencies::follow_workloads(world, &mut placement).await;
    dependencies::sync_namespaces(world, &mut placement);
    deliver(world, placement, bindings).await
}

/// The steps that follow placing.
pub async fn deliver(world: &World<'_>, placement: Placement, bindings: &BTreeMap<Id, Binding>) -> Settled {
    let mut settled = Settled { stories: BTreeMap::new(), bindings: bindings.clone(), warnings: placement.warnings };
    for (id, mut draft) in placement.drafts {
        let (overrides, allowed) = (world.overrides.select(&draft.template), world.allowed(&id.namespace));
        for mut placed in std::mem::take(&mut draft.story.clusters) {
            if let Some(cluster) = placement.fleet.get(&placed.name) {
                let rendered = render(world, &mut draft, &overrides, cluster, &mut placed).await;
                let suspended = draft.binding.as_ref().and_then(|binding| suspension(binding, &placed.name));
                let confined = allowed.check(cluster).err().map(|why| Note::new(NOT_ALLOWED, why));
                placed.blocked = rendered.err().or(draft.frozen.clone()).or(confined).or(suspended);
            }
            draft.story.clusters.push(placed);
        }
        rollout::add_stages(world, &placement.fleet, &draft.template, &mut draft.story);
        settled.bindings.extend(draft.binding.map(|binding| (id.clone(), binding)));
        settled.stories.insert(id, draft.story);
    }
    rollout::stage_dependencies(&mut settled.stories);
    settled
}

async fn render(
    world: &World<'_>,
    draft: &mut Draft,
    overrides: &[Arc<Override>],
    cluster: &Cluster,
    placed: &mut Placed,
) -> Result<(), Note> {
    let revised = revise(world, draft, placed).await.map_err(|error| Note::new("InterpreterFailed", error))?;
    let revision = Revision { template: revised.as_ref().unwrap_or(&draft.object), overrides };
    let share = draft.binding.as_ref().map_or(Share::Whole, |binding| Share::of(&binding.spec));
    let rendered = navarch_planner::render_traced(&revision, cluster, share);
    let mut rendered = rendered.map_err(|error| Note::new("OverrideFailed", error))?;
    rendered.warnings.iter().for_each(|warning| draft.story.warn(warning));
    let describe = |step: Step| AppliedOverride { fields: fields::between(&step.before, &step.after), rule: step.rule };
    placed.overrides = rendered.trace.into_iter().map(describe).collect();
    drop_bookkeeping(&mut rendered.manifest);
    placed.manifest = Some(rendered.manifest);
    Ok(())
}

async fn revise(
    world: &World<'_>,
    draft: &mut Draft,
    placed: &Placed,
) -> Result<Option<Value>, navarch_interpreter::Error> {
    let is_target = draft.binding.iter().flat_map(|it| &it.spec.clusters).any(|target| target.name == placed.name);
    if !is_target || draft.story.replicas.is_none() {
        return Ok(None);
    }
    match world.interpreter.revise_replicas(&draft.object, placed.replicas).await {
        Err(error) if error.layer == Layer::Webhook => {
            draft.story.warn("a webhook sets its replicas and was not called, so the manifests keep the template's");
            Ok(None)
        }
        answer => answer,
    }
}

pub fn suspension(binding: &Binding, cluster: &str) -> Option<Note> {
    binding.spec.suspends(cluster).then(|| Note::new(SUSPENDED, "its policy suspends delivery to this cluster"))
}

/// These keys hold identifiers that only the hub can choose, or a second copy of the whole object.
pub fn drop_bookkeeping(manifest: &mut Value) {
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else { return };
    let is_bookkeeping = |key: &str| {
        let listed = [&BOOKKEEPING_LABELS[..], &BOOKKEEPING_ANNOTATIONS, &[AWAITING_CHANGE, LAST_APPLIED]];
        key != annotation::CONFLICT_RESOLUTION && listed.iter().any(|keys| keys.contains(&key))
    };
    metadata.retain(|field, value| match (field.as_str(), value) {
        ("labels" | "annotations", Value::Object(entries)) => {
            entries.retain(|key, _| !is_bookkeeping(key));
            !entries.is_empty()
        }
        (_, value) => !value.is_null(),
    });
}
