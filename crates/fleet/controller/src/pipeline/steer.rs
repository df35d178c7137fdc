//! Gathers what `navarch_planner::steer` needs for one binding, and announces what it decides.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::condition;
use navarch_api::keys::condition::SETTLED;
use navarch_planner::quota::{self, Allowance};
use navarch_planner::{Circumstances, Outcome, Request, Steered};
use navarch_runtime::finalizers::key_of;

use super::obstacle::Obstacle;
use super::{Ledger, Pass};
use crate::hub::Hub;
use crate::status;

impl Pass<'_> {
    /// Bindings are steered one at a time, each seeing the choices made before it, even those not stored yet. That is
    /// what keeps capacity and quotas exact in a burst.
    pub(super) fn steer(&self, binding: &mut Binding, stored: Option<&Binding>, is_undeliverable: bool) -> Steered {
        let (hub, now) = (self.hub, Timestamp::now());
        let mut ledger = hub.ledger.lock();
        let fleet = hub.fleet.read();
        let Ledger { reservations, neighbours, .. } = &*ledger;
        let request = Request { binding, fleet: &fleet, reservations, neighbours, allowed: &self.allowed, now };
        // A copy that waits for a larger share has the one that a move gave it, so its health counts.
        let current = stored
            .filter(|_| navarch_planner::is_steered(&request))
            .map(|it| (it, status::copies(hub, it, &Obstacle::Unscaled.to_string())));
        let copies =
            current.as_ref().filter(|(it, _)| it.spec == binding.spec).and_then(|(_, copies)| copies.as_deref());
        let allowance = allowance(hub, &ledger, binding);
        let circumstances = Circumstances {
            copies,
            is_undeliverable,
            is_needed_in: &|cluster| is_needed_in(hub, binding, cluster),
            quota: allowance.as_ref().map(|allowance| (allowance, stored.map(|it| &it.spec))),
        };
        let mut steered = navarch_planner::steer(&request, &circumstances);
        drop(fleet);
        // This pass finds out how the copies stand, as the first after a restart must, and the next one acts on it.
        if current.is_some_and(|(_, copies)| copies.is_none()) {
            steered.again = Some(now);
        }
        let was_waiting = condition::find(&binding.status.conditions, SETTLED).map(|it| it.message.clone());
        steered.apply(binding);
        ledger.note(self.key, binding, &steered.schedule.outcome, now);
        if allowance.is_some() {
            ledger.promise(key_of(&binding.metadata), quota::usage(&binding.spec));
        }
        for wait in steered.waits.iter().filter(|wait| wait.is_trouble()) {
            if !was_waiting.as_ref().is_some_and(|message| message.contains(&wait.to_string())) {
                hub.events.warn(self.template.subject(), "EvictWorkloadFromClusterFailed", wait.to_string());
            }
        }
        steered
    }

    /// Whether steering the binding again would find nothing to do.
    pub(super) fn is_at_rest(&self, binding: &Binding, steered: &Steered) -> bool {
        let ledger = self.hub.ledger.lock();
        let (Ledger { reservations, neighbours, .. }, fleet) = (&*ledger, self.hub.fleet.read());
        let request =
            Request { binding, fleet: &fleet, reservations, neighbours, allowed: &self.allowed, now: Timestamp::now() };
        matches!(steered.schedule.outcome, Outcome::Placed(_) | Outcome::Unchanged)
            && !navarch_planner::is_steered(&request)
    }

    /// Call this once the binding is stored.
    pub(super) fn announce(&self, steered: &Steered) {
        if let Outcome::Failed(failure) = &steered.schedule.outcome {
            self.hub.events.warn(self.template.subject(), "ScheduleBindingFailed", failure.to_string());
        }
        for step in &steered.moves {
            self.hub.metrics.moved(step.reason());
            self.hub.events.note(self.template.subject(), step.reason(), step.to_string());
        }
    }
}

/// `None` unless the binding's namespace has a quota.
fn allowance(hub: &Hub, ledger: &Ledger, binding: &Binding) -> Option<Allowance> {
    let namespace = binding.namespace()?;
    let quotas = Some(hub.quotas.in_namespace(namespace)).filter(|quotas| !quotas.is_empty())?;
    let mut used = ledger.promised_in(namespace);
    for other in hub.bindings.namespaced.in_namespace(namespace) {
        let entry = used.entry(other.name().to_owned()).or_default();
        *entry = quota::larger(quota::usage(&other.spec), entry);
    }
    used.remove(binding.name());
    Some(Allowance::new(quotas.iter().map(Arc::as_ref), used.into_values()))
}

/// What runs no pods leaves a cluster after the workloads of its namespace, and what has no namespace leaves last.
fn is_needed_in(hub: &Hub, binding: &Binding, cluster: &str) -> bool {
    let runs_pods = |it: &Binding| it.spec.has_replicas() || !it.spec.components.is_empty();
    let may_need_it = |other: &Binding| match binding.namespace() {
        Some(_) => other.namespace() == binding.namespace() && runs_pods(other),
        None => other.namespace().is_some(),
    };
    let others = || hub.works.in_cluster(cluster).into_iter().filter(|work| !work.terminating);
    !runs_pods(binding)
        && others().filter_map(|work| hub.bindings.get(work.binding.as_ref()?)).any(|it| may_need_it(&it))
}
