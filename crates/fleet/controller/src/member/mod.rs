//! Applies the Works of one cluster, keeps them applied, and reports how they fare.
//!
//! A [`Member`] has its own client, queues and watches, so a cluster that hangs holds up only itself. It needs nothing
//! from the hub but its Works and the interpreter's rules.

mod adopt;
mod apply;
mod execute;
mod latecomers;
mod objects;
mod owed;
mod remove;
mod replace;
mod report;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use navarch_api::names;
use navarch_runtime::{Client, Key, Queue, Recorder};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::execute::Record;
use self::latecomers::Vacancy;
use self::objects::Objects;
pub use self::owed::Owed;
use crate::backlog::Backlog;
use crate::metrics::Metrics;
use crate::rules::Rules;
use crate::works::{StoredWork, Works};
use navarch_runtime::{Controller, drive};

/// How the message of a Work that could not be applied begins.
pub const REFUSAL_PREFIX: &str = "cannot apply ";
const APPLY_WORKERS: usize = 8;
const REPORT_WORKERS: usize = 4;
/// The priority of a Work that is only looked over, so that a fresh change passes it.
const RECHECK: i64 = -1;
/// That of a changed Work, which passes a burst of new ones.
const EDIT: i64 = 1;

/// What all members share.
#[derive(Clone)]
pub struct Upstream {
    pub works: Arc<Works>,
    pub rules: Arc<Rules>,
    pub events: Arc<Recorder>,
    pub metrics: Metrics,
    /// An agent has none.
    pub hub: Option<Arc<dyn Pace>>,
}

/// What the hub's controllers are about to do, which reports give way to.
pub trait Pace: Send + Sync {
    /// Whether more Works are about to arrive.
    fn is_busy(&self) -> bool;
    /// Whether new templates are about to get the status that [`Member::foretell`] gives.
    fn is_foretelling(&self) -> bool;
    /// Whether the first reports for a binding can wait until a burst is over.
    fn can_wait(&self, binding: &Key) -> bool;
    /// A report that waits has changed, so what was foretold from it may be wrong.
    fn reconsider(&self, binding: &Key);
}

pub struct Member {
    name: String,
    namespace: String,
    client: Client,
    upstream: Upstream,
    pub objects: Objects,
    /// Names of Works to apply or remove.
    deliveries: Arc<Queue<String>>,
    /// Names of Works whose status may have changed.
    reports: Arc<Queue<String>>,
    /// What this process did for each Work. It only saves requests: the Work and the member hold all that matters.
    records: Mutex<HashMap<String, Record>>,
    owed: Arc<Owed>,
    vacancies: Mutex<Vec<Vacancy>>,
    vacated: Notify,
    backlog: Backlog<String>,
    progressed: Mutex<Instant>,
    reachable: AtomicBool,
    leaving: AtomicBool,
    /// Notified when a CRD has been written, which changes the APIs that the member serves.
    pub wrote_crd: Notify,
}

impl Member {
    /// A member that does nothing until it is told that its cluster is reachable.
    pub fn new(name: &str, client: Client, upstream: Upstream) -> Arc<Self> {
        let namespace = names::execution_namespace(name);
        let (deliveries, reports) = (Arc::<Queue<String>>::default(), Arc::<Queue<String>>::default());
        Arc::new(Self {
            objects: Objects::new(client.clone(), namespace.clone(), deliveries.clone(), reports.clone()),
            name: name.to_owned(),
            namespace,
            client,
            upstream,
            deliveries,
            reports,
            records: Mutex::default(),
            owed: Arc::default(),
            vacancies: Mutex::default(),
            vacated: Notify::new(),
            backlog: Backlog::default(),
            progressed: Mutex::new(Instant::now()),
            reachable: AtomicBool::new(false),
            leaving: AtomicBool::new(false),
            wrote_crd: Notify::new(),
        })
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        self.deliveries.reserve(crate::FRESH_FIRST);
        self.upstream.metrics.delivering(&self.name, &self.owed);
        self.upstream.works.in_cluster(&self.name).iter().for_each(|it| self.owed.follow(&it.key.name, Some(it)));
        let controller = |name| Controller { name, cluster: self.name.clone() };
        let metrics = &self.upstream.metrics.health;
        let execute = |name| self.clone().execute(name);
        let report = |name| self.clone().report(name);
        tokio::select! {
            never = drive(controller("execution"), metrics, &self.deliveries, APPLY_WORKERS, execute) => never,
            never = drive(controller("work-status"), metrics, &self.reports, REPORT_WORKERS, report) => never,
            never = self.remove_latecomers() => never,
            never = self.backlog.unpark(&self.reports, || self.holds_first_reports().into()) => never,
        }
    }

    pub fn work_changed(&self, key: &Key, old: Option<&StoredWork>, new: Option<&StoredWork>) {
        fn orders(work: &StoredWork) -> (&str, Option<&str>, i64, bool, bool) {
            (&work.uid, work.id.as_deref(), work.generation, work.terminating, work.held)
        }
        if old.map(orders) != new.map(orders) {
            self.owed.follow(&key.name, new);
            let is_edit = old.is_some() && new.is_some_and(|new| !new.terminating);
            self.deliveries.add_with_priority(key.name.clone(), if is_edit { EDIT } else { 0 });
        }
    }

    /// Looks over every Work again.
    fn recheck(&self) {
        for work in self.upstream.works.in_cluster(&self.name) {
            let is_due = !work.answered || work.terminating;
            self.deliveries.add_with_priority(work.key.name.clone(), if is_due { 0 } else { RECHECK });
        }
    }

    /// What is retained, reflected and healthy may be different now.
    pub fn rules_changed(&self) {
        self.records.lock().values_mut().flat_map(|record| &mut record.copies).for_each(|copy| copy.settled = None);
        self.recheck();
    }

    /// Works wait, without attempts or errors, while their cluster is unreachable.
    pub fn set_reachable(&self, reachable: bool) {
        if !self.reachable.swap(reachable, Ordering::SeqCst) && reachable {
            self.recheck();
        }
    }

    /// The Cluster is being deleted, so removal no longer waits for objects that are slow to go.
    pub fn set_leaving(&self) {
        if !self.leaving.swap(true, Ordering::SeqCst) {
            self.recheck();
        }
    }

    /// Whether it has a backlog and is getting through it, so that a missing report will come.
    pub fn is_catching_up(&self) -> bool {
        self.backlog.is_parking() || self.deliveries.depth() + self.reports.depth() > 0 && self.is_progressing()
    }

    pub fn is_delivering(&self) -> bool {
        self.deliveries.depth() > 0 && self.is_progressing()
    }

    fn is_progressing(&self) -> bool {
        self.progressed.lock().elapsed() < Duration::from_secs(2)
    }

    fn work(&self, name: &str) -> Option<Arc<StoredWork>> {
        self.upstream.works.get(&Key::new(&self.namespace, name))
    }

    fn count_write(&self, verb: &str) {
        self.upstream.metrics.wrote_to_member(&self.name, verb);
    }
}
