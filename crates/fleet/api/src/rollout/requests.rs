//! What people have asked of a rollout, and who asked it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LocalReference, Phase, RolloutStatus};
use crate::{Time, is_default};

/// A log that is this long loses its oldest entries.
pub const LOG_LIMIT: usize = 100;

/// An object or a release, and what has been asked of its rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    /// The object that is rolled out, or a release, whose kind is Release in navarch.io.
    pub resource: LocalReference,
    /// Give no further cluster a change, of this revision or a later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Roll this revision back, if it is the latest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aborted_revision: Option<u32>,
    /// Raise this to try a revision again that has failed or was rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The gates that have been opened. Changing this takes the RBAC verb approve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: Vec<Approval>,
    /// Who has changed the other fields, oldest first. Admission writes it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = LOG_LIMIT))]
    pub log: Vec<LogEntry>,
}

/// Lets one revision into one stage, or past every soak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// The revision's number.
    pub revision: u32,
    /// The stage's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    /// The revision soaks in no stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_soaks: bool,
}

/// One request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    /// The revision that it was about.
    pub revision: u32,
    /// What was asked for.
    pub action: LoggedAction,
    /// The stage, for an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    /// The user, as the API server authenticated them.
    pub user: String,
    /// Absent if navarch was down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Time>,
}

/// What was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LoggedAction {
    Approved,
    SkippedSoaks,
    Paused,
    Resumed,
    Aborted,
    Undone,
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action {
            LoggedAction::Approved => write!(f, "approved for stage {}", self.stage),
            LoggedAction::SkippedSoaks => f.write_str("let past its soaks"),
            LoggedAction::Paused => f.write_str("paused"),
            LoggedAction::Resumed => f.write_str("resumed"),
            LoggedAction::Aborted => f.write_str("aborted"),
            LoggedAction::Undone => f.write_str("undone"),
        }?;
        match self.time {
            Some(time) => write!(f, " by {} at {time}", self.user),
            None => write!(f, " by {} while navarch was down", self.user),
        }
    }
}

impl Requests {
    pub fn approves(&self, revision: u32, stage: &str) -> bool {
        self.approvals.iter().any(|it| it.revision == revision && it.stage == stage)
    }

    pub fn skips_soaks(&self, revision: u32) -> bool {
        self.approvals.iter().any(|it| it.revision == revision && it.skip_soaks)
    }

    /// Replaces the log with that of `old`, and an entry for each thing that these requests change.
    pub fn sign(&mut self, old: &Self, status: &RolloutStatus, user: &str, time: Option<Time>) {
        let mut actions = Vec::new();
        for Approval { revision, stage, skip_soaks } in self.approvals.iter().filter(|it| !old.approvals.contains(it)) {
            actions.extend((!stage.is_empty()).then_some((*revision, LoggedAction::Approved, stage.as_str())));
            actions.extend(skip_soaks.then_some((*revision, LoggedAction::SkippedSoaks, "")));
        }
        if self.paused && !old.paused {
            actions.push((status.revision, LoggedAction::Paused, ""));
        } else if self.paused != old.paused || self.retries != old.retries {
            actions.push((status.revision, LoggedAction::Resumed, ""));
        }
        if let Some(revision) = self.aborted_revision.filter(|_| self.aborted_revision != old.aborted_revision) {
            let action = if status.phase == Phase::Complete { LoggedAction::Undone } else { LoggedAction::Aborted };
            actions.push((revision, action, ""));
        }
        let entry = |(revision, action, stage): (_, _, &str)| LogEntry {
            revision,
            action,
            stage: stage.into(),
            user: user.into(),
            time,
        };
        let mut log = Vec::from_iter(old.log.iter().cloned().chain(actions.into_iter().map(entry)));
        log.drain(..log.len().saturating_sub(LOG_LIMIT));
        self.log = log;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn check(old: Value, new: Value, phase: Phase, expected: &str) {
        let parse = |mut spec: Value| -> Requests {
            spec["resource"] = json!(LocalReference::default());
            serde_json::from_value(spec).unwrap()
        };
        let mut new = parse(new);
        new.sign(&parse(old), &RolloutStatus { revision: 4, phase, ..RolloutStatus::default() }, "ann", None);
        let shown = new.log.iter().map(|it| format!("{} {:?} {}{}", it.user, it.action, it.revision, it.stage));
        assert_eq!(Vec::from_iter(shown).join(", "), expected);
    }

    #[test]
    fn the_log_says_what_changed_and_not_what_the_client_wrote() {
        let bob = json!([{"revision": 3, "action": "Paused", "user": "bob"}]);
        check(json!({}), json!({"paused": true, "log": bob}), Phase::Progressing, "ann Paused 4");
        check(json!({"paused": true, "log": bob}), json!({}), Phase::Paused, "bob Paused 3, ann Resumed 4");
        let approvals = json!({"approvals": [{"revision": 4, "stage": "eu", "skipSoaks": true}]});
        check(json!({}), approvals.clone(), Phase::Progressing, "ann Approved 4eu, ann SkippedSoaks 4");
        check(approvals.clone(), approvals, Phase::Progressing, "");
        check(json!({}), json!({"abortedRevision": 4}), Phase::Complete, "ann Undone 4");
    }
}
