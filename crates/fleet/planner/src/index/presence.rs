//! Which bindings have a copy in each cluster, by namespace, with the workloads apart.
//!
//! What runs no pods waits for the workloads beside it. Without this, each such object would search all the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use navarch_api::Key;
use navarch_api::binding::Binding;

use super::Index;
use crate::plan::is_workload;

#[derive(Default)]
pub(super) struct Presence {
    by_cluster: HashMap<String, Present>,
    /// One for each binding, which all its clusters share.
    keys: HashSet<Arc<Key>>,
}

/// The stored bindings that have a Work in one cluster which is not being deleted.
#[derive(Default)]
struct Present {
    workloads: BTreeSet<Arc<Key>>,
    others: BTreeSet<Arc<Key>>,
}

impl Index {
    /// The workloads that have a copy in the cluster: those of one namespace, or all.
    pub(crate) fn workloads_in<'a>(
        &'a self,
        cluster: &str,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Binding>> + use<'a> {
        let (present, first) =
            (self.ledger.presence.by_cluster.get(cluster), Key::new(namespace.unwrap_or_default(), ""));
        let keys = present.map(|it| it.workloads.range::<Key, _>(first..)).unwrap_or_default();
        keys.take_while(move |key| namespace.is_none_or(|it| key.namespace == it)).filter_map(|key| self.binding(key))
    }

    /// Whether any object that has a namespace has a copy in the cluster.
    pub(crate) fn has_namespaced_copy(&self, cluster: &str) -> bool {
        let Some(Present { workloads, others }) = self.ledger.presence.by_cluster.get(cluster) else { return false };
        // Keys without a namespace sort first.
        [workloads, others].iter().filter_map(|keys| keys.last()).any(|key| !key.namespace.is_empty())
    }

    /// One of the binding's Works in the cluster has come, gone or begun to go.
    pub(super) fn refresh_presence(&mut self, key: &Key, cluster: &str) {
        let has_copy = self.works_of_in(key, cluster).any(|work| !work.terminating);
        match self.binding(key).filter(|_| has_copy) {
            Some(binding) => self.ledger.presence.insert(key, cluster, is_workload(binding)),
            None => self.ledger.presence.remove(key, cluster),
        }
    }

    /// The binding has come, gone or changed.
    pub(super) fn refile_presence(&mut self, key: &Key, old: Option<&Binding>, new: Option<&Binding>) {
        if old.map(is_workload) == new.map(is_workload) {
            return;
        }
        for cluster in Vec::from_iter(self.works_of(key).map(|work| work.cluster().to_owned())) {
            self.refresh_presence(key, &cluster);
        }
        if new.is_none() {
            self.ledger.presence.keys.remove(key);
        }
    }
}

impl Presence {
    fn insert(&mut self, key: &Key, cluster: &str, is_workload: bool) {
        let shared = self.keys.get(key).cloned().unwrap_or_else(|| Arc::new(key.clone()));
        self.keys.insert(shared.clone());
        let Present { workloads, others } = self.by_cluster.entry(cluster.to_owned()).or_default();
        let (right, wrong) = if is_workload { (workloads, others) } else { (others, workloads) };
        wrong.remove(key);
        right.insert(shared);
    }

    fn remove(&mut self, key: &Key, cluster: &str) {
        let Some(Present { workloads, others }) = self.by_cluster.get_mut(cluster) else { return };
        workloads.remove(key);
        others.remove(key);
        if workloads.is_empty() && others.is_empty() {
            self.by_cluster.remove(cluster);
        }
    }
}
