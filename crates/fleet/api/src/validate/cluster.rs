//! Rules for Cluster.

use std::collections::BTreeSet;

use crate::cluster::{Cluster, ClusterSpec, ResourceModel};
use crate::names::is_dns_label;
use crate::taint::{Taint, TaintEffect};
use crate::validate::{Fault, Field};

/// Leaves room for the prefix of the execution namespace.
const NAME_LIMIT: usize = 48;

pub fn cluster(cluster: &Cluster) -> Vec<Fault> {
    let mut faults = cluster_name(cluster.name());
    faults.extend(Field::faults("spec", |field| {
        connection(field, &cluster.spec);
        location(field, &cluster.spec);
        taints(field, &cluster.spec.taints);
        models(field, &cluster.spec.resource_models);
    }));
    faults
}

pub fn cluster_name(name: &str) -> Vec<Fault> {
    Field::faults("metadata.name", |field| {
        field.require(
            is_dns_label(name) && name.len() <= NAME_LIMIT,
            format_args!(
                "{name:?} cannot name a cluster; use at most {NAME_LIMIT} lower-case letters, digits and '-', \
                 starting and ending with a letter or digit"
            ),
        );
    })
}

fn connection(field: &Field, spec: &ClusterSpec) {
    if !spec.api_endpoint.is_empty() {
        field.at("apiEndpoint").plain_url(&spec.api_endpoint);
    }
    for (name, reference) in [("secretRef", &spec.secret_ref), ("impersonatorSecretRef", &spec.impersonator_secret_ref)]
    {
        if let Some(reference) = reference {
            field.at(name).at("namespace").require_text(&reference.namespace);
            field.at(name).at("name").require_text(&reference.name);
        }
    }
    let proxy = field.at("proxyURL");
    if !spec.proxy_url.is_empty()
        && let Some(url) = proxy.url(&spec.proxy_url)
    {
        proxy.require(
            matches!(url.scheme(), "http" | "https" | "socks5"),
            "has an unknown scheme; use http, https or socks5",
        );
    }
}

/// Field selectors compare these as they would labels.
fn location(field: &Field, spec: &ClusterSpec) {
    for (name, value) in [("provider", &spec.provider), ("region", &spec.region), ("zone", &spec.zone)] {
        field.at(name).label_value(value);
    }
    field.each("zones", &spec.zones).for_each(|(field, zone)| field.label_value(zone));
    field
        .at("zone")
        .require(spec.zone.is_empty() || spec.zones.is_empty(), "cannot be combined with zones; list it there");
}

fn taints(field: &Field, taints: &[Taint]) {
    let mut seen = BTreeSet::new();
    for (field, taint) in field.each("taints", taints) {
        field.at("key").label_key(&taint.key);
        field.at("value").label_value(&taint.value);
        field.at("effect").require(
            taint.effect != TaintEffect::PreferNoSchedule,
            "does not apply to clusters; use NoSchedule or NoExecute",
        );
        field.require_unique(&mut seen, format!("{}:{}", taint.key, taint.effect.as_str()));
    }
}

/// Defaulting has sorted the grades and set the two outer bounds.
fn models(field: &Field, models: &[ResourceModel]) {
    let mut below: Option<&ResourceModel> = None;
    for (field, model) in field.each("resourceModels", models) {
        for (field, range) in field.each("ranges", &model.ranges) {
            field
                .at("max")
                .require(range.max > range.min, format_args!("is not above min; use more than {}", range.min));
        }
        let Some(below) = below.replace(model) else { continue };
        field.at("grade").require(
            model.grade != below.grade,
            format_args!("{} is used twice; number each grade differently", model.grade),
        );
        if !model.ranges.iter().map(|range| &range.name).eq(below.ranges.iter().map(|range| &range.name)) {
            field.at("ranges").report("differs from the grade below; list the same resources in the same order");
            continue;
        }
        for ((field, range), below) in field.each("ranges", &model.ranges).zip(&below.ranges) {
            field
                .at("min")
                .require(range.min == below.max, format_args!("must continue from the grade below; use {}", below.max));
        }
    }
}
