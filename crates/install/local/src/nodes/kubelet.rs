//! The kubelet's port of a member's nodes, on loopback. It serves two made-up lines as each container's log.
//!
//! Logs take no credential, so they tell nothing of a pod but when it started and whether it crashed. Metrics name the
//! pods, so only the API server gets them, which has checked its caller's rights.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{HeaderValue, Method, Response, StatusCode, Uri, header, request};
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

use super::{Member, metrics};

const MAX_CONNECTIONS: usize = 512;
const MAX_WARNINGS: usize = 10;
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
                let stream = tls.accept(stream).await?;
                let shown = stream.get_ref().1.peer_certificates().and_then(|chain| Some(chain.first()?.to_vec()));
                let is_trusted = is_front_proxy(&member, shown).await;
                let service = service_fn(move |request: http::Request<_>| {
                    let (member, (head, _)) = (member.clone(), request.into_parts());
                    async move {
                        let is_api = ["/apis", "/openapi"].iter().any(|root| head.uri.path().starts_with(root));
                        Ok::<_, Infallible>(match is_api {
                            true => answer_for_metrics(&member, &head, is_trusted).await,
                            false => answer(&member, &head.uri),
                        })
                    }
                });
                let (stream, server) = (TokioIo::new(stream), auto::Builder::new(TokioExecutor::new()));
                server.serve_connection(stream, service).await.map_err(anyhow::Error::from_boxed)
            }
        };
        serving::accept(&self.listener, &mut JoinSet::new(), MAX_CONNECTIONS, converse).await
    }
}

async fn is_front_proxy(member: &Member, certificate: Option<Vec<u8>>) -> bool {
    let Some(certificate) = certificate else { return false };
    let authority = tokio::fs::read_to_string(&member.front_proxy_authority).await;
    authority.is_ok_and(|authority| navarch_pki::is_signed_by(&navarch_pki::bundle(&[certificate]), &authority))
}

async fn answer_for_metrics(member: &Member, request: &request::Parts, is_trusted: bool) -> Response<Text> {
    let reply = if !is_trusted {
        metrics::failure(StatusCode::UNAUTHORIZED, "Unauthorized", "ask the member's API server for metrics")
    } else if request.method != Method::GET {
        metrics::failure(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", "metrics can only be read")
    } else {
        metrics::answer(member, &request.uri).await
    };
    let mut response = Response::new(Text { text: Some(reply.body.to_string().into()), stays_open: false });
    *response.status_mut() = reply.code;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(serving::JSON));
    let warnings = reply.warnings.iter().take(MAX_WARNINGS);
    for warning in warnings.filter_map(|text| HeaderValue::try_from(format!("299 - {text:?}")).ok()) {
        response.headers_mut().append(header::WARNING, warning);
    }
    response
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
