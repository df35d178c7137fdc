//! What a member has seen of one Work's objects.
//!
//! The hub acts on observations in memory. A Work's status is their checkpoint: it is how an agent's observations reach
//! the hub, and what the hub starts from after a restart.

use crate::Time;
use crate::condition::{self, Condition};
use crate::drift::Drift;
use crate::ending::Ending;
use crate::keys::condition::{APPLIED, DISPATCHING, RELEASED};
use crate::keys::reason;
use crate::work::{ManifestStatus, ResourceHealth, WorkStatus};

/// The ordinal of an object that its Work has dropped, and that is not removed yet.
pub const DROPPED: i64 = -1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// The generation of the Work that the member has answered for. Zero if that is not known.
    pub generation: i64,
    /// `None` if that generation has not been tried, as while dispatching is suspended.
    pub outcome: Option<Outcome>,
    pub objects: Vec<ManifestStatus>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Applied {
        recreated: bool,
    },
    Failed {
        recreating: bool,
        message: String,
    },
    /// The Work is being deleted, and its objects are gone or released, but a write of one may still be on its way.
    Vacated,
    /// The Work is being deleted, and the member is done with its objects.
    Removed,
}

impl Outcome {
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied { .. })
    }
}

impl Observation {
    /// Reads the checkpoint of a Work that is at `generation`. Karmada's agent names no generation in its conditions,
    /// and is taken at its word.
    pub fn from_status(status: WorkStatus, generation: i64) -> Self {
        let outcome = Self::outcome_in(&status, generation);
        Self { objects: status.manifest_statuses, ..outcome }
    }

    /// The same without its objects.
    pub fn outcome_in(status: &WorkStatus, generation: i64) -> Self {
        let current = |type_| {
            let found = condition::find(&status.conditions, type_)?;
            found.observed_generation.is_none_or(|observed| observed == generation).then_some(found)
        };
        let outcome = match current(APPLIED) {
            _ if current(RELEASED).is_some_and(Condition::is_true) => Some(Outcome::Removed),
            _ if current(RELEASED).is_some() => Some(Outcome::Vacated),
            Some(applied) if applied.is_true() => {
                Some(Outcome::Applied { recreated: applied.reason == reason::RECREATE_SUCCESSFUL })
            }
            Some(failed) => Some(Outcome::Failed {
                recreating: failed.reason == reason::RECREATE_FAILED,
                message: failed.message.clone(),
            }),
            None => None,
        };
        let is_current = outcome.is_some() || current(DISPATCHING).is_some();
        Self { generation: if is_current { generation } else { 0 }, outcome, objects: Vec::new() }
    }

    /// The checkpoint that replaces `earlier`. Other people's conditions stay.
    pub fn into_status(self, earlier: &WorkStatus, is_suspended: bool, now: Time) -> WorkStatus {
        let mut conditions = earlier.conditions.clone();
        let mut set =
            |condition: Condition| condition::set(&mut conditions, condition.observed(Some(self.generation)), now);
        if let Some(outcome) = &self.outcome {
            set(outcome_condition(outcome));
        }
        set(dispatching_condition(is_suspended));
        WorkStatus { conditions, manifest_statuses: self.objects, usage: earlier.usage.clone() }
    }

    /// The state of the Work's first manifest.
    pub fn first(&self) -> Option<&ManifestStatus> {
        self.objects.iter().find(|object| object.identifier.ordinal == 0)
    }

    pub fn is_healthy(&self) -> bool {
        self.objects.iter().all(|object| object.health == Some(ResourceHealth::Healthy))
    }

    /// How the object of its first manifest has ended, if it is of a kind that does.
    pub fn ending(&self) -> Option<Ending> {
        self.first()?.ending()
    }

    pub fn drifts(&self) -> impl Iterator<Item = &Drift> {
        self.objects.iter().filter_map(|object| object.drift.as_deref())
    }

    pub fn has_dropped_objects(&self) -> bool {
        self.objects.iter().any(|object| object.identifier.ordinal == DROPPED)
    }
}

fn outcome_condition(outcome: &Outcome) -> Condition {
    match outcome {
        Outcome::Applied { recreated: false } => {
            Condition::new(APPLIED, true, reason::APPLIED_SUCCESSFUL, "the cluster holds the manifests")
        }
        Outcome::Applied { recreated: true } => {
            Condition::new(APPLIED, true, reason::RECREATE_SUCCESSFUL, "a deleted copy was created again")
        }
        Outcome::Failed { recreating: false, message } => {
            Condition::new(APPLIED, false, reason::APPLIED_FAILED, message)
        }
        Outcome::Failed { recreating: true, message } => {
            Condition::new(APPLIED, false, reason::RECREATE_FAILED, message)
        }
        Outcome::Vacated => {
            Condition::new(RELEASED, false, "AwaitingLateWrite", "a write that timed out may yet reach the cluster")
        }
        Outcome::Removed => Condition::new(RELEASED, true, "Released", "the agent is done with the Work's objects"),
    }
}

fn dispatching_condition(is_suspended: bool) -> Condition {
    if is_suspended {
        Condition::new(DISPATCHING, false, reason::SUSPEND_DISPATCHING, "changes are held back from the cluster")
    } else {
        Condition::new(DISPATCHING, true, reason::DISPATCHING, "changes are sent to the cluster")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_observation_comes_back_from_its_checkpoint_until_the_work_changes() {
        let failed = |recreating| Outcome::Failed { recreating, message: "no".into() };
        let applied = |recreated| Outcome::Applied { recreated };
        let outcomes = [applied(false), applied(true), failed(false), failed(true), Outcome::Vacated, Outcome::Removed];
        for outcome in outcomes.map(Some).into_iter().chain([None]) {
            let observed = Observation { generation: 3, outcome, objects: vec![ManifestStatus::default()] };
            let status = observed.clone().into_status(&WorkStatus::default(), false, Time::default());
            assert_eq!(Observation::from_status(status.clone(), 3), observed);
            assert_eq!(Observation::from_status(status, 4), Observation { generation: 0, outcome: None, ..observed });
        }
    }
}
