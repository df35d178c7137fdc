//! The request that becomes a tunnel, or one stream of it.
//!
//! Its subresource is `attach`, because kube-apiserver puts no time limit on one of that name, and no right to `*/proxy`
//! covers it.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::upgrade::Upgraded;
use navarch_api::kinds::PUBLIC_CLUSTER;
use navarch_membership::pull::Identity;
use navarch_runtime::Client;
use navarch_runtime::serving::{self, Failure, MIB};
use serde_json::Value;

/// What an agent upgrades to.
pub const TUNNEL: &str = "navarch-tunnel/1";
/// What a replica of `serve` upgrades to, for one stream of a tunnel that another holds.
pub const STREAM: &str = "navarch-stream/1";
/// Says whose tunnel is meant, since a cluster's name can be taken again.
pub const REGISTRATION: &str = "navarch-registration";
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub async fn dial(hub: &Client, agent: &Identity, protocol: &'static str) -> Result<Upgraded, Failure> {
    let request = Request::post(format!("/apis/{}/clusters/{}/attach", PUBLIC_CLUSTER.api_version(), agent.cluster))
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, protocol)
        .header(REGISTRATION, &agent.registration)
        .body(Vec::new());
    let request = request.map_err(|error| Failure::bad_request(error.to_string()))?;
    let response = hub.with_timeout(TIME_LIMIT).send(request).await?;
    let code = response.status();
    if code == StatusCode::SWITCHING_PROTOCOLS {
        return hyper::upgrade::on(response).await.map_err(|error| Failure::unavailable(error.to_string()));
    }
    let status: Value = serving::read_json(Body::new(response.into_body()), MIB).await.unwrap_or_default();
    Err(Failure::new(code, status["message"].as_str().map_or_else(|| format!("the hub answers {code}"), str::to_owned)))
}

pub fn accepted(protocol: &'static str) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    response.headers_mut().insert(header::UPGRADE, HeaderValue::from_static(protocol));
    response
}
