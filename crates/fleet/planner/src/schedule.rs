//! Chooses a binding's clusters and their replicas.
//!
//! Scheduling is level-triggered: call it whenever anything may have changed. A settled binding comes back
//! `Unchanged`, and a change of capacity alone never moves what runs. A failure keeps the previous clusters.

mod assign;
mod completions;
mod failure;
mod filter;
mod groups;
mod neighbours;
mod regions;
mod spread;
mod trigger;
mod verdict;
mod workload;

use jiff::Timestamp;
use navarch_api::binding::{Binding, TargetCluster};
use navarch_api::condition::{self, Condition};
use navarch_api::taint::evicts_at;
use navarch_api::{Time, keys};
use serde::Serialize;

pub(crate) use self::completions::Completions;
pub use self::failure::Failure;
pub use self::filter::Rejection;
pub use self::neighbours::Neighbours;
pub use self::trigger::Trigger;
pub use self::verdict::{Verdict, VerdictReason};
use self::workload::{Term, Workload};
use crate::annotation::is_on;
use crate::{AllowedClusters, Fleet, Reservations, by_cluster, tolerance};

/// How often a choice that depends on the previous one is repeated in search of a fixed point.
const SETTLING_ROUNDS: usize = 4;

/// Everything that a placement depends on.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Its `spec.clusters`, status and applied-placement annotation are the previous placement.
    pub binding: &'a Binding,
    /// Must be complete: a cluster that it lacks is taken to be gone.
    pub fleet: &'a Fleet,
    pub reservations: &'a Reservations,
    pub neighbours: &'a Neighbours,
    /// The confinement of the binding's namespace.
    pub allowed: &'a AllowedClusters,
    pub now: Timestamp,
}

/// Where a binding should be.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub outcome: Outcome,
    /// The new `spec.clusters`, whatever the outcome.
    pub clusters: Vec<TargetCluster>,
    /// The term of `clusterAffinities` in use, or empty.
    pub affinity_name: String,
    /// The terms of `clusterAffinities` that were tried and failed.
    pub passed_over: Vec<PassedOver>,
    /// The new value of the applied-placement annotation, when placed.
    #[serde(skip)]
    pub applied_placement: Option<String>,
    #[serde(skip)]
    completions: Option<Completions>,
    #[serde(skip)]
    at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "result", content = "why")]
pub enum Outcome {
    #[error("not scheduled: {0}")]
    Skipped(Skipped),
    #[error("nothing calls for a new placement")]
    Unchanged,
    #[error("placed because {0}")]
    Placed(Trigger),
    /// Worth another try when the fleet, the reservations or the neighbours change.
    #[error("{0}")]
    Failed(Failure),
}

/// Why a binding is not navarch's to place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum Skipped {
    #[error("its schedulerName is {name}, and navarch answers only to default-scheduler")]
    OtherScheduler { name: String },
    #[error("its binding has suspension.scheduling set")]
    Suspended,
    #[error("no policy claims it")]
    NoPolicy,
    #[error("its new placement takes too many objects out of a cluster, and waits to be confirmed")]
    RemovalHeld,
    #[error("it has finished, and is not run again")]
    Finished,
}

/// A term of `clusterAffinities` that could not take the workload.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("affinity {affinity_name} was passed over: {failure}")]
pub struct PassedOver {
    pub affinity_name: String,
    pub failure: Failure,
}

/// Decides the binding's clusters. [`Schedule::apply`] records the result.
pub fn schedule(request: &Request) -> Schedule {
    let workload = match Workload::of(request) {
        Ok(workload) => workload,
        Err(why) => return Schedule::keeping(request, Outcome::Skipped(why)),
    };
    if has_finished(request.binding) && !runs_per_cluster(request.binding) {
        return Schedule::finished(&workload);
    }
    if let Some(completions) = Completions::of(request.binding) {
        return completions.schedule(&workload);
    }
    match trigger::find(&workload) {
        None | Some(Trigger::ClusterLost { .. } | Trigger::ReplicasChanged) if tolerance::is_pinned(request) => {
            Schedule::keeping(request, Outcome::Unchanged)
        }
        Some(trigger) => place(&workload, trigger),
        None => revisit(&workload).unwrap_or_else(|| Schedule::keeping(request, Outcome::Unchanged)),
    }
}

pub(crate) fn has_finished(binding: &Binding) -> bool {
    is_on(&binding.metadata, keys::annotation::FINISHED)
}

/// Whether it is a release's Job, of which the release remembers where it has run.
pub(crate) fn runs_per_cluster(binding: &Binding) -> bool {
    is_on(&binding.metadata, navarch_api::rollout::PER_CLUSTER_ANNOTATION)
}

impl Schedule {
    /// Writes the clusters, the applied placement, the `Scheduled` condition, the affinity name and the time.
    /// `status.schedulerObservedGeneration` is left to the caller, who learns the generation by writing.
    pub fn apply(&self, binding: &mut Binding) {
        binding.spec.clusters.clone_from(&self.clusters);
        if let Some(completions) = &self.completions {
            completions.store(binding);
        }
        if let Some(placement) = &self.applied_placement {
            let annotations = binding.metadata.annotations.get_or_insert_default();
            annotations.insert(keys::annotation::APPLIED_PLACEMENT.into(), placement.clone());
            annotations.remove(crate::annotation::INHERITED_PLACEMENT);
            binding.status.scheduler_observed_affinity_name.clone_from(&self.affinity_name);
            // A request dated by a clock that runs ahead of ours must not be served twice.
            binding.status.last_scheduled_time = Some(self.at).max(binding.spec.reschedule_triggered_at);
        }
        let (holds, reason, message) = match &self.outcome {
            Outcome::Placed(_) => (true, keys::reason::SUCCESS, "Binding has been scheduled successfully.".into()),
            Outcome::Failed(failure) => (false, failure.reason(), failure.to_string()),
            Outcome::Skipped(_) | Outcome::Unchanged => return,
        };
        let scheduled = Condition::new(keys::condition::SCHEDULED, holds, reason, message);
        condition::set(&mut binding.status.conditions, scheduled, self.at);
    }

    /// Whether the clusters are what the binding's placement asks for.
    pub fn is_scheduled(&self) -> bool {
        matches!(self.outcome, Outcome::Placed(_) | Outcome::Unchanged)
    }

    /// The previous clusters, less those that are leaving the fleet: their removal waits for every binding.
    pub(crate) fn keeping(request: &Request, outcome: Outcome) -> Self {
        let mut clusters = request.binding.spec.clusters.clone();
        if !matches!(outcome, Outcome::Skipped(Skipped::OtherScheduler { .. })) {
            clusters.retain(|target| request.fleet.get(&target.name).is_some_and(|it| !it.is_terminating()));
        }
        // Only a placement adds the list, so an upgrade rewrites no binding.
        if outcome == Outcome::Unchanged {
            for target in clusters.iter_mut().filter(|target| !target.components.is_empty()) {
                target.components = request.binding.spec.target_components();
            }
        }
        let affinity_name = request.binding.status.scheduler_observed_affinity_name.clone();
        Self {
            outcome,
            clusters,
            affinity_name,
            passed_over: vec![],
            applied_placement: None,
            completions: None,
            at: request.now.into(),
        }
    }

    /// Its copies stay for their logs, except in a cluster that is being drained.
    fn finished(Workload { request, placement, .. }: &Workload) -> Self {
        let mut kept = Self::keeping(request, Outcome::Skipped(Skipped::Finished));
        kept.clusters.retain(|target| {
            let mut taints = request.fleet.get(&target.name).into_iter().flat_map(|cluster| &cluster.spec.taints);
            !taints.any(|it| it.key == keys::taint::DRAINING && evicts_at(&placement.cluster_tolerations, it).is_some())
        });
        kept
    }

    fn placed(workload: &Workload, term: &Term, mut clusters: Vec<TargetCluster>, trigger: Trigger) -> Self {
        for target in &mut clusters {
            target.components = workload.spec.target_components();
        }
        Self {
            outcome: Outcome::Placed(trigger),
            clusters: workload.with_suspended(clusters),
            affinity_name: term.name.into(),
            passed_over: vec![],
            applied_placement: Some(serde_json::to_string(workload.placement).expect("a placement serializes")),
            completions: None,
            at: workload.request.now.into(),
        }
    }

    fn moves(&self, binding: &Binding) -> bool {
        let before = by_cluster::replicas(&binding.spec.clusters);
        self.affinity_name != binding.status.scheduler_observed_affinity_name
            || self.clusters.len() != binding.spec.clusters.len()
            || self.clusters.iter().any(|new| before.get(new.name.as_str()) != Some(&new.replicas))
    }
}

/// Tries each term in turn. If none fits, the first failure is the one reported.
fn place(workload: &Workload, trigger: Trigger) -> Schedule {
    let mut passed_over = Vec::new();
    let mut first_failure = None;
    for term in workload.terms_to_try() {
        match settle(workload, &term) {
            Ok(clusters) => return Schedule { passed_over, ..Schedule::placed(workload, &term, clusters, trigger) },
            Err(failure) => {
                if !term.name.is_empty() {
                    passed_over.push(PassedOver { affinity_name: term.name.into(), failure: failure.clone() });
                }
                first_failure.get_or_insert(failure);
            }
        }
    }
    let failure = first_failure.expect("every placement has a term to try");
    Schedule { passed_over, ..Schedule::keeping(workload.request, Outcome::Failed(failure)) }
}

/// Karmada schedules a copied object again after each change of its clusters, and holding a cluster raises its
/// region's score. What users see is where that ends.
fn settle(workload: &Workload, term: &Term) -> Result<Vec<TargetCluster>, Failure> {
    let mut clusters = attempt(workload, term)?;
    if workload.follows_fleet() && workload.spread.has_groups() {
        for _ in 0..SETTLING_ROUNDS {
            match attempt(&workload.holding(&clusters), term) {
                Ok(next) if next != clusters => clusters = next,
                _ => break,
            }
        }
    }
    Ok(clusters)
}

fn attempt(workload: &Workload, term: &Term) -> Result<Vec<TargetCluster>, Failure> {
    let candidates = filter::candidates(workload, term)?;
    if let Some(kept) = assign::at_zero(workload, &candidates) {
        return Ok(kept);
    }
    assign::replicas(workload, term, &spread::select(workload, candidates)?)
}

/// Follows the fleet for a binding that no trigger calls for: a cluster may have joined, or left its group.
fn revisit(workload: &Workload) -> Option<Schedule> {
    let binding = workload.request.binding;
    let term = workload.current_term();
    match spread::review(workload, &term)? {
        spread::Review::Grown(selected) => {
            let clusters = assign::replicas(workload, &term, &selected).ok()?;
            Some(Schedule::placed(workload, &term, clusters, Trigger::ClusterGained))
        }
        spread::Review::Broken => {
            Some(place(workload, Trigger::SpreadBroken)).filter(|it| !it.is_scheduled() || it.moves(binding))
        }
    }
}
