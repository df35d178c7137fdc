//! What would happen in each cluster between one settled state and another.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::binding::ReasonCode;
use navarch_api::mask::Secrets;
use navarch_planner::Keep;
use serde::{Deserialize, Serialize};

use crate::findings::Departure;
use crate::held::Running;
use crate::tell::Settled;
use crate::{FieldChange, Note, Placed, State, Story, fields};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub cluster: String,
    pub action: Action,
    /// `None` where the cluster has no copy.
    pub replicas_before: Option<i32>,
    pub replicas_after: Option<i32>,
    pub why: Note,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Create,
    Update,
    Delete,
    /// Something keeps a change from the cluster.
    Hold,
    /// The copy stays where it is, and is no longer managed.
    Release,
    /// The cluster itself is gone.
    Lose,
}

/// The stories of `after` and of what is gone from it, each with its changes and whether anything about it is new.
pub fn compare(before: Settled, after: Settled, lost: &[String], secrets: Secrets) -> Vec<(Story, bool)> {
    let (mut before, Settled { stories: mut after, deleted: mut departures, .. }) = (before.stories, after);
    crate::rollout::stage_arrivals_and_departures(&mut before, &mut after);
    for (id, story) in &before {
        let gone = || Story { departures: departures.remove(id).unwrap_or_default(), ..deleted(story) };
        after.entry(id.clone()).or_insert_with(gone);
    }
    let with_changes = |mut story: Story| {
        let old = before.remove(&story.id);
        let changes = changes(old.as_ref(), &story, lost, secrets);
        let differs = !changes.is_empty() || old.is_none_or(|old| summary(&old) != summary(&story));
        story.changes = Some(changes);
        (story, differs)
    };
    after.into_values().map(with_changes).collect()
}

fn summary(story: &Story) -> impl PartialEq {
    (
        &story.policy,
        &story.rollout,
        story.state,
        story.why.as_ref().map(|why| &why.reason),
        story.replicas,
        &story.warnings,
    )
}

fn deleted(story: &Story) -> Story {
    let mut gone = Story::new(story.id.clone(), story.api_version.clone(), story.claim.clone());
    gone.set_state(State::Deleted, Some(Note::new("Pruned", "it is not in the files")));
    gone.rollout = story.rollout.clone().filter(|it| it.deletion && (it.with.is_none() || it.release.is_some()));
    Story { policy: story.policy.clone(), replicas: story.replicas, ..gone }
}

pub fn changes(before: Option<&Story>, after: &Story, lost: &[String], secrets: Secrets) -> Vec<Change> {
    let copies = before.into_iter().chain([after]).flat_map(|story| &story.clusters);
    let mut clusters: BTreeSet<_> = copies.map(|placed| &placed.name).collect();
    let was_kept =
        |cluster: &String| before.is_some_and(|it| matches!(it.departures.get(cluster), Some(Departure::Kept(_))));
    let is_gone = |departure: &Departure| !matches!(departure, Departure::Kept(_));
    clusters.extend(after.departures.iter().filter(|(name, it)| was_kept(name) && is_gone(it)).map(|(name, _)| name));
    let change = |cluster: &String| {
        let (old, new) = (before.and_then(|story| story.cluster(cluster)), after.cluster(cluster));
        let running =
            old.filter(|old| old.blocked.is_some() && new.is_none_or(|new| new.blocked.is_none())).map(as_running);
        let old = running.as_ref().map_or(old, Option::as_ref);
        if running.is_some() && old.is_none() && new.is_none() {
            return None;
        }
        let (action, why) = match (before, new) {
            (_, Some(new)) if old.is_none() && new.blocked.is_none() && was_kept(cluster) => {
                (Action::Update, new.why.clone())
            }
            (_, Some(new)) => match arrival(old, new)? {
                (Action::Update, _) if after.state == State::Unclaimed => {
                    (Action::Hold, Note::new("Unclaimed", "no policy claims it, so the copy stays as it is"))
                }
                change => change,
            },
            _ if lost.contains(cluster) => (Action::Lose, Note::new("Lost", "the cluster is lost")),
            (before, None) => departure(before?, after, cluster),
        };
        let manifests = old.and_then(|it| it.manifest.as_ref()).zip(new.and_then(|it| it.manifest.as_ref()));
        Some(Change {
            cluster: cluster.clone(),
            action,
            replicas_before: old.map(|it| it.replicas),
            replicas_after: new.map(|it| it.replicas),
            why,
            fields: manifests.map(|(old, new)| fields::between(old, new, secrets)).unwrap_or_default(),
        })
    };
    clusters.into_iter().filter_map(change).flat_map(|change| split_rename(change, before, after)).collect()
}

/// A copy that an override renames is another object, so the old one leaves.
fn split_rename(change: Change, before: Option<&Story>, after: &Story) -> Vec<Change> {
    let copy = |story: &Story| Some(ObjectRef::of(story.cluster(&change.cluster)?.manifest.as_ref()?));
    let (Some(before), Action::Update) = (before, change.action) else { return vec![change] };
    let Some((old, new)) = copy(before).zip(copy(after)).filter(|(old, new)| old != new) else { return vec![change] };
    let (action, mut why) = departure(before, after, &change.cluster);
    if action == Action::Delete {
        why = Note::new("Renamed", format!("{old} is replaced by {new}"));
    }
    let gone = Change { action, why, replicas_after: None, fields: Vec::new(), ..change.clone() };
    vec![Change { action: Action::Create, replicas_before: None, ..change }, gone]
}

/// A blocked copy as its cluster has it, which is what a change starts from once nothing blocks it.
fn as_running(blocked: &Placed) -> Option<Placed> {
    let manifest = match &blocked.running {
        Running::Nothing => return None,
        Running::Unknown => None,
        Running::Manifest(manifest) => Some(Arc::new(manifest.clone())),
    };
    let count = manifest.as_ref().and_then(|manifest| manifest["spec"]["replicas"].as_i64()?.try_into().ok());
    let replicas = count.filter(|_| blocked.replicas > 0).unwrap_or(blocked.replicas);
    Some(Placed { manifest, replicas, ..blocked.clone() })
}

fn arrival(old: Option<&Placed>, new: &Placed) -> Option<(Action, Note)> {
    match (old, &new.blocked) {
        (Some(old), _)
            if (old.replicas, &old.blocked, &old.manifest) == (new.replicas, &new.blocked, &new.manifest) =>
        {
            None
        }
        (_, Some(blocked)) => Some((Action::Hold, blocked.clone())),
        (Some(Placed { blocked: Some(_), manifest: None, .. }), None) => Some((
            Action::Update,
            Note::new("Resumed", "delivery resumes, with any changes that the cluster has missed"),
        )),
        (Some(old), None) if old.code == Some(ReasonCode::Suspended) => {
            Some((Action::Update, Note::new("Resumed", "delivery resumes, and reverts any edit made in the cluster")))
        }
        (Some(old), None) if old.blocked.is_some() => Some((Action::Update, Note::new("Resumed", "delivery resumes"))),
        (Some(_), None) => Some((Action::Update, new.why.clone())),
        (None, None) => Some((Action::Create, new.why.clone())),
    }
}

fn departure(before: &Story, after: &Story, cluster: &str) -> (Action, Note) {
    let left_out = after.why_left_out(cluster).cloned();
    if after.state != State::Deleted && before.cluster(cluster).is_some_and(|copy| copy.is_synced) {
        let cause = left_out.map(|why| format!(": {why}")).unwrap_or_default();
        return (Action::Release, Note::new("NotSynced", format!("the copy stays, but is no longer synced{cause}")));
    }
    match after.departures.get(cluster) {
        Some(Departure::Kept(Keep::Unreplaced)) => {
            (Action::Hold, Note::new("Replacing", "the copy stays until the other clusters can have theirs"))
        }
        Some(Departure::Kept(why)) => (Action::Hold, Note::new("Leaving", format!("the copy stays {why}"))),
        Some(Departure::Released) if after.state != State::Deleted => (
            Action::Release,
            Note::new("HoldsData", "it holds data, so it stays until it is placed there again or pruned"),
        ),
        Some(Departure::Released | Departure::Preserved) => {
            (Action::Release, Note::new("Preserved", "preserveResourcesOnDeletion keeps the copy"))
        }
        // With no step, the copy had yet to be made, or is a synced Namespace that goes with its owner.
        Some(Departure::Removed) | None => {
            let pruned = after.why.clone().filter(|_| after.state == State::Deleted);
            let why = left_out.or(pruned).unwrap_or_else(|| Note::new("NotNeeded", "nothing there needs it any more"));
            (Action::Delete, why)
        }
    }
}
