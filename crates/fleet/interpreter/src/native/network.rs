//! Service, Ingress and ServiceImport.

use std::collections::BTreeMap;

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::config::DependentObjectReference as Dependency;
use navarch_api::selector::LabelSelector;
use serde_json::{Value, json};

use super::summary::reports;
use super::{Kind, NO_RULES, Outcome};
use crate::{json, pod};

pub(super) static SERVICE: Kind = Kind {
    retain: Some(|desired, observed| {
        json::copy(observed, desired, "/spec/clusterIP")?;
        json::copy(observed, desired, "/spec/healthCheckNodePort")
    }),
    status: Some(|observed| {
        is_load_balancer(observed).then(|| json::pick(&observed["status"], &["loadBalancer"]).into())
    }),
    aggregate: Some(aggregate_service),
    health: Some(|observed| !is_load_balancer(observed) || has_address(observed)),
    ..NO_RULES
};

pub(super) static INGRESS: Kind = Kind {
    aggregate: Some(|template, items| write_addresses(template, addresses(items))),
    health: Some(has_address),
    dependencies: Some(|object| {
        let namespace = json::text(object, "/metadata/namespace");
        let names = json::list(object, "/spec/tls").iter().map(|tls| json::text(tls, "/secretName"));
        names.filter_map(|name| pod::named("Secret", namespace, name)).collect()
    }),
    ..NO_RULES
};

pub(super) static SERVICE_IMPORT: Kind = Kind { dependencies: Some(derived_service), ..NO_RULES };

fn is_load_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer"
}

fn has_address(observed: &Value) -> bool {
    json::list(observed, "/status/loadBalancer/ingress").iter().any(|entry| address(entry) != ("", ""))
}

fn address(entry: &Value) -> (&str, &str) {
    (json::text(entry, "/hostname"), json::text(entry, "/ip"))
}

fn aggregate_service(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    if !is_load_balancer(template) {
        return Ok(());
    }
    let mut entries = addresses(items);
    // An older member leaves out the mode, which the hub would then fill in after every write.
    for entry in entries.iter_mut().filter(|entry| entry["ip"].is_string() && entry["ipMode"].is_null()) {
        json::set(entry, "/ipMode", "VIP")?;
    }
    write_addresses(template, entries)
}

fn addresses(items: &[AggregatedStatusItem]) -> Vec<Value> {
    let entries = reports(items).flat_map(|status| json::list(status, "/loadBalancer/ingress"));
    let unique: BTreeMap<_, _> = entries.map(|entry| (address(entry), entry)).collect();
    unique.into_values().cloned().collect()
}

fn write_addresses(template: &mut Value, entries: Vec<Value>) -> Outcome {
    json::set(
        template,
        "/status/loadBalancer",
        if entries.is_empty() { json!({}) } else { json!({"ingress": entries}) },
    )
}

fn derived_service(import: &Value) -> Vec<Dependency> {
    let namespace = json::text(import, "/metadata/namespace");
    let name = format!("derived-{}", json::text(import, "/metadata/name"));
    let labels = BTreeMap::from([("kubernetes.io/service-name".to_owned(), name.clone())]);
    let slices = Dependency {
        api_version: "discovery.k8s.io/v1".to_owned(),
        kind: "EndpointSlice".to_owned(),
        namespace: namespace.to_owned(),
        name: String::new(),
        label_selector: Some(LabelSelector { match_labels: labels, match_expressions: Vec::new() }),
    };
    pod::named("Service", namespace, &name).into_iter().chain([slices]).collect()
}
