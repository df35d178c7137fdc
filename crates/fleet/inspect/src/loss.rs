//! What the loss of one cluster would do.
//!
//! The cluster stops being Ready and draws the taints that follow from that. Each binding there is then steered as the
//! controllers would steer it, in the order in which its tolerations run out, and counts against the next.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::{Binding, BindingSpec, TargetCluster};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::keys::{reason, taint as key};
use navarch_api::reaction::TaintPolicy;
use navarch_api::taint::{self, Taint, TaintEffect};
use navarch_api::{ResourceList, kinds};
use navarch_planner::quota::{self, Allowance};
use navarch_planner::{
    Circumstances, Fleet, InFlight, Neighbours, Outcome, Request, Reservations, Skips, Steered, Wait, reaction,
};
use serde::Serialize;

use crate::world::World;
use crate::{Id, Watched};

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
    pub id: Id,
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
            self.snapshot(now, |id| id.is_namespace() || id.is(&kinds::QUOTA) || id.is(&kinds::TAINT_POLICY));
        let mut fleet: Fleet = self.clusters.iter().flatten().cloned().collect();
        let policies: Vec<_> = snapshot.decoded(&[kinds::TAINT_POLICY]).collect();
        let Downed { cluster, brought, is_automatic } = take_down(fleet.get(name)?, &policies, now);
        fleet.insert(cluster.clone());

        let bindings: Vec<&Binding> = self.bindings.iter().map(Arc::as_ref).filter(|it| !it.is_terminating()).collect();
        let is_there = |targets: &[TargetCluster]| targets.iter().any(|target| target.name == name);
        let placed = bindings.iter().filter(|it| it.spec.placement.is_some() && is_there(&it.spec.clusters));
        let mut queue: Vec<_> = placed.map(|binding| (evicted_at(binding, &cluster, now), *binding)).collect();
        let priority = |binding: &Binding| binding.spec.schedule_priority.as_ref().map_or(0, |it| it.priority);
        queue.sort_by_key(|(due, binding)| (*due, Reverse(priority(binding))));

        let world = World::of(&snapshot, skips);
        let mut exodus = Exodus::new(&world, &fleet, &cluster, &bindings);
        let mut fates: Vec<_> = queue.into_iter().map(|(due, binding)| exodus.steer(binding, due)).collect();
        let rank = |fate: &Fate| (fate.prospect, fate.replicas.is_none(), !fate.is_outage);
        fates.sort_by(|a, b| (rank(a), &a.id).cmp(&(rank(b), &b.id)));
        let follows = |spec: &BindingSpec| spec.required_by.iter().any(|parent| is_there(&parent.clusters));
        let followers = bindings.iter().filter(|it| !is_there(&it.spec.clusters) && follows(&it.spec)).count();
        let taints = brought.iter().map(ToString::to_string).collect();
        Some(Loss { is_automatic, taints, fates, followers, gains: exodus.gains })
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
struct Exodus<'a> {
    world: &'a World<'a>,
    fleet: &'a Fleet,
    lost: &'a str,
    reservations: Reservations,
    neighbours: Neighbours,
    /// What each namespace that has a quota uses.
    used: HashMap<&'a str, ResourceList>,
    gains: BTreeMap<String, Gain>,
}

impl<'a> Exodus<'a> {
    fn new(world: &'a World<'a>, fleet: &'a Fleet, lost: &'a Cluster, bindings: &[&Binding]) -> Self {
        let (mut reservations, mut neighbours) = (Reservations::default(), Neighbours::default());
        let mut used: HashMap<_, _> =
            world.quotas.iter().filter_map(|quota| Some((quota.namespace()?, ResourceList::new()))).collect();
        for binding in bindings {
            reservations.insert(binding, navarch_planner::in_flight(binding, world.snapshot.taken));
            neighbours.insert(binding);
            if let Some(used) = used.get_mut(binding.namespace().unwrap_or_default()) {
                *used = quota::total([std::mem::take(used), quota::usage(&binding.spec)]);
            }
        }
        Self { world, fleet, lost: lost.name(), reservations, neighbours, used, gains: BTreeMap::new() }
    }

    fn steer(&mut self, binding: &Binding, due: Option<Timestamp>) -> Fate {
        let (spec, start) = (&binding.spec, self.world.snapshot.taken);
        let namespace = binding.namespace().unwrap_or_default();
        let others = self.used.get(namespace).map(|used| without(used, &quota::usage(spec)));
        let quotas = self.world.quotas.iter().filter(|quota| quota.namespace() == binding.namespace());
        let allowance = others.clone().map(|others| Allowance::new(quotas, [others]));

        let mut copies = binding.status.aggregated_status.clone();
        copies.iter_mut().filter(|copy| copy.cluster_name == self.lost).for_each(|copy| copy.health = None);
        let circumstances = Circumstances {
            copies: Some(&copies),
            is_undeliverable: false,
            is_needed_in: &|_| false,
            quota: allowance.as_ref().map(|allowance| (allowance, Some(spec))),
        };
        let request = Request {
            binding,
            fleet: self.fleet,
            reservations: &self.reservations,
            neighbours: &self.neighbours,
            allowed: &self.world.allowed(namespace),
            now: due.unwrap_or(start).checked_add(SETTLING).unwrap_or(Timestamp::MAX),
        };
        let steered = navarch_planner::steer(&request, &circumstances);
        let fate = self.judge(binding, &steered, due);

        if steered.schedule.clusters != spec.clusters {
            let mut moved = binding.clone();
            steered.apply(&mut moved);
            self.reservations.insert(&moved, InFlight::added(&moved, &spec.clusters));
            self.neighbours.insert(&moved);
            if let Some((used, others)) = self.used.get_mut(namespace).zip(others) {
                *used = quota::total([others, quota::usage(&moved.spec)]);
            }
        }
        fate.to.iter().for_each(|target| self.gain(spec, target));
        fate
    }

    fn judge(&self, binding: &Binding, steered: &Steered, due: Option<Timestamp>) -> Fate {
        let (spec, after) = (&binding.spec, &steered.schedule.clusters);
        let growth = |new: &TargetCluster| match share(&spec.clusters, &new.name) {
            Some(old) => (new.replicas > old).then(|| TargetCluster { replicas: new.replicas - old, ..new.clone() }),
            None => Some(new.clone()),
        };
        let to: Vec<_> = after.iter().filter_map(growth).collect();
        let terms = spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        let (prospect, why) = if share(after, self.lost).is_some() {
            obstacle(steered, due.is_some())
        } else if to.is_empty() {
            (Prospect::Shrinks, String::new())
        } else if terms.is_some_and(|terms| terms.purge_mode.is_direct()) {
            let why = "its purgeMode is Directly, and the old copy cannot be deleted until the cluster returns or is unjoined";
            (Prospect::Stays, why.into())
        } else {
            (Prospect::Moves, String::new())
        };
        let is_ready = |target: &&TargetCluster| self.fleet.get(&target.name).is_some_and(|it| it.is_ready());
        let to = if prospect == Prospect::Moves { to } else { vec![] };
        Fate {
            id: Id::referenced(&spec.resource),
            prospect,
            replicas: share(&spec.clusters, self.lost).filter(|_| spec.has_replicas()),
            elsewhere: spec.clusters.iter().filter(is_ready).count(),
            after_seconds: due.map_or(0, |due| due.as_second() - self.world.snapshot.taken.as_second()),
            is_outage: spec.replicas > 0 && !spec.clusters.iter().chain(&to).any(|target| is_ready(&target)),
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
fn obstacle(steered: &Steered, is_due: bool) -> (Prospect, String) {
    let no_replacement = steered.waits.iter().find_map(|wait| match wait {
        Wait::NoReplacement { failure, .. } => Some(failure),
        _ => None,
    });
    match (&steered.schedule.outcome, no_replacement) {
        (Outcome::Skipped(why), _) => (Prospect::Stays, why.to_string()),
        _ if !is_due => (Prospect::Stays, "its policy tolerates the taint, with no tolerationSeconds".into()),
        (_, Some(failure)) => (Prospect::DoesNotFit, failure.to_string()),
        (Outcome::Failed(failure), _) if steered.waits.is_empty() => (Prospect::DoesNotFit, failure.to_string()),
        _ => (Prospect::Stays, Vec::from_iter(steered.waits.iter().map(Wait::to_string)).join("; ")),
    }
}

fn share(clusters: &[TargetCluster], name: &str) -> Option<i32> {
    clusters.iter().find(|target| target.name == name).map(|target| target.replicas)
}

fn without(total: &ResourceList, part: &ResourceList) -> ResourceList {
    total.iter().map(|(name, amount)| (name.clone(), *amount - part.get(name).copied().unwrap_or_default())).collect()
}
