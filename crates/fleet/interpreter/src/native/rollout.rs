//! Whether a rollout has finished everywhere, told so that `kubectl` on the hub never reports it done early.
//!
//! `kubectl rollout status` and `kubectl wait` believe a status only once its `observedGeneration` has reached the
//! generation, so that field is the brake.

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::keys::annotation::TEMPLATE_GENERATION;
use serde_json::Value;

use super::Outcome;
use super::form::Form;
use super::summary::{self, Condition, Counters, name_some};
use crate::autoscaled::keeps_member_replicas;
use crate::json::{self, int};

/// A member's counters, with what is needed to tell which template they describe.
pub(super) fn reflect(observed: &Value, counters: &Counters, also: &[&str]) -> Value {
    let mut status = counters.pick(&observed["status"]);
    let template_generation = observed["metadata"]["annotations"][TEMPLATE_GENERATION].as_str();
    let facts = [
        ("observedGeneration", observed["status"]["observedGeneration"].as_i64()),
        ("generation", observed["metadata"]["generation"].as_i64()),
        ("resourceTemplateGeneration", template_generation.and_then(|text| text.parse().ok())),
        ("specReplicas", observed["spec"]["replicas"].as_i64()),
    ];
    if let Value::Object(fields) = &mut status {
        fields.extend(json::pick(&observed["status"], also));
        fields.extend(facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))));
    }
    status
}

/// The replicas that a member was asked for. A report that Karmada wrote does not say.
pub(super) fn asked_for(report: &Value) -> i64 {
    report["specReplicas"].as_i64().unwrap_or_else(|| int(report, "/replicas"))
}

/// A new share or override changes no generation of the template, but leaves the item with a message.
pub(super) fn is_waiting(item: &AggregatedStatusItem) -> bool {
    !item.applied && !item.applied_message.is_empty()
}

/// The clusters of one workload, by whether their report describes the template as it is now.
pub(super) struct Rollout<'a> {
    items: &'a [AggregatedStatusItem],
    generation: i64,
    current: Vec<(&'a str, &'a Value)>,
    behind: Vec<&'a AggregatedStatusItem>,
}

impl<'a> Rollout<'a> {
    pub(super) fn new(template: &Value, items: &'a [AggregatedStatusItem]) -> Self {
        let generation = int(template, "/metadata/generation");
        let is_current = |report: &&Value| {
            int(report, "/observedGeneration") >= int(report, "/generation").max(1)
                && int(report, "/resourceTemplateGeneration") >= generation
        };
        let mut rollout = Rollout { items, generation, current: Vec::new(), behind: Vec::new() };
        for item in items {
            match summary::report(item).filter(|report| !is_waiting(item) && is_current(report)) {
                Some(report) => rollout.current.push((&item.cluster_name, report)),
                None => rollout.behind.push(item),
            }
        }
        rollout
    }

    pub(super) fn current_reports(&self) -> impl Iterator<Item = &'a Value> {
        self.current.iter().map(|(_, report)| *report)
    }

    /// What each of the other clusters last reported, if anything.
    pub(super) fn earlier_reports(&self) -> impl Iterator<Item = Option<&'a Value>> {
        self.behind.iter().map(|item| summary::report(item))
    }

    /// Whether every cluster is current, and passes `done` with the replicas that it was asked for.
    pub(super) fn is_done(&self, done: impl Fn(&Value, i64) -> bool) -> bool {
        self.all_current() && self.current_reports().all(|report| done(report, asked_for(report)))
    }

    /// Sets `observedGeneration` to the generation, or else keeps it behind.
    pub(super) fn write_observed(&self, template: &mut Value, is_observed: bool) -> Outcome {
        let behind = int(template, "/status/observedGeneration").min(self.generation.saturating_sub(1).max(0));
        summary::write(template, "observedGeneration", if is_observed { self.generation } else { behind })
    }

    /// Sets `observedGeneration`, once the sums are in the template's status. `done` is kubectl's test of one status
    /// against the replicas asked for.
    pub(super) fn write_generation(&self, template: &mut Value, done: impl Fn(&Value, i64) -> bool) -> Outcome {
        let before = self.generation.saturating_sub(1).max(0);
        let sums_look_done = done(&template["status"], int(template, "/spec/replicas"));
        let unfinished = !self.clusters(|report| !done(report, asked_for(report))).is_empty();
        let observed = if !self.all_current() {
            int(template, "/status/observedGeneration").min(before)
        } else if sums_look_done && unfinished && self.clusters(deadline_exceeded).is_empty() {
            // kubectl looks for an exceeded deadline before it looks at the sums, and must be allowed to find it.
            before
        } else {
            self.generation
        };
        summary::write(template, "observedGeneration", observed)
    }

    /// Sets a Deployment's conditions, once the counters are in the template's status.
    pub(super) fn write_conditions(&self, template: &mut Value, form: Form) -> Outcome {
        self.available(template, form).write(template, self.items, "lastUpdateTime")?;
        self.progressing(template, form).write(template, self.items, "lastUpdateTime")?;
        match self.replica_failure() {
            Some(failure) => failure.write(template, self.items, "lastUpdateTime"),
            None => summary::remove_condition(template, "ReplicaFailure"),
        }
    }

    fn available(&self, template: &Value, form: Form) -> Condition {
        // In the template's terms, a share that is rounded down to zero does not mean that there is no pod.
        let lacks_pods =
            form == Form::Sum && int(template, "/spec/replicas") > 0 && int(template, "/status/availableReplicas") == 0;
        let lacking = self.clusters(|report| !is_available(report));
        let (status, reason, message) = if !lacking.is_empty() {
            (
                "False",
                "MinimumReplicasUnavailable",
                format!("Too few replicas are available in {}.", name_some(lacking)),
            )
        } else if !self.all_current() {
            ("Unknown", "AwaitingClusters", self.awaited())
        } else if lacks_pods {
            ("False", "MinimumReplicasUnavailable", "No replica is available in any cluster.".to_owned())
        } else {
            ("True", "MinimumReplicasAvailable", "Enough replicas are available in every cluster.".to_owned())
        };
        Condition { kind: "Available", status, reason, message }
    }

    fn progressing(&self, template: &Value, form: Form) -> Condition {
        let done = if form == Form::Sum { deployment_done } else { deployment_settled };
        let stuck = self.clusters(deadline_exceeded);
        let unfinished = self.clusters(|report| !done(report, asked_for(report)));
        let unplaced = int(template, "/status/updatedReplicas") < int(template, "/spec/replicas");
        let (status, reason, message) = if !stuck.is_empty() {
            ("False", "ProgressDeadlineExceeded", format!("The rollout has timed out in {}.", name_some(stuck)))
        } else if template["spec"]["paused"] == true {
            ("Unknown", "DeploymentPaused", "The Deployment is paused.".to_owned())
        } else if !self.all_current() {
            ("True", "ReplicaSetUpdated", self.awaited())
        } else if !unfinished.is_empty() {
            ("True", "ReplicaSetUpdated", format!("The rollout is under way in {}.", name_some(unfinished)))
        } else if unplaced && !keeps_member_replicas(template) {
            ("True", "ReplicaSetUpdated", "The clusters run fewer replicas than spec.replicas.".to_owned())
        } else {
            ("True", "NewReplicaSetAvailable", "The rollout has finished in every cluster.".to_owned())
        };
        Condition { kind: "Progressing", status, reason, message }
    }

    fn replica_failure(&self) -> Option<Condition> {
        let kind = "ReplicaFailure";
        let (cluster, report) = self.current.iter().find(|(_, report)| json::is_true(report, kind))?;
        let theirs = json::condition(report, kind)?;
        let reason = if theirs["reason"] == "FailedDelete" { "FailedDelete" } else { "FailedCreate" };
        Some(Condition {
            kind,
            status: "True",
            reason,
            message: format!("{cluster}: {}", json::text(theirs, "/message")),
        })
    }

    pub(super) fn all_current(&self) -> bool {
        !self.current.is_empty() && self.behind.is_empty()
    }

    fn awaited(&self) -> String {
        if self.behind.is_empty() {
            return "Waiting to be placed in a cluster.".to_owned();
        }
        format!(
            "Waiting for {} to report on this generation.",
            name_some(self.behind.iter().map(|item| item.cluster_name.as_str()))
        )
    }

    fn clusters(&self, test: impl Fn(&Value) -> bool) -> Vec<&'a str> {
        self.current.iter().filter(|(_, report)| test(report)).map(|(cluster, _)| *cluster).collect()
    }
}

pub(super) fn deployment_done(status: &Value, asked_for: i64) -> bool {
    let updated = int(status, "/updatedReplicas");
    updated >= asked_for && int(status, "/replicas") <= updated && int(status, "/availableReplicas") >= updated
}

/// kstatus, by which Helm and Flux judge, also waits for surplus pods to go.
pub(super) fn deployment_settled(status: &Value, asked_for: i64) -> bool {
    deployment_done(status, asked_for) && int(status, "/replicas") <= asked_for
}

pub(super) fn deadline_exceeded(report: &Value) -> bool {
    json::condition(report, "Progressing").is_some_and(|condition| condition["reason"] == "ProgressDeadlineExceeded")
}

/// A member says Available with no pod at all while it is scaled to zero, or when `maxUnavailable` covers every
/// replica, so its word counts only together with a pod.
pub(super) fn is_available(report: &Value) -> bool {
    let (available, asked_for) = (int(report, "/availableReplicas"), asked_for(report));
    match json::condition(report, "Available") {
        Some(condition) => condition["status"] == "True" && available >= asked_for.min(1),
        None => available >= asked_for,
    }
}
