//! What the loss of one cluster would do.
//!
//! The cluster stops being Ready and draws the taints that follow from that. The planner then reschedules each
//! binding there, in the order in which its tolerations run out, and each counts against the next.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::{Binding, BindingSpec, TargetCluster};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::keys::{annotation, reason, taint as key};
use navarch_api::reaction::TaintPolicy;
use navarch_api::taint::{self, Taint, TaintEffect};
use navarch_api::{ObjectRef, ResourceList, kinds};
use navarch_planner::{Decision, DryRun, InFlight, Outcome, Placement, Skips, Wait, by_cluster, quota, reaction};
use serde::Serialize;

use crate::Watched;
use crate::status::is_default_mesh;
use crate::world::World;

/// Longer than the controllers wait to see whether other clusters fail too.
const SETTLING: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug)]
pub struct Loss {
    /// Whether a ClusterTaintPolicy would evict from the cluster. If not, nothing moves by itself, and the rest says
    /// what happens once someone adds the taint.
    pub is_automatic: bool,
    /// The NoExecute taints that the loss brings.
    pub taints: Vec<String>,
    /// Of each object that a policy places there, worst first.
    pub fates: Vec<Fate>,
    /// How many objects are there only as dependencies, and go where their workloads go.
    pub followers: usize,
    pub gains: BTreeMap<String, Gain>,
}

#[derive(Debug)]
pub struct Fate {
    pub id: ObjectRef,
    pub prospect: Prospect,
    /// Its share in the lost cluster. `None` for an object that has no replicas.
    pub replicas: Option<i32>,
    /// How many Ready clusters have it besides.
    pub elsewhere: usize,
    /// Whether it has replicas, and none would be in a Ready cluster.
    pub is_outage: bool,
    /// For how long its policy tolerates the taint, if that ends.
    pub after_seconds: i64,
    /// The clusters that take over, each with the replicas that it gains.
    pub to: Vec<TargetCluster>,
    /// What keeps it from moving.
    pub why: String,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub enum Prospect {
    DoesNotFit,
    /// It stays bound to the lost cluster for another reason, such as a toleration.
    Stays,
    /// It leaves, and no other cluster gets more, as when each already has a whole copy.
    Shrinks,
    Moves,
}

/// What one cluster takes over.
#[derive(Debug, Default)]
pub struct Gain {
    pub objects: usize,
    pub replicas: i64,
    pub requests: ResourceList,
}

impl Watched {
    /// `None` if there is no such cluster.
    pub fn loss(&self, name: &str, skips: &Skips, now: Timestamp) -> Option<Loss> {
        let snapshot =
            self.snapshot(now, |id| id.is_namespace() || kinds::QUOTA.includes(id) || kinds::TAINT_POLICY.includes(id));
        let mut clusters = self.clusters.clone()?;
        let lost = clusters.iter_mut().find(|cluster| cluster.name() == name)?;
        let policies: Vec<_> = snapshot.decoded(&[kinds::TAINT_POLICY]).collect();
        let Downed { cluster, brought, is_automatic } = take_down(lost, &policies, now);
        *lost = cluster.clone();
        let world = World::with(&snapshot, skips, clusters, self.bindings.clone());

        let bindings: Vec<&Binding> = world.all_bindings.iter().map(Arc::as_ref).collect();
        let is_there = |targets: &[TargetCluster]| targets.iter().any(|target| target.name == name);
        let placed = bindings.iter().filter(|it| it.spec.placement.is_some() && is_there(&it.spec.clusters));
        let placed = placed.filter(|it| !is_default_mesh(&it.spec.resource.object()));
        let mut queue: Vec<_> = placed.map(|binding| (evicted_at(binding, &cluster, now), *binding)).collect();
        let priority = |binding: &Binding| binding.spec.schedule_priority.as_ref().map_or(0, |it| it.priority);
        // What runs no pods leaves after the workloads that may need it, and what has no namespace leaves last.
        let turn = |binding: &Binding| (!binding.spec.runs_pods(), binding.namespace().is_none());
        queue.sort_by_key(|(due, binding)| (turn(binding), *due, Reverse(priority(binding))));

        let mut outage = Outage { dry_run: world.dry_run(), lost: name, start: now, gains: BTreeMap::new() };
        let mut fates: Vec<_> = queue.into_iter().map(|(due, binding)| outage.reschedule(binding, due)).collect();
        let rank = |fate: &Fate| (fate.prospect, fate.replicas.is_none(), !fate.is_outage);
        fates.sort_by(|a, b| (rank(a), &a.id).cmp(&(rank(b), &b.id)));
        let follows = |spec: &BindingSpec| spec.required_by.iter().any(|parent| is_there(&parent.clusters));
        let followers = bindings.iter().filter(|it| !is_there(&it.spec.clusters) && follows(&it.spec)).count();
        let taints = brought.iter().map(ToString::to_string).collect();
        Some(Loss { is_automatic, taints, fates, followers, gains: outage.gains })
    }
}

struct Downed {
    cluster: Arc<Cluster>,
    brought: Vec<Taint>,
    is_automatic: bool,
}

fn take_down(cluster: &Cluster, policies: &[TaintPolicy], now: Timestamp) -> Downed {
    let mut cluster = cluster.clone();
    let (status, reason, key) = match cluster.spec.sync_mode {
        ClusterSyncMode::Push => (condition::FALSE, reason::CLUSTER_NOT_REACHABLE, key::NOT_READY),
        ClusterSyncMode::Pull => (condition::UNKNOWN, reason::CLUSTER_STATUS_UNKNOWN, key::UNREACHABLE),
    };
    let down = Condition { status: status.into(), ..Condition::new(READY, false, reason, "") };
    condition::set(&mut cluster.status.conditions, down, now.into());

    // Without the taints that it has, what remains is what the policies bring.
    let own = std::mem::take(&mut cluster.spec.taints);
    let mut brought = reaction::taints(&cluster, policies, now.into());
    brought.retain(|taint| taint.effect == TaintEffect::NoExecute);
    let is_automatic = !brought.is_empty();
    cluster.spec.taints = own;
    cluster.spec.taints = reaction::taints(&cluster, policies, now.into());

    let taint = |key: &str, effect| Taint { key: key.into(), effect, time_added: Some(now.into()), value: "".into() };
    cluster.spec.taints.push(taint(key, TaintEffect::NoSchedule));
    if !is_automatic {
        brought.push(taint(key::NOT_READY, TaintEffect::NoExecute));
        cluster.spec.taints.extend(brought.clone());
    }
    Downed { cluster: Arc::new(cluster), brought, is_automatic }
}

/// `None` if its tolerations never run out.
fn evicted_at(binding: &Binding, cluster: &Cluster, now: Timestamp) -> Option<Timestamp> {
    let tolerations = &binding.spec.placement.as_ref()?.cluster_tolerations;
    cluster.spec.taints.iter().filter_map(|it| taint::evicts_at(tolerations, it)).min().map(|due| due.max(now))
}

/// The bindings' way out of the lost cluster, one after the other.
struct Outage<'a> {
    dry_run: DryRun,
    lost: &'a str,
    start: Timestamp,
    gains: BTreeMap<String, Gain>,
}

impl Outage<'_> {
    fn reschedule(&mut self, binding: &Binding, due: Option<Timestamp>) -> Fate {
        self.dry_run.now = due.unwrap_or(self.start).checked_add(SETTLING).unwrap_or(Timestamp::MAX);
        let Placement { binding: moved, decision, .. } = self.dry_run.reschedule(binding);
        let fate = self.judge(binding, &decision, due);
        if moved.spec.clusters != binding.spec.clusters {
            self.dry_run.index.set_reservation(&moved, InFlight::added(&moved, &binding.spec.clusters));
        }
        if share(&moved.spec.clusters, self.lost).is_some() {
            self.dry_run.assume_works(&moved, |cluster| cluster == self.lost);
        }
        fate.to.iter().for_each(|target| self.gain(&binding.spec, target));
        fate
    }

    fn judge(&self, binding: &Binding, decision: &Decision, due: Option<Timestamp>) -> Fate {
        let (spec, after) = (&binding.spec, &decision.schedule.clusters);
        let before = by_cluster::replicas(&spec.clusters);
        let growth = |new: &TargetCluster| match before.get(new.name.as_str()).copied() {
            Some(old) => (new.replicas > old).then(|| TargetCluster { replicas: new.replicas - old, ..new.clone() }),
            None => Some(new.clone()),
        };
        let to: Vec<_> = after.iter().filter_map(growth).collect();
        let terms = spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        let (prospect, why) = if share(after, self.lost).is_some() {
            obstacle(decision, due.is_some())
        } else if to.is_empty() {
            (Prospect::Shrinks, String::new())
        } else if terms.is_some_and(|terms| terms.purge_mode.is_direct()) {
            let why = "its purgeMode is Directly, and the old copy cannot be deleted until the cluster returns or is unjoined";
            (Prospect::Stays, why.into())
        } else {
            (Prospect::Moves, String::new())
        };
        let is_ready = |target: &&TargetCluster| self.dry_run.index.is_ready(&target.name);
        let to = if prospect == Prospect::Moves { to } else { vec![] };
        Fate {
            id: spec.resource.object(),
            prospect,
            replicas: share(&spec.clusters, self.lost).filter(|_| spec.has_replicas()),
            elsewhere: spec.clusters.iter().filter(is_ready).count(),
            after_seconds: due.map_or(0, |due| due.as_second() - self.start.as_second()),
            is_outage: spec.replicas > 0
                && binding.annotation(annotation::FINISHED).is_none()
                && !spec.clusters.iter().chain(&to).any(|target| is_ready(&target)),
            to,
            why,
        }
    }

    fn gain(&mut self, spec: &BindingSpec, target: &TargetCluster) {
        let part = BindingSpec {
            clusters: vec![target.clone()],
            replica_requirements: spec.replica_requirements.clone(),
            components: spec.components.clone(),
            ..BindingSpec::default()
        };
        let gain = self.gains.entry(target.name.clone()).or_default();
        gain.objects += 1;
        gain.replicas += i64::from(target.replicas);
        gain.requests = quota::total([std::mem::take(&mut gain.requests), quota::usage(&part)]);
    }
}

/// Why a binding keeps the lost cluster.
fn obstacle(decision: &Decision, is_due: bool) -> (Prospect, String) {
    let no_replacement = decision.waits.iter().find_map(|wait| match wait {
        Wait::NoReplacement { failure, .. } => Some(failure),
        _ => None,
    });
    match (&decision.schedule.outcome, no_replacement) {
        (Outcome::Skipped(why), _) => (Prospect::Stays, why.to_string()),
        _ if !is_due => (Prospect::Stays, "its policy tolerates the taint, with no tolerationSeconds".into()),
        (_, Some(failure)) => (Prospect::DoesNotFit, failure.to_string()),
        (Outcome::Failed(failure), _) if decision.waits.is_empty() => (Prospect::DoesNotFit, failure.to_string()),
        _ => (Prospect::Stays, Vec::from_iter(decision.waits.iter().map(Wait::to_string)).join("; ")),
    }
}

fn share(clusters: &[TargetCluster], name: &str) -> Option<i32> {
    clusters.iter().find(|target| target.name == name).map(|target| target.replicas)
}
