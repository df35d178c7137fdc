//! The planner's index, shared by the watches that write it and the controllers that read it.
//!
//! A change and the queueing of what it makes dirty are one step. So whoever holds the lock has seen every change whose
//! keys are queued, and a change that it has not seen queues its keys afterwards.

use std::sync::Arc;

use navarch_planner::{Dirty, Index};
use navarch_runtime::{Cache, Key};
use parking_lot::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};

/// Queues a dirty key. It must not lock the index.
type Route = Box<dyn Fn(&Index, Dirty) + Send + Sync>;

pub struct SharedIndex {
    index: RwLock<Index>,
    route: Route,
}

impl SharedIndex {
    pub fn new(index: Index, route: impl Fn(&Index, Dirty) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { index: RwLock::new(index), route: Box::new(route) })
    }

    /// No cache may be written while this is held.
    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        self.change_and_route(self.index.write(), change)
    }

    /// Calls `decide`, and then `commit` with no other change in between. Readers go on during the first.
    pub fn decide_and_commit<T, E>(
        &self,
        decide: impl FnOnce(&Index) -> Result<T, E>,
        commit: impl FnOnce(&mut Index, &T),
    ) -> Result<T, E> {
        let index = self.index.upgradable_read();
        let decision = decide(&index)?;
        self.change_and_route(RwLockUpgradableReadGuard::upgrade(index), |index| commit(index, &decision));
        Ok(decision)
    }

    /// Has `set` called with each change of `cache`, before the cache tells anyone else or takes the next.
    pub fn follow<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        cache: &Cache<T>,
        set: impl Fn(&mut Index, &Key, Option<Arc<T>>) + Send + Sync + 'static,
    ) {
        let shared = self.clone();
        cache.subscribe(move |key, _, new| shared.update(|index| set(index, key, new.cloned())));
    }

    fn change_and_route<T>(&self, mut index: RwLockWriteGuard<'_, Index>, change: impl FnOnce(&mut Index) -> T) -> T {
        let result = change(&mut index);
        for dirty in index.take_dirty() {
            (self.route)(&index, dirty);
        }
        result
    }
}
