//! Sorts clusters into a policy's stages, and names what a stage can wait for.

use navarch_api::cluster::Cluster;
use navarch_api::rollout::{RolloutSpec, Stage, StageState};
use navarch_api::{Time, abridge};
use serde::{Deserialize, Serialize};

use crate::Fleet;
use crate::affinity::IndexedAffinity;

/// The stage of the clusters that no stage matches. No policy can give a stage this name.
const OTHERS: &str = "(others)";

/// A stage with those of its clusters that have the object.
pub(super) struct Group {
    pub stage: Stage,
    pub clusters: Vec<String>,
    /// A gate holds even while the object is in none of the stage's clusters. Otherwise whoever can move the object
    /// out of them for a while could get around it.
    pub is_gated: bool,
}

pub(super) fn group<'a>(spec: &RolloutSpec, fleet: &Fleet, placed: impl Iterator<Item = &'a str>) -> Vec<Group> {
    let affinities = Vec::from_iter(spec.stages.iter().map(|stage| stage.clusters.as_ref().map(IndexedAffinity::of)));
    let position =
        |cluster: &Cluster| affinities.iter().position(|stage| stage.as_ref().is_none_or(|it| it.matches(cluster)));
    let group = |(index, stage): (usize, &Stage)| Group {
        is_gated: stage.approval && fleet.clusters().any(|cluster| position(cluster) == Some(index)),
        stage: stage.clone(),
        clusters: Vec::new(),
    };
    let mut groups: Vec<_> = spec.stages.iter().enumerate().map(group).collect();
    let mut others = Vec::new();
    for cluster in placed.filter_map(|name| fleet.get(name)) {
        let group = position(cluster).and_then(|index| groups.get_mut(index));
        group.map_or(&mut others, |group| &mut group.clusters).push(cluster.name().to_owned());
    }
    if !others.is_empty() {
        let stage = Stage { name: OTHERS.into(), ..Stage::default() };
        groups.push(Group { stage, clusters: others, is_gated: false });
    }
    groups
}

/// What keeps a stage from being done.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Wait {
    #[error("stage {0}")]
    Stage(String),
    #[error("approval")]
    Approval,
    #[error("the rollout to be resumed")]
    Resume,
    /// The clusters, and the object that the first of them waits for.
    #[error("{} to be healthy{}", some_of(.0), in_brackets(.1.as_deref()))]
    Health(Vec<String>, Option<String>),
    /// The clusters, and what another rollout has to do in the first of them.
    #[error("{} in {}", .1.as_deref().unwrap_or("another rollout"), some_of(.0))]
    Blocked(Vec<String>, Option<String>),
    #[error("its next window, at {0}")]
    Window(Time),
    /// The freeze's reason, and when the stage is open again.
    #[error("the end of a freeze{}, until {}", in_brackets(.0.as_deref()), .1)]
    Freeze(Option<String>, Time),
    #[error("{} to be reachable", some_of(.0))]
    Reachable(Vec<String>),
    #[error("its soak to end at {0}")]
    Soak(Time),
}

impl Wait {
    pub(super) fn state(&self) -> StageState {
        match self {
            Self::Stage(_) | Self::Resume | Self::Window(_) | Self::Freeze(..) => StageState::Waiting,
            Self::Approval => StageState::AwaitingApproval,
            Self::Health(..) | Self::Blocked(..) | Self::Reachable(_) => StageState::Updating,
            Self::Soak(_) => StageState::Soaking,
        }
    }
}

pub(super) fn in_brackets(note: Option<&str>) -> String {
    note.map(|note| format!(" ({note})")).unwrap_or_default()
}

pub(super) fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 5;
    abridge(names, SHOWN)
}

/// One stage as any change would go through it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    pub name: String,
    pub clusters: Vec<String>,
    /// What must be true before it starts.
    pub waits_for: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrent: Option<u32>,
    pub max_failures: u32,
}

/// The stages of an object that is placed in these clusters.
pub fn outline<'a>(spec: &RolloutSpec, fleet: &Fleet, placed: impl Iterator<Item = &'a str>) -> Vec<Outline> {
    let mut previous: Option<String> = None;
    let describe = |Group { stage, clusters, is_gated }: Group| {
        let mut waits_for = Vec::from_iter(previous.clone());
        waits_for.extend(is_gated.then(|| Wait::Approval.to_string()));
        if !clusters.is_empty() {
            waits_for.extend((!stage.windows.is_empty()).then(|| "one of its windows".to_owned()));
            waits_for.extend((!stage.freezes.is_empty()).then(|| "a time outside its freezes".to_owned()));
            let soak = if stage.soak_seconds > 0 { format!(" for {}s", stage.soak_seconds) } else { String::new() };
            previous = Some(format!("{} to be healthy{soak}", stage.name));
        }
        let Stage { name, max_concurrent, max_failures, .. } = stage;
        Outline { name, clusters, waits_for, max_concurrent, max_failures }
    };
    group(spec, fleet, placed).into_iter().map(describe).collect()
}
