//! Rules for a placement.

use std::collections::BTreeSet;

use crate::is_default;
use crate::policy::{
    ClusterAffinity, ClusterAffinityTerm, Placement, ReplicaDivisionPreference, ReplicaSchedulingStrategy,
    ReplicaSchedulingType, SpreadConstraint, SpreadFieldValue, WorkloadAffinity,
};
use crate::validate::Field;

pub(super) fn placement(field: &Field, placement: &Placement) {
    if let Some(affinity) = &placement.cluster_affinity {
        cluster_affinity(&field.at("clusterAffinity"), affinity);
        let problem = "cannot be combined with clusterAffinity; keep one of the two";
        field.at("clusterAffinities").require(placement.cluster_affinities.is_empty(), problem);
    }
    let mut names = BTreeSet::new();
    for (field, term) in field.each("clusterAffinities", &placement.cluster_affinities) {
        named_affinity(&field, &term.affinity_name, &term.affinity(), &mut names);
        overflow(&field, term, placement.replica_scheduling.as_ref());
    }
    for (field, toleration) in field.each("clusterTolerations", &placement.cluster_tolerations) {
        let numeric = matches!(toleration.operator.as_str(), "Lt" | "Gt");
        field.at("operator").require(!numeric, "clusters' taints are not compared as numbers; use Equal or Exists");
    }
    if let Some(weights) = placement.replica_scheduling.as_ref().and_then(|it| it.weight_preference.as_ref()) {
        for (field, entry) in
            field.each("replicaScheduling.weightPreference.staticWeightList", &weights.static_weight_list)
        {
            field.at("weight").require(entry.weight >= 1, "is below 1; to give a cluster nothing, leave it out");
        }
    }
    spread_constraints(field, &placement.spread_constraints);
    if let Some(affinity) = &placement.workload_affinity {
        workload_affinity(&field.at("workloadAffinity"), affinity);
    }
}

pub(crate) fn cluster_affinity(field: &Field, affinity: &ClusterAffinity) {
    let Some(selector) = &affinity.field_selector else { return };
    for (field, requirement) in field.each("fieldSelector.matchExpressions", &selector.match_expressions) {
        let (key, operator) = (requirement.key.as_str(), requirement.operator.as_str());
        field.at("key").require(
            matches!(key, "provider" | "region" | "zone"),
            format_args!("{key:?} is not a field of clusters; use provider, region or zone"),
        );
        field.at("operator").require(
            matches!(operator, "In" | "NotIn"),
            format_args!("{operator:?} cannot test a field; use In or NotIn"),
        );
    }
}

fn named_affinity<'a>(field: &Field, name: &'a str, affinity: &ClusterAffinity, names: &mut BTreeSet<&'a str>) {
    let name_field = field.at("affinityName");
    name_field.label_key(name);
    name_field.require(name.len() <= 32, "is too long; use at most 32 characters");
    name_field.require_unique(names, name);
    cluster_affinity(field, affinity);
}

fn overflow(field: &Field, term: &ClusterAffinityTerm, strategy: Option<&ReplicaSchedulingStrategy>) {
    if term.overflow_affinities.is_empty() {
        return;
    }
    let groups = field.at("overflowAffinities");
    groups.require(
        strategy.is_some_and(follows_capacity),
        "overflow needs replicas divided by capacity; use Aggregated, or Weighted with dynamicWeight",
    );
    groups.require(!is_default(&term.affinity()), "the term selects every cluster, so nothing can overflow; narrow it");
    let mut names = BTreeSet::from([term.affinity_name.as_str()]);
    for (field, group) in field.each("overflowAffinities", &term.overflow_affinities) {
        named_affinity(&field, &group.affinity_name, &group.affinity(), &mut names);
    }
}

fn follows_capacity(strategy: &ReplicaSchedulingStrategy) -> bool {
    strategy.replica_scheduling_type == ReplicaSchedulingType::Divided
        && (strategy.replica_division_preference == Some(ReplicaDivisionPreference::Aggregated)
            || strategy.weight_preference.as_ref().is_some_and(|weights| weights.dynamic_weight.is_some()))
}

fn spread_constraints(placement: &Field, constraints: &[SpreadConstraint]) {
    let mut seen = Vec::new();
    for (field, constraint) in placement.each("spreadConstraints", constraints) {
        let (min, max) = (constraint.min_groups, constraint.max_groups);
        field.at("minGroups").require(min >= 0, "is negative; use 1 or more");
        field.at("maxGroups").require(max >= 0, "is negative; use 1 or more, or leave it out for no limit");
        field.at("maxGroups").require(max <= 0 || max >= min, format_args!("is below minGroups; use at least {min}"));
        let Some(by) = constraint.spread_by_field else { continue };
        field.at("spreadByLabel").require(
            constraint.spread_by_label.is_empty(),
            "cannot be combined with spreadByField; keep one of the two",
        );
        field
            .at("spreadByField")
            .require(!seen.contains(&by), "another constraint spreads by this field; merge the two");
        seen.push(by);
    }
    placement.at("spreadConstraints").require(
        seen.is_empty() || seen.contains(&SpreadFieldValue::Cluster),
        "spreading by region, zone or provider needs a bound on clusters too; add an entry with spreadByField: cluster",
    );
}

fn workload_affinity(field: &Field, affinity: &WorkloadAffinity) {
    for (name, term) in [("affinity", &affinity.affinity), ("antiAffinity", &affinity.anti_affinity)] {
        if let Some(term) = term {
            field.at(name).at("groupByLabelKey").label_key(&term.group_by_label_key);
        }
    }
    field.at("antiAffinity.groupByLabelKey").require(
        affinity.affinity.is_none() || affinity.affinity != affinity.anti_affinity,
        "one label cannot keep workloads both together and apart; use another label",
    );
}
