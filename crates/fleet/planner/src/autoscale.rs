//! How many replicas a FederatedHPA gives its template. Start at [`decide`].
//!
//! [`pods`] is a cluster's side, which reduces pods and their samples to sums. [`cron`] is CronFederatedHPA.

mod behavior;
pub mod cron;
pub mod mistakes;
pub mod pods;
mod proposal;
mod reasoning;

use jiff::Timestamp;
use navarch_api::abridge;
use navarch_api::autoscaling::report::{Reading, Report};
use navarch_api::autoscaling::{
    ABLE_TO_SCALE, FederatedHpa, MetricSpec, MetricStatus, MetricType, Reasoning, SCALING_ACTIVE, SCALING_LIMITED,
};
use navarch_api::condition::Condition;

pub use self::behavior::History;
use self::proposal::{Proposed, propose};

const CLUSTERS_NAMED: usize = 5;
/// The reason of `ScalingLimited` while a cluster answers without one of the metrics.
pub const METRIC_MISSING: &str = "MetricMissing";

/// A workload, as the hub and its clusters see it.
pub struct Workload {
    /// The template's replicas.
    pub current: i32,
    /// The count that the clusters' shares were made from. It lags while a new one finds no room.
    pub scheduled: i32,
    /// Why the scheduler cannot place the template as it is.
    pub scheduling_failure: Option<String>,
    pub clusters: Vec<Answer>,
}

pub struct Answer {
    pub cluster: String,
    /// The replicas that the hub gives the cluster, which its copy may not have yet.
    pub share: i32,
    /// An error says why the cluster is silent.
    pub report: Result<Report, String>,
}

#[derive(Debug)]
pub struct Decision {
    pub desired: i32,
    /// What enters the stabilization windows.
    pub recommended: i32,
    /// What a change is for.
    pub cause: String,
    pub metrics: Vec<MetricStatus>,
    pub conditions: Vec<Verdict>,
    pub reasoning: Reasoning,
}

/// A condition, whose message holds no measurement and so stays the same from one pass to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub type_: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

/// `autoscaler` has its defaults and is valid.
pub fn decide(autoscaler: &FederatedHpa, workload: &Workload, history: &History, now: Timestamp) -> Decision {
    let (spec, current) = (&autoscaler.spec, workload.current);
    if let Some(decision) = without_metrics(autoscaler, workload, now) {
        return decision;
    }
    let mut decision = Decision::keep(current, now);
    let proposals = Vec::from_iter((0..spec.metrics.len()).map(|position| propose(autoscaler, position, workload)));
    let measured = spec.metrics.iter().zip(&proposals);
    let value = |proposed: &Result<Proposed, String>| proposed.as_ref().ok().map(|it| it.value.clone());
    decision.metrics = measured.clone().map(|(metric, proposed)| MetricStatus::of(metric, value(proposed))).collect();
    reasoning::describe(&mut decision.reasoning, &spec.metrics, &proposals, workload);

    let proposing = measured.clone().filter_map(|(metric, it)| Some((metric, it.as_ref().ok()?.replicas)));
    let largest = proposing.max_by_key(|(_, replicas)| *replicas);
    let failure = measured.clone().find_map(|(metric, it)| Some((metric, it.as_ref().err()?)));
    match (largest, failure) {
        (Some((metric, replicas)), _) if failure.is_none() || replicas >= current => {
            decision.set(SCALING_ACTIVE, true, "ValidMetricFound", format!("the count follows {metric}"));
            decision.step(format!("{metric} calls for {replicas}"));
            decision.recommended = replicas;
            decision.cause = format!("{metric} is {} its target", if replicas < current { "below" } else { "above" });
        }
        (_, Some((metric, problem))) => {
            let reason = failure_reason(metric.type_);
            decision.set(SCALING_ACTIVE, false, reason, format!("cannot read {metric}: {problem}"));
            decision.step(format!("{metric} is not known, so the count stays"));
        }
        (_, None) => {}
    }
    let gap = gap(&spec.metrics, workload);
    if let Some((_, why)) = &gap
        && decision.recommended < current
    {
        decision.recommended = current;
        decision.step(why.clone());
    }
    if !decision.cause.is_empty() {
        behavior::follow(spec, current, history, now, &mut decision);
    }
    if workload.scheduled < current {
        wait_for_placement(workload, &mut decision);
    } else {
        note_unschedulable(workload, &mut decision);
    }
    // A metric that has stopped the autoscaler is named by `ScalingActive` already.
    let is_active = !decision.cause.is_empty();
    if let Some((reason, why)) = gap.filter(|(reason, _)| is_active || *reason != METRIC_MISSING) {
        match decision.conditions.iter_mut().find(|it| it.type_ == SCALING_LIMITED && it.holds) {
            Some(limited) => limited.message += &format!("; {why}"),
            None => decision.set(SCALING_LIMITED, true, reason, why),
        }
    }
    decision
}

/// Why the count may not fall, as a reason and a message: a cluster has not answered, or has answered without a metric.
fn gap(metrics: &[MetricSpec], workload: &Workload) -> Option<(&'static str, String)> {
    let silent = Vec::from_iter(workload.clusters.iter().filter(|it| it.report.is_err()).map(|it| it.cluster.as_str()));
    if !silent.is_empty() {
        let message = format!("no scale-down without the metrics of {}", abridge(&silent, CLUSTERS_NAMED));
        return Some(("ClusterSilent", message));
    }
    for (cluster, report) in workload.reports() {
        for (metric, reading) in metrics.iter().zip(&report.readings) {
            if let Reading::Failed(why) = reading {
                return Some((METRIC_MISSING, format!("no scale-down without {metric} in {cluster}: {why}")));
            }
        }
    }
    None
}

/// A higher count would add no pod, and would be still harder to place.
fn wait_for_placement(workload: &Workload, decision: &mut Decision) {
    let Workload { current, scheduled, .. } = *workload;
    let mut message = format!("only {scheduled} of {current} replicas are placed, so the count rises no further");
    message.extend(workload.scheduling_failure.iter().map(|why| format!(": {why}")));
    decision.desired = decision.desired.min(current);
    decision.step(message.clone());
    decision.set(SCALING_LIMITED, true, "ReplicasNotPlaced", message);
}

/// The count may still rise, as a HorizontalPodAutoscaler's does, since pending pods are what makes a cluster add nodes.
fn note_unschedulable(workload: &Workload, decision: &mut Decision) {
    let full =
        Vec::from_iter(workload.reports().filter(|(_, report)| report.unschedulable).map(|(cluster, _)| cluster));
    if !full.is_empty() {
        let message = format!("some of its pods find no node in {}", abridge(&full, CLUSTERS_NAMED));
        decision.step(message.clone());
        decision.set(SCALING_LIMITED, true, "PodsUnschedulable", message);
    }
}

/// The decision for a workload that is at zero, has another autoscaler, or is outside its bounds.
fn without_metrics(autoscaler: &FederatedHpa, workload: &Workload, now: Timestamp) -> Option<Decision> {
    let (spec, current) = (&autoscaler.spec, workload.current);
    let stand_still = |reason, message| Decision::stand_still(current, SCALING_ACTIVE, reason, message, now);
    if current == 0 {
        return Some(stand_still("ScalingDisabled", "the workload has 0 replicas; scale it up to resume".into()));
    }
    for Answer { cluster, report, .. } in &workload.clusters {
        let Ok(report) = report else { continue };
        if let Some(rival) = &report.rival {
            let message = format!("HorizontalPodAutoscaler {rival} in {cluster} scales it too; delete one of the two");
            return Some(stand_still("MemberAutoscaler", message));
        }
    }
    let (desired, reason, cause) = if current > spec.max_replicas {
        (spec.max_replicas, "TooManyReplicas", "the count is above maxReplicas")
    } else if current < spec.min() {
        (spec.min(), "TooFewReplicas", "the count is below minReplicas")
    } else {
        let (cluster, _) = workload.reports().find(|(_, report)| report.selector.is_empty())?;
        let message = format!("its scale subresource in {cluster} has no selector; set labelSelectorPath in its CRD");
        return Some(stand_still("InvalidSelector", message));
    };
    let mut decision = Decision { cause: cause.into(), ..Decision::keep(desired, now) };
    decision.set(SCALING_LIMITED, true, reason, cause.into());
    decision.step(format!("{cause}, and goes straight to {desired}"));
    Some(decision)
}

fn failure_reason(type_: MetricType) -> &'static str {
    match type_ {
        MetricType::Resource => "FailedGetResourceMetric",
        MetricType::ContainerResource => "FailedGetContainerResourceMetric",
        MetricType::Pods => "FailedGetPodsMetric",
        MetricType::Object => "FailedGetObjectMetric",
        MetricType::External => "FailedGetExternalMetric",
    }
}

impl Workload {
    pub fn reports(&self) -> impl Iterator<Item = (&str, &Report)> {
        self.clusters.iter().filter_map(|it| Some((it.cluster.as_str(), it.report.as_ref().ok()?)))
    }
}

impl Answer {
    /// Whether any of its metrics is lacking.
    fn is_incomplete(&self) -> bool {
        self.report.as_ref().map_or(true, |report| report.readings.iter().any(|it| matches!(it, Reading::Failed(_))))
    }
}

impl Decision {
    /// The count stays, because the condition `type_` does not hold.
    pub fn stand_still(current: i32, type_: &'static str, reason: &'static str, why: String, now: Timestamp) -> Self {
        let mut decision = Self::keep(current, now);
        decision.step(why.clone());
        decision.set(SCALING_ACTIVE, false, reason, why.clone());
        decision.set(type_, false, reason, why);
        decision
    }

    fn keep(replicas: i32, now: Timestamp) -> Self {
        let mut decision = Self {
            desired: replicas,
            recommended: replicas,
            cause: String::new(),
            metrics: Vec::new(),
            conditions: Vec::new(),
            reasoning: Reasoning { version: 1, time: now.into(), ..Reasoning::default() },
        };
        decision.set(ABLE_TO_SCALE, true, "SucceededGetScale", "the template's count can be read".into());
        decision
    }

    pub fn set(&mut self, type_: &'static str, holds: bool, reason: &'static str, message: String) {
        let verdict = Verdict { type_, holds, reason, message };
        match self.conditions.iter_mut().find(|it| it.type_ == type_) {
            Some(earlier) => *earlier = verdict,
            None => self.conditions.push(verdict),
        }
    }

    fn step(&mut self, text: String) {
        self.reasoning.steps.push(text);
    }
}

impl Verdict {
    pub fn condition(&self) -> Condition {
        Condition::new(self.type_, self.holds, self.reason, &self.message)
    }
}
