//! Rules out the clusters that a workload may not use.
//!
//! A taint, a missing API or a neighbour keeps a workload from entering a cluster, and never drives it out. Eviction is
//! [`crate::reschedule`]'s.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::ObjectReference;
use navarch_api::cluster::Cluster;
use navarch_api::taint::{Taint, repels};
use serde::Serialize;

use super::Failure;
use super::groups::Dimension;
use super::neighbours::Group;
use super::workload::{Candidate, Strategy, Term, Workload};
use crate::affinity::Miss;
use crate::capacity::Demand;
use crate::fleet::Member;
use crate::{AffinityMiss, NotAllowed};

/// Why a workload may not use a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Rejection {
    #[error("it is not in the fleet")]
    Gone,
    #[error("it is being removed from the fleet")]
    Terminating,
    #[error(transparent)]
    NotAllowed(NotAllowed),
    #[error(transparent)]
    Affinity(AffinityMiss),
    #[error("it has no {property}, by which the policy spreads")]
    NoSpreadProperty { property: String },
    #[error("the workload is being evicted from it")]
    Evicting,
    #[error("it has not been fit for as long as navarch.io/failback-after asks")]
    Recovering,
    #[error("the workload did not run there a few minutes ago")]
    Shunned,
    #[error("it does not serve {api_version} {kind}")]
    MissingApi { api_version: String, kind: String },
    #[error("its taint {taint} is not in clusterTolerations")]
    Untolerated { taint: String },
    #[error("other workloads of affinity group {group} are not there")]
    WorkloadAffinity { group: String },
    #[error("{binding}, of anti-affinity group {group}, is there")]
    WorkloadAntiAffinity { group: String, binding: String },
}

/// A [`Rejection`] that has not been put into words, which most never are.
pub(super) enum Refusal<'a> {
    Affinity(Miss<'a>),
    NoSpreadProperty(Dimension<'a>),
    MissingApi(&'a ObjectReference),
    Untolerated(&'a Taint),
    Other(Rejection),
}

/// The eligible clusters. Where their order or room matters, they are estimated and come best first.
pub(super) fn candidates<'a>(workload: &Workload<'a>, term: &Term<'a>) -> Result<Vec<Candidate<'a>>, Failure> {
    let mut candidates = eligible(workload, term);
    if candidates.is_empty() {
        return Err(no_cluster_fit(workload, term));
    }
    let divided_by_room = workload.is_divided() && !matches!(workload.strategy, Strategy::Static(_));
    if divided_by_room || workload.spread.is_binding() || !term.overflow.is_empty() {
        rank(workload, &mut candidates);
    }
    Ok(candidates)
}

/// In name order, without estimates.
pub(super) fn eligible<'a>(workload: &Workload<'a>, term: &Term<'a>) -> Vec<Candidate<'a>> {
    let filter = Filter::new(workload, term);
    workload.members().filter_map(|(member, held)| filter.check(member, held).ok()).collect()
}

pub(super) fn rank(workload: &Workload, candidates: &mut [Candidate]) {
    let demand = Demand::of(workload.spec);
    let has_components = !workload.spec.components.is_empty();
    for candidate in candidates.iter_mut() {
        let room = demand.as_ref().map_or(i32::MAX, |demand| workload.room(candidate.member, demand).replicas);
        let room = if workload.record.avoided.contains_key(candidate.name()) { 0 } else { room };
        // A set of components carries no count, yet the one that runs there is room that the workload has.
        candidate.free = i64::from(room) + i64::from(has_components && candidate.held == Some(0));
    }
    candidates.sort_by_key(|it| (it.tier, Reverse(it.score()), Reverse(it.available()), it.name()));
}

fn no_cluster_fit(workload: &Workload, term: &Term) -> Failure {
    let filter = Filter::new(workload, term);
    let mut reasons = BTreeMap::new();
    for refusal in workload.members().filter_map(|(member, held)| filter.check(member, held).err()) {
        *reasons.entry(Rejection::from(refusal).in_plural()).or_default() += 1;
    }
    Failure::NoClusterFit { clusters: workload.request.fleet.members().len(), reasons }
}

pub(super) struct Filter<'w, 'a> {
    workload: &'w Workload<'a>,
    term: &'w Term<'a>,
    together: Option<Group<'a>>,
    apart: Option<Group<'a>>,
    evicting: BTreeSet<&'a str>,
}

impl<'w, 'a> Filter<'w, 'a> {
    pub(super) fn new(workload: &'w Workload<'a>, term: &'w Term<'a>) -> Self {
        let (together, apart) = workload.request.neighbours.groups_of(workload.request.binding);
        let evicting = workload.spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str()).collect();
        Self { workload, term, together, apart, evicting }
    }

    pub(super) fn check(&self, member: &'a Member, held: Option<i32>) -> Result<Candidate<'a>, Refusal<'a>> {
        let (cluster, workload) = (&*member.cluster, self.workload);
        if cluster.is_terminating() {
            return Err(Refusal::Other(Rejection::Terminating));
        }
        let tier = self.tier(cluster)?;
        if held.is_none() || !workload.request.allowed.keeps(cluster) {
            workload.request.allowed.check(cluster).map_err(|why| Refusal::Other(Rejection::NotAllowed(why)))?;
        }
        if let Some(dimension) = workload.spread.missing_from(cluster) {
            return Err(Refusal::NoSpreadProperty(dimension));
        }
        if self.evicting.contains(cluster.name()) {
            return Err(Refusal::Other(Rejection::Evicting));
        }
        if held.is_none() {
            self.check_entry(member)?;
        }
        Ok(Candidate { member, tier, held, free: 0, is_home: workload.record.returning.contains(cluster.name()) })
    }

    fn tier(&self, cluster: &Cluster) -> Result<usize, Refusal<'a>> {
        let Some(miss) = self.term.affinity.miss(cluster) else { return Ok(0) };
        let group = self.term.overflow.iter().position(|group| group.matches(cluster));
        group.map(|index| index + 1).ok_or(Refusal::Affinity(miss))
    }

    fn check_entry(&self, member: &'a Member) -> Result<(), Refusal<'a>> {
        let (cluster, resource) = (&member.cluster, &self.workload.spec.resource);
        // Taints come first: a cluster that was never reachable lists no APIs, and its taint says why.
        let tolerations = &self.workload.placement.cluster_tolerations;
        if let Some(taint) = cluster.spec.taints.iter().find(|it| repels(tolerations, it, self.workload.request.now)) {
            return Err(Refusal::Untolerated(taint));
        }
        if self.workload.record.away.contains_key(cluster.name()) {
            return Err(Refusal::Other(Rejection::Recovering));
        }
        if self.workload.record.avoided.contains_key(cluster.name()) {
            return Err(Refusal::Other(Rejection::Shunned));
        }
        if !member.serves(&resource.api_version, &resource.kind) {
            return Err(Refusal::MissingApi(resource));
        }
        if let Some(group) = self.together.as_ref().filter(|group| !group.are_all_in(cluster.name())) {
            return Err(Refusal::Other(Rejection::WorkloadAffinity { group: group.name.into() }));
        }
        match self.apart.as_ref().and_then(|group| Some((group.name.into(), group.one_in(cluster.name())?.into()))) {
            Some((group, binding)) => Err(Refusal::Other(Rejection::WorkloadAntiAffinity { group, binding })),
            None => Ok(()),
        }
    }
}

impl From<Refusal<'_>> for Rejection {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Affinity(miss) => Self::Affinity(miss.into()),
            Refusal::NoSpreadProperty(dimension) => Self::NoSpreadProperty { property: dimension.to_string() },
            Refusal::MissingApi(resource) => {
                Self::MissingApi { api_version: resource.api_version.clone(), kind: resource.kind.clone() }
            }
            Refusal::Untolerated(taint) => Self::Untolerated { taint: taint.to_string() },
            Refusal::Other(rejection) => rejection,
        }
    }
}

impl Rejection {
    /// Completes "3 cluster(s) ...".
    fn in_plural(&self) -> String {
        match self {
            Self::Gone | Self::Terminating => "were being removed from the fleet".into(),
            Self::NotAllowed(why) => format!("were not allowed ({why})"),
            Self::Affinity(_) => "did not match the placement cluster affinity constraint".into(),
            Self::NoSpreadProperty { property } => format!("had no {property} to spread by"),
            Self::Evicting => "were evicting the workload".into(),
            Self::Recovering => "had not recovered for long enough".into(),
            Self::Shunned => "had just failed to run the workload".into(),
            Self::MissingApi { api_version, kind } => format!("did not have the API resource {api_version} {kind}"),
            Self::Untolerated { taint } => format!("had untolerated taint {{{taint}}}"),
            Self::WorkloadAffinity { group } => format!("did not hold the rest of affinity group {group}"),
            Self::WorkloadAntiAffinity { group, .. } => format!("held a workload of anti-affinity group {group}"),
        }
    }
}
