//! A FederatedHPA's status and warnings. A count or a condition is written at once, and measurements once a minute.

use jiff::SignedDuration;
use navarch_api::autoscaling::{FederatedHpa, HpaStatus, Reasoning, SCALING_LIMITED};
use navarch_api::{Time, condition};
use navarch_planner::autoscale::Decision;
use navarch_runtime::{Error, Patch};
use serde_json::json;
use serde_json::value::RawValue;

use super::Autoscaling;
use crate::time::now;

const MEASUREMENTS_AGE: SignedDuration = SignedDuration::from_mins(1);

impl Autoscaling {
    pub(super) fn warn_of_faults(&self, autoscaler: &FederatedHpa, decision: &Decision) {
        let events = &self.executor.events;
        let is_fault = |type_: &str, reason: &str| {
            type_ != SCALING_LIMITED && !["ScalingDisabled", "FailedUpdateScale"].contains(&reason)
        };
        for fault in decision.conditions.iter().filter(|it| !it.holds && is_fault(it.type_, it.reason)) {
            events.warn(autoscaler.subject(), event_reason(fault.reason), &fault.message);
        }
    }

    /// A write that fails is left to the next pass, since a retry would ask every cluster again.
    pub(super) async fn report(&self, autoscaler: &FederatedHpa, current: i32, decision: Decision) {
        let status = status(autoscaler, current, decision, now());
        if is_due(&status, &autoscaler.status)
            && let Err(error) = self.write_status(autoscaler, status).await
            && !error.is_not_found()
        {
            tracing::warn!(object = %autoscaler.key(), %error, "cannot write the FederatedHPA's status");
            self.executor.events.warn(autoscaler.subject(), "FailedUpdateStatus", error.to_string());
        }
    }

    /// An edit of the spec meanwhile must not lose the record of a change, so only the UID is a precondition.
    async fn write_status(&self, autoscaler: &FederatedHpa, status: HpaStatus) -> Result<(), Error> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": autoscaler.metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let path = self.autoscalers.resource().status_path(&autoscaler.key());
        let stored: Box<RawValue> = self.executor.client.patch(&path, Patch::Json, &patch).await?;
        self.autoscalers.put(&stored).map(drop)
    }
}

/// Karmada names two Events otherwise than their conditions.
fn event_reason(condition_reason: &'static str) -> &'static str {
    match condition_reason {
        "FailedGetBinding" => "FailedGetBindings",
        "InvalidSelector" => "SelectorRequired",
        reason => reason,
    }
}

fn status(autoscaler: &FederatedHpa, current: i32, decision: Decision, now: Time) -> HpaStatus {
    let mut conditions = autoscaler.status.conditions.clone();
    conditions.retain(|held| decision.conditions.iter().any(|it| it.type_ == held.type_));
    for verdict in &decision.conditions {
        condition::set(&mut conditions, verdict.condition(), now);
    }
    HpaStatus {
        observed_generation: autoscaler.metadata.generation,
        last_scale_time: if decision.desired == current { autoscaler.status.last_scale_time } else { Some(now) },
        // The template has the new count by now.
        current_replicas: decision.desired,
        desired_replicas: decision.desired,
        current_metrics: decision.metrics,
        conditions,
        decision: Some(decision.reasoning),
    }
}

fn is_due(new: &HpaStatus, old: &HpaStatus) -> bool {
    let (Some(reasoning), Some(earlier)) = (&new.decision, &old.decision) else { return true };
    let with_old_measurements =
        HpaStatus { current_metrics: old.current_metrics.clone(), decision: old.decision.clone(), ..new.clone() };
    let has_moved =
        new.current_metrics != old.current_metrics || Reasoning { time: earlier.time, ..reasoning.clone() } != *earlier;
    with_old_measurements != *old
        || (has_moved && reasoning.time.0.duration_since(earlier.time.0).abs() >= MEASUREMENTS_AGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measurements_alone_are_written_once_a_minute_and_only_if_they_have_moved() {
        let status = |second, desired_replicas, step: &str| {
            let time = Time(jiff::Timestamp::from_second(second).unwrap());
            let decision = Some(Reasoning { time, steps: vec![step.into()], ..Reasoning::default() });
            HpaStatus { desired_replicas, decision, ..HpaStatus::default() }
        };
        let later = [status(15, 3, "a"), status(59, 2, "b"), status(60, 2, "b"), status(9000, 2, "a")];
        assert_eq!(later.map(|it| is_due(&it, &status(0, 2, "a"))), [true, false, true, false]);
    }
}
