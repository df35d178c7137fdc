//! The ways in which a placement fails, with the condition reasons that Karmada gives them.

use std::collections::BTreeMap;

use navarch_api::keys::reason;
use serde::Serialize;

use crate::quota::Exceeded;

/// Why no placement was found. Its text is the message of the `Scheduled` condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Failure {
    /// `reasons` counts the clusters that each filter ruled out.
    #[error("0/{clusters} clusters are available: {}.", counted(reasons))]
    NoClusterFit { clusters: usize, reasons: BTreeMap<String, usize> },
    #[error("the eligible clusters have room for {room} of the {wanted} replicas")]
    TooLittleRoom { wanted: i64, room: i64 },
    #[error("spreading by {by} needs minGroups {wanted}, and the eligible clusters make only {found}")]
    TooFewGroups { by: String, wanted: usize, found: usize },
    // Karmada's clients tell this case from other scheduler errors by its first three words.
    #[error(
        "no enough resource: spreading allows {clusters} cluster(s), and the largest have room for {room} of the {wanted} replicas"
    )]
    TooLittleRoomInSpread { clusters: usize, wanted: i64, room: i64 },
    #[error("no choice of the eligible clusters meets all spread constraints together; raise a maxGroups")]
    SpreadConflict,
    #[error(
        "{completions} of its completions need a cluster that runs none of it yet, since a member cannot change its own; \
         make another cluster eligible"
    )]
    NoHeir { completions: i32 },
    #[error(transparent)]
    Quota(Exceeded),
}

impl Failure {
    /// The reason of the `Scheduled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoClusterFit { .. } => reason::NO_CLUSTER_FIT,
            Self::Quota(_) => reason::QUOTA_EXCEEDED,
            Self::TooLittleRoom { .. } | Self::NoHeir { .. } => reason::UNSCHEDULABLE,
            Self::TooFewGroups { .. } | Self::TooLittleRoomInSpread { .. } | Self::SpreadConflict => {
                reason::SCHEDULER_ERROR
            }
        }
    }
}

fn counted(reasons: &BTreeMap<String, usize>) -> String {
    if reasons.is_empty() {
        return "no cluster has joined".into();
    }
    reasons.iter().map(|(reason, count)| format!("{count} cluster(s) {reason}")).collect::<Vec<_>>().join(", ")
}
