//! Light stand-ins for member clusters, so that one machine can show what a thousand of them cost a hub.
//!
//! Each is a TLS port on loopback that stores what it is sent, and lists and watches it. It asks for no credentials,
//! validates nothing and tracks no field's manager: an apply replaces the object. So they are for measuring a hub, and
//! never for testing how members are written.

mod discovery;
mod object;
mod refusal;
mod requests;
mod rollout;
mod selector;
mod server;
mod store;
mod verbs;
mod watcher;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Leaf};
use navarch_runtime::Key;
use navarch_runtime::tls::Acceptor;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::discovery::Discovery;
use self::rollout::Rollouts;
use self::store::Store;
use super::api::Api;
use super::arrivals::Arrivals;

const CERTIFICATE_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Members that serve until this is dropped.
pub struct Fleet {
    /// The PEM certificate that signs every member's.
    pub authority: String,
    members: Vec<Arc<Member>>,
    shared: Arc<Shared>,
    tasks: JoinSet<Infallible>,
}

pub struct Member {
    pub address: SocketAddr,
    number: usize,
    store: Mutex<Store>,
    shared: Arc<Shared>,
}

struct Shared {
    tls: Acceptor,
    discovery: Discovery,
    rollouts: Rollouts,
    arrivals: Arc<Arrivals>,
    writes: AtomicU64,
}

impl Fleet {
    /// Its members serve the built-in kinds of `model`, and note in `arrivals` each new spec of a Deployment.
    pub async fn like(model: &Api, arrivals: Arc<Arrivals>) -> anyhow::Result<Self> {
        let now = Timestamp::now();
        let authority = Authority::generate("light members", now, CERTIFICATE_LIFETIME)?;
        let serving = authority.issue(&Leaf::server("light member", ["127.0.0.1"]), now, CERTIFICATE_LIFETIME)?;
        let mut tasks = JoinSet::new();
        let shared = Shared {
            tls: Acceptor::holding(&serving.certificate, &serving.key)?,
            discovery: Discovery::copy(model).await?,
            rollouts: Rollouts::start(&mut tasks),
            arrivals,
            writes: AtomicU64::new(0),
        };
        Ok(Self { authority: authority.certificate().to_owned(), members: Vec::new(), shared: Arc::new(shared), tasks })
    }

    pub async fn add(&mut self) -> anyhow::Result<Arc<Member>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot open a member's port")?;
        let member = Arc::new(Member {
            address: listener.local_addr()?,
            number: self.members.len(),
            store: Mutex::default(),
            shared: self.shared.clone(),
        });
        self.tasks.spawn(server::serve(listener, member.clone()));
        self.members.push(member.clone());
        Ok(member)
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    /// How many writes the members have accepted, also those that changed nothing.
    pub fn writes(&self) -> u64 {
        self.shared.writes.load(Ordering::Relaxed)
    }
}

impl Member {
    pub fn has_namespace(&self, name: &str) -> bool {
        let kind = self.shared.discovery.kind("v1", "namespaces");
        kind.is_some_and(|kind| self.store.lock().get(kind, &Key::cluster(name)).is_some())
    }

    pub fn deployments(&self) -> usize {
        self.shared.discovery.kind("apps/v1", "deployments").map_or(0, |kind| self.store.lock().count(kind))
    }
}
