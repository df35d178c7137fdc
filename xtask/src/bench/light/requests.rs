//! Turns a request to a light member into a call to its store. Subresources are not served.

use std::borrow::Cow;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};
use navarch_runtime::Key;
use navarch_runtime::serving::JSON;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::Member;
use super::discovery::Kind;
use super::object::Object;
use super::refusal::Refusal;
use super::rollout::Rollout;
use super::selector::Selector;
use super::store::{Start, Watch};
use super::verbs::{self, Effect, Verb, Written};
use crate::bench::workload::Spec;

/// What the path of a resource names. The parts that it lacks are empty.
#[derive(Debug, PartialEq)]
struct Target<'a> {
    api_version: &'a str,
    namespace: &'a str,
    plural: &'a str,
    name: &'a str,
}

pub fn answer(member: &Arc<Member>, head: &Parts, body: &[u8]) -> Result<Response, Refusal> {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let discovery = &member.shared.discovery;
    let Some(target) = Target::parse(&path) else { return discovery.describe(&path, &head.headers) };
    let kind = discovery.kind(target.api_version, target.plural).ok_or(Refusal::NotFound)?;
    let key = Key::new(target.namespace, target.name);
    match (&head.method, target.name) {
        (&Method::GET, "") => list_or_watch(member, kind, target.namespace, head.uri.query().unwrap_or_default()),
        (&Method::POST, "") if target.plural.ends_with("accessreviews") => allow(body),
        (&Method::POST, "") => write(member, kind, key, Verb::Create, body),
        (_, "") => Err(Refusal::MethodNotAllowed),
        (&Method::GET, _) => {
            let json = member.store.lock().get(kind, &key).cloned();
            Ok(reply(StatusCode::OK, json.ok_or(Refusal::NotFound)?))
        }
        (&Method::PUT, _) => write(member, kind, key, Verb::Update, body),
        (&Method::PATCH, _) => write(member, kind, key, patch_verb(head), body),
        (&Method::DELETE, _) => {
            let json = member.store.lock().delete(kind, &key)?;
            member.shared.writes.fetch_add(1, Ordering::Relaxed);
            Ok(reply(StatusCode::OK, json))
        }
        _ => Err(Refusal::MethodNotAllowed),
    }
}

impl<'a> Target<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        let (api_version, rest) = match path.strip_prefix("/apis/") {
            Some(rest) => {
                let (end, _) = rest.match_indices('/').nth(1)?;
                (&rest[..end], &rest[end + 1..])
            }
            None => path.strip_prefix("/api/")?.split_once('/')?,
        };
        let (namespace, plural, name) = match Vec::from_iter(rest.split('/'))[..] {
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        Some(Self { api_version, namespace, plural, name })
    }
}

fn list_or_watch(member: &Member, kind: &Arc<Kind>, namespace: &str, query: &str) -> Result<Response, Refusal> {
    let query: HashMap<Cow<str>, Cow<str>> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let parameter = |name: &str| query.get(name).map_or("", |value| &**value);
    let is_set = |name: &str| matches!(parameter(name), "1" | "true");
    let selector = Selector::parse(namespace, parameter("labelSelector"), parameter("fieldSelector"))?;
    let version: u64 = parameter("resourceVersion").parse().unwrap_or(0);
    let mut store = member.store.lock();
    if !is_set("watch") {
        if parameter("resourceVersionMatch") == "Exact" && version != store.version() {
            return Err(Refusal::Expired);
        }
        return Ok(reply(StatusCode::OK, store.list(kind, &selector)));
    }
    let start = match version {
        _ if is_set("sendInitialEvents") => Start::InitialEvents,
        0 => Start::Everything,
        _ => Start::After(version),
    };
    let Watch { first, mut later } = store.watch(kind, selector, start, is_set("allowWatchBookmarks"))?;
    let lines = stream::iter(first).chain(stream::poll_fn(move |context| later.poll_recv(context)));
    Ok(reply(StatusCode::OK, Body::from_stream(lines.map(Ok::<_, Infallible>))))
}

/// A strategic merge patch is taken for a plain one.
fn patch_verb(head: &Parts) -> Verb {
    let content_type = head.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    if content_type.starts_with(b"application/apply-patch") {
        Verb::Apply
    } else if content_type.starts_with(b"application/json-patch") {
        Verb::JsonPatch
    } else {
        Verb::MergePatch
    }
}

fn write(member: &Arc<Member>, kind: &Arc<Kind>, key: Key, verb: Verb, body: &[u8]) -> Result<Response, Refusal> {
    let Written { key, object, json, effect } = verbs::write(&mut member.store.lock(), kind, key, verb, body)?;
    let shared = &member.shared;
    shared.writes.fetch_add(1, Ordering::Relaxed);
    if kind.name == "Deployment"
        && effect != Effect::SameSpec
        && let Ok(spec) = serde_json::from_str::<Spec>(object.spec())
    {
        shared.arrivals.record(&key.name, spec.image(), member.number, Instant::now());
        let rollout = Rollout { kind: kind.clone(), key, generation: object.generation(), replicas: spec.replicas() };
        shared.rollouts.begin(member.clone(), rollout);
    }
    Ok(reply(if effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK }, json))
}

fn allow(review: &[u8]) -> Result<Response, Refusal> {
    let mut review = Object::parse(review)?;
    review.set("status", &json!({"allowed": true}));
    Ok(reply(StatusCode::CREATED, review.encode()))
}

fn reply(code: StatusCode, json: impl Into<Body>) -> Response {
    (code, [(header::CONTENT_TYPE, HeaderValue::from_static(JSON))], json.into()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(path: &str, expected: Option<[&str; 4]>) {
        let target = |[api_version, namespace, plural, name]: [_; 4]| Target { api_version, namespace, plural, name };
        assert_eq!(Target::parse(path), expected.map(target));
    }

    #[test]
    fn a_path_names_a_collection_an_object_or_neither() {
        check("/api/v1/namespaces", Some(["v1", "", "namespaces", ""]));
        check("/api/v1/namespaces/shop", Some(["v1", "", "namespaces", "shop"]));
        check("/api/v1/namespaces/shop/pods", Some(["v1", "shop", "pods", ""]));
        check("/apis/apps/v1/deployments", Some(["apps/v1", "", "deployments", ""]));
        check("/apis/apps/v1/namespaces/shop/deployments/web", Some(["apps/v1", "shop", "deployments", "web"]));
        check("/apis/apps/v1/namespaces/shop/deployments/web/scale", None);
        check("/apis/apps/v1", None);
        check("/api/v1", None);
        check("/readyz", None);
    }
}
