//! The values that admission fills in. Each function is idempotent.
//!
//! Schema defaults are applied by reading an object into its type, so an object read from a file and passed through
//! here is what a hub would store.

use crate::cluster::{Cluster, ResourceModel, ResourceModelRange};
use crate::overrides::Override;
use crate::policy::{Placement, Policy, ReplicaSchedulingType, ResourceSelector, SpreadFieldValue};
use crate::taint::TaintEffect;
use crate::{Quantity, Time, keys};

const GRACE_PERIOD_SECONDS: i32 = 600;

pub fn policy(policy: &mut Policy) {
    let spec = &mut policy.spec;
    selectors(&mut spec.resource_selectors, policy.metadata.namespace.as_deref());
    placement(&mut spec.placement);
    if spec.scheduler_name.is_empty() {
        spec.scheduler_name = keys::DEFAULT_SCHEDULER.into();
    }
    // An import is useless without the Service and EndpointSlices derived from it.
    spec.propagate_deps |= spec
        .resource_selectors
        .iter()
        .any(|selector| selector.kind == "ServiceImport" && selector.api_version == "multicluster.x-k8s.io/v1alpha1");
    let application = spec.failover.as_mut().and_then(|failover| failover.application.as_mut());
    if let Some(application) = application.filter(|application| application.purge_mode.is_graceful()) {
        application.grace_period_seconds.get_or_insert(GRACE_PERIOD_SECONDS);
    }
}

pub fn overrides(policy: &mut Override) {
    selectors(&mut policy.spec.resource_selectors, policy.metadata.namespace.as_deref());
}

fn selectors(selectors: &mut [ResourceSelector], namespace: Option<&str>) {
    for selector in selectors.iter_mut().filter(|selector| selector.namespace.is_empty()) {
        selector.namespace = namespace.unwrap_or_default().into();
    }
}

fn placement(placement: &mut Placement) {
    for constraint in &mut placement.spread_constraints {
        if constraint.spread_by_label.is_empty() {
            constraint.spread_by_field.get_or_insert(SpreadFieldValue::Cluster);
        }
        if constraint.min_groups == 0 {
            constraint.min_groups = 1;
        }
    }
    let strategy = placement.replica_scheduling.as_mut();
    if let Some(strategy) = strategy.filter(|it| it.replica_scheduling_type == ReplicaSchedulingType::Divided) {
        strategy.replica_division_preference.get_or_insert_default();
    }
}

/// For a Cluster that is being created: [`cluster`], and the standard resource models if it has none.
pub fn new_cluster(new: &mut Cluster, now: Time) {
    if new.spec.resource_models.is_empty() {
        new.spec.resource_models = standard_models();
    }
    cluster(new, now);
}

pub fn cluster(cluster: &mut Cluster, now: Time) {
    let spec = &mut cluster.spec;
    if spec.zones.is_empty() && !spec.zone.is_empty() {
        spec.zones.push(std::mem::take(&mut spec.zone));
    }
    for taint in spec.taints.iter_mut().filter(|taint| taint.effect == TaintEffect::NoExecute) {
        taint.time_added.get_or_insert(now);
    }
    // Every node must fall into some grade.
    spec.resource_models.sort_by_key(|model| model.grade);
    for range in spec.resource_models.first_mut().into_iter().flat_map(|model| &mut model.ranges) {
        range.min = Quantity::ZERO;
    }
    for range in spec.resource_models.last_mut().into_iter().flat_map(|model| &mut model.ranges) {
        range.max = Quantity::from_value(i64::MAX);
    }
}

fn standard_models() -> Vec<ResourceModel> {
    let cpu = [0, 1, 2, 4, 8, 16, 32, 64, 128, i64::MAX].map(Quantity::from_value);
    let memory =
        [0, 4, 16, 32, 64, 128, 256, 512, 1024, i64::MAX].map(|gi| Quantity::from_bytes(gi.saturating_mul(1 << 30)));
    let range =
        |name: &str, bounds: &[Quantity]| ResourceModelRange { name: name.into(), min: bounds[0], max: bounds[1] };
    let grades = (0..).zip(cpu.windows(2).zip(memory.windows(2)));
    grades
        .map(|(grade, (cpu, memory))| ResourceModel { grade, ranges: vec![range("cpu", cpu), range("memory", memory)] })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[track_caller]
    fn check(mut spec: Value, pointer: &str, expected: Value) {
        spec.as_object_mut()
            .unwrap()
            .entry("resourceSelectors")
            .or_insert(json!([{"apiVersion": "v1", "kind": "Pod"}]));
        let mut defaulted: Policy = from_value(json!({"metadata": {"namespace": "shop"}, "spec": spec})).unwrap();
        policy(&mut defaulted);
        assert_eq!(json!(defaulted.spec).pointer(pointer).unwrap_or(&Value::Null), &expected);
        let mut again = defaulted.clone();
        policy(&mut again);
        assert_eq!(again, defaulted);
    }

    #[test]
    fn selectors_stay_in_the_policys_namespace() {
        check(json!({}), "/resourceSelectors/0/namespace", json!("shop"));
    }

    #[test]
    fn spreading_is_by_cluster_unless_by_label() {
        check(
            json!({"placement": {"spreadConstraints": [{}, {"spreadByLabel": "rack", "minGroups": 2}]}}),
            "/placement/spreadConstraints",
            json!([{"spreadByField": "cluster", "minGroups": 1}, {"spreadByLabel": "rack", "minGroups": 2}]),
        );
    }

    #[test]
    fn only_division_has_a_preference() {
        let preference = "/placement/replicaScheduling/replicaDivisionPreference";
        check(json!({"placement": {"replicaScheduling": {}}}), preference, json!("Weighted"));
        check(
            json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Duplicated"}}}),
            preference,
            Value::Null,
        );
    }

    #[test]
    fn only_graceful_failover_has_a_grace_period() {
        let grace = "/failover/application/gracePeriodSeconds";
        check(json!({"failover": {"application": {"decisionConditions": {}}}}), grace, json!(600));
        check(
            json!({"failover": {"application": {"decisionConditions": {}, "purgeMode": "Never"}}}),
            grace,
            Value::Null,
        );
    }

    #[test]
    fn a_service_import_brings_its_dependencies() {
        let selector = json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceImport"});
        check(json!({"resourceSelectors": [selector]}), "/propagateDeps", json!(true));
    }

    #[test]
    fn a_new_cluster_gets_zones_taint_times_and_valid_models() {
        let taints = json!([{"key": "a", "effect": "NoExecute"}, {"key": "b", "effect": "NoSchedule"}]);
        let mut new: Cluster =
            from_value(json!({"metadata": {"name": "eu"}, "spec": {"zone": "z", "taints": taints}})).unwrap();
        new_cluster(&mut new, Time::default());
        let spec = json!(new.spec);
        assert_eq!((&spec["zone"], &spec["zones"]), (&Value::Null, &json!(["z"])));
        assert_eq!((&spec["taints"][0]["timeAdded"], &spec["taints"][1]), (&json!("1970-01-01T00:00:00Z"), &taints[1]));
        assert_eq!(
            spec["resourceModels"][8]["ranges"][1],
            json!({"name": "memory", "min": "1Ti", "max": "9223372036854775807"})
        );
        assert_eq!(crate::validate::cluster(&new), []);
    }
}
