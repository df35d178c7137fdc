//! What every controller does around its reconcile: timing, retrying, and logging an error once.

use std::convert::Infallible;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;

use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::{Health, Next, Queue};

/// A controller, and the cluster that it serves if there is one of it per member.
#[derive(Clone)]
pub struct Controller {
    pub name: &'static str,
    pub cluster: String,
}

impl Controller {
    pub fn named(name: &'static str) -> Self {
        Self { name, cluster: String::new() }
    }
}

/// Runs `reconcile` on the keys of `queue`, at most `workers` at a time, until the future is dropped.
pub async fn drive<K, F>(
    controller: Controller,
    health: &Health,
    queue: &Arc<Queue<K>>,
    workers: usize,
    reconcile: impl Fn(K) -> F,
) -> Infallible
where
    K: Clone + Eq + Hash + Display + Send + Sync + 'static,
    F: Future<Output = anyhow::Result<Next>> + Send + 'static,
{
    drive_several(&[controller], |_| 0, health, queue, workers, reconcile).await
}

/// The same for controllers that share a queue and its workers. `owner` gives the position of a key's controller.
/// The queue's depth is reported under the first one's name.
pub async fn drive_several<K, F>(
    controllers: &[Controller],
    owner: fn(&K) -> usize,
    health: &Health,
    queue: &Arc<Queue<K>>,
    workers: usize,
    reconcile: impl Fn(K) -> F,
) -> Infallible
where
    K: Clone + Eq + Hash + Display + Send + Sync + 'static,
    F: Future<Output = anyhow::Result<Next>> + Send + 'static,
{
    let start = |controller: &Controller| {
        health.metrics.started(controller);
        Arc::new(Running { controller: controller.clone(), metrics: health.metrics.clone() })
    };
    let all: Vec<_> = controllers.iter().map(start).collect();
    let timed = |key: K| {
        health.metrics.queued(&controllers[0], queue.depth());
        let (running, started, work) = (all[owner(&key)].clone(), Instant::now(), Box::pin(reconcile(key.clone())));
        async move {
            let result = work.await;
            running.metrics.reconciled(&running.controller, started.elapsed());
            result.unwrap_or_else(|error| running.retry(&key, &error))
        }
    };
    queue.run(workers, timed).await
}

struct Running {
    controller: Controller,
    metrics: Metrics,
}

impl Running {
    fn retry(&self, key: &dyn Display, error: &anyhow::Error) -> Next {
        let Controller { name, cluster } = &self.controller;
        let cluster = Some(cluster.as_str()).filter(|cluster| !cluster.is_empty());
        // Losing a race with another writer is part of normal operation.
        if error.downcast_ref::<crate::Error>().is_some_and(|e| e.is_conflict() || e.is_not_found()) {
            tracing::debug!(controller = name, cluster, object = %key, "{error:#}");
        } else {
            self.metrics.failed(&self.controller);
            tracing::warn!(controller = name, cluster, object = %key, "{error:#}");
        }
        Next::Retry
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.metrics.stopped(&self.controller);
    }
}
