//! Staged rollouts: a StagedRollout for each object under a rollout policy, and the revisions that it names.
//!
//! This controller only records. `reconcile` stores each change as a revision and writes down which cluster is to
//! have which; the pipeline delivers what is written down and nothing newer. So no change can slip past a gate,
//! whenever either is cut off.

mod capture;
mod copies;
mod metrics;
mod reconcile;
mod store;
mod triggers;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use navarch_api::rollout::{self, LocalReference, Part, RolloutPolicy, RolloutStatus, StagedRollout};
use navarch_planner::rollout::RolloutPolicies;
use navarch_runtime::finalizers::key_of;
use navarch_runtime::{Cache, Controller, Key, Queue, drive};
use parking_lot::RwLock;
use tokio::time::Instant;

pub use self::capture::is_same;
pub use self::copies::{Copies, holds};
pub use self::metrics::RolloutMetrics;
use self::store::Store;
pub use self::store::StoredPart;
pub use self::triggers::{subscribe, touch};
use crate::hub::{Feed, Hub};
use crate::index::Index;
use crate::scoped::{Scoped, typed};
use crate::templates::{GroupKind, TemplateKey};

const WORKERS: usize = 4;

pub struct Rollouts {
    policies: Scoped<RolloutPolicy>,
    pub policy_index: RwLock<RolloutPolicies>,
    cache: Cache<StagedRollout>,
    pub store: Store,
    /// The rollouts of an object, and those of which it is a dependency.
    by_object: Index<TemplateKey, Key>,
    by_stored_part: Index<String, Key>,
    queue: Arc<Queue<TemplateKey>>,
    /// Stored parts that may be of no more use.
    unused: Arc<Queue<String>>,
    /// Held from choosing stored parts until a rollout names them, and while one is pruned.
    recording: tokio::sync::Mutex<()>,
    leading_since: OnceLock<Instant>,
}

impl Default for Rollouts {
    fn default() -> Self {
        Self {
            policies: Scoped::new(&rollout::POLICY, &rollout::CLUSTER_POLICY, |it: &mut RolloutPolicy| {
                &mut it.metadata
            }),
            policy_index: RwLock::default(),
            cache: typed(&rollout::STAGED_ROLLOUT, |it: &mut StagedRollout| &mut it.metadata),
            store: Store::default(),
            by_object: Index::default(),
            by_stored_part: Index::default(),
            queue: Arc::default(),
            unused: Arc::default(),
            recording: tokio::sync::Mutex::default(),
            leading_since: OnceLock::new(),
        }
    }
}

impl Rollouts {
    pub fn feeds(&self) -> [&dyn Feed; 4] {
        [&self.policies.namespaced, &self.policies.global, &self.cache, &self.store]
    }

    /// The object's own rollout.
    pub fn of(&self, object: &TemplateKey) -> Option<Tracked> {
        self.involving(object).into_iter().find(|rollout| rollout.object() == *object)
    }

    pub fn involving(&self, object: &TemplateKey) -> Vec<Tracked> {
        self.by_object.get(object).iter().filter_map(|key| self.cache.get(key)).map(Tracked).collect()
    }

    /// The objects whose absence from the hub a rollout must be able to see.
    pub fn objects(&self) -> Vec<TemplateKey> {
        self.by_object.keys()
    }
}

/// A stored rollout. Whatever it names is taken to be in its own namespace.
#[derive(Clone)]
pub struct Tracked(pub Arc<StagedRollout>);

impl Tracked {
    pub fn object(&self) -> TemplateKey {
        self.locate(&self.0.spec.resource)
    }

    pub fn locate(&self, reference: &LocalReference) -> TemplateKey {
        let key = Key::new(self.0.resource_namespace(), &reference.name);
        GroupKind::new(&reference.api_version, &reference.kind).object(key)
    }

    pub fn status(&self) -> &RolloutStatus {
        &self.0.status
    }

    /// The object's part of the revision that the cluster is to have.
    pub fn part_in(&self, cluster: &str, object: &TemplateKey) -> Option<&Part> {
        self.status().revision_of(cluster)?.parts.iter().find(|part| self.locate(&part.resource) == *object)
    }

    fn key(&self) -> Key {
        key_of(&self.0.metadata)
    }

    fn objects(&self) -> Vec<TemplateKey> {
        self.status().parts().map(|part| self.locate(&part.resource)).chain([self.object()]).collect()
    }

    fn stored_parts(&self) -> Vec<String> {
        self.status().parts().filter_map(|part| part.stored_as.clone()).collect()
    }
}

pub async fn run(hub: &Arc<Hub>) -> Infallible {
    let (rollouts, health) = (&hub.rollouts, &hub.metrics.health);
    rollouts.leading_since.get_or_init(Instant::now);
    let advance = |object| reconcile::reconcile(hub.clone(), object);
    let prune = |name| store::prune(hub.clone(), name);
    tokio::select! {
        never = drive(Controller::named("rollout"), health, &rollouts.queue, WORKERS, advance) => never,
        never = drive(Controller::named("revision"), health, &rollouts.unused, 1, prune) => never,
    }
}
