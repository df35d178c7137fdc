//! The stages that an object's changes go through.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::rollout::{FIRST_WAVE, WAVE_ANNOTATION, cycle, is_release, split_release, wave_of};
use navarch_api::tracking::deployed_with;
use navarch_api::{Gvk, ObjectRef};
use navarch_interpreter::Operation;
use navarch_planner::rollout::{Outline, outline};
use navarch_planner::{Fleet, PolicyRef, StoredTemplate};
use serde::{Deserialize, Serialize};

use crate::Story;
use crate::world::World;

/// How any change of an object is staged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stages {
    pub policy: PolicyRef,
    /// The release that it moves with, as in `release/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Its wave in that release, if it names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<i32>,
    /// The workload that the policy selects, if the object is only its dependency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<ObjectRef>,
    /// Whether its first delivery, and its deletion, go through the stages too.
    pub first_delivery: bool,
    pub deletion: bool,
    pub stages: Vec<Outline>,
    /// What Helm, Argo CD or Flux deploys it with, if it is staged by itself.
    #[serde(skip)]
    deployed_with: Option<String>,
}

pub(crate) fn add_stages(world: &World, fleet: &Fleet, template: &StoredTemplate, story: &mut Story) {
    let (policies, facts) = (&world.rollout_policies, &template.facts);
    let Some(policy) = policies.select(facts).filter(|_| !story.clusters.is_empty()) else { return };
    let stages = outline(&policy.spec, fleet, story.clusters.iter().map(|placed| placed.name.as_str()));
    let (namespace, name) = (policy.namespace().map(str::to_owned), policy.name().to_owned());
    let (object, release) = (template.value(), policies.subject_of(facts).filter(is_release));
    let wave = if release.is_some() { wave_of(&object) } else { Ok(0) };
    story.rollout = Some(Stages {
        policy: PolicyRef { kind: policy.kind(), namespace, name },
        wave: wave.ok().filter(|wave| ![0, FIRST_WAVE].contains(wave)),
        with: None,
        first_delivery: policy.spec.stage_first_delivery,
        deletion: policy.spec.stage_deletion,
        stages,
        deployed_with: deployed_with(&object).filter(|_| policy.spec.release.is_none()),
        release: release.map(|release| release.name),
    });
    if let Err(text) = wave {
        story.warn(format!(
            "{WAVE_ANNOTATION} is {text:?}, so its release takes no change; write an integer such as \"-1\""
        ));
    }
    if policy.spec.release.as_ref().is_some_and(|release| !release.after.is_empty())
        && let Some(fault) = cycle(policy, policies.iter())
    {
        story.warn(format!("its rollout policy would be refused: {fault}"));
    }
    if policy.spec.release.is_none() && world.interpreter.layer(&facts.gvk, Operation::InterpretHealth).is_none() {
        story.warn("its kind has no health rule, so its rollout takes a copy for healthy once it is applied");
    }
}

/// What a release gains or loses is staged with it, unless that is all of it.
pub(crate) fn stage_arrivals_and_departures(
    before: &mut BTreeMap<ObjectRef, Story>,
    after: &mut BTreeMap<ObjectRef, Story>,
) {
    for stages in only_in(after, before) {
        stages.first_delivery = true;
    }
    for stages in only_in(before, after) {
        stages.deletion = true;
    }
}

/// Of the objects that `other` lacks, though it has their release.
fn only_in<'a>(stories: &'a mut BTreeMap<ObjectRef, Story>, other: &BTreeMap<ObjectRef, Story>) -> Vec<&'a mut Stages> {
    let release = |stages: &Stages| Some((stages.policy.namespace.clone(), stages.release.clone()?));
    let releases = BTreeSet::from_iter(other.values().filter_map(|story| release(story.rollout.as_ref()?)));
    let lacking =
        stories.iter_mut().filter(|(id, _)| !other.contains_key(id)).filter_map(|(_, story)| story.rollout.as_mut());
    lacking.filter(|stages| release(stages).is_some_and(|it| releases.contains(&it))).collect()
}

/// Warns once for each application whose objects one policy stages separately.
pub(crate) fn warn_of_split_releases(stories: &mut BTreeMap<ObjectRef, Story>) {
    let mut groups = BTreeMap::<_, BTreeSet<ObjectRef>>::new();
    for (id, stages) in stories.iter().filter_map(|(id, story)| Some((id, story.rollout.as_ref()?))) {
        if let Some(application) = &stages.deployed_with {
            groups.entry((stages.policy.clone(), application.clone())).or_default().insert(id.clone());
        }
    }
    for ((policy, application), objects) in groups.into_iter().filter(|(_, objects)| objects.len() > 1) {
        let Some(story) = objects.first().and_then(|first| stories.get_mut(first)) else { continue };
        story.warn(format!("{policy} {}", split_release(&application, objects.len())));
    }
}

/// ConfigMaps and Secrets change together with the staged workloads that need them, and in a release all dependencies.
pub(crate) fn stage_dependencies(stories: &mut BTreeMap<ObjectRef, Story>) {
    let mut followers = Vec::new();
    for (id, story) in &*stories {
        let Some(stages) = &story.rollout else { continue };
        for dependency in &story.dependencies {
            let follower =
                ObjectRef::new(Gvk::new(&dependency.api_version, &dependency.kind), &id.namespace, &dependency.name);
            if stages.release.is_some() || follower.is("", "ConfigMap") || follower.is("", "Secret") {
                followers.push((follower, Stages { with: Some(id.clone()), wave: None, ..stages.clone() }));
            }
        }
    }
    for (id, stages) in followers {
        stories.entry(id).and_modify(|story| _ = story.rollout.get_or_insert(stages));
    }
}
