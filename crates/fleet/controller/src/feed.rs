//! Runs caches of any content side by side, and has one queue the clusters of another.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use navarch_api::cluster::Cluster;
use navarch_runtime::{Cache, Client, Error, Queue, Scope, together};

/// A cache, whatever it holds.
pub trait Feed: Sync {
    fn run<'a>(&'a self, client: &'a Client, scope: &'a Scope) -> BoxFuture<'a, Infallible>;
    fn synced(&self) -> BoxFuture<'_, ()>;
}

/// Caches, each with the part of its resource that it holds.
pub struct Feeds<'a>(pub Vec<(&'a dyn Feed, Scope)>);

impl Feeds<'_> {
    /// Keeps every cache current.
    pub async fn run(&self, client: &Client) -> Infallible {
        together(self.0.iter().map(|(feed, scope)| feed.run(client, scope)).collect()).await
    }

    /// Returns once every cache has been listed. Before that, an object that is missing means nothing.
    pub async fn synced(&self) {
        for (feed, _) in &self.0 {
            feed.synced().await;
        }
    }
}

impl<T: Send + Sync + 'static> Feed for Cache<T> {
    fn run<'a>(&'a self, client: &'a Client, scope: &'a Scope) -> BoxFuture<'a, Infallible> {
        Cache::run(self, client, scope).boxed()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        let wait = async {
            if let Err(error) = self.try_synced().await {
                let hint = if Error::is_not_found(&error) { "; is this a hub that navarch installed?" } else { "" };
                tracing::warn!("cannot list the hub's {} yet: {error}{hint}", self.resource().plural);
            }
            Cache::synced(self).await;
        };
        wait.boxed()
    }
}

/// Has each change in `cache` queue the name of every Cluster.
pub fn queue_clusters_on<T: PartialEq + Send + Sync + 'static>(
    cache: &Cache<T>,
    clusters: &Arc<Cache<Cluster>>,
    queue: &Arc<Queue<String>>,
) {
    let (clusters, queue) = (clusters.clone(), queue.clone());
    cache.subscribe(move |_, old, new| {
        if old != new {
            clusters.values().iter().for_each(|cluster| queue.add(cluster.name().to_owned()));
        }
    });
}
