//! Status conditions, which keep their transition time for as long as their status holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, is_default};

pub const TRUE: &str = "True";
pub const FALSE: &str = "False";
pub const UNKNOWN: &str = "Unknown";

/// The longest message that Kubernetes' own condition schema admits.
const MESSAGE_LIMIT: usize = 32768;

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition describes.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds: True, False or Unknown.
    #[schemars(extend("enum" = [TRUE, FALSE, UNKNOWN]))]
    pub status: String,
    /// Why, as one CamelCase word.
    #[serde(default)]
    #[schemars(!default)]
    pub reason: String,
    /// Why, for a person to read.
    #[serde(default)]
    #[schemars(!default)]
    pub message: String,
    /// When the status last changed.
    #[serde(default)]
    #[schemars(!default)]
    pub last_transition_time: Time,
    /// The generation of the object that this condition describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// A True or False condition, yet to be given its time by [`set`].
    pub fn new(type_: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
        let status = if holds { TRUE } else { FALSE };
        Self { type_: type_.into(), status: status.into(), reason: reason.into(), message, ..Self::default() }
    }

    /// The same condition, about one generation of its object.
    pub fn observed(self, generation: Option<i64>) -> Self {
        Self { observed_generation: generation, ..self }
    }

    pub fn is_true(&self) -> bool {
        self.status == TRUE
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the condition is present and True.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(Condition::is_true)
}

/// Adds or replaces the condition of that type, and returns whether anything changed.
/// Its transition time becomes `now` only if its status is new.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition, now: Time) -> bool {
    condition.last_transition_time = now.0.into();
    let Some(existing) = conditions.iter_mut().find(|existing| existing.type_ == condition.type_) else {
        conditions.push(condition);
        return true;
    };
    if existing.status == condition.status {
        condition.last_transition_time = existing.last_transition_time;
    }
    let changed = *existing != condition;
    *existing = condition;
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        let mut step = |holds, message: &str, second| {
            let now = Time(jiff::Timestamp::new(second, 5).unwrap());
            let changed = set(&mut conditions, Condition::new("Ready", holds, "Why", message), now);
            (changed, conditions[0].last_transition_time.to_string())
        };
        assert_eq!(step(true, "a", 1), (true, "1970-01-01T00:00:01Z".into()));
        assert_eq!(step(true, "a", 2), (false, "1970-01-01T00:00:01Z".into()));
        assert_eq!(step(true, "b", 3), (true, "1970-01-01T00:00:01Z".into()));
        assert_eq!(step(false, "b", 4), (true, "1970-01-01T00:00:04Z".into()));
    }
}
