//! Pod.

use navarch_api::binding::AggregatedStatusItem;
use serde_json::{Value, json};

use super::summary::{self, Condition, name_some, report, write};
use super::{Kind, NO_RULES, Outcome};
use crate::json::{self, int};
use crate::{Replicas, pod};

pub(super) static POD: Kind = Kind {
    replicas: Some(|object| Ok(Replicas { count: 1, requirements: pod::requirements(&object["spec"])? })),
    retain: Some(retain_pod),
    aggregate: Some(aggregate_pod),
    health: Some(|observed| observed["status"]["phase"] == "Succeeded" || is_ready(&observed["status"])),
    dependencies: Some(|object| pod::dependencies(&object["spec"], json::text(object, "/metadata/namespace"))),
    ..NO_RULES
};

fn is_ready(status: &Value) -> bool {
    status["phase"] == "Running" && json::is_true(status, "Ready")
}

/// The member's scheduler and admission set these, and a pod's spec cannot change afterwards.
fn retain_pod(desired: &mut Value, observed: &Value) -> Outcome {
    for path in ["/spec/nodeName", "/spec/serviceAccountName", "/spec/volumes"] {
        json::copy(observed, desired, path)?;
    }
    for path in ["/spec/containers", "/spec/initContainers"] {
        for container in desired.pointer_mut(path).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(theirs) = json::list(observed, path).iter().find(|theirs| theirs["name"] == container["name"]) {
                json::copy(theirs, container, "/volumeMounts")?;
            }
        }
    }
    Ok(())
}

fn aggregate_pod(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    write(template, "phase", summary::phase(items, &["Failed", "Pending", "Running", "Succeeded"]))?;
    for field in ["containerStatuses", "initContainerStatuses"] {
        write(template, field, container_statuses(template, items, field))?;
    }
    let unready = items.iter().filter(|item| !report(item).is_some_and(is_ready));
    let unready = name_some(unready.map(|item| item.cluster_name.as_str()));
    let (status, reason, message) = if items.is_empty() {
        ("False", "AwaitingClusters", "Waiting to be placed in a cluster.".to_owned())
    } else if unready.is_empty() {
        ("True", "ContainersReady", "The pod is ready in every cluster.".to_owned())
    } else {
        ("False", "ContainersNotReady", format!("The pod is not ready in {unready}."))
    };
    Condition { kind: "Ready", status, reason, message }.write(template, items, "lastProbeTime")
}

/// Each is named `cluster/container`, because kube-apiserver follows containers by name, and does not let one that
/// has ended for good run again.
fn container_statuses(template: &Value, items: &[AggregatedStatusItem], field: &str) -> Vec<Value> {
    let path = format!("/{field}");
    let has_ended_for_good = |container: &&Value| {
        let ended = &container["state"]["terminated"];
        match json::text(template, "/spec/restartPolicy") {
            "Never" => !ended.is_null(),
            "OnFailure" => ended["exitCode"] == 0,
            _ => false,
        }
    };
    let mut all = Vec::new();
    for item in items {
        for container in report(item).into_iter().flat_map(|status| json::list(status, &path)) {
            let name = format!("{}/{}", item.cluster_name, json::text(container, "/name"));
            let before = json::list(&template["status"], &path).iter().find(|before| before["name"] == name);
            all.push(before.filter(has_ended_for_good).cloned().unwrap_or_else(|| {
                json!({
                    "name": name, "ready": container["ready"] == true, "restartCount": int(container, "/restartCount"),
                    "state": json::pick(&container["state"], &["waiting", "running", "terminated"]),
                    "lastState": {}, "image": "", "imageID": "",
                })
            }));
        }
    }
    all
}
