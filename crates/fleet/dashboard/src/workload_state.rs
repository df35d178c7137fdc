//! One word for how a workload stands, from its copies, its scheduling and its rollout.

use navarch_api::keys::condition::{SCHEDULED, SETTLED};
use navarch_api::rollout::{Phase, RolloutStatus};
use navarch_api::{abridge, condition};
use navarch_inspect::{Alike, DeliveryState, Trouble, WorkloadStatus};
use serde::{Deserialize, Serialize};

/// How many clusters a note names, and of how many sorts of copy it tells.
const NAMED: usize = 3;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WorkloadState {
    Outage,
    Unschedulable,
    Failed,
    RolloutFailed,
    Unhealthy,
    Stuck,
    /// A copy may work, and is not what the hub would have it be.
    Diverged,
    ClusterNotReady,
    AwaitingApproval,
    RollingOut,
    Moving,
    Updating,
    Pending,
    Held,
    Applied,
    Healthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Group {
    Attention,
    Changing,
    Fine,
}

impl WorkloadState {
    /// With what is behind it, if there is something to say. Of a workload that needs attention, that is every fault.
    /// `diverged` is what `status` has against its copies, beside how they fare.
    pub fn of(workload: &WorkloadStatus, rollout: Option<&RolloutStatus>, diverged: &[&Trouble]) -> (Self, String) {
        let unmet = |type_| condition::find(&workload.binding.status.conditions, type_).filter(|it| !it.is_true());
        let mut notes = Vec::from_iter(workload.outage.clone().map(|why| (Self::Outage, why)));
        notes.extend(match (unmet(SCHEDULED), &workload.obstacle) {
            (Some(failure), _) => Some((Self::Unschedulable, failure.message.clone())),
            (None, Some(obstacle)) => Some((Self::Stuck, obstacle.clone())),
            (None, None) => unmet(SETTLED).map(|wait| (Self::Moving, wait.message.clone())),
        });
        notes.extend(rollout.and_then(|it| Some((Self::of_phase(it.phase)?, it.message.clone()))));
        notes.extend(Self::of_copies(workload));
        notes.extend(diverged.iter().take(NAMED).map(|it| (Self::Diverged, tell(&it.clusters, &it.message))));
        notes.sort_by_key(|(state, _)| *state);
        let Some((worst, note)) = notes.first().cloned() else {
            let note = if workload.state == DeliveryState::Pending { "it has no cluster yet" } else { "" };
            return (workload.state.into(), note.into());
        };
        notes.retain(|(state, _)| state.group() == Group::Attention);
        if notes.is_empty() {
            return (worst, note);
        }
        (worst, Vec::from_iter(notes.into_iter().map(|(_, note)| note)).join("\n"))
    }

    pub fn group(self) -> Group {
        match self {
            _ if self <= Self::AwaitingApproval => Group::Attention,
            Self::Applied | Self::Healthy => Group::Fine,
            _ => Group::Changing,
        }
    }

    pub fn of_phase(phase: Phase) -> Option<Self> {
        match phase {
            Phase::Failed | Phase::RollingBack | Phase::RolledBack => Some(Self::RolloutFailed),
            Phase::AwaitingApproval => Some(Self::AwaitingApproval),
            Phase::Progressing => Some(Self::RollingOut),
            Phase::Paused => Some(Self::Held),
            Phase::Complete => None,
        }
    }

    /// Those that are not fine.
    fn of_copies(workload: &WorkloadStatus) -> Vec<(Self, String)> {
        let mut alike =
            workload.alike(|state| state != DeliveryState::ClusterNotReady && state < DeliveryState::Applied);
        let rest = alike.split_off(alike.len().min(NAMED));
        let told = alike.iter().map(|Alike { state, clusters, message }| ((*state).into(), tell(clusters, message)));
        let mut notes = Vec::from_iter(told);
        let broken = Vec::from_iter(rest.into_iter().filter(|it| it.state.is_broken()).flat_map(|it| it.clusters));
        if !broken.is_empty() {
            notes.push((Self::Stuck, tell(&broken, "other faults")));
        }
        let down = workload.delivery.iter().filter(|copy| copy.state == DeliveryState::ClusterNotReady);
        let down = Vec::from_iter(down.map(|copy| copy.cluster.as_str()));
        if !down.is_empty() && workload.outage.is_none() {
            notes.push((Self::ClusterNotReady, tell(&down, "the cluster is not ready")));
        }
        notes
    }
}

fn tell(clusters: &[impl AsRef<str>], message: &str) -> String {
    format!("{}: {message}", abridge(clusters, NAMED))
}

impl From<DeliveryState> for WorkloadState {
    fn from(state: DeliveryState) -> Self {
        match state {
            DeliveryState::Failed => Self::Failed,
            DeliveryState::ClusterNotReady => Self::ClusterNotReady,
            DeliveryState::Unhealthy => Self::Unhealthy,
            DeliveryState::Stuck => Self::Stuck,
            DeliveryState::Updating => Self::Updating,
            DeliveryState::Pending => Self::Pending,
            DeliveryState::Held => Self::Held,
            DeliveryState::Applied => Self::Applied,
            DeliveryState::Healthy => Self::Healthy,
        }
    }
}
