//! One request, put to many members as if they were one API server. Nothing is cached, and answers are streamed.
//!
//! `clusters/*/proxy`, search and metrics differ only in whom they ask, and with whose rights.

mod gaps;
mod items;
mod list;
mod object;
mod stamp;
mod versions;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use navarch_api::Gvk;
use navarch_api::cluster::Cluster;
use navarch_runtime::serving::{self, Failure, JSON, MIB};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

pub use self::gaps::Gaps;
use self::stamp::Stamp;
pub use self::versions::Versions;
use crate::members::{Members, Rights, about};
use crate::message::Outgoing;
use crate::target::{Query, Target};

/// For the head of an answer.
const MEMBER_TIME_LIMIT: Duration = Duration::from_secs(10);
const OBJECT_LIMIT: usize = 16 * MIB;
const PARALLEL: usize = 64;

/// One namespace, or all, of one cluster.
#[derive(Clone)]
pub struct Part {
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    /// Whether the same request has other parts in this cluster.
    pub has_siblings: bool,
    /// Whether the request fails without it.
    pub is_required: bool,
}

impl Part {
    /// All that the request names of each cluster.
    pub fn of_each(clusters: Vec<Arc<Cluster>>, target: &Target) -> Vec<Self> {
        let namespace = &target.namespace;
        let whole = |cluster| Self { cluster, namespace: namespace.clone(), has_siblings: false, is_required: false };
        clusters.into_iter().map(whole).collect()
    }

    fn key(&self) -> (&str, &str) {
        (self.cluster.name(), &self.namespace)
    }
}

#[derive(Clone)]
pub struct Fanout {
    pub members: Arc<Members>,
    pub rights: Rights,
    /// For the members. They name the caller.
    pub headers: HeaderMap,
    pub target: Target,
    pub query: Query,
    /// Whether a cluster that is not Ready is tried all the same.
    pub tries_unready: bool,
    /// The annotation in which each object names its cluster.
    pub annotation: Option<&'static str>,
    /// Given to a list that no member describes.
    pub gvk: Option<Gvk>,
}

impl Fanout {
    /// The body of one part's successful answer.
    pub async fn open(&self, part: &Part, target: String) -> Result<Body, Failure> {
        let name = part.cluster.name();
        if !self.tries_unready && !part.cluster.is_ready() {
            return Err(about(name, Failure::unavailable("it is not Ready")));
        }
        let answer = async {
            let outgoing = Outgoing { method: Method::GET, target, headers: self.headers.clone(), body: Vec::new() };
            let member = self.members.connect(&part.cluster, self.rights).await?;
            let (head, body) = member.send(outgoing.accepting_json()).await?.into_parts();
            if head.status.is_success() {
                return Ok(body);
            }
            let status = serving::read_json::<Value>(body, MIB).await.unwrap_or_default();
            let cause = status["message"].as_str().map_or_else(|| head.status.to_string(), str::to_owned);
            // It is the hub's token that the member does not know, and not the caller's.
            let code = if head.status == StatusCode::UNAUTHORIZED { StatusCode::BAD_GATEWAY } else { head.status };
            Err(about(name, Failure::new(code, cause)))
        };
        tokio::time::timeout(MEMBER_TIME_LIMIT, answer).await.unwrap_or_else(|_| Err(about(name, too_slow())))
    }

    /// One part's whole answer.
    pub async fn read<T: DeserializeOwned>(&self, part: &Part, target: String) -> Result<T, Failure> {
        let read = serving::read_json(self.open(part, target).await?, OBJECT_LIMIT);
        let read = tokio::time::timeout(MEMBER_TIME_LIMIT, read).await.unwrap_or_else(|_| Err(too_slow()));
        read.map_err(|failure| unreadable(part, failure.message))
    }

    /// The same, for answers in another form.
    pub fn accepting(mut self, accept: &'static str) -> Self {
        self.headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        self
    }

    /// Only a search can be watched, and so has versions.
    fn has_versions(&self) -> bool {
        self.annotation == Some(navarch_api::search::SOURCE_ANNOTATION)
    }

    fn stamp<'a>(&'a self, part: &'a Part) -> Stamp<'a> {
        Stamp { cluster: part.cluster.name(), annotation: self.annotation, version: None, gvk: self.gvk.as_ref() }
    }

    /// The request's own path in one part, with `query`.
    fn path(&self, part: &Part, query: &Query) -> String {
        query.after(&self.target.path_in(&part.namespace))
    }
}

/// What became of each part, in their order.
pub async fn each<T, F>(parts: Vec<Part>, ask: impl Fn(Part) -> F) -> Vec<(Part, T)>
where
    F: Future<Output = T>,
{
    let mut asked = Vec::new();
    for (number, part) in parts.into_iter().enumerate() {
        let answer = ask(part.clone());
        asked.push(async move { (number, part, answer.await) });
    }
    // Unordered, so that a slow member takes up one place and does not hold back those behind it.
    let mut answers: Vec<_> = stream::iter(asked).buffer_unordered(PARALLEL).collect().await;
    answers.sort_by_key(|(number, ..)| *number);
    answers.into_iter().map(|(_, part, answer)| (part, answer)).collect()
}

fn too_slow() -> Failure {
    Failure::new(StatusCode::GATEWAY_TIMEOUT, "it did not answer in time")
}

fn unreadable(part: &Part, cause: impl ToString) -> Failure {
    about(part.cluster.name(), Failure::new(StatusCode::BAD_GATEWAY, cause.to_string()))
}

/// Takes an answer piece by piece, and waits while its reader is behind.
type Sink = mpsc::Sender<Result<Vec<u8>, String>>;

/// An answer that `write` makes as it is read. A failure breaks the connection, so that no part passes for the whole.
fn streamed<F>(write: impl FnOnce(Sink) -> F) -> Response
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (sink, mut pieces) = mpsc::channel(1);
    let written = write(sink.clone());
    let writer = async move {
        if let Err(failure) = written.await {
            tracing::warn!("an answer from many clusters is cut off: {}", failure.message);
            let _ = sink.send(Err(failure.message)).await;
        }
    };
    let writer = stream::once(writer).filter_map(|()| std::future::ready(None));
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    ([(header::CONTENT_TYPE, JSON)], Body::from_stream(stream::select(pieces, writer))).into_response()
}
