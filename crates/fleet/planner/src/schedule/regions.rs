//! Karmada's choice of regions, which uses as few as the bounds allow and does not look at their total room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Failure;
use super::spread::Bounds;
use super::workload::{Candidate, Strategy, Workload};

/// How many sets of regions are looked at before a cheaper search takes over.
const SEARCH_LIMIT: usize = 20_000;
/// Makes a cluster or a replica outweigh any locality score.
const UNIT: i64 = 1000;

struct Region<'a> {
    name: &'a str,
    /// Positions among the candidates, best first.
    clusters: Vec<usize>,
    score: i64,
}

/// `None` if there are too many ways to combine the regions.
pub(super) fn select<'a>(
    workload: &Workload,
    candidates: &[Candidate<'a>],
    bounds: Bounds,
) -> Option<Result<Vec<Candidate<'a>>, Failure>> {
    let regions = regions(workload, candidates, bounds);
    let mut search = Search { bounds, clusters: workload.spread.clusters.min, steps: SEARCH_LIMIT, found: vec![] };
    search.extend(&mut vec![], &regions)?;
    let Some(chosen) = best(search.found) else { return Some(Err(Failure::SpreadConflict)) };

    let mut positions: Vec<usize> = chosen.iter().map(|region| region.clusters[0]).collect();
    let mut spare: Vec<usize> = chosen.iter().flat_map(|region| &region.clusters[1..]).copied().collect();
    spare.sort_unstable();
    positions.extend(spare.into_iter().take(workload.spread.clusters.max.saturating_sub(chosen.len())));
    Some(Ok(positions.into_iter().map(|position| candidates[position]).collect()))
}

/// The smallest first.
fn regions<'a>(workload: &Workload, candidates: &[Candidate<'a>], bounds: Bounds) -> Vec<Region<'a>> {
    let mut by_name = BTreeMap::<&str, Vec<usize>>::new();
    for (position, candidate) in candidates.iter().enumerate() {
        by_name.entry(&candidate.member.cluster.spec.region).or_default().push(position);
    }
    let region = |(name, clusters): (&'a str, Vec<usize>)| {
        let members = clusters.iter().map(|position| &candidates[*position]);
        let score = match workload.strategy {
            Strategy::Duplicated => score_for_copies(members, workload.whole().into()),
            _ => {
                let share = u64::from(workload.whole().unsigned_abs()).div_ceil(bounds.min as u64);
                score_for_share(members, share as i64, bounds.min.max(workload.spread.clusters.min))
            }
        };
        Region { name, clusters, score }
    };
    let mut regions: Vec<_> = by_name.into_iter().map(region).collect();
    regions.sort_by_key(|region| (region.clusters.len(), Reverse(region.score)));
    regions
}

/// Counts the clusters that can run all replicas.
fn score_for_copies<'c, 'a: 'c>(clusters: impl Iterator<Item = &'c Candidate<'a>>, replicas: i64) -> i64 {
    let roomy = clusters.filter(|it| it.available() >= replicas);
    let (count, scores) = roomy.fold((0, 0), |(count, scores), it| (count + 1, scores + it.score()));
    UNIT * count + scores / count.max(1)
}

/// Counts the replicas, up to the region's even share, that its best clusters can run.
fn score_for_share<'c, 'a: 'c>(clusters: impl Iterator<Item = &'c Candidate<'a>>, share: i64, fewest: usize) -> i64 {
    let (mut count, mut scores, mut room) = (0, 0, 0);
    for cluster in clusters {
        (count, scores, room) = (count + 1, scores + cluster.score(), room + cluster.available());
        if count >= fewest && room >= share {
            break;
        }
    }
    UNIT * room.min(share) + scores / count.max(1) as i64
}

type Choice<'r, 'a> = Vec<&'r Region<'a>>;

struct Search<'r, 'a> {
    bounds: Bounds,
    /// How many clusters a choice must hold.
    clusters: usize,
    steps: usize,
    found: Vec<Choice<'r, 'a>>,
}

impl<'r, 'a> Search<'r, 'a> {
    fn extend(&mut self, choice: &mut Choice<'r, 'a>, rest: &'r [Region<'a>]) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        if choice.len() >= self.bounds.min && size(choice) >= self.clusters {
            self.found.push(choice.clone());
        } else if choice.len() < self.bounds.max && choice.len() + rest.len() >= self.bounds.min {
            for (position, region) in rest.iter().enumerate() {
                choice.push(region);
                self.extend(choice, &rest[position + 1..])?;
                choice.pop();
            }
        }
        Some(())
    }
}

fn size(choice: &Choice) -> usize {
    choice.iter().map(|region| region.clusters.len()).sum()
}

/// The highest-scoring choice, unless its best regions suffice without the others.
fn best<'r, 'a>(mut choices: Vec<Choice<'r, 'a>>) -> Option<Choice<'r, 'a>> {
    choices.sort_by_cached_key(|choice| Reverse((choice.iter().map(|it| it.score).sum::<i64>(), size(choice))));
    for choice in &mut choices {
        choice.sort_by_key(|region| (Reverse(region.score), region.name));
    }
    choices.into_iter().reduce(|best, next| {
        let is_prefix = next.len() < best.len() && next.iter().zip(&best).all(|(a, b)| a.name == b.name);
        if is_prefix { next } else { best }
    })
}
