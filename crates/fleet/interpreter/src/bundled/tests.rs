//! Each check takes a kind's name and objects in YAML's flow style.

mod flux;
mod jobs;
mod kruise;
mod laws;
mod ray;

use navarch_api::binding::AggregatedStatusItem;
use serde_json::Value;

use super::{Kind, kinds};
use crate::rules::Rules;
use crate::testing::yaml;

fn kind(name: &str) -> &'static Kind {
    kinds().find(|kind| kind.name == name).unwrap()
}

/// The members are `c1`, `c2` and so on.
fn items(statuses: impl IntoIterator<Item = Value>) -> Vec<AggregatedStatusItem> {
    let item = |(status, number): (Value, u32)| AggregatedStatusItem {
        cluster_name: format!("c{number}"),
        status: Some(status).filter(|status| !status.is_null()).map(Into::into),
        ..Default::default()
    };
    statuses.into_iter().zip(1..).map(item).collect()
}

#[track_caller]
fn aggregate(name: &str, template: &str, statuses: &[&str]) -> Value {
    let mut template = yaml(template);
    kind(name).aggregate(&mut template, &items(statuses.iter().map(|status| yaml(status)))).unwrap();
    template
}

/// Compares the status fields that `expected` has. A null one must be absent.
#[track_caller]
fn check_aggregate(name: &str, template: &str, statuses: &[&str], expected: &str) {
    check_fields(&aggregate(name, template, statuses), expected);
}

/// As `check_aggregate`, for what the hub stores.
#[track_caller]
fn check_stored(name: &str, statuses: &[&str], expected: &str) {
    let mut stored = aggregate(name, &format!("{{apiVersion: {}/v1, kind: {name}}}", kind(name).group), statuses);
    super::make_storable(&mut stored);
    check_fields(&stored, expected);
}

#[track_caller]
fn check_fields(aggregated: &Value, expected: &str) {
    for (field, value) in yaml(expected).as_object().unwrap() {
        assert_eq!(aggregated["status"][field], *value, "{field} of {aggregated}");
    }
}

#[track_caller]
fn check_status(name: &str, observed: &str, expected: &str) {
    assert_eq!(kind(name).status(&yaml(observed)).unwrap(), Some(yaml(expected)));
}

#[track_caller]
fn check_health(name: &str, healthy: &[&str], unhealthy: &[&str]) {
    for (objects, expected) in [(healthy, true), (unhealthy, false), (&["{}"], false)] {
        for object in objects {
            assert_eq!(kind(name).health(&yaml(object)).unwrap(), expected, "{name} {object}");
        }
    }
}

/// `expected` is sorted, as in `ConfigMap/a Secret/b`.
#[track_caller]
fn check_dependencies(name: &str, spec: &str, expected: &str) {
    let object = yaml(&format!("{{metadata: {{namespace: shop}}, spec: {spec}}}"));
    let found = kind(name).dependencies(&object).unwrap();
    assert!(found.iter().all(|one| one.api_version == "v1" && one.namespace == "shop"), "{found:?}");
    let mut found: Vec<String> = found.iter().map(|one| format!("{}/{}", one.kind, one.name)).collect();
    found.sort();
    found.dedup();
    assert_eq!(found.join(" "), expected);
}

/// `expected` reads as `name=count cpu=1 memory=1Gi; ...`.
#[track_caller]
fn check_components(name: &str, spec: &str, expected: &str) {
    let components = kind(name).components(&yaml(&format!("{{spec: {spec}}}"))).unwrap();
    let lines = components.into_iter().map(|component| {
        let requests = component.replica_requirements.unwrap_or_default().resource_request;
        let requests: String = requests.iter().map(|(resource, amount)| format!(" {resource}={amount}")).collect();
        format!("{}={}{requests}", component.name, component.replicas)
    });
    assert_eq!(lines.collect::<Vec<_>>().join("; "), expected);
}

#[track_caller]
fn check_replicas(name: &str, spec: &str, count: i32, requirements: &str) {
    let replicas = kind(name).replicas(&yaml(&format!("{{spec: {spec}}}"))).unwrap();
    assert_eq!(replicas.count, count);
    assert_eq!(serde_json::to_value(replicas.requirements.unwrap_or_default()).unwrap(), yaml(requirements));
}

#[track_caller]
fn check_revise(name: &str, spec: &str, replicas: i32, expected: &str) {
    let mut object = yaml(&format!("{{spec: {spec}}}"));
    kind(name).revise_replicas(&mut object, replicas).unwrap();
    assert_eq!(object["spec"], yaml(expected));
}

#[track_caller]
fn check_retain(name: &str, desired: &str, observed: &str, expected: &str) {
    let mut desired = yaml(desired);
    kind(name).retain(&mut desired, &yaml(observed)).unwrap();
    assert_eq!(desired, yaml(expected));
}
