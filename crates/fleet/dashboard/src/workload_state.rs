//! One word for how a workload stands, from its copies, its scheduling and its rollout.

use navarch_api::keys::condition::{SCHEDULED, SETTLED};
use navarch_api::rollout::{Phase, RolloutStatus};
use navarch_api::{abridge, condition};
use navarch_inspect::{DeliveryState, WorkloadStatus};
use serde::{Deserialize, Serialize};

/// How many clusters a note names.
const NAMED: usize = 3;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WorkloadState {
    Unschedulable,
    Failed,
    RolloutFailed,
    Unhealthy,
    Stuck,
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
    /// With what is behind it, if there is something to say.
    pub fn of(workload: &WorkloadStatus, rollout: Option<&RolloutStatus>) -> (Self, String) {
        let unmet = |type_, state| {
            let condition = condition::find(&workload.binding.status.conditions, type_).filter(|it| !it.is_true())?;
            Some((state, condition.message.clone()))
        };
        let rollout = rollout.and_then(|it| Some((Self::of_phase(it.phase)?, it.message.clone())));
        let others = [unmet(SCHEDULED, Self::Unschedulable), unmet(SETTLED, Self::Moving), rollout];
        others.into_iter().flatten().chain([Self::of_copies(workload)]).min().unwrap_or((Self::Pending, String::new()))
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

    fn of_copies(workload: &WorkloadStatus) -> (Self, String) {
        let Some(worst) = workload.delivery.iter().min_by_key(|copy| Self::from(copy.state)) else {
            return (Self::Pending, "it has no cluster yet".into());
        };
        let state = Self::from(worst.state);
        if state.group() == Group::Fine {
            return (state, String::new());
        }
        let is_down = state == Self::ClusterNotReady;
        let alike =
            workload.delivery.iter().filter(|it| it.state == worst.state && (is_down || it.message == worst.message));
        let alike: Vec<_> = alike.map(|copy| copy.cluster.as_str()).collect();
        let names = abridge(&alike, NAMED);
        (state, format!("{names}: {}", if is_down { "the cluster is not ready" } else { &worst.message }))
    }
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
