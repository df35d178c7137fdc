//! What each cluster said and each metric proposed, in the words that `navarch explain` shows.

use navarch_api::autoscaling::report::{Reading, Report};
use navarch_api::autoscaling::{ClusterReading, Goal, MetricSpec, MetricValue, Proposal, Reasoning, Source};

use super::proposal::{Proposed, amount};
use super::{Answer, Workload};

/// The reasoning is stored in the status, which must stay small in a fleet of hundreds.
const CLUSTERS_KEPT: usize = 20;

pub fn describe(
    reasoning: &mut Reasoning,
    metrics: &[MetricSpec],
    proposals: &[Result<Proposed, String>],
    workload: &Workload,
) {
    let mut answers = Vec::from_iter(&workload.clusters);
    answers.sort_by_key(|answer| !answer.is_incomplete());
    let cluster = |answer: &&Answer| ClusterReading {
        name: answer.cluster.clone(),
        silent: answer.report.is_err(),
        detail: answer.report.as_ref().map_or_else(String::clone, |report| detail(metrics, report)),
    };
    reasoning.clusters = answers.iter().take(CLUSTERS_KEPT).map(cluster).collect();
    reasoning.more_clusters = answers.len().saturating_sub(CLUSTERS_KEPT) as u32;
    let proposal = |(metric, proposed): (&MetricSpec, &Result<Proposed, String>)| Proposal {
        metric: metric.to_string(),
        target: metric.goal().map(|goal| goal.to_string()).unwrap_or_default(),
        current: proposed.as_ref().map_or_else(String::clone, |it| value(&it.value)),
        replicas: proposed.as_ref().ok().map(|it| it.replicas),
    };
    reasoning.metrics = metrics.iter().zip(proposals).map(proposal).collect();
}

fn detail(metrics: &[MetricSpec], report: &Report) -> String {
    let mut text = format!("{} of {} pods ready", report.ready_pods, report.spec_replicas);
    for (metric, reading) in metrics.iter().zip(&report.readings) {
        let is_bytes = matches!(metric.source(), Some((Source::Resource { name: "memory", .. }, _)));
        match reading {
            Reading::Failed(problem) => text += &format!("; {metric}: {problem}"),
            Reading::Value(value) => text += &format!("; {metric} {}", amount((*value).into(), false)),
            Reading::Pods(sums) => {
                text += &format!("; {metric} {}", amount(sums.usage.into(), is_bytes));
                if sums.ready.requests > 0 {
                    text += &format!(" of {} requested", amount(sums.ready.requests.into(), is_bytes));
                }
                for (group, state) in [(sums.unready, "starting"), (sums.missing, "without a sample")] {
                    text.extend((group.pods > 0).then(|| format!(", {} {state}", group.pods)));
                }
            }
        }
    }
    text
}

fn value(value: &MetricValue) -> String {
    let amount = value.average_value.map(Goal::Average).or(value.value.map(Goal::Total));
    value.average_utilization.map(Goal::Utilization).or(amount).map(|it| it.to_string()).unwrap_or_default()
}
