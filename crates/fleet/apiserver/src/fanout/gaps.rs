//! The members that an answer lacks. Each is named in a warning, unless the request cannot do without it.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use navarch_runtime::serving::Failure;
use serde_json::json;

use super::Part;

/// Clients limit the size of a response's head.
const MAX_WARNINGS: usize = 20;
const WARNING_BYTES: usize = 600;

#[derive(Default)]
pub struct Gaps {
    failures: Vec<Failure>,
    /// The first of a part that is required, and is silent.
    fatal: Option<Failure>,
}

impl Gaps {
    pub fn add(&mut self, part: &Part, failure: Failure) {
        if part.is_required && !is_answer(&failure) {
            self.fatal.get_or_insert_with(|| failure.clone());
        }
        self.failures.push(failure);
    }

    /// Records the failures, and returns the rest.
    pub fn sift<T>(&mut self, outcomes: Vec<(Part, Result<T, Failure>)>) -> Vec<(Part, T)> {
        let mut answers = Vec::new();
        for (part, outcome) in outcomes {
            match outcome {
                Ok(answer) => answers.push((part, answer)),
                Err(failure) => self.add(&part, failure),
            }
        }
        answers
    }

    /// Fails unless what there is can stand for the answer. With nothing, it would say that nothing exists.
    pub fn check(&self, has_answers: bool) -> Result<(), Failure> {
        if let Some(Failure { message, .. }) = &self.fatal {
            return Err(Failure::unavailable(format!(
                "the answer must not lack a cluster, as its registry or its resourceVersion says; {message}"
            )));
        }
        match self.silent().or(self.failures.first()) {
            Some(failure) if !has_answers => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// The failure of a member that may have more than was found.
    pub fn silent(&self) -> Option<&Failure> {
        self.failures.iter().find(|failure| !is_answer(failure))
    }

    pub fn warn(&self, answer: impl IntoResponse) -> Response {
        let mut response = answer.into_response();
        let named = self.failures.iter().take(MAX_WARNINGS).map(|failure| format!("left out {}", failure.message));
        let unnamed = self.failures.len().saturating_sub(MAX_WARNINGS);
        for text in named.chain((unnamed > 0).then(|| format!("left out {unnamed} more"))) {
            let text = text[..text.floor_char_boundary(WARNING_BYTES)].replace(char::is_control, " ");
            let value = HeaderValue::try_from(format!("299 - {}", json!(text)));
            value.into_iter().for_each(|value| _ = response.headers_mut().append(header::WARNING, value));
        }
        response
    }
}

/// Whether the member has said that it has nothing for this caller.
pub(super) fn is_answer(failure: &Failure) -> bool {
    matches!(failure.code, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)
}
