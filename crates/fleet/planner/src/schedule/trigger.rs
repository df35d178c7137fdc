//! Says why a binding must be placed again, from its stored state alone.

use navarch_api::binding::TargetCluster;
use navarch_api::policy::{ClusterAffinityTerm, Placement};
use navarch_api::{condition, keys};
use serde::Serialize;

use super::Rejection;
use super::filter::Filter;
use super::workload::Workload;

/// Why a binding was placed.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum Trigger {
    #[error("it had no placement")]
    New,
    #[error("a reschedule was requested")]
    Requested,
    #[error("a cluster that it prefers has recovered")]
    Failback,
    #[error("its policy's placement changed")]
    PlacementChanged,
    #[error("it cannot stay in {cluster}: {rejection}")]
    ClusterLost { cluster: String, rejection: Rejection },
    #[error("its clusters' replicas differ from what it asks for")]
    ReplicasChanged,
    #[error("no earlier attempt is known to have succeeded")]
    Retry,
    #[error("another cluster became eligible")]
    ClusterGained,
    #[error("its clusters no longer meet its spread constraints")]
    SpreadBroken,
}

pub(super) fn find(workload: &Workload) -> Option<Trigger> {
    let binding = workload.request.binding;
    let Some(applied) = binding.annotation(keys::annotation::APPLIED_PLACEMENT) else { return Some(Trigger::New) };
    let in_use = &binding.status.scheduler_observed_affinity_name;
    if workload.fresh {
        Some(Trigger::Requested)
    } else if !serde_json::from_str(applied).is_ok_and(|applied| is_equivalent(&applied, workload.placement, in_use)) {
        Some(Trigger::PlacementChanged)
    } else if let Some(lost) = lost_cluster(workload) {
        Some(lost)
    } else if replicas_changed(workload) {
        Some(Trigger::ReplicasChanged)
    } else {
        (!condition::is_true(&binding.status.conditions, keys::condition::SCHEDULED)).then_some(Trigger::Retry)
    }
}

/// With `clusterAffinities`, only the term in use counts, and workload affinity does not.
fn is_equivalent(applied: &Placement, wanted: &Placement, in_use: &str) -> bool {
    fn term<'a>(placement: &'a Placement, name: &str) -> Option<&'a ClusterAffinityTerm> {
        placement.cluster_affinities.iter().find(|term| term.affinity_name == name)
    }
    applied == wanted
        || (term(wanted, in_use).is_some()
            && term(applied, in_use) == term(wanted, in_use)
            && applied.cluster_tolerations == wanted.cluster_tolerations
            && applied.spread_constraints == wanted.spread_constraints
            && applied.replica_scheduling == wanted.replica_scheduling)
}

fn lost_cluster(workload: &Workload) -> Option<Trigger> {
    let term = workload.current_term();
    let filter = Filter::new(workload, &term);
    let fleet = workload.request.fleet;
    workload.current.iter().filter(|target| !is_parked(workload, target)).find_map(|target| {
        let rejection = match fleet.position(&target.name) {
            Some(position) => filter.check(&fleet.members()[position], Some(target.replicas)).err()?.into(),
            None => Rejection::Gone,
        };
        Some(Trigger::ClusterLost { cluster: target.name.clone(), rejection })
    })
}

/// Whether the cluster would be listed just so, were it no longer wanted.
fn is_parked(workload: &Workload, target: &TargetCluster) -> bool {
    (!workload.is_divided() || target.replicas == 0) && workload.is_suspended_in(&target.name)
}

fn replicas_changed(workload: &Workload) -> bool {
    let (current, wanted) = (workload.current, workload.whole());
    if !workload.is_divided() || wanted == 0 {
        return current.is_empty() || current.iter().any(|target| target.replicas != wanted);
    }
    current.iter().map(|target| i64::from(target.replicas)).sum::<i64>() != i64::from(wanted)
        || current.iter().any(|target| target.replicas <= 0 && !is_parked(workload, target))
}
