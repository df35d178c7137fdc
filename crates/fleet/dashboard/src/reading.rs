//! The hub at one moment, with what every view asks of it worked out once.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::cluster::Cluster;
use navarch_api::rollout::StagedRollout;
use navarch_inspect::{ClusterStatus, Loss, Status, Trouble, Watched, WorkloadStatus};
use navarch_planner::Skips;
use parking_lot::Mutex;

use crate::access::Rights;
use crate::workload_state::WorkloadState;

pub struct Reading {
    pub(crate) taken: Timestamp,
    pub(crate) watched: Watched,
    pub(crate) rights: Rights,
    /// Whether only one namespace was asked for.
    pub(crate) is_narrowed: bool,
    /// In name order.
    pub(crate) clusters: Vec<ClusterStatus>,
    /// Worst first, and of equals those with replicas first.
    pub(crate) workloads: Vec<Workload>,
    pub(crate) troubles: Vec<Trouble>,
    /// By each of their objects.
    pub(crate) rollouts: BTreeMap<ObjectRef, Arc<StagedRollout>>,
    pub(crate) releases: Vec<Arc<StagedRollout>>,
    /// The last one asked for, since turning its pages asks again.
    pub(crate) loss: Mutex<Option<(String, Arc<Loss>)>>,
}

pub(crate) struct Workload {
    pub status: WorkloadStatus,
    pub state: WorkloadState,
    pub note: String,
    /// What a search looks in, in lower case.
    pub words: String,
}

impl Reading {
    pub fn new(mut watched: Watched, taken: Timestamp) -> Self {
        watched.clusters.iter_mut().for_each(|clusters| clusters.sort_by(|a, b| a.name().cmp(b.name())));
        let (Status { problems, clusters, workloads, .. }, mut releases) =
            (watched.status(taken), watched.rollouts(taken));
        let rollouts =
            BTreeMap::from_iter(releases.iter().flat_map(|it| it.members().map(|object| (object, it.clone()))));
        releases.retain(|rollout| rollout.is_release());
        let judge = |status: WorkloadStatus| {
            let (state, note) = WorkloadState::of(&status, rollouts.get(&status.id).map(|it| &it.status));
            let policy = status.policy.as_ref().map_or("", |policy| &policy.name);
            Workload { words: format!("{} {policy}", status.id).to_lowercase(), status, state, note }
        };
        let mut workloads: Vec<_> = workloads.into_iter().map(judge).collect();
        workloads.sort_by(|a, b| a.rank().cmp(&b.rank()));
        let (rights, loss) = Default::default();
        Self {
            taken,
            watched,
            rights,
            is_narrowed: false,
            clusters,
            workloads,
            troubles: problems,
            rollouts,
            releases,
            loss,
        }
    }

    pub(crate) fn cluster(&self, name: &str) -> Option<&Arc<Cluster>> {
        let clusters = self.watched.clusters.as_ref()?;
        Some(&clusters[clusters.binary_search_by(|cluster| cluster.name().cmp(name)).ok()?])
    }

    pub(crate) fn loss(&self, cluster: &str, skips: &Skips) -> Option<Arc<Loss>> {
        let mut last = self.loss.lock();
        if last.as_ref().is_none_or(|(name, _)| name != cluster) {
            *last = Some((cluster.to_owned(), Arc::new(self.watched.loss(cluster, skips, self.taken)?)));
        }
        last.as_ref().map(|(_, loss)| loss.clone())
    }
}

impl Workload {
    /// An object whose health is not known is no worse than a healthy one.
    fn rank(&self) -> (WorkloadState, bool, &ObjectRef) {
        (self.state.min(WorkloadState::Applied), self.status.replicas.is_empty(), &self.status.id)
    }
}
