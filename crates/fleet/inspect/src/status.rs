//! A hub at a glance, from what its controllers last reported. It decides nothing.

mod causes;
mod failing;
#[cfg(test)]
mod tests;
mod unclaimed;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::policy::Policy;
use navarch_api::rollout::{Phase, STAGED_ROLLOUT, StagedRollout};
use navarch_api::{ObjectRef, abridge, condition, keys, kinds};
use navarch_manifests::suggest;
use navarch_planner::Overrides;
use navarch_planner::brake::HeldRemovals;
use navarch_runtime::{Client, Key, Resource, Scope};
use serde::Serialize;
use serde_json::Value;

pub use self::causes::{Cause, Causes, to_diagnose};
pub use self::failing::failure;
pub use self::unclaimed::unclaimed;
pub use self::workload::{Alike, WorkloadStatus};
use crate::delivery::unreadiness;
use crate::hub::{Hub, Reach, is_forbidden};
use crate::snapshot::{Snapshot, Source};
use crate::world::{OVERRIDES, POLICIES};
use crate::{DeliveryState, Error, FleetView, ask};

/// Longer than a Lease lasts, by a margin for this machine's clock.
const LEASE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// How many clusters a problem names.
const NAMED: usize = 6;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Those of workloads come last.
    pub problems: Vec<Trouble>,
    /// What is neither done nor broken: rollouts, updates, moves and deletions.
    pub in_progress: Vec<Trouble>,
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

/// Covers one namespace, or all of them and the cluster-scoped objects too.
pub async fn status(client: &Client, namespace: Option<&str>, now: Timestamp) -> Result<Status, Error> {
    let hub = Hub::connect(client).await?;
    let failing = failing::failing(&hub, namespace).await?;
    let asked = match namespace {
        Some(namespace) if !ask::reads_everything(client).await => Some(for_team(&hub, namespace, now).await),
        _ => None,
    };
    let mut status = ask::or_else(asked, with_own_rights(hub, namespace, now)).await?;
    let end = status.other_problems().len();
    status.problems.splice(end..end, failing);
    status.add_unclaimed(&unclaimed(client, namespace).await?);
    Ok(status)
}

/// The hub stands in for all that is not the namespace's own.
async fn for_team(hub: &Hub<'_>, namespace: &str, now: Timestamp) -> Result<Status, Error> {
    let FleetView { clusters, rules, stopped } = ask::fleet_view(hub.client, namespace).await?;
    let (mut snapshot, scope) = (Snapshot::new(Source::Hub, now), [Scope::namespace(namespace)]);
    snapshot.add_clusters(clusters);
    snapshot.add_bindings(hub.list_decoded(&kinds::RESOURCE_BINDING, &scope).await?);
    rules.into_iter().for_each(|rule| snapshot.insert(rule));
    if snapshot.get(&ObjectRef::of_namespace(namespace)).is_none() {
        return Err(Error::Argument(format!("the hub has no namespace {namespace}")));
    }
    for kind in [kinds::PROPAGATION_POLICY, STAGED_ROLLOUT] {
        hub.list_each(&hub.own(&kind), &scope).await?.into_iter().for_each(|object| snapshot.insert(object));
    }
    let status = sum_up(Some(&snapshot.clusters()), &snapshot.bindings(), &snapshot);
    Ok(Status { warnings: Vec::from_iter(stopped), ..status })
}

async fn with_own_rights(mut hub: Hub<'_>, namespace: Option<&str>, now: Timestamp) -> Result<Status, Error> {
    let snapshot = read(&mut hub, namespace, now).await?;
    let bindings = snapshot.bindings();
    if let Some(name) = namespace.filter(|_| bindings.is_empty()) {
        check_exists(&mut hub, name).await?;
    }
    let controllers = match leader_lease(&hub).await {
        Ok(Some(lease)) => controllers_stopped(&lease, now),
        Ok(None) => Some("navarch serve has not run on this hub: nothing is delivered".into()),
        Err(error) if is_forbidden(&error) => {
            Some("you may not read the leader's Lease, so it is not known whether navarch serve runs".into())
        }
        Err(error) => return Err(error),
    };
    let warnings = controllers.into_iter().chain(hub.warnings).collect();
    Ok(Status { warnings, ..sum_up(Some(&snapshot.clusters()), &bindings, &snapshot) })
}

/// `rules` holds the policies and rollouts. Where the clusters are not known, each is taken to be Ready.
pub fn sum_up(clusters: Option<&[Arc<Cluster>]>, bindings: &[Arc<Binding>], rules: &Snapshot) -> Status {
    let by_name: BTreeMap<_, _> = clusters.unwrap_or_default().iter().map(|it| (it.name(), &**it)).collect();
    let unready = |name: &str| clusters.and_then(|_| unreadiness(by_name.get(name).copied()));
    let rollouts = Vec::from_iter(rules.decoded::<StagedRollout>(&[STAGED_ROLLOUT]));
    let mut problems: Vec<_> = (by_name.values().copied())
        .filter_map(cluster_trouble)
        .chain(held_removals(bindings))
        .chain(policy_troubles(rules))
        .chain(rollouts.iter().filter_map(rollout_trouble))
        .collect();
    let mut in_progress = Vec::from_iter(rollouts.iter().filter_map(rollout_progress));
    let mut workloads = Vec::new();
    for binding in bindings {
        if binding.is_terminating() {
            let id = binding.spec.resource.object();
            in_progress.push(Trouble { id, clusters: vec![], message: "its copies are being removed".into() });
            continue;
        }
        let workload = WorkloadStatus::of(binding, unready);
        problems.extend(crate::drift::troubles(&workload));
        // A dependency that nothing needs any more keeps an empty binding.
        let is_unused = binding.spec.placement.is_none() && workload.delivery.is_empty();
        let is_ours = is_default_mesh(&workload.id) && !workload.delivery.iter().any(|it| it.state.is_broken());
        if !is_unused && !is_ours {
            in_progress.extend(workload.progress());
            workloads.push(workload);
        }
    }
    let mut copies = BTreeMap::<&str, usize>::new();
    workloads.iter().flat_map(|it| &it.delivery).for_each(|copy| *copies.entry(&copy.cluster).or_default() += 1);
    let clusters = by_name.iter().map(|(name, it)| summarize(it, copies.get(name).copied().unwrap_or(0))).collect();
    let mut status = Status { problems, in_progress, clusters, workloads, warnings: vec![] };
    status.list_workloads();
    status
}

/// navarch makes this object itself, so it is nobody's workload.
pub fn is_default_mesh(id: &ObjectRef) -> bool {
    id.is("dubbo.io", "Mesh") && id.name == "default"
}

impl Status {
    /// The first reason why not all is known to be well. For one namespace, a cluster that holds nothing of it is none.
    pub fn fault(&self, is_one_namespace: bool) -> Option<String> {
        let idle = self.clusters.iter().filter(|it| is_one_namespace && it.workloads == 0);
        let idle: BTreeSet<_> = idle.map(|cluster| &cluster.name).collect();
        let matters = |it: &&Trouble| !(kinds::CLUSTER.includes(&it.id) && idle.contains(&it.id.name));
        if let Some(warning) = self.warnings.first() {
            return Some(warning.clone());
        }
        if let Some(problem) = self.problems.iter().find(matters) {
            return Some(format!("{}: {}", problem.id, problem.why()));
        }
        // A cluster that has left the fleet is no problem of its own.
        if let Some(workload) = self.workloads.iter().find(|it| it.state == DeliveryState::ClusterNotReady) {
            return Some(format!("{} is in a cluster that is not ready", workload.id));
        }
        if let Some(change) = self.in_progress.first() {
            return Some(format!("{} is in progress: {}", change.id, change.why()));
        }
        self.clusters.is_empty().then(|| "no cluster has joined".into())
    }

    /// Those that no workload's [`troubles`](WorkloadStatus::troubles) has.
    pub fn other_problems(&self) -> &[Trouble] {
        let of_workloads: usize = self.workloads.iter().map(|workload| workload.troubles().len()).sum();
        &self.problems[..self.problems.len().saturating_sub(of_workloads)]
    }

    /// Sorts the workloads, and adds their problems.
    fn list_workloads(&mut self) {
        self.workloads.sort_by(|a, b| (a.outage.is_none(), a.state, &a.id).cmp(&(b.outage.is_none(), b.state, &b.id)));
        self.problems.extend(self.workloads.iter().flat_map(WorkloadStatus::troubles));
    }
}

impl Trouble {
    /// The message, after the clusters that it is about.
    pub fn why(&self) -> String {
        match self.clusters.is_empty() {
            true => self.message.clone(),
            false => format!("in {}: {}", abridge(&self.clusters, NAMED), self.message),
        }
    }
}

async fn check_exists(hub: &mut Hub<'_>, namespace: &str) -> Result<(), Error> {
    match hub.get(&Resource::NAMESPACES, &Key::cluster(namespace)).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) => {
            // The hint is a courtesy, so a failure to list is no error.
            let all = hub.list(&Resource::NAMESPACES, &Scope::all()).await.unwrap_or_default();
            let hint = suggest(namespace, all.iter().filter_map(|it| it["metadata"]["name"].as_str()));
            Err(Error::Argument(format!("the hub has no namespace {namespace}{hint}")))
        }
        Err(error) => hub.tolerate::<Value>(Err(error)).map(drop),
    }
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
    controllers_stopped(&leader_lease(hub).await.ok()??, now)
}

async fn leader_lease(hub: &Hub<'_>) -> Result<Option<Value>, Error> {
    hub.get(&Resource::LEASES, &Key::new(keys::namespace::SYSTEM, keys::LEADER_LEASE)).await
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
    let nodes = cluster.status.node_summary.as_ref().filter(|nodes| nodes.total_num > 0 && nodes.ready_num == 0);
    let nodes = nodes.map(|_| "none of its nodes is ready".to_owned());
    Some(Trouble { id, clusters: vec![], message: unreadiness(Some(cluster)).or(stalled).or(nodes)? })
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
fn rollout_trouble(rollout: &StagedRollout) -> Option<Trouble> {
    let status = &rollout.status;
    let message = match &status.settling {
        Some(settling) if settling.is_stalled() => settling.to_string(),
        _ if status.phase.has_failed() || status.phase == Phase::AwaitingApproval => status.message.clone(),
        _ => return None,
    };
    Some(Trouble { id: rollout.object(), clusters: vec![], message })
}

fn rollout_progress(rollout: &StagedRollout) -> Option<Trouble> {
    let status = &rollout.status;
    let is_under_way = status.phase != Phase::Complete || status.settling.is_some();
    let message = if rollout.recorded().is_some() { status.summary() } else { "its rollout is starting".into() };
    (is_under_way && rollout_trouble(rollout).is_none()).then(|| Trouble {
        id: rollout.object(),
        clusters: vec![],
        message,
    })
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
