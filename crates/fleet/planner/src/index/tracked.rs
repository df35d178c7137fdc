//! A Work together with what its member has observed.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::Time;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::{Work, WorkStatus};
use navarch_object::{Packed, Packer};

use crate::stored::{StoredWork, WorkState};

static PACKER: Packer = Packer::new();

pub struct TrackedWork {
    pub work: Arc<StoredWork>,
    /// The latest observation, for as long as the Work's status is behind it.
    ahead: Option<Box<Ahead>>,
}

struct Ahead {
    generation: i64,
    state: WorkState,
    outcome: Option<Outcome>,
    objects: Packed,
    lag: Lag,
}

/// How a Work's status has fallen behind its observation.
#[derive(Clone, Copy)]
pub(crate) struct Lag {
    pub since: Timestamp,
    pub latest: Timestamp,
    pub is_urgent: bool,
    pub is_healthy: bool,
}

impl Deref for TrackedWork {
    type Target = StoredWork;

    fn deref(&self) -> &StoredWork {
        &self.work
    }
}

impl TrackedWork {
    /// The Work's new version. It keeps the observation of the `earlier` one, unless its status has caught up.
    pub(super) fn new(work: Arc<StoredWork>, earlier: Option<Self>, now: Timestamp) -> Self {
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.is_answered() && is_other_form(earlier, &work))
        {
            let observation = Observation { generation: work.generation, ..earlier.observation() };
            let mut tracked = Self { work, ahead: None };
            tracked.observe(observation, now);
            return tracked;
        }
        let ahead = earlier.filter(|earlier| earlier.uid == work.uid).and_then(|earlier| earlier.ahead);
        let mut tracked = Self { work, ahead };
        let has_caught_up = match tracked.current() {
            Some(_) => tracked.due_status(Time::default()).is_none(),
            None => tracked.names_generation && tracked.work.checkpoint != WorkState::Unanswered,
        };
        if has_caught_up {
            tracked.ahead = None;
        }
        tracked
    }

    /// Whether its member has answered for the current generation: applied, refused or suspended.
    pub fn is_answered(&self) -> bool {
        self.state() != WorkState::Unanswered
    }

    /// Whether its member holds the current generation.
    pub fn is_applied(&self) -> bool {
        self.state() == WorkState::Applied
    }

    /// The same, by an answer that names that generation, so that the manifests need not be sent again.
    pub fn is_confirmed(&self) -> bool {
        self.is_applied() && (self.current().is_some() || self.names_generation)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.lag().map_or_else(|| self.observation().is_healthy(), |lag| lag.is_healthy)
    }

    /// The latest observation. If it is of an earlier generation it has no outcome, and its objects may be out of date.
    pub fn observation(&self) -> Observation {
        let Some(ahead) = &self.ahead else {
            return Observation::from_status(self.status().into_owned(), self.generation);
        };
        let objects = ahead.objects.parse().expect("they were packed so");
        match self.current() {
            Some(current) => Observation { generation: current.generation, outcome: current.outcome.clone(), objects },
            None => Observation { objects, ..Observation::default() },
        }
    }

    /// The Work without its spec, with the status that it should have. `None` if it has that already.
    pub fn checkpoint(&self, now: Time) -> Option<Work> {
        Some(Work { status: self.due_status(now)?, ..self.without_spec() })
    }

    /// The status that it should have. `None` if it has that already.
    pub(crate) fn due_status(&self, now: Time) -> Option<WorkStatus> {
        self.current()?;
        let stored = self.status();
        Some(self.observation().into_status(&stored, self.suspended, now)).filter(|status| *status != *stored)
    }

    pub(crate) fn lag(&self) -> Option<Lag> {
        Some(self.current()?.lag)
    }

    /// Takes a new observation. Returns `None` if it is no news, and else whether its checkpoint is urgent.
    pub(super) fn observe(&mut self, observation: Observation, now: Timestamp) -> Option<bool> {
        let stored = self.work.status();
        let is_known = match &self.ahead {
            Some(ahead) => ahead.generation == observation.generation && self.observation() == observation,
            None => {
                stored.manifest_statuses == observation.objects
                    && observation.clone().into_status(&stored, self.suspended, Time::default()) == *stored
            }
        };
        if is_known {
            return None;
        }
        let stored = Observation::from_status(stored.into_owned(), self.generation);
        // Without a binding, the Work's status is the only place where drift shows.
        let has_new_drift = || !stored.drifts().eq(observation.drifts());
        let is_urgent = is_urgent(&stored, &observation) || (self.binding.is_none() && has_new_drift());
        let kind = self.object.as_ref().map_or("", |object| &object.kind);
        let objects = PACKER.pack(kind, &serde_json::to_vec(&observation.objects).expect("statuses serialize"));
        let state = WorkState::of(&observation, self.suspended);
        let since = self.lag().map_or(now, |lag| lag.since);
        let lag = Lag { since, latest: now, is_urgent, is_healthy: observation.is_healthy() };
        let ahead = Ahead { generation: observation.generation, state, outcome: observation.outcome, objects, lag };
        // It is kept even if it is stored already, in case an earlier checkpoint is being written at this moment.
        self.ahead = Some(Box::new(ahead));
        Some(is_urgent)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.current().is_some()
    }

    pub(super) fn state(&self) -> WorkState {
        match (&self.ahead, self.current()) {
            (_, Some(current)) => current.state,
            // Karmada's status names no generation, and must not pass for the answer to a later one.
            (Some(_), None) => WorkState::Unanswered,
            (None, None) => self.work.checkpoint,
        }
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.state() == WorkState::Refused
    }

    fn current(&self) -> Option<&Ahead> {
        self.ahead.as_deref().filter(|ahead| ahead.generation == self.generation)
    }
}

/// Whether the same Work has only moved into or out of a SharedWork.
fn is_other_form(old: &StoredWork, new: &StoredWork) -> bool {
    old.is_shared() != new.is_shared()
        && (&old.id, old.terminating) == (&new.id, new.terminating)
        && old.full().spec == new.full().spec
}

/// A restart must not lose a failure, an end or a dropped object, nor start from a verdict that is known to be wrong.
fn is_urgent(stored: &Observation, observed: &Observation) -> bool {
    let contradicts = stored.outcome.is_some()
        && (stored.outcome != observed.outcome || stored.is_healthy() != observed.is_healthy());
    contradicts
        || stored.ending() != observed.ending()
        || observed.has_dropped_objects()
        || matches!(observed.outcome, Some(Outcome::Failed { .. }))
}
