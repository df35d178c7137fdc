//! How far the count follows a recommendation: the stabilization windows, the rate limits and the bounds.

use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};
use navarch_api::autoscaling::{
    ABLE_TO_SCALE, Change, HpaSpec, PolicyType, SCALING_LIMITED, ScalingPolicy, ScalingRules, SelectPolicy,
};

use super::Decision;
use super::proposal::{divide_up, saturated};

const USUAL_DOWN_WINDOW: i32 = 300;

/// What an autoscaler remembers from one pass to the next.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Each with the last time at which it was made.
    recommendations: Vec<(Timestamp, i32)>,
    pub changes: Vec<Change>,
}

impl History {
    /// What was recommended before now is not known, so the current count holds for one window.
    pub fn starting_at(current: i32, changes: Vec<Change>, now: Timestamp) -> Self {
        Self { recommendations: vec![(now, current)], changes }
    }

    /// `added` is what the pass has really added to the count, or if negative removed.
    pub fn record(&mut self, spec: &HpaSpec, recommended: i32, added: i32, now: Timestamp) {
        let (up, down) = windows(spec);
        self.recommendations.retain(|(time, earlier)| *earlier != recommended && is_within(*time, up.max(down), now));
        self.recommendations.push((now, recommended));
        self.changes.extend((added != 0).then(|| Change { time: now.into(), replicas: added }));
        let rules = spec.behavior.iter().flat_map(|it| it.scale_up.iter().chain(&it.scale_down));
        let longest = rules.flat_map(|it| it.policies.iter().flatten()).map(|it| it.period_seconds).max();
        self.changes.retain(|change| is_within(change.time.0, longest.unwrap_or(0), now));
    }

    fn recommended(&self, seconds: i32, now: Timestamp) -> impl Iterator<Item = i32> {
        self.recommendations.iter().filter(move |(time, _)| is_within(*time, seconds, now)).map(|(_, it)| *it)
    }

    /// The count when the policy's period began.
    fn start(&self, policy: &ScalingPolicy, current: i32, now: Timestamp) -> i128 {
        let recent = self.changes.iter().filter(|change| is_within(change.time.0, policy.period_seconds, now));
        i128::from(current) - recent.map(|change| i128::from(change.replicas)).sum::<i128>()
    }
}

/// Sets the count that the decision's recommendation leads to. `current` is within the bounds.
pub fn follow(spec: &HpaSpec, current: i32, history: &History, now: Timestamp, decision: &mut Decision) {
    let stable = stabilize(spec, current, history, now, decision);
    let (up, down) = match &spec.behavior {
        Some(behavior) => (
            limit(behavior.scale_up.as_ref(), Ordering::Greater, current, history, now),
            limit(behavior.scale_down.as_ref(), Ordering::Less, current, history, now),
        ),
        None => (current.saturating_mul(2).max(4), 0),
    };
    let (desired, reason, message) = if stable > up && up < spec.max_replicas {
        (up, "ScaleUpLimit", "the count may not rise any faster")
    } else if stable > spec.max_replicas {
        (spec.max_replicas, "TooManyReplicas", "the metrics call for more than maxReplicas")
    } else if stable < down && down > spec.min() {
        (down, "ScaleDownLimit", "the count may not fall any faster")
    } else if stable < spec.min() {
        (spec.min(), "TooFewReplicas", "the metrics call for fewer than minReplicas")
    } else {
        (stable, "DesiredWithinRange", "no bound or policy limits the count")
    };
    decision.set(SCALING_LIMITED, desired != stable, reason, message.into());
    if desired != stable {
        decision.step(format!("{message}, so it is {desired}"));
    }
    decision.desired = desired;
}

fn stabilize(spec: &HpaSpec, current: i32, history: &History, now: Timestamp, decision: &mut Decision) -> i32 {
    let (recommended, (up, down)) = (decision.recommended, windows(spec));
    let lowest = history.recommended(up, now).fold(recommended, i32::min);
    let highest = history.recommended(down, now).fold(recommended, i32::max);
    let stable = if spec.behavior.is_some() { current.max(lowest).min(highest) } else { highest };
    let (reason, message) = match stable.cmp(&recommended) {
        Ordering::Equal => ("ReadyForNewScale", "no stabilization window holds the count".to_owned()),
        Ordering::Less => ("ScaleUpStabilized", format!("a lower recommendation of the last {up} s holds the count")),
        Ordering::Greater => {
            ("ScaleDownStabilized", format!("a higher recommendation of the last {down} s holds the count"))
        }
    };
    if stable != recommended {
        decision.step(format!("{message} at {stable}"));
    }
    if stable > current && recommended <= current {
        decision.cause = format!("a metric was above its target in the last {down} s");
    }
    decision.set(ABLE_TO_SCALE, true, reason, message);
    stable
}

/// The furthest count in one direction. It is never on the other side of `current`.
fn limit(rules: Option<&ScalingRules>, direction: Ordering, current: i32, history: &History, now: Timestamp) -> i32 {
    let Some(rules) = rules else { return current };
    let allowance = |policy: &ScalingPolicy| {
        let (start, value, current) =
            (history.start(policy, current, now), i128::from(policy.value), i128::from(current));
        match (policy.type_, direction.is_gt()) {
            (PolicyType::Pods, true) => start + value - current,
            (PolicyType::Percent, true) => divide_up(start * (100 + value), 100) - current,
            (PolicyType::Pods, false) => current - (start - value),
            (PolicyType::Percent, false) => current - start * (100 - value) / 100,
        }
    };
    let allowances = rules.policies.iter().flatten().map(allowance);
    let chosen = match rules.select_policy.unwrap_or_default() {
        SelectPolicy::Max => allowances.max(),
        SelectPolicy::Min => allowances.min(),
        SelectPolicy::Disabled => None,
    };
    let change = saturated(chosen.unwrap_or(0));
    if direction.is_gt() { current.saturating_add(change) } else { current - change }
}

/// The seconds of the window for scaling up, and of that for scaling down.
fn windows(spec: &HpaSpec) -> (i32, i32) {
    let behavior = spec.behavior.as_ref();
    let up = behavior.and_then(|it| it.scale_up.as_ref()?.stabilization_window_seconds);
    let down = behavior.and_then(|it| it.scale_down.as_ref()?.stabilization_window_seconds);
    (up.unwrap_or(0), down.unwrap_or(USUAL_DOWN_WINDOW))
}

fn is_within(time: Timestamp, seconds: i32, now: Timestamp) -> bool {
    seconds > 0 && now.duration_since(time) < SignedDuration::from_secs(seconds.into())
}
