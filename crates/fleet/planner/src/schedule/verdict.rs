//! Explains a schedule cluster by cluster. Only reports pay for this; scheduling itself puts nothing into words.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::TargetCluster;
use serde::Serialize;

use super::filter::{self, Filter};
use super::workload::{Candidate, Strategy, Term, Workload};
use super::{Outcome, Rejection, Request, Schedule, Skipped, assign, spread};
use crate::by_cluster;
use crate::capacity::{Demand, Room};

/// What a schedule means for one cluster.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub cluster: String,
    /// `None` if the cluster gets no copy.
    pub replicas: Option<i32>,
    pub why: VerdictReason,
}

/// Why a cluster has what it has.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum VerdictReason {
    #[error("gets a whole copy")]
    Whole,
    #[error("weight {weight} of {total}")]
    Weight { weight: i64, total: i64 },
    #[error("divided by room: {room}")]
    ByRoom { room: Room },
    #[error("packed into few clusters: {room}")]
    Packed { room: Room },
    #[error("keeps its object at zero replicas")]
    ScaledToZero,
    #[error("keeps its copy until delivery to it resumes")]
    Suspended,
    #[error("keeps what it has while the workload is not scheduled")]
    Kept,
    #[error("was given its run")]
    Ran,

    #[error("{rejection}")]
    Rejected { rejection: Rejection },
    #[error("it matches no entry of staticWeightList")]
    NoWeight,
    #[error("its share, at weight {weight} of {total}, rounds to zero")]
    WeightTooSmall { weight: i64, total: i64 },
    #[error("{room}")]
    NoRoom { room: Room },
    #[error("the spread constraints are met without it")]
    SpreadIsMet,
    #[error("it takes only overflow, and earlier groups have room")]
    NoOverflow,
    #[error("other clusters take all replicas; {room}")]
    NotNeeded { room: Room },
    #[error("it is eligible, but placed replicas move only when the workload is scaled or rescheduled")]
    Settled,
    #[error("it is eligible, but {why}")]
    Skipped { why: Skipped },
    #[error("it is eligible, but the workload as a whole does not fit{}", addendum(room.as_ref()))]
    Insufficient { room: Option<Room> },
}

fn addendum(room: Option<&Room>) -> String {
    room.map(|room| format!("; {room}")).unwrap_or_default()
}

impl Schedule {
    /// One verdict for each cluster of the fleet, in name order, also when the outcome is `Unchanged`.
    /// `request` is the one that gave this schedule. A skipped binding has verdicts only for the clusters it keeps.
    pub fn verdicts(&self, request: &Request) -> Vec<Verdict> {
        let Ok(workload) = Workload::of(request) else {
            let kept = |it: &TargetCluster| Verdict {
                cluster: it.name.clone(),
                replicas: Some(it.replicas),
                why: VerdictReason::Kept,
            };
            return self.clusters.iter().map(kept).collect();
        };
        let first_failed = self.passed_over.first().filter(|_| !self.is_scheduled());
        let term = workload.term_named(first_failed.map_or(&self.affinity_name, |it| &it.affinity_name));
        let (account, filter) = (Account::of(self, &workload, &term), Filter::new(&workload, &term));
        let shares = by_cluster::replicas(&self.clusters);
        let verdict = |(member, held): (_, Option<i32>)| {
            let candidate = filter.check(member, held);
            let cluster = member.cluster.name();
            let replicas = shares.get(cluster).copied();
            let why = match (candidate, replicas) {
                (_, Some(_)) if self.outcome == Outcome::Skipped(Skipped::Finished) => VerdictReason::Ran,
                (_, Some(_)) if !self.is_scheduled() => VerdictReason::Kept,
                (Err(_), Some(_)) => VerdictReason::Suspended,
                (Err(refusal), None) => VerdictReason::Rejected { rejection: refusal.into() },
                (Ok(candidate), Some(replicas)) => account.chosen(&candidate, replicas),
                (Ok(candidate), None) => account.left_out(&candidate),
            };
            Verdict { cluster: cluster.into(), replicas, why }
        };
        workload.members().map(verdict).collect()
    }
}

/// The steps of scheduling, gone through again.
struct Account<'s, 'a> {
    schedule: &'s Schedule,
    workload: &'s Workload<'a>,
    demand: Option<Demand<'a>>,
    /// The clusters that spreading selects, each with its static weight.
    selected: BTreeMap<&'a str, i64>,
    total_weight: i64,
    /// The last overflow tier that has replicas.
    last_tier: usize,
    /// The clusters that scheduling again would give.
    anew: BTreeSet<String>,
}

impl<'s, 'a> Account<'s, 'a> {
    fn of(schedule: &'s Schedule, workload: &'s Workload<'a>, term: &Term<'a>) -> Self {
        let selected =
            filter::candidates(workload, term).and_then(|all| spread::select(workload, all)).unwrap_or_default();
        let rules = if let Strategy::Static(rules) = workload.strategy { rules } else { &[] };
        let (shares, weights) = (by_cluster::replicas(&schedule.clusters), assign::static_weights(rules, &selected));
        let in_use = selected.iter().filter(|it| shares.contains_key(it.name()));
        let anew = assign::replicas(workload, term, &selected).unwrap_or_default();
        Self {
            schedule,
            workload,
            demand: Demand::of(workload.spec),
            last_tier: in_use.map(|it| it.tier).max().unwrap_or_default(),
            anew: anew.into_iter().map(|target| target.name).collect(),
            total_weight: weights.iter().copied().fold(0, i64::saturating_add),
            selected: selected.iter().map(Candidate::name).zip(weights).collect(),
        }
    }

    fn chosen(&self, candidate: &Candidate, replicas: i32) -> VerdictReason {
        if !self.workload.is_divided() {
            return VerdictReason::Whole;
        }
        match (self.workload.strategy, self.room(candidate)) {
            (_, None) => VerdictReason::ScaledToZero,
            _ if replicas == 0 => VerdictReason::Suspended,
            (Strategy::Aggregated, Some(room)) => VerdictReason::Packed { room },
            (Strategy::Dynamic, Some(room)) => VerdictReason::ByRoom { room },
            _ => VerdictReason::Weight { weight: self.weight(candidate).unwrap_or_default(), total: self.total_weight },
        }
    }

    fn left_out(&self, candidate: &Candidate) -> VerdictReason {
        let (workload, room) = (self.workload, self.room(candidate));
        let is_static = matches!(workload.strategy, Strategy::Static(_));
        if let Outcome::Skipped(why) = &self.schedule.outcome {
            return VerdictReason::Skipped { why: why.clone() };
        }
        if !self.schedule.is_scheduled() {
            return VerdictReason::Insufficient { room: room.filter(|_| workload.strategy != Strategy::Duplicated) };
        }
        let Some(weight) = self.weight(candidate).filter(|_| !workload.follows_fleet()) else {
            return VerdictReason::SpreadIsMet;
        };
        let would_get_some = self.anew.contains(candidate.name());
        match room {
            _ if weight == 0 => VerdictReason::NoWeight,
            _ if would_get_some => VerdictReason::Settled,
            _ if is_static => VerdictReason::WeightTooSmall { weight, total: self.total_weight },
            Some(room) if room.replicas == 0 => VerdictReason::NoRoom { room },
            _ if candidate.tier > self.last_tier => VerdictReason::NoOverflow,
            Some(room) if self.schedule.outcome != Outcome::Unchanged => VerdictReason::NotNeeded { room },
            _ => VerdictReason::Settled,
        }
    }

    fn room(&self, candidate: &Candidate) -> Option<Room> {
        Some(self.workload.room(candidate.member, self.demand.as_ref()?))
    }

    fn weight(&self, candidate: &Candidate) -> Option<i64> {
        self.selected.get(candidate.name()).copied()
    }
}
