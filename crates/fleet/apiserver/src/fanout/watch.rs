//! One watch of many members. Each part has a watch of its own, which is resumed behind the client's open stream.
//!
//! Where an event could have been missed, the stream ends with 410, and the client lists again.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, TryStreamExt};
use http::{HeaderValue, StatusCode, header};
use navarch_runtime::lines::{self, Lines};
use navarch_runtime::serving::Failure;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::gaps::is_answer;
use super::items::Items;
use super::stamp::{Head, Stamp};
use super::{Fanout, Gaps, OBJECT_LIMIT, Part, Sink, Versions, each, streamed, unreadable};

const DEFAULT_SECONDS: u64 = 1800;
/// Most kinds have a bookmark each minute, so a longer silence may be a dead connection.
const MAX_SILENCE: Duration = Duration::from_secs(90);
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A bookmark carries every member's version, so one will do for many.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(5);
/// The position of a part whose present objects are still being sent.
const LISTING: &str = "0";

#[derive(Serialize, Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Watch {
    fanout: Fanout,
    /// For the present objects of a part that has no position.
    lister: Fanout,
    versions: Mutex<Versions>,
    next_bookmark: Mutex<Instant>,
}

impl Fanout {
    /// `scopes` gives the parts anew whenever they may have changed.
    pub async fn watch(
        self,
        parts: Vec<Part>,
        mut gaps: Gaps,
        scopes: impl Stream<Item = Vec<Part>> + Send + 'static,
    ) -> Result<Response, Failure> {
        if self.query.is_true("sendInitialEvents") {
            return Err(Failure::bad_request("sendInitialEvents is not served across clusters; list, and then watch"));
        }
        let seconds = self.query.get("timeoutSeconds").parse().ok().filter(|seconds| *seconds > 0);
        let watch = Watch::new(self);
        watch.check_start(&parts)?;
        let (this, known) = (&watch, keys(&parts));
        let (mut following, mut has_answers) = (Vec::new(), false);
        for (part, opened) in each(parts, |part| async move { this.open(&part).await }).await {
            has_answers |= opened.is_ok();
            match opened {
                Ok(body) => following.push((part, Some(body))),
                Err(failure) if failure.code == StatusCode::GONE => return Err(failure),
                Err(failure) => {
                    following.extend((!is_answer(&failure)).then(|| (part.clone(), None)));
                    gaps.add(&part, failure);
                }
            }
        }
        gaps.check(has_answers)?;
        Ok(gaps.warn(streamed(|sink| async move {
            let limit = Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS));
            if let Ok(failure) = tokio::time::timeout(limit, watch.run(following, known, scopes, &sink)).await {
                let event = json!({"type": "ERROR", "object": failure.status()});
                let _ = sink.send(Ok(format!("{event}\n").into_bytes())).await;
            }
            Ok(())
        })))
    }
}

impl Watch {
    fn new(fanout: Fanout) -> Self {
        let mut lister = fanout.clone();
        let accept = fanout.headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let of_list =
            accept.replace("ObjectMetadataList", "ObjectMetadata").replace("ObjectMetadata", "ObjectMetadataList");
        lister.headers.extend(HeaderValue::try_from(of_list).map(|accept| (header::ACCEPT, accept)));
        let versions = Versions::parse(fanout.query.get("resourceVersion")).unwrap_or_default();
        Self { fanout, lister, versions: versions.into(), next_bookmark: Instant::now().into() }
    }

    fn check_start(&self, parts: &[Part]) -> Result<(), Failure> {
        let (versions, in_scope) =
            (self.versions.lock(), BTreeSet::from_iter(parts.iter().map(|it| it.cluster.name())));
        if let Some(cluster) = versions.clusters().find(|cluster| !in_scope.contains(cluster)) {
            return Err(expired(cluster, "it has left the scope"));
        }
        match parts.iter().find(|part| versions.position(part) == Some(LISTING)) {
            Some(part) => Err(expired(part.cluster.name(), "only some of its objects were sent")),
            None => Ok(()),
        }
    }

    fn position(&self, part: &Part) -> Option<String> {
        self.versions.lock().position(part).filter(|it| !it.is_empty()).map(str::to_owned)
    }

    /// A watch from the part's position, or else its list.
    async fn open(&self, part: &Part) -> Result<Opened, Failure> {
        let query = self.fanout.query.shared();
        let Some(position) = self.position(part) else {
            return self.lister.open(part, self.lister.path(part, &query)).await.map(Opened::List);
        };
        let query = query.with("watch", true).with("allowWatchBookmarks", true).with("resourceVersion", position);
        self.fanout.open(part, self.fanout.path(part, &query)).await.map(Opened::Watch)
    }

    /// Returns only when the client must list again.
    async fn run(
        &self,
        following: Vec<(Part, Option<Opened>)>,
        mut known: BTreeSet<(String, String)>,
        scopes: impl Stream<Item = Vec<Part>>,
        sink: &Sink,
    ) -> Failure {
        let (mut running, mut scopes) = (FuturesUnordered::new(), pin!(scopes.chain(futures::stream::pending())));
        for (part, opened) in following {
            running.push(self.follow(part, opened, sink));
        }
        loop {
            let parts = tokio::select! {
                Some(Err(failure)) = running.next() => return failure,
                Some(parts) = scopes.next() => parts,
            };
            let now = keys(&parts);
            if let Some((cluster, _)) = known.difference(&now).next() {
                return expired(cluster, "it has left the scope");
            }
            for part in parts.into_iter().filter(|part| !known.contains(&owned_key(part))) {
                running.push(self.follow(part, None, sink));
            }
            known = now;
        }
    }

    async fn follow(&self, mut part: Part, mut opened: Option<Opened>, sink: &Sink) -> Result<Infallible, Failure> {
        let mut pause = MIN_PAUSE;
        loop {
            match opened.take() {
                Some(Opened::List(body)) => {
                    let listed = self.pass_list(&part, Items::new(&part, body), sink).await;
                    listed.map_err(|failure| Failure::new(StatusCode::GONE, failure.message))?;
                }
                Some(Opened::Watch(body)) => {
                    self.pass_events(&part, body, sink).await?;
                    pause = MIN_PAUSE;
                    sleep(pause).await;
                }
                None => {
                    sleep(pause).await;
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
            // Its address, its tunnel or its readiness may be other by now.
            let Ok(cluster) = self.fanout.members.cluster(part.cluster.name()).await else { continue };
            part.cluster = Arc::new(cluster);
            match self.open(&part).await {
                Err(failure) if failure.code == StatusCode::GONE => return Err(failure),
                outcome => opened = outcome.ok(),
            }
        }
    }

    /// Sends each present object as ADDED. The last carries the list's version, so each waits for the next.
    async fn pass_list(&self, part: &Part, mut items: Items, sink: &Sink) -> Result<(), Failure> {
        let mut held: Option<Box<RawValue>> = None;
        while let Some(arrived) = items.next().await? {
            for item in arrived {
                let item =
                    if items.is_table() { table_of(&items, &item).map_err(|it| unreadable(part, it))? } else { item };
                if let Some(object) = held.replace(item) {
                    self.send(part, Event { r#type: "ADDED", object: &object }, Some(LISTING), sink).await?;
                }
            }
        }
        let position = items.finish()?.resource_version;
        match held {
            _ if position.is_empty() => return Err(unreadable(part, "this kind cannot be watched there")),
            Some(object) => self.send(part, Event { r#type: "ADDED", object: &object }, Some(&position), sink).await?,
            None => self.versions.lock().set(part, &position, &position),
        }
        Ok(())
    }

    /// Returns when the member's watch ends or breaks.
    async fn pass_events(&self, part: &Part, body: Body, sink: &Sink) -> Result<(), Failure> {
        let broken = |error: axum::Error| navarch_runtime::Error::Unreachable(error.to_string());
        let mut events = Lines::new(body.into_data_stream().map_err(broken).boxed(), OBJECT_LIMIT, MAX_SILENCE);
        while let Ok(Some(arrived)) = events.next().await {
            for line in Vec::from_iter(lines::split(&arrived)) {
                let Ok(event) = serde_json::from_slice::<Event>(line) else { return Ok(()) };
                if event.r#type != "ERROR" {
                    self.send(part, event, None, sink).await?;
                    continue;
                }
                let status: Value = serde_json::from_str(event.object.get()).unwrap_or_default();
                let cause = status["message"].as_str().unwrap_or_default();
                // The second is how a member that was restored from a backup answers.
                let is_lost = status["code"] == 410 || cause.contains("Too large resource version");
                return if is_lost { Err(expired(part.cluster.name(), cause)) } else { Ok(()) };
            }
        }
        Ok(())
    }

    /// `position` is where the part stands after this event, if not at the object's own version.
    async fn send(&self, part: &Part, event: Event<'_>, position: Option<&str>, sink: &Sink) -> Result<(), Failure> {
        let head = Head::of(event.object).map_err(|error| unreadable(part, error))?;
        let latest = &head.metadata.resource_version;
        // The place in the stream comes first, so that no event's version covers one that is sent after it.
        let Ok(place) = sink.reserve().await else { return Ok(()) };
        let mut versions = self.versions.lock();
        versions.set(part, position.unwrap_or(latest), latest);
        if event.r#type == "BOOKMARK" {
            let mut due = self.next_bookmark.lock();
            if !self.fanout.query.is_true("allowWatchBookmarks") || Instant::now() < *due {
                return Ok(());
            }
            *due = Instant::now() + BOOKMARK_INTERVAL;
        }
        let version = versions.to_string();
        let stamped = Stamp { version: Some(&version), ..self.fanout.stamp(part) }.answer(&head, event.object);
        let line = stamped.and_then(|object| serde_json::to_string(&Event { r#type: event.r#type, object: &object }));
        place.send(Ok((line.map_err(|error| unreadable(part, error))? + "\n").into_bytes()));
        Ok(())
    }
}

enum Opened {
    List(Body),
    Watch(Body),
}

/// A watch gives each row as a Table of its own.
fn table_of(items: &Items, row: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let row: Value = serde_json::from_str(row.get())?;
    let metadata =
        json!({"resourceVersion": row["object"]["metadata"]["resourceVersion"].as_str().unwrap_or_default()});
    let [api_version, columns] = ["apiVersion", "columnDefinitions"].map(|name| items.field::<Value>(name));
    to_raw_value(
        &json!({"apiVersion": api_version, "kind": "Table", "metadata": metadata, "columnDefinitions": columns, "rows": [row]}),
    )
}

fn expired(cluster: &str, cause: &str) -> Failure {
    Failure::new(StatusCode::GONE, format!("cluster {cluster}: {cause}; list again"))
}

fn owned_key(part: &Part) -> (String, String) {
    (part.cluster.name().to_owned(), part.namespace.clone())
}

fn keys(parts: &[Part]) -> BTreeSet<(String, String)> {
    parts.iter().map(owned_key).collect()
}
