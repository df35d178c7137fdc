//! A Pull cluster's side: measures the copies whose Works ask for it, and reports in their status.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::autoscaling::report::{AgentReport, REQUEST, Request};
use navarch_member::Member;
use navarch_planner::StoredWork;
use navarch_runtime::{Client, Controller, Health, Key, Next, Queue, drive};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::listings::Listings;
use super::measure::{Question, measure};
use super::until_next_pass;
use crate::resources::WORKS;
use crate::works::Works;

const WORKERS: usize = 8;
/// With passes 15 s apart, this makes a report at least each minute.
const HEARTBEAT: SignedDuration = SignedDuration::from_secs(42);
/// Lets the member apply a new count before it is read back.
const AFTER_EDIT: Duration = Duration::from_secs(1);

pub struct Reporter {
    hub: Client,
    works: Arc<Works>,
    member: Arc<Member>,
    listings: Listings,
    queue: Arc<Queue<Key>>,
    /// The names of the Works that are measured, by the namespace of their copy.
    measured: Arc<Mutex<BTreeMap<String, HashSet<String>>>>,
}

impl Reporter {
    /// Call this before the Works are listed.
    pub fn new(hub: Client, works: Arc<Works>, member: Arc<Member>) -> Arc<Self> {
        let (queue, measured) = Default::default();
        let reporter = Self { hub, works, member, listings: Listings::default(), queue, measured };
        let (queue, measured) = (reporter.queue.clone(), reporter.measured.clone());
        reporter.works.cache.subscribe(move |key, old, new| {
            let order = |work: &Arc<StoredWork>| Some((work.measure?, work.generation));
            if old.and_then(order) == new.and_then(order) {
                return;
            }
            if let Some(work) = new.or(old) {
                let mut measured = measured.lock();
                let names = measured.entry(work.object_namespace().to_owned()).or_default();
                match new.and_then(order) {
                    Some(_) => names.insert(key.name.clone()),
                    None => names.remove(&key.name),
                };
            }
            queue.add_after(key.clone(), AFTER_EDIT);
        });
        Arc::new(reporter)
    }

    pub async fn run(self: Arc<Self>, health: &Health) -> Infallible {
        drive(Controller::named("measure"), health, &self.queue, WORKERS, |key| self.clone().report(key)).await
    }

    async fn report(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let unused = Vec::from_iter(self.measured.lock().extract_if(.., |_, names| names.is_empty()));
        unused.iter().for_each(|(namespace, _)| self.listings.tidy(Some(namespace)));
        self.listings.tidy(None);
        let Some(stored) = self.works.cache.get(&key) else { return Ok(Next::Done) };
        let request = stored.without_spec().annotation(REQUEST).and_then(Request::decode);
        let (Some(request), Some(id), Some(copy)) = (request, stored.measure, &stored.object) else {
            return self.write(&key, None).await.map(|()| Next::Done);
        };
        let neighbours = self.measured.lock().get(&copy.namespace).map_or(0, HashSet::len);
        let question = Question { cluster: stored.cluster(), copy, metrics: &request.metrics, neighbours };
        let result = measure(&self.member, &self.listings, question).await;
        let report = AgentReport { version: 1, request: id, time: Timestamp::now().into(), result };
        let earlier = stored.status().usage.as_deref().and_then(|it| AgentReport::deserialize(it).ok());
        if earlier.is_none_or(|earlier| is_news(&report, &earlier)) {
            self.write(&key, Some(report)).await?;
        }
        Ok(Next::After(until_next_pass(&copy.namespace)))
    }

    async fn write(&self, key: &Key, report: Option<AgentReport>) -> anyhow::Result<()> {
        let Some(mut work) = self.works.cache.get(key).map(|work| work.without_spec()) else { return Ok(()) };
        let usage = report.map(|report| Box::new(json!(report)));
        if work.status.usage != usage {
            work.status.usage = usage;
            let stored = self.hub.replace::<Box<RawValue>>(&WORKS.status_path(key), &work).await;
            self.works.cache.put(&stored.context("cannot report the workload's metrics")?)?;
        }
        Ok(())
    }
}

fn is_news(report: &AgentReport, earlier: &AgentReport) -> bool {
    let has_moved = match (&report.result, &earlier.result) {
        (Ok(new), Ok(old)) => !new.is_close_to(old),
        (new, old) => new != old,
    };
    has_moved || report.request != earlier.request || report.time.0.duration_since(earlier.time.0).abs() >= HEARTBEAT
}
