//! The count that one metric calls for. The arithmetic is exact, in whole thousandths.

use std::cmp::Ordering;

use navarch_api::Quantity;
use navarch_api::autoscaling::report::{PodGroup, PodSums, Reading, Report};
use navarch_api::autoscaling::{FederatedHpa, Goal, HpaSpec, MetricValue, ScalingRules, Source};

use super::Workload;

/// In thousandths.
const USUAL_TOLERANCE: i64 = 100;

pub struct Proposed {
    pub replicas: i32,
    pub value: MetricValue,
}

/// Goes by the clusters that have read the metric at `position`. The others are taken to be like them.
pub fn propose(autoscaler: &FederatedHpa, position: usize, workload: &Workload) -> Result<Proposed, String> {
    let metric = &autoscaler.spec.metrics[position];
    let ((source, _), goal) = metric.source().zip(metric.goal()).ok_or("it has no target")?;
    let heard = Heard::of(position, workload)?;
    let mut scale = Scale { spec: &autoscaler.spec, workload, shares: heard.shares };
    let value = match source {
        Source::Resource { name, .. } => return by_pods(&scale, heard.sums(), goal, name == "memory"),
        Source::Pods(_) => return by_pods(&scale, heard.sums(), goal, false),
        Source::External(_) if !autoscaler.sums_external_metrics() => heard.values().max().unwrap_or_default(),
        Source::Object(..) | Source::External(_) => heard.values().fold(0, i64::saturating_add),
    };
    match goal {
        Goal::Total(target) => {
            let ready = heard.total(|report| report.ready_pods.into());
            let ratio = Ratio::of(value.into(), target.milli().into());
            if ready == 0 {
                return Err("no pod is ready".into());
            }
            let replicas = if scale.tolerates(ratio) { workload.current } else { scale.replicas(ratio, ready) };
            Ok(Proposed { replicas, value: MetricValue { value: Some(Quantity::from_milli(value)), ..<_>::default() } })
        }
        Goal::Average(target) => {
            let mut pods = heard.total(|report| report.status_replicas.into());
            if matches!(source, Source::External(_)) && !autoscaler.sums_external_metrics() {
                // Every cluster sees the whole of it, so it is for the pods of the silent ones too.
                scale.shares = workload.clusters.iter().map(|it| i128::from(it.share)).sum();
                pods += scale.shares - heard.shares;
            }
            let (pods, target) = (pods.max(1), i128::from(target.milli()));
            let replicas = match scale.tolerates(Ratio::of(value.into(), target.saturating_mul(pods))) {
                true => scale.replicas(Ratio::of(1, 1), pods),
                false => scale.replicas(Ratio::of(value.into(), target), 1),
            };
            let average_value = Some(amount(divide_up(value.into(), pods), false));
            Ok(Proposed { replicas, value: MetricValue { average_value, ..MetricValue::default() } })
        }
        Goal::Utilization(_) => Err("only a resource has a utilization".into()),
    }
}

fn by_pods(scale: &Scale, sums: PodSums, goal: Goal, is_bytes: bool) -> Result<Proposed, String> {
    let PodSums { ready, unready, missing, .. } = sums;
    let (usage, current) = (i128::from(sums.usage.max(0)), scale.workload.current);
    if ready.pods == 0 {
        return Err("no ready pod has a sample".into());
    }
    let mut value =
        MetricValue { average_value: Some(amount(usage / i128::from(ready.pods), is_bytes)), ..<_>::default() };
    let level = |usage: i128, pods: PodGroup| match goal {
        Goal::Utilization(_) => usage.saturating_mul(100) / i128::from(pods.requests.max(1)),
        Goal::Average(_) | Goal::Total(_) => usage / i128::from(pods.pods),
    };
    // What the pods without a sample are taken to use when the others call for fewer.
    let (target, assumed) = match goal {
        Goal::Utilization(_) if ready.requests <= 0 => return Err("the pods request none of it".into()),
        Goal::Utilization(percent) => {
            value.average_utilization = Some(saturated(level(usage, ready)));
            (i128::from(percent), i128::from(missing.requests) * i128::from(percent.max(100)) / 100)
        }
        Goal::Average(target) | Goal::Total(target) => {
            (target.milli().into(), i128::from(target.milli()) * i128::from(missing.pods))
        }
    };
    let first = Ratio::of(level(usage, ready), target);
    let direction = first.direction();
    if missing.pods == 0 && (unready.pods == 0 || direction.is_le()) {
        let replicas = if scale.tolerates(first) { current } else { scale.replicas(first, ready.pods.into()) };
        // The extra pods of a rolling update are no reason to grow.
        let replicas = if direction.is_lt() { replicas.min(current) } else { replicas };
        return Ok(Proposed { replicas, value });
    }
    // The pods that are not known count against the change, whichever way that goes.
    let (usage, counted) = match direction {
        Ordering::Greater => (usage, ready.plus(missing).plus(unready)),
        Ordering::Less => (usage + assumed, ready.plus(missing)),
        Ordering::Equal => (usage, ready),
    };
    let second = Ratio::of(level(usage, counted), target);
    let replicas = scale.replicas(second, counted.pods.into());
    let is_certain = !scale.tolerates(second) && second.direction() == direction && replicas.cmp(&current) == direction;
    Ok(Proposed { replicas: if is_certain { replicas } else { current }, value })
}

/// The clusters that have read one metric.
struct Heard<'a> {
    readings: Vec<(&'a Report, &'a Reading)>,
    shares: i128,
}

impl<'a> Heard<'a> {
    fn of(position: usize, workload: &'a Workload) -> Result<Self, String> {
        let (mut heard, mut problem) = (Self { readings: Vec::new(), shares: 0 }, None);
        for answer in &workload.clusters {
            match answer.report.as_ref().map(|report| (report, report.readings.get(position))) {
                Err(why) | Ok((_, Some(Reading::Failed(why)))) => {
                    problem.get_or_insert_with(|| format!("{}: {why}", answer.cluster));
                }
                Ok((_, None)) => {}
                Ok((report, Some(reading))) => {
                    heard.readings.push((report, reading));
                    heard.shares += i128::from(answer.share);
                }
            }
        }
        if heard.shares > 0 { Ok(heard) } else { Err(problem.unwrap_or_else(|| "no cluster has a replica".into())) }
    }

    fn sums(&self) -> PodSums {
        self.readings.iter().fold(PodSums::default(), |all, (_, reading)| match reading {
            Reading::Pods(sums) => all.plus(*sums),
            _ => all,
        })
    }

    fn values(&self) -> impl Iterator<Item = i64> {
        self.readings.iter().filter_map(|(_, reading)| match reading {
            Reading::Value(value) => Some((*value).max(0)),
            _ => None,
        })
    }

    fn total(&self, count: impl Fn(&Report) -> i128) -> i128 {
        self.readings.iter().map(|(report, _)| count(report).max(0)).sum()
    }
}

/// Turns pods in the clusters into replicas of the template.
struct Scale<'a> {
    spec: &'a HpaSpec,
    workload: &'a Workload,
    /// The replicas of the clusters whose pods are counted.
    shares: i128,
}

impl Scale<'_> {
    fn replicas(&self, ratio: Ratio, pods: i128) -> i32 {
        let needed = ratio.value.saturating_mul(pods).saturating_mul(self.workload.scheduled.into());
        saturated(divide_up(needed, ratio.target.saturating_mul(self.shares)))
    }

    fn tolerates(&self, ratio: Ratio) -> bool {
        let rules = self.spec.behavior.as_ref().and_then(|behavior| match ratio.direction() {
            Ordering::Greater => behavior.scale_up.as_ref(),
            _ => behavior.scale_down.as_ref(),
        });
        let tolerance = rules.and_then(|it: &ScalingRules| it.tolerance).map_or(USUAL_TOLERANCE, Quantity::milli);
        (ratio.value - ratio.target).abs().saturating_mul(1000) <= ratio.target.saturating_mul(tolerance.into())
    }
}

/// A metric over its target.
#[derive(Clone, Copy)]
struct Ratio {
    value: i128,
    target: i128,
}

impl Ratio {
    fn of(value: i128, target: i128) -> Self {
        Self { value, target: target.max(1) }
    }

    fn direction(self) -> Ordering {
        self.value.cmp(&self.target)
    }
}

pub fn divide_up(dividend: i128, divisor: i128) -> i128 {
    let divisor = divisor.max(1);
    dividend / divisor + i128::from(dividend % divisor > 0)
}

pub fn saturated(number: i128) -> i32 {
    number.clamp(0, i32::MAX.into()) as i32
}

pub fn amount(thousandths: i128, is_bytes: bool) -> Quantity {
    let thousandths = i64::try_from(thousandths).unwrap_or(i64::MAX);
    if is_bytes { Quantity::from_bytes(thousandths / 1000) } else { Quantity::from_milli(thousandths) }
}
