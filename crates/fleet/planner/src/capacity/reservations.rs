//! Counts placements that members do not show yet against their capacity, so that a burst does not pile up.
//!
//! What is in flight is worked out from the binding alone, so it survives a restart.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use navarch_api::Digest;
use navarch_api::binding::{AggregatedStatusItem, Binding, TargetCluster};
use navarch_api::work::ResourceHealth;

use super::demand::Demand;
use super::resources::Resources;
use crate::by_cluster;

/// After this long, what a member does not show is no longer expected.
const TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// What one binding has placed that its members' capacity does not reflect yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InFlight {
    holds: Vec<Hold>,
}

#[derive(Clone, Debug, PartialEq)]
struct Hold {
    cluster: String,
    namespace: String,
    pin: Option<Digest>,
    resources: Resources,
}

/// The replicas of a binding that its aggregated status does not show, for five minutes from when it was scheduled.
pub fn in_flight(binding: &Binding, now: Timestamp) -> InFlight {
    if reservation_expiry(binding).is_none_or(|expires| expires <= now) {
        return InFlight::default();
    }
    let reports = by_cluster::reports(&binding.status.aggregated_status);
    InFlight::beyond(binding, |name| reports.get(name).map_or(0, |report| shown(report)))
}

pub(crate) fn reservation_expiry(binding: &Binding) -> Option<Timestamp> {
    binding.status.last_scheduled_time?.0.checked_add(TIMEOUT).ok()
}

/// A pod that exists is in the member's capacity, whether or not it runs. Health stands in where no count is given.
/// The controllers hold only the counts that [`crate::condense`] keeps.
fn shown(item: &AggregatedStatusItem) -> i64 {
    let count = |field: &str| item.status.as_ref()?[field].as_i64();
    let healthy = if item.health == Some(ResourceHealth::Healthy) { i64::MAX } else { 0 };
    let finished = count("succeeded").unwrap_or_default();
    count("replicas").or(count("active").map(|active| active.saturating_add(finished))).unwrap_or(healthy)
}

impl InFlight {
    /// What the binding's clusters hold beyond `before`. This suits a plan that is not carried out.
    pub fn added(binding: &Binding, before: &[TargetCluster]) -> Self {
        let before = by_cluster::replicas(before);
        Self::beyond(binding, |name| before.get(name).map_or(0, |replicas| units(binding, *replicas)))
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    fn beyond(binding: &Binding, present: impl Fn(&str) -> i64) -> Self {
        let parts = Demand::of(&binding.spec).map(|demand| demand.parts).unwrap_or_default();
        let mut holds = Vec::new();
        for target in &binding.spec.clusters {
            let missing = units(binding, target.replicas).saturating_sub(present(&target.name).max(0));
            holds.extend(parts.iter().filter(|_| missing > 0).map(|part| Hold {
                cluster: target.name.clone(),
                namespace: binding.spec.resource.namespace.clone(),
                pin: part.pin,
                resources: part.pod.times(part.count * missing),
            }));
        }
        Self { holds }
    }
}

fn units(binding: &Binding, replicas: i32) -> i64 {
    if binding.spec.components.is_empty() { replicas.into() } else { 1 }
}

/// All that is in flight, summed for each cluster.
#[derive(Clone, Debug, Default)]
pub struct Reservations {
    by_binding: HashMap<(Option<String>, String), InFlight>,
    by_cluster: HashMap<String, Reserved>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reserved {
    pub(super) all: Resources,
    /// The part of it that is confined to certain nodes, by how it is confined.
    pub(super) pinned: HashMap<Digest, Resources>,
    pub(super) by_namespace: HashMap<String, Resources>,
}

impl Reservations {
    /// Replaces what the binding had reserved, and returns whether that differs. Nothing expires by itself: insert
    /// [`in_flight`] again until it is empty.
    pub fn insert(&mut self, binding: &Binding, flight: InFlight) -> bool {
        let key = (binding.namespace().map(str::to_owned), binding.name().to_owned());
        let previous = self.take(&key).unwrap_or_default();
        for hold in &flight.holds {
            let reserved = self.by_cluster.entry(hold.cluster.clone()).or_default();
            reserved.all += &hold.resources;
            *reserved.by_namespace.entry(hold.namespace.clone()).or_default() += &hold.resources;
            if let Some(pin) = hold.pin {
                *reserved.pinned.entry(pin).or_default() += &hold.resources;
            }
        }
        let differs = previous.holds != flight.holds;
        if !flight.is_empty() {
            self.by_binding.insert(key, flight);
        }
        differs
    }

    /// Returns whether the binding had reserved anything.
    pub fn remove(&mut self, namespace: Option<&str>, name: &str) -> bool {
        self.take(&(namespace.map(str::to_owned), name.to_owned())).is_some()
    }

    pub(crate) fn of(&self, cluster: &str) -> Option<&Reserved> {
        self.by_cluster.get(cluster)
    }

    fn take(&mut self, key: &(Option<String>, String)) -> Option<InFlight> {
        self.by_binding.remove(key).inspect(|flight| self.release(flight))
    }

    fn release(&mut self, flight: &InFlight) {
        for hold in &flight.holds {
            let Some(reserved) = self.by_cluster.get_mut(&hold.cluster) else { continue };
            reserved.all -= &hold.resources;
            if let Some(own) = reserved.by_namespace.get_mut(&hold.namespace) {
                *own -= &hold.resources;
                if own.pods == 0 {
                    reserved.by_namespace.remove(&hold.namespace);
                }
            }
            if let Some((pin, pinned)) = hold.pin.and_then(|pin| Some((pin, reserved.pinned.get_mut(&pin)?))) {
                *pinned -= &hold.resources;
                if pinned.pods == 0 {
                    reserved.pinned.remove(&pin);
                }
            }
            if reserved.all.pods == 0 {
                self.by_cluster.remove(&hold.cluster);
            }
        }
    }
}
