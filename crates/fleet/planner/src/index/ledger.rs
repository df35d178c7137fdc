//! What the scheduler must remember between bindings: room that is promised and not yet visible in a member, what each
//! namespace uses of its quotas, the members of affinity groups, and the templates that wait for room.
//!
//! All of it follows from the stored bindings, but for a choice that is being written.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::{Binding, BindingStatus};
use navarch_api::quota::Quota;
use navarch_api::{Key, Quantity, ResourceList};

use super::presence::Presence;
use super::waiting::Waiting;
use super::{Dirty, Index, Urgency, in_namespace, replace};
use crate::action::Placement;
use crate::capacity::{InFlight, Reservations, in_flight, reservation_expiry};
use crate::quota::{Allowance, counted, larger, total};
use crate::schedule::{Neighbours, Outcome};

#[derive(Default)]
pub(super) struct Ledger {
    reservations: Reservations,
    neighbours: Neighbours,
    pub waiting: Waiting,
    pub presence: Presence,
    /// Only for the namespaces that have a quota.
    usage: HashMap<String, Usage>,
}

#[derive(Default)]
struct Usage {
    by_binding: HashMap<String, ResourceList>,
    total: ResourceList,
}

impl Usage {
    /// Returns whether the binding uses less of something than it did.
    fn set(&mut self, binding: &str, used: ResourceList) -> bool {
        let before = self.by_binding.remove(binding).unwrap_or_default();
        let has_fallen = before.iter().any(|(name, amount)| used.get(name).is_none_or(|now| now < amount));
        self.total = total([without(&self.total, &before), used.clone()]);
        if !used.is_empty() {
            self.by_binding.insert(binding.to_owned(), used);
        }
        has_fallen
    }
}

impl Index {
    pub fn quota(&self, key: &Key) -> Option<&Arc<Quota>> {
        self.quotas.get(key)
    }

    pub(crate) fn reservations(&self) -> &Reservations {
        &self.ledger.reservations
    }

    pub(crate) fn neighbours(&self) -> &Neighbours {
        &self.ledger.neighbours
    }

    /// The quotas of the binding's namespace, and what its other bindings use. `None` if it has no quota.
    pub(crate) fn allowance(&self, binding: &Binding) -> Option<Allowance> {
        let namespace = binding.namespace()?;
        let usage = self.ledger.usage.get(namespace)?;
        let others = without(&usage.total, usage.by_binding.get(binding.name()).unwrap_or(&ResourceList::new()));
        Some(Allowance::new(in_namespace(&self.quotas, namespace).map(Arc::as_ref), [others]))
    }

    pub fn set_quota(&mut self, key: &Key, new: Option<Arc<Quota>>) {
        let old = replace(&mut self.quotas, key, new.clone());
        self.dirty.push(Dirty::Quota(key.clone()));
        let had_quota = self.ledger.usage.contains_key(&key.namespace);
        if in_namespace(&self.quotas, &key.namespace).next().is_none() {
            self.ledger.usage.remove(&key.namespace);
        } else if !self.ledger.usage.contains_key(&key.namespace) {
            let mut usage = Usage::default();
            for binding in self.bindings_in(&key.namespace) {
                usage.set(binding.name(), counted(binding));
            }
            self.ledger.usage.insert(key.namespace.clone(), usage);
        }
        // Only in a namespace with a quota does a binding record what it uses.
        if had_quota != self.ledger.usage.contains_key(&key.namespace) {
            let templates = Vec::from_iter(self.bindings_in(&key.namespace).map(|binding| binding.template()));
            self.mark_templates(templates, Urgency::Recheck);
        }
        if old.as_ref().map(|it| &it.spec) != new.as_ref().map(|it| &it.spec) {
            self.wake_namespace(&key.namespace);
        }
    }

    /// Gives back the room of replicas that their members now show, and returns when the rest expires. Call it a moment
    /// after the binding's status has changed, when the Cluster's own summary has caught up with them.
    pub fn refresh_reservation(&mut self, key: &Key, now: Timestamp) -> Option<Timestamp> {
        let Some(stored) = self.binding(key) else {
            if self.ledger.reservations.remove(key.scope(), &key.name) {
                self.wake_for_room();
            }
            return None;
        };
        let aggregated_status = stored.status.aggregated_status.clone();
        let status = BindingStatus { aggregated_status, ..self.scheduling_of(stored) };
        let binding = Binding { metadata: stored.metadata.clone(), spec: stored.spec.clone(), status };
        let flight = in_flight(&binding, now);
        let expiry = reservation_expiry(&binding).filter(|_| !flight.is_empty());
        if self.ledger.reservations.insert(&binding, flight) {
            self.wake_for_room();
        }
        expiry
    }

    /// Replaces what the binding has reserved, for a dry run that knows better than the clock.
    pub fn set_reservation(&mut self, binding: &Binding, flight: InFlight) {
        self.ledger.reservations.insert(binding, flight);
    }

    /// A placement was reserved and could not be stored, so the room is free for others.
    pub fn cancel_reservation(&mut self, key: &Key, now: Timestamp) {
        let stored = self.binding(key).cloned();
        self.account_for(key, stored.as_deref(), stored.as_deref(), now);
        self.refresh_reservation(key, now);
    }

    pub(super) fn reserve_room(&mut self, placement: &Placement, now: Timestamp) {
        let binding = &placement.binding;
        self.note_waiting(placement);
        if matches!(placement.decision.schedule.outcome, Outcome::Placed(_)) {
            self.ledger.neighbours.insert(binding);
            let had_room = self.ledger.reservations.remove(binding.namespace(), binding.name());
            self.ledger.reservations.insert(binding, in_flight(binding, now));
            if had_room {
                self.wake_for_room();
            }
        }
        // Until the write has ended, either the old or the new binding may be the one that counts.
        if let Some(usage) = binding.namespace().and_then(|namespace| self.ledger.usage.get_mut(namespace)) {
            let before = usage.by_binding.get(binding.name()).cloned().unwrap_or_default();
            usage.set(binding.name(), larger(before, &counted(binding)));
        }
        self.close_offer(&binding.key());
    }

    /// A binding's spec has been stored, by the controllers or by anyone else.
    pub(super) fn account_for(&mut self, key: &Key, old: Option<&Binding>, new: Option<&Binding>, now: Timestamp) {
        match new {
            Some(binding) => self.ledger.neighbours.insert(binding),
            None => self.ledger.neighbours.remove(key.scope(), &key.name),
        }
        self.refile_presence(key, old, new);
        // A binding that has just been created has no status yet, and its reservation is made already.
        if let (None, Some(listed)) = (old, new)
            && listed.status.last_scheduled_time.is_some()
        {
            self.ledger.reservations.insert(listed, in_flight(listed, now));
        }
        if old.is_some() && new.is_none_or(Binding::is_terminating) {
            self.stop_waiting(key);
        }
        let usage = self.ledger.usage.get_mut(&key.namespace);
        let frees_quota = usage.is_some_and(|it| it.set(&key.name, new.map(counted).unwrap_or_default()));
        let group_and_clusters = |it: &Binding| (it.spec.workload_affinity_groups.clone(), it.spec.clusters.clone());
        let moves_group = old.is_some_and(|old| old.spec.workload_affinity_groups.is_some())
            && old.map(group_and_clusters) != new.map(group_and_clusters);
        if moves_group {
            self.wake_namespace(&key.namespace);
        } else if frees_quota {
            self.offer_quota(&key.namespace);
        }
    }

    /// How much of a resource the binding counts for in its namespace's quotas.
    pub(super) fn used_by(&self, binding: &Key, resource: &str) -> Quantity {
        let own = self.ledger.usage.get(&binding.namespace).and_then(|usage| usage.by_binding.get(&binding.name));
        own.and_then(|own| own.get(resource)).copied().unwrap_or_default()
    }

    pub(super) fn used_by_others(&self, binding: &Key, resource: &str) -> Quantity {
        let all = self.ledger.usage.get(&binding.namespace).and_then(|usage| usage.total.get(resource));
        all.copied().unwrap_or_default() - self.used_by(binding, resource)
    }

    /// What a DaemonSet uses follows its clusters' nodes.
    pub(super) fn mark_counted_daemon_sets(&mut self) {
        let bindings = self.ledger.usage.keys().flat_map(|namespace| self.bindings_in(namespace));
        let templates = bindings.filter(|it| it.spec.resource.kind == "DaemonSet").map(|binding| binding.template());
        self.mark_templates(Vec::from_iter(templates), Urgency::Recheck);
    }

    pub(super) fn mark_quotas(&mut self, namespace: &str) {
        self.dirty.extend(in_namespace(&self.quotas, namespace).map(|quota| Dirty::Quota(quota.key())));
    }
}

fn without(total: &ResourceList, part: &ResourceList) -> ResourceList {
    let left = total.iter().map(|(name, amount)| (name.clone(), *amount - part.get(name).copied().unwrap_or_default()));
    left.filter(|(_, amount)| !amount.is_zero()).collect()
}
