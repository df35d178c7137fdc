//! From what a member shows to what is wrong there.
//!
//! States come first, since they are true now. An Event outlives its fault by an hour, so it counts only while the
//! state that it would explain lasts.

use std::cmp::Reverse;

use navarch_api::drift::{self, Edit};
use navarch_api::{ObjectRef, abridge};
use serde_json::Value;

use super::{Cause, pod};
use crate::event::Event;
use crate::workload::{condition, items, text};

/// How many of the copy's own warnings are told.
const MAX_WARNINGS: usize = 3;
const FIELDS_NAMED: usize = 2;

/// What was read in one member.
#[derive(Default)]
pub struct Evidence {
    /// Null if it is not there.
    pub copy: Value,
    /// A CronJob's latest Job.
    pub job: Option<Value>,
    pub pods: Vec<Value>,
    /// The Warning Events of its namespace.
    pub events: Vec<Value>,
}

/// Each cause once, the most telling first.
pub fn diagnose(evidence: &Evidence) -> Vec<Cause> {
    let mut events = Vec::from_iter(evidence.events.iter().map(Event));
    events.sort_by_cached_key(|event| Reverse(event.last_seen()));
    let owner = evidence.job.as_ref().unwrap_or(&evidence.copy);
    if condition(owner, "Complete")["status"] == "True" {
        return Vec::new();
    }
    let mut causes = Vec::from_iter(refusal(owner, &events));
    causes.extend(of_pods(owner, &evidence.pods, &events));
    let is_explained = !causes.is_empty();
    causes.extend(of_conditions(owner, is_explained));
    if causes.is_empty() {
        causes.extend(warnings(&evidence.copy, &events));
    }
    if causes.is_empty() {
        causes.extend(unserved(&evidence.copy));
    }
    causes.extend(drift::edits(&evidence.copy).into_iter().map(hand_edit));
    causes
}

/// What waits for a controller of the member's, of which there may be none to leave a warning.
fn unserved(copy: &Value) -> Option<Cause> {
    let (spec, status) = (&copy["spec"], &copy["status"]);
    let lacks_address = items(&status["loadBalancer"]["ingress"]).next().is_none();
    let class = |field: &str, what: &str| match spec[field].as_str().filter(|name| !name.is_empty()) {
        Some(name) => format!("{what} {name}"),
        None => format!("no {what}"),
    };
    match text(&copy["kind"]) {
        "PersistentVolumeClaim" if status["phase"] == "Pending" => {
            let class = class("storageClassName", "StorageClass");
            Some(Cause::new("Pending", &format!("no volume has been bound to it or made for it; it has {class}")))
        }
        "Ingress" if lacks_address => {
            let class = class("ingressClassName", "IngressClass");
            Some(Cause::new("NoAddress", &format!("no ingress controller has given it an address; it has {class}")))
        }
        "Service" if spec["type"] == "LoadBalancer" && lacks_address => {
            Some(Cause::new("NoAddress", "no load balancer has given it an address"))
        }
        "Deployment" if spec["paused"] == true => {
            let resume = format!("kubectl rollout resume {}", ObjectRef::of(copy).arguments());
            Some(Cause::new("Paused", &format!("its rollout is paused there; `{resume}` goes on with it")))
        }
        _ => None,
    }
}

fn hand_edit(Edit { manager, time, fields }: Edit) -> Cause {
    let cause = Cause::new("HandEdit", &format!("{manager} set {}", abridge(&fields, FIELDS_NAMED)));
    let all = if fields.len() > FIELDS_NAMED { fields.join(", ") } else { String::new() };
    Cause { time: time.map(|time| time.0), ..cause.with_detail(&all) }
}

/// Why the member does not let the workload's controller make a pod: a quota, or admission.
fn refusal(workload: &Value, events: &[Event]) -> Option<Cause> {
    let failure = condition(workload, "ReplicaFailure");
    if failure["status"] == "True" {
        return Some(Cause::new(text(&failure["reason"]), without_pod_name(text(&failure["message"]))));
    }
    // The other controllers say it only in Events.
    let mut own = events.iter().filter(|event| event.is_about(workload));
    let event = own.find(|event| event.reason() == "FailedCreate").filter(|_| lacks_pods(workload))?;
    Some(Cause { time: event.last_seen(), ..Cause::new(event.reason(), without_pod_name(event.message())) })
}

fn lacks_pods(workload: &Value) -> bool {
    let count = |place: &str| workload.pointer(place).and_then(Value::as_i64).unwrap_or(0);
    match text(&workload["kind"]) {
        "StatefulSet" => count("/status/replicas") < count("/spec/replicas"),
        "DaemonSet" => count("/status/currentNumberScheduled") < count("/status/desiredNumberScheduled"),
        "Job" => {
            let left = workload["spec"]["completions"].as_i64().map(|all| all - count("/status/succeeded"));
            count("/status/active") < count("/spec/parallelism").min(left.unwrap_or(i64::MAX))
        }
        _ => false,
    }
}

/// Each attempt names another pod, which never came to be.
fn without_pod_name(message: &str) -> &str {
    let message = message.strip_prefix("Error creating: ").unwrap_or(message);
    let named = message.split_once("pods \"").and_then(|(_, rest)| rest.split_once("\" is forbidden: "));
    named.map_or(message, |(_, why)| why)
}

fn of_pods(owner: &Value, pods: &[Value], events: &[Event]) -> Vec<Cause> {
    // A pod that was evicted stays until it is collected, long after another has taken its place.
    let is_replaced = |pod: &Value| pod["status"]["phase"] == "Failed" && pod["spec"]["restartPolicy"] == "Always";
    let mut causes: Vec<Cause> = Vec::new();
    for pod in pods.iter().filter(|pod| owner["kind"] == "Pod" || !is_replaced(pod)) {
        for cause in pod::causes(pod, events) {
            let position = causes.iter().position(|known| known.summary == cause.summary).unwrap_or_else(|| {
                causes.push(cause.clone());
                causes.len() - 1
            });
            let known = &mut causes[position];
            known.pods.push(text(&pod["metadata"]["name"]).to_owned());
            known.time = known.time.max(cause.time);
            if known.detail.is_empty() {
                known.detail = cause.detail;
            }
        }
    }
    causes.sort_by_key(|cause| (pod::is_vague(cause), Reverse(cause.pods.len())));
    causes
}

/// A failed Job says so beside its pods' causes. Other conditions only repeat those.
fn of_conditions(object: &Value, is_explained: bool) -> Vec<Cause> {
    let is_telling = |condition: &&Value| match (text(&condition["type"]), text(&condition["status"])) {
        ("Failed", "True") => true,
        _ if is_explained || object["kind"] == "Pod" => false,
        ("Progressing", "False") => condition["reason"] == "ProgressDeadlineExceeded",
        ("Ready" | "Healthy" | "Synced", "False") | ("Degraded" | "Stalled" | "Suspended", "True") => true,
        _ => false,
    };
    let cause = |condition: &Value| {
        let reason = condition["reason"].as_str().unwrap_or(text(&condition["type"]));
        Cause::new(reason, text(&condition["message"]))
    };
    items(&object["status"]["conditions"]).filter(is_telling).map(cause).collect()
}

/// The latest of each reason.
fn warnings(copy: &Value, events: &[Event]) -> Vec<Cause> {
    // A pod's own are told with its state, and a refusal while it lasts.
    let is_untold = |event: &&Event| copy["kind"] != "Pod" && event.reason() != "FailedCreate";
    let mut causes: Vec<Cause> = Vec::new();
    for event in events.iter().filter(|event| event.is_about(copy)).filter(is_untold) {
        if causes.len() < MAX_WARNINGS && causes.iter().all(|known| known.reason != event.reason()) {
            let message = if copy["kind"] == "Secret" { navarch_api::mask::WITHHELD } else { event.message() };
            causes.push(Cause { time: event.last_seen(), ..Cause::new(event.reason(), message) });
        }
    }
    causes
}
