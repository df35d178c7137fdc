//! HTTP, within limits: on connections, on the size of a request, and on the time that it takes to arrive.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Redirect, Response};
use http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use navarch_runtime::serving::Failure;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::api::Api;
use crate::assets;
use crate::guard::{self, Admitted, Guard};
use crate::hub::Hub;

const CONNECTIONS: usize = 128;
/// Room for the cookies that other programs on localhost have set.
const HEAD_BYTES: usize = 64 << 10;
/// Also ends a connection that is idle.
const HEAD_TIME: Duration = Duration::from_secs(10);

struct Server {
    guard: Guard,
    api: Api,
}

pub async fn run(listener: TcpListener, guard: Guard, hub: Arc<Hub>) -> Infallible {
    let (server, mut connections) = (Arc::new(Server { guard, api: Api::new(hub) }), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(server.clone().converse(stream)),
                // Out of file descriptors, most likely, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

impl Server {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(move |request: http::Request<_>| {
            let (server, (head, _)) = (self.clone(), request.into_parts());
            async move {
                let mut response = server.answer(&head).await.unwrap_or_else(refusal);
                guard::harden(response.headers_mut());
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
        // A browser may hang up at any moment, and nobody needs to hear of it.
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: &Parts) -> Result<Response, Failure> {
        let Admitted::To(path) = self.guard.admit(request)? else {
            return Ok(Redirect::to(&self.guard.root()).into_response());
        };
        match path.strip_prefix("api/") {
            Some(view) => self.api.answer(view, &request.uri).await,
            None => assets::get(path).ok_or_else(|| Failure::not_found("there is no such page")),
        }
    }
}

/// Plain text, which a person may see in place of the page.
fn refusal(failure: Failure) -> Response {
    (failure.code, failure.message).into_response()
}
