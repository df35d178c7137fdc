//! The next version of one name's SharedWorks: which part holds which cluster, and in what order they are written.
//!
//! An entry moves only to a higher part, which counts over a lower one. So the parts are written from the highest down.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::shared_work::SharedWork;
use navarch_api::work::WorkStatus;
use navarch_api::{Key, Time};

use super::Write;
use crate::index::Index;
use crate::pass::Pass;
use crate::stored::{Address, Content, Entry, StoredSharedWork, StoredWork};

/// Half of what etcd takes by default, since the API server holds several versions of each part at many times its size.
const PART_SIZE: usize = 768 << 10;
/// What a part may hold besides a common Work that is larger than that.
const PATCHES_SIZE: usize = 64 << 10;

pub struct Draft<'a> {
    index: &'a Index,
    name: &'a str,
    id_seed: u128,
    /// The generation of each Work that this draft changes. So clusters that change together stay one group.
    pub generation: i64,
    /// `None` for a Work that is dropped.
    changes: BTreeMap<Key, Option<Arc<StoredWork>>>,
}

impl<'a> Draft<'a> {
    pub fn new(index: &'a Index, name: &'a str, pass: &Pass) -> Self {
        let generation = index.shared_works(name).map(|shared| shared.generation).max().unwrap_or_default() + 1;
        Self { index, name, id_seed: pass.id_seed(index, name), generation, changes: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.index.shared_works(self.name).all(|shared| !shared.lacks_marks)
    }

    /// As for a Work of its own, the generation follows the spec and the deletion, and the status stays.
    pub fn set(&mut self, address: Address, content: Arc<Content>, deleted: Option<Time>) {
        let earlier = self.index.shared_form(&address.key).map(|work| self.with_latest_status(work));
        let earlier = earlier.as_ref().and_then(|work| Some((work.generation, work.entry()?)));
        let generation = match earlier {
            Some((same, it)) if it.content.spec_digest == content.spec_digest && it.deleted == deleted => same,
            _ => self.generation,
        };
        let status = earlier.map(|(_, entry)| entry.status.clone()).unwrap_or_default();
        self.insert(StoredWork::shared(address, generation, Entry { content, status, deleted }));
    }

    /// Takes in a Work of its own. `status` is for this draft's generation.
    pub fn adopt(&mut self, address: Address, content: Arc<Content>, status: WorkStatus) {
        let entry = Entry { content, status: Arc::new(status), deleted: None };
        self.insert(StoredWork::shared(address, self.generation, entry));
    }

    pub fn remove(&mut self, key: &Key) {
        self.changes.insert(key.clone(), None);
    }

    /// Each part that changes takes its members' latest observations along.
    pub fn into_writes(mut self) -> Vec<Write> {
        let mut parts = BTreeMap::from_iter(self.index.shared_works(self.name).map(|shared| (shared.part, shared)));
        let new = self.changes.extract_if(.., |key, _| self.index.shared_form(key).is_none());
        let (mut homeless, mut writes) = (Vec::from_iter(new.filter_map(|(_, work)| work)), Vec::new());
        for number in 0.. {
            let mut part = match parts.remove(&number) {
                Some(stored) => StoredSharedWork::clone(stored),
                None if !homeless.is_empty() => StoredSharedWork::new(self.name, number, self.id_seed),
                None if parts.is_empty() => break,
                None => continue,
            };
            let stored = std::mem::take(&mut part.works);
            let mut works = Vec::from_iter(stored.iter().filter_map(|work| match self.changes.remove(&work.key) {
                Some(changed) => changed,
                None => Some(self.with_latest_status(work)),
            }));
            works.append(&mut homeless);
            let is_marked = !part.lacks_marks;
            let is_same = |works: &[Arc<StoredWork>]| {
                is_marked && works.iter().map(Arc::as_ptr).eq(stored.iter().map(Arc::as_ptr))
            };
            if is_same(&works) {
                continue;
            }
            part.generation = self.generation;
            let (count, encoded) = fill(&mut part, &works);
            homeless = works.split_off(count);
            if !is_same(&works) {
                writes.push(Write::Store(Box::new(encoded)));
            }
        }
        writes.reverse();
        writes
    }

    fn insert(&mut self, work: StoredWork) {
        self.changes.insert(work.key.clone(), Some(Arc::new(work)));
    }

    fn with_latest_status(&self, work: &Arc<StoredWork>) -> Arc<StoredWork> {
        let tracked = self.index.work(&work.key).filter(|tracked| tracked.is_shared());
        match tracked.and_then(|tracked| tracked.due_status(Time::default())).zip(work.entry()) {
            Some((status, entry)) => {
                let entry = Entry { status: Arc::new(status), ..entry.clone() };
                Arc::new(StoredWork::shared(work.address(), work.generation, entry))
            }
            None => work.clone(),
        }
    }
}

/// Gives the part as many of the first `works` as fit, and at least one. Returns their number, and the part as stored.
fn fill(part: &mut StoredSharedWork, works: &[Arc<StoredWork>]) -> (usize, SharedWork) {
    let mut encode = |count: usize| {
        part.works = works[..count].to_vec();
        part.encode()
    };
    let whole = encode(works.len());
    if works.len() <= 1 || fits(&whole) {
        return (works.len(), whole);
    }
    let count = 1 + Vec::from_iter(2..works.len()).partition_point(|count| fits(&encode(*count)));
    (count, encode(count))
}

fn fits(shared: &SharedWork) -> bool {
    let whole = size(shared);
    whole <= PART_SIZE || whole <= size(&shared.spec.work) + PATCHES_SIZE
}

fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).expect("API types serialize").len()
}

/// Each part that has entries which a higher one has too, without them.
pub fn without_superseded(index: &Index, name: &str) -> Vec<Write> {
    let counts = |work: &Arc<StoredWork>| index.shared_form(&work.key).is_some_and(|it| Arc::ptr_eq(it, work));
    let lower = index.shared_works(name).rev().skip(1).filter(|part| !part.works.iter().all(counts));
    let cleared = |part: &Arc<StoredSharedWork>| {
        let mut part = StoredSharedWork::clone(part);
        part.works.retain(counts);
        Write::Store(Box::new(part.encode()))
    };
    lower.map(cleared).collect()
}
