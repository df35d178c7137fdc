//! Which of a member's Deployments have pods that no node takes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use navarch_api::Time;
use navarch_api::cluster::Unschedulable;

use super::PodFacts;

/// A node autoscaler gets this long to make room.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// Keeps the Cluster small when a member has lost its nodes.
const MOST_REPORTED: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stuck {
    pub namespace: String,
    pub deployment: String,
    pub since: Time,
}

/// The Cluster's `status["navarch.io/unschedulable"]`.
pub fn unschedulable<'a>(pods: impl IntoIterator<Item = &'a PodFacts>, now: Timestamp) -> Vec<Unschedulable> {
    let mut counts = BTreeMap::<_, i32>::new();
    for stuck in pods.into_iter().flat_map(|pod| &pod.stuck).filter(|it| now.duration_since(it.since.0) >= PATIENCE) {
        *counts.entry((stuck.namespace.clone(), stuck.deployment.clone())).or_default() += 1;
    }
    let report = |((namespace, deployment), replicas)| Unschedulable { namespace, deployment, replicas };
    counts.into_iter().take(MOST_REPORTED).map(report).collect()
}
