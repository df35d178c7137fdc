//! The removals that wait for a confirmation, and the hub's limit.

use navarch_api::Key;
use navarch_api::binding::Binding;
use navarch_api::keys::namespace;

use super::multimap::MultiMap;
use super::{Dirty, Index, Urgency};
use crate::brake::{Counts, DEFAULT_LIMIT, HeldRemovals};

#[derive(Default)]
pub(super) struct Brake {
    /// The bindings that hold a removal back, by cluster.
    held: MultiMap<String, Key>,
    pub counts: Counts,
}

impl Index {
    /// How many objects one edit may take out of one cluster without being confirmed.
    pub fn removal_limit(&self) -> usize {
        self.namespace(namespace::SYSTEM).and_then(|system| system.removal_limit).unwrap_or(DEFAULT_LIMIT)
    }

    /// The bindings whose removal from the cluster waits for a confirmation.
    pub fn held_in(&self, cluster: &str) -> &[Key] {
        self.brake.held.get(&cluster.to_owned())
    }

    pub(crate) fn counts(&self) -> &Counts {
        &self.brake.counts
    }

    pub(super) fn refile_held(&mut self, key: &Key, old: Option<&Binding>, new: Option<&Binding>) {
        let clusters = |binding: Option<&Binding>| {
            Vec::from_iter(binding.map(HeldRemovals::of).unwrap_or_default().clusters().map(str::to_owned))
        };
        let (old, new) = (clusters(old), clusters(new));
        if old != new {
            self.dirty.extend(old.iter().chain(&new).cloned().map(Dirty::Cluster));
            self.brake.held.refile(key, old, new);
        }
    }

    /// A confirmation or the limit has changed.
    pub(super) fn mark_held(&mut self) {
        let held = self.brake.held.keys().flat_map(|cluster| self.brake.held.get(cluster));
        let templates: Vec<_> = held.filter_map(|key| self.binding(key)).map(|binding| binding.template()).collect();
        self.mark_templates(templates, Urgency::Recheck);
    }
}
