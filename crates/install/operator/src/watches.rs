//! Turns changes of Karmada objects, and of what was made for them in this cluster, into keys to reconcile.

use std::sync::Arc;

use futures::future::join_all;
use navarch_hub::pods::{HUB_LABEL, namespaced_kinds};
use navarch_runtime::{Cache, Client, Key, Queue, Scope};
use serde_json::Value;

use crate::karmada::{KARMADAS, Karmada};

pub struct Watches {
    pub karmadas: Arc<Cache<Karmada>>,
    pub queue: Arc<Queue<Key>>,
    /// Of each object, only the hub that it belongs to.
    owned: Vec<Cache<String>>,
}

impl Watches {
    pub fn new() -> Self {
        let (karmadas, queue) = (Arc::new(Cache::<Karmada>::new(KARMADAS)), Arc::new(Queue::default()));
        let changed = queue.clone();
        karmadas.subscribe(move |key, old, new| {
            if old.map(|old| user_fields(old)) != new.map(|new| user_fields(new)) {
                changed.add(key.clone());
            }
        });
        let owned = namespaced_kinds().map(|resource| {
            let (cache, karmadas, queue) = (Cache::decoding(resource, hub_of), karmadas.clone(), queue.clone());
            cache.subscribe(move |key, old, new| {
                for karmada in karmadas.in_namespace(&key.namespace) {
                    if old.into_iter().chain(new).any(|hub| karmada.names().id() == **hub) {
                        queue.add(karmada.key());
                    }
                }
            });
            cache
        });
        let owned = owned.collect();
        Self { karmadas, queue, owned }
    }

    /// Never returns.
    pub async fn run(&self, client: &Client) {
        let (all, labelled) = (Scope::all(), Scope::all().labels(HUB_LABEL));
        let owned = join_all(self.owned.iter().map(|cache| cache.run(client, &labelled)));
        tokio::select! {
            never = self.karmadas.run(client, &all) => match never {},
            _ = owned => {}
        }
    }

    pub async fn synced(&self) {
        self.karmadas.synced().await;
        join_all(self.owned.iter().map(Cache::synced)).await;
    }
}

/// What a user can change. Our own writes of the status leave it as it is.
fn user_fields(karmada: &Karmada) -> impl PartialEq {
    let it = &karmada.metadata;
    (&it.uid, it.generation, &it.labels, &it.annotations, &it.finalizers, &it.deletion_timestamp)
}

fn hub_of(json: &str) -> serde_json::Result<String> {
    let object: Value = serde_json::from_str(json)?;
    Ok(object["metadata"]["labels"][HUB_LABEL].as_str().unwrap_or_default().to_owned())
}
