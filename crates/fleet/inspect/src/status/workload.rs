//! How one workload stands, and what of that needs a person. `status` and the dashboard both say this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::binding::{AggregatedStatusItem, Binding, ReasonCode};
use navarch_api::ending::Sign;
use navarch_api::keys::annotation;
use navarch_api::keys::condition::{FULLY_APPLIED, SCHEDULED, SETTLED};
use navarch_api::policy::PurgeMode;
use navarch_api::{ObjectRef, abridge, condition, kinds};
use navarch_planner::{PolicyRef, Wait, by_cluster};
use serde::Serialize;

use super::Trouble;
use crate::{Delivery, DeliveryState, Note};

/// How many clusters a message names.
const NAMED: usize = 3;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub api_version: String,
    #[serde(flatten)]
    pub id: ObjectRef,
    pub policy: Option<PolicyRef>,
    pub scheduled: bool,
    /// The worst of its clusters', or `Failed` if it cannot be scheduled.
    pub state: DeliveryState,
    /// The scheduler's share for each cluster. Empty for an object that has no replicas.
    pub replicas: BTreeMap<String, i32>,
    pub delivery: Vec<Delivery>,
    /// Set if a cluster's loss has left it without a pod in any cluster that is ready. It says which cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<String>,
    /// Why it cannot be scheduled, or cannot end a move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// What all this was read from.
    #[serde(skip)]
    pub binding: Arc<Binding>,
}

/// Copies of which the same is to be said.
pub struct Alike<'a> {
    pub state: DeliveryState,
    pub clusters: Vec<&'a str>,
    pub message: String,
}

impl WorkloadStatus {
    /// `unready` says why a cluster is not ready, if it is not.
    pub(super) fn of(binding: &Arc<Binding>, unready: impl Fn(&str) -> Option<String>) -> Self {
        let (spec, conditions) = (&binding.spec, &binding.status.conditions);
        let reports = by_cluster::reports(&binding.status.aggregated_status);
        let unpurged = unpurged(binding, &unready);
        let delivery = deliveries(binding, &unready, unpurged);
        let scheduling_failure = condition::find(conditions, SCHEDULED).filter(|it| !it.is_true());
        let stalled_move = condition::find(conditions, SETTLED).filter(|it| Wait::is_trouble_reason(&it.reason));
        let obstacle = match scheduling_failure {
            Some(failure) => Some(format!("not scheduled: {}", failure.message)),
            // The planner takes a purge that cannot end for a replacement that is late.
            None => stalled_move.filter(|_| unpurged.is_none()).map(|it| it.message.clone()),
        };
        let scheduled = condition::is_true(conditions, SCHEDULED);
        let state = match delivery.iter().map(|it| it.state).min() {
            _ if scheduling_failure.is_some() => DeliveryState::Failed,
            Some(worst) => worst,
            // It is scaled to zero, and no cluster needs a copy.
            None if scheduled => DeliveryState::Applied,
            None => DeliveryState::Pending,
        };
        let has_replicas = spec.has_replicas();
        Self {
            api_version: spec.resource.api_version.clone(),
            id: spec.resource.object(),
            policy: claimant(binding),
            scheduled,
            state,
            replicas: spec.clusters.iter().filter(|_| has_replicas).map(|it| (it.name.clone(), it.replicas)).collect(),
            outage: outage(binding, &delivery, &reports, unpurged),
            obstacle,
            delivery,
            binding: binding.clone(),
        }
    }

    /// A cluster that is not ready is a problem of its own, and is repeated only for a workload that has no other.
    pub fn troubles(&self) -> Vec<Trouble> {
        let trouble = |clusters: Vec<&str>, message: String| Trouble {
            id: self.id.clone(),
            clusters: clusters.into_iter().map(String::from).collect(),
            message,
        };
        let outage = self.outage.iter().map(|why| format!("whether it runs is unknown: {why}"));
        let of_whole = outage.chain(self.obstacle.clone()).map(|message| trouble(vec![], message));
        let of_copies = self.alike(DeliveryState::is_broken).into_iter().map(|it| trouble(it.clusters, it.message));
        of_whole.chain(of_copies).collect()
    }

    /// The copies in the chosen states, worst first. Those that differ only in their counts are summed up.
    pub fn alike(&self, is_chosen: impl Fn(DeliveryState) -> bool) -> Vec<Alike<'_>> {
        let mut groups = BTreeMap::<_, Vec<&Delivery>>::new();
        for copy in self.delivery.iter().filter(|copy| is_chosen(copy.state)) {
            groups.entry((copy.state, copy.without_counts(), &copy.cause)).or_default().push(copy);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|copies| (copies[0].state, copies[0].cluster.as_str()));
        let mut alike = Vec::new();
        for copies in groups {
            let clusters = copies.iter().map(|copy| copy.cluster.as_str()).collect();
            alike.push(Alike { state: copies[0].state, clusters, message: Delivery::sum_up(&copies) });
        }
        alike
    }

    /// The clusters whose pods and Events may say more than their reports do, worst first.
    pub fn to_diagnose(&self) -> Vec<&str> {
        let mut copies = Vec::from_iter(self.delivery.iter().filter(|copy| copy.may_have_cause()));
        copies.sort_by_key(|copy| copy.state);
        copies.into_iter().map(|copy| copy.cluster.as_str()).collect()
    }

    /// What it waits for that comes by itself.
    pub(super) fn progress(&self) -> Option<Trouble> {
        let trouble = |clusters, message| Trouble { id: self.id.clone(), clusters, message };
        let changing = self.alike(|state| matches!(state, DeliveryState::Updating | DeliveryState::Pending));
        if let Some(Alike { clusters, message, .. }) = changing.into_iter().next() {
            return Some(trouble(clusters.into_iter().map(String::from).collect(), message));
        }
        let (conditions, generation) = (&self.binding.status.conditions, self.binding.metadata.generation);
        let reported_on = condition::find(conditions, FULLY_APPLIED).and_then(|it| it.observed_generation);
        let message = match condition::find(conditions, SETTLED) {
            Some(unsettled) => &unsettled.message,
            None if self.state == DeliveryState::Pending => "it has no cluster yet",
            None if reported_on.is_some() && reported_on < generation => "its latest change is not reported on yet",
            None => return None,
        };
        Some(trouble(vec![], message.to_owned()))
    }
}

fn deliveries(binding: &Binding, unready: impl Fn(&str) -> Option<String>, unpurged: Option<&str>) -> Vec<Delivery> {
    let reports = by_cluster::reports(&binding.status.aggregated_status);
    let targets: BTreeSet<_> = binding.spec.target_names().collect();
    let names: BTreeSet<_> = targets.iter().chain(reports.keys()).copied().collect();
    let deliver = |name: &str| {
        let (report, unready) = (reports.get(name).copied(), unready(name));
        let blocked = match (report, unpurged) {
            _ if binding.spec.suspends(name) => Some((DeliveryState::Held, Note::suspended())),
            (Some(report), Some(old)) if report.reason == Some(ReasonCode::Purging) => {
                let why = format!("purgeMode is Directly, so it waits until {old} is back or is unjoined");
                Some((DeliveryState::Stuck, Note::new("Purging", why)))
            }
            // A copy that a move has yet to remove is reported as not applied, and that is no fault.
            (Some(report), _) if !report.applied && !targets.contains(name) => {
                Some((DeliveryState::Held, Note::new("Leaving", &report.applied_message)))
            }
            _ => None,
        };
        let mut copy = Delivery::of(name, unready, blocked.as_ref().map(|(state, why)| (*state, why)), report);
        // A copy that was deleted cannot say how many pods it lacks.
        if copy.replicas.is_none() && copy.ready_replicas.is_some() && copy.state == DeliveryState::Failed {
            let share = binding.spec.clusters.iter().find(|it| it.name == name && binding.spec.has_replicas());
            copy.replicas = share.map(|share| share.replicas.into());
            copy.ready_replicas = copy.replicas.and(copy.ready_replicas);
        }
        copy
    };
    names.into_iter().map(deliver).collect()
}

/// A cluster that is down, and whose copy must be deleted before any other is written.
fn unpurged(binding: &Binding, unready: impl Fn(&str) -> Option<String>) -> Option<&str> {
    let waits = binding.status.aggregated_status.iter().any(|it| it.reason == Some(ReasonCode::Purging));
    let tasks = binding.spec.graceful_eviction_tasks.iter();
    let purged = tasks.filter(|task| waits && task.purge_mode.is_some_and(PurgeMode::is_direct));
    purged.map(|task| task.from_cluster.as_str()).find(|cluster| unready(cluster).is_some())
}

fn outage(
    binding: &Binding,
    delivery: &[Delivery],
    reports: &BTreeMap<&str, &AggregatedStatusItem>,
    unpurged: Option<&str>,
) -> Option<String> {
    let is_down = |copy: &&Delivery| copy.state == DeliveryState::ClusterNotReady;
    let down: BTreeSet<_> = delivery.iter().filter(is_down).map(|it| it.cluster.as_str()).chain(unpurged).collect();
    if down.is_empty() {
        return None;
    }
    let (spec, id) = (&binding.spec, binding.spec.resource.object());
    let status = |copy: &Delivery| reports.get(copy.cluster.as_str()).and_then(|report| report.status.as_deref());
    let has_ended = |copy: &Delivery| Sign::of(&id.group, &id.kind).zip(status(copy)).and_then(|(it, of)| it.read(of));
    let wants_pods =
        spec.replicas > 0 || !spec.components.is_empty() || delivery.iter().any(|it| it.replicas > Some(0));
    let is_finished = delivery.iter().filter(is_down).all(|copy| has_ended(copy).is_some()) && unpurged.is_none();
    // A kind that counts no pods is taken to run wherever it has a status.
    let serves = |copy: &Delivery| !is_down(&copy) && copy.ready_replicas.map_or(status(copy).is_some(), |it| it > 0);
    // Then the fault is its own, and the loss is not what to look into.
    let had_none =
        |copy: &Delivery| status(copy).is_some_and(|it| it["specReplicas"].is_i64() && it["readyReplicas"].is_null());
    let was_broken = delivery.iter().any(|copy| copy.state == DeliveryState::Unhealthy)
        && unpurged.is_none()
        && delivery.iter().filter(is_down).all(had_none);
    if !wants_pods || is_finished || was_broken || delivery.iter().any(serves) {
        return None;
    }
    let verb = if down.len() == 1 { "is" } else { "are" };
    Some(format!("{} {verb} not ready", abridge(&Vec::from_iter(down), NAMED)))
}

fn claimant(binding: &Binding) -> Option<PolicyRef> {
    let (kind, name) = match binding.annotation(annotation::POLICY_NAME) {
        Some(name) => (kinds::PROPAGATION_POLICY, name),
        None if let Some(name) = binding.annotation(navarch_api::keys::label::SERVICE_NAME) => {
            (kinds::MULTI_CLUSTER_SERVICE, name)
        }
        None => (kinds::CLUSTER_PROPAGATION_POLICY, binding.annotation(annotation::CLUSTER_POLICY_NAME)?),
    };
    let namespace = binding.namespace().filter(|_| kind.namespaced).map(Into::into);
    Some(PolicyRef { kind: kind.kind, namespace, name: name.into() })
}
