//! How a workload's autoscalers reached its count, and what is scheduled for it.

use navarch_inspect::{Autoscaler, Autoscaling};

use super::{counted, line};
use crate::table::Table;

/// Empty for a workload that has neither.
pub fn autoscaling(autoscaling: &Autoscaling) -> String {
    let mut text = String::from_iter(autoscaling.autoscalers.iter().map(autoscaler));
    if !autoscaling.schedules.is_empty() {
        let mut table = Table::new(&["CRONFEDERATEDHPA", "RULE", "SETS", "NEXT"]).indented(2);
        for rule in &autoscaling.schedules {
            let none = if rule.suspended { "suspended" } else { "not scheduled" };
            let mut next = rule.next.map_or_else(|| none.to_owned(), |time| time.to_string());
            next.extend(rule.failure.iter().map(|why| format!("; the last run failed: {why}")));
            table.row([&rule.name, &rule.rule, &rule.sets, &next]);
        }
        text += &format!("\n{table}");
    }
    text
}

fn autoscaler(autoscaler: &Autoscaler) -> String {
    let Autoscaler { name, min_replicas, max_replicas, current_replicas, .. } = autoscaler;
    let head = format!("FederatedHPA {name} ({min_replicas} to {max_replicas})");
    let Some(decision) = &autoscaler.decision else {
        return format!("\n{}", line(0, &format!("{head}: has not decided yet")));
    };
    let has_scaled = autoscaler.conditions.iter().any(|it| it.reason == "SucceededRescale");
    let verb = if has_scaled { "has scaled to" } else { "stays at" };
    let outcome = format!("{verb} {}", counted(*current_replicas, "replica"));
    let mut text = format!("\n{}", line(0, &format!("{head}: {outcome}, as of {}", decision.time)));
    text.extend(decision.steps.iter().map(|step| line(2, &format!("- {step}"))));
    let refusals = autoscaler.conditions.iter().filter(|it| it.reason == "FailedUpdateScale");
    text.extend(refusals.map(|it| line(2, &format!("- {}", it.message))));
    if decision.metrics.is_empty() {
        return text;
    }
    let mut metrics = Table::new(&["METRIC", "TARGET", "PROPOSES", "NOW"]).indented(2);
    for it in &decision.metrics {
        let replicas = it.replicas.map_or_else(|| "-".to_owned(), |replicas| replicas.to_string());
        metrics.row([&it.metric, &it.target, &replicas, &it.current]);
    }
    let mut clusters = Table::new(&["CLUSTER", "MEASURED"]).indented(2);
    for it in &decision.clusters {
        clusters.row([it.name.clone(), format!("{}{}", if it.silent { "silent: " } else { "" }, it.detail)]);
    }
    if decision.more_clusters > 0 {
        clusters.row([format!("... and {} more", decision.more_clusters)]);
    }
    format!("{text}\n{metrics}\n{clusters}")
}
