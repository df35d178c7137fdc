//! All that the planner knows of a hub, and what each change of it concerns.
//!
//! Watches feed the `set_` methods. Each notes the keys that the change makes [`Dirty`], at a cost in proportion to
//! what it can affect, and [`Index::take_dirty`] hands them over. Whatever a plan reads has such a trigger, so no
//! controller polls.
//!
//! Nothing here is lost by a restart: it is listed again, found again by planning, or observed again by the members.

mod bindings;
mod brake;
mod clusters;
mod dirty;
mod forms;
mod ledger;
mod multimap;
mod namespaces;
mod policies;
mod presence;
mod releases;
mod rollouts;
mod services;
mod templates;
mod tracked;
mod waiting;
mod works;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use navarch_api::Key;
use navarch_api::quota::Quota;

pub use self::dirty::{Dirty, Urgency};
pub use self::namespaces::NotSynced;
pub(crate) use self::services::is_export;
pub(crate) use self::tracked::Lag;
pub use self::tracked::TrackedWork;
use crate::claim::Policies;
use crate::fleet::Fleet;
use crate::overrides::Overrides;
use crate::skips::Skips;
use crate::stored::StoredNamespace;

#[derive(Default)]
pub struct Index {
    skips: Skips,
    fleet: Fleet,
    namespaces: BTreeMap<String, Arc<StoredNamespace>>,
    policies: Policies,
    /// The policies that name a priority class.
    prioritised: BTreeSet<Key>,
    priority_classes: HashMap<String, i32>,
    overrides: Overrides,
    quotas: BTreeMap<Key, Arc<Quota>>,
    templates: templates::Templates,
    bindings: bindings::Bindings,
    works: works::Works,
    forms: forms::Forms,
    rollouts: rollouts::Rollouts,
    releases: releases::Releases,
    services: services::Services,
    ledger: ledger::Ledger,
    brake: brake::Brake,
    dirty: Vec<Dirty>,
}

impl Index {
    pub fn new(skips: Skips) -> Self {
        Self { skips, ..Self::default() }
    }

    pub fn skips(&self) -> &Skips {
        &self.skips
    }

    /// What the changes since the last call concern. A key may come more than once.
    pub fn take_dirty(&mut self) -> Vec<Dirty> {
        std::mem::take(&mut self.dirty)
    }

    pub(crate) fn retain_dirty(&mut self, is_dirty: impl Fn(&Dirty) -> bool) {
        self.dirty.retain(is_dirty);
    }
}

/// The values of one namespace, by name.
fn in_namespace<'a, T>(all: &'a BTreeMap<Key, T>, namespace: &str) -> impl Iterator<Item = &'a T> + use<'a, T> {
    // No name sorts after this namespace's successor.
    all.range(Key::new(namespace, "")..Key::new(format!("{namespace}\0"), "")).map(|(_, value)| value)
}

/// Stores or removes a value, and returns the one that was there.
fn replace<K: Ord + Clone, T>(all: &mut BTreeMap<K, T>, key: &K, value: Option<T>) -> Option<T> {
    match value {
        Some(value) => all.insert(key.clone(), value),
        None => all.remove(key),
    }
}
