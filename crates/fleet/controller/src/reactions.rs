//! Keeps each Cluster's taints and remedy actions in line with the ClusterTaintPolicies and Remedies.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::kinds;
use navarch_api::reaction::{Remedy, TaintPolicy};
use navarch_planner::reaction;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Patch, Queue, drive};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::feed::queue_clusters_on;
use crate::resources::CLUSTERS;
use crate::scoped::typed;
use crate::time::now;

pub struct Reactions {
    client: Client,
    clusters: Arc<Cache<Cluster>>,
    pub taint_policies: Cache<TaintPolicy>,
    pub remedies: Cache<Remedy>,
    queue: Arc<Queue<String>>,
}

impl Reactions {
    pub fn new(client: Client, clusters: Arc<Cache<Cluster>>) -> Arc<Self> {
        let taint_policies = typed(&kinds::TAINT_POLICY, |it: &mut TaintPolicy| &mut it.metadata);
        let remedies = typed(&kinds::REMEDY, |it: &mut Remedy| &mut it.metadata);
        let queue = Arc::<Queue<String>>::default();
        queue_clusters_on(&taint_policies, &clusters, &queue);
        queue_clusters_on(&remedies, &clusters, &queue);
        let changed = queue.clone();
        clusters.subscribe(move |key, _, _| changed.add(key.name.clone()));
        Arc::new(Self { client, clusters, taint_policies, remedies, queue })
    }

    pub async fn run(self: Arc<Self>, health: &Health) -> Infallible {
        drive(Controller::named("reactions"), health, &self.queue, 2, |name| self.clone().reconcile(name)).await
    }

    /// Makes one write at most. That write brings the Cluster back here.
    async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some(cluster) = self.clusters.get(&Key::cluster(&name)).filter(|it| !it.is_terminating()) else {
            return Ok(Next::Done);
        };
        let taints = reaction::taints(&cluster, self.taint_policies.values().iter().map(Arc::as_ref), now());
        let actions = reaction::remedy_actions(&cluster, self.remedies.values().iter().map(Arc::as_ref));
        let or_null = |list: Value| if list == json!([]) { Value::Null } else { list };
        let (key, metadata) = (Key::cluster(&name), json!({"resourceVersion": cluster.metadata.resource_version}));
        let (path, patch) = if taints != cluster.spec.taints {
            tracing::info!(
                cluster = name,
                taints = Vec::from_iter(taints.iter().map(ToString::to_string)).join(","),
                "a ClusterTaintPolicy changes the taints"
            );
            (CLUSTERS.path(&key), json!({"metadata": metadata, "spec": {"taints": or_null(json!(taints))}}))
        } else if actions != cluster.status.remedy_actions {
            (
                CLUSTERS.status_path(&key),
                json!({"metadata": metadata, "status": {"remedyActions": or_null(json!(actions))}}),
            )
        } else {
            return Ok(Next::Done);
        };
        let stored = self.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
        self.clusters.put(&stored.context("cannot write the Cluster's taints or remedy actions")?)?;
        Ok(Next::Done)
    }
}
