//! The bindings that could not be placed, each with what it waits for, so that a change wakes only those it can help.
//!
//! A binding that is woken leaves the list. If it still cannot be placed, its next plan signs it up again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::{Key, ObjectRef, Quantity, ResourceList};

use super::{Index, Urgency};
use crate::action::Placement;
use crate::affinity::names_cluster;
use crate::capacity::{Capacity, Demand};
use crate::quota::Exceeded;
use crate::reschedule::{follows_readiness, is_evicting};
use crate::schedule::{Failure, Outcome};

#[derive(Default)]
pub(super) struct Waiting {
    all: BTreeMap<Key, Waiter>,
    /// Those of `all` that a change of capacity can concern.
    on_capacity: BTreeSet<Key>,
    /// By namespace, the bindings that were woken for freed quota and have not been planned since.
    offered: HashMap<String, BTreeSet<String>>,
}

struct Waiter {
    template: ObjectRef,
    priority: i32,
    cause: Cause,
}

enum Cause {
    /// Too few clusters are eligible, whatever room they have.
    Eligibility,
    Room,
    /// Any one of these would let it go further.
    Quota(Vec<Shortage>),
    /// Room and quota bear on each other, as when what it uses depends on the clusters that it gets.
    RoomOrQuota,
}

/// A limit that refused a binding.
struct Shortage {
    resource: String,
    limit: Quantity,
    /// What the binding would use in all.
    wanted: Quantity,
}

impl Index {
    /// Notes what a binding that has just been planned waits for, if anything. Call it before its usage is counted.
    pub(super) fn note_waiting(&mut self, placement: &Placement) {
        let (binding, cause) = (&placement.binding, self.cause_of_waiting(placement));
        let (key, waiting) = (binding.key(), &mut self.ledger.waiting);
        waiting.remove(&key);
        let Some(cause) = cause else { return };
        if matches!(cause, Cause::Room | Cause::RoomOrQuota) {
            waiting.on_capacity.insert(key.clone());
        }
        let priority = binding.spec.schedule_priority.as_ref().map_or(0, |it| it.priority);
        waiting.all.insert(key, Waiter { template: binding.template(), priority, cause });
    }

    /// The binding is being deleted, or is gone.
    pub(super) fn stop_waiting(&mut self, key: &Key) {
        self.ledger.waiting.remove(key);
        self.close_offer(key);
    }

    /// A Cluster has changed. Unless `is_retargeted`, only its capacity can have.
    pub(super) fn wake_for_cluster(&mut self, old: Option<&Cluster>, new: Option<&Cluster>, is_retargeted: bool) {
        let waiting = &self.ledger.waiting;
        let (Some(old), Some(new), false) = (old, new, is_retargeted) else {
            return self.wake(waiting.all.keys().cloned().collect());
        };
        if waiting.on_capacity.is_empty() {
            return;
        }
        let (before, after, reserved) = (Capacity::of(old), Capacity::of(new), self.reservations().of(new.name()));
        let is_concerned = |key: &&Key| {
            let (Cause::Room, Some(binding)) = (&waiting.all[*key].cause, self.binding(key)) else { return true };
            let has_other_room =
                |demand: Demand| before.room(&demand, reserved).replicas != after.room(&demand, reserved).replicas;
            binding.spec.placement.as_ref().is_none_or(|placement| names_cluster(placement, new))
                && Demand::of(&binding.spec).is_none_or(has_other_room)
        };
        self.wake(waiting.on_capacity.iter().filter(is_concerned).cloned().collect());
    }

    /// Some room is no longer reserved.
    pub(super) fn wake_for_room(&mut self) {
        self.wake(self.ledger.waiting.on_capacity.iter().cloned().collect());
    }

    /// The namespace's quotas have been edited, or one of its affinity groups has moved.
    pub(super) fn wake_namespace(&mut self, namespace: &str) {
        self.wake(self.ledger.waiting.of(namespace).map(|(key, _)| key.clone()).collect());
    }

    /// The namespace uses less of its quotas. Wakes as many bindings as the rest has room for, highest priority first.
    pub(super) fn offer_quota(&mut self, namespace: &str) {
        let mut waiters: Vec<_> = self.ledger.waiting.of(namespace).collect();
        waiters.sort_by_key(|(_, waiter)| (Reverse(waiter.priority), &waiter.template));
        let (mut promised, mut woken, mut offered) = (ResourceList::new(), Vec::new(), BTreeSet::new());
        for (key, waiter) in waiters {
            let shortages = match &waiter.cause {
                Cause::Quota(shortages) => shortages,
                Cause::RoomOrQuota => {
                    woken.push(key.clone());
                    continue;
                }
                Cause::Eligibility | Cause::Room => continue,
            };
            let fits = |it: &&Shortage| {
                let others = self.used_by_others(key, &it.resource);
                others + promised.get(&it.resource).copied().unwrap_or_default() + it.wanted <= it.limit
            };
            if let Some(Shortage { resource, wanted, .. }) = shortages.iter().find(fits) {
                *promised.entry(resource.clone()).or_default() += *wanted - self.used_by(key, resource);
                offered.insert(key.name.clone());
                woken.push(key.clone());
            }
        }
        if !offered.is_empty() {
            self.ledger.waiting.offered.insert(namespace.to_owned(), offered);
        }
        self.wake(woken);
    }

    /// The binding has taken the quota that it was woken for, or has not. After the last, what is left goes to the next.
    pub(super) fn close_offer(&mut self, key: &Key) {
        let Some(offered) = self.ledger.waiting.offered.get_mut(&key.namespace) else { return };
        if offered.remove(&key.name) && offered.is_empty() {
            self.ledger.waiting.offered.remove(&key.namespace);
            self.offer_quota(&key.namespace);
        }
    }

    fn wake(&mut self, bindings: Vec<Key>) {
        for key in bindings {
            if let Some(waiter) = self.ledger.waiting.remove(&key) {
                self.mark_template(waiter.template, Urgency::Recheck);
            }
        }
    }

    fn cause_of_waiting(&self, Placement { binding, decision, .. }: &Placement) -> Option<Cause> {
        let mut exceeded = Vec::from_iter(&decision.withheld);
        match &decision.schedule.outcome {
            Outcome::Failed(Failure::Quota(refusal)) => exceeded.push(refusal),
            // It may still move at the size that it has, and that can fail for another reason than the one given.
            Outcome::Failed(_) if self.is_on_the_move(binding) => return Some(Cause::RoomOrQuota),
            // A later term of `clusterAffinities` may have failed only for want of room.
            Outcome::Failed(Failure::NoClusterFit { .. } | Failure::TooFewGroups { .. })
                if decision.schedule.passed_over.len() <= 1 =>
            {
                return Some(Cause::Eligibility);
            }
            Outcome::Failed(_) => return Some(Cause::Room),
            _ if exceeded.is_empty() => return None,
            _ => {}
        }
        if self.is_on_the_move(binding) || self.usage_varies_by_cluster(binding) {
            return Some(Cause::RoomOrQuota);
        }
        let shortage = |Exceeded { resource, limit, total, .. }: &Exceeded| Shortage {
            resource: resource.clone(),
            limit: *limit,
            wanted: *total - self.used_by_others(&binding.key(), resource),
        };
        Some(Cause::Quota(exceeded.into_iter().map(shortage).collect()))
    }

    fn is_on_the_move(&self, binding: &Binding) -> bool {
        follows_readiness(binding) || is_evicting(binding, &self.fleet)
    }

    /// A DaemonSet has as many pods as there are nodes, an override can change the requests in one cluster, and
    /// spreading chooses by room how many whole copies there are.
    fn usage_varies_by_cluster(&self, binding: &Binding) -> bool {
        let Some(template) = self.template(&binding.template()) else { return true };
        let Some(placement) = binding.spec.placement.as_ref().filter(|_| binding.spec.runs_pods()) else { return true };
        match placement.is_divided() {
            true => !self.overrides.select(&template.facts).is_empty(),
            false => !placement.spread_constraints.is_empty(),
        }
    }
}

impl Waiting {
    fn of<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Waiter)> {
        self.all.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
    }

    fn remove(&mut self, key: &Key) -> Option<Waiter> {
        self.on_capacity.remove(key);
        self.all.remove(key)
    }
}
