//! Why a cluster does not get a template's latest version. What it already runs stays.
//!
//! A reason is data until it is printed or stored, and then its [`code`](Reason::code) goes with its text.

use navarch_api::binding::ReasonCode;
use navarch_api::hold::Hold;
use navarch_api::interpretation::RuleError;
use navarch_api::rollout::FIRST_WAVE;
use navarch_api::{Key, ObjectRef};

use crate::allowed::NotAllowed;
use crate::overrides::OverrideError;
use crate::policy_index::PolicyRef;
use crate::quota::Exceeded;
use crate::skips::Skip;

/// JSON is read to a depth of 128, and a Work adds a few levels to its manifest.
pub const MAX_DEPTH: usize = 120;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("the template does not exist on the hub; create it again, or delete the binding, which deletes the copies")]
    TemplateNotFound,
    #[error("the template is not propagated: {0}")]
    Skipped(Skip),
    #[error(
        "the template or its overrides have changed, and no policy claims it; a policy that selects it resumes delivery"
    )]
    Unclaimed,
    #[error("the policy is Lazy, and waits for the template's next change")]
    Lazy,
    #[error("the policy waits for its dependentOverrides, of which these do not exist: {}", names(.0))]
    MissingOverrides(Vec<PolicyRef>),
    /// `event` is the reason of the Event that reports it.
    #[error("{error}")]
    InterpreterFailed { event: &'static str, error: RuleError },
    #[error("{0}")]
    OverrideFailed(Box<OverrideError>),
    #[error("it waits until its dependency {0} is applied there")]
    AwaitingDependency(Box<ObjectRef>),
    #[error("a staged rollout holds the change back: {0}")]
    AwaitingRollout(RolloutWait),
    /// The cluster's Work is as it should be, so its health counts.
    #[error("a staged rollout holds the change back, so the cluster has an earlier revision: {0}")]
    EarlierRevision(RolloutWait),
    #[error("the stored revision {0} is missing, so the cluster keeps what it has until a new change reaches it")]
    RevisionNotFound(String),
    #[error("the cluster is not in the fleet")]
    ClusterNotFound,
    #[error("{0}")]
    NotAllowed(NotAllowed),
    #[error("the previous copy is still being removed")]
    Replacing,
    #[error("Work {0} already delivers the same object for another owner; remove one of the two")]
    WorkConflict(Key),
    #[error("the hub does not accept Work {0}: {1}")]
    WorkRejected(Box<Key>, String),
    #[error(
        "it does not fit in a Work: as JSON with its overrides, it is more than the hub stores in one object \
         (usually 1.5 MiB); split it"
    )]
    TooLarge,
    #[error("it does not fit in a Work: its fields are nested more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
    #[error("the new replica count has not been placed, so the cluster keeps its old share")]
    Unscaled,
    #[error("its new requests do not fit: {0}")]
    QuotaExceeded(Box<Exceeded>),
    #[error("purgeMode is Directly, so it waits until its copy in {0} is gone")]
    Purging(String),
    #[error("the copy there is no longer wanted, and stays {0}")]
    Leaving(Keep),
    /// The text is [`crate::brake::HeldRemoval::describe`]'s.
    #[error("{0}")]
    RemovalHeld(String),
    #[error("it has finished, so it is not run there again")]
    Finished,
    #[error("{0}")]
    Held(Box<Hold>),
}

/// Why a copy that is no longer wanted is not removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Keep {
    #[error("until its replacement is applied")]
    Unreplaced,
    #[error("while dispatching is suspended")]
    Suspended,
    #[error("until its eviction task ends")]
    Evicting,
    #[error("while a workload that needs it is there")]
    InUse,
    #[error("until the workloads of its namespace have their bindings again")]
    Rebinding,
    #[error("because its namespace is synced to the cluster")]
    Synced,
    #[error("until the workloads that leave with it have gone")]
    Serving,
    #[error("for a moment, in case its template is being deleted too")]
    JustDropped,
    #[error("until someone confirms its removal")]
    Unconfirmed,
    #[error("until its hold ends")]
    Held,
}

/// What a staged rollout waits for before a cluster gets the latest version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RolloutWait {
    #[error("it has yet to be recorded as a revision")]
    Unrecorded,
    #[error("revision {0} has not reached this stage")]
    Stage(u32),
    #[error("revision {0} has failed or was taken back")]
    Failed(u32),
    #[error("it changes together with the workloads that need it")]
    Workloads,
    #[error("it waits for its turn among the revision's objects")]
    Turn,
    #[error("it waits until {} is healthy there", wave_name(*.0))]
    Wave(i32),
    #[error("it waits until release {0} is healthy there")]
    After(String),
    #[error("it waits until its dependency {0} is applied there")]
    Dependency(Box<ObjectRef>),
}

fn wave_name(wave: i32) -> String {
    if wave == FIRST_WAVE { "every Namespace and CRD".to_owned() } else { format!("wave {wave}") }
}

impl Reason {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::TemplateNotFound => ReasonCode::TemplateNotFound,
            Self::Skipped(_) => ReasonCode::Skipped,
            Self::Unclaimed => ReasonCode::Unclaimed,
            Self::Lazy => ReasonCode::Lazy,
            Self::MissingOverrides(_) => ReasonCode::MissingOverride,
            Self::InterpreterFailed { .. } => ReasonCode::InterpreterFailed,
            Self::OverrideFailed(_) => ReasonCode::OverrideFailed,
            Self::AwaitingDependency(_) => ReasonCode::AwaitingDependency,
            Self::AwaitingRollout(_) => ReasonCode::AwaitingRollout,
            Self::EarlierRevision(_) => ReasonCode::EarlierRevision,
            Self::RevisionNotFound(_) => ReasonCode::RevisionNotFound,
            Self::ClusterNotFound => ReasonCode::ClusterNotFound,
            Self::NotAllowed(_) => ReasonCode::NotAllowed,
            Self::Replacing => ReasonCode::Replacing,
            Self::WorkConflict(_) => ReasonCode::WorkConflict,
            Self::WorkRejected(..) => ReasonCode::WorkRejected,
            Self::TooLarge => ReasonCode::TooLarge,
            Self::TooDeep => ReasonCode::TooDeep,
            Self::Unscaled => ReasonCode::Unscaled,
            Self::QuotaExceeded(_) => ReasonCode::QuotaExceeded,
            Self::Purging(_) => ReasonCode::Purging,
            Self::Leaving(_) => ReasonCode::Leaving,
            Self::RemovalHeld(_) => ReasonCode::RemovalHeld,
            Self::Finished => ReasonCode::Finished,
            Self::Held(_) => ReasonCode::Held,
        }
    }

    /// The reason of the Event that it deserves. Waiting deserves none.
    pub(crate) fn event_reason(&self) -> Option<&'static str> {
        match self {
            Self::MissingOverrides(_) => Some("ApplyPolicyFailed"),
            Self::InterpreterFailed { event, .. } => Some(event),
            Self::OverrideFailed(_) => Some("ApplyOverridePolicyFailed"),
            Self::NotAllowed(_)
            | Self::WorkConflict(_)
            | Self::WorkRejected(..)
            | Self::RevisionNotFound(_)
            | Self::TooLarge
            | Self::TooDeep => Some("SyncWorkFailed"),
            _ => None,
        }
    }

    /// Whether it can end without any change that the hub would announce.
    pub(crate) fn needs_retry(&self) -> bool {
        matches!(
            self,
            Self::InterpreterFailed { .. }
                | Self::WorkConflict(_)
                | Self::WorkRejected(..)
                | Self::Leaving(Keep::Rebinding)
        )
    }

    /// Whether it ends when a member answers.
    pub(crate) fn awaits_member(&self) -> bool {
        match self {
            Self::AwaitingRollout(wait) | Self::EarlierRevision(wait) => {
                matches!(
                    wait,
                    RolloutWait::Turn | RolloutWait::Wave(_) | RolloutWait::After(_) | RolloutWait::Dependency(_)
                )
            }
            _ => matches!(self, Self::AwaitingDependency(_) | Self::Leaving(Keep::Unreplaced)),
        }
    }

    /// Whether the cluster can still be expected to take the copy, which makes it too early to remove others.
    pub(crate) fn is_temporary(&self) -> bool {
        !matches!(self, Self::ClusterNotFound | Self::NotAllowed(_) | Self::RemovalHeld(_) | Self::Finished)
    }

    /// Whether no Work can hold the object.
    pub(crate) fn is_oversized(&self) -> bool {
        matches!(self, Self::TooLarge | Self::TooDeep)
    }
}

fn names(policies: &[PolicyRef]) -> String {
    Vec::from_iter(policies.iter().map(|policy| policy.name.as_str())).join(", ")
}
