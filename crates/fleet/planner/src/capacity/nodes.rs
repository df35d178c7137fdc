//! Fits pods onto single nodes, real or assumed from their grades.

use navarch_api::Labels;
use navarch_api::cluster::{AllocatableModeling, NodeCapacity, NodePool, NodeRoom, ResourceModel};
use navarch_api::taint::Taint;

use super::demand::{Demand, Part};
use super::reservations::Reserved;
use super::resources::{Resources, amount};
use super::{Limit, Room};

/// The pod slots that a graded node is taken to have, which is the kubelet's default.
const GRADED_POD_SLOTS: i64 = 110;

#[derive(Debug)]
pub(super) struct Nodes {
    pools: Vec<Pool>,
    /// Graded nodes have no labels or taints to check.
    graded: bool,
}

#[derive(Debug, Default)]
struct Pool {
    labels: Labels,
    taints: Vec<Taint>,
    nodes: Vec<Node>,
}

/// `count` nodes that each have `free`.
#[derive(Debug)]
struct Node {
    name: String,
    free: Resources,
    count: i64,
}

impl Nodes {
    pub(super) fn published(capacity: &NodeCapacity) -> Self {
        let pool = |pool: &NodePool| {
            let node = |node: &NodeRoom| {
                let free = pool.resources.iter().map(String::as_str).zip(node.free.iter().copied()).collect();
                Node { name: node.name.clone(), free, count: 1 }
            };
            Pool {
                labels: pool.labels.clone(),
                taints: pool.taints.clone(),
                nodes: pool.nodes.iter().map(node).collect(),
            }
        };
        Self { pools: capacity.pools.iter().map(pool).collect(), graded: false }
    }

    /// Gives each node the least that its grade allows. The grades replace `total` for the resources that they
    /// model, and `total` alone limits the others.
    pub(super) fn graded(
        models: &[ResourceModel],
        counts: &[AllocatableModeling],
        total: &mut Resources,
    ) -> Option<Self> {
        if models.is_empty() || counts.is_empty() {
            return None;
        }
        let node = |counted: &AllocatableModeling| {
            let mut free = total.clone();
            free.pods = GRADED_POD_SLOTS;
            for range in &models.iter().find(|model| model.grade == counted.grade)?.ranges {
                free.set(&range.name, amount(&range.name, range.min));
            }
            Some(Node { name: String::new(), free, count: counted.count })
        };
        let nodes = counts.iter().filter(|it| it.count > 0).filter_map(node).collect();
        let graded = Self { pools: vec![Pool { nodes, ..Pool::default() }], graded: true };
        let (sum, pods) = (graded.total(), total.pods);
        for range in models.iter().flat_map(|model| &model.ranges) {
            total.set(&range.name, sum.get(&range.name));
        }
        total.pods = pods;
        Some(graded)
    }

    pub(super) fn total(&self) -> Resources {
        total(self.pools.iter().flat_map(|pool| &pool.nodes))
    }

    /// The room on single nodes, if that is less than `most` or explains a lack better.
    pub(super) fn tighter_room(&self, demand: &Demand, reserved: Option<&Reserved>, most: i64) -> Option<Room> {
        if self.graded && demand.total.iter().count() == 1 {
            // Only pod slots are asked for, which the totals know better.
            return None;
        }
        let mut units = most.min(i32::MAX.into());
        for part in &demand.parts {
            if !self.graded && self.suited_to(part).next().is_none() {
                return Some(Room::new(0, Limit::NoSuitableNode));
            }
            units = units.min(self.pods_that_fit(part, reserved) / part.count);
        }
        if demand.parts.len() > 1 {
            units = largest(units, |sets| self.holds(demand, sets));
        }
        (units < most).then(|| Room::new(units, Limit::Nodes))
    }

    fn suited_to<'a>(&'a self, part: &'a Part) -> impl Iterator<Item = &'a Node> {
        let pools = self.pools.iter().filter(|pool| {
            self.graded || (part.tolerates(&pool.taints) && (part.names_nodes || part.selects("", &pool.labels)))
        });
        pools.flat_map(move |pool| {
            pool.nodes.iter().filter(move |it| self.graded || !part.names_nodes || part.selects(&it.name, &pool.labels))
        })
    }

    fn pods_that_fit(&self, part: &Part, reserved: Option<&Reserved>) -> i64 {
        let each = self.suited_to(part).map(|node| node.free.fits(&part.pod, None).0.saturating_mul(node.count));
        let fit = each.fold(0, i64::saturating_add);
        // Pods in flight that are confined as these are can land nowhere but on these nodes.
        match reserved.zip(part.pin).and_then(|(reserved, pin)| reserved.pinned.get(&pin)) {
            Some(taken) => fit.min(total(self.suited_to(part)).fits(&part.pod, Some(taken)).0),
            None => fit,
        }
    }

    /// Whether first fit finds a node for every pod of `sets` sets, taking the most constrained pods first.
    fn holds(&self, demand: &Demand, sets: i64) -> bool {
        let mut parts: Vec<_> = demand.parts.iter().collect();
        parts.sort_by_cached_key(|part| self.pods_that_fit(part, None));
        let mut slots = Vec::new();
        for pool in &self.pools {
            slots.extend(pool.nodes.iter().map(|node| Slot { pool, node, free: node.free.clone(), count: node.count }));
        }
        parts.into_iter().all(|part| self.first_fit(&mut slots, part, part.count.saturating_mul(sets)))
    }

    fn first_fit(&self, slots: &mut Vec<Slot>, part: &Part, mut pods: i64) -> bool {
        for index in 0..slots.len() {
            let Slot { pool, node, free, .. } = slots[index].clone();
            let each = free.fits(&part.pod, None).0;
            if each == 0 || !(self.graded || part.tolerates(&pool.taints) && part.selects(&node.name, &pool.labels)) {
                continue;
            }
            // Some nodes are filled, and one more takes the remainder.
            for (each, nodes) in [(each, pods / each), (pods % each, 1)] {
                let count = nodes.min(slots[index].count);
                if each > 0 && count > 0 {
                    let mut free = free.clone();
                    free -= &part.pod.times(each);
                    slots[index].count -= count;
                    slots.push(Slot { pool, node, free, count });
                    pods -= each * count;
                }
            }
        }
        pods == 0
    }
}

/// Like nodes that have been filled alike.
#[derive(Clone)]
struct Slot<'a> {
    pool: &'a Pool,
    node: &'a Node,
    free: Resources,
    count: i64,
}

fn total<'a>(nodes: impl Iterator<Item = &'a Node>) -> Resources {
    let mut sum = Resources::default();
    nodes.for_each(|node| sum += &node.free.times(node.count));
    sum
}

/// The largest number up to `most` that passes, by bisection. Zero is taken to pass.
fn largest(most: i64, passes: impl Fn(i64) -> bool) -> i64 {
    let (mut good, mut bad) = (0, most + 1);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if passes(middle) { good = middle } else { bad = middle }
    }
    good
}
