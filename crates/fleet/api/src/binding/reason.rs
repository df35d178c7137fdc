//! The code that is stored beside each `appliedMessage`. Programs read the code, and people the message.

use serde::{Deserialize, Serialize};

/// Why a cluster does not have a template's latest version. These names are stored, so none ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReasonCode {
    Pending,
    ClusterNotReady,
    AwaitingDependency,
    Replacing,

    Suspended,
    Lazy,
    Purging,
    AwaitingRollout,
    EarlierRevision,
    Leaving,
    RemovalHeld,
    Finished,
    /// By `navarch hold`, and the cluster has confirmed it.
    Held,
    /// The only code of a copy that is applied: it has been edited since.
    Drifted,

    ApplyFailed,
    TemplateNotFound,
    Skipped,
    Unclaimed,
    MissingOverride,
    InterpreterFailed,
    OverrideFailed,
    RevisionNotFound,
    ClusterNotFound,
    NotAllowed,
    WorkConflict,
    WorkRejected,
    TooLarge,
    TooDeep,
    Unscaled,
    QuotaExceeded,
    /// A code that this release does not know.
    #[serde(other)]
    Unknown,
}

/// What a [`ReasonCode`] means for the template's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It ends by itself.
    Pending,
    /// A policy asks for it. It may take a person to end it.
    Held,
    /// Something is wrong. Only such a message can quote a member, a webhook or a script.
    Failed,
}

impl ReasonCode {
    pub fn severity(self) -> Severity {
        match self {
            Self::Pending | Self::ClusterNotReady | Self::AwaitingDependency | Self::Replacing => Severity::Pending,
            Self::Suspended
            | Self::Lazy
            | Self::Purging
            | Self::AwaitingRollout
            | Self::EarlierRevision
            | Self::Leaving
            | Self::RemovalHeld
            | Self::Finished
            | Self::Held
            | Self::Drifted => Severity::Held,
            _ => Severity::Failed,
        }
    }

    /// Whether the cause lies in the template or its policy, so that no other cluster could get the template either.
    pub fn is_undeliverable(self) -> bool {
        matches!(self, Self::Lazy | Self::Skipped | Self::Unclaimed | Self::MissingOverride | Self::TemplateNotFound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_of_a_later_release_is_read_as_a_failure() {
        let code: ReasonCode = serde_json::from_str(r#""SomethingNew""#).unwrap();
        assert_eq!(code.severity(), Severity::Failed);
    }
}
