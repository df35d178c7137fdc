//! Requests that are passed on to another server.

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, header};
use navarch_runtime::serving::{self, Failure, JSON, MIB};

const BODY_LIMIT: usize = 16 * MIB;

/// In an API server's own words, for which some clients look.
pub fn no_such(resource: &str, name: &str) -> Failure {
    Failure::not_found(format!("{resource} {name:?} not found"))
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
    /// A request that we have received, for `path` on another server.
    pub async fn of(head: &Parts, body: Body, path: &str, headers: HeaderMap) -> Result<Self, Failure> {
        let target = head.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
        Ok(Self { method: head.method.clone(), target, headers, body: serving::read(body, BODY_LIMIT).await?.into() })
    }

    pub async fn send(self, client: &navarch_runtime::Client) -> Result<Response, Failure> {
        Ok(passed_back(client.send(self.into_request()?).await?.map(Body::new)))
    }

    pub fn into_request(self) -> Result<Request<Vec<u8>>, Failure> {
        let mut request = Request::new(self.body);
        *request.uri_mut() = Uri::try_from(self.target).map_err(|error| Failure::bad_request(error.to_string()))?;
        *request.method_mut() = self.method;
        *request.headers_mut() = self.headers;
        Ok(request)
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

/// Another server's answer, as it goes on to our own client.
pub fn passed_back(mut response: Response) -> Response {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        *response.headers_mut() = end_to_end(response.headers(), |_| true);
    }
    response
}

/// The headers that are `wanted`, without those that describe one connection or the framing of one body.
pub fn end_to_end(headers: &HeaderMap, wanted: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    const HOP_BY_HOP: [&str; 10] = [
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
    let of_one_hop: Vec<_> = listed.flat_map(|list| list.split(',')).map(str::trim).chain(HOP_BY_HOP).collect();
    let passes =
        |name: &HeaderName| wanted(name) && !of_one_hop.iter().any(|it| it.eq_ignore_ascii_case(name.as_str()));
    headers.iter().filter(|(name, _)| passes(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}
