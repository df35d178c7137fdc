//! The objects of a hub at one moment. A clone shares them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::kinds::{self, Kind};
use navarch_api::service::MultiClusterService;
use navarch_api::work::Work;
use navarch_api::{Key, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::world::BINDINGS;

#[derive(Clone)]
pub struct Snapshot {
    pub source: Source,
    pub taken: Timestamp,
    pub objects: BTreeMap<ObjectRef, Arc<Value>>,
    /// What was read of a hub's largest objects, which take a fraction of the room once they are decoded. An entry of
    /// `objects` replaces the one here. Read them through [`Self::clusters`] and [`Self::bindings`].
    pub live_clusters: BTreeMap<ObjectRef, Arc<Cluster>>,
    pub live_bindings: BTreeMap<ObjectRef, Arc<Binding>>,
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
        let (objects, live_clusters, live_bindings, deleted, works, works_read) = Default::default();
        Self { source, taken, objects, live_clusters, live_bindings, deleted, works, works_read }
    }

    pub fn insert(&mut self, object: Value) {
        self.objects.insert(ObjectRef::of(&object), Arc::new(object));
    }

    pub fn get(&self, id: &ObjectRef) -> Option<&Value> {
        self.objects.get(id).map(Arc::as_ref)
    }

    pub fn add_clusters(&mut self, clusters: Vec<Cluster>) {
        let id = |cluster: &Cluster| ObjectRef::new(kinds::CLUSTER.gvk(), "", cluster.name());
        self.live_clusters.extend(clusters.into_iter().map(|cluster| (id(&cluster), Arc::new(cluster))));
    }

    pub fn add_bindings(&mut self, bindings: Vec<Binding>) {
        let id = |it: &Binding| ObjectRef::new(it.api().gvk(), it.namespace().unwrap_or_default(), it.name());
        self.live_bindings.extend(bindings.into_iter().map(|binding| (id(&binding), Arc::new(binding))));
    }

    /// In name order.
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.laid_over(&self.live_clusters, &[kinds::CLUSTER])
    }

    pub fn bindings(&self) -> Vec<Arc<Binding>> {
        self.laid_over(&self.live_bindings, &BINDINGS)
    }

    pub fn services(&self) -> impl Iterator<Item = MultiClusterService> {
        self.decoded(&[kinds::MULTI_CLUSTER_SERVICE])
    }

    fn laid_over<T: DeserializeOwned>(&self, live: &BTreeMap<ObjectRef, Arc<T>>, kinds: &[Kind]) -> Vec<Arc<T>> {
        let mut all: BTreeMap<_, _> = live.iter().map(|(id, object)| (id, object.clone())).collect();
        for (id, object) in self.objects.iter().filter(|(id, _)| kinds.iter().any(|kind| kind.includes(id))) {
            all.extend(T::deserialize(&**object).ok().map(|object| (id, Arc::new(object))));
        }
        all.into_values().collect()
    }

    /// The objects of some of navarch's own kinds, other than Clusters and bindings. One that cannot be decoded is left
    /// out, as the controllers do.
    pub fn decoded<T: DeserializeOwned>(&self, kinds: &[Kind]) -> impl Iterator<Item = T> {
        let chosen = self.objects.iter().filter(|(id, _)| kinds.iter().any(|kind| kind.includes(id)));
        chosen.filter_map(|(_, object)| T::deserialize(&**object).ok())
    }
}
