//! Turns what the planner has found into stories. It words things, and decides nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::binding::{Binding, ReasonCode};
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS, annotation};
use navarch_api::mask::Secrets;
use navarch_api::{Key, ObjectRef};
use navarch_manifests::suggest;
use navarch_planner::annotation::AWAITING_CHANGE;
use navarch_planner::{
    Action, Explanation, Index, NotSynced, Outcome, Pass, Placement, Reason, Skipped, Verdict, VerdictReason,
};
use serde_json::Value;

use crate::findings::{Departure, Findings};
use crate::merge::LAST_APPLIED;
use crate::rendering::{Rendering, Renderings};
use crate::world::World;
use crate::{Dependency, LeftOut, Note, Placed, State, Story, rollout};

/// Where everything stands once the controllers have nothing left to do.
#[derive(Default)]
pub struct Settled {
    pub stories: BTreeMap<ObjectRef, Story>,
    /// What becomes of the copies of each template that is deleted, by cluster.
    pub deleted: BTreeMap<ObjectRef, BTreeMap<String, Departure>>,
    pub bindings: BTreeMap<ObjectRef, Arc<Binding>>,
    pub warnings: Vec<String>,
}

pub fn tell(world: &World, index: &Index, all: &mut BTreeMap<ObjectRef, Findings>) -> Settled {
    let mut settled = Settled::default();
    for (id, findings) in all {
        let findings = findings.take();
        let Some(template) = index.template(id) else {
            settled.deleted.insert(id.clone(), findings.departures);
            continue;
        };
        let binding = findings.placement.as_ref().and_then(|placement| index.binding(&placement.binding.key()));
        let mut story = story(index, id, template.facts.gvk.api_version(), binding.map(Arc::as_ref), findings);
        if id.is_namespace() {
            add_synced_copies(index, &mut story, world.secrets);
        }
        story.tidy_left_out();
        if let Some(binding) = binding {
            warn_of_unknown_clusters(world, binding, &mut story);
        }
        rollout::add_stages(world, index.fleet(), template, &mut story);
        settled.bindings.extend(binding.map(|binding| (id.clone(), binding.clone())));
        settled.stories.insert(id.clone(), story);
    }
    rollout::warn_of_split_releases(&mut settled.stories);
    rollout::stage_dependencies(&mut settled.stories);
    settled
}

fn story(index: &Index, id: &ObjectRef, api_version: String, binding: Option<&Binding>, found: Findings) -> Story {
    let Findings { claim, explanation, placement, mut copies, departures, warnings, .. } = found;
    let (Some(claim), Some(explanation)) = (claim, explanation) else {
        let why = Note::new("Terminating", "it or its namespace is being deleted");
        let mut story = Story::new(id.clone(), api_version, why.clone());
        story.set_state(State::Skipped, Some(why));
        return story;
    };
    let mut story = Story::new(id.clone(), api_version, Note::of(&claim.why));
    story.warnings.extend(claim.released.iter().filter(|_| explanation.skip.is_none()).map(ToString::to_string));
    add_claim(&mut story, &explanation, binding.is_some());
    warnings.into_iter().for_each(|warning| story.warn(warning));
    if let Some(placement) = placement {
        add_placement(&mut story, placement);
    }
    if let Some(binding) = binding {
        story.replicas = binding.spec.has_replicas().then_some(binding.spec.replicas);
        add_parents(index, &mut story, binding);
        add_dependencies(index, &mut story, binding);
    }
    for mut placed in std::mem::take(&mut story.clusters) {
        if let Some(copy) = copies.remove(&placed.name) {
            if copy.is_suspended {
                placed.block(ReasonCode::Suspended, Note::suspended());
            }
            if let Some(reason) = &copy.blocker {
                placed.block(reason.code(), note(reason, Some(&explanation)));
            }
            add_manifest(&mut story, &mut placed, copy.rendered);
        }
        story.clusters.push(placed);
    }
    story.departures = departures;
    story
}

fn add_claim(story: &mut Story, explanation: &Explanation, is_bound: bool) {
    if let Some(skip) = &explanation.skip {
        story.claim = Note::of(skip);
        return story.set_state(State::Skipped, Some(Note::of(skip)));
    }
    let Some(policy) = &explanation.claim.policy else { return };
    story.policy = Some((&**policy).into());
    if let Some(class) = &explanation.missing_priority_class {
        story.warn(format!("PriorityClass {class} was not found, so it is scheduled with no priority"));
    }
    let activation = explanation.activation;
    match &explanation.hold {
        Some(reason @ (Reason::MissingOverrides(_) | Reason::InterpreterFailed { .. })) => {
            story.set_state(State::Failed, Some(note(reason, Some(explanation))));
        }
        hold if activation.is_held() && (!is_bound || *hold == Some(Reason::Lazy)) => {
            story.set_state(State::Waiting, Some(note(&Reason::Lazy, Some(explanation))));
        }
        _ if explanation.has_held_changes => story.warn(format!("changes to its policy are held: {activation}")),
        _ => {}
    }
}

fn add_placement(story: &mut Story, Placement { decision, verdicts, tie, .. }: Placement) {
    let schedule = &decision.schedule;
    match &schedule.outcome {
        // What holds an object back matters more than how its old binding fares.
        _ if story.why.is_some() => {}
        Outcome::Skipped(Skipped::NoPolicy) => {}
        Outcome::Placed(_) | Outcome::Unchanged => story.set_state(State::Scheduled, None),
        Outcome::Failed(failure) => story.set_state(State::Failed, Some(Note::new(failure.reason(), failure))),
        Outcome::Skipped(why) => story.set_state(State::Waiting, Some(Note::of(why))),
    }
    story.affinity_name.clone_from(&schedule.affinity_name);
    for Verdict { cluster, replicas, why } in verdicts {
        let why = if let VerdictReason::Rejected { rejection } = &why { Note::of(rejection) } else { Note::of(&why) };
        match replicas {
            Some(replicas) => story.clusters.push(Placed::new(&cluster, replicas, why)),
            None => story.left_out.push(LeftOut { name: cluster, why }),
        }
    }
    story.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    story.warnings.extend(schedule.passed_over.iter().map(ToString::to_string));
    story.warnings.extend(decision.moves.iter().map(ToString::to_string));
    story.warnings.extend(decision.waits.iter().map(ToString::to_string));
    if let Some(other) = tie {
        let shares = Vec::from_iter(other.iter().map(|it| format!("{}={}", it.name, it.replicas))).join(" ");
        story.warn(format!("a tie is broken by the UID that the hub will give it, which may yield {shares}"));
    }
}

/// A misspelt name is no error, since the cluster may yet join. But it takes the copy out of the cluster that was meant.
fn warn_of_unknown_clusters(world: &World, binding: &Binding, story: &mut Story) {
    let Some(placement) = binding.spec.placement.as_ref().filter(|_| !world.clusters.is_empty()) else { return };
    let known = || world.clusters.iter().map(|cluster| cluster.name());
    let terms = placement.cluster_affinities.iter().map(|term| term.affinity());
    for name in terms.chain(placement.cluster_affinity.clone()).flat_map(|affinity| affinity.cluster_names) {
        if world.cluster(&name).is_none() {
            story.warn(format!("its policy names {name}, which is not a cluster{}", suggest(&name, known())));
        }
    }
}

/// Adds the clusters that have the template because a workload there depends on it.
fn add_parents(index: &Index, story: &mut Story, binding: &Binding) {
    if story.state == State::Skipped {
        return;
    }
    for parent in &binding.spec.required_by {
        let Some(workload) = index.binding(&Key::new(&parent.namespace, &parent.name)) else { continue };
        if story.state == State::Unclaimed {
            story.set_state(State::Dependency, None);
        }
        let why = Note::new("Required", format!("{} needs it", workload.template()));
        for cluster in &parent.clusters {
            story.add_cluster(&cluster.name, &why);
        }
    }
}

fn add_dependencies(index: &Index, story: &mut Story, binding: &Binding) {
    for reference in navarch_planner::listed_dependencies(binding) {
        let DependentObjectReference { api_version, kind, namespace, name, label_selector } = &reference;
        let Some(dependency) = navarch_planner::Dependency::of(&story.id, &reference) else {
            story.warn(format!("its dependency {kind} {namespace}/{name} is outside its namespace"));
            continue;
        };
        let found = index.resolve(&dependency);
        if found.is_empty() && index.template(&dependency.object).is_some() {
            story.warn(format!("{} was not made for it, and is not delivered with it", dependency.object));
            continue;
        }
        let describe = |found_name: &str| Dependency {
            api_version: api_version.clone(),
            kind: kind.clone(),
            name: found_name.to_owned(),
            label_selector: label_selector.as_ref().filter(|_| name.is_empty()).map(ToString::to_string),
            found: !found.is_empty(),
        };
        match found.is_empty() {
            true => story.dependencies.push(describe(name)),
            false => story.dependencies.extend(found.iter().map(|template| describe(&template.facts.name))),
        }
    }
}

/// A policy can add clusters to those of a synced Namespace, and takes none away.
fn add_synced_copies(index: &Index, story: &mut Story, secrets: Secrets) {
    let not_synced = index.synced_namespace(&story.id.name).err();
    // Each cluster has a namespace of its own on the hub, so asking about those in every cluster would be quadratic.
    let has_copies = matches!(not_synced, None | Some(NotSynced::Deleted));
    let exemption = not_synced.map(|why| match &why {
        NotSynced::Default => Note::new("DefaultNamespace", why),
        NotSynced::OptedOut => Note::new("OptedOut", why),
        NotSynced::Deleted => Note::new("Terminating", why),
        NotSynced::Skipped(skip) => Note::of(skip),
    });
    if story.state == State::Unclaimed && story.clusters.is_empty() {
        story.set_state(if exemption.is_some() { State::Skipped } else { State::Synced }, exemption);
    }
    if !has_copies {
        return;
    }
    let mut renderings = Renderings::new(secrets);
    let (name, pass) = (story.id.name.clone(), Pass::new(0).explaining());
    let plans = index.fleet().clusters().map(|it| navarch_planner::plan_namespace(index, &name, it.name(), &pass));
    for step in plans.flat_map(|plan| plan.clusters) {
        match step.action {
            Action::Blocked(Reason::NotAllowed(why)) if story.state == State::Synced => {
                story.left_out.push(LeftOut { name: step.cluster, why: Note::of(&why) });
            }
            Action::Blocked(Reason::NotAllowed(_)) => {}
            _ => {
                let why = Note::new("Synced", "namespaces go to every cluster");
                let mut placed = Placed { is_synced: true, ..Placed::new(&step.cluster, 0, why) };
                add_manifest(story, &mut placed, step.rendered.map(|rendered| renderings.add(rendered)));
                story.add_copy(placed);
            }
        }
    }
}

fn add_manifest(story: &mut Story, placed: &mut Placed, rendered: Option<Result<Rendering, Reason>>) {
    match rendered {
        Some(Ok(Rendering { manifest, overrides, warnings })) => {
            warnings.iter().for_each(|warning| story.warn(warning));
            (placed.manifest, placed.overrides) = (Some(manifest), overrides);
        }
        Some(Err(reason)) => placed.block(reason.code(), note(&reason, None)),
        None => {}
    }
}

/// A story is about one object, so a few reasons are worded more closely than in a binding's status.
fn note(reason: &Reason, explanation: Option<&Explanation>) -> Note {
    let message = match (reason, explanation) {
        (Reason::Skipped(skip), _) => return Note::of(skip),
        (Reason::Lazy, Some(explanation)) => explanation.activation.to_string(),
        (Reason::Unclaimed, _) => "it has changed, and no policy claims it".to_owned(),
        (Reason::MissingOverrides(missing), _) => {
            format!("its policy lists {} in dependentOverrides, and that does not exist", missing[0])
        }
        (Reason::QuotaExceeded(exceeded), _) => exceeded.to_string(),
        _ => reason.to_string(),
    };
    Note::new(&format!("{:?}", reason.code()), message)
}

/// These keys hold identifiers that only the hub can choose, or a second copy of the whole object.
pub fn drop_bookkeeping(manifest: &mut Value) {
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else { return };
    let is_bookkeeping = |key: &str| {
        let listed = [
            &BOOKKEEPING_LABELS[..],
            &BOOKKEEPING_ANNOTATIONS,
            &[AWAITING_CHANGE, LAST_APPLIED, annotation::DIGEST_KEY, annotation::DROPPED_SECRETS],
        ];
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
