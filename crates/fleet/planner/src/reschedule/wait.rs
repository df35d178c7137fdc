//! What a step starts, ends or waits for.

use navarch_api::Time;
use navarch_api::keys::reason;

use crate::Failure;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Move {
    #[error("it is leaving {cluster}: {why}")]
    Evicting { cluster: String, why: String },
    #[error("it has left {cluster}")]
    Evicted { cluster: String },
    #[error("it is moving back to {}", .clusters.join(", "))]
    FailingBack { clusters: Vec<String> },
    #[error("{replicas} replica(s) could not be scheduled in {cluster}, and are placed elsewhere")]
    Descheduled { cluster: String, replicas: i32 },
}

impl Move {
    /// Every [`reason`](Self::reason).
    pub const REASONS: [&str; 4] =
        ["EvictionStarted", "EvictWorkloadFromClusterSucceed", "FailbackStarted", "DescheduleBindingSucceed"];

    /// The reason of its Event.
    pub fn reason(&self) -> &'static str {
        let [evicting, evicted, failing_back, descheduled] = Self::REASONS;
        match self {
            Self::Evicting { .. } => evicting,
            Self::Evicted { .. } => evicted,
            Self::FailingBack { .. } => failing_back,
            Self::Descheduled { .. } => descheduled,
        }
    }
}

/// Why a workload is not where it will end up. The text stays the same while the wait lasts.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("it stays in {cluster}: most of the fleet looks down, so the hub itself may be cut off")]
    FleetDown { cluster: String },
    #[error("it stays in {clusters}, having nowhere else to go: {failure}")]
    NoReplacement { clusters: String, failure: Failure },
    #[error("it stays in {clusters}: it is healthy nowhere, so the fault is probably its own")]
    UnhealthyEverywhere { clusters: String },
    #[error("it stays in {cluster}: its state cannot be preserved, since {why}")]
    NoState { cluster: String, why: String },
    #[error("it stays in {cluster} while its template cannot be delivered, or dispatching there is suspended or held")]
    Undeliverable { cluster: String },
    #[error("its old copies stay until it is healthy in {clusters}{}", if *.overdue { ", which is overdue" } else { "" })]
    Replacement { clusters: String, overdue: bool },
    #[error("it leaves {cluster} at {at}")]
    Countdown { cluster: String, at: Time },
    #[error("its copy in {cluster} stays until its eviction task's suppressDeletion is set to false")]
    Suppressed { cluster: String },
    #[error("its copy in {cluster} stays while objects that may need it are there")]
    StillNeeded { cluster: String },
    #[error("it may return to {cluster} at {at}")]
    Recovering { cluster: String, at: Time },
}

impl Wait {
    /// The reason of the `Settled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::FleetDown { .. } => "FleetDown",
            Self::NoReplacement { .. } => "NoReplacement",
            Self::UnhealthyEverywhere { .. } => "UnhealthyEverywhere",
            Self::NoState { .. } => "StateMissing",
            Self::Undeliverable { .. } => "Undeliverable",
            Self::Replacement { overdue: true, .. } => "ReplacementOverdue",
            Self::Replacement { .. } => "AwaitingReplacement",
            Self::Countdown { .. } => "EvictionPending",
            Self::Suppressed { .. } => "DeletionSuppressed",
            Self::StillNeeded { .. } => reason::STILL_NEEDED,
            Self::Recovering { .. } => "FailbackPending",
        }
    }

    /// Whether someone should look at it.
    pub fn is_trouble(&self) -> bool {
        Self::is_trouble_reason(self.reason())
    }

    /// The same from the [`reason`](Self::reason) that a binding has stored.
    pub fn is_trouble_reason(reason: &str) -> bool {
        let expected = ["AwaitingReplacement", "EvictionPending", "DeletionSuppressed", "FailbackPending"];
        !expected.contains(&reason) && reason != reason::STILL_NEEDED
    }

    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Replacement { overdue: false, .. } | Self::Countdown { .. } | Self::Suppressed { .. } => 1,
            Self::StillNeeded { .. } => 2,
            Self::Recovering { .. } => 3,
            _ => 0,
        }
    }
}
