//! Namespace sync, by namespace and by cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use navarch_api::keys::namespace::is_reserved;
use navarch_planner::{Plan, plan_namespace};
use navarch_runtime::Next;

use crate::executor::Executor;
use crate::queues::Queues;

const NAMESPACES_AT_ONCE: usize = 4;

/// One namespace, in every cluster.
pub async fn reconcile(executor: Arc<Executor>, name: String) -> anyhow::Result<Next> {
    let clusters = executor.index.read().fleet().clusters().map(|it| it.name().to_owned()).collect();
    sync(&executor, &name, &clusters).await
}

/// Every namespace, in the clusters that wait for them. One that fails stops no other, and is tried again by itself.
pub async fn reconcile_clusters(executor: Arc<Executor>, queues: Arc<Queues>) -> anyhow::Result<Next> {
    let (executor, queues) = (&*executor, &*queues);
    let job = async |clusters: &BTreeSet<String>| {
        let sync_one = |name: String| async move {
            if !matches!(sync(executor, &name, clusters).await, Ok(Next::Done)) {
                queues.namespaces.add(name);
            }
        };
        let names = executor.index.read().namespace_names();
        stream::iter(names).for_each_concurrent(NAMESPACES_AT_ONCE, sync_one).await;
        Ok(Next::Done)
    };
    queues.cluster_namespaces.run(job).await
}

async fn sync(executor: &Executor, name: &str, clusters: &BTreeSet<String>) -> anyhow::Result<Next> {
    // There is an execution namespace for each cluster, so even a glance at each pair would be quadratic.
    if is_reserved(name) {
        return Ok(Next::Done);
    }
    let plan = |index: &_, pass: &_| Ok(Plan::merge(clusters.iter().map(|it| plan_namespace(index, name, it, pass))));
    executor.run(plan).await
}
