//! The two forms in which a Work is stored: as itself, or as an entry of a SharedWork.
//!
//! While a Work changes form it is stored twice, and its finalizer says which counts. The rest of the index sees only
//! that one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::Key;
use navarch_api::binding::Binding;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::namespace;
use navarch_api::shared_work::Sharing;

use super::{Dirty, Index, TrackedWork};
use crate::plan::is_in_every_cluster;
use crate::stored::{StoredSharedWork, StoredWork};

#[derive(Default)]
pub(super) struct Forms {
    /// By the name of their Works, and by part.
    shared: HashMap<String, BTreeMap<u32, Arc<StoredSharedWork>>>,
    /// The form that does not count, of each Work that has both.
    shadowed: HashMap<Key, Arc<StoredWork>>,
}

impl Index {
    /// The parts that stand for the Works of this name, lowest first.
    pub(crate) fn shared_works(&self, name: &str) -> impl DoubleEndedIterator<Item = &Arc<StoredSharedWork>> + use<'_> {
        self.forms.shared.get(name).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn shadowed(&self, key: &Key) -> Option<&Arc<StoredWork>> {
        self.forms.shadowed.get(key)
    }

    /// The Work's entry in a SharedWork, whether or not that counts.
    pub(crate) fn shared_form(&self, key: &Key) -> Option<&Arc<StoredWork>> {
        self.shared_works(&key.name).rev().find_map(|shared| shared.work(key))
    }

    /// The Work as an object of its own, whether or not that counts.
    fn own_form(&self, key: &Key) -> Option<&Arc<StoredWork>> {
        let shown = self.work(key).map(|tracked| &tracked.work);
        shown.into_iter().chain(self.shadowed(key)).find(|work| !work.is_shared())
    }

    pub fn set_work(&mut self, key: &Key, new: Option<Arc<StoredWork>>, now: Timestamp) {
        self.set_forms(vec![(key.clone(), new)], now);
    }

    pub fn set_shared_work(
        &mut self,
        old: Option<&StoredSharedWork>,
        new: Option<Arc<StoredSharedWork>>,
        now: Timestamp,
    ) {
        let Some(StoredSharedWork { work_name, part, .. }) = new.as_deref().or(old) else { return };
        let parts = self.forms.shared.entry(work_name.clone()).or_default();
        super::replace(parts, part, new.clone());
        // A part that is empty, lacks its marks, or has an entry that a higher one has too, is left to upkeep.
        if parts.len() > 1 || new.as_ref().is_some_and(|new| new.works.is_empty() || new.lacks_marks) {
            self.dirty.push(Dirty::Storage(work_name.clone()));
        } else if parts.is_empty() {
            self.forms.shared.remove(work_name);
        }
        let kept = new.iter().flat_map(|new| &new.works);
        let is_gone = |work: &&Arc<StoredWork>| new.as_ref().is_none_or(|new| new.work(&work.key).is_none());
        let works = old.into_iter().flat_map(|old| &old.works).filter(is_gone).chain(kept);
        self.set_forms(works.map(|work| (work.key.clone(), self.own_form(&work.key).cloned())).collect(), now);
    }

    /// Each key comes with its Work as an object of its own.
    pub(crate) fn set_forms(&mut self, mut works: Vec<(Key, Option<Arc<StoredWork>>)>, now: Timestamp) {
        let mut unshadowed = Vec::new();
        for (key, work) in &mut works {
            let (shown, shadowed) = match (work.take(), self.shared_form(key).cloned()) {
                (Some(own), Some(shared)) if counts_over(&own, &shared) => (Some(own), Some(shared)),
                (own, Some(shared)) => (Some(shared), own),
                (own, None) => (own, None),
            };
            *work = shown;
            match shadowed {
                Some(shadowed) => drop(self.forms.shadowed.insert(key.clone(), shadowed)),
                None => unshadowed.extend(self.forms.shadowed.remove(key).map(|_| key.clone())),
            }
        }
        let misfiled = self.misfiled(works.iter().filter_map(|(_, work)| work.as_deref()));
        self.dirty.extend(misfiled);
        self.show_works(works, now);
        self.dirty.extend(self.finalizers_due(unshadowed.iter().filter_map(|key| self.work(key))));
    }

    pub fn sharing(&self) -> Sharing {
        self.namespace(namespace::SYSTEM).map(|system| system.sharing).unwrap_or_default()
    }

    /// An agent reads only its own cluster's Works.
    pub(crate) fn may_share(&self, cluster: &str) -> bool {
        self.sharing() != Sharing::Never && self.fleet.get(cluster).is_some_and(|cluster| is_push(cluster))
    }

    /// Whether the binding reaches enough Push clusters for its Works to be shared.
    pub(crate) fn is_wide(&self, binding: &Binding) -> bool {
        self.are_many(binding.spec.target_names().filter_map(|name| self.fleet.get(name)))
    }

    /// The same for what every cluster has.
    pub(crate) fn is_fleet_wide(&self) -> bool {
        self.are_many(self.fleet.clusters())
    }

    fn are_many<'a>(&self, clusters: impl Iterator<Item = &'a Arc<Cluster>>) -> bool {
        let (Sharing::Above(limit), mut seen) = (self.sharing(), BTreeSet::new()) else { return false };
        clusters.filter(|cluster| is_push(cluster) && seen.insert(cluster.name())).nth(limit).is_some()
    }

    /// Whether the Work belongs in a SharedWork. One that is about to go stays where it is, if it may.
    pub(crate) fn should_share(&self, work: &StoredWork) -> bool {
        self.should_share_if(work, &mut HashMap::new())
    }

    /// `is_wide` remembers the answer for each binding, and for none.
    fn should_share_if<'a>(&self, work: &'a StoredWork, is_wide: &mut HashMap<Option<&'a Key>, bool>) -> bool {
        let (cluster, stays) = (work.cluster(), work.is_shared());
        if self.open_cluster(cluster).is_none() {
            return stays;
        }
        if !self.may_share(cluster) {
            return false;
        }
        if work.terminating || !work.has_finalizer || work.has_foreign_finalizer {
            return stays;
        }
        let Some(key) = &work.binding else {
            let is_everywhere = work.object.as_ref().is_some_and(|object| is_in_every_cluster(&work.key, object));
            return is_everywhere && *is_wide.entry(None).or_insert_with(|| self.is_fleet_wide());
        };
        let Some(binding) = self.binding(key).filter(|binding| !binding.is_terminating()) else { return stays };
        let is_wide = *is_wide.entry(Some(key)).or_insert_with(|| self.is_wide(binding));
        if is_wide != stays && binding.spec.target_names().any(|name| name == cluster) { is_wide } else { stays }
    }

    /// Whether nobody can remove the Work's copy any more, since its cluster is down and leaving.
    pub(crate) fn is_abandoned(&self, work: &StoredWork) -> bool {
        work.terminating && self.fleet.get(work.cluster()).is_some_and(|it| it.is_terminating() && !it.is_ready())
    }

    /// The name and UID of a Namespace that owns this entry, and that the index does not have. The garbage collector
    /// sees only Works of their own.
    pub(crate) fn lost_owner<'a>(&self, work: &'a StoredWork) -> Option<(&'a str, &'a str)> {
        let owner =
            work.entry().filter(|_| !work.terminating)?.content.owners.iter().find(|it| it.kind == "Namespace")?;
        let is_there = self.namespace(&owner.name).is_some_and(|namespace| namespace.template.facts.uid == owner.uid);
        (!is_there).then_some((&owner.name, &owner.uid))
    }

    pub(super) fn misfiled<'a>(&self, works: impl Iterator<Item = &'a StoredWork>) -> Vec<Dirty> {
        let (mut names, mut is_wide) = (BTreeSet::new(), HashMap::new());
        for work in works {
            let has_ended = || {
                self.fleet.get(work.cluster()).is_none() || self.is_abandoned(work) || self.lost_owner(work).is_some()
            };
            if self.shadowed(&work.key).is_some()
                || self.should_share_if(work, &mut is_wide) != work.is_shared()
                || (work.is_shared() && has_ended())
            {
                names.insert(&work.key.name);
            }
        }
        names.into_iter().cloned().map(Dirty::Storage).collect()
    }

    pub(super) fn misfiled_among<'a>(&self, works: impl Iterator<Item = &'a TrackedWork>) -> Vec<Dirty> {
        self.misfiled(works.map(|tracked| &*tracked.work))
    }

    /// Call this once all is listed, and when what is wide has changed.
    pub fn mark_misfiled_works(&mut self) {
        self.dirty.extend(self.misfiled_among(self.all_works()));
    }

    /// A Cluster has come, gone or changed.
    pub(super) fn mark_forms_in(&mut self, name: &str, old: Option<&Cluster>, new: Option<&Cluster>, was_wide: bool) {
        let changes_mode = old.zip(new).is_some_and(|(old, new)| is_push(old) != is_push(new));
        if changes_mode || was_wide != self.is_fleet_wide() {
            self.mark_misfiled_works();
        } else if old.is_none() || new.is_none_or(Cluster::is_terminating) {
            self.dirty.extend(self.misfiled_among(self.works_in(name)));
        }
    }
}

fn is_push(cluster: &Cluster) -> bool {
    cluster.spec.sync_mode == ClusterSyncMode::Push
}

/// A Work of its own counts while it has its finalizer, and so does someone else's Work of the same name. One that is
/// made for an entry which is being removed counts only once it is being deleted too.
fn counts_over(own: &StoredWork, shared: &StoredWork) -> bool {
    own.id != shared.id || (own.has_finalizer && (own.terminating || !shared.terminating))
}
