//! When the `ttlSecondsAfterFinished` of a release's Job starts to count on the hub.
//!
//! Helm waits until all of a chart's objects are ready at the same moment, and a Job that is gone never is. A Job of an
//! early wave completes long before the later waves are ready, so the hub would delete it in the middle of that wait.
//!
//! Kubernetes counts the TTL from the `lastTransitionTime` of the condition `Complete`, and deletes no Job that lacks
//! it. So the Job is shown as complete at once, and gets that time when the rest of its release is ready.

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::binding::{AggregatedStatusItem, Binding};
use navarch_api::ending::Sign;
use navarch_api::rollout::Phase;
use navarch_api::tracking::is_managed_by_tool;
use serde_json::Value;

use crate::index::Index;
use crate::{has_status, status};

const STARTED: &str = "lastTransitionTime";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ttl {
    Unaffected,
    /// No change of the Job's own ends this, so its status has to be looked at again.
    Deferred,
}

/// Edits `status`, which is about to be written to the hub's `object`. Any other object's is left as it is.
pub fn defer(index: &Index, object: &Value, status: &mut Value, now: Timestamp) -> Ttl {
    if object["spec"]["ttlSecondsAfterFinished"].is_null() {
        return Ttl::Unaffected;
    }
    let (id, stored) = (ObjectRef::of(object), completion(&object["status"]));
    let has_started = stored.is_some_and(|condition| !condition[STARTED].is_null());
    if !id.is("batch", "Job") || has_started {
        return Ttl::Unaffected;
    }
    let mut conditions = status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    let Some(complete) = conditions.find(|condition| is_completion(condition)) else { return Ttl::Unaffected };
    if is_managed_by_tool(object) && awaits_release(index, &id, now) {
        complete[STARTED] = Value::Null;
        return Ttl::Deferred;
    }
    if stored.is_some() {
        complete[STARTED] = format!("{now:.0}").into();
    }
    Ttl::Unaffected
}

fn completion(status: &Value) -> Option<&Value> {
    status["conditions"].as_array()?.iter().find(|condition| is_completion(condition))
}

fn is_completion(condition: &Value) -> bool {
    condition["type"] == "Complete" && condition["status"] == "True"
}

/// Whether another object of the Job's release may yet become ready.
fn awaits_release(index: &Index, job: &ObjectRef, now: Timestamp) -> bool {
    let Some(rollout) = index.rollout_of(job).filter(|rollout| rollout.is_release()) else { return false };
    if rollout.status.phase == Phase::RolledBack {
        return false;
    }
    rollout.status.settling.is_some() || rollout.members().any(|it| it != *job && !is_ready(index, &it, now))
}

fn is_ready(index: &Index, object: &ObjectRef, now: Timestamp) -> bool {
    let Some(template) = index.template(object).filter(|template| !template.terminating) else { return true };
    // A Job is healthy while it runs.
    if object.is("batch", "Job") {
        let ending = Sign::of(&object.group, &object.kind).and_then(|sign| sign.read(&template.value()["status"]));
        return ending.is_some();
    }
    // A binding's status is stored after its template's, which is the one that Helm reads.
    let shows_ready = |binding: &Binding| {
        status::summarize(index, binding, now).is_some_and(|status| {
            status.aggregated_status.iter().all(AggregatedStatusItem::is_well) && has_status(binding, &status)
        })
    };
    index.bindings_of(object).all(|binding| shows_ready(binding))
}
