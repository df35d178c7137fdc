//! Reading requests within limits, and writing answers as an API server would.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::LengthLimitError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub const JSON: &str = "application/json";
pub const MIB: usize = 1 << 20;
const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);

/// A refusal, sent as a Kubernetes `Status`.
#[derive(Debug)]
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

    pub fn no_such_cluster(name: &str) -> Self {
        Self::not_found(format!("clusters.cluster.karmada.io {name:?} not found"))
    }
}

impl From<navarch_runtime::Error> for Failure {
    fn from(error: navarch_runtime::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let reason = match self.code {
            StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge".into(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": reason,
            "message": self.message,
        });
        (self.code, reply(status)).into_response()
    }
}

pub fn reply(body: impl Serialize) -> Response {
    axum::Json(body).into_response()
}

pub async fn read(body: Body, limit: usize) -> Result<Bytes, Failure> {
    let Ok(read) = tokio::time::timeout(BODY_TIME_LIMIT, axum::body::to_bytes(body, limit)).await else {
        return Err(Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body did not arrive within {} s", BODY_TIME_LIMIT.as_secs()),
        ));
    };
    read.map_err(|error| match error.into_inner() {
        error if error.is::<LengthLimitError>() => {
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", limit / MIB))
        }
        error => Failure::bad_request(format!("cannot read the body: {error}")),
    })
}

pub async fn read_json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Failure> {
    serde_json::from_slice(&read(body, limit).await?)
        .map_err(|error| Failure::bad_request(format!("unexpected JSON: {error}")))
}

/// A request for another server, which can be sent more than once.
#[derive(Clone)]
pub struct Outgoing {
    pub method: Method,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Outgoing {
    pub async fn send(self, client: &navarch_runtime::Client) -> Result<Response, Failure> {
        let mut request = Request::new(self.body);
        *request.uri_mut() = Uri::try_from(self.target).map_err(|error| Failure::bad_request(error.to_string()))?;
        *request.method_mut() = self.method;
        *request.headers_mut() = self.headers;
        let mut response = client.send(request).await?.map(Body::new);
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            *response.headers_mut() = end_to_end(response.headers(), |_| true);
        }
        Ok(response)
    }

    /// Narrows the request to plain JSON answers, which can be edited on their way back.
    pub fn accepting_json(mut self) -> Self {
        let accepted = self.headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let json: Vec<_> = accepted.flat_map(|list| list.split(',')).filter(|it| it.trim().starts_with(JSON)).collect();
        let accept = HeaderValue::try_from(json.join(",")).ok().filter(|value| !value.is_empty());
        self.headers.insert(header::ACCEPT, accept.unwrap_or(HeaderValue::from_static(JSON)));
        self.headers.remove(header::ACCEPT_ENCODING);
        self
    }
}

/// The headers that are `wanted`, without those that describe one connection or the framing of one body.
pub fn end_to_end(headers: &HeaderMap, wanted: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    const OF_ONE_HOP: [&str; 10] = [
        "connection",
        "content-length",
        "expect",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let of_one_hop: Vec<_> = listed.flat_map(|list| list.split(',')).map(str::trim).chain(OF_ONE_HOP).collect();
    let passes =
        |name: &HeaderName| wanted(name) && !of_one_hop.iter().any(|it| it.eq_ignore_ascii_case(name.as_str()));
    headers.iter().filter(|(name, _)| passes(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_over_the_limit_is_refused() {
        assert_eq!(read(vec![0; MIB].into(), MIB).await.unwrap().len(), MIB);
        assert_eq!(read(vec![0; MIB + 1].into(), MIB).await.unwrap_err().code, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
