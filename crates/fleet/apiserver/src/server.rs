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

use navarch_runtime::serving;
use navarch_runtime::tls::{Acceptor, PeerChain};

const MAX_CONNECTIONS: usize = 2048;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the hub keeps an idle connection, so that we never close one that it is about to use.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
/// A request's line and headers. The front proxy names each of a user's groups there.
const HEAD_BYTES: u32 = 256 << 10;

/// Serves until `shutdown` is cancelled, then gives the requests under way a few seconds to finish.
pub async fn serve(listener: TcpListener, acceptor: Arc<Acceptor>, routes: Router, shutdown: CancellationToken) {
    let mut connections = JoinSet::new();
    let serve = |stream| connection(stream, acceptor.clone(), routes.clone(), shutdown.clone());
    shutdown.run_until_cancelled(serving::accept(&listener, &mut connections, MAX_CONNECTIONS, serve)).await;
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
    let used = CancellationToken::new();
    let unused = used.clone().run_until_cancelled_owned(tokio::time::sleep(IDLE_LIMIT));
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        used.cancel();
        request.extensions_mut().insert(peer.clone());
        routes.clone().oneshot(request)
    });
    let io = TokioIo::new(stream);
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(IDLE_LIMIT).max_header_list_size(HEAD_BYTES);
        tokio::select! {
            ended = drive(builder.serve_connection(io, service), |it| it.graceful_shutdown(), shutdown) => ended,
            // Pings begin only after the client's preface, so they would not end a connection that never speaks.
            Some(()) = unused => Ok(()),
        }
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(HEAD_BYTES as usize);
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
