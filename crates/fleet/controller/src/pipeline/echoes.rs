//! Spares a template a second pass for the writes of its first.
//!
//! The write names the version that it replaces, or creates the object, so it fails if anyone else came before it. What
//! comes after it shows in the cache.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use navarch_runtime::{Cache, Error, Key};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::{Urgency, enqueue};
use crate::hub::Hub;
use crate::templates::TemplateKey;

/// The objects of one sort that passes are writing.
pub struct Echoes<K>(Mutex<HashSet<K>>);

impl<K> Default for Echoes<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Echoes<K> {
    /// Whether a pass will deal with this change itself.
    pub fn expects(&self, object: &K) -> bool {
        self.0.lock().contains(object)
    }

    /// Makes `write`, and puts its answer in `cache`. The caller must go on from that, or repeat its pass on an error.
    pub async fn write<T: Send + Sync + 'static>(
        &self,
        object: &K,
        Target { hub, template, cache, key }: Target<'_, T>,
        write: impl Future<Output = Result<Box<RawValue>, Error>>,
    ) -> Result<Arc<T>, Error> {
        self.0.lock().insert(object.clone());
        let expected = Expected(self, object);
        let written = write.await.and_then(|answer| cache.put(&answer));
        drop(expected);
        super::touch(hub, template);
        if written.as_ref().is_ok_and(|written| cache.get(key).is_none_or(|held| !Arc::ptr_eq(&held, written))) {
            enqueue(hub, template.clone(), Urgency::Fresh);
        }
        written
    }
}

/// Where a pass over `template` keeps what it writes.
pub struct Target<'a, T> {
    pub hub: &'a Hub,
    pub template: &'a TemplateKey,
    pub cache: &'a Cache<T>,
    pub key: &'a Key,
}

struct Expected<'a, K: Eq + Hash>(&'a Echoes<K>, &'a K);

impl<K: Eq + Hash> Drop for Expected<'_, K> {
    fn drop(&mut self) {
        self.0.0.lock().remove(self.1);
    }
}
