//! The agent's end: keeps a tunnel open while its Cluster asks for one, and passes each request on to the member.
//!
//! Requests are sent as the member's impersonator account, never with the agent's own rights.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioTimer;
use navarch_api::cluster::Cluster;
use navarch_membership::pull::{Identity, Impersonator};
use navarch_runtime::serving::{self, Failure, MIB};
use navarch_runtime::{Cache, Client, Health, Key};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::metric::OpenTunnels;
use crate::mux::{self, Tasks};
use crate::{agent_of, attach, splice};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// The proxy's own limits.
const BODY_LIMIT: usize = 16 * MIB;
const HEAD_BYTES: usize = 256 << 10;
/// Each of a caller's groups is a header.
const MAX_HEADERS: usize = 2048;

pub struct Dialer {
    impersonator: Arc<Impersonator>,
    open: OpenTunnels,
}

impl Dialer {
    pub fn new(impersonator: Impersonator, health: &Health) -> Self {
        Self { impersonator: Arc::new(impersonator), open: OpenTunnels::register(health) }
    }

    /// Every stream ends when the future is dropped.
    pub async fn run(&self, hub: &Client, clusters: &Cache<Cluster>, name: &str) -> Infallible {
        let changed = Arc::new(Notify::new());
        let subscriber = changed.clone();
        clusters.subscribe(move |_, _, _| subscriber.notify_one());
        let wanted = || clusters.get(&Key::cluster(name)).and_then(|cluster| agent_of(&cluster));
        loop {
            let current = wanted();
            let superseded = async {
                while wanted() == current {
                    changed.notified().await;
                }
            };
            match &current {
                None => superseded.await,
                Some(agent) => tokio::select! {
                    () = superseded => {}
                    never = self.keep_open(hub, agent) => match never {},
                },
            }
        }
    }

    async fn keep_open(&self, hub: &Client, agent: &Identity) -> Infallible {
        let session = Session { tasks: Tasks(CancellationToken::new()), open: &self.open, cluster: &agent.cluster };
        let (mut pause, mut reported) = (FIRST_PAUSE, String::new());
        loop {
            self.open.set(&agent.cluster, false);
            let problem = match attach::dial(hub, agent, attach::TUNNEL).await {
                Err(failure) => Some(format!("cannot open the tunnel: {}", failure.message)),
                Ok(connection) => {
                    tracing::info!("the tunnel is open");
                    self.open.set(&agent.cluster, true);
                    let (impersonator, opened) = (self.impersonator.clone(), Instant::now());
                    let ended =
                        mux::accept(connection, &session.tasks, move |it| serve(impersonator.clone(), it)).await;
                    if opened.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    reported.clear();
                    self.open.set(&agent.cluster, false);
                    ended.err().map(|error| format!("the tunnel broke: {error:#}"))
                }
            };
            if let Some(problem) = problem.filter(|problem| *problem != reported) {
                tracing::warn!("{problem}");
                reported = problem;
            }
            // Spread out, since a replica that ends sends all its agents here at once.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// The time for which a tunnel is wanted.
struct Session<'a> {
    tasks: Tasks,
    open: &'a OpenTunnels,
    cluster: &'a str,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.tasks.0.cancel();
        self.open.forget(self.cluster);
    }
}

/// Answers the request on one stream, and then carries whatever it was upgraded to.
async fn serve(impersonator: Arc<Impersonator>, stream: Upgraded) {
    let upgrades = Arc::new(Mutex::new(None::<(OnUpgrade, OnUpgrade)>));
    let upgraded = upgrades.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        let (impersonator, upgraded) = (impersonator.clone(), upgraded.clone());
        async move {
            let downstream = hyper::upgrade::on(&mut request);
            let mut response = forward(&impersonator, request).await.into_response();
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                *upgraded.lock() = Some((downstream, hyper::upgrade::on(&mut response)));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .serve_connection(stream, service);
    if let Err(error) = connection.with_upgrades().await {
        return tracing::debug!("a stream of the tunnel ended: {error}");
    }
    let Some((downstream, upstream)) = upgrades.lock().take() else { return };
    if let Ok((downstream, upstream)) = tokio::try_join!(downstream, upstream) {
        splice(downstream, upstream).await;
    }
}

async fn forward(impersonator: &Impersonator, request: Request<Incoming>) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, serving::read(Body::new(body), BODY_LIMIT).await?.to_vec());
    let mut response = send(impersonator, request.clone()).await?;
    // The account has been deleted, or the member signs tokens with another key.
    if response.status() == StatusCode::UNAUTHORIZED {
        impersonator.forget_token().await;
        response = send(impersonator, request).await?;
    }
    Ok(response)
}

async fn send(impersonator: &Impersonator, request: Request<Vec<u8>>) -> Result<Response, Failure> {
    let sent = async { anyhow::Ok(impersonator.client().await?.send(request).await?.map(Body::new)) };
    sent.await
        .map_err(|error| Failure::unavailable(format!("the member's agent cannot pass the request on: {error:#}")))
}
