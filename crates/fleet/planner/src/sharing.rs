//! How Works are stored in SharedWorks. No other part of the planner knows the two forms apart.
//!
//! All writes to the Works of one name must take turns, and each must be planned from what the index holds by then. Any
//! of them may be the last before a crash: the Works that count are then the old or the new ones, and never neither.

mod draft;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::shared_work::SharedWork;
use navarch_api::work::Work;

use self::draft::Draft;
pub use self::upkeep::{Upkeep, plan_upkeep};
use crate::action::{Action, Terms};
use crate::index::Index;
use crate::pass::Pass;
use crate::stored::{Address, Contents, StoredSharedWork, StoredWork};

/// Each must fail if its object has changed since it was planned.
pub enum Write {
    /// Creates or replaces a SharedWork. These are written one after the other, in the order given.
    Store(Box<SharedWork>),
    DeleteEmpty(Arc<StoredSharedWork>),
    /// A Work without its finalizer, which does not count yet.
    Create(Box<Work>),
    SetStatus(Box<Work>),
    AddFinalizer(Arc<StoredWork>),
    RemoveFinalizer(Arc<StoredWork>),
    Delete(Arc<StoredWork>),
}

/// Whether the action's Work is still as the plan saw it, where no `resourceVersion` would tell.
pub fn is_current(index: &Index, action: &Action) -> bool {
    match (action.existing(), action.changed_work().and_then(|key| index.work(key))) {
        (Some(planned), Some(now)) if planned.is_shared() => planned.is_same_entry(now),
        (Some(planned), Some(now)) => planned.uid == now.uid,
        (Some(planned), None) => !planned.is_shared(),
        (None, now) => now.is_none(),
    }
}

/// What a change of form or a split has left half done, and could bring back what `actions` are about to replace.
pub fn plan_clearing(index: &Index, name: &str, actions: &[&Action]) -> Vec<Write> {
    let shadowed = actions.iter().filter_map(|action| index.shadowed(action.changed_work()?));
    shadowed.map(upkeep::discard).chain(draft::without_superseded(index, name)).collect()
}

/// Stores all of `actions`, which are for shared Works of this name. Fails if a Work could not be read again.
pub fn plan_edits(
    index: &Index,
    name: &str,
    actions: &[&Action],
    pass: &Pass,
    now: Timestamp,
) -> Result<Vec<Write>, serde_json::Error> {
    let (mut draft, mut contents) = (Draft::new(index, name, pass), Contents::default());
    let (mut by_model, mut by_terms) = (HashMap::new(), HashMap::new());
    for action in actions {
        match action {
            Action::Apply(manifest) => {
                let model = Arc::as_ptr(&manifest.model);
                let (address, content) = match by_model.get(&model) {
                    Some(known) => Clone::clone(known),
                    None => contents.split(Work::clone(&manifest.model))?,
                };
                by_model.insert(model, (address.clone(), content.clone()));
                draft.set(Address { key: manifest.key.clone(), id: manifest.id.clone(), ..address }, content, None);
            }
            Action::Blocked(_) => {}
            Action::Keep { work, terms, .. } | Action::Release(work, terms) | Action::Remove(work, terms) => {
                let Some(entry) = work.entry() else { continue };
                let content = match by_terms.get(&(entry.content.digest, *terms)) {
                    Some(known) => Arc::clone(known),
                    None => contents.of_blank(&with_terms(entry.content.blank.full(), *terms))?,
                };
                by_terms.insert((entry.content.digest, *terms), content.clone());
                let deleted = (!matches!(action, Action::Keep { .. })).then(|| now.into());
                draft.set(work.address(), content, entry.deleted.or(deleted));
            }
        }
    }
    Ok(draft.into_writes())
}

/// The SharedWork with one cluster's Work marked for removal, as `kubectl delete` would mark a Work of its own.
pub fn with_deleted(shared: &StoredSharedWork, cluster: &str, now: Timestamp) -> SharedWork {
    let mut shared = StoredSharedWork { generation: shared.generation + 1, ..shared.clone() };
    for work in shared.works.iter_mut().filter(|work| work.cluster() == cluster && !work.terminating) {
        if let Some(entry) = work.entry() {
            let entry = crate::stored::Entry { deleted: Some(now.into()), ..entry.clone() };
            *work = Arc::new(StoredWork::shared(work.address(), shared.generation, entry));
        }
    }
    shared.encode()
}

fn with_terms(mut work: Work, terms: Terms) -> Work {
    terms.apply(&mut work);
    work
}
