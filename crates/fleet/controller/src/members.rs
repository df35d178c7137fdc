//! Where Works meet the members: each Work is shown to its member as a delivery, and observations go into the index.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use navarch_api::observation::Observation;
use navarch_api::removal::Removal;
use navarch_api::{Key, names};
use navarch_member::{Deliveries, Delivery, Intent, LastAnswer, Member};
use navarch_planner::{Index, TrackedWork};
use navarch_runtime::Class;
use parking_lot::RwLock;

use crate::index::SharedIndex;

/// The members that this process delivers to, by cluster.
#[derive(Default)]
pub struct Members(RwLock<HashMap<String, Weak<Member>>>);

impl Members {
    pub fn get(&self, cluster: &str) -> Option<Arc<Member>> {
        self.0.read().get(cluster)?.upgrade()
    }

    pub fn insert(&self, cluster: &str, member: &Arc<Member>) {
        self.0.write().insert(cluster.to_owned(), Arc::downgrade(member));
    }

    pub fn remove(&self, cluster: &str) {
        self.0.write().remove(cluster);
    }

    pub fn request_endpoints(&self, cluster: &str) {
        if let Some(member) = self.get(cluster) {
            member.endpoints_requested.notify_one();
        }
    }

    /// Tells a Work's member that it asks for something new.
    pub fn notify(&self, index: &Index, key: &Key, is_edit: bool) {
        let Some(member) = names::cluster_of_namespace(&key.namespace).and_then(|cluster| self.get(cluster)) else {
            return;
        };
        let Some((work, delivery)) = index.work(key).and_then(|work| Some((work, as_delivery(work)?))) else {
            return member.forget(&key.name);
        };
        let binding = work.binding.as_ref().and_then(|binding| index.binding(binding));
        let class = if binding.is_some_and(|binding| !binding.spec.graceful_eviction_tasks.is_empty()) {
            Class::Eviction
        } else if is_edit {
            Class::Edit
        } else {
            Class::Delivery
        };
        member.changed(&delivery, class);
    }
}

/// One cluster's Works.
pub struct ClusterWorks {
    pub index: Arc<SharedIndex>,
    pub cluster: String,
}

impl ClusterWorks {
    fn key(&self, name: &str) -> Key {
        Key::new(names::execution_namespace(&self.cluster), name)
    }
}

impl Deliveries for ClusterWorks {
    fn get(&self, name: &str) -> Option<Delivery> {
        as_delivery(self.index.read().work(&self.key(name))?)
    }

    fn all(&self) -> Vec<Delivery> {
        self.index.read().works_in(&self.cluster).filter_map(as_delivery).collect()
    }

    fn observation(&self, name: &str) -> Observation {
        self.index.read().work(&self.key(name)).map(TrackedWork::observation).unwrap_or_default()
    }

    fn publish(&self, delivery: &Delivery, observation: Observation) -> bool {
        self.index.update(|index| index.observe(&delivery.key, &delivery.uid, observation, Timestamp::now()))
    }
}

/// `None` until the Work has its finalizer, without which a copy could outlive it.
fn as_delivery(work: &TrackedWork) -> Option<Delivery> {
    let intent = match (work.terminating, work.has_finalizer, work.suspended) {
        (true, ..) => Intent::Remove,
        (false, false, _) => return None,
        (false, true, true) => Intent::Suspend,
        (false, true, false) => Intent::Apply,
    };
    let answer = if work.is_confirmed() {
        LastAnswer::Confirmed
    } else if work.is_applied() {
        LastAnswer::Applied
    } else if work.is_answered() {
        LastAnswer::NotApplied
    } else {
        LastAnswer::None
    };
    let stored = work.work.clone();
    Some(Delivery {
        key: work.key.clone(),
        uid: work.uid.clone(),
        id: work.id.clone(),
        generation: work.generation,
        intent,
        preserves: work.preserves,
        removal: work.removal.unwrap_or(Removal::WorkDeleted),
        has_finished: work.has_finished,
        is_placed: work.binding.is_some(),
        namespace: work.object_namespace().to_owned(),
        answer,
        drift: work.drift.clone(),
        subject: work.subject(),
        manifests: Box::new(move || stored.full().spec.workload.manifests),
    })
}
