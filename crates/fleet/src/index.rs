//! A map from one key to many, kept beside a cache so that a change finds what it touches without a scan.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use parking_lot::RwLock;

pub struct Index<K, V>(RwLock<HashMap<K, BTreeSet<V>>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Ord> Index<K, V> {
    pub fn get(&self, key: &K) -> Vec<V> {
        self.0.read().get(key).into_iter().flatten().cloned().collect()
    }

    pub fn keys(&self) -> Vec<K> {
        self.0.read().keys().cloned().collect()
    }

    /// Files `value` under `new` instead of `old`, in one step.
    pub fn refile(&self, value: &V, old: impl IntoIterator<Item = K>, new: impl IntoIterator<Item = K>) {
        let mut index = self.0.write();
        for key in old {
            if index.get_mut(&key).is_some_and(|values| values.remove(value) && values.is_empty()) {
                index.remove(&key);
            }
        }
        for key in new {
            index.entry(key).or_default().insert(value.clone());
        }
    }
}
