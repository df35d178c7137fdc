//! The revisions of a rollout, and what it remembers of objects that have run or left the hub.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Phase, RolloutStatus};
use crate::binding::TargetCluster;
use crate::{Time, is_default};

/// An object of the rollout's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalReference {
    /// The object's apiVersion.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The object's namespace. It counts only in a cluster-wide rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
}

impl LocalReference {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The same for every version of one object.
    pub fn identity(&self) -> [&str; 4] {
        [&self.name, &self.kind, &self.namespace, self.group()]
    }

    pub fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

/// One state of an object or a release, with its dependencies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// Counts up from 1.
    pub number: u32,
    /// The objects, then their dependencies. There are none if the revision is a deletion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parts: Vec<Part>,
    /// The good revision that this one goes back to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restores: Option<u32>,
}

impl Revision {
    pub fn is_deletion(&self) -> bool {
        self.parts.is_empty()
    }

    /// The objects that the policy selects.
    pub fn members(&self) -> &[Part] {
        members(&self.parts)
    }

    pub fn dependencies(&self) -> &[Part] {
        &self.parts[self.members().len()..]
    }
}

/// Those of a revision's `parts` that are not mere dependencies.
pub fn members(parts: &[Part]) -> &[Part] {
    &parts[..parts.partition_point(|part| part.released).max(1).min(parts.len())]
}

/// One object of a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// The object.
    pub resource: LocalReference,
    /// The ControllerRevision or Secret in navarch-revisions that holds it with its overrides. Absent for a
    /// dependency whose changes are not staged, and for an object that had changed before it joined a release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored_as: Option<String>,
    /// Whether it is one of a release's own objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: bool,
    /// It changes in a cluster once every lower wave is healthy there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: i32,
    /// For a release's Job: a digest of its name and of what it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<String>,
    /// The release's objects that take it along as their dependency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needed_by: Vec<LocalReference>,
}

/// The clusters in which one Job is not to run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The run of a revision's part.
    pub id: String,
    /// In name order.
    pub clusters: Vec<String>,
}

/// Where an object of some revision was when it was deleted from the hub. A rollback puts it there again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// The object.
    pub resource: LocalReference,
    /// Its replicas, or 0 for a kind without any, if every cluster of the release had as many.
    #[serde(default, skip_serializing_if = "is_default")]
    pub everywhere: Option<i32>,
    /// Otherwise, its clusters in name order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
}

/// Edits that are not a revision yet, because more may follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settling {
    /// When the first was seen.
    pub since: Time,
    /// When the last was seen.
    pub last_edit: Time,
    /// A digest of the edited objects' versions. Empty while a fault keeps them from being read.
    pub edits: String,
    /// What must happen before they become a revision.
    pub waits_for: String,
}

impl Settling {
    pub fn is_stalled(&self) -> bool {
        self.edits.is_empty()
    }
}

impl fmt::Display for Settling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the next revision waits for {}", self.waits_for)
    }
}

/// What one revision changed, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// The revision's number.
    pub revision: u32,
    /// When it was made.
    pub time: Time,
    /// Its phase now, or when a later revision took its place.
    pub phase: Phase,
    /// The good revision that it goes back to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restores: Option<u32>,
    /// How it differs from the revision before it, for a person to read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<String>,
    /// Why it failed or was rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: String,
}

impl HistoryEntry {
    /// For a person to read.
    pub fn outcome(&self, status: &RolloutStatus) -> String {
        match (self.phase, self.restores) {
            (Phase::Complete, Some(good)) => format!("Complete, back to revision {good}"),
            (phase, _) if phase.has_failed() => format!("{phase:?}: {}", self.failure),
            (phase, _) if phase == Phase::Complete || self.revision == status.revision => format!("{phase:?}"),
            _ => "Superseded".to_owned(),
        }
    }
}
