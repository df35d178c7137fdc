//! Why an object's copies are not well, in the members' own words.
//!
//! [`find`] reads each member through the hub's proxy, with the caller's rights, and never fails: a cluster that cannot
//! be read says why. [`diagnose`] is the pure part. All text comes from members, so escape it before it is shown.

mod diagnose;
mod pod;
mod read;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use navarch_api::drift::Repair;
use navarch_runtime::{Client, Discovery, Error, ObjectRef, Resource, Scope};
use serde::Serialize;
use serde_json::Value;

pub use self::diagnose::{Evidence, diagnose};
use crate::event::Event;
use crate::fanout::{self, Source};
use crate::workload;

/// How long one cluster has for all its answers.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_SUMMARY_CHARS: usize = 160;
const MAX_DETAIL_CHARS: usize = 1000;

/// What one cluster says of its copy.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub cluster: String,
    /// The most telling first. Empty if nothing is wrong there, or the copy is not there.
    pub causes: Vec<Cause>,
    /// Why causes may be missing. It does not name the cluster, so that equal ones can be said once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
}

/// One fault, however many pods have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Cause {
    /// Kubernetes' word for it, such as `CrashLoopBackOff`.
    pub reason: String,
    /// One short line that starts with the reason, and names no pod.
    pub summary: String,
    /// What does not fit the summary, such as a container's last words. It may have several lines.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// The pods that have it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// The container whose log tells more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// Whether that is the log of its previous run.
    #[serde(skip_serializing_if = "navarch_api::is_default")]
    pub restarted: bool,
    /// When it was last seen, for what may be over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Repaired {
    pub time: Option<Timestamp>,
    /// It names the cluster, the fields and their manager.
    pub message: String,
}

/// One finding for each of `clusters`, in the order of their names. Name only those that are not well.
pub async fn find(hub: &Client, object: &ObjectRef, clusters: &[String]) -> Vec<Finding> {
    if clusters.is_empty() {
        return Vec::new();
    }
    let resource = resource_of(&hub.with_timeout(TIME_LIMIT), object).await;
    let (resource, key) = (&resource, &object.key());
    let ask = |source: Source| async move {
        let mut evidence = Evidence::default();
        let read =
            async { read::gather(&source.client, resource.as_ref().map_err(Error::clone)?, key, &mut evidence).await };
        // What was read before a failure still counts.
        let outcome = tokio::time::timeout(TIME_LIMIT, read).await.unwrap_or(Err(Error::TimedOut(TIME_LIMIT)));
        let unread = outcome.err().map(|error| why_unread(&source.name, &error));
        Finding { cluster: source.name, causes: diagnose(&evidence), unread }
    };
    let sources = Vec::from_iter(clusters.iter().map(|name| Source::member(hub, name)));
    fanout::each(&sources, ask, |_| {}).await.into_iter().map(|(_, finding)| finding).collect()
}

/// The edits to the object's copies that navarch has undone, newest first, while the hub keeps their Events.
///
/// Such a copy is well again, so this is all that tells why it was not. None if the Events cannot be read.
pub async fn repairs(hub: &Client, object: &ObjectRef) -> Vec<Repaired> {
    let ObjectRef { namespace, kind, name, .. } = object;
    let fields = format!("reason={},involvedObject.kind={kind},involvedObject.name={name}", Repair::EVENT);
    let scope = Scope::namespace(if namespace.is_empty() { "default" } else { namespace }).fields(fields);
    let events: Vec<Value> = hub.with_timeout(TIME_LIMIT).list(&Resource::EVENTS, &scope).await.unwrap_or_default();
    let repaired = |event: Event| Repaired { time: event.last_seen(), message: event.message().to_owned() };
    let mut repairs = Vec::from_iter(events.iter().map(Event).map(repaired));
    repairs.sort_by_key(|repair| std::cmp::Reverse(repair.time));
    repairs
}

async fn resource_of(hub: &Client, object: &ObjectRef) -> Result<Resource, Error> {
    if let Some((known, _)) = workload::KNOWN.iter().find(|(known, _)| object.is(&known.group, &known.kind)) {
        return Ok(known.clone());
    }
    let discovery = Discovery::read(hub).await?;
    let served = discovery.preferred(&object.group, &object.kind).map(|served| served.resource.clone());
    served.ok_or_else(|| Error::Malformed(format!("the hub serves no {}", object.kind)))
}

fn why_unread(cluster: &str, error: &Error) -> String {
    let why = fanout::why(cluster, error);
    let refused = why.split_once(" resource \"").and_then(|(_, rest)| rest.split('"').next());
    match (error, refused) {
        (Error::TimedOut(limit), _) => format!("no answer within {} s", limit.as_secs()),
        (Error::Refused { code: 403, .. }, Some("clusters/proxy")) => "you may not use clusters/proxy for it".into(),
        (Error::Refused { code: 403, .. }, Some("users" | "groups" | "serviceaccounts")) => {
            "clusters/proxy is not granted to your user and each of its groups".into()
        }
        (Error::Refused { code: 403, .. }, Some(resource)) => format!("you may not read {resource} there"),
        _ => cut(&why, MAX_SUMMARY_CHARS),
    }
}

impl Finding {
    /// The most telling cause, for a table's row.
    pub fn summary(&self) -> Option<&str> {
        self.causes.first().map(|cause| cause.summary.as_str())
    }
}

impl Cause {
    /// A message that is too long for the summary is kept whole in the detail.
    fn new(reason: &str, message: &str) -> Self {
        let line = Vec::from_iter(message.split_whitespace()).join(" ");
        let whole = if line.is_empty() { reason.to_owned() } else { format!("{reason}: {line}") };
        let summary = cut(&whole, MAX_SUMMARY_CHARS);
        let detail = if summary == whole { String::new() } else { cut(&line, MAX_DETAIL_CHARS) };
        Self { reason: reason.to_owned(), summary, detail, ..Self::default() }
    }

    fn with_detail(self, detail: &str) -> Self {
        match detail.trim() {
            "" => self,
            detail => Self { detail: cut(detail, MAX_DETAIL_CHARS), ..self },
        }
    }
}

fn cut(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
