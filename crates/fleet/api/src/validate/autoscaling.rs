//! FederatedHPA and CronFederatedHPA.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Fault, Field, is_label_key};
use crate::Quantity;
use crate::autoscaling::cron::{CronFederatedHpa, CronRule};
use crate::autoscaling::{
    EXTERNAL_METRICS, FederatedHpa, GROUP, MetricName, MetricSpec, MetricTarget, MetricType, Reference, ScalingRules,
    Schedule, Source,
};
use crate::names::is_dns_label;

pub fn federated_hpa(autoscaler: &FederatedHpa) -> Vec<Fault> {
    let spec = &autoscaler.spec;
    Field::faults("", |root| {
        let is_known = matches!(autoscaler.annotation(EXTERNAL_METRICS), None | Some("sum" | "max"));
        root.at("metadata.annotations").at(EXTERNAL_METRICS).require(is_known, "is not known; use max or sum");
        let field = root.at("spec");
        reference(&field.at("scaleTargetRef"), &spec.scale_target_ref);
        field.at("minReplicas").require(spec.min() >= 1, "is less than 1; raise it");
        field.at("maxReplicas").require(spec.max_replicas >= spec.min().max(1), "is less than minReplicas; raise it");
        field.each("metrics", &spec.metrics).for_each(|(field, it)| metric(&field, it));
        if let Some(behavior) = &spec.behavior {
            behavior.scale_up.iter().for_each(|it| rules(&field.at("behavior.scaleUp"), it));
            behavior.scale_down.iter().for_each(|it| rules(&field.at("behavior.scaleDown"), it));
        }
    })
}

pub fn cron_federated_hpa(cron: &CronFederatedHpa) -> Vec<Fault> {
    Field::faults("spec", |spec| {
        let (target, field) = (&cron.spec.scale_target_ref, spec.at("scaleTargetRef"));
        reference(&field, target);
        let is_scalable = cron.sets_bounds() || target.gvk().group != GROUP;
        field.at("kind").require(is_scalable, "cannot be scaled; name a FederatedHPA or a workload");
        let mut names = BTreeSet::new();
        for (field, rule) in spec.each("rules", &cron.spec.rules) {
            field.at("name").require_unique(&mut names, &rule.name);
            cron_rule(&field, rule, cron.sets_bounds());
        }
    })
}

fn cron_rule(field: &Field, rule: &CronRule, sets_bounds: bool) {
    field.at("name").require((1..=32).contains(&rule.name.chars().count()), "needs 1 to 32 characters");
    if let Err(fault) = Schedule::of(rule) {
        field.at(&fault.field).report(fault.problem);
    }
    within(&field.at("successfulHistoryLimit"), rule.successful_history_limit, 1..=32);
    within(&field.at("failedHistoryLimit"), rule.failed_history_limit, 0..=32);
    if !sets_bounds {
        let is_count = rule.target_replicas.is_some_and(|replicas| replicas >= 0);
        return field.at("targetReplicas").require(is_count, "is needed to scale a workload; use 0 or more");
    }
    let (min, max) = (rule.target_min_replicas, rule.target_max_replicas);
    field.require(min.or(max).is_some(), "sets no bound; add targetMinReplicas or targetMaxReplicas");
    for (name, bound) in [("targetMinReplicas", min), ("targetMaxReplicas", max)] {
        field.at(name).require(bound.is_none_or(|bound| bound >= 1), "is less than 1; raise it");
    }
    let is_ordered = min.zip(max).is_none_or(|(min, max)| min <= max);
    field.at("targetMaxReplicas").require(is_ordered, "is less than targetMinReplicas; raise it");
}

fn metric(field: &Field, metric: &MetricSpec) {
    let sources = [
        (MetricType::Resource, "resource", metric.resource.is_some()),
        (MetricType::ContainerResource, "containerResource", metric.container_resource.is_some()),
        (MetricType::Pods, "pods", metric.pods.is_some()),
        (MetricType::Object, "object", metric.object.is_some()),
        (MetricType::External, "external", metric.external.is_some()),
    ];
    for (type_, name, is_set) in sources {
        let field = field.at(name);
        if type_ != metric.type_ {
            field.require(!is_set, format_args!("does not belong to the type {:?}; remove it", metric.type_));
        } else if let Some((source, target)) = metric.source() {
            own_source(&field, source, target);
        } else {
            field.report(format_args!("is needed for the type {type_:?}; add it"));
        }
    }
}

fn own_source(field: &Field, source: Source, target: &MetricTarget) {
    let at = field.at("target");
    let (total, average) = (target.value.is_some(), target.average_value.is_some());
    for (name, amount) in [("value", target.value), ("averageValue", target.average_value)] {
        at.at(name).require(amount.is_none_or(|amount| amount > Quantity::ZERO), "is not positive; raise it");
    }
    at.at("averageUtilization")
        .require(target.average_utilization.is_none_or(|it| it > 0), "is not positive; raise it");
    match source {
        Source::Resource { name, container } => {
            field.at("name").require_text(name);
            let has_one = average != target.average_utilization.is_some();
            at.require(has_one, "needs exactly one of averageUtilization and averageValue");
            if let Some(container) = container {
                field.at("container").require(is_dns_label(container), "is not a container's name");
                let is_standard =
                    ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
                let is_known = is_label_key(name) && (is_standard || name.contains('/'));
                field.at("name").require(is_known, "is not a resource of a container; try cpu or memory");
            }
        }
        Source::Pods(metric) => {
            metric_name(field, metric);
            at.require(average, "needs an averageValue");
        }
        Source::Object(object, metric) => {
            reference(&field.at("describedObject"), object);
            metric_name(field, metric);
            at.require(total || average, "needs a value or an averageValue");
        }
        Source::External(metric) => {
            metric_name(field, metric);
            at.require(total != average, "needs exactly one of value and averageValue");
        }
    }
}

fn metric_name(source: &Field, metric: &MetricName) {
    path_segment(&source.at("metric.name"), &metric.name);
    source.at("metric.selector").label_selector(metric.selector.as_ref());
}

fn rules(field: &Field, rules: &ScalingRules) {
    within(&field.at("stabilizationWindowSeconds"), rules.stabilization_window_seconds.unwrap_or(0), 0..=3600);
    field.at("tolerance").require(rules.tolerance.is_none_or(|it| !it.is_negative()), "is negative; use 0 or more");
    let Some(policies) = &rules.policies else { return };
    field.at("policies").require(!policies.is_empty(), "is empty; list a policy, or leave it out");
    for (field, policy) in field.each("policies", policies) {
        field.at("value").require(policy.value > 0, "is not positive; raise it");
        within(&field.at("periodSeconds"), policy.period_seconds, 1..=1800);
    }
}

fn reference(field: &Field, reference: &Reference) {
    path_segment(&field.at("kind"), &reference.kind);
    path_segment(&field.at("name"), &reference.name);
}

/// These become parts of paths that are read with the hub's rights.
fn path_segment(field: &Field, text: &str) {
    field.require_text(text);
    let is_plain = text != "." && text != ".." && !text.contains(['/', '%']);
    field.require(is_plain, "may not be `.` or `..`, or hold `/` or `%`");
}

fn within(field: &Field, value: i32, range: RangeInclusive<i32>) {
    field.require(range.contains(&value), format_args!("is out of range; use {} to {}", range.start(), range.end()));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn fields(faults: Vec<Fault>) -> String {
        Vec::from_iter(faults.iter().map(|fault| fault.field.trim_start_matches("spec."))).join(" ")
    }

    #[track_caller]
    fn check(field: &str, value: Value, expected: &str) {
        let mut spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 3});
        spec[field] = value;
        let mut autoscaler = from_value(json!({"spec": spec})).unwrap();
        crate::autoscaling::default(&mut autoscaler);
        assert_eq!(fields(federated_hpa(&autoscaler)), expected);
    }

    #[track_caller]
    fn check_cron(kind: &str, mut rule: Value, expected: &str) {
        (rule["name"], rule["schedule"]) = (json!("a"), json!("@daily"));
        let api_version = if kind.ends_with("HPA") { "autoscaling.karmada.io/v1alpha1" } else { "apps/v1" };
        let spec = json!({"scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": "web"}, "rules": [rule]});
        assert_eq!(fields(cron_federated_hpa(&from_value(json!({"spec": spec})).unwrap())), expected);
    }

    #[test]
    fn an_autoscaler_needs_ordered_bounds_and_metrics_that_can_be_read() {
        check("behavior", json!({}), "");
        check("minReplicas", json!(0), "minReplicas");
        check("minReplicas", json!(4), "maxReplicas");
        check("behavior", json!({"scaleDown": {"policies": []}}), "behavior.scaleDown.policies");
        let named = |name: &str| json!({"metric": {"name": name}, "target": {"type": "Value", "value": 5}});
        check("metrics", json!([{"type": "External", "external": named("queue")}]), "");
        check("metrics", json!([{"type": "External", "external": named("..")}]), "metrics[0].external.metric.name");
        check("metrics", json!([{"type": "Pods", "pods": named("a")}]), "metrics[0].pods.target");
        check("metrics", json!([{"type": "Object", "pods": named("a")}]), "metrics[0].pods metrics[0].object");
    }

    #[test]
    fn a_rule_sets_what_its_target_has() {
        check_cron("Deployment", json!({"targetReplicas": 0, "failedHistoryLimit": 0}), "");
        check_cron("Deployment", json!({"targetMinReplicas": 1}), "rules[0].targetReplicas");
        check_cron("FederatedHPA", json!({"targetMinReplicas": 5}), "");
        check_cron("FederatedHPA", json!({"targetReplicas": 5}), "rules[0]");
        check_cron(
            "FederatedHPA",
            json!({"targetMinReplicas": 5, "targetMaxReplicas": 4}),
            "rules[0].targetMaxReplicas",
        );
        check_cron("CronFederatedHPA", json!({"targetReplicas": 1}), "scaleTargetRef.kind");
        check_cron("Deployment", json!({"targetReplicas": 1, "timeZone": "Mars"}), "rules[0].timeZone");
    }
}
