//! A reason in the form of a Kubernetes condition: one word for programs, and a phrase for people.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub reason: String,
    pub message: String,
}

impl Note {
    pub(crate) fn new(reason: &str, message: impl Display) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }

    pub(crate) fn suspended() -> Self {
        Self::new("Suspended", "its policy suspends delivery to this cluster")
    }

    /// From one of the planner's reasons, which all serialize their variant under `reason`.
    pub(crate) fn of(why: &(impl Serialize + Display)) -> Self {
        Self::new(serde_json::to_value(why).unwrap_or_default()["reason"].as_str().unwrap_or_default(), why)
    }
}

impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
