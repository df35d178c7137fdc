//! One connection: TLS, HTTP/2, and closing it when it has no use.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, interval_at, timeout};

use super::{Handshake, Server, stream};
use crate::ClientCredential;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a connection may stay without an admitted stream, and how often a silent peer is pinged.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// gRPC's C core opens a stream for each target, and may put them all on one connection.
const MAX_STREAMS: u32 = 1_000;
/// Each holds a whole request and may cost the API server a review, before anything is known of the client.
const MAX_OPENING_STREAMS: usize = 8;
const BUFFER_BYTES: u32 = 1 << 16;

pub struct Connection {
    pub server: Server,
    pub peer: SocketAddr,
    /// What the connection itself proves.
    pub credential: Option<ClientCredential>,
    pub admitted: AtomicUsize,
    /// Streams take turns to be admitted.
    pub opening: Semaphore,
    /// Makes the client open its next streams on a new connection, and so show its current certificate.
    pub retire: Notify,
}

pub async fn serve(server: Server, socket: TcpStream, peer: SocketAddr, tls: Option<Handshake>) {
    // Without it, a push would only be late.
    socket.set_nodelay(true).ok();
    let (opening, retire) = (Semaphore::new(MAX_OPENING_STREAMS), Notify::new());
    let connection =
        |credential| Arc::new(Connection { server, peer, credential, admitted: 0.into(), opening, retire });
    let Some(handshake) = tls else {
        return serve_http2(Box::new(socket), connection(Some(ClientCredential::Loopback))).await;
    };
    let secured = match timeout(HANDSHAKE_TIME, handshake(socket)).await {
        Ok(Ok(secured)) => Box::new(secured),
        Ok(Err(error)) => return tracing::debug!(%peer, "an xDS client failed at TLS: {error}"),
        Err(_) => return,
    };
    let credential = secured.get_ref().1.peer_certificates().map(|chain| ClientCredential::Certificate(chain.into()));
    serve_http2(secured, connection(credential)).await;
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

async fn serve_http2(transport: Box<dyn Transport>, connection: Arc<Connection>) {
    let shared = connection.clone();
    let service = service_fn(move |request| {
        let answer = stream::answer(shared.clone(), request);
        // Boxed, so that its memory is given back once the stream is under way.
        Box::pin(async { Ok::<_, Infallible>(answer.await) })
    });
    let http = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIME)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(BUFFER_BYTES)
        .max_send_buf_size(BUFFER_BYTES as usize)
        .serve_connection(TokioIo::new(transport), service);
    let (mut http, mut was_idle) = (pin!(http), true);
    let mut rounds = interval_at(Instant::now() + IDLE_TIME, IDLE_TIME);
    loop {
        tokio::select! {
            _ = &mut http => return,
            () = connection.retire.notified() => http.as_mut().graceful_shutdown(),
            _ = rounds.tick() => {
                let is_idle = connection.admitted.load(Ordering::Relaxed) == 0;
                if std::mem::replace(&mut was_idle, is_idle) && is_idle {
                    return;
                }
            }
        }
    }
}
