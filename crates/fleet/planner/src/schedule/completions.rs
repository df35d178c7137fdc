//! Places a divided Job, whose completions are shared out only once, since no member can change them.
//!
//! From then on its clusters stay, and only its parallelism is shared anew. A cluster that it must leave hands its whole
//! share to one that has none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::{Binding, TargetCluster};
use navarch_api::keys::condition::SCHEDULED;
use navarch_api::{Digest, condition};
use serde::{Deserialize, Serialize};

use super::workload::{Candidate, Strategy, Term, Workload};
use super::{Failure, Outcome, Schedule, Trigger, assign, filter, trigger};
use crate::annotation::COMPLETIONS;
use crate::{by_cluster, webster};

/// Holds the share of a Job that is kept whole, until that is placed.
const NOWHERE: &str = "";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Completions {
    shares: BTreeMap<String, i32>,
    /// The clusters that have done theirs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub done: BTreeSet<String>,
}

impl Completions {
    pub fn of(binding: &Binding) -> Option<Self> {
        serde_json::from_str(binding.annotation(COMPLETIONS)?.strip_prefix("v1:")?).ok()
    }

    pub fn store(&self, binding: &mut Binding) {
        let value = format!("v1:{}", serde_json::json!(self));
        binding.metadata.annotations.get_or_insert_default().insert(COMPLETIONS.to_owned(), value);
    }

    pub fn unplaced(total: i32) -> Self {
        Self { shares: [(NOWHERE.to_owned(), total)].into(), ..Self::default() }
    }

    /// Completions follow the replicas. A Job paused at parallelism zero has none to follow, and divides evenly.
    pub fn divided(total: i32, clusters: &[TargetCluster], uid: &str) -> Self {
        let is_paused = clusters.iter().all(|target| target.replicas <= 0);
        let weight = |target: &TargetCluster| if is_paused { 1 } else { target.replicas.into() };
        let parties = Vec::from_iter(clusters.iter().map(|target| (target.name.as_str(), weight(target))));
        let names = clusters.iter().map(|target| target.name.clone());
        Self { shares: names.zip(webster::divide(total, &parties, uid)).collect(), ..Self::default() }
    }

    /// One cluster's part of [`Self::divided`]. Shares that are fixed add up already, and are not divided again.
    pub fn share_in(cluster: &str, total: i32, clusters: &[TargetCluster], uid: &str) -> Option<i32> {
        let weight = |target: &TargetCluster| target.replicas.max(0);
        if clusters.iter().map(|target| i64::from(weight(target))).sum::<i64>() == i64::from(total) {
            return clusters.iter().rfind(|target| target.name == cluster).map(weight);
        }
        Self::divided(total, clusters, uid).share_of(cluster)
    }

    pub fn share_of(&self, cluster: &str) -> Option<i32> {
        self.shares.get(cluster).copied()
    }

    /// As an assignment that [`Self::divided`] turns into these very shares.
    pub fn as_assignment(&self) -> Vec<TargetCluster> {
        self.shares.iter().map(|(name, share)| TargetCluster::new(name, *share)).collect()
    }

    pub(super) fn schedule(&self, workload: &Workload) -> Schedule {
        let (request, mut first_failure) = (workload.request, None);
        for term in workload.terms_to_try() {
            let moved = match self.moved(workload, &term) {
                Ok(moved) => moved,
                Err(failure) => {
                    first_failure.get_or_insert(failure);
                    continue;
                }
            };
            // A cluster may wait for its turn with no replicas, or stay on with what it has done.
            let is_idle = |it: &Trigger| matches!(it, Trigger::ReplicasChanged | Trigger::ClusterLost { .. });
            let (clusters, trigger) = (moved.parallelism(workload), trigger::find(workload));
            let placed =
                Schedule::placed(workload, &term, clusters, trigger.clone().unwrap_or(Trigger::ReplicasChanged));
            let is_scheduled = condition::is_true(&request.binding.status.conditions, SCHEDULED);
            return match is_scheduled && trigger.as_ref().is_none_or(is_idle) && !placed.moves(request.binding) {
                true => Schedule::keeping(request, Outcome::Unchanged),
                false => Schedule { completions: Some(moved), ..placed },
            };
        }
        Schedule::keeping(request, Outcome::Failed(first_failure.expect("every placement has a term to try")))
    }

    fn is_open(&self, cluster: &str) -> bool {
        !self.done.contains(cluster) && self.share_of(cluster).is_some_and(|share| share > 0)
    }

    /// With each share that is not done in an eligible cluster.
    fn moved(&self, workload: &Workload, term: &Term) -> Result<Self, Failure> {
        let mut moved = self.clone();
        let eligible: BTreeSet<_> = filter::eligible(workload, term).iter().map(Candidate::name).collect();
        let stays = |name: &str| workload.is_suspended_in(name) || eligible.contains(name);
        let homeless = Vec::from_iter(self.shares.iter().filter(|(name, _)| self.is_open(name) && !stays(name)));
        if homeless.is_empty() {
            return Ok(moved);
        }
        let mut candidates = filter::candidates(workload, term)?;
        candidates.retain(|it| self.share_of(it.name()).is_none());
        let mut spare = best_first(workload, candidates).into_iter();
        for (name, share) in homeless {
            let needed = if name == NOWHERE { workload.whole() } else { 1 };
            let Some(heir) = spare.next() else { return Err(Failure::NoHeir { completions: *share }) };
            if matches!(workload.strategy, Strategy::Dynamic | Strategy::Aggregated) && heir.free < needed.into() {
                return Err(Failure::TooLittleRoom { wanted: needed.into(), room: heir.free });
            }
            moved.shares.remove(name);
            moved.shares.insert(heir.name().to_owned(), *share);
        }
        Ok(moved)
    }

    /// The clusters keep their replicas while those add up, and none waits for replicas that another has no use for.
    fn parallelism(&self, workload: &Workload) -> Vec<TargetCluster> {
        let current = by_cluster::replicas(workload.current);
        let held = |name: &str| current.get(name).copied();
        let evicted =
            BTreeSet::from_iter(workload.spec.graceful_eviction_tasks.iter().map(|it| it.from_cluster.as_str()));
        let may_stay = |name: &str| {
            let cluster = workload.request.fleet.get(name).filter(|cluster| !cluster.is_terminating());
            held(name).is_some()
                && !evicted.contains(name)
                && cluster.is_some_and(|it| workload.request.allowed.keeps(it))
        };
        let names =
            Vec::from_iter(self.shares.keys().map(String::as_str).filter(|it| self.is_open(it) || may_stay(it)));
        let is_waiting = names.iter().any(|name| self.is_open(name) && held(name).unwrap_or_default() == 0);
        let is_wasted = is_waiting && names.iter().any(|name| !self.is_open(name) && held(name) > Some(0));
        let mut replicas = Vec::from_iter(names.iter().map(|name| held(name).unwrap_or_default()));
        if is_wasted || replicas.iter().sum::<i32>() != workload.whole() {
            let is_all_done = names.iter().all(|name| !self.is_open(name));
            let weight =
                |name: &str| self.share_of(name).filter(|_| is_all_done || self.is_open(name)).unwrap_or_default();
            let parties = Vec::from_iter(names.iter().map(|name| (*name, weight(name).into())));
            replicas = webster::divide(workload.whole(), &parties, &workload.spec.resource.uid);
        }
        names.into_iter().zip(replicas).map(|(name, replicas)| TargetCluster::new(name, replicas)).collect()
    }
}

/// Clusters that are divided by room come in that order already.
fn best_first<'a>(workload: &Workload, candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
    let Strategy::Static(rules) = workload.strategy else { return candidates };
    let mut weighed = Vec::from_iter(assign::static_weights(rules, &candidates).into_iter().zip(candidates));
    // The UID breaks ties, so that many Jobs spread out.
    let tie = |it: &Candidate| Digest::of_bytes(format!("{}/{}", workload.spec.resource.uid, it.name()).as_bytes());
    weighed.sort_by_cached_key(|(weight, it)| (it.tier, Reverse(*weight), tie(it).to_bytes()));
    weighed.into_iter().map(|(_, candidate)| candidate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_clusters_share_is_its_part_of_the_division() {
        for replicas in [[0, 0, 0], [1, 0, 5], [3, 3, 1], [-1, 2, 9]] {
            let clusters =
                Vec::from_iter(["a", "b", "c"].into_iter().zip(replicas).map(|it| TargetCluster::new(it.0, it.1)));
            for (total, name) in (0..15).flat_map(|total| ["a", "b", "c", "d"].map(|name| (total, name))) {
                let expected = Completions::divided(total, &clusters, "uid").share_of(name);
                assert_eq!(Completions::share_in(name, total, &clusters, "uid"), expected, "{total} by {replicas:?}");
            }
        }
    }
}
