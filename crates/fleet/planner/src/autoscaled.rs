//! How many replicas the members' autoscalers have given a Divided Deployment.

use navarch_api::binding::Binding;
use navarch_api::condition;
use navarch_api::keys::annotation::PROMOTED_FROM;
use navarch_api::keys::condition::{FULLY_APPLIED, SCHEDULED, SETTLED};
use navarch_api::keys::label::RETAIN_REPLICAS;
use navarch_object::FIELD_MANAGER;
use serde_json::Value;

use crate::annotation::AWAITING_CHANGE;
use crate::{Template, by_cluster};

/// The sum of the counts that the members hold, if it is not the binding's.
///
/// `None` unless every cluster has reported on the template as it is now and nothing is on the move, since a partial sum
/// would scale the workload down. The counts are those asked for, so a rolling update's surge is not among them.
pub fn autoscaled_total(template: &Template, binding: &Binding) -> Option<i32> {
    let (spec, status) = (&binding.spec, &binding.status);
    let applied = condition::find(&status.conditions, FULLY_APPLIED)?;
    let is_autoscaled = (template.gvk.group.as_str(), template.gvk.kind.as_str()) == ("apps", "Deployment")
        && template.labels.get(RETAIN_REPLICAS).is_some_and(|value| value == "true")
        && spec.placement.as_ref()?.is_divided();
    let is_settled = template.is_bound_in(binding)
        // The write would count as the edit that a Lazy policy waits for.
        && !template.annotations.contains_key(AWAITING_CHANGE)
        && applied.is_true()
        && applied.observed_generation == binding.metadata.generation
        && condition::is_true(&status.conditions, SCHEDULED)
        && condition::find(&status.conditions, SETTLED).is_none()
        && status.aggregated_status.len() == spec.clusters.len();
    if !is_autoscaled || !is_settled {
        return None;
    }
    // The controllers hold only the counts that `condense` keeps.
    let reports = by_cluster::reports(&status.aggregated_status);
    let counts = spec.clusters.iter().map(|target| {
        let report = reports.get(target.name.as_str())?.status.as_ref()?;
        let count = i32::try_from(report["specReplicas"].as_i64()?).ok()?;
        (report["resourceTemplateGeneration"] == template.generation).then_some(i64::from(count))
    });
    // Zero is left to the user: a HorizontalPodAutoscaler never chooses it.
    i32::try_from(counts.sum::<Option<i64>>()?).ok().filter(|total| *total > 0 && *total != spec.replicas)
}

/// Whether the object's label is one that this controller set, or Karmada's before it. It needs the `managedFields`.
pub(crate) fn has_our_mark(object: &Value) -> bool {
    // A promotion sets it under the same manager's name, for an autoscaler that only the member has.
    if object["metadata"]["annotations"][PROMOTED_FROM].is_string() {
        return false;
    }
    let is_ours = |entry: &Value| {
        [FIELD_MANAGER, "karmada-controller-manager"].iter().any(|manager| entry["manager"] == *manager)
    };
    let holds_it =
        |entry: &&Value| entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{RETAIN_REPLICAS}")].is_object();
    let mut holders = object["metadata"]["managedFields"].as_array().into_iter().flatten().filter(holds_it).peekable();
    object["metadata"]["labels"][RETAIN_REPLICAS] == "true" && holders.peek().is_some() && holders.all(is_ours)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_label_of_a_promoted_object_is_not_ours_to_remove() {
        let mut entry = json!({"manager": FIELD_MANAGER});
        entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{RETAIN_REPLICAS}")] = json!({});
        let mut object = json!({"metadata": {"labels": {RETAIN_REPLICAS: "true"}, "managedFields": [entry]}});
        assert!(has_our_mark(&object));
        object["metadata"]["annotations"][PROMOTED_FROM] = json!("v1:eu-1/uid");
        assert!(!has_our_mark(&object));
    }
}
