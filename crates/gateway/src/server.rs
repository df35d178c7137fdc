//! Accepts connections, and ends them gracefully.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use navarch_runtime::tls::{Acceptor, PeerChain};

const MAX_CONNECTIONS: usize = 2048;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the hub keeps an idle connection, so that we never close one that it is about to use.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `shutdown` is cancelled, then gives the requests under way a few seconds to finish.
pub async fn serve(listener: TcpListener, acceptor: Arc<Acceptor>, routes: Router, shutdown: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, peer)) => {
                    let served = connection(stream, acceptor.clone(), routes.clone(), shutdown.clone());
                    connections.spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, "a connection failed: {error:#}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    // Dropping the set ends whatever is left.
    let _ = timeout(DRAIN_LIMIT, async { while connections.join_next().await.is_some() {} }).await;
}

async fn connection(
    stream: TcpStream,
    acceptor: Arc<Acceptor>,
    routes: Router,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_LIMIT, acceptor.accept(stream)).await??;
    let session = stream.get_ref().1;
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let peer: PeerChain = session.peer_certificates().unwrap_or_default().into();
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.clone().oneshot(request)
    });
    let io = TokioIo::new(stream);
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(IDLE_LIMIT);
        drive(builder.serve_connection(io, service), |it| it.graceful_shutdown(), shutdown).await
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
        drive(builder.serve_connection(io, service).with_upgrades(), |it| it.graceful_shutdown(), shutdown).await
    }
}

async fn drive<C>(connection: C, drain: impl FnOnce(Pin<&mut C>), shutdown: CancellationToken) -> anyhow::Result<()>
where
    C: Future<Output = hyper::Result<()>>,
{
    let mut connection = pin!(connection);
    tokio::select! {
        ended = connection.as_mut() => return Ok(ended?),
        () = shutdown.cancelled() => drain(connection.as_mut()),
    }
    Ok(connection.await?)
}
