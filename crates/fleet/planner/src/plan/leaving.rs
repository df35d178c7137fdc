//! What runs no pods outstays the workloads that leave a cluster with it. Their old pods would otherwise lose their
//! Service or their rights while the new ones are still starting.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::policy::Policy;

use crate::affinity::names_cluster;
use crate::claim::claim;
use crate::index::Index;

/// Also for the kinds whose pods no replica count stands for.
pub fn is_workload(binding: &Binding) -> bool {
    let object = binding.template();
    binding.spec.runs_pods() || object.is("apps", "DaemonSet") || object.is("batch", "CronJob")
}

/// Whether a workload of the binding's namespace, or of any if it has none, is still in the cluster and about to go.
pub fn has_leaving_workload(index: &Index, binding: &Binding, cluster: &str) -> bool {
    let Some(cluster) = index.fleet().get(cluster) else { return false };
    // A dependency follows its own workloads.
    if is_workload(binding) || binding.spec.placement.is_none() {
        return false;
    }
    let policy = policy_of(index, binding);
    let is_leaving = |other: &Binding| is_workload(other) && is_leaving(index, other, cluster, policy.as_deref());
    match binding.namespace() {
        Some(namespace) => index.bindings_in(namespace).any(|other| is_leaving(other)),
        None => {
            index.works_in(cluster.name()).filter_map(|it| index.binding(it.binding.as_ref()?)).any(|it| is_leaving(it))
        }
    }
}

/// One edit of `policy` moves all that it claims, and the workload may not have been planned yet.
fn is_leaving(index: &Index, workload: &Binding, cluster: &Cluster, policy: Option<&Policy>) -> bool {
    if index.works_of_in(&workload.key(), cluster.name()).all(|work| work.terminating) {
        return false;
    }
    let is_unwanted = |policy: &Policy| {
        !names_cluster(&policy.spec.placement, cluster)
            && policy_of(index, workload).is_some_and(|own| own.key() == policy.key())
    };
    cluster.is_terminating()
        || workload.spec.target_names().all(|name| name != cluster.name())
        || policy.is_some_and(is_unwanted)
}

pub fn policy_of(index: &Index, binding: &Binding) -> Option<Arc<Policy>> {
    claim(&index.template(&binding.template())?.facts, index.policies()).policy
}
