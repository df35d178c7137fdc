//! MultiClusterService.

use std::collections::BTreeSet;

use super::{Fault, Field, cluster_name};
use crate::names::is_dns_label;
use crate::service::{CROSS_CLUSTER, LOAD_BALANCER, MultiClusterService, is_api_server};

pub fn service(service: &MultiClusterService) -> Vec<Fault> {
    let (spec, name) = (&service.spec, service.name());
    Field::faults("", |root| {
        root.at("metadata.name").require(
            is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase()),
            "cannot name a Service; use at most 63 lower-case letters, digits and '-', starting with a letter",
        );
        root.at("metadata.name").require(
            !is_api_server(&service.key()),
            "names the Service by which each cluster's pods reach their own API server; share another",
        );
        for (field, type_) in root.each("spec.types", &spec.types) {
            let is_known = [CROSS_CLUSTER, LOAD_BALANCER].contains(&type_.as_str());
            field.require(is_known, format_args!("{type_:?} is not a type; use {CROSS_CLUSTER} or {LOAD_BALANCER}"));
        }
        root.at("spec.types").require(BTreeSet::from_iter(&spec.types).len() < 2, "has several types; keep one");

        let mut seen = BTreeSet::new();
        for (field, port) in root.each("spec.ports", &spec.ports) {
            let is_named_well = port.name.is_empty() || is_dns_label(&port.name);
            field.at("name").require(is_named_well, "is not valid; use at most 63 lower-case letters, digits and '-'");
            field.at("name").require_unique(&mut seen, &port.name);
            field.at("port").require((1..=65535).contains(&port.port), "is not a port; use 1 to 65535");
        }
        let providers = root.each("spec.providerClusters", &spec.provider_clusters);
        for (field, cluster) in providers.chain(root.each("spec.consumerClusters", &spec.consumer_clusters)) {
            cluster_name(&cluster.name).iter().for_each(|fault| field.at("name").report(&fault.problem));
        }
    })
}

pub fn service_update(old: &MultiClusterService, new: &MultiClusterService) -> Vec<Fault> {
    Field::faults("spec.types", |field| {
        field.require(old.spec.types == new.spec.types, "cannot be changed; delete the object and create it again");
    })
}
