//! How far one copy has come, from what the controllers last reported.

use navarch_api::binding::{AggregatedStatusItem, ReasonCode, Severity};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::condition;
use navarch_api::keys::condition::READY;
use navarch_api::work::{ResourceHealth, Update};
use navarch_planner::status::PENDING;
use serde::Serialize;

use crate::Note;

#[derive(Clone, Debug, Serialize)]
pub struct Delivery {
    pub cluster: String,
    pub state: DeliveryState,
    pub message: String,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum DeliveryState {
    /// The member refused the manifest, the object there is someone else's, or no manifest could be made.
    Failed,
    ClusterNotReady,
    /// Applied, and too few of its pods serve. A first start passes through this state.
    Unhealthy,
    /// Its old pods serve, and the new ones do not come.
    Stuck,
    /// It serves while its pods are being replaced.
    Updating,
    /// The cluster has not answered for the current manifest yet.
    Pending,
    /// The cluster keeps what it has, on purpose.
    Held,
    /// Applied, with no word on its health.
    Applied,
    Healthy,
}

impl Delivery {
    /// `unready` is the cluster's [`unreadiness`]. `blocked` is what the plan says is in the way, with the state that
    /// it amounts to.
    pub(crate) fn of(
        name: &str,
        unready: Option<String>,
        blocked: Option<(DeliveryState, &Note)>,
        report: Option<&AggregatedStatusItem>,
    ) -> Self {
        let (state, message) = match (blocked, unready, report) {
            (Some((state, why)), ..) => (state, why.message.clone()),
            (_, Some(why), _) => (DeliveryState::ClusterNotReady, why),
            (.., Some(report)) if report.applied => applied(report),
            (.., Some(AggregatedStatusItem { applied_message: why, reason, .. })) if !why.is_empty() => {
                (unapplied(*reason), why.clone())
            }
            _ => (DeliveryState::Pending, PENDING.into()),
        };
        Self { cluster: name.into(), state, message: crate::drift::add_to(message, report) }
    }
}

/// Why the cluster is not ready, if it is not.
pub fn unreadiness(cluster: Option<&Cluster>) -> Option<String> {
    let Some(cluster) = cluster else { return Some("the cluster is not in the fleet".into()) };
    match condition::find(&cluster.status.conditions, READY) {
        Some(ready) if ready.is_true() => None,
        Some(ready) => Some(format!("not ready since {}: {}", ready.last_transition_time, ready.message)),
        None if cluster.spec.sync_mode == ClusterSyncMode::Pull => Some("its agent has not reported yet".into()),
        None => Some("the cluster has not been reached yet".into()),
    }
}

/// A message without a code is a member's own, from a Work's status.
fn unapplied(code: Option<ReasonCode>) -> DeliveryState {
    match code.map(ReasonCode::severity) {
        Some(Severity::Held) => DeliveryState::Held,
        Some(Severity::Pending) => DeliveryState::Pending,
        Some(Severity::Failed) | None => DeliveryState::Failed,
    }
}

fn applied(report: &AggregatedStatusItem) -> (DeliveryState, String) {
    let count = |field: &str| report.status.as_ref()?[field].as_i64();
    let ready = count("replicas").map(|all| format!("{} of {all} pods ready", count("readyReplicas").unwrap_or(0)));
    match report.health {
        Some(ResourceHealth::Healthy) => (DeliveryState::Healthy, ready.unwrap_or_default()),
        Some(ResourceHealth::Unhealthy) => match Update::of(report.status.as_deref()).filter(|update| update.serving) {
            Some(Update { stuck: true, .. }) => {
                (DeliveryState::Stuck, "its update is stuck, and the old pods serve".into())
            }
            Some(_) => (DeliveryState::Updating, ready.unwrap_or("its pods are being replaced".into())),
            None => (DeliveryState::Unhealthy, ready.unwrap_or("applied, but not healthy".into())),
        },
        _ => (DeliveryState::Applied, "its health is not known".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_no_failure() {
        assert_eq!(unapplied(Some(ReasonCode::Lazy)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::Purging)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::EarlierRevision)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::Replacing)), DeliveryState::Pending);
        assert_eq!(unapplied(Some(ReasonCode::ApplyFailed)), DeliveryState::Failed);
    }
}
