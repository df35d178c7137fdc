//! What one unit of a workload takes: a replica, or a whole set of components.

use navarch_api::binding::{BindingSpec, NodeClaim};
use navarch_api::cluster::NodeCapacity;
use navarch_api::taint::{Taint, TaintEffect, tolerates};
use navarch_api::{Digest, Labels, ResourceList};

use navarch_api::binding::ReplicaRequirements;
use navarch_api::cluster::{Cluster, NodePool, NodeRoom};

use super::resources::Resources;

pub(crate) struct Demand<'a> {
    pub(super) parts: Vec<Part<'a>>,
    pub(super) total: Resources,
    pub(super) namespace: &'a str,
}

/// Pods that are all alike.
pub(super) struct Part<'a> {
    pub(super) pod: Resources,
    pub(super) count: i64,
    claim: Option<&'a NodeClaim>,
    /// Identifies the nodes that the pods are confined to, if they are confined.
    pub(super) pin: Option<Digest>,
    /// Whether nodes with equal labels must still be told apart.
    pub(super) names_nodes: bool,
}

impl<'a> Demand<'a> {
    /// `None` if the binding runs no pods.
    pub(crate) fn of(spec: &'a BindingSpec) -> Option<Self> {
        let replica = (spec.components.is_empty() && spec.replicas > 0).then(|| {
            let needs = spec.replica_requirements.as_ref();
            Part::new(1, needs.map(|it| (&it.resource_request, it.node_claim.as_ref())))
        });
        let components = spec.components.iter().filter(|it| it.replicas > 0).map(|component| {
            let needs = component.replica_requirements.as_ref();
            Part::new(component.replicas, needs.map(|it| (&it.resource_request, it.node_claim.as_ref())))
        });
        let parts: Vec<_> = components.chain(replica).collect();
        let mut total = Resources::default();
        parts.iter().for_each(|part| total += &part.pod.times(part.count));
        (!parts.is_empty()).then_some(Self { parts, total, namespace: &spec.resource.namespace })
    }
}

/// On how many of the cluster's nodes a DaemonSet runs such a pod. Where the nodes are not known, that is all of them.
pub(crate) fn matching_nodes(cluster: &Cluster, pod: &ReplicaRequirements) -> i64 {
    let status = &cluster.status;
    let all = status.node_summary.as_ref().map_or(1, |nodes| i64::from(nodes.total_num));
    let Some(capacity) = status.capacity.as_ref().filter(|it| it.version == NodeCapacity::VERSION) else { return all };
    let part = Part::new(1, Some((&pod.resource_request, pod.node_claim.as_ref())));
    let runs_on =
        |pool: &NodePool, node: &NodeRoom| part.tolerates(&pool.taints) && part.selects(&node.name, &pool.labels);
    // Only nodes that take new pods are published, and a DaemonSet's pods stay on the others.
    let excluded = capacity.pools.iter().flat_map(|pool| pool.nodes.iter().filter(move |node| !runs_on(pool, node)));
    (all - excluded.count() as i64).max(0)
}

impl<'a> Part<'a> {
    fn new(count: i32, needs: Option<(&ResourceList, Option<&'a NodeClaim>)>) -> Self {
        let (requests, claim) = needs.unzip();
        let claim = claim.flatten();
        Self {
            pod: Resources::of_pod(requests.unwrap_or(&ResourceList::new())),
            count: count.into(),
            claim,
            pin: claim.and_then(pin),
            names_nodes: claim.is_some_and(names_nodes),
        }
    }

    pub(super) fn tolerates(&self, taints: &[Taint]) -> bool {
        let tolerations = self.claim.map_or(&[][..], |claim| &claim.tolerations);
        taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule || tolerates(tolerations, taint))
    }

    pub(super) fn selects(&self, node: &str, labels: &Labels) -> bool {
        let label = |key: &str| match key {
            NodeCapacity::HOSTNAME_LABEL => Some(node),
            _ => labels.get(key).map(String::as_str),
        };
        self.claim.is_none_or(|claim| {
            claim.node_selector.iter().all(|(key, value)| label(key) == Some(value))
                && claim.hard_node_affinity.as_ref().is_none_or(|affinity| affinity.matches_with(node, label))
        })
    }
}

fn pin(claim: &NodeClaim) -> Option<Digest> {
    if claim.node_selector.is_empty() && claim.hard_node_affinity.is_none() {
        return None;
    }
    serde_json::to_vec(&(&claim.node_selector, &claim.hard_node_affinity)).ok().map(|json| Digest::of_bytes(&json))
}

fn names_nodes(claim: &NodeClaim) -> bool {
    let mut terms = claim.hard_node_affinity.iter().flat_map(|affinity| &affinity.node_selector_terms);
    claim.node_selector.contains_key(NodeCapacity::HOSTNAME_LABEL)
        || terms.any(|term| {
            !term.match_fields.is_empty()
                || term.match_expressions.iter().any(|it| it.key == NodeCapacity::HOSTNAME_LABEL)
        })
}
