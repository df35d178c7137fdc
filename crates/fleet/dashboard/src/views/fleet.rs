//! Clusters and hosted control planes, and what needs a person.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::keys::condition::READY;
use navarch_api::kinds::{CLUSTER, POLICY_GROUP, RESOURCE_BINDING};
use navarch_api::rollout::STAGED_ROLLOUT;
use navarch_api::{Labels, Time, condition};
use navarch_hosted::api::{State, TENANT, TenantControlPlane};
use navarch_hosted::membership::{CLUSTER_NAME, JOINED};
use navarch_inspect::{ClusterStatus, Trouble};
use serde::Serialize;

use super::grid;
use super::page::Page;
use super::row::{Count, Row};
use crate::Reading;
use crate::access::{Access, Notice, Rights};
use crate::hub::Hub;
use crate::reading::Workload;
use crate::workload_state::{Group, WorkloadState};

/// How many workloads, and how many other objects, the list of problems names.
const PROBLEMS: usize = 10;

#[derive(Serialize)]
struct Fleet<'a> {
    notices: Vec<Notice>,
    /// `None` if they may not be read.
    clusters: Option<Vec<Member<'a>>>,
    /// Whether the hub is known to have no workload at all.
    empty: bool,
    counts: BTreeMap<Group, usize>,
    /// How many workloads run nowhere.
    outages: usize,
    replicas: Count,
    /// Without the workloads whose only fault is a cluster that is down, or their release's.
    problems: Vec<Row<'a>>,
    /// Those of policies, releases, and clusters that are ready.
    others: Page<Other<'a>>,
    tenants: Vec<Tenant<'a>>,
}

#[derive(Serialize)]
struct Other<'a> {
    #[serde(flatten)]
    trouble: &'a Trouble,
    /// Set for a release.
    state: Option<WorkloadState>,
}

#[derive(Serialize)]
struct Member<'a> {
    #[serde(flatten)]
    status: &'a ClusterStatus,
    provider: &'a str,
    labels: &'a Labels,
    leaving: bool,
    /// Why it is not ready, and since when.
    why: &'a str,
    since: Option<Time>,
    capacity: BTreeMap<&'a str, Capacity>,
}

/// In cores, bytes or pods.
#[derive(Serialize)]
pub(super) struct Capacity {
    pub used: f64,
    pub total: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tenant<'a> {
    namespace: &'a str,
    name: &'a str,
    state: State,
    /// What it waits for, if anything.
    why: &'a str,
    version: &'a str,
    endpoint: &'a str,
    data_store: &'a str,
    joined_as: Option<&'a str>,
    #[serde(flatten)]
    pods: Count,
}

#[derive(Default)]
pub struct Hosting {
    tenants: Vec<Arc<TenantControlPlane>>,
    rights: Rights,
    is_named: bool,
}

impl Hosting {
    pub(crate) fn of(hub: &Hub) -> Self {
        // A server refuses a kind that it does not serve just as it refuses one that it does.
        let may_host = hub.has_host() || hub.discovery.lock().preferred(TENANT.group, TENANT.kind).is_some();
        let rights = Rights(may_host.then(|| hub.tenants.access()).into_iter().collect());
        Self { tenants: hub.tenants.values().unwrap_or_default(), rights, is_named: hub.has_host() }
    }

    fn notices(&self) -> Vec<Notice> {
        let is_wrong = self.is_named && *self.rights.of(TENANT.plural) == Access::Absent;
        let wrong = Notice::new("No hosting", "The cluster that was named as the host serves no TenantControlPlane.");
        let mut notices = self.rights.notices(&[TENANT.plural], "hosted control planes are not shown");
        notices.extend(self.rights.confinement(TENANT.plural).into_iter().chain(is_wrong.then_some(wrong)));
        notices
    }
}

pub fn view<'a>(reading: &'a Reading, hosting: &'a Hosting) -> impl Serialize {
    let mut clusters: Vec<_> =
        reading.clusters.iter().filter_map(|status| Some(member(status, reading.cluster(&status.name)?))).collect();
    clusters.sort_by_key(|Member { status, .. }| {
        (status.ready, status.ready_nodes >= status.nodes, status.taints.is_empty())
    });
    let mut tenants: Vec<_> = hosting.tenants.iter().map(|it| tenant(it)).collect();
    tenants.sort_by_key(|it| (!matches!(it.state, State::NotReady | State::Unknown), it.why.is_empty()));

    let (mut counts, mut ready, mut desired) = (BTreeMap::new(), 0_i64, 0_i64);
    for workload in &reading.workloads {
        *counts.entry(workload.state.group()).or_default() += 1;
        let total = Count::total(&workload.status);
        // A kind that reports no ready replicas, such as a Job, would otherwise look broken.
        if let Some(wanted) = total.desired.filter(|_| total.ready.is_some() || workload.state.group() != Group::Fine) {
            ready = ready.saturating_add(total.ready.unwrap_or(0).min(wanted));
            desired = desired.saturating_add(wanted);
        }
    }
    let broken = reading.workloads.iter().take_while(|it| it.state.group() == Group::Attention);
    let mut notices = reading.rights.notices(&[CLUSTER.plural], "clusters are not shown");
    notices.extend(grid::notices(reading).into_iter().chain(hosting.notices()));
    notices.extend(reading.rights.notices(&[STAGED_ROLLOUT.plural], "a rollout that has failed is not shown"));
    let is_told_elsewhere = |it: &Workload| match it.state {
        WorkloadState::ClusterNotReady => reading.watched.clusters.is_some(),
        WorkloadState::RolloutFailed | WorkloadState::AwaitingApproval => {
            reading.rollouts.get(&it.status.id).is_some_and(|it| it.is_release()) && it.status.troubles().is_empty()
        }
        _ => false,
    };
    Fleet {
        notices,
        empty: reading.workloads.is_empty() && !reading.rights.is_blind_to(RESOURCE_BINDING.plural),
        outages: reading.workloads.iter().take_while(|it| it.state == WorkloadState::Outage).count(),
        clusters: reading.watched.clusters.is_some().then_some(clusters),
        counts,
        replicas: Count { ready: Some(ready), desired: Some(desired) },
        problems: broken.filter(|it| !is_told_elsewhere(it)).take(PROBLEMS).map(Row::brief).collect(),
        others: others(reading),
        tenants,
    }
}

fn others(reading: &Reading) -> Page<Other<'_>> {
    let phases = BTreeMap::from_iter(reading.releases.iter().map(|release| (release.object(), release.status.phase)));
    let is_other = |Trouble { id, clusters, .. }: &&Trouble| match CLUSTER.includes(id) {
        true => reading.cluster(&id.name).is_none_or(|cluster| cluster.is_ready()),
        false if reading.watched.unclaimed.contains(id) => clusters.is_empty(),
        false => id.group == POLICY_GROUP || phases.contains_key(id),
    };
    let state = |trouble: &Trouble| {
        let state = WorkloadState::of_phase(*phases.get(&trouble.id)?);
        Some(state.filter(|state| state.group() == Group::Attention).unwrap_or(WorkloadState::Stuck))
    };
    let all = Vec::from_iter(reading.troubles.iter().filter(is_other));
    let items = all.iter().copied().take(PROBLEMS).map(|trouble| Other { trouble, state: state(trouble) }).collect();
    Page { items, number: 1, size: PROBLEMS, total: all.len() }
}

fn member<'a>(status: &'a ClusterStatus, cluster: &'a Cluster) -> Member<'a> {
    let ready = condition::find(&cluster.status.conditions, READY);
    Member {
        status,
        provider: &cluster.spec.provider,
        labels: cluster.labels(),
        leaving: cluster.is_terminating(),
        why: ready.map_or("it has not been heard from yet", |it| if it.is_true() { "" } else { &it.message }),
        since: ready.map(|it| it.last_transition_time),
        capacity: capacity(cluster),
    }
}

/// What pods request of CPU, memory and pod slots, where the cluster has any.
pub(super) fn capacity(cluster: &Cluster) -> BTreeMap<&'static str, Capacity> {
    let of = |name| {
        let summary = cluster.status.resource_summary.as_ref()?;
        let total = summary.allocatable.get(name).filter(|total| !total.is_zero())?.as_f64();
        Some((name, Capacity { used: summary.allocated.get(name).map_or(0.0, |used| used.as_f64()), total }))
    };
    ["cpu", "memory", "pods"].into_iter().filter_map(of).collect()
}

fn tenant(tenant: &TenantControlPlane) -> Tenant<'_> {
    use navarch_hosted::names::condition::{READY, RECONCILED};
    let status = &tenant.status;
    let unmet = |type_| condition::find(&status.conditions, type_).filter(|it| !it.is_true());
    let is_joined = condition::is_true(&status.conditions, JOINED);
    Tenant {
        namespace: tenant.namespace().unwrap_or_default(),
        name: tenant.name(),
        state: tenant.state(),
        why: [READY, RECONCILED, JOINED].into_iter().find_map(unmet).map_or("", |it| &it.message),
        version: &tenant.spec.kubernetes.version,
        endpoint: &status.control_plane_endpoint,
        data_store: &status.storage.data_store_name,
        joined_as: is_joined.then(|| tenant.annotation(CLUSTER_NAME).unwrap_or(tenant.name())),
        pods: Count {
            ready: Some(status.kubernetes_resources.deployment.ready_replicas.into()),
            desired: Some(tenant.spec.replicas().into()),
        },
    }
}
