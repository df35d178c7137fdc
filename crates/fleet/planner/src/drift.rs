//! Drift and holds in a binding: the rules that its Works get, and what its status says of each copy.

use std::sync::Arc;

use navarch_api::binding::{AggregatedStatusItem, Binding, ReasonCode};
use navarch_api::cluster::ClusterSyncMode;
use navarch_api::condition;
use navarch_api::drift::{Drift, Mode, Rules, Unchecked};
use navarch_api::keys::annotation::{DRIFT, DRIFT_IGNORE};
use navarch_api::keys::condition::DISPATCHING;

use crate::index::{Index, TrackedWork};
use crate::status::has_foreign_agent;

/// In one binding's status, which must fit in etcd also when a thousand copies have drifted.
const MOST_FIELDS: usize = 500;
const UNCONFIRMED: &str = "the cluster has not confirmed its hold yet, so an edit there may still be reverted";

/// The annotations that carry the binding's rules to a Work.
pub(crate) fn work_annotations(binding: &Binding) -> impl Iterator<Item = (String, String)> {
    Rules::ANNOTATIONS.into_iter().filter_map(|key| Some((key.to_owned(), binding.annotation(key)?.to_owned())))
}

/// Gives a dependency the most cautious mode of its workloads, and all paths that any of them ignores.
pub(crate) fn inherit_rules(dependency: &mut Binding, parents: &[&Arc<Binding>]) {
    let modes = parents.iter().map(|it| it.annotation(DRIFT).and_then(Mode::parse).unwrap_or_default());
    let mode = modes.min().filter(|mode| *mode != Mode::default()).map(|mode| mode.as_str().to_owned());
    let paths = parents.iter().filter_map(|it| it.annotation(DRIFT_IGNORE));
    let paths = Vec::from_iter(std::collections::BTreeSet::from_iter(paths));
    let annotations = dependency.metadata.annotations.get_or_insert_default();
    for (key, value) in [(DRIFT, mode), (DRIFT_IGNORE, (!paths.is_empty()).then(|| paths.join(",")))] {
        match value {
            Some(value) => annotations.insert(key.to_owned(), value),
            None => annotations.remove(key),
        };
    }
    dependency.metadata.annotations.take_if(|annotations| annotations.is_empty());
}

/// Makes the item say so if its hold is not in force yet, or if its copy may have drifted unseen.
pub(crate) fn qualify(index: &Index, item: &mut AggregatedStatusItem, work: Option<&TrackedWork>) {
    if item.reason == Some(ReasonCode::Held) && !work.is_some_and(|work| has_stopped_writing(index, work)) {
        (item.reason, item.applied_message) = (Some(ReasonCode::Pending), UNCONFIRMED.to_owned());
    }
    let Some(work) = work else { return };
    let cluster = index.fleet().get(&item.cluster_name);
    let why = if !index.is_ready(&item.cluster_name) {
        Unchecked::ClusterNotReady
    } else if cluster.is_some_and(|it| it.spec.sync_mode == ClusterSyncMode::Pull && !it.status.reports_drift) {
        Unchecked::OtherAgent
    } else if !work.is_answered() {
        Unchecked::Pending
    } else if work.is_refused() {
        Unchecked::NotApplied
    } else {
        return;
    };
    item.drift.get_or_insert_default().unchecked = Some(why);
}

/// Karmada's agent names no generation, so its last answer would pass for one to the suspension.
fn has_stopped_writing(index: &Index, work: &TrackedWork) -> bool {
    let says_so = || condition::find(&work.status().conditions, DISPATCHING).is_some_and(|it| !it.is_true());
    work.suspended && work.is_answered() && (!has_foreign_agent(index, work.cluster()) || says_so())
}

/// Shortens the lists of fields, and sums up each drifted copy that has nothing else to say.
pub(crate) fn sum_up(items: &mut [AggregatedStatusItem]) {
    let drifted = items.iter().filter(|item| item.drift.as_deref().is_some_and(Drift::differs)).count();
    for item in items {
        let Some(drift) = item.drift.as_deref_mut().filter(|drift| drift.differs()) else { continue };
        drift.truncate((MOST_FIELDS / drifted).max(1));
        if item.applied {
            (item.reason, item.applied_message) = (Some(ReasonCode::Drifted), format!("drifted: {drift}"));
        }
    }
}
