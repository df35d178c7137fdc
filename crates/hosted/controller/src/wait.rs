//! Why a pass stopped short of its end, when nothing is at fault in navarch.

use std::time::Duration;

/// It travels as an error, so that it ends a step, and becomes a condition instead of a log line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
    /// When to look again, if no watch would tell.
    pub retry: Option<Duration>,
}

impl Wait {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), retry: None }
    }

    pub fn retry(self, after: Duration) -> Self {
        Self { retry: Some(after), ..self }
    }
}
