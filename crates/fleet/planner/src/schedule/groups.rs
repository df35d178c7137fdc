//! Spreads over zones, providers, labels and regions, in any combination.
//!
//! The best clusters that bring a missing group are taken first. The rest come from groups already in use, and a
//! further group is opened only for want of clusters or room. The search backtracks, within a fixed number of steps.

use std::fmt;

use navarch_api::cluster::Cluster;
use navarch_api::policy::{SpreadConstraint, SpreadFieldValue};

use super::Failure;
use super::spread::{Spread, by_cluster};
use super::workload::{Candidate, total_available};
use crate::affinity::{if_set, zones};

const SEARCH_LIMIT: usize = 2_000;

/// A property that sorts clusters into groups.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dimension<'a> {
    Region,
    Zone,
    Provider,
    Label(&'a str),
}

impl<'a> Dimension<'a> {
    /// `None` for a constraint on clusters themselves.
    pub(super) fn of(constraint: &'a SpreadConstraint) -> Option<Self> {
        match constraint.spread_by_field {
            Some(SpreadFieldValue::Region) => Some(Self::Region),
            Some(SpreadFieldValue::Zone) => Some(Self::Zone),
            Some(SpreadFieldValue::Provider) => Some(Self::Provider),
            None if !constraint.spread_by_label.is_empty() => Some(Self::Label(&constraint.spread_by_label)),
            None | Some(SpreadFieldValue::Cluster) => None,
        }
    }

    /// The groups that the cluster is in. Only zones can be several.
    pub(super) fn values(self, cluster: &Cluster) -> &[String] {
        match self {
            Self::Region => if_set(&cluster.spec.region),
            Self::Zone => zones(cluster),
            Self::Provider => if_set(&cluster.spec.provider),
            Self::Label(key) => cluster.labels().get(key).map_or(&[], std::slice::from_ref),
        }
    }
}

impl fmt::Display for Dimension<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Region => f.write_str("region"),
            Self::Zone => f.write_str("zone"),
            Self::Provider => f.write_str("provider"),
            Self::Label(key) => write!(f, "label {key}"),
        }
    }
}

/// Chooses clusters that meet every bound and have room for `wanted` replicas between them.
pub(super) fn select<'a>(
    spread: &Spread,
    candidates: &[Candidate<'a>],
    wanted: i64,
) -> Result<Vec<Candidate<'a>>, Failure> {
    // If the roomiest clusters are too small whatever their groups, that is the clearer answer, and needs no search.
    by_cluster(candidates.to_vec(), spread.clusters.max, wanted)?;
    let start = Partial { openers: vec![], open: vec![vec![]; spread.groups.len()] };
    Search { spread, candidates, wanted, steps: SEARCH_LIMIT }.extend(&start, 0).ok_or(Failure::SpreadConflict)
}

struct Search<'s, 'a> {
    spread: &'s Spread<'s>,
    candidates: &'s [Candidate<'a>],
    wanted: i64,
    steps: usize,
}

#[derive(Clone)]
struct Partial<'a> {
    /// The positions of the candidates that each brought a new group.
    openers: Vec<usize>,
    /// The groups in use, for each constraint.
    open: Vec<Vec<&'a String>>,
}

impl<'a> Search<'_, 'a> {
    fn extend(&mut self, partial: &Partial<'a>, from: usize) -> Option<Vec<Candidate<'a>>> {
        self.steps = self.steps.checked_sub(1)?;
        let shortfall = self.shortfall(partial);
        if shortfall == 0
            && let Some(chosen) = self.complete(partial)
        {
            return Some(chosen);
        }
        if partial.openers.len() >= self.spread.clusters.max {
            return None;
        }
        (from..self.candidates.len()).find_map(|position| {
            let next =
                self.opening(partial, position).filter(|next| shortfall == 0 || self.shortfall(next) < shortfall)?;
            // Clusters passed over for bringing no missing group are of interest again once none is missing.
            self.extend(&next, if shortfall > 0 && self.shortfall(&next) == 0 { 0 } else { position + 1 })
        })
    }

    /// How many groups the minimums still ask for.
    fn shortfall(&self, partial: &Partial) -> usize {
        let groups = self.spread.groups.iter().zip(&partial.open);
        groups.map(|((_, bounds), open)| bounds.min.saturating_sub(open.len())).sum()
    }

    /// Adds a candidate that brings a new group, if the maximums leave a place for it.
    fn opening(&self, partial: &Partial<'a>, position: usize) -> Option<Partial<'a>> {
        let cluster = &self.candidates[position].member.cluster;
        let groups = || self.spread.groups.iter().zip(&partial.open);
        let opens = groups().any(|((dimension, bounds), open)| {
            open.len() < bounds.max && dimension.values(cluster).iter().any(|value| !open.contains(&value))
        });
        if !opens || self.steps == 0 {
            return None;
        }
        let mut next = partial.clone();
        next.openers.push(position);
        for ((dimension, bounds), open) in self.spread.groups.iter().zip(&mut next.open) {
            for value in dimension.values(cluster) {
                if open.len() < bounds.max && !open.contains(&value) {
                    open.push(value);
                }
            }
        }
        self.is_inside(&next, cluster).then_some(next)
    }

    fn is_inside(&self, partial: &Partial, cluster: &Cluster) -> bool {
        let mut groups = self.spread.groups.iter().zip(&partial.open);
        groups.all(|((dimension, _), open)| dimension.values(cluster).iter().any(|value| open.contains(&value)))
    }

    /// Fills up from the groups in use.
    fn complete(&self, partial: &Partial) -> Option<Vec<Candidate<'a>>> {
        let mut chosen: Vec<_> = partial.openers.iter().map(|position| self.candidates[*position]).collect();
        let others = self.candidates.iter().enumerate().filter(|(position, _)| !partial.openers.contains(position));
        let inside = others.map(|(_, it)| *it).filter(|it| self.is_inside(partial, &it.member.cluster)).collect();
        let vacancies = self.spread.clusters.max - chosen.len();
        chosen.extend(by_cluster(inside, vacancies, self.wanted - total_available(&chosen)).ok()?);
        (chosen.len() >= self.spread.clusters.min).then_some(chosen)
    }
}
