//! What an object's status and Events say about its hub.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::condition::{self, Condition};
use serde_json::value::RawValue;

use crate::Operator;
use crate::karmada::{KARMADAS, Karmada, READY, Status};

const HONOURED: &str = "SettingsHonoured";

/// The cases of the condition Ready.
pub enum State {
    Completed,
    /// What is awaited.
    Progressing(String),
    Failed(String),
    /// Nothing is changed until a user corrects this.
    Invalid(String),
}

impl State {
    fn reason(&self) -> &'static str {
        match self {
            Self::Completed => "Completed",
            Self::Progressing(_) => "Progressing",
            Self::Failed(_) => "Failed",
            Self::Invalid(_) => "ValidationError",
        }
    }

    fn message(&self) -> &str {
        match self {
            Self::Completed => "the hub is ready",
            Self::Progressing(message) | Self::Failed(message) | Self::Invalid(message) => message,
        }
    }
}

impl Operator {
    /// Stores `status` with its conditions, unless the object has it already.
    pub(crate) async fn report(
        &self,
        karmada: &Arc<Karmada>,
        mut status: Status,
        state: &State,
    ) -> anyhow::Result<Arc<Karmada>> {
        let (generation, now) = (karmada.metadata.generation, Timestamp::now().into());
        let ready = Condition::new(READY, matches!(state, State::Completed), state.reason(), state.message());
        for condition in [ready, self.honoured(karmada)] {
            condition::set(&mut status.conditions, condition.observed(generation), now);
        }
        status.observed_generation = generation;
        match state {
            State::Failed(message) | State::Invalid(message) => {
                self.events.warn(karmada.subject(), state.reason(), message);
            }
            State::Completed if !condition::is_true(&karmada.status.conditions, READY) => {
                self.events.note(karmada.subject(), state.reason(), state.message());
            }
            State::Completed | State::Progressing(_) => {}
        }
        if status == karmada.status {
            return Ok(karmada.clone());
        }
        let (path, changed) = (KARMADAS.status_path(&karmada.key()), Karmada { status, ..Karmada::clone(karmada) });
        let stored: Box<RawValue> = self.client.replace(&path, &changed).await.context("cannot write the status")?;
        Ok(self.watches.karmadas.put(&stored)?)
    }

    fn honoured(&self, karmada: &Karmada) -> Condition {
        let inert = crate::describe::without_effect(karmada, &self.options.navarch);
        if inert.is_empty() {
            return Condition::new(HONOURED, true, "AllHonoured", "every setting has its effect");
        }
        let list = Vec::from_iter(inert.iter().map(ToString::to_string)).join("; ");
        let condition = Condition::new(HONOURED, false, "NoEffect", format!("accepted, but with no effect: {list}"));
        if condition::find(&karmada.status.conditions, HONOURED).is_none_or(|old| old.message != condition.message) {
            self.events.warn(karmada.subject(), "NoEffect", &condition.message);
        }
        condition
    }
}
