//! `clusters/*/proxy`: all members as one API. A member that fails is left out, with a warning.

use std::time::Duration;

use axum::response::Response;
use futures::{StreamExt, stream};
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::{Value, json};

use crate::message::Outgoing;
use crate::proxy::members::{Member, Members, Registration};
use navarch_runtime::serving::{self, Failure, JSON, MIB};

const MEMBER_TIME_LIMIT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: usize = 64 * MIB;
const PARALLEL: usize = 32;

/// What a path is about.
#[derive(Debug, PartialEq)]
pub(super) enum Subject {
    /// Discovery, the version and the like.
    Server,
    Collection,
    /// Holds the path of the object itself, without any subresource.
    Object(String),
}

impl Subject {
    pub fn of(path: &str) -> Self {
        let parts: Vec<_> = path.trim_matches('/').split('/').collect();
        let resource = match parts[..] {
            ["api", _, _, ..] => 2,
            ["apis", _, _, _, ..] => 3,
            _ => return Self::Server,
        };
        let resource = match parts[resource..] {
            ["namespaces", _, inner, ..] if !matches!(inner, "status" | "finalize") => resource + 2,
            _ => resource,
        };
        parts.get(..resource + 2).map_or(Self::Collection, |object| Self::Object(format!("/{}", object.join("/"))))
    }
}

/// One list with the items, or table rows, of every member.
pub(super) async fn list(members: &Members, outgoing: Outgoing) -> Result<Response, Failure> {
    let (path, query) = outgoing.target.split_once('?').unwrap_or((&outgoing.target, ""));
    let parameters = query.split('&').map(|pair| (pair, pair.split_once('=').unwrap_or((pair, ""))));
    let watches = parameters.clone().any(|(_, (name, value))| name == "watch" && !matches!(value, "false" | "0"));
    if outgoing.method != Method::GET || watches {
        let message = "a collection can only be listed in all clusters at once; name one cluster for anything else";
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
    }
    // A page or a version means something in one cluster only.
    let shared = parameters
        .filter(|(_, (name, _))| !matches!(*name, "limit" | "continue" | "resourceVersion" | "resourceVersionMatch"));
    let target = format!("{path}?{}", shared.map(|(pair, _)| pair).collect::<Vec<_>>().join("&"));
    let (answers, failures) = ask_all(members, Outgoing { target, ..outgoing }.accepting_json()).await?;

    let Some(mut list) = answers.into_iter().map(|(_, list)| list).reduce(concatenate) else {
        return Err(failures.into_iter().next().unwrap_or_else(|| Failure::not_found("the hub has no clusters")));
    };
    json_patch::merge(&mut list, &json!({"metadata": {"resourceVersion": null}}));
    let mut response = serving::reply(list);
    response.headers_mut().extend(failures.iter().filter_map(warning).map(|value| (header::WARNING, value)));
    Ok(response)
}

fn concatenate(mut all: Value, mut more: Value) -> Value {
    for field in ["items", "rows"] {
        if let (Some(all), Some(Value::Array(more))) = (all.as_object_mut(), more.get_mut(field)) {
            match all.get_mut(field) {
                Some(Value::Array(all)) => all.append(more),
                _ => drop(all.insert(field.into(), std::mem::take(more).into())),
            }
        }
    }
    all
}

fn warning(failure: &Failure) -> Option<HeaderValue> {
    let text = failure.message.replace(char::is_control, " ");
    HeaderValue::try_from(format!("299 - {}", json!(format!("left out {text}")))).ok()
}

/// The only member that has the object.
pub(super) async fn locate(members: &Members, outgoing: &Outgoing, object: &str) -> Result<Member, Failure> {
    let mut lookup =
        Outgoing { method: Method::GET, target: object.into(), headers: outgoing.headers.clone(), body: Vec::new() };
    lookup.headers.insert(header::ACCEPT, HeaderValue::from_static(JSON));
    let (mut found, failures) = ask_all(members, lookup.accepting_json()).await?;
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(|(member, _)| member.name.as_str()).collect();
        let message = format!("{object} is in several clusters ({}); name one of them", names.join(", "));
        return Err(Failure::new(StatusCode::CONFLICT, message));
    }
    found.pop().map(|(member, _)| member).ok_or_else(|| {
        let silent = failures.iter().filter(|failure| failure.code != StatusCode::NOT_FOUND);
        let silent: String = silent.map(|failure| format!("; left out {}", failure.message)).collect();
        Failure::not_found(format!("{object} is in no cluster{silent}"))
    })
}

/// The answers and the failures, each in the order of the clusters' names.
async fn ask_all(members: &Members, outgoing: Outgoing) -> Result<(Vec<(Member, Value)>, Vec<Failure>), Failure> {
    let asked = stream::iter(members.all().await?).map(|cluster| ask(members, cluster, outgoing.clone()));
    let (mut answers, mut failures) = (Vec::new(), Vec::new());
    for outcome in asked.buffered(PARALLEL).collect::<Vec<_>>().await {
        match outcome {
            Ok(answer) => answers.push(answer),
            Err(failure) => failures.push(failure),
        }
    }
    Ok((answers, failures))
}

async fn ask(members: &Members, cluster: Registration, outgoing: Outgoing) -> Result<(Member, Value), Failure> {
    let failed = |code, cause: &str| Failure::new(code, format!("cluster {}: {cause}", cluster.name()));
    let answer = async {
        let member = members.connect(&cluster).await?;
        let (head, body) = member.send(outgoing).await?.into_parts();
        let answer = navarch_runtime::serving::read_json::<Value>(body, ANSWER_LIMIT).await;
        if head.status.is_success() {
            return Ok((member, answer.map_err(|failure| failed(StatusCode::BAD_GATEWAY, &failure.message))?));
        }
        Err(failed(head.status, answer.unwrap_or_default()["message"].as_str().unwrap_or(head.status.as_str())))
    };
    let timed = tokio::time::timeout(MEMBER_TIME_LIMIT, answer).await;
    timed.unwrap_or_else(|_| Err(failed(StatusCode::GATEWAY_TIMEOUT, "it did not answer in time")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_a_server_a_collection_or_an_object() {
        let object = |path: &str| Subject::Object(path.into());
        for (path, expected) in [
            ("/version", Subject::Server),
            ("/apis/apps/v1", Subject::Server),
            ("/api/v1/namespaces", Subject::Collection),
            ("/apis/apps/v1/namespaces/a/deployments/", Subject::Collection),
            ("/api/v1/namespaces/a/finalize", object("/api/v1/namespaces/a")),
            ("/api/v1/namespaces/a/pods/b/log", object("/api/v1/namespaces/a/pods/b")),
            ("/api/v1/nodes/a", object("/api/v1/nodes/a")),
        ] {
            assert_eq!(Subject::of(path), expected, "{path}");
        }
    }
}
