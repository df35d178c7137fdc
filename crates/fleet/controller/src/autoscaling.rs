//! FederatedHPA and CronFederatedHPA. `navarch_planner::autoscale` decides, and this reads and writes for it.
//!
//! - `federated` makes a pass over each FederatedHPA, with the answers that `survey` gathers.
//! - `measure` reads one cluster, in the hub for a Push cluster and in its `agent` for a Pull one.
//! - `requests` tells agents what to measure.
//!
//! A hub without autoscalers pays for two empty watches, and asks no member anything.

pub mod agent;
mod cron;
mod federated;
mod listings;
mod measure;
mod metrics_api;
mod requests;
mod scale;
mod status;
mod survey;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{self, CRON_FEDERATED_HPA, FEDERATED_HPA, FederatedHpa};
use navarch_member::RESYNC_DELAY;
use navarch_runtime::{Cache, Controller, Health, Key, Queue, Scope, drive, together};

use self::federated::Memory;
use self::listings::Listings;
use crate::executor::Executor;
use crate::members::Members;
use crate::resources;
use crate::scoped::typed;

const PERIOD: Duration = Duration::from_secs(15);
const WORKERS: usize = 16;

pub struct Autoscaling {
    executor: Arc<Executor>,
    members: Arc<Members>,
    autoscalers: Cache<FederatedHpa>,
    crons: Cache<CronFederatedHpa>,
    memory: Memory,
    listings: Listings,
    /// The Works that ask their agent to measure.
    requests: Arc<Queue<Key>>,
}

impl Autoscaling {
    /// Call this before the Works are listed.
    pub fn new(executor: Arc<Executor>, members: Arc<Members>) -> Arc<Self> {
        let autoscalers = Cache::decoding(resources::of(&FEDERATED_HPA), |json| {
            let mut autoscaler: FederatedHpa = serde_json::from_str(json)?;
            autoscaler.metadata.managed_fields = None;
            autoscaling::default(&mut autoscaler);
            Ok(autoscaler)
        });
        let crons = typed(&CRON_FEDERATED_HPA, |it: &mut CronFederatedHpa| &mut it.metadata);
        let requests = requests::follow(&executor.works);
        let (memory, listings) = Default::default();
        Arc::new(Self { executor, members, autoscalers, crons, memory, listings, requests })
    }

    pub async fn run(self: Arc<Self>, health: &Health) -> Infallible {
        let (passes, timers) = (Arc::<Queue<Key>>::default(), Arc::<Queue<Key>>::default());
        let (edited, changed) = (passes.clone(), timers.clone());
        self.autoscalers.subscribe(move |key, old, new| {
            let version = |it: &Arc<FederatedHpa>| (it.metadata.uid.clone(), it.metadata.generation);
            if old.map(version) != new.map(version) {
                edited.add(key.clone());
            }
        });
        self.crons.subscribe(move |key, _, _| changed.add(key.clone()));
        let (client, all, named) = (&self.executor.client, Scope::all(), Controller::named);
        let federated = async {
            // Until the members are connected, each would pass for silent.
            tokio::join!(self.autoscalers.synced(), tokio::time::sleep(RESYNC_DELAY));
            let withdraw = |work| self.clone().withdraw_request(work);
            let controllers = vec![
                drive(named("federated-hpa"), health, &passes, WORKERS, |key| self.clone().pass(key)).boxed(),
                drive(named("measure-requests"), health, &self.requests, 1, withdraw).boxed(),
            ];
            together(controllers).await
        };
        let parts = vec![
            self.autoscalers.run(client, &all).boxed(),
            self.crons.run(client, &all).boxed(),
            federated.boxed(),
            drive(named("cron-federated-hpa"), health, &timers, 4, |key| self.clone().run_rules(key)).boxed(),
        ];
        together(parts).await
    }
}

/// The time until the namespace's next pass. Its autoscalers go together, so that they can share what is listed, and
/// namespaces are spread over the period.
fn until_next_pass(namespace: &str) -> Duration {
    let (period, offset) = (PERIOD.as_millis() as u64, u64::from(navarch_api::names::fnv1a(namespace.as_bytes())));
    let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
    let left = Duration::from_millis(period - (now + offset) % period);
    if left < PERIOD / 5 { left + PERIOD } else { left }
}
