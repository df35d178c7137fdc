//! Deployment, StatefulSet, ReplicaSet and DaemonSet.

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use super::form::Form;
use super::rollout::{self, Rollout};
use super::summary::{self, Counters};
use super::updates::{self, is_current};
use super::{Kind, NO_RULES, Outcome, scaled};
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
    aggregate: Some(aggregate_replica_set),
    health: Some(|observed| {
        is_current(observed) && replica_set_done(&observed["status"], int(observed, "/spec/replicas"))
    }),
    ..SCALABLE
};

pub(super) static DAEMON_SET: Kind = Kind {
    status: Some(|observed| Some(rollout::reflect(observed, &DAEMON_SET_COUNTERS, &[]))),
    aggregate: Some(aggregate_daemon_set),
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

fn write_sums(
    template: &mut Value,
    items: &[AggregatedStatusItem],
    counters: &Counters,
    done: impl Fn(&Value, i64) -> bool,
) -> Outcome {
    counters.write_sums(template, items)?;
    Rollout::new(template, items).write_generation(template, done)
}

fn aggregate_deployment(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    let (form, rollout) = (Form::of(template)?, Rollout::new(template, items));
    match form {
        Form::Sum => write_sums(template, items, &DEPLOYMENT_COUNTERS, rollout::deployment_done)?,
        Form::Template => scale_deployment(template, &rollout)?,
    }
    rollout.write_conditions(template, form)
}

fn scale_deployment(template: &mut Value, rollout: &Rollout) -> Outcome {
    let is_done = rollout.is_done(rollout::deployment_settled);
    scaled::write_counters(template, rollout, &DEPLOYMENT_COUNTERS, is_done)?;
    let wanted = int(template, "/spec/replicas");
    if !is_done && rollout::deployment_done(&template["status"], wanted) {
        scaled::hold_back(template, &DEPLOYMENT_COUNTERS, &["updatedReplicas"])?;
    }
    summary::write(template, "unavailableReplicas", wanted - int(template, "/status/availableReplicas"))?;
    // A canary that has timed out fails the wait at once, though the other clusters never get this generation.
    let has_failed = rollout.current_reports().any(rollout::deadline_exceeded);
    // No counter can stay below zero replicas.
    rollout.write_observed(template, is_done || has_failed || (rollout.all_current() && wanted > 0))
}

/// Which pods a StatefulSet or a DaemonSet replaces by itself.
#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    OnDelete,
    Rolling { partition: Option<i64> },
}

impl Strategy {
    fn of(template: &Value) -> Self {
        let strategy = &template["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Self::OnDelete;
        }
        Self::Rolling { partition: strategy["rollingUpdate"]["partition"].as_i64() }
    }

    /// As kubectl and Argo CD judge.
    fn is_done(self, status: &Value, asked_for: i64) -> bool {
        let is_updated = match self {
            Self::OnDelete => true,
            Self::Rolling { partition: None } => has_one_revision(status),
            Self::Rolling { partition: Some(partition) } => {
                int(status, "/updatedReplicas") >= asked_for.saturating_sub(partition)
            }
        };
        is_updated && int(status, "/readyReplicas") >= asked_for
    }

    /// As the strictest tool judges: no pod is left over, and no old one unless the strategy holds it back.
    fn is_settled(self, status: &Value, asked_for: i64) -> bool {
        let replaces_all = matches!(self, Self::Rolling { partition: None | Some(0) });
        let are_all_replaced = has_one_revision(status) && int(status, "/updatedReplicas") >= asked_for;
        self.is_done(status, asked_for) && has_exactly(status, asked_for) && (are_all_replaced || !replaces_all)
    }
}

fn has_one_revision(status: &Value) -> bool {
    status["currentRevision"] == status["updateRevision"]
}

fn has_exactly(status: &Value, asked_for: i64) -> bool {
    int(status, "/availableReplicas") >= asked_for && int(status, "/replicas") <= asked_for
}

fn aggregate_stateful_set(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    // Overrides give members different revisions. The hub shows a pair that differs for as long as any member's does.
    let shown = summary::reports(items).min_by_key(|report| has_one_revision(report)).unwrap_or(&Value::Null);
    for field in REVISIONS {
        summary::write(template, field, shown[field].as_str())?;
    }
    let strategy = Strategy::of(template);
    match Form::of(template)? {
        Form::Sum => {
            write_sums(template, items, &STATEFUL_SET_COUNTERS, |status, count| strategy.is_done(status, count))
        }
        Form::Template => scale_stateful_set(template, &Rollout::new(template, items), strategy),
    }
}

fn scale_stateful_set(template: &mut Value, rollout: &Rollout, strategy: Strategy) -> Outcome {
    let is_done = rollout.is_done(|status, asked_for| strategy.is_settled(status, asked_for));
    scaled::write_counters(template, rollout, &STATEFUL_SET_COUNTERS, is_done)?;
    let wanted = int(template, "/spec/replicas");
    if !is_done && strategy.is_done(&template["status"], wanted) {
        scaled::hold_back(template, &STATEFUL_SET_COUNTERS, &["readyReplicas", "availableReplicas"])?;
    }
    if is_done && let Strategy::Rolling { partition: Some(partition) } = strategy {
        // Each member holds back `partition` pods of its own, and the tools expect that only once.
        let updated = int(template, "/status/updatedReplicas").max(wanted.saturating_sub(partition));
        summary::write(template, "updatedReplicas", updated)?;
    }
    // No counter can stay below zero replicas, and under OnDelete Helm and Flux read none.
    let do_counters_tell = wanted > 0 && strategy != Strategy::OnDelete;
    rollout.write_observed(template, is_done || (rollout.all_current() && do_counters_tell))
}

fn aggregate_replica_set(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    if Form::of(template)? == Form::Sum {
        json::remove(template, "/status/fullyLabeledReplicas");
        return write_sums(template, items, &REPLICA_SET_COUNTERS, replica_set_done);
    }
    let rollout = Rollout::new(template, items);
    let is_done = rollout.is_done(has_exactly);
    scaled::write_counters(template, &rollout, &REPLICA_SET_COUNTERS, is_done)?;
    summary::write(template, "fullyLabeledReplicas", int(template, "/status/replicas"))?;
    if !is_done && replica_set_done(&template["status"], int(template, "/spec/replicas")) {
        scaled::hold_back(template, &REPLICA_SET_COUNTERS, &["readyReplicas", "availableReplicas"])?;
    }
    // Helm 3 reads no counter, but looks for the pods, and the hub has none.
    rollout.write_observed(template, is_done)
}

/// A DaemonSet asks for no number, so the sums are its own terms.
fn aggregate_daemon_set(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    if Form::of(template)? == Form::Sum {
        return write_sums(template, items, &DAEMON_SET_COUNTERS, daemon_set_done);
    }
    DAEMON_SET_COUNTERS.write_sums(template, items)?;
    let rollout = Rollout::new(template, items);
    let is_done = match Strategy::of(template) {
        Strategy::OnDelete => {
            rollout.is_done(|status, _| int(status, "/numberAvailable") >= int(status, "/desiredNumberScheduled"))
        }
        Strategy::Rolling { .. } => rollout.is_done(daemon_set_done),
    };
    // Helm 3 would allow one cluster the `maxUnavailable` of the whole fleet.
    rollout.write_observed(template, is_done)
}

fn replica_set_done(status: &Value, asked_for: i64) -> bool {
    int(status, "/availableReplicas") >= asked_for
}

fn daemon_set_done(status: &Value, _: i64) -> bool {
    int(status, "/updatedNumberScheduled").min(int(status, "/numberAvailable"))
        >= int(status, "/desiredNumberScheduled")
}
