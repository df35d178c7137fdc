//! The kinds that have pods, and which pods are an object's own.

use navarch_api::selector::LabelSelector;
use navarch_runtime::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

pub const JOBS: Resource = Resource::namespaced("batch", "v1", "Job", "jobs");

/// The kinds that every cluster serves alike, so that none need be asked what it serves. Each has its short name.
pub static KNOWN: [(Resource, &str); 9] = [
    (Resource::PODS, "po"),
    (Resource::DEPLOYMENTS, "deploy"),
    (Resource::STATEFUL_SETS, "sts"),
    (Resource::DAEMON_SETS, "ds"),
    (Resource::namespaced("apps", "v1", "ReplicaSet", "replicasets"), "rs"),
    (Resource::namespaced("", "v1", "ReplicationController", "replicationcontrollers"), "rc"),
    (JOBS, "job"),
    (Resource::namespaced("batch", "v1", "CronJob", "cronjobs"), "cj"),
    (Resource::SERVICES, "svc"),
];

/// The label selector of the object's pods, if it has any.
pub fn selector(object: &Value) -> Option<String> {
    if object["kind"] == "CronJob" {
        return Some("job-name".into());
    }
    let written = &object["spec"]["selector"];
    let is_plain = written.as_object()?.values().all(Value::is_string);
    let selector = if is_plain { json!({"matchLabels": written}) } else { written.clone() };
    Some(LabelSelector::deserialize(selector).ok()?.to_string()).filter(|selector| !selector.is_empty())
}

/// Whether a pod that the object's selector matches is its own. Two workloads' selectors may overlap.
///
/// Owners are compared by name, so that this holds too for an object that is deleted and made again.
pub fn owns(object: &Value, pod: &Value) -> bool {
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    let owner = controller(pod);
    let suffix = text(&owner["name"]).strip_prefix(name).and_then(|rest| rest.strip_prefix('-'));
    match kind {
        "Deployment" => suffix.is_some_and(|hash| pod["metadata"]["labels"]["pod-template-hash"] == hash),
        "CronJob" => suffix.is_some_and(|minute| minute.parse::<u64>().is_ok()),
        "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" | "Job" => {
            owner["kind"] == kind && owner["name"] == name
        }
        _ => true,
    }
}

/// The reference to the object's controlling owner, or null.
pub fn controller(object: &Value) -> &Value {
    items(&object["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true).unwrap_or(&Value::Null)
}

/// The object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Empty if it is no string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// None if it is no list.
pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_in_both_forms_and_never_selects_everything() {
        let of = |written: Value| selector(&json!({"spec": {"selector": written}}));
        assert_eq!(of(json!({"app": "web"})).unwrap(), "app=web");
        let both = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]});
        assert_eq!(of(both).unwrap(), "a=b,c");
        assert_eq!([of(json!({})), of(json!({"matchLabels": {}})), of(Value::Null)], [None, None, None]);
    }

    #[test]
    fn the_pods_of_a_workload_with_a_longer_name_are_not_ours() {
        for (kind, owner_kind, owner, expected) in [
            ("Deployment", "ReplicaSet", "web-5d9", true),
            ("Deployment", "ReplicaSet", "web-canary-5d9", false),
            ("CronJob", "Job", "web-29000000", true),
            ("CronJob", "Job", "web-backup-29000000", false),
            ("StatefulSet", "StatefulSet", "web", true),
            ("StatefulSet", "Job", "web", false),
            ("Service", "Job", "other", true),
        ] {
            let owners = json!([{"kind": owner_kind, "name": owner, "controller": true}]);
            let pod = json!({"metadata": {"labels": {"pod-template-hash": "5d9"}, "ownerReferences": owners}});
            assert_eq!(owns(&json!({"kind": kind, "metadata": {"name": "web"}}), &pod), expected, "{kind} {owner}");
        }
    }
}
