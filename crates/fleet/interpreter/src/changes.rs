//! Which kinds two snapshots may answer for differently, so that only their objects get another look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::Gvk;

use crate::webhook::Hook;
use crate::{Interpreter, Operation};

#[derive(Clone, Default)]
pub struct Changes {
    kinds: BTreeSet<Gvk>,
    /// Those that only one snapshot has. Their wildcards cannot be listed as kinds.
    hooks: Vec<Arc<Hook>>,
}

impl Interpreter {
    pub fn changes_since(&self, previous: &Interpreter) -> Changes {
        let kinds = differing(&self.scripts, &previous.scripts).chain(differing(&self.crds, &previous.crds));
        let kinds = kinds.chain(self.alike.symmetric_difference(&previous.alike));
        let in_both = |hook: &&Arc<Hook>| self.hooks.contains(hook) && previous.hooks.contains(hook);
        let hooks = self.hooks.iter().chain(&previous.hooks).filter(|hook| !in_both(hook));
        Changes { kinds: kinds.cloned().collect(), hooks: hooks.cloned().collect() }
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.hooks.is_empty()
    }

    pub fn covers(&self, gvk: &Gvk) -> bool {
        let is_hooked = |operation| self.hooks.iter().any(|hook| hook.covers(gvk, operation));
        self.kinds.iter().any(|it| (&it.group, &it.kind) == (&gvk.group, &gvk.kind))
            || Operation::ALL.into_iter().any(is_hooked)
    }
}

fn differing<'a, T: PartialEq>(a: &'a BTreeMap<Gvk, T>, b: &'a BTreeMap<Gvk, T>) -> impl Iterator<Item = &'a Gvk> {
    a.keys().chain(b.keys()).filter(|gvk| a.get(gvk) != b.get(gvk))
}
