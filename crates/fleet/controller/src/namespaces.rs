//! Namespace sync, by namespace and by cluster.

use std::sync::Arc;

use futures::{StreamExt, stream};
use navarch_planner::plan_namespace;
use navarch_runtime::Next;

use crate::executor::Executor;

const CLUSTERS_AT_ONCE: usize = 64;
const NAMESPACES_AT_ONCE: usize = 4;

/// One namespace, in every cluster.
pub async fn reconcile(executor: Arc<Executor>, name: String) -> anyhow::Result<Next> {
    let pairs = executor.index.read().fleet().clusters().map(|it| (name.clone(), it.name().to_owned())).collect();
    sync(&executor, pairs, CLUSTERS_AT_ONCE).await
}

/// Every namespace, in one cluster.
pub async fn reconcile_cluster(executor: Arc<Executor>, cluster: String) -> anyhow::Result<Next> {
    let pairs = executor.index.read().namespace_names().into_iter().map(|name| (name, cluster.clone())).collect();
    sync(&executor, pairs, NAMESPACES_AT_ONCE).await
}

/// Each pair is a namespace and a cluster. One that fails stops no other.
async fn sync(executor: &Executor, pairs: Vec<(String, String)>, concurrency: usize) -> anyhow::Result<Next> {
    let sync_one = |(name, cluster): (String, String)| {
        executor.run(move |index, pass| Ok(plan_namespace(index, &name, &cluster, pass)))
    };
    let results: Vec<_> = stream::iter(pairs).map(sync_one).buffer_unordered(concurrency).collect().await;
    results.into_iter().find(Result::is_err).unwrap_or(Ok(Next::Done))
}
