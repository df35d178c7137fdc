//! Why a cluster does not get a template's latest version. What it already runs stays.

use navarch_api::keys::waiting;
use navarch_planner::{NotAllowed, OverrideError, Skip};
use navarch_runtime::Key;

/// How the message of an object that no Work can hold begins.
pub const UNFIT: &str = "it does not fit in a Work";
/// JSON is read to a depth of 128, and a Work adds a few levels to its manifest.
pub const MAX_DEPTH: usize = 120;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Obstacle {
    #[error("the template does not exist on the hub")]
    NoTemplate,
    #[error("the template is not propagated: {0}")]
    Skipped(Skip),
    #[error("the template has changed, and no policy claims it; a policy that selects it resumes delivery")]
    Unclaimed,
    #[error("{}", waiting::LAZY)]
    Lazy,
    #[error("the policy waits for its dependentOverrides, of which these do not exist: {}", .0.join(", "))]
    MissingOverrides(Vec<String>),
    #[error("{1}")]
    Rule(&'static str, navarch_interpreter::Error),
    #[error("{0}")]
    Override(String),
    #[error("{start} {0} is applied there", start = waiting::DEPENDENCY)]
    Dependency(String),
    #[error("{start}: {0}", start = waiting::ROLLOUT)]
    Staged(String),
    #[error("the stored revision {0} is missing, so the cluster keeps what it has until a new change reaches it")]
    LostRevision(String),
    #[error("the cluster is not in the fleet")]
    NoCluster,
    #[error("{0}")]
    NotAllowed(NotAllowed),
    #[error("{}", waiting::REPLACING)]
    Replacing,
    #[error("Work {0} already delivers the same object for another owner; remove one of the two")]
    Contested(Key),
    #[error("the hub does not accept Work {0}: {1}")]
    Refused(Key, navarch_runtime::Error),
    #[error(
        "{UNFIT}: as JSON with its overrides, it is more than the hub stores in one object (usually 1.5 MiB); split it"
    )]
    TooLarge,
    #[error("{UNFIT}: its fields are nested more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
    #[error("the new replica count has not been placed, so the cluster keeps its old share")]
    Unscaled,
    #[error("its new requests do not fit: {0}")]
    Quota(navarch_planner::quota::Exceeded),
    #[error("{start} {0} is gone", start = waiting::PURGING)]
    Purging(String),
    #[error("the copy there is no longer wanted, and stays {0}")]
    Kept(Keep),
}

/// Why a Work that its binding no longer asks for is not removed.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Keep {
    #[error("until its replacement is applied")]
    Unreplaced,
    #[error("while dispatching is suspended")]
    Suspended,
    #[error("until its eviction task ends")]
    Evicting,
    #[error("while a workload that needs it is there")]
    InUse,
}

impl Obstacle {
    /// The reason of the Event that it deserves. Waiting deserves none.
    pub fn event_reason(&self) -> Option<&'static str> {
        match self {
            Self::MissingOverrides(_) => Some("ApplyPolicyFailed"),
            Self::Rule(reason, _) => Some(reason),
            Self::Override(_) => Some("ApplyOverridePolicyFailed"),
            Self::NotAllowed(_) | Self::Contested(_) | Self::Refused(..) | Self::LostRevision(_) => {
                Some("SyncWorkFailed")
            }
            Self::TooLarge | Self::TooDeep => Some("SyncWorkFailed"),
            _ => None,
        }
    }

    /// Whether it can end without any change that the hub would announce.
    pub fn needs_retry(&self) -> bool {
        matches!(self, Self::Rule(..) | Self::Contested(_) | Self::Refused(..))
    }

    /// Whether it ends when a member answers.
    pub fn awaits_member(&self) -> bool {
        matches!(self, Self::Dependency(_) | Self::Kept(Keep::Unreplaced))
    }

    /// Whether the cluster can still be expected to take the copy, which makes it too early to remove others.
    pub fn is_passing(&self) -> bool {
        !matches!(self, Self::NoCluster | Self::NotAllowed(_))
    }
}

impl From<OverrideError> for Obstacle {
    fn from(error: OverrideError) -> Self {
        Self::Override(error.to_string())
    }
}
