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
    // One edit of a policy moves all that it claims, and the workload may not have been planned yet.
    let departing = policy.as_deref().filter(|policy| !names_cluster(&policy.spec.placement, cluster));
    index.workloads_in(cluster.name(), binding.namespace()).any(|it| is_leaving(index, it, cluster, departing))
}

/// `departing` is a policy that no longer names the cluster.
fn is_leaving(index: &Index, workload: &Binding, cluster: &Cluster, departing: Option<&Policy>) -> bool {
    let has_claimed_it = |policy: &Policy| policy_of(index, workload).is_some_and(|own| own.key() == policy.key());
    cluster.is_terminating()
        || workload.spec.target_names().all(|name| name != cluster.name())
        || departing.is_some_and(has_claimed_it)
}

pub fn policy_of(index: &Index, binding: &Binding) -> Option<Arc<Policy>> {
    claim(&index.template(&binding.template())?.facts, index.policies()).policy
}
