//! The Secrets with which the hub reaches its Push members.
//!
//! One watch serves all that lie in the usual namespace. A Secret elsewhere has its own, since that namespace may hold
//! any number of others.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};

use navarch_api::keys::namespace;
use navarch_runtime::{Cache, Client, Key, Resource, Scope};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

pub struct Credentials {
    usual: Arc<Cache<Value>>,
    listeners: Arc<Listeners>,
}

type Listeners = Mutex<HashMap<Key, Vec<Weak<Notify>>>>;

/// One Secret. It is current while [`Self::run`] runs.
pub struct Credential {
    pub key: Key,
    cache: Arc<Cache<Value>>,
    changed: Arc<Notify>,
}

impl Credentials {
    pub fn new() -> Self {
        let listeners = Arc::default();
        Self { usual: cache(&listeners), listeners }
    }

    pub async fn run(&self, hub: &Client) -> Infallible {
        self.usual.run(hub, &Scope::namespace(namespace::CLUSTER)).await
    }

    pub fn follow(&self, key: &Key) -> Credential {
        let (changed, mut all) = (Arc::default(), self.listeners.lock());
        let listeners = all.entry(key.clone()).or_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&changed));
        let cache = if key.namespace == namespace::CLUSTER { self.usual.clone() } else { cache(&self.listeners) };
        Credential { key: key.clone(), cache, changed }
    }

    /// The Secret, if the common watch has it.
    pub fn cached(&self, key: &Key) -> Option<Arc<Value>> {
        self.usual.get(key)
    }
}

impl Credential {
    pub async fn run(&self, hub: &Client) -> Infallible {
        if self.key.namespace == namespace::CLUSTER {
            return std::future::pending().await;
        }
        self.cache.run(hub, &Scope::object(&self.key)).await
    }

    pub async fn get(&self) -> Option<Arc<Value>> {
        self.cache.synced().await;
        self.cache.get(&self.key)
    }

    /// Returns the Secret once its data differs from that of `known`.
    pub async fn changed_from(&self, known: Option<&Value>) -> Option<Arc<Value>> {
        loop {
            let latest = self.get().await;
            if latest.as_deref().map(|secret| &secret["data"]) != known.map(|secret| &secret["data"]) {
                return latest;
            }
            self.changed.notified().await;
        }
    }
}

fn cache(listeners: &Arc<Listeners>) -> Arc<Cache<Value>> {
    let decode = |json: &str| {
        let secret: Value = serde_json::from_str(json)?;
        Ok(json!({"metadata": {"annotations": secret["metadata"]["annotations"]}, "data": secret["data"]}))
    };
    let (cache, listeners) = (Cache::decoding(Resource::SECRETS, decode), listeners.clone());
    cache.subscribe(move |key, _, _| {
        let mut all = listeners.lock();
        let alive = Vec::from_iter(all.get(key).into_iter().flatten().filter_map(Weak::upgrade));
        alive.iter().for_each(|listener| listener.notify_one());
        if alive.is_empty() {
            all.remove(key);
        }
    });
    Arc::new(cache)
}
