//! A member's nodes and unfinished pods, held as a few numbers each, and summed up for the Cluster's status.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use navarch_api::cluster::{Cluster, ClusterStatus};
use navarch_api::keys::annotation::COUNT_QUOTAS;
use navarch_planner::{NodeFacts, PodFacts, QuotaFacts};
use navarch_runtime::{Cache, Client, Resource, Scope};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// How many of the latest nodes a new one is compared with, to share its labels with one of its pool.
const RECENT_NODES: usize = 32;
const QUOTAS: Resource = Resource::namespaced("", "v1", "ResourceQuota", "resourcequotas");

pub struct Capacity {
    nodes: Cache<NodeFacts>,
    pods: Cache<PodFacts>,
    quotas: Cache<QuotaFacts>,
    /// Quotas are watched only once the Cluster has asked for them.
    wants_quotas: Notify,
    changed: Arc<Notify>,
}

impl Capacity {
    pub fn new() -> Self {
        let recent = Mutex::new(VecDeque::<NodeFacts>::new());
        let nodes = Cache::decoding(Resource::NODES, move |json| {
            let (mut node, mut recent) = (serde_json::from_str::<NodeFacts>(json)?, recent.lock());
            node.share_labels(recent.iter());
            recent.push_front(node.clone());
            recent.truncate(RECENT_NODES);
            Ok(node)
        });
        let capacity = Self {
            nodes,
            pods: Cache::new(Resource::PODS),
            quotas: Cache::new(QUOTAS),
            wants_quotas: Notify::new(),
            changed: Arc::default(),
        };
        capacity.follow(&capacity.nodes);
        capacity.follow(&capacity.pods);
        capacity.follow(&capacity.quotas);
        capacity
    }

    pub async fn run(&self, client: &Client) -> Infallible {
        let (all, unfinished) = (Scope::all(), Scope::all().fields("status.phase!=Succeeded,status.phase!=Failed"));
        let announce = async {
            self.synced().await;
            self.changed.notify_one();
            std::future::pending().await
        };
        let quotas = async {
            self.wants_quotas.notified().await;
            self.quotas.run(client, &all).await
        };
        tokio::select! {
            never = quotas => never,
            never = self.nodes.run(client, &all) => never,
            never = self.pods.run(client, &unfinished) => never,
            never = announce => never,
        }
    }

    pub async fn synced(&self) {
        self.nodes.synced().await;
        self.pods.synced().await;
    }

    /// Returns when the summary may differ from the last one.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Leaves the status as it is until all nodes and pods are known.
    pub fn describe(&self, cluster: &Cluster, status: &mut ClusterStatus) {
        if cluster.annotation(COUNT_QUOTAS) != Some("true") {
            status.quotas = None;
        } else if self.quotas.is_synced() {
            status.quotas = Some(navarch_planner::quota_room(self.quotas.values().iter().map(Arc::as_ref)));
        } else {
            self.wants_quotas.notify_one();
        }
        if self.nodes.is_synced() && self.pods.is_synced() {
            let (nodes, pods) = (self.nodes.values(), self.pods.values());
            let (nodes, pods) = (nodes.iter().map(Arc::as_ref), pods.iter().map(Arc::as_ref));
            status.unschedulable = navarch_planner::unschedulable(pods.clone(), jiff::Timestamp::now());
            let (counts, resources, capacity) = navarch_planner::summarize(nodes, pods, &cluster.spec.resource_models);
            (status.node_summary, status.resource_summary, status.capacity) = (Some(counts), Some(resources), capacity);
        }
    }

    fn follow<T: PartialEq + Send + Sync + 'static>(&self, cache: &Cache<T>) {
        let changed = self.changed.clone();
        cache.subscribe(move |_, old, new| {
            if old != new {
                changed.notify_one();
            }
        });
    }
}
