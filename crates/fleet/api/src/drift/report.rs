//! Drift as a Work's status and a binding's hold it. A namespace's viewers read that, so it is short and has no secret.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Difference;
use crate::{ObjectRef, Time, abridge, is_default, mask};

const LONGEST_PATH: usize = 200;
const LONGEST_VALUE: usize = 100;
/// Whoever may read a namespace's bindings may read these groups' objects too, but for Secrets.
const OPEN_GROUPS: [&str; 6] = ["", "apps", "autoscaling", "batch", "networking.k8s.io", "policy"];

/// How a copy differs from its manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// The fields that differ now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: Vec<Field>,
    /// How many more there are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: u32,
    /// Why it is not known whether the copy differs.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub unchecked: Option<Unchecked>,
    /// What was last put right.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_repair: Option<Repair>,
}

/// One field of a copy that is not as its manifest has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Field {
    /// Such as `spec.template.spec.containers[app].image`. Empty for the whole object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: String,
    /// Changed, Added, Removed, or Deleted for the whole object.
    #[schemars(with = "String")]
    pub change: Change,
    /// The client that set it, if the member has recorded that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manager: String,
    /// When that client last changed the copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Time>,
    /// The manifest's value, if it is simple and may be shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub desired: String,
    /// The copy's value, likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub live: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Added,
    Removed,
    Deleted,
    #[default]
    #[serde(other)]
    Changed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
pub enum Unchecked {
    #[error("the cluster is not Ready")]
    ClusterNotReady,
    #[error("the cluster's agent does not report drift; upgrade it to this release of navarch")]
    OtherAgent,
    #[error("the copy could not be applied")]
    NotApplied,
    #[error("the copy could not be compared with its manifest")]
    Failed,
    #[error("the cluster has not answered for the latest version")]
    #[serde(other)]
    Pending,
}

/// One write that undid drift.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    /// When it was made.
    pub time: Time,
    /// Counts the recent repairs of this copy.
    pub count: u32,
    /// What it undid, and whose doing that was.
    pub message: String,
}

impl Repair {
    /// The reason of its Event.
    pub const EVENT: &str = "DriftRepaired";

    pub fn describe(&self, cluster: &str) -> String {
        format!("{cluster}: undid {} (repair {}, at {})", self.message, self.count, self.time)
    }
}

impl Drift {
    pub const MOST_FIELDS: usize = 20;

    pub fn of(differences: &[Difference], desired: &Value, live: &Value) -> Self {
        let object = ObjectRef::of(live);
        let show = |value: &Value| match value {
            Value::Null | Value::Array(_) | Value::Object(_) => String::new(),
            _ if object.is("", "Secret") => mask::HIDDEN.to_owned(),
            _ if !OPEN_GROUPS.contains(&object.group.as_str()) => String::new(),
            Value::String(text) => shorten(text, LONGEST_VALUE),
            other => other.to_string(),
        };
        let describe = |it: &Difference| Field {
            path: shorten(&it.path.to_string(), LONGEST_PATH),
            change: it.change,
            manager: shorten(&it.manager, LONGEST_VALUE),
            time: it.time,
            desired: show(it.path.of(desired)),
            live: show(it.path.of(live)),
        };
        let fields = Vec::from_iter(differences.iter().take(Self::MOST_FIELDS).map(describe));
        Self { more: count(differences.len() - fields.len()), fields, ..Self::default() }
    }

    pub fn deleted() -> Self {
        Self { fields: vec![Field { change: Change::Deleted, ..Field::default() }], ..Self::default() }
    }

    pub fn unchecked(why: Unchecked) -> Self {
        Self { unchecked: Some(why), ..Self::default() }
    }

    pub fn differs(&self) -> bool {
        !self.fields.is_empty()
    }

    pub fn is_deleted(&self) -> bool {
        self.fields.iter().any(|field| field.change == Change::Deleted)
    }

    pub fn truncate(&mut self, fields: usize) {
        self.more = self.more.saturating_add(count(self.fields.len().saturating_sub(fields)));
        self.fields.truncate(fields);
    }
}

/// Such as `spec.replicas changed by kubectl`. It has no values and no times.
impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        let name = |field: &Field| match field.change {
            Change::Deleted => "deletion of the copy".to_owned(),
            change => format!("{} {change}", field.path),
        };
        f.write_str(&Vec::from_iter(self.fields.iter().take(SHOWN).map(name)).join(", "))?;
        match self.more.saturating_add(count(self.fields.len().saturating_sub(SHOWN))) {
            0 => {}
            more => write!(f, " and {more} more")?,
        }
        let managers = BTreeSet::from_iter(self.fields.iter().map(|it| &it.manager).filter(|it| !it.is_empty()));
        if !managers.is_empty() {
            write!(f, " by {}", abridge(&Vec::from_iter(managers), SHOWN))?;
        }
        Ok(())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Deleted => "deleted",
            Self::Changed => "changed",
        })
    }
}

fn count(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
