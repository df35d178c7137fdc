//! One view of a namespaced kind and its cluster-scoped twin. A key without a namespace is of the twin.

use std::sync::Arc;

use navarch_api::ObjectMeta;
use navarch_api::kinds::Kind;
use navarch_runtime::{Cache, Key};
use serde::de::DeserializeOwned;

use crate::resources;

pub struct Scoped<T> {
    pub namespaced: Cache<T>,
    pub global: Cache<T>,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Scoped<T> {
    pub fn new(namespaced: &Kind, global: &Kind, metadata: fn(&mut T) -> &mut ObjectMeta) -> Self {
        Self { namespaced: typed(namespaced, metadata), global: typed(global, metadata) }
    }

    pub fn cache(&self, key: &Key) -> &Cache<T> {
        if key.namespace.is_empty() { &self.global } else { &self.namespaced }
    }

    pub fn both(&self) -> [&Cache<T>; 2] {
        [&self.namespaced, &self.global]
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.cache(key).get(key)
    }
}

/// A cache of whole objects, less their `managedFields`.
pub fn typed<T: DeserializeOwned + Send + Sync + 'static>(
    kind: &Kind,
    metadata: fn(&mut T) -> &mut ObjectMeta,
) -> Cache<T> {
    Cache::decoding(resources::of(kind), move |json| {
        let mut object: T = serde_json::from_str(json)?;
        metadata(&mut object).managed_fields = None;
        Ok(object)
    })
}
