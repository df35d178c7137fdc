//! A map from one key to many, kept beside a cache so that a change finds what it touches without a scan.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::RwLock;

/// Most keys have a few values, for which a sorted list is a fraction of a set's size.
pub struct Index<K, V>(RwLock<HashMap<K, Vec<V>>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Ord> Index<K, V> {
    pub fn get(&self, key: &K) -> Vec<V> {
        self.0.read().get(key).cloned().unwrap_or_default()
    }

    pub fn keys(&self) -> Vec<K> {
        self.0.read().keys().cloned().collect()
    }

    /// Files `value` under `new` instead of `old`, in one step.
    pub fn refile(&self, value: &V, old: impl IntoIterator<Item = K>, new: impl IntoIterator<Item = K>) {
        let mut index = self.0.write();
        for key in old {
            let Some(values) = index.get_mut(&key) else { continue };
            if let Ok(at) = values.binary_search(value) {
                values.remove(at);
            }
            if values.is_empty() {
                index.remove(&key);
            }
        }
        for key in new {
            let values = index.entry(key).or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = values.binary_search(value) {
                values.insert(at, value.clone());
            }
        }
    }
}
