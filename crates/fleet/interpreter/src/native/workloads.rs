//! Deployment, StatefulSet, ReplicaSet and DaemonSet.

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use super::rollout::{self, Rollout};
use super::summary::{self, Counters};
use super::updates::{self, is_current};
use super::{Kind, NO_RULES, Outcome};
use crate::json::{self, int};
use crate::{Replicas, pod};

const SCALABLE: Kind =
    Kind { replicas: Some(replicas), share: Some("/spec/replicas"), dependencies: Some(dependencies), ..NO_RULES };

pub(super) static DEPLOYMENT: Kind = Kind {
    status: Some(deployment_status),
    aggregate: Some(aggregate_deployment),
    health: Some(updates::is_deployment_healthy),
    ..SCALABLE
};

pub(super) static STATEFUL_SET: Kind = Kind {
    status: Some(|observed| Some(rollout::reflect(observed, &STATEFUL_SET_COUNTERS, &REVISIONS))),
    aggregate: Some(aggregate_stateful_set),
    health: Some(updates::is_stateful_set_healthy),
    dependencies: Some(stateful_set_dependencies),
    ..SCALABLE
};

pub(super) static REPLICA_SET: Kind = Kind {
    status: Some(|observed| Some(rollout::reflect(observed, &REPLICA_SET_COUNTERS, &[]))),
    aggregate: Some(|template, items| aggregate(template, items, &REPLICA_SET_COUNTERS, replica_set_done)),
    health: Some(|observed| {
        is_current(observed) && replica_set_done(&observed["status"], int(observed, "/spec/replicas"))
    }),
    ..SCALABLE
};

pub(super) static DAEMON_SET: Kind = Kind {
    status: Some(|observed| Some(rollout::reflect(observed, &DAEMON_SET_COUNTERS, &[]))),
    aggregate: Some(|template, items| aggregate(template, items, &DAEMON_SET_COUNTERS, daemon_set_done)),
    health: Some(updates::is_daemon_set_healthy),
    dependencies: Some(dependencies),
    ..NO_RULES
};

const DEPLOYMENT_COUNTERS: Counters = Counters {
    always: &[],
    unless_zero: &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"],
};
const STATEFUL_SET_COUNTERS: Counters = Counters {
    always: &["replicas", "availableReplicas"],
    unless_zero: &["readyReplicas", "currentReplicas", "updatedReplicas"],
};
const REPLICA_SET_COUNTERS: Counters =
    Counters { always: &["replicas"], unless_zero: &["readyReplicas", "availableReplicas"] };
const DAEMON_SET_COUNTERS: Counters = Counters {
    always: &["currentNumberScheduled", "desiredNumberScheduled", "numberMisscheduled", "numberReady"],
    unless_zero: &["updatedNumberScheduled", "numberAvailable", "numberUnavailable"],
};
const REVISIONS: [&str; 2] = ["currentRevision", "updateRevision"];

fn replicas(object: &Value) -> Outcome<Replicas> {
    let count = json::count(object, "/spec/replicas")?.unwrap_or(0);
    Ok(Replicas { count, requirements: pod::requirements(&object["spec"]["template"]["spec"])? })
}

pub(super) fn dependencies(object: &Value) -> Vec<Dependency> {
    pod::dependencies(&object["spec"]["template"]["spec"], json::text(object, "/metadata/namespace"))
}

/// A claim template takes the place of the volume that has its name, so no such claim is needed from the hub.
fn stateful_set_dependencies(object: &Value) -> Vec<Dependency> {
    let templates = json::list(object, "/spec/volumeClaimTemplates");
    let is_template = |name: &str| templates.iter().any(|template| template["metadata"]["name"] == name);
    let mut found = dependencies(object);
    found.retain(|dependency| dependency.kind != "PersistentVolumeClaim" || !is_template(&dependency.name));
    found
}

/// `lastUpdateTime` is left out: it moves when nothing else does, and each move would cost the hub two writes.
fn deployment_status(observed: &Value) -> Option<Value> {
    let mut status = rollout::reflect(observed, &DEPLOYMENT_COUNTERS, &["conditions"]);
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        json::remove(condition, "/lastUpdateTime");
    }
    Some(status)
}

fn aggregate(
    template: &mut Value,
    items: &[AggregatedStatusItem],
    counters: &Counters,
    done: impl Fn(&Value, i64) -> bool,
) -> Outcome {
    counters.write_sums(template, items)?;
    Rollout::new(template, items).write_generation(template, done)
}

fn aggregate_deployment(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    aggregate(template, items, &DEPLOYMENT_COUNTERS, rollout::deployment_done)?;
    Rollout::new(template, items).write_conditions(template)
}

fn aggregate_stateful_set(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    // Overrides give members different revisions. The hub shows a pair that differs for as long as any member's does.
    let settled = |status: &Value| status["currentRevision"] == status["updateRevision"];
    let shown = summary::reports(items).min_by_key(|report| settled(report)).unwrap_or(&Value::Null);
    for field in REVISIONS {
        summary::write(template, field, shown[field].as_str())?;
    }
    let strategy = &template["spec"]["updateStrategy"];
    let (on_delete, partition) = (strategy["type"] == "OnDelete", strategy["rollingUpdate"]["partition"].as_i64());
    aggregate(template, items, &STATEFUL_SET_COUNTERS, |status, asked_for| {
        let updated = match partition {
            Some(partition) => int(status, "/updatedReplicas") >= asked_for.saturating_sub(partition),
            None => on_delete || settled(status),
        };
        updated && int(status, "/readyReplicas") >= asked_for
    })
}

fn replica_set_done(status: &Value, asked_for: i64) -> bool {
    int(status, "/availableReplicas") >= asked_for
}

fn daemon_set_done(status: &Value, _: i64) -> bool {
    int(status, "/updatedNumberScheduled").min(int(status, "/numberAvailable"))
        >= int(status, "/desiredNumberScheduled")
}
