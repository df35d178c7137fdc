//! StagedRollout: how far one object's latest change has come, and what people have asked of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RolloutSpec, STAGED_ROLLOUT};
use crate::keys::namespace;
use crate::{Gvk, ObjectRef, Time, is_default, object};

/// The `status.version` that this release reads and writes.
pub const STATUS_VERSION: u32 = 1;

object! {
    /// The rollout of one object under a rollout policy. navarch creates and deletes it.
    pub struct StagedRollout {
        /// The object, and what `navarch rollout` has asked for.
        pub spec: Requests,
        /// The revisions, and which cluster has which.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: RolloutStatus,
    }
    kind = |_| &STAGED_ROLLOUT;
}

impl StagedRollout {
    /// Where the rollouts of a namespace's objects lie. The empty namespace is that of cluster-scoped objects.
    pub fn home(of: &str) -> &str {
        if of.is_empty() { namespace::REVISIONS } else { of }
    }

    /// The namespace of the object and of its dependencies, which is empty if it is cluster-scoped.
    pub fn resource_namespace(&self) -> &str {
        self.namespace().filter(|home| *home != namespace::REVISIONS).unwrap_or_default()
    }

    /// The object that is rolled out.
    pub fn object(&self) -> ObjectRef {
        self.locate(&self.spec.resource)
    }

    /// Whatever a rollout names is taken to be in its own namespace.
    pub fn locate(&self, reference: &LocalReference) -> ObjectRef {
        ObjectRef::new(Gvk::new(&reference.api_version, &reference.kind), self.resource_namespace(), &reference.name)
    }

    /// The object and the dependencies of all its revisions. One may come more than once.
    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> {
        self.status.parts().map(|part| self.locate(&part.resource)).chain([self.object()])
    }

    /// An object's part of the revision that the cluster is to have.
    pub fn part_in(&self, cluster: &str, object: &ObjectRef) -> Option<&Part> {
        self.status.revision_of(cluster)?.parts.iter().find(|part| self.locate(&part.resource) == *object)
    }

    /// The status, if it has been written, and in a version that this release knows.
    pub fn recorded(&self) -> Option<&RolloutStatus> {
        Some(&self.status).filter(|status| status.version == STATUS_VERSION)
    }
}

/// An object, and what has been asked of its rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    /// The object that is rolled out.
    pub resource: LocalReference,
    /// Give no further cluster a change, of this revision or a later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Roll this revision back, if it is the one under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aborted_revision: Option<u32>,
    /// Raise this to try a revision again that has failed or was rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The gates that have been opened. Changing this takes the RBAC verb approve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: Vec<Approval>,
}

impl Requests {
    pub fn approves(&self, revision: u32, stage: &str) -> bool {
        self.approvals.iter().any(|it| it.revision == revision && it.stage == stage)
    }
}

/// An object of the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalReference {
    /// The object's apiVersion.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

/// Lets one revision into one stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The revision's number.
    pub revision: u32,
    /// The stage's name.
    pub stage: String,
}

/// The revisions, and which cluster has which.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The version of this status's format.
    pub version: u32,
    /// The generation of this object's spec that has been acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// The UID of the object that is rolled out.
    pub template_uid: String,
    /// The generation of that object that has been looked at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_generation: i64,
    /// The policy in force.
    pub policy: RecordedPolicy,
    /// Where the latest revision stands.
    pub phase: Phase,
    /// The same for a person to read.
    pub message: String,
    /// Why the latest revision has failed or is rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: String,
    /// The number of the latest revision.
    pub revision: u32,
    /// The last revision that passed every stage. Each cluster that is not listed in clusters has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stable_revision: Option<u32>,
    /// The value of spec.retries that has been acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The latest and the stable revision, and any other that a cluster still has, oldest first.
    pub revisions: Vec<Revision>,
    /// The clusters that a rollout under way has touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<Assignment>,
    /// The stages, and what each waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stages: Vec<StageStatus>,
}

impl RolloutStatus {
    pub fn numbered(&self, number: u32) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.numbered(self.revision)
    }

    pub fn stable(&self) -> Option<&Revision> {
        self.numbered(self.stable_revision?)
    }

    pub fn assignment(&self, cluster: &str) -> Option<&Assignment> {
        self.clusters.iter().find(|it| it.name == cluster)
    }

    /// The revision that the cluster is to have. With none, it keeps whatever it has.
    pub fn revision_of(&self, cluster: &str) -> Option<&Revision> {
        self.assignment(cluster).map_or_else(|| self.stable(), |it| self.numbered(it.revision))
    }

    /// The parts of all revisions, those of the oldest first.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.revisions.iter().flat_map(|revision| &revision.parts)
    }

    /// The names under which those are stored.
    pub fn stored_parts(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.parts().filter_map(|part| part.stored_as.as_ref())
    }
}

/// A copy of the policy, by which a staged deletion goes on when the policy is deleted too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPolicy {
    /// RolloutPolicy or ClusterRolloutPolicy.
    pub kind: String,
    /// The policy's name.
    pub name: String,
    /// The policy's spec.
    pub spec: RolloutSpec,
    /// Since when the policy has been gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted_at: Option<Time>,
}

/// Where a revision stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Progressing,
    AwaitingApproval,
    Paused,
    Failed,
    RollingBack,
    RolledBack,
    Complete,
}

impl Phase {
    /// Whether the revision goes no further unless it is tried again.
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::RollingBack | Self::RolledBack)
    }
}

/// One state of an object with its dependencies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// Counts up from 1.
    pub number: u32,
    /// The object, then its dependencies. There are none if the revision is the object's deletion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parts: Vec<Part>,
}

impl Revision {
    pub fn is_deletion(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn dependencies(&self) -> &[Part] {
        self.parts.get(1..).unwrap_or_default()
    }
}

/// One object of a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// The object.
    pub resource: LocalReference,
    /// The ControllerRevision or Secret in navarch-revisions that holds it with its overrides. Absent for a
    /// dependency whose changes are not staged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored_as: Option<String>,
}

/// The revision that one cluster has been given, and its timers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The cluster's name.
    pub name: String,
    /// The revision's number.
    pub revision: u32,
    /// Since when it has been healthy on that revision without a break.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healthy_since: Option<Time>,
    /// Whether that has once lasted for its stage's soakSeconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soaked: bool,
    /// Since when it has been unhealthy on that revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unhealthy_since: Option<Time>,
}

/// How one stage stands with the latest revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    /// How far it has come.
    pub state: StageState,
    /// What must happen before it gets further.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits_for: String,
    /// Its clusters that have the object, or are to get it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<ClusterStatus>,
}

/// How far a stage has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StageState {
    #[default]
    Waiting,
    AwaitingApproval,
    Updating,
    Soaking,
    Failed,
    Done,
}

/// How one cluster stands with the latest revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    /// The cluster's name.
    pub name: String,
    /// How far it has come.
    pub state: ClusterState,
}

/// How far a cluster has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterState {
    #[default]
    Waiting,
    Updating,
    Blocked,
    Soaking,
    Unreachable,
    Failed,
    Done,
}
