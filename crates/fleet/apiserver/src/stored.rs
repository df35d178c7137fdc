//! Clusters and ResourceRegistries, as a relabelling of the version that the hub's own CRD serves.
//!
//! Each request is forwarded as its caller, so the hub's authorisation, admission and audit all apply.

mod request;
mod response;

use axum::extract::Request;
use axum::response::Response;
use http::{Method, StatusCode};
use navarch_api::kinds::Kind;
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Key};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::message::{Outgoing, no_such};
use navarch_runtime::serving::{self, Failure, MIB};

/// The hub's own limit.
const BODY_LIMIT: usize = 3 * MIB;
const UPDATE_ATTEMPTS: usize = 5;

/// `path` is relative to the group version.
pub async fn forward(
    hub: &Client,
    caller: &Caller,
    public: Kind,
    path: &str,
    request: Request,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let body = serving::read(body, BODY_LIMIT).await?;
    // Unless pretty, each answer and each watch event is one line. The first value of a parameter counts.
    let target =
        format!("/apis/{}{path}?pretty=false&{}", public.direct().api_version(), head.uri.query().unwrap_or_default());
    let mut outgoing =
        Outgoing { method: head.method, target, headers: caller.on_hub(&head.headers), body: Vec::new() }
            .accepting_json();
    let document = request::translate(public, &mut outgoing.headers, &body)?;
    let unconditional = |object: &Value| object["metadata"]["resourceVersion"].as_str().is_none_or(str::is_empty);
    let response = match document {
        Some(object) if outgoing.method == Method::PUT && unconditional(&object) => {
            overwrite(hub, public, outgoing, object).await?
        }
        document => {
            outgoing.body = document.map_or_else(|| body.into(), |it| it.to_string().into_bytes());
            outgoing.send(hub).await?
        }
    };
    Ok(response.map(|body| response::translate(public, body)))
}

/// An update that names no version replaces whichever is current. A CRD alone would refuse it.
async fn overwrite(hub: &Client, public: Kind, outgoing: Outgoing, mut object: Value) -> Result<Response, Failure> {
    let key = Key::cluster(Key::of(&object).name);
    let mut attempts = 0;
    loop {
        let current: Value =
            hub.get(&resource(&public.direct()), &key).await?.ok_or_else(|| no_such(&public.crd_name(), &key.name))?;
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}}),
        );
        let response = Outgoing { body: object.to_string().into_bytes(), ..outgoing.clone() }.send(hub).await?;
        attempts += 1;
        if response.status() != StatusCode::CONFLICT || attempts == UPDATE_ATTEMPTS {
            return Ok(response);
        }
    }
}
