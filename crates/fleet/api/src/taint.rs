//! Taints and tolerations, with Kubernetes' meaning, for clusters and nodes alike.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, is_default, keys};

/// Repels workloads that do not tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// Names the taint.
    pub key: String,
    /// Qualifies the key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// NoSchedule keeps new workloads away. NoExecute also asks for running ones to leave.
    pub effect: TaintEffect,
    /// When a NoExecute taint was added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_added: Option<Time>,
}

/// Prints in the syntax of `kubectl taint`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

/// What a taint does to a workload that does not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl TaintEffect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// Lets a workload ignore the taints that it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// The taint key to match. Empty matches every key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: String,
    /// Equal, the default, compares the value. Exists accepts any value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: String,
    /// The taint value to match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// The taint effect to match. Empty matches every effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effect: String,
    /// How long a NoExecute taint is tolerated. Absent means for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect.as_str())
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                operator => operator == "Exists",
            }
    }
}

/// Whether any of the tolerations matches the taint.
pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| toleration.tolerates(taint))
}

/// When a workload with these tolerations must leave because of the taint, if ever.
pub fn evicts_at(tolerations: &[Toleration], taint: &Taint) -> Option<Timestamp> {
    if taint.effect != TaintEffect::NoExecute {
        return None;
    }
    if !tolerates(tolerations, taint) {
        return Some(Timestamp::UNIX_EPOCH);
    }
    let seconds = tolerations.iter().filter(|it| it.tolerates(taint)).filter_map(|it| it.toleration_seconds).min()?;
    taint.time_added?.0.checked_add(SignedDuration::from_secs(seconds.max(0))).ok()
}

/// Whether the taint keeps a workload with these tolerations out of its cluster. A toleration may have run out.
pub fn repels(tolerations: &[Toleration], taint: &Taint, now: Timestamp) -> bool {
    taint.effect == TaintEffect::NoSchedule && !tolerates(tolerations, taint)
        || evicts_at(tolerations, taint).is_some_and(|moment| moment <= now)
}

/// Whether this is one of the taints that the hub sets by itself on a cluster that is not Ready.
pub fn follows_readiness(key: &str, effect: TaintEffect) -> bool {
    effect == TaintEffect::NoSchedule && [keys::taint::NOT_READY, keys::taint::UNREACHABLE].contains(&key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn empty_parts_of_a_toleration_match_any_key_or_effect_but_not_any_value() {
        let taint = Taint { key: "team".into(), value: "a".into(), ..Taint::default() };
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "team", "value": "a"}), true),
            (json!({"key": "team"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            assert_eq!(
                tolerates(&[serde_json::from_value(toleration.clone()).unwrap()], &taint),
                expected,
                "{toleration}"
            );
        }
    }
}
