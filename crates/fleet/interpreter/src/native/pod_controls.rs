//! The two kinds that count another's pods: PodDisruptionBudget and HorizontalPodAutoscaler.
//!
//! Each copy applies the whole spec to its own cluster. So in the template's terms the counters are one cluster's, and
//! the hub has the condition without which Argo CD would wait for ever.

use navarch_api::binding::AggregatedStatusItem;
use serde_json::{Map, Value, json};

use super::form::Form;
use super::rollout::{self, Rollout, is_waiting};
use super::summary::{self, Condition, Counters, report, write};
use super::{Kind, NO_RULES, Outcome};
use crate::json::{self, int};

pub(super) static DISRUPTION_BUDGET: Kind = Kind {
    status: Some(|observed| {
        Some(DISRUPTION_ALLOWED.reflect(observed, rollout::reflect(observed, &BUDGET_COUNTERS, &["disruptedPods"])))
    }),
    aggregate: Some(aggregate_budget),
    health: Some(|observed| int(observed, "/status/currentHealthy") >= int(observed, "/status/desiredHealthy")),
    ..NO_RULES
};

pub(super) static AUTOSCALER: Kind = Kind {
    status: Some(|observed| Some(ABLE_TO_SCALE.reflect(observed, AUTOSCALER_COUNTERS.pick(&observed["status"])))),
    aggregate: Some(aggregate_autoscaler),
    ..NO_RULES
};

const BUDGET_COUNTERS: Counters =
    Counters { always: &["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"], unless_zero: &[] };
const AUTOSCALER_COUNTERS: Counters = Counters { always: &["desiredReplicas"], unless_zero: &["currentReplicas"] };

const DISRUPTION_ALLOWED: Verdict = Verdict {
    kind: "DisruptionAllowed",
    success: ("SufficientPods", "Every cluster has a pod to spare."),
    failures: ["SyncFailed", "InsufficientPods"],
};
const ABLE_TO_SCALE: Verdict = Verdict {
    kind: "AbleToScale",
    success: ("ReadyForNewScale", "The autoscaler is able to scale wherever its target runs."),
    failures: ["FailedUpdateScale", "FailedGetScale"],
};

fn aggregate_budget(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    let mut disrupted = Map::new();
    for item in items {
        let pods = report(item).and_then(|status| status["disruptedPods"].as_object()).into_iter().flatten();
        disrupted.extend(pods.map(|(pod, time)| (format!("{}/{pod}", item.cluster_name), time.clone())));
    }
    write(template, "disruptedPods", disrupted)?;
    if Form::of(template)? == Form::Sum {
        json::remove(template, "/status/observedGeneration");
        summary::remove_condition(template, DISRUPTION_ALLOWED.kind)?;
        return BUDGET_COUNTERS.write_sums(template, items);
    }
    let tightest = reporting(items).min_by_key(|(_, status)| int(status, "/disruptionsAllowed"));
    BUDGET_COUNTERS.write_sums(template, tightest.map_or(&[], |(item, _)| std::slice::from_ref(item)))?;
    let rollout = Rollout::new(template, items);
    rollout.write_observed(template, rollout.all_current())?;
    if !rollout.all_current() {
        return summary::remove_condition(template, DISRUPTION_ALLOWED.kind);
    }
    DISRUPTION_ALLOWED.write(template, items)
}

fn aggregate_autoscaler(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    if Form::of(template)? == Form::Sum {
        summary::remove_condition(template, ABLE_TO_SCALE.kind)?;
        return AUTOSCALER_COUNTERS.write_sums(template, items);
    }
    let largest = reporting(items).max_by_key(|(_, status)| int(status, "/currentReplicas"));
    AUTOSCALER_COUNTERS.write_sums(template, largest.map_or(&[], |(item, _)| std::slice::from_ref(item)))?;
    // A Divided workload may have no share in a cluster, where the autoscaler then finds nothing to scale.
    let lacks_target = |item: &&AggregatedStatusItem| {
        let condition = report(item).and_then(|status| json::condition(status, ABLE_TO_SCALE.kind));
        !is_waiting(item) && condition.is_some_and(|condition| condition["reason"] == "FailedGetScale")
    };
    let with_target = Vec::from_iter(items.iter().filter(|item| !lacks_target(item)).cloned());
    ABLE_TO_SCALE.write(template, if with_target.is_empty() { items } else { &with_target })
}

fn reporting(items: &[AggregatedStatusItem]) -> impl Iterator<Item = (&AggregatedStatusItem, &Value)> {
    items.iter().filter_map(|item| Some((item, report(item)?)))
}

/// The one condition by which a kind's controller says that it works.
struct Verdict {
    kind: &'static str,
    /// The reason and the message when it is True everywhere.
    success: (&'static str, &'static str),
    /// The reasons for False, the worse first. The last stands for any other.
    failures: [&'static str; 2],
}

impl Verdict {
    /// Adds the condition to a report. While it is True its words are left out: each change would cost the hub writes.
    fn reflect(&self, observed: &Value, mut report: Value) -> Value {
        if let Some(condition) = json::condition(&observed["status"], self.kind) {
            let mut fields = vec!["type", "status", "lastTransitionTime"];
            if condition["status"] != "True" {
                fields.extend(["reason", "message"]);
            }
            report["conditions"] = json!([json::pick(condition, &fields)]);
        }
        report
    }

    /// The hub has the condition once every cluster has it for the latest version, and then that of the worst.
    fn write(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
        let current = reporting(items).filter(|(item, _)| !is_waiting(item));
        let theirs: Vec<_> =
            current.filter_map(|(item, status)| Some((item, json::condition(status, self.kind)?))).collect();
        if items.is_empty() || theirs.len() < items.len() {
            return summary::remove_condition(template, self.kind);
        }
        let [worse, other] = self.failures;
        let failed = theirs.iter().filter(|(_, condition)| condition["status"] != "True");
        let (status, reason, message) = match failed.min_by_key(|(_, condition)| condition["reason"] != worse) {
            None => ("True", self.success.0, self.success.1.to_owned()),
            Some((item, condition)) => {
                let reason = if condition["reason"] == worse { worse } else { other };
                let words = condition["message"].as_str().filter(|message| !message.is_empty()).unwrap_or(reason);
                ("False", reason, format!("{}: {words}", item.cluster_name))
            }
        };
        // These kinds' conditions have only the one time.
        Condition { kind: self.kind, status, reason, message }.write(template, items, "lastTransitionTime")
    }
}
