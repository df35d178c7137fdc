//! The ways in which a call to an API server fails, split where callers branch.

use std::time::Duration;

use serde::Deserialize;

/// A failed call. The text never holds a request body or a credential.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The server answered, and said no.
    #[error("{message}")]
    Refused { code: u16, reason: String, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server did not answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("this process does not hold the Lease, so it writes nothing")]
    NotLeading,
    /// The request could not be built, or the answer could not be read.
    #[error("{0}")]
    Malformed(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The caller's rights do not cover the request. Admission refuses with the same code, in other words.
    pub fn lacks_right(&self) -> bool {
        matches!(self, Self::Refused { code: 403, message, .. } if message.contains(r#"orbidden: User ""#))
    }

    /// The object changed since it was read, or already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The same request may well succeed a moment later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { code, .. } => matches!(code, 409 | 429 | 502..=504),
            Self::Unreachable(_) | Self::TimedOut(_) => true,
            Self::NotLeading | Self::Malformed(_) => false,
        }
    }

    /// A write that failed like this may have landed, or may still.
    pub fn is_inconclusive(&self) -> bool {
        // The API server answers these with 500 too, before it has come to storing anything.
        const REFUSALS: [&str; 2] = ["failed to create typed patch object", "failed calling webhook"];
        match self {
            Self::Refused { code: 500.., message, .. } => !REFUSALS.iter().any(|words| message.contains(words)),
            Self::Unreachable(_) | Self::TimedOut(_) => true,
            Self::Refused { .. } | Self::NotLeading | Self::Malformed(_) => false,
        }
    }

    /// The object is more than the API server takes, or its client of etcd, or etcd. The last two have only their words.
    pub fn is_too_large(&self) -> bool {
        let Self::Refused { code, message, .. } = self else { return false };
        *code == 413
            || ["etcdserver: request is too large", "message larger than max"].iter().any(|it| message.contains(it))
    }

    /// The request named a revision that etcd has not reached. Older API servers pass on etcd's own words.
    pub(crate) fn is_future_revision(&self) -> bool {
        let Self::Refused { message, .. } = self else { return false };
        ["Too large resource version", "is a future revision"].iter().any(|it| message.contains(it))
    }

    /// Reads the `Status` that an API server sends with a failure. Proxies in between send plain text.
    pub(crate) fn refused(code: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: Option<u16>,
            #[serde(default)]
            reason: String,
            message: String,
        }
        match serde_json::from_slice::<Status>(body) {
            Ok(status) => {
                Self::Refused { code: status.code.unwrap_or(code), reason: status.reason, message: status.message }
            }
            Err(_) => {
                let text: String = String::from_utf8_lossy(body).trim().chars().take(1000).collect();
                Self::Refused { code, reason: String::new(), message: format!("HTTP {code}: {text}") }
            }
        }
    }

    /// Keeps the innermost cause, which is the one that says what happened.
    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Unreachable(cause.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(format!("unexpected JSON: {error}"))
    }
}
