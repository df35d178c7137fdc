//! The members that an answer lacks. Each is named in a warning, unless the request cannot do without it.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use navarch_runtime::serving::Failure;
use serde_json::json;

use super::Part;

/// Clients limit the size of a response's head.
const MAX_WARNINGS: usize = 20;
const REFUSALS_NAMED: usize = 3;
const WARNING_BYTES: usize = 600;

#[derive(Default)]
pub struct Gaps {
    failures: Vec<Failure>,
    /// The first of a part that is required, and is silent.
    fatal: Option<Failure>,
    silent: Option<Failure>,
    /// Further warnings.
    pub notes: Vec<String>,
}

impl Gaps {
    pub fn add(&mut self, part: &Part, failure: Failure) {
        if part.is_required && !is_answer(&failure) {
            self.fatal.get_or_insert_with(|| failure.clone());
        }
        // No caller has ever seen the objects of a cluster to which there is no way, so none can mean them.
        if part.cluster.has_proxy() && !is_answer(&failure) {
            self.silent.get_or_insert_with(|| failure.clone());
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
        let Some(first) = self.failures.first().filter(|_| !has_answers) else { return Ok(()) };
        if let Some(failure) = self.failures.iter().find(|failure| !is_answer(failure)) {
            return Err(failure.clone());
        }
        // Each may refuse for a reason of its own.
        let refusals = Vec::from_iter(self.failures.iter().take(REFUSALS_NAMED).map(|it| it.message.as_str()));
        Err(Failure::new(first.code, refusals.join("; ")))
    }

    /// The failure of a member that may have more than was found.
    pub fn silent(&self) -> Option<&Failure> {
        self.silent.as_ref()
    }

    pub fn warn(&self, answer: impl IntoResponse) -> Response {
        let mut response = answer.into_response();
        let named = self.failures.iter().take(MAX_WARNINGS).map(|failure| format!("left out {}", failure.message));
        let unnamed = self.failures.len().saturating_sub(MAX_WARNINGS);
        let rest = (unnamed > 0).then(|| format!("left out {unnamed} more"));
        for text in named.chain(rest).chain(self.notes.iter().cloned()) {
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
