//! One object with its overrides, as a revision keeps it.

use std::sync::Arc;

use navarch_api::ObjectMeta;
use navarch_api::keys::annotation::{CLUSTER_VARIABLES, CONFLICT_RESOLUTION, REACH};
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use navarch_api::overrides::Override;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::annotation::{ALL_CONTAINERS, AWAITING_CHANGE};
use crate::json::{map_at, remove};
use crate::prune;

/// kubectl's second copy of the object, which also changes when only the replicas do.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// All that [`crate::render`] needs besides a cluster and its replicas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content {
    pub object: Value,
    overrides: Vec<Override>,
}

impl Content {
    /// Leaves out what no manifest depends on.
    pub fn new(mut object: Value, overrides: &[Arc<Override>]) -> Self {
        remove(&mut object, &[], &["status"]);
        remove(&mut object, &["metadata", "annotations"], &[LAST_APPLIED]);
        Self { object, overrides: overrides.iter().map(|policy| bare(policy)).collect() }
    }

    pub fn overrides(&self) -> Vec<Arc<Override>> {
        self.overrides.iter().cloned().map(Arc::new).collect()
    }

    /// Whether the two differ in nothing but what the hub, navarch and kubectl record on an object.
    pub fn is_like(&self, other: &Self) -> bool {
        self.has_overrides_of(other) && self.essence() == other.essence()
    }

    pub(super) fn has_overrides_of(&self, other: &Self) -> bool {
        self.overrides == other.overrides
    }

    pub(super) fn essence(&self) -> Value {
        essence(&self.object)
    }

    /// The object with the marks of `manifest`, which was made from it earlier. A waiting cluster's copy thus stays
    /// exactly as it is, however often the template was scaled or applied after the revision was stored.
    pub fn marked_like(&self, manifest: &Value) -> Value {
        let (mut object, marks) = (self.object.clone(), &manifest["metadata"]["annotations"]);
        if let Some(applied) = marks.get(LAST_APPLIED) {
            map_at(&mut object, &["metadata", "annotations"]).insert(LAST_APPLIED.into(), applied.clone());
        }
        if let Some(generation) = crate::stamp::template_generation(manifest) {
            map_at(&mut object, &["metadata"]).insert("generation".into(), generation.into());
        }
        object
    }
}

fn bare(policy: &Override) -> Override {
    let switch = |key: &str| Some((key.to_owned(), policy.annotation(key)?.to_owned()));
    let metadata = ObjectMeta {
        name: policy.metadata.name.clone(),
        namespace: policy.metadata.namespace.clone(),
        annotations: Some([ALL_CONTAINERS, CLUSTER_VARIABLES, REACH].into_iter().filter_map(switch).collect()),
        ..ObjectMeta::default()
    };
    Override { metadata, spec: policy.spec.clone() }
}

fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    prune(&mut object);
    map_at(&mut object, &["metadata", "labels"]).retain(|key, _| {
        // A Job that is made without labels gets its pods', with its own UID among them.
        !BOOKKEEPING_LABELS.contains(&key.as_str())
            && key.trim_start_matches("batch.kubernetes.io/") != "controller-uid"
    });
    map_at(&mut object, &["metadata", "annotations"]).retain(|key, _| {
        key == CONFLICT_RESOLUTION || (key != AWAITING_CHANGE && !BOOKKEEPING_ANNOTATIONS.contains(&key.as_str()))
    });
    object
}
