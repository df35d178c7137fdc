//! StagedRollout: how far the latest change of an object or a release has come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Deleted, HistoryEntry, LocalReference, Part, Requests, Revision, RolloutSpec, Run, STAGED_ROLLOUT, Settling,
    is_release,
};
use crate::ending::Sign;
use crate::keys::namespace;
use crate::{Gvk, ObjectRef, Time, is_default, object};

/// The `status.version` that is written. Version 1 is the same without releases and history.
pub const STATUS_VERSION: u32 = 2;

object! {
    /// The rollout of one object or release under a rollout policy. navarch creates and deletes it.
    pub struct StagedRollout {
        /// The object or release, and what `navarch rollout` has asked for.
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

    /// The object or the release that is rolled out.
    pub fn object(&self) -> ObjectRef {
        self.locate(&self.spec.resource)
    }

    pub fn is_release(&self) -> bool {
        is_release(&self.object())
    }

    /// What names it to `navarch rollout`.
    pub fn arguments(&self) -> String {
        let mut id = self.object();
        if is_release(&id) {
            id.group.clear();
        }
        id.arguments()
    }

    /// Whatever a namespace's rollout names is taken to be in that namespace.
    pub fn locate(&self, reference: &LocalReference) -> ObjectRef {
        ObjectRef::new(Gvk::new(&reference.api_version, &reference.kind), self.namespace_of(reference), &reference.name)
    }

    pub fn names(&self, reference: &LocalReference, object: &ObjectRef) -> bool {
        reference.name == object.name
            && object.is(reference.group(), &reference.kind)
            && self.namespace_of(reference) == object.namespace
    }

    fn namespace_of<'a>(&'a self, reference: &'a LocalReference) -> &'a str {
        Some(self.resource_namespace()).filter(|own| !own.is_empty()).unwrap_or(&reference.namespace)
    }

    /// The objects and dependencies of all its revisions. One may come more than once.
    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> {
        let own = Some(self.object()).filter(|it| !is_release(it));
        self.status.parts().map(|part| self.locate(&part.resource)).chain(own)
    }

    /// The same without the dependencies.
    pub fn members(&self) -> impl Iterator<Item = ObjectRef> {
        let released = self.status.parts().filter(|part| part.released).map(|part| self.locate(&part.resource));
        released.chain(Some(self.object()).filter(|it| !is_release(it)))
    }

    /// The objects that take `part` along as their dependency.
    pub fn dependents(&self, part: &Part) -> Vec<ObjectRef> {
        match self.is_release() {
            true => part.needed_by.iter().map(|it| self.locate(it)).collect(),
            false => Vec::from_iter((!part.resource.is(&self.spec.resource)).then(|| self.object())),
        }
    }

    pub fn part_of<'a>(&self, revision: &'a Revision, object: &ObjectRef) -> Option<&'a Part> {
        revision.parts.iter().find(|part| self.names(&part.resource, object))
    }

    /// An object's part of the revision that the cluster is to have.
    pub fn part_in(&self, cluster: &str, object: &ObjectRef) -> Option<&Part> {
        self.part_of(self.status.revision_of(cluster)?, object)
    }

    /// The status, if it has been written, and in a version that this release knows.
    pub fn recorded(&self) -> Option<&RolloutStatus> {
        Some(&self.status).filter(|status| (1..=STATUS_VERSION).contains(&status.version))
    }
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
    /// The UID of the object that is rolled out. A release has none.
    #[serde(default, skip_serializing_if = "is_default")]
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
    /// The good revision before the stable one, which undo restores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: Option<Revision>,
    /// Edits that are not a revision yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settling: Option<Settling>,
    /// Where a release's Jobs have run, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: Vec<Run>,
    /// The objects of a release's revisions that are no longer on the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: Vec<Deleted>,
    /// The last revisions, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<HistoryEntry>,
    /// The clusters that a rollout under way has touched, in name order.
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
        self.clusters.get(self.clusters.binary_search_by(|it| it.name.as_str().cmp(cluster)).ok()?)
    }

    /// The message, and what the next revision waits for.
    pub fn summary(&self) -> String {
        self.settling.as_ref().map_or_else(|| self.message.clone(), |next| format!("{}; {next}", self.message))
    }

    /// The replicas that an object which has left the hub is to have in the cluster, where its revision has it.
    /// `is_in_release` says whether the release is placed there. A Job that has run there is done with it.
    pub fn former_share(&self, deleted: &Deleted, cluster: &str, is_in_release: bool) -> Option<i32> {
        let Deleted { resource, everywhere, clusters } = deleted;
        let position = clusters.binary_search_by(|it| it.name.as_str().cmp(cluster));
        let share = position.ok().map(|at| clusters[at].replicas).or(everywhere.filter(|_| is_in_release))?;
        let revision = self.revision_of(cluster).filter(|_| Sign::of(resource.group(), &resource.kind).is_some());
        let job = revision.and_then(|revision| revision.parts.iter().find(|part| part.resource.is(resource)));
        (!job.is_some_and(|job| self.has_run(job, cluster))).then_some(share)
    }

    /// Whether some stage lists the cluster.
    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.stages.iter().any(|stage| stage.clusters.binary_search_by(|it| it.name.as_str().cmp(cluster)).is_ok())
    }

    /// Those of all stages.
    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.stages.iter().flat_map(|stage| &stage.clusters).map(|it| it.name.as_str())
    }

    pub fn failed_clusters(&self) -> impl Iterator<Item = &ClusterStatus> {
        self.stages.iter().flat_map(|stage| &stage.clusters).filter(|it| it.state == ClusterState::Failed)
    }

    /// Whether the part is a Job that is not to run in the cluster again.
    pub fn has_run(&self, part: &Part, cluster: &str) -> bool {
        let run = part.run.as_ref().and_then(|id| self.runs.iter().find(|run| run.id == *id));
        run.is_some_and(|run| run.clusters.binary_search_by(|it| it.as_str().cmp(cluster)).is_ok())
    }

    /// The revision that the cluster is to have. With none, it keeps whatever it has.
    pub fn revision_of(&self, cluster: &str) -> Option<&Revision> {
        self.assignment(cluster).map_or_else(|| self.stable(), |it| self.numbered(it.revision))
    }

    /// The parts of all revisions but the previous, those of the oldest first.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> + Clone {
        self.revisions.iter().flat_map(|revision| &revision.parts)
    }

    /// The same with those of the previous one.
    pub fn kept_parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.previous.iter().flat_map(|revision| &revision.parts).chain(self.parts())
    }

    /// The names under which those are stored.
    pub fn stored_parts(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.kept_parts().filter_map(|part| part.stored_as.as_ref())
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
    /// Its clusters that have the object, or are to get it, in name order.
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
