//! The removals that a binding holds back, in its annotation `navarch.io/held-removals`.

use std::collections::BTreeMap;

use navarch_api::binding::Binding;
use navarch_api::keys::annotation::{CONFIRM_REMOVAL, HELD_REMOVALS};
use serde::{Deserialize, Serialize};

/// Starts the annotation's value. One with another prefix reads as empty.
const VERSION: &str = "v1:";

/// By cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeldRemovals(BTreeMap<String, HeldRemoval>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldRemoval {
    /// The policy or the Cluster, in words.
    pub edited: String,
    /// What confirms it.
    pub code: String,
    /// How many objects the edit would take out of the cluster.
    pub objects: usize,
}

impl HeldRemovals {
    pub fn of(binding: &Binding) -> Self {
        let json = binding.annotation(HELD_REMOVALS).and_then(|text| text.strip_prefix(VERSION));
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn get(&self, cluster: &str) -> Option<&HeldRemoval> {
        self.0.get(cluster)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn insert(&mut self, cluster: &str, held: HeldRemoval) {
        self.0.insert(cluster.to_owned(), held);
    }

    /// A binding's own confirmation ends with what it confirms.
    pub(crate) fn store(&self, binding: &mut Binding) {
        if !self.is_empty() {
            let text = VERSION.to_owned() + &serde_json::to_string(self).expect("it serializes");
            binding.metadata.annotations.get_or_insert_default().insert(HELD_REMOVALS.into(), text);
        } else if let Some(annotations) = &mut binding.metadata.annotations
            && annotations.remove(HELD_REMOVALS).is_some()
        {
            annotations.remove(CONFIRM_REMOVAL);
        }
    }
}

impl HeldRemoval {
    pub fn describe(&self, cluster: &str) -> String {
        let Self { edited, code, objects } = self;
        format!(
            "an edit of {edited} would take {objects} objects out of {cluster}, so they stay; undo it, or confirm with \
             `navarch prune {cluster}` or the annotation {CONFIRM_REMOVAL}={code}"
        )
    }
}
