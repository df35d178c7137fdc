//! Holds: for a while, nothing changes an object's copy in one cluster.
//!
//! They are stored on the binding, which a namespace's editors may write and no GitOps tool does. So a hold outlasts
//! the template's edits, and is no edit itself.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::binding::Binding;
use crate::keys::annotation::HOLDS;
use crate::validate::Field;
use crate::{ObjectMeta, Time, is_default};

pub const LONGEST: SignedDuration = SignedDuration::from_hours(7 * 24);
pub const LONGEST_REASON: usize = 200;
pub const MOST_CLUSTERS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// Admission writes this and `by`, so neither depends on the client's clock or word.
    pub since: Time,
    pub by: String,
}

impl Hold {
    pub fn until(&self) -> Time {
        let length = SignedDuration::from_secs(self.seconds.into()).min(LONGEST);
        self.since.0.checked_add(length).unwrap_or(self.since.0).into()
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held by {} until {}", self.by, self.until())?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

/// A binding's holds, by cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holds(pub BTreeMap<String, Hold>);

impl Holds {
    /// Those that are over count too, until the planner has taken them off.
    pub fn of(binding: &Binding) -> Self {
        binding.annotation(HOLDS).and_then(Self::decode).unwrap_or_default()
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text.strip_prefix("v1:")?).ok().map(Self)
    }

    /// `None` if there are none.
    pub fn encode(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| format!("v1:{}", serde_json::json!(self.0)))
    }

    pub fn store(&self, metadata: &mut ObjectMeta) {
        let annotations = metadata.annotations.get_or_insert_default();
        match self.encode() {
            Some(text) => annotations.insert(HOLDS.to_owned(), text),
            None => annotations.remove(HOLDS),
        };
        metadata.annotations.take_if(|annotations| annotations.is_empty());
    }

    /// Starts each hold that `old` does not have just so, in this user's name.
    pub fn sign(&mut self, old: &Self, user: &str, now: Time) {
        for (cluster, hold) in &mut self.0 {
            if old.0.get(cluster) != Some(hold) {
                (hold.since, hold.by) = (now, user.to_owned());
            }
        }
    }

    pub fn next_end(&self) -> Option<Timestamp> {
        self.0.values().map(|hold| hold.until().0).min()
    }

    pub(crate) fn validate(root: &Field, binding: &Binding) {
        let Some(text) = binding.annotation(HOLDS) else { return };
        let field = root.at(&format!("metadata.annotations[{HOLDS}]"));
        let Some(Self(holds)) = Self::decode(text) else {
            return field.report("cannot be read; remove it, and use `navarch hold`");
        };
        let too_many =
            format_args!("holds more than {MOST_CLUSTERS} clusters; suspend dispatching in the policy instead");
        field.require(holds.len() <= MOST_CLUSTERS, too_many);
        for (cluster, hold) in &holds {
            let is_timely = (1..=LONGEST.as_secs()).contains(&hold.seconds.into());
            field.require(is_timely, format_args!("the hold in {cluster} must last between 1s and 168h"));
            let too_long =
                format_args!("the reason for {cluster} has more than {LONGEST_REASON} characters; shorten it");
            field.require(hold.reason.chars().count() <= LONGEST_REASON, too_long);
        }
    }
}

impl Binding {
    pub fn hold_in(&self, cluster: &str) -> Option<Hold> {
        // This is asked for each of many clusters, of which few are held.
        let text = self.annotation(HOLDS).filter(|text| text.contains(cluster))?;
        Holds::decode(text)?.0.remove(cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(entries: &[(&str, u32, &str)]) -> Holds {
        let hold = |&(cluster, seconds, by): &(&str, u32, &str)| {
            (cluster.to_owned(), Hold { seconds, by: by.into(), ..Hold::default() })
        };
        Holds(entries.iter().map(hold).collect())
    }

    #[test]
    fn a_new_or_changed_hold_is_its_writers_and_starts_now() {
        let mut new = holds(&[("a", 60, "bob"), ("b", 90, "bob"), ("c", 60, "bob")]);
        new.sign(&holds(&[("a", 60, "bob"), ("b", 60, "bob")]), "ann", Time(Timestamp::from_second(3600).unwrap()));
        let expected =
            ["bob until 1970-01-01T00:01:00Z", "ann until 1970-01-01T01:01:30Z", "ann until 1970-01-01T01:01:00Z"];
        assert_eq!(Vec::from_iter(new.0.values().map(Hold::to_string)), expected.map(|it| format!("held by {it}")));
    }

    #[test]
    fn a_hold_without_an_end_in_sight_is_refused() {
        let faults = |seconds| {
            let mut binding = Binding::default();
            holds(&[("a", seconds, "")]).store(&mut binding.metadata);
            crate::validate::binding(&binding).len()
        };
        assert_eq!([0, 1, 604_800, 604_801].map(faults), [1, 0, 0, 1]);
    }
}
