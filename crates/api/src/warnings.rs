//! What is admitted, but will not do what its author expects.
//!
//! Some of these are plain faults. Karmada admits them, so refusing them would break YAML that works there.

use crate::binding::Binding;
use crate::config::ResourceInterpreterCustomization;
use crate::overrides::Override;
use crate::policy::{ClusterAffinity, FailoverBehavior, Placement, Policy, ResourceSelector};
use crate::selector::LabelSelector;
use crate::validate::{self, Fault, Field};

pub fn policy(policy: &Policy) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        field.at("association").require(!spec.association, "has no effect; use propagateDeps");
        resource_selectors(field, &spec.resource_selectors);
        cluster_selectors(&field.at("placement"), &spec.placement);
        eviction(field, spec.failover.as_ref(), Some(&spec.placement));
    })
}

pub fn binding(binding: &Binding) -> Vec<Fault> {
    let spec = &binding.spec;
    Field::faults("spec", |field| {
        eviction(field, spec.failover.as_ref(), spec.placement.as_ref());
        let problem = "never end by themselves; remove a task when its cluster's copy may go";
        field.at("gracefulEvictionTasks").require(spec.graceful_eviction_tasks.is_empty(), problem);
    })
}

pub fn overrides(policy: &Override) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        resource_selectors(field, &spec.resource_selectors);
        field.at("overriders").require(
            spec.override_rules.is_empty() || spec.overriders.field_overrider.is_empty(),
            "is ignored beside overrideRules; move it into a rule",
        );
        validate::overriders(&field.at("overriders"), &spec.overriders, policy);
        let rules = field.each("overrideRules", &spec.override_rules);
        let rules = rules.map(|(field, rule)| (field, &rule.target_cluster, &rule.overriders));
        for (field, clusters, overriders) in rules.chain([(field.clone(), &spec.target_cluster, &spec.overriders)]) {
            cluster_affinity(&field.at("targetCluster"), clusters.as_ref());
            for (field, patch) in field.each("overriders.plaintext", &overriders.plaintext) {
                field.at("path").require_text(&patch.path);
                validate::pointer(&field.at("path"), &patch.path);
            }
        }
    })
}

pub fn customization(customization: &ResourceInterpreterCustomization) -> Vec<Fault> {
    Field::faults("spec.target", |field| {
        field.at("apiVersion").require_text(&customization.spec.target.api_version);
        field.at("kind").require_text(&customization.spec.target.kind);
    })
}

fn resource_selectors(spec: &Field, selectors: &[ResourceSelector]) {
    for (field, selector) in spec.each("resourceSelectors", selectors) {
        field.at("apiVersion").require_text(&selector.api_version);
        field.at("kind").require_text(&selector.kind);
        // Beside a name, the labels are not looked at.
        label_selector(&field, selector.label_selector.as_ref().filter(|_| selector.name.is_empty()));
    }
}

fn cluster_selectors(field: &Field, placement: &Placement) {
    cluster_affinity(&field.at("clusterAffinity"), placement.cluster_affinity.as_ref());
    for (field, term) in field.each("clusterAffinities", &placement.cluster_affinities) {
        label_selector(&field, term.label_selector.as_ref());
        for (field, group) in field.each("overflowAffinities", &term.overflow_affinities) {
            label_selector(&field, group.label_selector.as_ref());
        }
    }
    let Some(weights) = placement.replica_scheduling.as_ref().and_then(|it| it.weight_preference.as_ref()) else {
        return;
    };
    for (field, entry) in field.each("replicaScheduling.weightPreference.staticWeightList", &weights.static_weight_list)
    {
        cluster_affinity(&field.at("targetCluster"), Some(&entry.target_cluster));
    }
}

fn cluster_affinity(field: &Field, affinity: Option<&ClusterAffinity>) {
    label_selector(field, affinity.and_then(|affinity| affinity.label_selector.as_ref()));
}

fn label_selector(parent: &Field, selector: Option<&LabelSelector>) {
    for fault in Field::faults("labelSelector", |field| field.label_selector(selector)) {
        parent.at(&fault.field).report(format_args!("selects nothing: {}", fault.problem));
    }
}

fn eviction(spec: &Field, failover: Option<&FailoverBehavior>, placement: Option<&Placement>) {
    spec.at("failover").require(failover.is_none(), "is not honoured; navarch does not move a workload that fails");
    let Some(placement) = placement else { return };
    for (field, toleration) in spec.each("placement.clusterTolerations", &placement.cluster_tolerations) {
        let problem = "is not honoured; navarch does not evict workloads from a tainted cluster";
        field.at("tolerationSeconds").require(toleration.toleration_seconds.is_none(), problem);
    }
}
