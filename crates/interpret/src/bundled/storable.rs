//! Repairs the few aggregated statuses that match Karmada's but that the kind's own CRD would refuse.

use serde_json::Value;

use super::{conditions, ray, spark};
use crate::json;

/// Call this on the result of aggregation before writing it to the hub. Other kinds are left as they are.
pub fn make_storable(template: &mut Value) {
    let group = json::text(template, "/apiVersion").split('/').next().unwrap_or_default();
    let repair = match (group, json::text(template, "/kind")) {
        (ray::GROUP, "RayCluster" | "RayService") => one_condition_per_type,
        (spark::GROUP, "SparkApplication") => complete_spark_status,
        _ => return,
    };
    if let Some(status) = template.get_mut("status") {
        repair(status);
    }
}

/// The list is keyed by type. The member with bad news speaks for all.
fn one_condition_per_type(status: &mut Value) {
    let is_bad = |condition: &Value| {
        let is_goal = ["Ready", "HeadPodReady", "RayClusterProvisioned"].contains(&json::text(condition, "/type"));
        is_goal != (condition["status"] == "True")
    };
    let chosen = conditions::by_type(conditions::of(status), is_bad);
    if let Some(list) = status.get_mut("conditions") {
        *list = chosen.into();
    }
}

/// A blank string is not a time, and `driverInfo` is required.
fn complete_spark_status(status: &mut Value) {
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|_, value| *value != "");
        fields.entry("driverInfo").or_insert_with(|| serde_json::Map::new().into());
    }
}
