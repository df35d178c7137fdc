//! A hub at a glance, from what its controllers last reported. It reads no template and decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::condition::SCHEDULED;
use navarch_api::keys::{self, annotation};
use navarch_api::policy::Policy;
use navarch_api::rollout::{STAGED_ROLLOUT, StagedRollout};
use navarch_api::{ObjectRef, condition, kinds};
use navarch_planner::brake::HeldRemovals;
use navarch_planner::{Overrides, PolicyRef, by_cluster};
use navarch_runtime::{Client, Key, Resource, Scope};
use serde::Serialize;
use serde_json::Value;

use crate::delivery::unreadiness;
use crate::hub::{Hub, Reach};
use crate::snapshot::{Snapshot, Source};
use crate::world::{OVERRIDES, POLICIES};
use crate::{Delivery, DeliveryState, Error, Note};

/// Longer than a Lease lasts, by a margin for this machine's clock.
const LEASE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct Status {
    pub problems: Vec<Trouble>,
    pub clusters: Vec<ClusterStatus>,
    /// Worst first.
    pub workloads: Vec<WorkloadStatus>,
    pub warnings: Vec<String>,
}

/// Something that needs a person.
#[derive(Debug, Serialize)]
pub struct Trouble {
    #[serde(flatten)]
    pub id: ObjectRef,
    /// Empty if the object as a whole is meant.
    pub clusters: Vec<String>,
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: String,
    pub sync_mode: ClusterSyncMode,
    pub ready: bool,
    pub kubernetes_version: String,
    pub region: String,
    pub nodes: i32,
    pub ready_nodes: i32,
    /// The percentage of each resource that pods request.
    pub requested: BTreeMap<String, i64>,
    pub taints: Vec<String>,
    /// How many of the workloads listed have a copy here.
    pub workloads: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub api_version: String,
    #[serde(flatten)]
    pub id: ObjectRef,
    pub policy: Option<PolicyRef>,
    pub scheduled: bool,
    /// The worst of its clusters', or `Failed` if it cannot be scheduled.
    pub state: DeliveryState,
    /// By cluster. Empty for an object that has no replicas.
    pub replicas: BTreeMap<String, i32>,
    pub delivery: Vec<Delivery>,
    /// What all this was read from.
    #[serde(skip)]
    pub binding: Arc<Binding>,
}

/// Covers one namespace, or all of them and the cluster-scoped objects too.
pub async fn status(client: &Client, namespace: Option<&str>, now: Timestamp) -> Result<Status, Error> {
    let mut hub = Hub::connect(client).await?;
    let snapshot = read(&mut hub, namespace, now).await?;
    let warnings = controllers_down(&hub, now).await.into_iter().chain(hub.warnings).collect();
    Ok(Status { warnings, ..sum_up(Some(&snapshot.clusters()), &snapshot.bindings(), &snapshot) })
}

/// `rules` holds the policies and rollouts. Where the clusters are not known, each is taken to be Ready.
pub fn sum_up(clusters: Option<&[Arc<Cluster>]>, bindings: &[Arc<Binding>], rules: &Snapshot) -> Status {
    let by_name: BTreeMap<_, _> = clusters.unwrap_or_default().iter().map(|it| (it.name(), &**it)).collect();
    let unready = |name: &str| clusters.and_then(|_| unreadiness(by_name.get(name).copied()));
    let mut problems: Vec<_> = (by_name.values().copied())
        .filter_map(cluster_trouble)
        .chain(held_removals(bindings))
        .chain(policy_troubles(rules))
        .chain(rollout_troubles(rules))
        .collect();
    let mut workloads = Vec::new();
    for binding in bindings.iter().filter(|binding| !binding.is_terminating()) {
        let workload = workload(binding, unready);
        problems.extend(workload_troubles(binding, &workload));
        problems.extend(crate::drift::troubles(binding));
        // A dependency that nothing needs any more keeps an empty binding.
        if binding.spec.placement.is_some() || !workload.delivery.is_empty() {
            workloads.push(workload);
        }
    }
    workloads.sort_by(|a, b| (a.state, &a.id).cmp(&(b.state, &b.id)));
    let mut copies = BTreeMap::<&str, usize>::new();
    workloads.iter().flat_map(|it| &it.delivery).for_each(|copy| *copies.entry(&copy.cluster).or_default() += 1);
    let clusters = by_name.iter().map(|(name, it)| summarize(it, copies.get(name).copied().unwrap_or(0))).collect();
    Status { problems, clusters, workloads, warnings: vec![] }
}

async fn read(hub: &mut Hub<'_>, namespace: Option<&str>, now: Timestamp) -> Result<Snapshot, Error> {
    let reach = namespace.map_or(Reach::Everything, |name| Reach::Namespaces([name.to_owned()].into()));
    let mut snapshot = Snapshot::new(Source::Hub, now);
    snapshot.add_clusters(hub.list_decoded(&kinds::PUBLIC_CLUSTER, &[Scope::all()]).await?);
    snapshot.add_bindings(hub.list_decoded(&kinds::RESOURCE_BINDING, &reach.scopes(true)).await?);
    if namespace.is_none() {
        let listed = hub.list_decoded(&kinds::CLUSTER_RESOURCE_BINDING, &[Scope::all()]).await;
        snapshot.add_bindings(hub.tolerate(listed)?);
    }
    for kind in [&POLICIES[..], &OVERRIDES, &[STAGED_ROLLOUT]].concat() {
        if kind.namespaced || namespace.is_none() {
            let listed = hub.list_within(&hub.own(&kind), &reach).await;
            hub.tolerate(listed)?.into_iter().for_each(|object| snapshot.insert(object));
        }
    }
    Ok(snapshot)
}

/// A user who may not read the Lease gets no warning.
pub async fn controllers_down(hub: &Hub<'_>, now: Timestamp) -> Option<String> {
    let lease = hub.get(&Resource::LEASES, &Key::new(keys::namespace::SYSTEM, keys::LEADER_LEASE)).await.ok()??;
    controllers_stopped(&lease, now)
}

/// A warning if the leader's Lease shows that no controller runs, or that the hub's changes do not reach them.
pub fn controllers_stopped(lease: &Value, now: Timestamp) -> Option<String> {
    let renewed: Timestamp = lease["spec"]["renewTime"].as_str()?.parse().ok()?;
    let is_held = lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty());
    if !is_held || now.duration_since(renewed) > LEASE_PATIENCE {
        return Some(format!(
            "navarch serve has not run since {renewed:.0}: nothing is delivered, and reports are as of then"
        ));
    }
    navarch_runtime::stalled_watch(lease).map(|why| format!("navarch serve cannot watch the hub: {why}"))
}

fn cluster_trouble(cluster: &Cluster) -> Option<Trouble> {
    let id = ObjectRef::new(kinds::CLUSTER.gvk(), "", cluster.name());
    let stalled = condition::find(&cluster.status.conditions, keys::condition::WATCHED);
    let stalled = stalled.map(|it| format!("it cannot be watched: {}", it.message));
    Some(Trouble { id, clusters: vec![], message: unreadiness(Some(cluster)).or(stalled)? })
}

/// One for each edit and cluster, however many objects wait.
fn held_removals(bindings: &[Arc<Binding>]) -> impl Iterator<Item = Trouble> {
    let mut waiting = BTreeSet::new();
    for held in bindings.iter().map(|binding| HeldRemovals::of(binding)) {
        waiting.extend(held.clusters().filter_map(|name| Some((name.to_owned(), held.get(name)?.describe(name)))));
    }
    let trouble = |(name, message): (String, String)| Trouble {
        id: ObjectRef::new(kinds::CLUSTER.gvk(), "", &name),
        clusters: vec![],
        message,
    };
    waiting.into_iter().map(trouble)
}

/// A policy that waits for an override binds nothing, so no binding would show it.
fn policy_troubles(snapshot: &Snapshot) -> impl Iterator<Item = Trouble> {
    let overrides: Overrides = snapshot.decoded(&OVERRIDES).map(Arc::new).collect();
    snapshot.decoded::<Policy>(&POLICIES).filter_map(move |policy| {
        let message = format!("it waits for {}, which does not exist", overrides.missing(&policy).first()?);
        let id = ObjectRef::new(policy.api().gvk(), policy.namespace().unwrap_or_default(), policy.name());
        Some(Trouble { id, clusters: vec![], message })
    })
}

/// The clusters of a change that was rolled back are healthy, so nothing else would show it.
fn rollout_troubles(snapshot: &Snapshot) -> impl Iterator<Item = Trouble> {
    snapshot.decoded::<StagedRollout>(&[STAGED_ROLLOUT]).filter_map(|rollout| {
        let status = &rollout.status;
        let stalled = status.settling.as_ref().filter(|it| it.is_stalled()).map(ToString::to_string);
        let message = stalled.or_else(|| status.phase.has_failed().then(|| status.message.clone()))?;
        Some(Trouble { id: rollout.object(), clusters: vec![], message })
    })
}

fn workload(binding: &Arc<Binding>, unready: impl Fn(&str) -> Option<String>) -> WorkloadStatus {
    let (spec, reports) = (&binding.spec, &binding.status.aggregated_status);
    let targets = spec.clusters.iter().chain(spec.required_by.iter().flat_map(|parent| &parent.clusters));
    let targets: BTreeSet<_> = targets.map(|it| &it.name).collect();
    let names: BTreeSet<_> = targets.iter().copied().chain(reports.iter().map(|it| &it.cluster_name)).collect();
    let reports = by_cluster::reports(reports);
    let deliver = |name: &String| {
        let (report, unready) = (reports.get(name.as_str()).copied(), unready(name));
        // A copy that a move has yet to remove is reported as not applied, and that is no fault.
        let leaving = report.filter(|it| !it.applied && unready.is_none() && !targets.contains(name));
        let held = match spec.suspends(name) {
            true => Some(Note::suspended()),
            false => leaving.map(|it| Note::new("Leaving", &it.applied_message)),
        };
        Delivery::of(name, unready, held.as_ref().map(|why| (DeliveryState::Held, why)), report)
    };
    let delivery: Vec<_> = names.into_iter().map(deliver).collect();
    let worst = delivery.iter().map(|it| it.state).min().unwrap_or(DeliveryState::Pending);
    let has_replicas = spec.has_replicas();
    WorkloadStatus {
        api_version: spec.resource.api_version.clone(),
        id: spec.resource.object(),
        policy: claimant(binding),
        scheduled: condition::is_true(&binding.status.conditions, SCHEDULED),
        state: if scheduling_failure(binding).is_some() { DeliveryState::Failed } else { worst },
        replicas: spec.clusters.iter().filter(|_| has_replicas).map(|it| (it.name.clone(), it.replicas)).collect(),
        delivery,
        binding: binding.clone(),
    }
}

fn claimant(binding: &Binding) -> Option<PolicyRef> {
    let (kind, name) = match binding.annotation(annotation::POLICY_NAME) {
        Some(name) => (kinds::PROPAGATION_POLICY, name),
        None => (kinds::CLUSTER_PROPAGATION_POLICY, binding.annotation(annotation::CLUSTER_POLICY_NAME)?),
    };
    let namespace = binding.namespace().filter(|_| kind.namespaced).map(Into::into);
    Some(PolicyRef { kind: kind.kind, namespace, name: name.into() })
}

fn scheduling_failure(binding: &Binding) -> Option<&str> {
    condition::find(&binding.status.conditions, SCHEDULED).filter(|it| !it.is_true()).map(|it| it.message.as_str())
}

/// A cluster that is not ready is a problem of its own, and is not repeated for each workload in it.
fn workload_troubles(binding: &Binding, workload: &WorkloadStatus) -> Vec<Trouble> {
    let mut clusters = BTreeMap::<String, Vec<String>>::new();
    clusters.extend(scheduling_failure(binding).map(|why| (format!("not scheduled: {why}"), vec![])));
    for delivery in workload
        .delivery
        .iter()
        .filter(|it| matches!(it.state, DeliveryState::Failed | DeliveryState::Unhealthy | DeliveryState::Stuck))
    {
        clusters.entry(delivery.message.clone()).or_default().push(delivery.cluster.clone());
    }
    clusters.into_iter().map(|(message, clusters)| Trouble { id: workload.id.clone(), clusters, message }).collect()
}

fn summarize(cluster: &Cluster, workloads: usize) -> ClusterStatus {
    let nodes = cluster.status.node_summary.clone().unwrap_or_default();
    let summary = cluster.status.resource_summary.clone().unwrap_or_default();
    let usable = summary.allocatable.iter().filter(|(_, total)| !total.is_zero());
    let used = |name: &String| summary.allocated.get(name).map_or(0.0, |used| used.as_f64());
    ClusterStatus {
        name: cluster.name().into(),
        sync_mode: cluster.spec.sync_mode,
        ready: cluster.is_ready(),
        kubernetes_version: cluster.status.kubernetes_version.clone(),
        region: cluster.spec.region.clone(),
        nodes: nodes.total_num,
        ready_nodes: nodes.ready_num,
        requested: usable
            .map(|(name, total)| (name.clone(), (100.0 * used(name) / total.as_f64()).round() as i64))
            .collect(),
        taints: cluster.spec.taints.iter().map(ToString::to_string).collect(),
        workloads,
    }
}
