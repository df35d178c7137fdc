//! How far a revision's objects may go in one cluster.
//!
//! The rollout's plan works this out for all of them at once, and each object's plan reads it. It is not stored: until
//! it is known again after a restart, no object moves on to another revision.

use std::collections::BTreeMap;

use navarch_api::ObjectRef;
use navarch_api::rollout::Part;

use crate::reason::RolloutWait;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gates {
    pub clusters: BTreeMap<String, Gate>,
    /// Whether no placement has changed since, so that they hold for an object that is new to a cluster.
    pub is_fresh: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gate {
    pub revision: u32,
    /// A release that must be healthy in the cluster first.
    pub after: Option<ObjectRef>,
    /// The lowest wave that is not healthy, if a higher one waits.
    pub wave: Option<i32>,
    pub dependency: Option<MissingDependency>,
    /// Whether the cluster has been given the revision by its stage, and has answered for all of it.
    pub is_delivered: bool,
    /// Whether all of it is healthy there too.
    pub is_healthy: bool,
}

/// The first ConfigMap, Secret or other dependency that the cluster does not have as the revision has it.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingDependency {
    pub object: ObjectRef,
    pub wave: i32,
    /// Whether another rollout keeps it out.
    pub is_opposed: bool,
}

impl Gates {
    /// Whether a copy's health can open one.
    pub fn await_health(&self) -> bool {
        self.clusters.values().any(|gate| gate.wave.is_some())
    }
}

impl Gate {
    /// What must be healthy before the part changes.
    pub fn order(&self, part: &Part) -> Option<RolloutWait> {
        let after = self.after.as_ref().map(|release| RolloutWait::After(release.name.clone()));
        after.or(self.wave.filter(|wave| *wave < part.wave).map(RolloutWait::Wave))
    }
}
