//! Estimates how many more replicas a cluster can run.
//!
//! The best data that the cluster publishes is used: its nodes one by one, else its nodes counted by grade, else its
//! totals. Pods that wait for a node, and placements that the member does not show yet, are taken off.

mod demand;
mod facts;
mod nodes;
mod quotas;
mod reservations;
mod resources;
mod summary;
mod unschedulable;

use std::collections::BTreeMap;
use std::fmt;

use navarch_api::ResourceList;
use navarch_api::cluster::{Cluster, NodeCapacity, QuotaRoom, ResourceSummary};
use serde::Serialize;

pub(crate) use self::demand::{Demand, matching_nodes};
pub use self::facts::{NodeFacts, PodFacts};
use self::nodes::Nodes;
pub use self::quotas::{QuotaFacts, quota_room};
use self::reservations::Reserved;
pub(crate) use self::reservations::reservation_expiry;
pub use self::reservations::{InFlight, Reservations, in_flight};
use self::resources::Resources;
pub use self::summary::{CAPACITY_SIZE_LIMIT, summarize};
pub use self::unschedulable::unschedulable;

/// How many more replicas, or whole sets of components, fit in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Room {
    pub replicas: i32,
    pub limit: Limit,
}

/// What keeps more from fitting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum Limit {
    #[error("it reports no capacity")]
    Unreported,
    #[error("limited by {name}")]
    Resource { name: String },
    #[error("limited by the namespace's ResourceQuota of {name}")]
    Quota { name: String },
    #[error("limited by what single nodes have free")]
    Nodes,
    #[error("no usable node suits the pod's node selector, affinity and tolerations")]
    NoSuitableNode,
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.replicas {
            0 => write!(f, "no room left, {}", self.limit),
            replicas => write!(f, "room for {replicas} more, {}", self.limit),
        }
    }
}

impl Room {
    fn new(replicas: i64, limit: Limit) -> Self {
        Self { replicas: replicas.clamp(0, i32::MAX.into()) as i32, limit }
    }
}

/// A cluster's status, reduced to numbers.
#[derive(Debug, Default)]
pub(crate) struct Capacity {
    total: Option<Resources>,
    nodes: Option<Nodes>,
    /// By namespace.
    quotas: BTreeMap<String, ResourceList>,
}

impl Capacity {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let summary = cluster.status.resource_summary.as_ref();
        let published = cluster.status.capacity.as_ref().filter(|it| it.version == NodeCapacity::VERSION);
        let quotas = cluster.status.quotas.as_ref().filter(|it| it.version == QuotaRoom::VERSION);
        let quotas = quotas.map(|it| it.namespaces.clone()).unwrap_or_default();
        match (published, summary) {
            (Some(published), _) => {
                let nodes = Nodes::published(published);
                let mut total = nodes.total();
                total -= &summary.map(|it| Resources::of(&it.allocating)).unwrap_or_default();
                Self { total: Some(total), nodes: Some(nodes), quotas }
            }
            (None, Some(summary)) => {
                let mut total = unclaimed(summary);
                let nodes = Nodes::graded(&cluster.spec.resource_models, &summary.allocatable_modelings, &mut total);
                Self { total: Some(total), nodes, quotas }
            }
            (None, None) => Self::default(),
        }
    }

    pub(crate) fn room(&self, demand: &Demand, reserved: Option<&Reserved>) -> Room {
        let Some(total) = &self.total else { return Room::new(0, Limit::Unreported) };
        let (fits, scarcest) = total.fits(&demand.total, reserved.map(|it| &it.all));
        let on_nodes = self.nodes.as_ref().and_then(|nodes| nodes.tighter_room(demand, reserved, fits));
        let room = on_nodes.unwrap_or_else(|| Room::new(fits, Limit::Resource { name: scarcest.into() }));
        let in_quota = self.quotas.get(demand.namespace).and_then(|free| {
            quotas::room(free, &demand.total, reserved.and_then(|it| it.by_namespace.get(demand.namespace)))
        });
        in_quota.filter(|it| it.replicas < room.replicas).unwrap_or(room)
    }
}

fn unclaimed(summary: &ResourceSummary) -> Resources {
    let mut free = Resources::of(&summary.allocatable);
    free -= &Resources::of(&summary.allocated);
    free -= &Resources::of(&summary.allocating);
    free
}
