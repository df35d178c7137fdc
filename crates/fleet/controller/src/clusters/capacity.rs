//! A member's nodes and unfinished pods, held as a few numbers each, and summed up for the Cluster's status.
//!
//! With limited rights only the pods that navarch may see are counted.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join, select_all};
use navarch_api::cluster::{Cluster, ClusterStatus, LimitedAccess};
use navarch_api::keys::annotation::COUNT_QUOTAS;
use navarch_planner::{NodeFacts, PodFacts, QuotaFacts};
use navarch_runtime::{Action, Cache, Client, Resource, Scope};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, SetOnce};

/// How many of the latest nodes a new one is compared with, to share its labels with one of its pool.
const RECENT_NODES: usize = 32;
const RETRY: Duration = Duration::from_secs(2);
const RECHECK_RIGHTS: Duration = Duration::from_secs(30);
const QUOTAS: Resource = Resource::namespaced("", "v1", "ResourceQuota", "resourcequotas");

pub struct Capacity {
    nodes: Cache<NodeFacts>,
    pods: Vec<Part<PodFacts>>,
    quotas: Vec<Part<QuotaFacts>>,
    is_limited: bool,
    /// Quotas are watched only once the Cluster has asked for them.
    wants_quotas: Notify,
    changed: Arc<Notify>,
}

/// The objects of one kind in one namespace, or in all.
struct Part<T> {
    namespace: String,
    cache: Cache<T>,
    /// It is listed, or it may not be.
    is_known: SetOnce<()>,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Part<T> {
    fn all(resource: &Resource, limit: Option<&LimitedAccess>) -> Vec<Self> {
        let part = |namespace| Self { namespace, cache: Cache::new(resource.clone()), is_known: SetOnce::new() };
        match limit.filter(|limit| !limit.namespaces.is_empty()) {
            Some(limit) => limit.namespaces.iter().cloned().map(part).collect(),
            None => vec![part(String::new())],
        }
    }

    async fn run(&self, client: &Client, fields: &str, is_limited: bool) -> Infallible {
        let (namespace, resource) = (&self.namespace, &*self.cache.resource().plural);
        let watch = Action { verb: "watch", resource, namespace, ..Action::default() };
        while is_limited && let answer @ (Ok(false) | Err(_)) = client.may(watch).await {
            if answer.is_ok() {
                self.is_known.set(()).ok();
            }
            tokio::time::sleep(if answer.is_ok() { RECHECK_RIGHTS } else { RETRY }).await;
        }
        let scope = Scope::namespace(namespace).fields(fields);
        let listed = self.cache.synced().map(|()| self.is_known.set(()));
        join(self.cache.run(client, &scope), listed).await.0
    }

    fn values(parts: &[Self]) -> Option<Vec<Arc<T>>> {
        let is_complete = parts.iter().all(|part| part.is_known.initialized());
        is_complete.then(|| parts.iter().flat_map(|part| part.cache.values()).collect())
    }
}

impl Capacity {
    pub fn new(limit: Option<&LimitedAccess>) -> Self {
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
            pods: Part::all(&Resource::PODS, limit),
            quotas: Part::all(&QUOTAS, limit),
            is_limited: limit.is_some(),
            wants_quotas: Notify::new(),
            changed: Arc::default(),
        };
        capacity.follow(&capacity.nodes);
        capacity.pods.iter().for_each(|part| capacity.follow(&part.cache));
        capacity.quotas.iter().for_each(|part| capacity.follow(&part.cache));
        capacity
    }

    pub async fn run(&self, client: &Client) -> Infallible {
        let (all, unfinished) = (Scope::all(), "status.phase!=Succeeded,status.phase!=Failed");
        let announce = async {
            self.synced().await;
            self.changed.notify_one();
            std::future::pending().await
        };
        let quotas = async {
            self.wants_quotas.notified().await;
            select_all(self.quotas.iter().map(|part| part.run(client, "", self.is_limited).boxed())).await.0
        };
        let pods = select_all(self.pods.iter().map(|part| part.run(client, unfinished, self.is_limited).boxed()));
        tokio::select! {
            never = quotas => never,
            never = self.nodes.run(client, &all) => never,
            (never, ..) = pods => never,
            never = announce => never,
        }
    }

    pub async fn synced(&self) {
        self.nodes.synced().await;
        for part in &self.pods {
            part.is_known.wait().await;
        }
    }

    /// Returns when the summary may differ from the last one.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Leaves the status as it is until all nodes and pods are known.
    pub fn describe(&self, cluster: &Cluster, status: &mut ClusterStatus) {
        if cluster.annotation(COUNT_QUOTAS) != Some("true") {
            status.quotas = None;
        } else if let Some(quotas) = Part::values(&self.quotas) {
            status.quotas = Some(navarch_planner::quota_room(quotas.iter().map(Arc::as_ref)));
        } else {
            self.wants_quotas.notify_one();
        }
        if self.nodes.is_synced()
            && let Some(pods) = Part::values(&self.pods)
        {
            let nodes = self.nodes.values();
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
