//! The hub's end: the tunnels that this replica holds, and the way to those that another does.
//!
//! Replicas know nothing of each other. One that lacks a tunnel sends an upgrade to the hub, which passes each to a replica
//! of its choice, until one lands on the holder. That takes no address, port or network policy of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Request, StatusCode, header};
use hyper::client::conn::http1;
use hyper::rt::Executor;
use hyper::upgrade::{OnUpgrade, Upgraded};
use navarch_api::kinds;
use navarch_membership::objects::resource;
use navarch_membership::pull::Identity;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Cache, Client, Health, Key, Scope};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::metric::OpenTunnels;
use crate::mux::{MAX_STREAMS, OpenError, Opener, Tasks};
use crate::{agent_of, attach, splice};

/// Of five replicas, the holder is missed in one search of 45,000.
const SEARCH_ATTEMPTS: usize = 48;
/// Later attempts pause, which gives an agent that is reconnecting the time to arrive.
const QUICK_ATTEMPTS: usize = 8;
const SEARCH_PAUSE: Duration = Duration::from_millis(50);
/// Less than `clusters/*` gives a member.
const SEARCH_LIMIT: Duration = Duration::from_secs(9);
/// More than the agent gives the member, so that its own account of a silence arrives.
const ANSWER_LIMIT: Duration = Duration::from_secs(40);
const SYNC_LIMIT: Duration = Duration::from_secs(5);
/// The hub checks an agent's certificate and rights only when it connects.
const MAX_AGE: Duration = Duration::from_secs(3600);
const READ_BUFFER: usize = 64 << 10;

/// Someone whom the hub has signed in.
pub struct Peer<'a> {
    pub user: &'a HeaderValue,
    pub groups: &'a [HeaderValue],
}

pub struct Tunnels {
    hub: Client,
    own_user: OnceCell<String>,
    /// For each Cluster, who may open its tunnel. It is watched only once an agent has tried to.
    agents: Cache<Option<Identity>>,
    in_use: CancellationToken,
    held: Arc<Mutex<HashMap<String, Held>>>,
    open: OpenTunnels,
    stop: CancellationToken,
    tasks: Tasks,
}

/// The tunnels of one registration: the one in use, and older ones that still carry streams.
struct Held {
    agent: Identity,
    tasks: Tasks,
    current: Option<Arc<Opener>>,
}

impl Tunnels {
    /// At `stop` the agents are sent to other replicas, and at `close` every stream ends.
    pub fn new(hub: Client, health: &Health, stop: CancellationToken, close: CancellationToken) -> Arc<Self> {
        let decode = |json: &str| Ok(agent_of(&navarch_membership::decode_cluster(json)?));
        let agents = Cache::decoding(resource(&kinds::CLUSTER), decode);
        let (held, open) = (Arc::<Mutex<HashMap<String, Held>>>::default(), OpenTunnels::register(health));
        let (watched, gauge) = (held.clone(), open.clone());
        agents.subscribe(move |key, _, agent| {
            let (mut held, agent) = (watched.lock(), agent.and_then(|agent| agent.as_ref().as_ref()));
            if let Some(ended) = held.get(&key.name).filter(|it| Some(&it.agent) != agent) {
                ended.tasks.0.cancel();
                held.remove(&key.name);
                gauge.forget(&key.name);
            }
        });
        let (own_user, in_use) = Default::default();
        Arc::new(Self { hub, own_user, agents, in_use, held, open, stop, tasks: Tasks(close) })
    }

    pub async fn follow_hub(&self) -> Infallible {
        self.in_use.cancelled().await;
        self.agents.run(&self.hub, &Scope::all()).await
    }

    /// Sends a request to the member. With `is_silent`, its agent is known to be away, and is not searched for.
    pub async fn send(
        &self,
        agent: &Identity,
        is_silent: bool,
        request: Request<Vec<u8>>,
    ) -> Result<Response, Failure> {
        let attempts = if is_silent { 1 } else { SEARCH_ATTEMPTS };
        let stream = timeout(SEARCH_LIMIT, self.search(agent, attempts)).await.unwrap_or_else(|_| Err(down()))?;
        let exchange = async {
            let (mut sender, connection) = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(stream).await?;
            self.tasks.execute(connection.with_upgrades());
            sender.send_request(request.map(Body::from)).await
        };
        match timeout(ANSWER_LIMIT, exchange).await {
            Ok(Ok(response)) => Ok(response.map(Body::new)),
            Ok(Err(error)) => Err(Failure::unavailable(format!("its tunnel broke ({error}); try again"))),
            Err(_) => Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, "its agent did not answer in time")),
        }
    }

    /// Answers `clusters/NAME/attach`.
    pub async fn attach(self: &Arc<Self>, cluster: &str, peer: Peer<'_>, mut request: Request<Body>) -> Response {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, _) = request.into_parts();
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let agent = Identity { cluster: cluster.to_owned(), registration: text(attach::REGISTRATION).to_owned() };
        let answer = match text(header::UPGRADE.as_str()) {
            attach::TUNNEL => self.accept(agent, peer, upgrade).await,
            attach::STREAM => self.lend(&agent, peer, upgrade).await,
            _ => Err(Failure::bad_request(
                "only a cluster's agent attaches to it; reach the member at clusters/NAME/proxy",
            )),
        };
        // The hub closes the connection of an upgrade that is refused, so its client must not use that again.
        answer.unwrap_or_else(|failure| ([(header::CONNECTION, "close")], failure).into_response())
    }

    async fn accept(
        self: &Arc<Self>,
        agent: Identity,
        peer: Peer<'_>,
        upgrade: OnUpgrade,
    ) -> Result<Response, Failure> {
        let (name, group) = (agent.cluster.clone(), agent.group());
        // RBAC alone would let an administrator, or an agent with a binding too many, receive other people's requests.
        if !peer.groups.iter().any(|it| *it == group) {
            return Err(Failure::new(StatusCode::FORBIDDEN, format!("only the agent of {name} may open its tunnel")));
        }
        self.in_use.cancel();
        if timeout(SYNC_LIMIT, self.agents.synced()).await.is_err() || self.stop.is_cancelled() {
            return Err(Failure::unavailable("this replica of `navarch serve` is starting or stopping"));
        }
        // Under the lock, so that a later change of the Cluster finds the entry.
        let mut held = self.held.lock();
        if self.agents.get(&Key::cluster(&name)).is_none_or(|allowed| allowed.as_ref().as_ref() != Some(&agent)) {
            return Err(Failure::new(StatusCode::FORBIDDEN, format!("Cluster {name} asks this agent for no tunnel")));
        }
        let new = || Held { agent, tasks: Tasks(self.tasks.0.child_token()), current: None };
        let (tasks, tunnels) = (held.entry(name.clone()).or_insert_with(new).tasks.clone(), self.clone());
        tasks.clone().execute(async move {
            if let Err(error) = tunnels.hold(&name, upgrade, &tasks).await {
                tracing::warn!(cluster = name, "cannot take its tunnel: {error:#}");
            }
        });
        Ok(attach::accepted(attach::TUNNEL))
    }

    async fn hold(&self, cluster: &str, upgrade: OnUpgrade, tasks: &Tasks) -> anyhow::Result<()> {
        let opener = Arc::new(Opener::over(upgrade.await?, tasks).await?);
        // Once the tasks are cancelled, an entry of this name is a later registration's.
        if let Some(held) = self.held.lock().get_mut(cluster).filter(|_| !tasks.0.is_cancelled()) {
            if let Some(older) = held.current.replace(opener.clone()) {
                older.closed.cancel();
            }
            self.open.set(cluster, true);
        }
        tokio::select! {
            () = opener.closed.cancelled() => {}
            () = self.stop.cancelled() => {}
            () = sleep(MAX_AGE.mul_f64(0.75 + fastrand::f64() / 4.0)) => {}
        }
        if let Some(held) = self.held.lock().get_mut(cluster)
            && held.current.take_if(|current| Arc::ptr_eq(current, &opener)).is_some()
        {
            self.open.set(cluster, false);
        }
        opener.retire().await;
        Ok(())
    }

    /// Gives another replica a stream. That one says whom the member is to take it for, so nobody else may have one.
    async fn lend(&self, agent: &Identity, peer: Peer<'_>, upgrade: OnUpgrade) -> Result<Response, Failure> {
        if peer.user != self.own_user.get_or_try_init(|| self.hub.own_user()).await? {
            let message = "only `navarch serve` may use a tunnel itself; reach the member at clusters/NAME/proxy";
            return Err(Failure::new(StatusCode::FORBIDDEN, message));
        }
        let elsewhere = || Failure::new(StatusCode::MISDIRECTED_REQUEST, "this replica does not hold the tunnel");
        let stream = self.open_here(agent).await?.ok_or_else(elsewhere)?;
        self.tasks.execute(async move {
            if let Ok(borrower) = upgrade.await {
                splice(borrower, stream).await;
            }
        });
        Ok(attach::accepted(attach::STREAM))
    }

    /// Nothing of the request has been sent yet, so every failure can be tried again.
    async fn search(&self, agent: &Identity, attempts: usize) -> Result<Upgraded, Failure> {
        for attempt in 0..attempts {
            if let Some(stream) = self.open_here(agent).await? {
                return Ok(stream);
            }
            match attach::dial(&self.hub, agent, attach::STREAM).await {
                Ok(stream) => return Ok(stream),
                Err(failure) if matches!(failure.code.as_u16(), 403 | 429) => return Err(failure),
                Err(_) if attempt < QUICK_ATTEMPTS => {}
                Err(_) => sleep(SEARCH_PAUSE).await,
            }
        }
        Err(down())
    }

    async fn open_here(&self, agent: &Identity) -> Result<Option<Upgraded>, Failure> {
        let current = |held: &Held| held.current.clone().filter(|it| held.agent == *agent && !it.closed.is_cancelled());
        let Some(opener) = self.held.lock().get(&agent.cluster).and_then(current) else { return Ok(None) };
        match opener.open().await {
            Ok(stream) => Ok(Some(stream)),
            Err(OpenError::Full) => Err(Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("its tunnel carries {MAX_STREAMS} requests already; end some watches, logs or sessions"),
            )),
            // The agent may have come back at another replica already.
            Err(OpenError::Broken) => {
                opener.closed.cancel();
                Ok(None)
            }
        }
    }
}

fn down() -> Failure {
    Failure::unavailable(
        "its tunnel is down; check that its agent runs, is as new as the hub and can reach it (the agent's log says why \
         not), or use the cluster's own kubeconfig",
    )
}
