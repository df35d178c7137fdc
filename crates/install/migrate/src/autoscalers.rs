//! Where a FederatedHPA or a CronFederatedHPA would act otherwise under navarch than it has under Karmada.

use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA, FederatedHpa, Goal, MetricType};
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::kinds::{self, Kind};
use navarch_membership::pull::csr::has_karmadas_agent;
use serde::de::DeserializeOwned;

use crate::inventory::Inventory;
use crate::{Finding, Severity};

pub fn differences(inventory: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    for cron in decoded::<CronFederatedHpa>(inventory, &CRON_FEDERATED_HPA) {
        if cron.spec.rules.iter().any(|rule| rule.time_zone.as_deref().is_none_or(str::is_empty)) {
            let message = "a rule without a timeZone runs in UTC, and under Karmada in its controller's zone";
            findings.push(Severity::Note.of(format_args!("CronFederatedHPA {}", cron.key()), message));
        }
    }
    let autoscalers: Vec<FederatedHpa> = decoded(inventory, &FEDERATED_HPA);
    if autoscalers.is_empty() {
        return findings;
    }
    let bindings: Vec<Binding> = decoded(inventory, &kinds::RESOURCE_BINDING);
    let mut old_agents: Vec<Cluster> = decoded(inventory, &kinds::CLUSTER);
    old_agents.retain(has_karmadas_agent);
    for autoscaler in &autoscalers {
        let (subject, target) = (format!("FederatedHPA {}", autoscaler.key()), autoscaler.target());
        let is_its = |it: &&Binding| it.spec.resource.name == target.name && it.template() == target;
        let Some(Binding { spec, .. }) = bindings.iter().find(is_its) else { continue };
        if let Some(cluster) = spec.clusters.iter().find(|it| old_agents.iter().any(|old| old.name() == it.name)) {
            let name = &cluster.name;
            let message =
                format!("karmada-agent in {name} reports no metrics, so nothing scales down until it is replaced");
            findings.push(Severity::NotHonoured.of(&subject, message));
        }
        let copies = if spec.placement.as_ref().is_some_and(|it| it.is_divided()) { 1 } else { spec.clusters.len() };
        let mut of_objects = autoscaler.spec.metrics.iter().filter(|it| it.type_ == MetricType::Object);
        if copies > 1 && of_objects.any(|it| matches!(it.goal(), Some(Goal::Average(_)))) {
            let message = format!(
                "Karmada runs too few replicas for an Object metric's averageValue, so the count may grow {copies} times; \
                 to keep it, multiply the target by {copies}"
            );
            findings.push(Severity::NotHonoured.of(&subject, message));
        }
    }
    findings
}

/// An object that cannot be read has a finding of its own.
fn decoded<T: DeserializeOwned>(inventory: &Inventory, kind: &Kind) -> Vec<T> {
    inventory.of(kind).iter().filter_map(|object| T::deserialize(object).ok()).collect()
}

#[cfg(test)]
mod tests {
    use navarch_membership::objects::resource;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_would_change_is_reported() {
        let check = |metric: &str, mode: &str| {
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"});
            let goal = json!({"type": "Value", metric: 5});
            let object = json!({"describedObject": target, "metric": {"name": "rps"}, "target": goal});
            let spec =
                json!({"scaleTargetRef": target, "maxReplicas": 9, "metrics": [{"type": "Object", "object": object}]});
            let binding = json!({"spec": {"resource": target, "clusters": [{"name": "eu"}, {"name": "us"}]}});
            let kinds = vec![
                (resource(&FEDERATED_HPA), vec![json!({"metadata": {"namespace": "shop"}, "spec": spec})]),
                (resource(&kinds::RESOURCE_BINDING), vec![binding]),
            ];
            let clusters = Ok(vec![json!({"metadata": {"name": "eu"}, "spec": {"syncMode": mode}})]);
            String::from_iter(
                differences(&Inventory { kinds, clusters, unread_registries: None }).into_iter().map(|it| it.message),
            )
        };
        assert_eq!(check("value", "Push"), "");
        assert!(check("averageValue", "Push").contains("multiply the target by 2"));
        assert!(check("value", "Pull").contains("karmada-agent in eu"));
    }
}
