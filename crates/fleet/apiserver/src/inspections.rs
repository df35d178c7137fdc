//! `namespaces/NAME/inspections/QUESTION`: the hub's answers for a user whose rights end at that namespace.
//!
//! These alone are worked out with navarch's own rights. [`Team`] says what may leave the hub.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::BufMut;
use http::{HeaderMap, Method, StatusCode, header};
use navarch_inspect::{Answer, Error, Team};
use navarch_planner::Skips;
use navarch_runtime::Client;
use navarch_runtime::serving::{self, Failure, JSON, MIB};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::caller::Caller;

const QUESTION_LIMIT: usize = 16 * MIB;
const ANSWER_LIMIT: usize = 64 * MIB;
/// Planning shares this process with the controllers.
const WORKERS: usize = 2;
const QUEUE_TIME: Duration = Duration::from_secs(20);
const WORK_TIME: Duration = Duration::from_secs(35);

pub struct Inspections {
    hub: Client,
    skips: Skips,
    workers: Arc<Semaphore>,
}

impl Inspections {
    pub fn new(hub: Client, skips: Skips) -> Self {
        Self { hub, skips, workers: Arc::new(Semaphore::new(WORKERS)) }
    }

    pub async fn answer(
        &self,
        caller: &Caller,
        namespace: &str,
        question: &str,
        request: Request,
    ) -> Result<Response, Failure> {
        if request.method() != Method::POST {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "a question must be posted"));
        }
        let team =
            Team { namespace: namespace.into(), user: caller.user(), impersonation: caller.on_hub(&HeaderMap::new()) };
        if !team.is_admitted(&self.hub).await? {
            return Ok(serving::reply(Answer::<()>::NotInTeam));
        }
        let Ok(Ok(worker)) = timeout(QUEUE_TIME, self.workers.clone().acquire_owned()).await else {
            return Err(Failure::unavailable("the hub is busy with other teams' questions; try again"));
        };
        let body = serving::read(request.into_body(), QUESTION_LIMIT).await?;
        let (hub, skips, question) = (self.hub.clone(), self.skips.clone(), question.to_owned());
        let work = async move || match question.as_str() {
            "fleet" => encode(team.fleet(&hub).await),
            "explain" => encode(team.explain(&hub, &skips, decode(&body)?).await),
            "plan" => encode(team.plan(&hub, &skips, decode(&body)?).await),
            _ => Err(Failure::not_found("the hub answers only fleet, explain and plan")),
        };
        // Planning does not yield, and must hold up no watch and no webhook.
        let answer = tokio::task::spawn_blocking(move || {
            let _worker = worker;
            let answer = Handle::current().block_on(async { timeout(WORK_TIME, work()).await });
            answer.map_err(|_| Failure::new(StatusCode::GATEWAY_TIMEOUT, "the hub took too long to read"))?
        });
        answer
            .await
            .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the answer could not be worked out"))?
    }
}

/// The cause could quote a Secret, and the API server may log it.
fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let refusal = "the hub does not understand the question; use the same version of navarch as it runs";
    serde_json::from_slice(body).map_err(|_| Failure::bad_request(refusal))
}

fn encode<T: Serialize>(result: Result<T, Error>) -> Result<Response, Failure> {
    // Clusters share a manifest in memory, but each has it whole in JSON.
    let mut body = Vec::new().limit(ANSWER_LIMIT).writer();
    if serde_json::to_writer(&mut body, &Answer::from(result)).is_err() {
        let message = format!("the answer would be more than {} MiB; plan fewer files at a time", ANSWER_LIMIT / MIB);
        return Ok(serving::reply(Answer::<T>::BadInput(message)));
    }
    Ok(([(header::CONTENT_TYPE, JSON)], body.into_inner().into_inner()).into_response())
}
