//! The objects of a hub at one moment. A clone shares them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::kinds::Kind;
use navarch_api::work::Work;
use navarch_api::{Key, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone)]
pub struct Snapshot {
    pub source: Source,
    pub taken: Timestamp,
    pub objects: BTreeMap<ObjectRef, Arc<Value>>,
    /// The templates that have just been deleted. Their bindings are still there.
    pub deleted: BTreeSet<ObjectRef>,
    /// Not everyone may read Works, and most say no more than their binding, so few are read.
    pub works: Vec<Arc<Work>>,
    /// The bindings of which `works` has every Work.
    pub works_read: BTreeSet<Key>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Files,
    Hub,
}

impl Snapshot {
    pub fn new(source: Source, taken: Timestamp) -> Self {
        let (objects, deleted, works, works_read) = Default::default();
        Self { source, taken, objects, deleted, works, works_read }
    }

    pub fn insert(&mut self, object: Value) {
        self.objects.insert(ObjectRef::of(&object), Arc::new(object));
    }

    pub fn get(&self, id: &ObjectRef) -> Option<&Value> {
        self.objects.get(id).map(Arc::as_ref)
    }

    /// The objects of some of navarch's own kinds. One that cannot be decoded is left out, as the controllers do.
    pub fn decoded<T: DeserializeOwned>(&self, kinds: &[Kind]) -> impl Iterator<Item = T> {
        let chosen = self.objects.iter().filter(|(id, _)| kinds.iter().any(|kind| kind.includes(id)));
        chosen.filter_map(|(_, object)| T::deserialize(&**object).ok())
    }
}
