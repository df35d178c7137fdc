//! The objects of a hub at one moment. A clone shares them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::kinds::Kind;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Id;

#[derive(Clone)]
pub struct Snapshot {
    pub source: Source,
    pub taken: Timestamp,
    pub objects: BTreeMap<Id, Arc<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Files,
    Hub,
}

impl Snapshot {
    pub fn new(source: Source, taken: Timestamp) -> Self {
        Self { source, taken, objects: BTreeMap::new() }
    }

    pub fn insert(&mut self, object: Value) {
        self.objects.insert(Id::of(&object), Arc::new(object));
    }

    pub fn get(&self, id: &Id) -> Option<&Value> {
        self.objects.get(id).map(Arc::as_ref)
    }

    /// The objects of some of navarch's own kinds. One that cannot be decoded is left out, as the controllers do.
    pub fn decoded<T: DeserializeOwned>(&self, kinds: &[Kind]) -> impl Iterator<Item = T> {
        let chosen = self.objects.iter().filter(|(id, _)| kinds.iter().any(|kind| id.is(kind)));
        chosen.filter_map(|(_, object)| T::deserialize(&**object).ok())
    }
}
