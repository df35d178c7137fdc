//! What members say of the copies that are not well. A view names those that it shows, and never waits for them: they
//! are asked in the background, and an answer that is news makes the page fetch its view again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use navarch_api::ObjectRef;
use navarch_inspect::{Causes, WorkloadStatus, to_diagnose};
use navarch_proxy::cause::Finding;
use navarch_proxy::survey;
use navarch_runtime::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::heartbeat::Heartbeat;

/// A copy is asked about at most this often.
const FRESH: Duration = Duration::from_secs(10);
/// An answer that no page has had renewed is forgotten.
const KEPT: Duration = Duration::from_secs(60);
const MOST_WAITING: usize = 200;

pub struct CauseCache {
    /// By object and cluster.
    answers: Mutex<BTreeMap<ObjectRef, BTreeMap<String, Answer>>>,
    /// Each copy with its generation.
    waiting: Mutex<BTreeMap<(ObjectRef, String), Option<i64>>>,
    wake: Notify,
    changes: Arc<AtomicU64>,
}

struct Answer {
    finding: Finding,
    /// The copy's. What was wrong with one generation says nothing of the next.
    generation: Option<i64>,
    at: Instant,
}

impl CauseCache {
    /// `changes` is raised whenever an answer changes.
    pub fn new(changes: &Arc<AtomicU64>) -> Self {
        Self { answers: Mutex::default(), waiting: Mutex::default(), wake: Notify::new(), changes: changes.clone() }
    }

    /// Has the members asked about the first of these that are not well.
    pub fn want<'a>(&self, workloads: impl Iterator<Item = &'a WorkloadStatus> + Clone) {
        let (mut copies, mut waiting) = (to_diagnose(workloads.clone()).into_iter().peekable(), self.waiting.lock());
        for workload in workloads {
            while let Some(copy) = copies.next_if(|(id, _)| *id == workload.id && waiting.len() < MOST_WAITING) {
                let generation = generation(workload, &copy.1);
                waiting.insert(copy, generation);
            }
        }
        self.wake.notify_one();
    }

    /// What is known of the workload's copies, as they are now.
    pub fn findings(&self, workload: &WorkloadStatus) -> Vec<Finding> {
        let answers = self.answers.lock();
        let Some(answers) = answers.get(&workload.id) else { return Vec::new() };
        let known = workload.to_diagnose().into_iter().filter_map(|cluster| answers.get(cluster));
        let current = known.filter(|answer| answer.generation == generation(workload, &answer.finding.cluster));
        current.map(|answer| answer.finding.clone()).collect()
    }

    pub fn causes(&self, workloads: &[WorkloadStatus]) -> Causes {
        let mut causes = Causes::new();
        for workload in workloads {
            for finding in self.findings(workload) {
                let cause = survey::brief(&finding).map(|cause| (finding.cluster, cause));
                causes.entry(workload.id.clone()).or_default().extend(cause);
            }
        }
        causes
    }

    pub async fn run(&self, hub: &Client, heartbeat: &Heartbeat) -> Infallible {
        loop {
            // Without a page, it wakes only to forget.
            let _ = timeout(FRESH, self.wake.notified()).await;
            let mut due = std::mem::take(&mut *self.waiting.lock());
            // The page goes on showing what was known when the hub was lost.
            if heartbeat.vitals().lost.is_some() {
                continue;
            }
            due.retain(|(object, cluster), generation| !self.is_fresh(object, cluster, *generation));
            let mut found = pin!(survey::find_each(hub, due.keys().cloned().collect()));
            while let Some((object, finding)) = found.next().await {
                let generation = due.get(&(object.clone(), finding.cluster.clone())).copied().flatten();
                self.store(object, Answer { finding, generation, at: Instant::now() });
            }
            self.forget_old();
        }
    }

    fn is_fresh(&self, object: &ObjectRef, cluster: &str, generation: Option<i64>) -> bool {
        let answers = self.answers.lock();
        let answer = answers.get(object).and_then(|answers| answers.get(cluster));
        answer.is_some_and(|answer| answer.generation == generation && answer.at.elapsed() < FRESH)
    }

    fn store(&self, object: ObjectRef, answer: Answer) {
        let mut answers = self.answers.lock();
        let answers = answers.entry(object).or_default();
        let old = answers.get(&answer.finding.cluster);
        let is_news = old.is_none_or(|old| old.finding != answer.finding || old.generation != answer.generation);
        answers.insert(answer.finding.cluster.clone(), answer);
        self.changes.fetch_add(is_news.into(), Ordering::SeqCst);
    }

    fn forget_old(&self) {
        let mut forgotten = 0;
        self.answers.lock().retain(|_, answers| {
            forgotten += answers.extract_if(.., |_, answer| answer.at.elapsed() > KEPT).count() as u64;
            !answers.is_empty()
        });
        self.changes.fetch_add(forgotten, Ordering::SeqCst);
    }
}

fn generation(workload: &WorkloadStatus, cluster: &str) -> Option<i64> {
    let report = workload.binding.status.aggregated_status.iter().find(|report| report.cluster_name == cluster)?;
    report.status.as_ref()?["generation"].as_i64()
}
