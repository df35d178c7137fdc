//! Applies the deliveries of one cluster, keeps them applied, and publishes what it observes of their objects.
//!
//! A [`Member`] has its own client, queues and watches, so a cluster that hangs holds up only itself. It needs nothing
//! from the hub but its [`Deliveries`] and the interpreter's rules, and runs alike in the hub and in a pull agent.

mod adopt;
mod apply;
mod delivery;
mod drift;
pub mod endpoints;
mod execute;
mod immutable;
mod imports;
mod intrusions;
mod late_writes;
mod metrics;
mod objects;
mod observe;
pub mod occupants;
mod record;
mod release;
mod remove;
mod replace;
mod stateful_sets;
mod undelivered;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use navarch_api::cluster::LimitedAccess;
use navarch_api::names;
use navarch_interpreter::Interpreter;
use navarch_runtime::{Class, Client, Controller, Crowd, Key, Queue, Rank, Recorder, drive};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use crate::delivery::{Deliveries, Delivery, Intent, LastAnswer};
use crate::late_writes::Tombstone;
pub use crate::metrics::Metrics;
pub use crate::objects::Objects;
use crate::record::Record;
use crate::undelivered::Undelivered;

const APPLY_WORKERS: usize = 8;
const OBSERVE_WORKERS: usize = 4;
/// For this long after a start, what has changed does not share the processor with what is only looked over.
pub const RESYNC_DELAY: Duration = Duration::from_secs(3);

/// What a member needs of the process that runs it.
pub struct Context {
    /// The UID of the hub's system namespace, which outlasts a restore. `None` for an agent that may not read it.
    pub hub: Option<String>,
    pub deliveries: Box<dyn Deliveries>,
    pub rules: watch::Receiver<Arc<Interpreter>>,
    pub events: Arc<Recorder>,
    pub metrics: Metrics,
    /// The members that this process writes to.
    pub crowd: Crowd,
    /// What has been applied before is looked over this much later than [`RESYNC_DELAY`].
    pub stagger: Duration,
}

pub struct Member {
    name: String,
    /// The namespace that its objects' annotations name.
    namespace: String,
    client: Client,
    context: Context,
    started: Instant,
    pub objects: Objects,
    /// Names of deliveries to apply or remove.
    to_apply: Arc<Queue<String>>,
    /// Names of deliveries whose objects may have changed.
    to_observe: Arc<Queue<String>>,
    /// What this process did for each delivery. It only saves requests: the hub and the member hold all that matters.
    records: Mutex<HashMap<String, Box<Record>>>,
    undelivered: Arc<Undelivered>,
    tombstones: Mutex<HashMap<(String, Key), Tombstone>>,
    tombstone_added: Notify,
    /// The UIDs of the deliveries that an earlier process began to remove, and whose objects it had never seen.
    inherited_removals: Mutex<HashSet<String>>,
    limit: Mutex<Option<LimitedAccess>>,
    reachable: AtomicBool,
    leaving: AtomicBool,
    /// Notified when a CRD has been written, which changes the APIs that the member serves.
    pub wrote_crd: Notify,
    /// Notified when the endpoints of other Services may be wanted.
    pub endpoints_requested: Notify,
}

impl Member {
    /// A member that does nothing until it is told that its cluster is reachable.
    pub fn new(name: &str, client: Client, context: Context) -> Arc<Self> {
        let namespace = names::execution_namespace(name);
        let (to_apply, to_observe) =
            (Arc::new(Queue::in_crowd(context.crowd.clone())), Arc::<Queue<String>>::default());
        Arc::new(Self {
            objects: Objects::new(client.clone(), namespace.clone(), to_apply.clone(), to_observe.clone()),
            name: name.to_owned(),
            namespace,
            client,
            context,
            started: Instant::now(),
            to_apply,
            to_observe,
            records: Mutex::default(),
            undelivered: Arc::default(),
            tombstones: Mutex::default(),
            tombstone_added: Notify::new(),
            inherited_removals: Mutex::default(),
            limit: Mutex::default(),
            reachable: AtomicBool::new(false),
            leaving: AtomicBool::new(false),
            wrote_crd: Notify::new(),
            endpoints_requested: Notify::new(),
        })
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        let metrics = &self.context.metrics;
        metrics.delivering(&self.name, &self.undelivered);
        for delivery in self.context.deliveries.all() {
            self.undelivered.follow(&delivery);
            if delivery.intent == Intent::Remove
                && self.context.deliveries.observation(&delivery.key.name).objects.is_empty()
            {
                self.inherited_removals.lock().insert(delivery.uid);
            }
        }
        let (controller, health) = (|name| Controller { name, cluster: self.name.clone() }, &metrics.health);
        let execute = |name| self.clone().execute(name);
        let observe = |name| self.clone().observe(name);
        tokio::select! {
            never = drive(controller("execution"), health, &self.to_apply, APPLY_WORKERS, execute) => never,
            never = drive(controller("work-status"), health, &self.to_observe, OBSERVE_WORKERS, observe) => never,
            never = self.remove_late_writes() => never,
            never = self.follow_rules() => never,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A delivery is new, or asks for something else. This only queues it, and reads no [`Deliveries`].
    pub fn changed(&self, delivery: &Delivery, class: Class) {
        self.undelivered.follow(delivery);
        self.to_apply.schedule(delivery.key.name.clone(), Rank::new(&delivery.namespace, class), Duration::ZERO);
    }

    /// The same for a delivery that is gone.
    pub fn forget(&self, name: &str) {
        self.undelivered.remove(name);
        self.to_apply.add(name.to_owned());
    }

    /// Deliveries wait, without attempts or errors, while their cluster is unreachable.
    pub fn set_reachable(&self, reachable: bool) {
        if !self.reachable.swap(reachable, Ordering::SeqCst) && reachable {
            self.recheck();
        }
    }

    /// What the cluster's owner has put out of our reach is left there when its delivery ends.
    pub fn set_limit(&self, limit: Option<LimitedAccess>) {
        *self.limit.lock() = limit;
    }

    /// The Cluster is being deleted, so removal no longer waits for objects that are slow to go.
    pub fn set_leaving(&self) {
        if !self.leaving.swap(true, Ordering::SeqCst) {
            self.recheck();
        }
    }

    /// Looks over every delivery again.
    pub fn recheck(&self) {
        let resync_delay = (RESYNC_DELAY + self.context.stagger).saturating_sub(self.started.elapsed());
        for Delivery { key, namespace, answer, intent, .. } in self.context.deliveries.all() {
            if answer == LastAnswer::None || intent == Intent::Remove {
                self.to_apply.schedule(key.name, Rank::new(&namespace, Class::Delivery), Duration::ZERO);
            } else {
                self.to_apply.schedule(key.name, Rank::new(&namespace, Class::Recheck), resync_delay);
            }
        }
    }

    /// With new rules, what is retained, reflected and healthy may be different.
    async fn follow_rules(&self) -> Infallible {
        let mut rules = self.context.rules.clone();
        while rules.changed().await.is_ok() {
            for copy in self.records.lock().values_mut().flat_map(|record| &mut record.copies) {
                copy.settled = None;
            }
            self.recheck();
        }
        std::future::pending().await
    }

    fn rules(&self) -> Arc<Interpreter> {
        self.context.rules.borrow().clone()
    }

    fn count_write(&self, verb: &str) {
        self.context.metrics.wrote(&self.name, verb);
    }
}
