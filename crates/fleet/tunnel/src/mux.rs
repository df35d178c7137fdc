//! Streams of bytes over one connection, as HTTP/2 `CONNECT`s. The hub opens them, and the agent accepts them.
//!
//! A stream that nobody reads holds one window, and then stops its writer. The connection's window is that of all streams
//! together, so no number of slow ones can use up the share of another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::body::Body;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::rt::{Executor, Read, Write};
use hyper::service::service_fn;
use hyper::upgrade::Upgraded;
use hyper::{client, server};
use hyper_util::rt::TokioTimer;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub const MAX_STREAMS: u32 = 1024;
const STREAM_WINDOW: u32 = 256 << 10;
const SEND_BUFFER: usize = 64 << 10;
/// Pings also keep firewalls and load balancers from dropping an idle tunnel.
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_LIMIT: Duration = Duration::from_secs(15);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

const GREET: Method = Method::OPTIONS;
const RETIRE: Method = Method::DELETE;

/// Runs tasks until the token is cancelled.
#[derive(Clone)]
pub struct Tasks(pub CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// The hub's end.
pub struct Opener {
    sender: client::conn::http2::SendRequest<Body>,
    /// Cancelled once no further stream can be opened.
    pub closed: CancellationToken,
}

#[derive(Debug, PartialEq)]
pub enum OpenError {
    /// It carries [`MAX_STREAMS`] already.
    Full,
    Broken,
}

impl Opener {
    pub async fn over(io: impl Read + Write + Unpin + Send + 'static, tasks: &Tasks) -> anyhow::Result<Self> {
        let (sender, connection) = client::conn::http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_send_buf_size(SEND_BUFFER)
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_LIMIT)
            .keep_alive_while_idle(true)
            .handshake(io)
            .await?;
        let opener = Self { sender, closed: CancellationToken::new() };
        let closed = opener.closed.clone().drop_guard();
        tasks.execute(async move { (connection.await, drop(closed)) });
        if opener.ask(GREET, "http://member/").await.is_none() {
            bail!("the agent does not answer");
        }
        Ok(opener)
    }

    pub async fn open(&self) -> Result<Upgraded, OpenError> {
        let response = self.ask(Method::CONNECT, "member:80").await.ok_or(OpenError::Broken)?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            return Err(OpenError::Full);
        }
        hyper::upgrade::on(response).await.map_err(|_| OpenError::Broken)
    }

    /// Asks the agent for another tunnel. This one lasts as long as its streams.
    pub async fn retire(&self) {
        self.ask(RETIRE, "http://member/").await;
    }

    async fn ask(&self, method: Method, uri: &str) -> Option<Response<Incoming>> {
        let request = Request::builder().method(method).uri(uri).body(Body::empty()).ok()?;
        timeout(ANSWER_LIMIT, self.sender.clone().send_request(request)).await.ok()?.ok()
    }
}

/// The agent's end: hands each stream to `handle`, and returns when another tunnel is needed.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    io: impl Read + Write + Unpin + Send + 'static,
    tasks: &Tasks,
    handle: impl Fn(Upgraded) -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let (greeted, retired) = (CancellationToken::new(), CancellationToken::new());
    // Pings begin only once the hub has spoken.
    let never_greeted = greeted.clone().run_until_cancelled_owned(sleep(PING_LIMIT));
    let (room, streams, retire) = (Arc::new(Semaphore::new(MAX_STREAMS as usize)), tasks.clone(), retired.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let mut response = Response::new(Body::empty());
        match *request.method() {
            GREET => greeted.cancel(),
            RETIRE => retire.cancel(),
            Method::CONNECT if let Ok(permit) = room.clone().try_acquire_owned() => {
                let (stream, handle) = (hyper::upgrade::on(request), handle.clone());
                streams.execute(async move {
                    if let Ok(stream) = stream.await {
                        handle(stream).await;
                    }
                    drop(permit);
                });
            }
            _ => *response.status_mut() = StatusCode::TOO_MANY_REQUESTS,
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = server::conn::http2::Builder::new(tasks.clone())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .max_send_buf_size(SEND_BUFFER)
        // Above our own limit, at which a stream is refused instead of being made to wait.
        .max_concurrent_streams(2 * MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_LIMIT)
        .serve_connection(io, service);
    let mut connection = Box::pin(connection);
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        Some(()) = never_greeted => bail!("the hub does not answer"),
        () = retired.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tasks.execute(connection);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional, duplex};
    use tokio::task::JoinHandle;
    use tokio::time::Instant;

    use super::*;

    const CHUNK: usize = 8 << 10;

    struct Rig {
        opener: Opener,
        agent: JoinHandle<anyhow::Result<()>>,
        /// Cancel it to have the network drop everything from then on, and close nothing.
        cut: CancellationToken,
        /// The bytes that the agent has got rid of.
        written: Arc<AtomicUsize>,
    }

    /// On each stream the agent reads a count, writes that many chunks, and closes.
    async fn rig() -> Rig {
        let ((hub, mut near), (mut far, agent)) = (duplex(1 << 16), duplex(1 << 16));
        let (cut, written) = (CancellationToken::new(), Arc::<AtomicUsize>::default());
        let (network, counter) = (cut.clone(), written.clone());
        tokio::spawn(async move {
            network.run_until_cancelled(copy_bidirectional(&mut near, &mut far)).await;
            std::future::pending::<()>().await;
        });
        let handle = move |stream| {
            let (mut stream, counter) = (TokioIo::new(stream), counter.clone());
            async move {
                for _ in 0..stream.read_u32().await.unwrap_or(0) {
                    let Ok(()) = stream.write_all(&[7; CHUNK]).await else { return };
                    counter.fetch_add(CHUNK, SeqCst);
                }
            }
        };
        let tasks = || Tasks(CancellationToken::new());
        let agent = tokio::spawn(async move { accept(TokioIo::new(agent), &tasks(), handle).await });
        Rig { opener: Opener::over(TokioIo::new(hub), &tasks()).await.unwrap(), agent, cut, written }
    }

    async fn ask_for(opener: &Opener, chunks: u32) -> TokioIo<Upgraded> {
        let mut stream = TokioIo::new(opener.open().await.unwrap());
        stream.write_u32(chunks).await.unwrap();
        stream
    }

    async fn chunks_in(mut stream: TokioIo<Upgraded>) -> usize {
        stream.read_to_end(&mut Vec::new()).await.unwrap() / CHUNK
    }

    #[tokio::test(start_paused = true)]
    async fn streams_that_nobody_reads_hold_little_stall_no_other_and_lose_nothing() {
        let Rig { opener, written, .. } = rig().await;
        let mut slow = Vec::new();
        for _ in 0..40 {
            slow.push(ask_for(&opener, 200).await);
        }
        sleep(Duration::from_secs(120)).await;
        assert!(written.load(SeqCst) / slow.len() <= STREAM_WINDOW as usize + SEND_BUFFER + 4 * CHUNK);
        assert_eq!(chunks_in(ask_for(&opener, 200).await).await, 200);
        assert_eq!(chunks_in(slow.remove(0)).await, 200);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_beyond_the_limit_is_refused_until_another_ends() {
        let Rig { opener, .. } = rig().await;
        let mut open = Vec::new();
        for _ in 0..MAX_STREAMS {
            open.push(opener.open().await.unwrap());
        }
        assert_eq!(opener.open().await.unwrap_err(), OpenError::Full);
        open.clear();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(chunks_in(ask_for(&opener, 1).await).await, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn both_ends_notice_a_silent_cut() {
        let Rig { opener, agent, cut, .. } = rig().await;
        let mut idle = TokioIo::new(opener.open().await.unwrap());
        cut.cancel();
        let start = Instant::now();
        assert!(agent.await.unwrap().is_err());
        opener.closed.cancelled().await;
        assert!(idle.read_u8().await.is_err());
        assert!(start.elapsed() <= PING_EVERY + PING_LIMIT + Duration::from_secs(1), "{:?}", start.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_retired_tunnel_finishes_its_streams() {
        let Rig { opener, agent, .. } = rig().await;
        let stream = ask_for(&opener, 200).await;
        opener.retire().await;
        agent.await.unwrap().unwrap();
        drop(opener);
        sleep(Duration::from_secs(120)).await;
        assert_eq!(chunks_in(stream).await, 200);
    }
}
