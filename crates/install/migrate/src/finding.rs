//! One thing to know about a hub before it changes hands.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// Such as `FederatedHPA shop/web`.
    pub subject: String,
    /// The cause, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    /// There is no takeover until it is put right.
    Blocker,
    /// It is in use, and would stop working.
    NotHonoured,
    /// One of Karmada's controllers, which must be stopped first.
    Running,
    Note,
}

impl Severity {
    pub(crate) fn of(self, subject: impl Display, message: impl Display) -> Finding {
        Finding { severity: self, subject: subject.to_string(), message: message.to_string() }
    }
}
