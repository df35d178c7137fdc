//! A few labels or annotations that never change. A `BTreeMap` takes over 500 bytes for its first entry.

use std::collections::BTreeMap;

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SmallMap<K>(Box<[(K, String)]>);

impl<K: AsRef<str>> SmallMap<K> {
    pub fn get(&self, key: &str) -> Option<&String> {
        let position = self.0.binary_search_by(|(held, _)| held.as_ref().cmp(key)).ok()?;
        Some(&self.0[position].1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), value.as_str()))
    }
}

impl<K> From<BTreeMap<K, String>> for SmallMap<K> {
    fn from(map: BTreeMap<K, String>) -> Self {
        Self(map.into_iter().collect())
    }
}
