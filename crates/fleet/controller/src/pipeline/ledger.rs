//! What the scheduler must remember between bindings: room that is promised and not yet visible in a member, the
//! members of affinity groups, and the templates that wait for room.
//!
//! All of it follows from the stored bindings, but for a choice that is being written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::ResourceList;
use navarch_api::binding::Binding;
use navarch_planner::{Neighbours, Outcome, Reservations, in_flight};
use navarch_runtime::{Key, Next};

use super::{Urgency, enqueue};
use crate::hub::Hub;
use crate::scoped::scope;
use crate::templates::TemplateKey;

/// How often a reservation that its member never confirms is checked for expiry.
const EXPIRY_POLL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Ledger {
    pub reservations: Reservations,
    pub neighbours: Neighbours,
    unplaced: HashSet<TemplateKey>,
    /// What the bindings that are being written will use of their quotas.
    promised: HashMap<Key, ResourceList>,
}

impl Ledger {
    pub fn note(&mut self, template: &TemplateKey, binding: &Binding, outcome: &Outcome, now: Timestamp) {
        match outcome {
            Outcome::Failed(_) => drop(self.unplaced.insert(template.clone())),
            Outcome::Placed(_) => self.record(binding, now),
            Outcome::Unchanged | Outcome::Skipped(_) => {}
        }
    }

    pub fn promise(&mut self, binding: Key, usage: ResourceList) {
        self.promised.insert(binding, usage);
    }

    /// The binding's write has ended. Returns whether it had a promise.
    pub fn redeem(&mut self, binding: &Key) -> bool {
        self.promised.remove(binding).is_some()
    }

    /// By the binding's name.
    pub fn promised_in(&self, namespace: &str) -> BTreeMap<String, ResourceList> {
        let within = self.promised.iter().filter(|(key, _)| key.namespace == namespace);
        within.map(|(key, usage)| (key.name.clone(), usage.clone())).collect()
    }

    fn record(&mut self, binding: &Binding, now: Timestamp) {
        self.neighbours.insert(binding);
        self.reservations.insert(binding, in_flight(binding, now));
    }
}

/// A binding's spec has been stored, by the pipeline or by anyone else.
pub fn binding_stored(hub: &Hub, key: &Key, old: Option<&Arc<Binding>>, new: Option<&Arc<Binding>>) {
    match new {
        // A binding that the pipeline has just created has no status yet, and its reservation is made already.
        Some(binding) if old.is_none() && binding.status.last_scheduled_time.is_some() => {
            hub.ledger.lock().record(binding, Timestamp::now());
        }
        Some(binding) => hub.ledger.lock().neighbours.insert(binding),
        None => {
            let mut ledger = hub.ledger.lock();
            ledger.neighbours.remove(scope(key), &key.name);
            old.iter().for_each(|old| _ = ledger.unplaced.remove(&TemplateKey::referenced(&old.spec.resource)));
        }
    }
    let placed =
        |binding: &Arc<Binding>| (binding.spec.workload_affinity_groups.clone(), binding.spec.clusters.clone());
    let used = |binding: &Arc<Binding>| navarch_planner::quota::usage(&binding.spec);
    let has_quota = || scope(key).is_some_and(|namespace| !hub.quotas.in_namespace(namespace).is_empty());
    if old.is_some_and(|old| old.spec.workload_affinity_groups.is_some()) && old.map(placed) != new.map(placed)
        || old.is_some() && has_quota() && old.map(used) != new.map(used)
    {
        retry_unplaced(hub);
    }
}

/// Gives back the room of replicas that their members now show. It runs a moment after a binding's status changes,
/// when the Cluster's own summary has caught up with them.
pub async fn settle(hub: Arc<Hub>, key: Key) -> anyhow::Result<Next> {
    let mut ledger = hub.ledger.lock();
    let (changed, next) = match hub.bindings.get(&key).as_deref().cloned() {
        Some(mut binding) => {
            crate::status::recall_scheduling(&hub, &mut binding);
            let flight = in_flight(&binding, Timestamp::now());
            let next = if flight.is_empty() { Next::Done } else { Next::After(EXPIRY_POLL) };
            (ledger.reservations.insert(&binding, flight), next)
        }
        None => {
            ledger.neighbours.remove(scope(&key), &key.name);
            (ledger.reservations.remove(scope(&key), &key.name), Next::Done)
        }
    };
    drop(ledger);
    if changed {
        retry_unplaced(&hub);
    }
    Ok(next)
}

/// There may be room now for what found none. Each template that still finds none signs up again.
pub fn retry_unplaced(hub: &Hub) {
    let unplaced = std::mem::take(&mut hub.ledger.lock().unplaced);
    unplaced.into_iter().for_each(|template| enqueue(hub, template, Urgency::Recheck));
}
