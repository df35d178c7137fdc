//! Narrows the eligible clusters to a set that meets the spread constraints.
//!
//! Constraints on clusters and regions alone give Karmada's choice. Any others go to the search in `groups`.

use std::collections::BTreeSet;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::policy::{Placement, SpreadConstraint};

use super::groups::{self, Dimension};
use super::workload::{Candidate, Strategy, Term, Workload, total_available};
use super::{Failure, assign, filter, regions};
use crate::annotation::{STRICT_SPREAD, is_on};

#[derive(Clone)]
pub(super) struct Spread<'a> {
    pub(super) clusters: Bounds,
    pub(super) groups: Vec<(Dimension<'a>, Bounds)>,
    force: Force,
}

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) min: usize,
    pub(super) max: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Force {
    /// There are no constraints, or static weights overrule them.
    Ignored,
    /// They choose among the clusters that have a static weight, whatever room those have.
    AmongWeighted,
    Full,
}

impl<'a> Spread<'a> {
    pub(super) fn of(binding: &Binding, placement: &'a Placement, strategy: Strategy) -> Self {
        let mut spread = Self { clusters: Bounds { min: 1, max: usize::MAX }, groups: vec![], force: Force::Full };
        for constraint in &placement.spread_constraints {
            match Dimension::of(constraint) {
                Some(dimension) => spread.groups.push((dimension, Bounds::of(constraint))),
                None => spread.clusters = Bounds::of(constraint),
            }
        }
        if let [(Dimension::Region, regions)] = spread.groups[..] {
            // Where the two contradict each other, Karmada takes a cluster from each region all the same.
            spread.clusters.max = spread.clusters.max.max(regions.min);
        }
        // An empty `weightPreference` divides evenly too, but Karmada does spread it.
        let preference = placement.replica_scheduling.as_ref().and_then(|it| it.weight_preference.as_ref());
        let weighted = matches!(strategy, Strategy::Static(rules) if !rules.is_empty() || preference.is_none());
        if placement.spread_constraints.is_empty() {
            spread.force = Force::Ignored;
        } else if weighted && binding.spec.components.is_empty() {
            let beyond_karmada = spread.groups.iter().any(|(dimension, _)| *dimension != Dimension::Region);
            let strict = beyond_karmada || is_on(&binding.metadata, STRICT_SPREAD);
            spread.force = if strict { Force::AmongWeighted } else { Force::Ignored };
        }
        spread
    }

    pub(super) fn is_binding(&self) -> bool {
        self.force != Force::Ignored
    }

    pub(super) fn has_groups(&self) -> bool {
        self.is_binding() && !self.groups.is_empty()
    }

    /// A cluster in no group is ruled out, even where the bounds are ignored.
    pub(super) fn missing_from(&self, cluster: &Cluster) -> Option<Dimension<'a>> {
        self.groups.iter().map(|(dimension, _)| *dimension).find(|dimension| dimension.values(cluster).is_empty())
    }

    fn check_minimums(&self, candidates: &[Candidate]) -> Result<(), Failure> {
        let too_few = |by: String, bounds: &Bounds, found| Failure::TooFewGroups { by, wanted: bounds.min, found };
        for (dimension, bounds) in &self.groups {
            let found = count_groups(*dimension, candidates.iter());
            if found < bounds.min {
                return Err(too_few(dimension.to_string(), bounds, found));
            }
        }
        if candidates.len() < self.clusters.min {
            return Err(too_few("cluster".into(), &self.clusters, candidates.len()));
        }
        Ok(())
    }

    fn is_exceeded_by(&self, chosen: &[Candidate]) -> bool {
        // A cluster that spans several zones may stand for any of them, so it proves no excess.
        let exceeds = |(dimension, bounds): &(Dimension, Bounds)| {
            let certain =
                chosen.iter().filter(|it| dimension.values(&it.member.cluster).windows(2).all(|it| it[0] == it[1]));
            count_groups(*dimension, certain) > bounds.max
        };
        chosen.len() > self.clusters.max || self.groups.iter().any(exceeds)
    }

    /// Keeps those of `others` that certainly add no group to `chosen`.
    fn retain_within_groups(&self, others: &mut Vec<Candidate>, chosen: &[Candidate]) {
        for (dimension, _) in &self.groups {
            let in_use: BTreeSet<_> = chosen.iter().map(|it| dimension.values(&it.member.cluster)).collect();
            others.retain(|other| {
                let own = dimension.values(&other.member.cluster);
                in_use.contains(own) || in_use.iter().any(|values| values.iter().all(|value| own.contains(value)))
            });
        }
    }
}

impl Bounds {
    fn of(constraint: &SpreadConstraint) -> Self {
        let positive = |bound: i64| usize::try_from(bound).ok().filter(|bound| *bound > 0);
        Self {
            min: positive(constraint.min_groups).unwrap_or(1),
            max: positive(constraint.max_groups).unwrap_or(usize::MAX),
        }
    }
}

fn count_groups<'c, 'a: 'c>(dimension: Dimension, candidates: impl Iterator<Item = &'c Candidate<'a>>) -> usize {
    candidates.flat_map(|it| dimension.values(&it.member.cluster)).collect::<BTreeSet<_>>().len()
}

/// Takes the candidates best first. The order of the result breaks ties between equally roomy clusters later.
pub(super) fn select<'a>(
    workload: &Workload,
    mut candidates: Vec<Candidate<'a>>,
) -> Result<Vec<Candidate<'a>>, Failure> {
    let spread = &workload.spread;
    let wanted = match (spread.force, workload.strategy) {
        (Force::Ignored, _) => return Ok(candidates),
        (Force::AmongWeighted, Strategy::Static(rules)) if workload.is_counted() => {
            let mut weights = assign::static_weights(rules, &candidates).into_iter();
            candidates.retain(|_| weights.next().is_some_and(|weight| weight > 0));
            0
        }
        (_, Strategy::Duplicated) => 0,
        _ if workload.spec.components.is_empty() => workload.whole().into(),
        _ => 1,
    };
    spread.check_minimums(&candidates)?;
    match spread.groups[..] {
        [] => by_cluster(candidates, spread.clusters.max, wanted),
        [(Dimension::Region, bounds)] => regions::select(workload, &candidates, bounds)
            .unwrap_or_else(|| groups::select(spread, &candidates, wanted)),
        _ => groups::select(spread, &candidates, wanted),
    }
}

/// Takes the best clusters, and trades the last of them for roomier ones until `wanted` replicas fit.
pub(super) fn by_cluster(mut candidates: Vec<Candidate>, most: usize, wanted: i64) -> Result<Vec<Candidate>, Failure> {
    let clusters = most.min(candidates.len());
    let (chosen, others) = candidates.split_at_mut(clusters);
    let mut room = total_available(chosen);
    for last in (0..clusters).rev() {
        if room >= wanted {
            break;
        }
        // Of equal maxima the last is returned, and the first is wanted.
        let roomiest = others.iter_mut().rev().max_by_key(|it| it.available());
        if let Some(roomier) = roomiest.filter(|it| it.available() > chosen[last].available()) {
            room += roomier.available() - chosen[last].available();
            std::mem::swap(&mut chosen[last], roomier);
        }
    }
    candidates.truncate(clusters);
    match room {
        room if room < wanted => Err(Failure::TooLittleRoomInSpread { clusters, wanted, room }),
        _ => Ok(candidates),
    }
}

/// What the fleet's present state means for a settled workload.
pub(super) enum Review<'a> {
    /// It should be in all of these, some of which are new.
    Grown(Vec<Candidate<'a>>),
    Broken,
}

/// Room plays a part only in choosing which cluster to add, so a change of capacity alone changes nothing.
pub(super) fn review<'a>(workload: &Workload<'a>, term: &Term<'a>) -> Option<Review<'a>> {
    let spread = &workload.spread;
    if !workload.follows_fleet() && spread.force != Force::AmongWeighted {
        return None;
    }
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        filter::eligible(workload, term).into_iter().partition(|it| it.held.is_some());
    if !workload.follows_fleet() {
        return spread.is_exceeded_by(&chosen).then_some(Review::Broken);
    }
    if spread.is_binding() {
        if spread.is_exceeded_by(&chosen) || spread.check_minimums(&chosen).is_err() {
            return Some(Review::Broken);
        }
        let vacancies = spread.clusters.max - chosen.len();
        if vacancies == 0 {
            return None;
        }
        spread.retain_within_groups(&mut others, &chosen);
        filter::rank(workload, &mut others);
        others.truncate(vacancies);
    }
    if others.is_empty() {
        return None;
    }
    chosen.extend(others);
    Some(Review::Grown(chosen))
}
