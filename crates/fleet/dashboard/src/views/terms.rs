//! The terms of a workload's policy in a few words each, from the copy of them in its binding.

use navarch_api::binding::Binding;
use navarch_api::keys::annotation::FAILBACK_AFTER;
use navarch_api::policy::{ClusterAffinity, Placement, ReplicaDivisionPreference, SpreadConstraint};
use navarch_api::taint::Toleration;

/// How many clusters are named.
const NAMED: usize = 6;

pub fn terms(binding: &Binding) -> Vec<(&'static str, String)> {
    let (spec, Some(placement)) = (&binding.spec, &binding.spec.placement) else { return vec![] };
    let groups = placement.cluster_affinities.iter().map(|term| term.affinity_name.clone());
    let clusters = match &placement.cluster_affinity {
        None if !placement.cluster_affinities.is_empty() => Vec::from_iter(groups).join(", else "),
        affinity => affinity.as_ref().map(clusters).filter(|it| !it.is_empty()).unwrap_or("any".into()),
    };
    let application = spec.failover.as_ref().and_then(|failover| failover.application.as_ref());
    let unhealthy = application.map(|it| format!("after {} s unhealthy", it.decision_conditions.toleration_seconds));
    let terms = [
        ("Clusters", clusters),
        ("Replicas", if spec.has_replicas() { division(placement).into() } else { String::new() }),
        ("Spread", Vec::from_iter(placement.spread_constraints.iter().map(spread)).join(", ")),
        ("Tolerates", Vec::from_iter(placement.cluster_tolerations.iter().map(toleration)).join(", ")),
        ("Failover", unhealthy.unwrap_or_default()),
        ("Failback", binding.annotation(FAILBACK_AFTER).map(|delay| format!("after {delay}")).unwrap_or_default()),
    ];
    terms.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

fn clusters(affinity: &ClusterAffinity) -> String {
    let names = |names: &[String]| match names.len() {
        0..=NAMED => names.join(", "),
        count => format!("{count} by name"),
    };
    let fields = affinity.field_selector.iter().flat_map(|it| &it.match_expressions).map(ToString::to_string);
    let parts =
        [names(&affinity.cluster_names)].into_iter().chain(affinity.label_selector.iter().map(ToString::to_string));
    let excluded = (!affinity.exclude.is_empty()).then(|| format!("not {}", names(&affinity.exclude)));
    Vec::from_iter(parts.chain(fields).chain(excluded).filter(|part| !part.is_empty())).join("; ")
}

fn division(placement: &Placement) -> &'static str {
    let Some(strategy) = placement.replica_scheduling.as_ref().filter(|_| placement.is_divided()) else {
        return "all in each cluster";
    };
    match &strategy.weight_preference {
        _ if strategy.replica_division_preference == Some(ReplicaDivisionPreference::Aggregated) => "packed together",
        Some(weights) if weights.dynamic_weight.is_some() => "divided by free room",
        Some(weights) if !weights.static_weight_list.is_empty() => "divided by weight",
        _ => "divided evenly",
    }
}

fn spread(constraint: &SpreadConstraint) -> String {
    let field = constraint.spread_by_field.as_ref().map(|field| format!("{field:?}").to_lowercase());
    let by = field.unwrap_or_else(|| constraint.spread_by_label.clone());
    match (constraint.min_groups, constraint.max_groups) {
        (least, 0) => format!("{least} or more by {by}"),
        (least, most) if least == most => format!("{least} by {by}"),
        (least, most) => format!("{least} to {most} by {by}"),
    }
}

fn toleration(toleration: &Toleration) -> String {
    let key = if toleration.key.is_empty() { "any taint" } else { &toleration.key };
    toleration.toleration_seconds.map_or(key.to_owned(), |seconds| format!("{key} for {seconds} s"))
}
