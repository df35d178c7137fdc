//! Repairs the few aggregated statuses that match Karmada's but that the kind's own CRD would refuse or alter.

use navarch_api::Gvk;
use serde_json::{Map, Value, json};

use super::{conditions, ray, spark};
use crate::json;

/// Call this on the result of aggregation before writing it to the hub. Other kinds are left as they are.
pub fn make_storable(template: &mut Value) {
    let gvk = Gvk::of(template);
    let Some(Value::Object(status)) = template.get_mut("status") else { return };
    match (gvk.group.as_str(), gvk.kind.as_str()) {
        (ray::GROUP, "RayCluster" | "RayService") => keep_one_condition_per_type(status),
        (ray::GROUP, "RayJob") => fill(status, [("succeeded", json!(0)), ("failed", json!(0))]),
        (spark::GROUP, "SparkApplication") => {
            // A blank string is not a time.
            status.retain(|_, value| *value != "");
            fill(status, [("driverInfo", json!({}))]);
        }
        // Neither a number nor a member of an enum can be blank.
        ("helm.toolkit.fluxcd.io", "HelmRelease") | ("flink.apache.org", "FlinkDeployment") => {
            status.retain(|_, value| *value != "");
        }
        ("apps.kruise.io", "DaemonSet") => {
            if let Some(hash @ Value::Number(_)) = status.get_mut("daemonSetHash") {
                *hash = "".into();
            }
        }
        ("apps.kruise.io", "UnitedDeployment") => {
            status.retain(|name, _| name != "availableReplicas" && name != "unavailableReplicas");
            fill(status, [("currentRevision", json!(""))]);
        }
        ("kubeflow.org", "Notebook") => {
            fill(status, [("conditions", json!([])), ("containerState", json!({})), ("readyReplicas", json!(0))]);
        }
        _ => {}
    }
}

/// The list is keyed by type. The member with bad news speaks for all.
fn keep_one_condition_per_type(status: &mut Map<String, Value>) {
    let is_bad = |condition: &Value| {
        let is_goal = ["Ready", "HeadPodReady", "RayClusterProvisioned"].contains(&json::text(condition, "/type"));
        is_goal != (condition["status"] == "True")
    };
    if let Some(Value::Array(list)) = status.get_mut("conditions") {
        *list = conditions::by_type(list.iter(), is_bad);
    }
}

/// Adds the fields that the CRD requires or defaults, where they are missing.
fn fill(status: &mut Map<String, Value>, defaults: impl IntoIterator<Item = (&'static str, Value)>) {
    for (name, value) in defaults {
        status.entry(name).or_insert(value);
    }
}
