//! What is admitted, but will not do what its author expects.
//!
//! Some of these are plain faults. Karmada admits them, so refusing them would break YAML that works there.

use crate::config::ResourceInterpreterCustomization;
use crate::overrides::Override;
use crate::policy::{ClusterAffinity, Placement, Policy, ResourceSelector};
use crate::quota::Quota;
use crate::reaction::{Remedy, TaintPolicy};
use crate::selector::LabelSelector;
use crate::service::MultiClusterService;
use crate::service::clusterset::{ServiceExport, ServiceImport, derived_name};
use crate::taint;
use crate::validate::{self, Fault, Field};

pub fn policy(policy: &Policy) -> Vec<Fault> {
    let spec = &policy.spec;
    let mut faults = Field::faults("spec", |field| {
        field.at("association").require(!spec.association, "has no effect; use propagateDeps");
        resource_selectors(field, &spec.resource_selectors);
        cluster_selectors(&field.at("placement"), &spec.placement);
        let Some(failover) = &spec.failover else { return };
        if let Some(mode) = failover.application.as_ref().map(|it| it.purge_mode).filter(|it| it.respelled() != *it) {
            field.at("failover.application.purgeMode").report(format_args!(
                "{mode:?} is an old spelling that Karmada 1.19 refuses; write {:?}",
                mode.respelled()
            ));
        }
        let application =
            failover.application.as_ref().map(|it| ("application", it.purge_mode, &it.state_preservation));
        let cluster = failover.cluster.as_ref().map(|it| ("cluster", it.purge_mode, &it.state_preservation));
        for (name, mode, state) in application.into_iter().chain(cluster) {
            let problem = "never reaches the new copy in this mode; set purgeMode to Directly";
            field
                .at(&format!("failover.{name}.statePreservation"))
                .require(state.is_none() || mode.is_direct(), problem);
        }
    });
    faults.extend(crate::drift::misspelt_paths(policy));
    faults
}

pub fn quota(quota: &Quota) -> Vec<Fault> {
    let is_assigned = |name| quota.spec.static_assignments.iter().any(|it| it.hard.contains_key(name));
    let is_requested = |name: &str| {
        ["cpu", "memory", "ephemeral-storage"].contains(&name)
            || name.starts_with("hugepages-")
            || name.contains('/') && !name.starts_with("count/") && !name.starts_with("requests.")
    };
    Field::faults("spec.overall", |field| {
        for name in quota.spec.overall.keys().filter(|name| !is_requested(name) && !is_assigned(*name)) {
            field.at(name).report(
                "is enforced only through staticAssignments; fleet-wide limits name requests as pods do, such as cpu",
            );
        }
    })
}

pub fn service(service: &MultiClusterService) -> Vec<Fault> {
    let spec = &service.spec;
    Field::faults("spec", |field| {
        field
            .at("types")
            .require(spec.is_cross_cluster(), "navarch acts only on CrossCluster, and makes no load balancer");
        let has_idle_ports = spec.is_cross_cluster() && !spec.ports.is_empty();
        field.at("ports").require(!has_idle_ports, "has no effect; CrossCluster shares every port of the Service");
        for (name, clusters, successor) in [
            ("range.clusterNames", &spec.range.cluster_names, "providerClusters and consumerClusters"),
            ("serviceProvisionClusters", &spec.service_provision_clusters, "providerClusters"),
            ("serviceConsumptionClusters", &spec.service_consumption_clusters, "consumerClusters"),
        ] {
            field.at(name).require(clusters.is_empty(), format_args!("has no effect; use {successor}"));
        }
    })
}

pub fn service_export(export: &ServiceExport) -> Vec<Fault> {
    Field::faults("", |root| {
        derivable(root, export.name());
        let problem = "has no effect; put them on the ServiceImport";
        root.at("spec.exportedLabels").require(export.spec.exported_labels.is_empty(), problem);
        root.at("spec.exportedAnnotations").require(export.spec.exported_annotations.is_empty(), problem);
    })
}

pub fn service_import(import: &ServiceImport) -> Vec<Fault> {
    let spec = &import.spec;
    Field::faults("", |root| {
        derivable(root, import.name());
        root.at("spec.ips")
            .require(spec.ips.is_empty(), "is replaced in each cluster by the derived Service's address");
        root.at("spec.ipFamilies")
            .require(spec.ip_families.len() != 1, "has no effect; each cluster uses its own family");
        root.at("spec.internalTrafficPolicy").require(
            spec.internal_traffic_policy != "Local",
            "has no effect, since no imported endpoint is on a node of the cluster",
        );
        root.at("spec.trafficDistribution")
            .require(spec.traffic_distribution.is_empty(), "has no effect, since imported endpoints carry no hints");
    })
}

fn derivable(root: &Field, name: &str) {
    let problem =
        "cannot follow `derived-` in a Service's name, so nothing is imported; use at most 55 characters, without dots";
    root.at("metadata.name").require(derived_name(name).is_some(), problem);
}

pub fn taint_policy(policy: &TaintPolicy) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        cluster_affinity(&field.at("targetClusters"), spec.target_clusters.as_ref());
        let adding = field.each("addOnConditions", &spec.add_on_conditions);
        for (field, test) in adding.chain(field.each("removeOnConditions", &spec.remove_on_conditions)) {
            field
                .at("operator")
                .require(["In", "NotIn"].contains(&test.operator.as_str()), "never holds; use In or NotIn");
        }
        for (field, it) in field.each("taints", &spec.taints) {
            field.require(
                !taint::follows_readiness(&it.key, it.effect),
                "is ignored; the hub sets this taint by itself",
            );
        }
    })
}

pub fn remedy(remedy: &Remedy) -> Vec<Fault> {
    Field::faults("spec", |field| {
        for (field, it) in field.each("decisionMatches", remedy.spec.decision_matches.as_deref().unwrap_or_default()) {
            let is_known =
                it.cluster_condition_match.iter().all(|it| ["Equal", "NotEqual"].contains(&it.operator.as_str()));
            field.at("clusterConditionMatch.operator").require(is_known, "never holds; use Equal or NotEqual");
        }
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

pub(crate) fn cluster_affinity(field: &Field, affinity: Option<&ClusterAffinity>) {
    label_selector(field, affinity.and_then(|affinity| affinity.label_selector.as_ref()));
}

fn label_selector(parent: &Field, selector: Option<&LabelSelector>) {
    for fault in Field::faults("labelSelector", |field| field.label_selector(selector)) {
        parent.at(&fault.field).report(format_args!("selects nothing: {}", fault.problem));
    }
}
