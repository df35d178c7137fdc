//! A binding as the scheduler reads it: its strategy, its affinity terms, and what it holds now.

use navarch_api::binding::{Binding, BindingSpec, TargetCluster};
use navarch_api::keys::DEFAULT_SCHEDULER;
use navarch_api::policy::{Placement, ReplicaDivisionPreference, ReplicaSchedulingType, StaticClusterWeight};

use super::spread::Spread;
use super::{Request, Skipped};
use crate::affinity::{Affinity, IndexedAffinity};
use crate::capacity::{Demand, Room};
use crate::fleet::Member;
use crate::reschedule::Record;

pub(super) struct Workload<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) spec: &'a BindingSpec,
    pub(super) placement: &'a Placement,
    pub(super) strategy: Strategy<'a>,
    pub(super) spread: Spread<'a>,
    /// A reschedule was requested: the previous shares count as free room.
    pub(super) fresh: bool,
    /// The clusters that it is in, in the order stored.
    pub(super) current: &'a [TargetCluster],
    /// Which clusters it avoids or returns to.
    pub(super) record: Record,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy<'a> {
    Duplicated,
    Static(&'a [StaticClusterWeight]),
    Dynamic,
    Aggregated,
}

/// One alternative set of clusters. A placement without `clusterAffinities` has one, with no name.
pub(super) struct Term<'a> {
    pub(super) name: &'a str,
    pub(super) affinity: IndexedAffinity<'a>,
    pub(super) overflow: Vec<IndexedAffinity<'a>>,
}

/// A cluster that passed the filters.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) member: &'a Member,
    /// Zero for the term's own clusters, and from one for its overflow groups.
    pub(super) tier: usize,
    /// The replicas that the workload has there, if it is there.
    pub(super) held: Option<i32>,
    /// How many more fit. Estimated only when it matters.
    pub(super) free: i64,
    /// Whether the workload is failing back to it.
    pub(super) is_home: bool,
}

impl<'a> Workload<'a> {
    pub(super) fn of(request: &'a Request<'a>) -> Result<Self, Skipped> {
        let binding = request.binding;
        let (spec, placement) = (&binding.spec, placement(binding)?);
        let strategy = Strategy::of(placement);
        let times = spec.reschedule_triggered_at.zip(binding.status.last_scheduled_time);
        Ok(Self {
            request,
            spec,
            placement,
            strategy,
            spread: Spread::of(binding, placement, strategy),
            fresh: times.is_some_and(|(requested, last)| requested > last),
            current: &spec.clusters,
            record: Record::of(binding),
        })
    }

    /// The same workload, had it been placed in `clusters`.
    pub(super) fn holding<'b>(&'b self, clusters: &'b [TargetCluster]) -> Workload<'b> {
        Workload { current: clusters, spread: self.spread.clone(), record: self.record.clone(), ..*self }
    }

    /// Whether its clusters carry replica counts.
    pub(super) fn is_counted(&self) -> bool {
        self.spec.has_replicas() && self.spec.components.len() <= 1
    }

    pub(super) fn runs_pods(&self) -> bool {
        self.is_counted() || !self.spec.components.is_empty()
    }

    pub(super) fn is_divided(&self) -> bool {
        self.is_counted() && self.strategy != Strategy::Duplicated
    }

    /// Whether it goes to a cluster as soon as that becomes eligible.
    pub(super) fn follows_fleet(&self) -> bool {
        self.strategy == Strategy::Duplicated || !self.runs_pods()
    }

    /// The replicas of each cluster when they are not divided.
    pub(super) fn whole(&self) -> i32 {
        if self.is_counted() { self.spec.replicas.max(0) } else { 0 }
    }

    pub(super) fn current_term(&self) -> Term<'a> {
        self.term(self.current_position())
    }

    /// Never empty. Earlier terms than the current one are tried only on request.
    pub(super) fn terms_to_try(&self) -> impl Iterator<Item = Term<'a>> {
        let first = if self.fresh { 0 } else { self.current_position() };
        (first..self.placement.cluster_affinities.len().max(1)).map(|position| self.term(position))
    }

    pub(super) fn term_named(&self, name: &str) -> Term<'a> {
        self.term(self.position(name))
    }

    fn current_position(&self) -> usize {
        self.position(&self.request.binding.status.scheduler_observed_affinity_name)
    }

    fn position(&self, name: &str) -> usize {
        self.placement.cluster_affinities.iter().position(|term| term.affinity_name == name).unwrap_or_default()
    }

    fn term(&self, position: usize) -> Term<'a> {
        let Some(term) = self.placement.cluster_affinities.get(position) else {
            let affinity = self.placement.cluster_affinity.as_ref().map(Affinity::from).unwrap_or_default();
            return Term { name: "", affinity: IndexedAffinity::of(affinity), overflow: vec![] };
        };
        let overflow = term.overflow_affinities.iter().filter(|_| self.runs_pods()).map(IndexedAffinity::of).collect();
        Term { name: &term.affinity_name, affinity: IndexedAffinity::of(term), overflow }
    }

    /// Each member of the fleet, with the replicas that the workload has there.
    pub(super) fn members(&self) -> impl Iterator<Item = (&'a Member, Option<i32>)> {
        let fleet = self.request.fleet;
        let mut held = vec![None; fleet.members().len()];
        for target in self.current {
            if let Some(position) = fleet.position(&target.name) {
                held[position] = Some(target.replicas.max(0));
            }
        }
        fleet.members().iter().map(|member| &**member).zip(held)
    }

    pub(super) fn room(&self, member: &Member, demand: &Demand) -> Room {
        member.capacity.room(demand, self.request.reservations.of(member.cluster.name()))
    }

    /// Whether the copy in this cluster must outlast any rescheduling, because nothing may be written there.
    pub(super) fn is_suspended_in(&self, name: &str) -> bool {
        let Request { fleet, allowed, .. } = self.request;
        self.spec.suspends(name)
            && fleet.get(name).is_some_and(|cluster| !cluster.is_terminating() && allowed.keeps(cluster))
    }

    /// Adds the suspended clusters that `clusters` would leave. They take no share, and go when delivery resumes.
    pub(super) fn with_suspended(&self, mut clusters: Vec<TargetCluster>) -> Vec<TargetCluster> {
        let replicas = if self.is_divided() { 0 } else { self.whole() };
        for TargetCluster { name, .. } in self.current.iter().filter(|target| self.is_suspended_in(&target.name)) {
            if let Err(position) = clusters.binary_search_by(|target| target.name.cmp(name)) {
                clusters.insert(position, TargetCluster::new(name, replicas));
            }
        }
        clusters
    }
}

fn placement(binding: &Binding) -> Result<&Placement, Skipped> {
    let spec = &binding.spec;
    if !spec.scheduler_name.is_empty() && spec.scheduler_name != DEFAULT_SCHEDULER {
        return Err(Skipped::OtherScheduler { name: spec.scheduler_name.clone() });
    }
    if spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling) {
        return Err(Skipped::Suspended);
    }
    spec.placement.as_ref().filter(|_| binding.is_claimed()).ok_or(Skipped::NoPolicy)
}

impl<'a> Strategy<'a> {
    fn of(placement: &'a Placement) -> Self {
        let scheduling = placement.replica_scheduling.as_ref();
        let Some(divided) = scheduling.filter(|it| it.replica_scheduling_type == ReplicaSchedulingType::Divided) else {
            return Self::Duplicated;
        };
        match (divided.replica_division_preference, &divided.weight_preference) {
            (Some(ReplicaDivisionPreference::Aggregated), _) => Self::Aggregated,
            (_, Some(weights)) if weights.dynamic_weight.is_some() => Self::Dynamic,
            (_, Some(weights)) => Self::Static(&weights.static_weight_list),
            (_, None) => Self::Static(&[]),
        }
    }
}

impl<'a> Candidate<'a> {
    pub(super) fn name(&self) -> &'a str {
        self.member.cluster.name()
    }

    /// Only staying put scores, and going home.
    pub(super) fn score(&self) -> i64 {
        if self.is_home {
            200
        } else if self.held.is_some() {
            100
        } else {
            0
        }
    }

    pub(super) fn held(&self) -> i64 {
        self.held.unwrap_or_default().into()
    }

    /// The most replicas that it could run.
    pub(super) fn available(&self) -> i64 {
        self.free + self.held()
    }
}

pub(super) fn total_available(candidates: &[Candidate]) -> i64 {
    candidates.iter().map(Candidate::available).sum()
}
