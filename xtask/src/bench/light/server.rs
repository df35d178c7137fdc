//! One member's port: TLS, and HTTP/1.1 or HTTP/2 as the client chooses by ALPN.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::refusal::Refusal;
use super::{Member, requests};

const BOOKMARK_EVERY: Duration = Duration::from_secs(45);
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// As in kube-apiserver.
const MAX_BODY: usize = 3 << 20;

pub async fn serve(listener: TcpListener, member: Arc<Member>) -> Infallible {
    let mut connections = JoinSet::new();
    let mut bookmarks = tokio::time::interval(BOOKMARK_EVERY);
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            _ = bookmarks.tick() => member.store.lock().send_bookmarks(),
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, member.clone()))),
                Err(error) => {
                    eprintln!("A light member cannot accept a connection, which holds up the hub: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// A connection that breaks, as each does when the controllers are killed, is the client's to make again.
async fn converse(stream: TcpStream, member: Arc<Member>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let stream = member.shared.tls.accept(stream).await?;
    let service = service_fn(|request| respond(request, member.clone()));
    auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await
}

async fn respond(request: Request<Incoming>, member: Arc<Member>) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let answer = match axum::body::to_bytes(Body::new(body), MAX_BODY).await {
        Ok(body) => requests::answer(&member, &head, &body),
        Err(error) => Err(Refusal::BadRequest(error.to_string())),
    };
    Ok(answer.into_response())
}
