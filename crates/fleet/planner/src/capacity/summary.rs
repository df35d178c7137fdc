//! Sums a member's nodes and pods into the Cluster status that scheduling reads.
//!
//! Only usable nodes count: those that are Ready and not cordoned. The order of the input does not matter.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use navarch_api::cluster::{
    AllocatableModeling, NodeCapacity, NodePool, NodeRoom, NodeSummary, ResourceModel, ResourceSummary,
};

use super::facts::{NodeFacts, PodFacts, Traits};
use super::resources::{Resources, amount};

/// The most bytes of JSON that per-node capacity adds to a Cluster: some 3,000 nodes.
pub const CAPACITY_SIZE_LIMIT: usize = 256 * 1024;

/// A usable node, and what it has free.
type Free<'a> = (&'a NodeFacts, Resources);

/// If the per-node capacity exceeds [`CAPACITY_SIZE_LIMIT`], labels that only one node has are left out. If it still
/// does, it is `None`, and scheduling falls back on the summary.
pub fn summarize<'a>(
    nodes: impl IntoIterator<Item = &'a NodeFacts>,
    pods: impl IntoIterator<Item = &'a PodFacts>,
    models: &[ResourceModel],
) -> (NodeSummary, ResourceSummary, Option<NodeCapacity>) {
    let mut requested = HashMap::<&str, Resources>::new();
    for pod in pods {
        *requested.entry(&pod.node).or_default() += &pod.requests;
    }
    let waiting = requested.remove("").unwrap_or_default();

    let mut nodes: Vec<_> = nodes.into_iter().collect();
    let count = |nodes: &[&NodeFacts]| i32::try_from(nodes.len()).unwrap_or(i32::MAX);
    let total_num = count(&nodes);
    nodes.retain(|node| node.ready);
    let ready_num = count(&nodes);
    nodes.retain(|node| !node.cordoned);
    nodes.sort_by_key(|node| &node.name);

    let used = |node: &NodeFacts| requested.get(node.name.as_str());
    let free = |node: &&'a NodeFacts| {
        let mut free = node.allocatable.clone();
        free -= used(node).unwrap_or(&Resources::default());
        (*node, free)
    };
    let free: Vec<Free> = nodes.iter().map(free).collect();
    let summary = ResourceSummary {
        allocatable: nodes.iter().map(|node| &node.allocatable).sum::<Resources>().to_list(),
        allocated: nodes.iter().filter_map(|node| used(node)).sum::<Resources>().to_list(),
        allocating: waiting.to_list(),
        allocatable_modelings: grades(&free, models),
    };
    (NodeSummary { total_num, ready_num }, summary, capacity(&free))
}

/// A node is in the highest grade whose every minimum it reaches. One with no free pod slot is in none.
fn grades(nodes: &[Free], models: &[ResourceModel]) -> Vec<AllocatableModeling> {
    let mut counts: Vec<_> = models.iter().map(|model| AllocatableModeling { grade: model.grade, count: 0 }).collect();
    for (_, free) in nodes.iter().filter(|(_, free)| free.pods > 0) {
        let reaches =
            |model: &ResourceModel| model.ranges.iter().all(|it| free.get(&it.name) >= amount(&it.name, it.min));
        if let Some(position) = models.iter().rposition(reaches) {
            counts[position].count += 1;
        }
    }
    counts
}

fn capacity(nodes: &[Free]) -> Option<NodeCapacity> {
    let fits = |capacity: &NodeCapacity| serde_json::to_vec(capacity).is_ok_and(|it| it.len() <= CAPACITY_SIZE_LIMIT);
    let whole = pooled(nodes.iter().map(|it| (&*it.0.traits, it)));
    Some(whole).filter(fits).or_else(|| Some(pooled(shared_traits(nodes).iter().zip(nodes))).filter(fits))
}

/// Each node's traits, without the labels that set it apart from all others, such as an instance id.
fn shared_traits(nodes: &[Free]) -> Vec<Traits> {
    let mut uses = HashMap::<_, usize>::new();
    for label in nodes.iter().flat_map(|(node, _)| &node.traits.labels) {
        *uses.entry(label).or_default() += 1;
    }
    let shared = |(node, _): &Free| {
        let labels = node.traits.labels.iter().filter(|label| uses[label] > 1);
        let labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        Traits { labels, taints: node.traits.taints.clone() }
    };
    nodes.iter().map(shared).collect()
}

fn pooled<'a>(nodes: impl Iterator<Item = (&'a Traits, &'a Free<'a>)>) -> NodeCapacity {
    let mut pools = BTreeMap::<&Traits, Vec<&Free>>::new();
    for (traits, node) in nodes {
        pools.entry(traits).or_default().push(node);
    }
    let pools = pools.into_iter().map(|(traits, nodes)| pool(traits, &nodes)).collect();
    NodeCapacity { version: NodeCapacity::VERSION, pools }
}

fn pool(traits: &Traits, nodes: &[&Free]) -> NodePool {
    let resources: BTreeSet<_> = nodes.iter().flat_map(|(node, _)| node.allocatable.iter()).map(|it| it.0).collect();
    let room = |(node, free): &&Free| NodeRoom {
        name: node.name.clone(),
        free: resources.iter().map(|name| free.get(name)).collect(),
    };
    NodePool {
        labels: traits.labels.clone(),
        taints: traits.taints.clone(),
        nodes: nodes.iter().map(room).collect(),
        resources: resources.into_iter().map(str::to_owned).collect(),
    }
}
