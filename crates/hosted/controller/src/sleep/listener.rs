//! Stands in for the API server of one sleeping tenant, with its certificate.
//!
//! A client that dials an IP address sends no name, so each tenant has a port. No request is passed on, since its
//! client certificate could not be. The client is asked to come back, on a new connection, which Kubernetes' clients do
//! ten times.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use navarch_pki::Credential;
use navarch_runtime::serving::{self, Failure, MIB};
use navarch_runtime::tls::{Acceptor, PeerChain};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Callers;

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
/// As large a body as an API server takes.
const BODY_LIMIT: usize = 3 * MIB;
/// A request is held this long, and its client then waits as long again. Ten tries so give the pods a minute.
const PAUSE_SECONDS: u32 = 3;

pub struct Listener {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<Infallible>,
}

struct Shared {
    acceptor: Acceptor,
    callers: Mutex<Callers>,
    /// Who has asked for the tenant to wake.
    caller: Mutex<Option<String>>,
    on_call: Box<dyn Fn() + Send + Sync>,
    /// Whether the Service leads to the tenant's pods again.
    is_awake: watch::Sender<bool>,
}

impl Listener {
    /// Listens on `port` if that is free, and otherwise on any.
    pub async fn open(
        (ip, port): (IpAddr, u16),
        server: &Credential,
        callers: Callers,
        on_call: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let socket = match TcpListener::bind((ip, port)).await {
            Ok(socket) => socket,
            Err(_) => TcpListener::bind((ip, 0)).await.with_context(|| format!("cannot listen on {ip}"))?,
        };
        let shared = Arc::new(Shared {
            acceptor: Acceptor::holding(&server.certificate, &server.key)?,
            callers: callers.into(),
            caller: Mutex::default(),
            on_call: Box::new(on_call),
            is_awake: watch::Sender::new(false),
        });
        let (address, served) = (socket.local_addr()?, shared.clone());
        let task = tokio::spawn(async move {
            let serve = |stream| timeout(CONNECTION_LIMIT, connection(served.clone(), stream)).map(|ended| ended?);
            serving::accept(&socket, &mut JoinSet::new(), MAX_CONNECTIONS, serve).await
        });
        Ok(Self { address, shared, _task: AbortOnDropHandle::new(task) })
    }

    pub fn update(&self, server: &Credential, callers: Callers) -> anyhow::Result<()> {
        *self.shared.callers.lock() = callers;
        self.shared.acceptor.replace(&server.certificate, &server.key)
    }

    pub fn caller(&self) -> Option<String> {
        self.shared.caller.lock().clone()
    }

    pub fn forget_caller(&self) {
        *self.shared.caller.lock() = None;
    }

    pub fn set_awake(&self, is_awake: bool) {
        self.shared.is_awake.send_replace(is_awake);
    }
}

async fn connection(shared: Arc<Shared>, stream: TcpStream) -> anyhow::Result<()> {
    let stream = shared.acceptor.accept(stream).await?;
    let peer: PeerChain = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
    let used = CancellationToken::new();
    let first_request = used.clone();
    let service = service_fn(move |request| {
        used.cancel();
        answer(shared.clone(), peer.clone(), request).map(Ok::<_, Infallible>)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().keep_alive(false);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        ended = connection.as_mut() => return ended.map_err(anyhow::Error::from_boxed),
        // A client that kept the connection would never reach the pods.
        () = first_request.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    connection.await.map_err(anyhow::Error::from_boxed)
}

async fn answer(shared: Arc<Shared>, peer: PeerChain, request: Request<Incoming>) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let callers = shared.callers.lock().clone();
    let Some(caller) = callers.admit(&peer, authorization.unwrap_or_default()) else {
        return Failure::unavailable("the cluster is asleep; a request with a user's client certificate wakes it")
            .into_response();
    };
    if shared.caller.lock().replace(caller).is_none() {
        (shared.on_call)();
    }
    // Closing a connection with unread data resets it, and the client may then lose the answer.
    let _ = serving::read(Body::new(request.into_body()), BODY_LIMIT).await;
    let mut state = shared.is_awake.subscribe();
    let is_awake =
        timeout(Duration::from_secs(PAUSE_SECONDS.into()), state.wait_for(|is_awake| *is_awake)).await.is_ok();
    let mut response = Failure::new(StatusCode::TOO_MANY_REQUESTS, "the cluster is waking; try again").into_response();
    response.headers_mut().insert(header::RETRY_AFTER, (if is_awake { 1 } else { PAUSE_SECONDS }).into());
    response
}
