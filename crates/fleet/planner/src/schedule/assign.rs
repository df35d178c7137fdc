//! Shares a workload's replicas among its selected clusters. Either all are placed or none is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use navarch_api::binding::TargetCluster;
use navarch_api::policy::StaticClusterWeight;

use super::Failure;
use super::workload::{Candidate, Strategy, Term, Workload, total_available};
use crate::affinity::IndexedAffinity;
use crate::webster;

type Shares<'a> = Vec<(&'a str, i32)>;

/// A Divided workload that is scaled to zero stays where it is, so that its objects do.
pub(super) fn at_zero(workload: &Workload, candidates: &[Candidate]) -> Option<Vec<TargetCluster>> {
    if !workload.is_divided() || workload.whole() > 0 {
        return None;
    }
    let held: Shares = candidates.iter().filter(|it| it.held.is_some()).map(|it| (it.name(), 0)).collect();
    (!held.is_empty()).then(|| targets(held))
}

/// The result is in name order.
pub(super) fn replicas(
    workload: &Workload,
    term: &Term,
    selected: &[Candidate],
) -> Result<Vec<TargetCluster>, Failure> {
    let total = workload.whole();
    if !workload.is_divided() || total == 0 {
        return Ok(targets(selected.iter().map(|it| (it.name(), total)).collect()));
    }
    let mut shares =
        if term.overflow.is_empty() { divide(workload, selected, total)? } else { by_tier(workload, selected, total)? };
    shares.retain(|(_, replicas)| *replicas > 0);
    Ok(targets(shares))
}

/// Each cluster has the largest weight that it matches. If none matches any, all weigh the same.
pub(super) fn static_weights(rules: &[StaticClusterWeight], clusters: &[Candidate]) -> Vec<i64> {
    let positions: BTreeMap<_, _> = clusters.iter().enumerate().map(|(position, it)| (it.name(), position)).collect();
    let mut weights = vec![0; clusters.len()];
    for rule in rules {
        // A list may have a rule for each cluster, so one that names its clusters is tried only on those.
        let tried: Vec<usize> = match &rule.target_cluster.cluster_names[..] {
            [] => (0..clusters.len()).collect(),
            names => names.iter().filter_map(|name| positions.get(name.as_str())).copied().collect(),
        };
        let affinity = IndexedAffinity::of(&rule.target_cluster);
        for position in tried.into_iter().filter(|position| affinity.matches(&clusters[*position].member.cluster)) {
            weights[position] = rule.weight.max(weights[position]);
        }
    }
    if weights.iter().any(|weight| *weight > 0) { weights } else { vec![1; clusters.len()] }
}

fn targets(mut shares: Shares) -> Vec<TargetCluster> {
    shares.sort_unstable();
    shares.into_iter().map(|(name, replicas)| TargetCluster::new(name, replicas)).collect()
}

/// Each tier takes all that it has room for before the next gets any.
fn by_tier<'a>(workload: &Workload, selected: &[Candidate<'a>], total: i32) -> Result<Shares<'a>, Failure> {
    check_room(total, total_available(selected))?;
    let mut selected = selected.to_vec();
    selected.sort_by_key(|it| it.tier);
    let (mut shares, mut left) = (Vec::new(), total);
    for tier in selected.chunk_by(|a, b| a.tier == b.tier) {
        let taken = total_available(tier).min(left.into()) as i32;
        shares.extend(divide(workload, tier, taken)?);
        left -= taken;
    }
    Ok(shares)
}

fn divide<'a>(workload: &Workload, clusters: &[Candidate<'a>], total: i32) -> Result<Shares<'a>, Failure> {
    if let Strategy::Static(rules) = workload.strategy {
        let parties: Vec<_> = clusters.iter().map(Candidate::name).zip(static_weights(rules, clusters)).collect();
        return Ok(by_weight(workload, &parties, total));
    }
    check_room(total, total_available(clusters))?;
    let held: i64 = clusters.iter().map(Candidate::held).sum();
    Ok(if workload.fresh {
        let mut ordered = roomiest_first(clusters, Candidate::available);
        ordered.sort_by_key(|it| !it.is_home);
        by_room(workload, &ordered, total, Candidate::available)
    } else if held > total.into() {
        shrink(workload, clusters, total)
    } else {
        grow(workload, clusters, total - held as i32)
    })
}

/// Takes replicas away in proportion to what each cluster holds.
fn shrink<'a>(workload: &Workload, clusters: &[Candidate<'a>], total: i32) -> Shares<'a> {
    let mut holders: Vec<_> = clusters.iter().copied().filter(|it| it.held.is_some()).collect();
    // Between equal holders, Karmada keeps the one that the binding lists first.
    let listed = workload.current.iter().enumerate().rev();
    let positions: BTreeMap<_, _> = listed.map(|(position, target)| (target.name.as_str(), position)).collect();
    holders.sort_by_cached_key(|it| positions.get(it.name()).copied());
    by_room(workload, &roomiest_first(&holders, Candidate::held), total, Candidate::held)
}

/// Leaves every replica where it is, and places `more` by free room.
fn grow<'a>(workload: &Workload, clusters: &[Candidate<'a>], more: i32) -> Shares<'a> {
    let mut ordered = roomiest_first(clusters, |it| it.free);
    ordered.sort_by_key(|it| it.held() == 0);
    let mut shares = by_room(workload, &ordered, more, |it| it.free);
    for ((_, replicas), cluster) in shares.iter_mut().zip(&ordered) {
        *replicas += cluster.held.unwrap_or_default();
    }
    shares
}

fn roomiest_first<'a>(clusters: &[Candidate<'a>], room: impl Fn(&Candidate<'a>) -> i64) -> Vec<Candidate<'a>> {
    let mut ordered = clusters.to_vec();
    ordered.sort_by_key(|it| Reverse(room(it)));
    ordered
}

/// One share for each cluster, in order. Aggregated gives nothing to those after the first that suffice.
fn by_room<'a>(
    workload: &Workload,
    ordered: &[Candidate<'a>],
    total: i32,
    room: impl Fn(&Candidate<'a>) -> i64,
) -> Shares<'a> {
    let mut gathered = 0;
    let weigh = |cluster: &Candidate<'a>| {
        let suffices = workload.strategy == Strategy::Aggregated && gathered >= i64::from(total);
        gathered += room(cluster);
        (cluster.name(), if suffices { 0 } else { room(cluster) })
    };
    by_weight(workload, &ordered.iter().map(weigh).collect::<Vec<_>>(), total)
}

fn by_weight<'a>(workload: &Workload, parties: &[(&'a str, i64)], total: i32) -> Shares<'a> {
    let shares = webster::divide(total, parties, &workload.spec.resource.uid);
    parties.iter().map(|(name, _)| *name).zip(shares).collect()
}

fn check_room(wanted: i32, room: i64) -> Result<(), Failure> {
    if room < wanted.into() { Err(Failure::TooLittleRoom { wanted: wanted.into(), room }) } else { Ok(()) }
}
