//! Runs a process's controllers whenever it holds their Lease.
//!
//! Each term starts from fresh state, and nothing of it outlives the loss of the Lease, or a restore of etcd.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;

use crate::history::History;
use crate::lease::{Elector, Timing};
use crate::{Client, Health, Key, Pending};

pub struct Manager {
    elector: Elector,
    history: Arc<History>,
    health: Health,
    pending: Option<Pending>,
    standby_limit: Duration,
}

/// One turn at waiting for the Lease and holding it.
pub struct Term {
    elector: OwnedMutexGuard<Elector>,
    health: Health,
    pending: Option<Pending>,
    standby_limit: Duration,
}

impl Manager {
    /// A process that finds its `identity` on the Lease resumes at once, so no two may run with the same one.
    pub fn new(client: &Client, lease: Key, identity: String, health: &Health) -> Self {
        let elector = Elector::new(client, lease, identity);
        Self {
            elector,
            history: client.history.clone(),
            health: health.clone(),
            pending: None,
            standby_limit: Duration::MAX,
        }
    }

    /// Keeps the process unready from this call until its first term's caches are synced. Later terms do not count: a
    /// deposed leader goes on answering requests while it lists again.
    pub fn unready_until_synced(self, reason: &'static str) -> Self {
        Self { pending: Some(self.health.pending(reason)), ..self }
    }

    pub fn with_timing(mut self, timing: Timing) -> Self {
        self.elector.timing = timing;
        self
    }

    /// Ends a term that has waited this long for the Lease, to free what its undrained queues have collected.
    pub fn with_standby_limit(self, standby_limit: Duration) -> Self {
        Self { standby_limit, ..self }
    }

    /// `client`, made to refuse each write unless this process leads at that moment.
    pub fn fence(&self, client: &Client) -> Client {
        let mut fenced = client.clone();
        fenced.fence = Some(self.elector.fence());
        fenced
    }

    /// Calls `run_term` for one term after another until `stop` is cancelled, and then releases the Lease.
    pub async fn run<F: Future<Output = ()>>(self, stop: &CancellationToken, mut run_term: impl FnMut(Term) -> F) {
        let Self { elector, history, health, mut pending, standby_limit } = self;
        let elector = Arc::new(Mutex::new(elector));
        let terms = async {
            loop {
                let elector = elector.clone().lock_owned().await;
                let term = Term { elector, health: health.clone(), pending: pending.take(), standby_limit };
                // Unboxed, a process's controllers nest deeply enough to overflow a thread's stack.
                let (epoch, term) = (history.epoch(), Box::pin(run_term(term)));
                tokio::select! {
                    biased;
                    // What the controllers remember, such as the generations that they applied, may never have happened.
                    () = history.ended(epoch) => {}
                    () = term => {}
                }
            }
        };
        stop.run_until_cancelled(terms).await;
        elector.lock().await.resign().await;
    }
}

impl Term {
    /// Waits for the Lease, then runs `controllers`. Returns when the Lease is lost, having dropped them.
    pub async fn lead(mut self, controllers: impl Future<Output = Infallible>) {
        drop(self.pending.take());
        if tokio::time::timeout(self.standby_limit, self.elector.acquire()).await.is_ok() {
            self.elector.lead(&self.health, controllers).await;
        }
    }

    /// Like [`Self::lead`], but runs `watches` from the start and asks for the Lease only once they are `synced`. So a
    /// standby takes over with warm caches.
    pub async fn watch_and_lead(
        self,
        watches: impl Future,
        synced: impl Future<Output = ()>,
        controllers: impl Future<Output = Infallible>,
    ) {
        let lead = async {
            synced.await;
            self.lead(controllers).await;
        };
        tokio::select! {
            () = lead => {}
            _ = watches => {}
        }
    }
}
