//! What a member is asked to hold, and where it says what it has seen. How either is stored is not its concern.

use std::sync::Arc;

use navarch_api::drift::{Mode, Rules};
use navarch_api::observation::Observation;
use navarch_api::removal::Removal;
use navarch_api::{Key, Subject};
use serde_json::Value;

/// One generation of one set of manifests.
pub struct Delivery {
    /// What its objects are annotated with. The name is unique within the cluster.
    pub key: Key,
    pub uid: String,
    /// The permanent id that proves an object to be this delivery's.
    pub id: Option<String>,
    pub generation: i64,
    pub intent: Intent,
    /// Whether its objects stay in the member when they are no longer wanted.
    pub preserves: bool,
    /// Why they go, once they do.
    pub removal: Removal,
    /// Whether a policy places it. A namespace that is only synced is not placed.
    pub is_placed: bool,
    /// Whether the hub has seen its object run to its end.
    pub has_finished: bool,
    /// The namespace of its objects, in whose turn it is applied.
    pub namespace: String,
    pub answer: LastAnswer,
    /// What to do about drift, if not just to repair it. It can change within a generation.
    pub drift: Option<Arc<Rules>>,
    /// What Events about it are attached to.
    pub subject: Subject,
    pub manifests: Box<dyn Fn() -> Vec<Value> + Send + Sync>,
}

impl Delivery {
    pub(crate) fn only_reports_drift(&self) -> bool {
        self.drift.as_ref().is_some_and(|rules| rules.mode == Mode::Report)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Apply,
    /// Write nothing, and go on observing.
    Suspend,
    Remove,
}

/// What the member, or one before it, last said of this generation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LastAnswer {
    None,
    NotApplied,
    /// By a controller that does not say which generation it means.
    Applied,
    /// Applied, so the manifests need not be sent again.
    Confirmed,
}

/// One cluster's deliveries, by name.
pub trait Deliveries: Send + Sync {
    fn get(&self, name: &str) -> Option<Delivery>;

    fn all(&self) -> Vec<Delivery>;

    /// What was last published, by this process or another.
    fn observation(&self, name: &str) -> Observation;

    /// Returns whether it is news.
    fn publish(&self, delivery: &Delivery, observation: Observation) -> bool;
}
