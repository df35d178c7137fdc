//! The hub at one moment, with what every view asks of it worked out once.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::cluster::Cluster;
use navarch_api::rollout::StagedRollout;
use navarch_inspect::{ClusterStatus, Loss, Status, Trouble, Watched, WorkloadStatus};
use navarch_planner::Skips;
use navarch_runtime::Resource;
use parking_lot::Mutex;

use crate::access::{Access, Rights};
use crate::causes::CauseCache;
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
    /// Beside those of the workloads themselves.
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
    pub fn new(watched: Watched, taken: Timestamp) -> Self {
        Self::of(watched.status(taken), watched, taken)
    }

    /// As of now, with what the members have said.
    pub(crate) fn explained(watched: Watched, cache: &CauseCache) -> Self {
        let taken = Timestamp::now();
        let mut status = watched.status(taken);
        status.add_causes(&cache.causes(&status.workloads));
        Self::of(status, watched, taken)
    }

    pub(crate) fn of(status: Status, mut watched: Watched, taken: Timestamp) -> Self {
        let others = status.other_problems().len();
        let Status { mut problems, clusters, workloads, .. } = status;
        problems.truncate(others);
        let mut of_copies = BTreeMap::<_, Vec<_>>::new();
        for problem in problems.iter().filter(|problem| !problem.clusters.is_empty()) {
            of_copies.entry(&problem.id).or_default().push(problem);
        }
        watched.clusters.iter_mut().for_each(|clusters| clusters.sort_by(|a, b| a.name().cmp(b.name())));
        let mut releases = watched.rollouts(taken);
        let rollouts =
            BTreeMap::from_iter(releases.iter().flat_map(|it| it.members().map(|object| (object, it.clone()))));
        releases.retain(|rollout| rollout.is_release());
        let judge = |status: WorkloadStatus| {
            let others = of_copies.get(&status.id).map_or(&[][..], Vec::as_slice);
            let (state, note) = WorkloadState::of(&status, rollouts.get(&status.id).map(|it| &it.status), others);
            let policy = status.policy.as_ref().map_or("", |policy| &policy.name);
            let words = format!("{} {}/{} {policy}", status.id, status.id.kind, status.id.name).to_lowercase();
            Workload { words, status, state, note }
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

    /// Whether the hub is known to have no such namespace.
    pub(crate) fn lacks_namespace(&self, name: &str) -> bool {
        let mut rules = self.watched.rules.iter();
        *self.rights.of(&Resource::NAMESPACES.plural) == Access::Granted
            && !self.workloads.iter().any(|workload| workload.status.id.namespace == name)
            && !rules.any(|rule| rule["kind"] == "Namespace" && rule["metadata"]["name"] == name)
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
