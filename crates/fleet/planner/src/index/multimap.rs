//! A map from one key to many, so that a change finds what it touches without a scan.

use std::collections::HashMap;
use std::hash::Hash;

/// Most keys have a few values, for which a sorted list is a fraction of a set's size.
pub struct MultiMap<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V: Clone + Ord> MultiMap<K, V> {
    pub fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// In no particular order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Files `value` under `new` instead of `old`.
    pub fn refile(&mut self, value: &V, old: impl IntoIterator<Item = K>, new: impl IntoIterator<Item = K>) {
        for key in old {
            let Some(values) = self.0.get_mut(&key) else { continue };
            if let Ok(at) = values.binary_search(value) {
                values.remove(at);
            }
            if values.is_empty() {
                self.0.remove(&key);
            }
        }
        for key in new {
            let values = self.0.entry(key).or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = values.binary_search(value) {
                values.insert(at, value.clone());
            }
        }
    }
}
