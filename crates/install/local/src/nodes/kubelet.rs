//! The kubelet's port of a member's nodes, on loopback. It serves two made-up lines as each container's log.
//!
//! It asks for no credential, so it tells nothing of a pod but when it started and whether it crashed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Response, StatusCode, Uri};
use hyper::body::{Body, Bytes, Frame};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Leaf};
use navarch_runtime::tls::Acceptor;
use navarch_runtime::{Key, serving};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Member;

const MAX_CONNECTIONS: usize = 512;
const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 365);

pub struct Kubelet {
    listener: TcpListener,
    tls: Arc<Acceptor>,
}

/// A Node's status that leads the API server here. No Service or mesh takes a `Hostname` for a way to reach pods.
pub fn advertisement(port: u16) -> Value {
    json!({"status": {
        "addresses": [{"type": "Hostname", "address": Ipv4Addr::LOCALHOST}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }})
}

impl Kubelet {
    /// As with a real kubelet's own certificate, the API server does not check this one.
    pub async fn bind(port: u16) -> anyhow::Result<Self> {
        let (listener, now) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, Timestamp::now());
        let leaf = Leaf::server(super::USER, [Ipv4Addr::LOCALHOST.to_string()]);
        let own = Authority::generate(super::USER, now, LIFETIME)?.issue(&leaf, now, LIFETIME)?;
        let tls = Arc::new(Acceptor::holding(&own.certificate, &own.key)?);
        Ok(Self { listener, tls })
    }

    pub(super) async fn serve(self, member: Arc<Member>) -> Infallible {
        let converse = |stream| {
            let (tls, member) = (self.tls.clone(), member.clone());
            async move {
                let service = service_fn(move |request: http::Request<_>| {
                    std::future::ready(Ok::<_, Infallible>(answer(&member, request.uri())))
                });
                let (stream, server) =
                    (TokioIo::new(tls.accept(stream).await?), auto::Builder::new(TokioExecutor::new()));
                server.serve_connection(stream, service).await.map_err(anyhow::Error::from_boxed)
            }
        };
        serving::accept(&self.listener, &mut JoinSet::new(), MAX_CONNECTIONS, converse).await
    }
}

fn answer(member: &Member, uri: &Uri) -> Response<Text> {
    let refuse = |why: &'static str| {
        let mut response = Response::new(Text { text: Some(why.into()), stays_open: false });
        *response.status_mut() = StatusCode::BAD_REQUEST;
        response
    };
    let ["", "containerLogs", namespace, name, container] = Vec::from_iter(uri.path().split('/'))[..] else {
        return refuse("this node is simulated, and runs no containers");
    };
    let pod = member.pods.get(&Key::new(namespace, name));
    let Some((pod, crashed)) = pod.as_ref().and_then(|pod| Some((pod, pod.has_crashed(container)?))) else {
        return refuse("this simulated node has no such container");
    };
    let query: HashMap<_, _> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let option = |name: &str| query.get(name).map(|value| value.as_ref()).unwrap_or_default();
    if option("previous") == "true" && !crashed {
        return refuse("previous terminated container not found");
    }
    let now = Timestamp::now();
    let started = pod.start_time(now);
    let is_too_old = option("sinceTime").parse().is_ok_and(|since: Timestamp| started < since)
        || option("sinceSeconds").parse().is_ok_and(|seconds: i64| now.duration_since(started).as_secs() > seconds);
    let lines = ["started", if crashed { "fatal: the image is tagged broken" } else { "ready" }];
    let shown = if is_too_old { 0 } else { option("tailLines").parse().unwrap_or(usize::MAX).min(lines.len()) };
    let stamp = if option("timestamps") == "true" { format!("{started:.9} ") } else { String::new() };
    let text =
        String::from_iter(lines[lines.len() - shown..].iter().map(|line| format!("{stamp}(simulated) {line}\n")));
    let stays_open = option("follow") == "true" && !crashed && pod.runs_for_ever(container);
    Response::new(Text { text: Some(text.into()), stays_open })
}

/// A body that may stay open after its text, as a followed log does, until the reader leaves.
struct Text {
    text: Option<Bytes>,
    stays_open: bool,
}

impl Body for Text {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match self.text.take() {
            Some(text) => Poll::Ready(Some(Ok(Frame::data(text)))),
            None if self.stays_open => Poll::Pending,
            None => Poll::Ready(None),
        }
    }
}
