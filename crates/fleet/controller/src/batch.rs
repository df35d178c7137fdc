//! Clusters that wait for the same job. One run takes all of them, so what they share is written once.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_runtime::{Next, Queue};
use parking_lot::Mutex;

use crate::queues::All;

#[derive(Default)]
pub struct Batch {
    pub queue: Arc<Queue<All>>,
    clusters: Mutex<BTreeSet<String>>,
}

impl Batch {
    pub fn add(&self, clusters: impl IntoIterator<Item = String>) {
        self.clusters.lock().extend(clusters);
        self.queue.add(All);
    }

    /// The clusters of a job that fails wait again.
    pub async fn run(&self, job: impl AsyncFnOnce(&BTreeSet<String>) -> anyhow::Result<Next>) -> anyhow::Result<Next> {
        let mut clusters = std::mem::take(&mut *self.clusters.lock());
        let next = job(&clusters).await;
        if !matches!(next, Ok(Next::Done)) {
            self.clusters.lock().append(&mut clusters);
        }
        next
    }
}
