//! Accepting connections and reading requests within limits, and writing answers as an API server would.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::LengthLimitError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub const JSON: &str = "application/json";
pub const MIB: usize = 1 << 20;
const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves each connection as a task of `open`. While there are `limit` of them, a new one is closed at once.
pub async fn accept<F>(
    listener: &TcpListener,
    open: &mut JoinSet<()>,
    limit: usize,
    serve: impl Fn(TcpStream) -> F,
) -> Infallible
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    loop {
        tokio::select! {
            biased;
            Some(_) = open.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((_, peer)) if open.len() >= limit => tracing::debug!(%peer, limit, "too many connections"),
                Ok((stream, peer)) => {
                    let served = serve(stream);
                    open.spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, "a connection failed: {error:#}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// A refusal, sent as a Kubernetes `Status`.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn status(&self) -> Value {
        let reason = match self.code {
            StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge".into(),
            StatusCode::GONE => "Expired".into(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": reason,
            "message": self.message,
        })
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.code, reply(self.status())).into_response()
    }
}

pub fn reply(body: impl Serialize) -> Response {
    axum::Json(body).into_response()
}

pub async fn read(body: Body, limit: usize) -> Result<Bytes, Failure> {
    let too_large =
        || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", limit / MIB));
    // A length that is announced need not be waited for.
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let Ok(read) = tokio::time::timeout(BODY_TIME_LIMIT, axum::body::to_bytes(body, limit)).await else {
        return Err(Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body did not arrive within {} s", BODY_TIME_LIMIT.as_secs()),
        ));
    };
    read.map_err(|error| match error.into_inner() {
        error if error.is::<LengthLimitError>() => too_large(),
        error => Failure::bad_request(format!("cannot read the body: {error}")),
    })
}

pub async fn read_json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Failure> {
    serde_json::from_slice(&read(body, limit).await?)
        .map_err(|error| Failure::bad_request(format!("unexpected JSON: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_over_the_limit_is_refused() {
        assert_eq!(read(vec![0; MIB].into(), MIB).await.unwrap().len(), MIB);
        assert_eq!(read(vec![0; MIB + 1].into(), MIB).await.unwrap_err().code, StatusCode::PAYLOAD_TOO_LARGE);
        let endless = Body::from_stream(futures::stream::repeat(Ok::<_, Infallible>(vec![0; 1 << 16])));
        assert_eq!(read(endless, MIB).await.unwrap_err().code, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
