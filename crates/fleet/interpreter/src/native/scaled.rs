//! Counters in the template's own terms: how far the fleet has come, as a share of what the template asks for.

use serde_json::Value;

use super::Outcome;
use super::rollout::{Rollout, asked_for};
use super::summary::{Counters, write};
use crate::json::{self, int};

/// One cluster's progress.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub has: i64,
    pub asked_for: i64,
}

/// The share of `wanted` that the clusters have reached, rounded down. One cluster's surplus makes up for no other's
/// lack. `None` is a cluster that has not reported: it has nothing, and is taken to be as large as the largest.
pub(super) fn scale(parts: &[Option<Part>], wanted: i64) -> i64 {
    let largest = parts.iter().flatten().map(|part| part.asked_for).max().unwrap_or(0).max(1);
    let (mut reached, mut total) = (0, 0);
    for part in parts {
        let Part { has, asked_for } = part.unwrap_or(Part { has: 0, asked_for: largest });
        reached += i128::from(has.min(asked_for).max(0));
        total += i128::from(asked_for.max(0));
    }
    match total {
        0 if parts.is_empty() => 0,
        // Overrides or autoscalers have scaled every copy to zero, so nothing is missing.
        0 => wanted,
        _ => reached.saturating_mul(wanted.into()).checked_div(total).and_then(|it| it.try_into().ok()).unwrap_or(0),
    }
}

/// Sets each counter to the fleet's share of `spec.replicas`. The order among the counters, which kube-apiserver
/// checks, is kept: all are scaled alike.
pub(super) fn write_counters(template: &mut Value, rollout: &Rollout, counters: &Counters, is_done: bool) -> Outcome {
    let wanted = json::count(template, "/spec/replicas")?.unwrap_or(0).into();
    for field in counters.always.iter().chain(counters.unless_zero) {
        let path = format!("/{field}");
        let part = |report| Some(Part { has: int(report, &path), asked_for: asked_for(report) });
        let mut parts: Vec<_> = rollout.current_reports().map(part).collect();
        for report in rollout.earlier_reports() {
            // Its pods serve, but none is of this generation.
            let earlier = report.and_then(part);
            parts.push(if *field == "updatedReplicas" { earlier.map(|it| Part { has: 0, ..it }) } else { earlier });
        }
        // A cluster may be all that it was asked for, and yet far from a new count that finds no room.
        let pods = parts.iter().flatten().fold(0, |sum, part| part.has.saturating_add(sum));
        let share = scale(&parts, wanted);
        set(template, counters, field, if is_done { share } else { share.min(pods) })?;
    }
    Ok(())
}

/// Keeps these counters below `spec.replicas`, for a fleet that is not done though its counters say so.
pub(super) fn hold_back(template: &mut Value, counters: &Counters, fields: &[&str]) -> Outcome {
    let most = int(template, "/spec/replicas").saturating_sub(1).max(0);
    for field in fields {
        let count = int(template, &format!("/status/{field}"));
        set(template, counters, field, count.min(most))?;
    }
    Ok(())
}

fn set(template: &mut Value, counters: &Counters, field: &str, count: i64) -> Outcome {
    if counters.always.contains(&field) {
        return json::set(template, &format!("/status/{field}"), count);
    }
    write(template, field, count)
}
