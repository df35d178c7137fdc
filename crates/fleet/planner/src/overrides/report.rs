//! What applying overrides has to say.
//!
//! Errors and warnings name policies, paths and keys, and never quote a value, so they are safe in any log or
//! condition. A [`TraceStep`] holds whole manifests, and must pass [`navarch_api::mask::pair`] before it is shown.

use std::fmt;
use std::sync::Arc;

use navarch_api::keys::annotation::CLUSTER_VARIABLES;
use navarch_api::overrides::{Override, Overriders};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::PolicyRef;
use crate::annotation::ALL_CONTAINERS;

/// Names one rule of an override policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleRef {
    pub policy: PolicyRef,
    /// The position in `spec.overrideRules`, or `None` for the older `spec.overriders`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
}

impl fmt::Display for RuleRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{} overrideRules[{index}]", self.policy),
            None => self.policy.fmt(f),
        }
    }
}

/// A rule that was aimed at the object and the cluster, whether or not it changed anything.
#[derive(Clone, Debug, PartialEq)]
pub struct AppliedRule {
    pub policy: Arc<Override>,
    pub(super) index: Option<usize>,
}

impl AppliedRule {
    pub fn rule(&self) -> RuleRef {
        RuleRef { policy: PolicyRef::from(&*self.policy), index: self.index }
    }

    pub(crate) fn overriders(&self) -> &Overriders {
        let spec = &self.policy.spec;
        self.index.and_then(|index| spec.override_rules.get(index)).map_or(&spec.overriders, |rule| &rule.overriders)
    }
}

/// The manifest before and after one rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TraceStep {
    pub rule: RuleRef,
    pub before: Value,
    pub after: Value,
}

/// A rule that could not be applied. The cluster should keep its last good manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{rule}{}: {cause}", overrider.iter().map(|it| format!(" {it}")).collect::<String>())]
pub struct OverrideError {
    pub rule: Box<RuleRef>,
    /// Such as `plaintext[1]`, if a single overrider is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrider: Option<String>,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum Cause {
    #[error("{path:?} is not a JSON pointer; it must start with /")]
    NotAPointer { path: String },
    #[error("there is nothing at {path}; use add to create it")]
    MissingTarget { path: String },
    #[error("there is no object or list at {path}; add it first")]
    MissingParent { path: String },
    #[error("{path} is not a position in that list, which has {length} element(s)")]
    BadIndex { path: String, length: usize },
    #[error("there is no string at {path}")]
    NotAString { path: String },
    #[error("{path} is not a list")]
    NotAList { path: String },
    #[error("{path} does not hold a valid image reference")]
    InvalidImage { path: String },
    #[error("the string at {path} is not one valid {format} document (line {line})")]
    InvalidDocument { path: String, format: &'static str, line: u64 },
    #[error("the changed document at {path} cannot be written as YAML")]
    UnwritableDocument { path: String },
    #[error("${{{name}}} is not a variable; use cluster.name, cluster.provider, cluster.region or cluster.labels.KEY")]
    UnknownVariable { name: String },
    #[error("${{{name}}} has no value in cluster {cluster}; set it there, or leave that cluster out of targetCluster")]
    UnsetVariable { name: String, cluster: String },
    #[error("an OverridePolicy may not change {field}")]
    Protected { field: String },
    #[error("the result has no valid {field}")]
    LostIdentity { field: &'static str },
}

/// Something that a rule's author probably did not intend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[error("{rule} {kind}")]
pub struct Warning {
    pub rule: RuleRef,
    #[serde(flatten)]
    pub kind: WarningKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum WarningKind {
    #[error("leaves init containers untouched; to reach them, annotate the policy with {ALL_CONTAINERS}=true")]
    InitContainersUntouched,
    #[error("leaves this {kind}'s containers untouched; to reach them, annotate the policy with {ALL_CONTAINERS}=true")]
    KindUntouched { kind: String },
    #[error("names container {container}, which the object does not have")]
    NoSuchContainer { container: String },
    #[error("leaves {path} as it is, because the result would be neither a tag nor a digest")]
    InvalidTag { path: String },
    #[error("has ${{cluster...}} taken literally; to expand it, annotate the policy with {CLUSTER_VARIABLES}=true")]
    VariablesOff,
}

impl Cause {
    /// What looks like a variable may be part of a password.
    pub(super) fn masked(mut self) -> Self {
        if let Self::UnknownVariable { name } | Self::UnsetVariable { name, .. } = &mut self {
            *name = format!("cluster.{}", navarch_api::mask::HIDDEN);
        }
        self
    }
}
