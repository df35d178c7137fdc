//! Gives each of a binding's clusters its Work, and finds the Works that it no longer needs.
//!
//! A cluster that is blocked keeps its last good Work. An old Work goes only when every new one is written and one of
//! them is applied, so a move that fails never takes away the last copy.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::Key;
use navarch_api::binding::Binding;
use navarch_api::keys::annotation::DEPENDENCIES;
use navarch_api::policy::{self, PurgeMode};

use super::binding::without_status;
use super::manifest::Renderer;
use super::removal::{self, Cause};
use super::snapshot::Snapshot;
use crate::action::{Action, BindingChange, Placement, Plan, Progress, Step, Then};
use crate::index::TrackedWork;
use crate::pass::Needs;
use crate::reason::{Keep, Reason};
use crate::reschedule::{shares, waits_for_health};
use crate::schedule::{Outcome, Skipped};

/// How the plan's steps leave a binding's clusters.
#[derive(Default)]
pub struct Delivery {
    /// What holds back every cluster.
    hold: Option<Reason>,
    /// The clusters that have or should have the template, each with what keeps it from the latest version.
    clusters: BTreeMap<String, Option<Reason>>,
    /// The clusters that a rollout keeps on an earlier revision. Their Works are as they should be.
    lagging: BTreeMap<String, Reason>,
    is_rolling_out: bool,
    is_divided: bool,
    /// How many Works hold what they should, how many of those are applied, and how many must be written.
    stored: usize,
    applied: usize,
    unwritten: usize,
}

/// Adds a step to `plan` for each cluster of `binding`, and for each of its other Works.
pub fn deliver(
    snapshot: &Snapshot,
    binding: &Binding,
    hold: Option<Reason>,
    plan: &mut Plan,
) -> Result<Delivery, Needs> {
    let index = snapshot.index;
    // A cluster that has the template only as a dependency has no share of its replicas.
    let placed = shares(binding);
    let mut targets: BTreeMap<&str, Option<i32>> = BTreeMap::new();
    targets.extend(binding.spec.required_by.iter().flat_map(|it| &it.clusters).map(|it| (it.name.as_str(), None)));
    // What runs no pods can outstay its eviction for as long as workloads there need it, so it goes on getting edits.
    let evicted = binding.spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str());
    let stays = |cluster: &&str| {
        let has_copy = index.works_of_in(&binding.key(), cluster).any(|work| !work.terminating);
        has_copy && !binding.spec.runs_pods() && !is_purged_directly(binding, cluster)
    };
    targets.extend(evicted.filter(stays).map(|cluster| (cluster, None)));
    targets.extend(placed.iter().map(|target| (target.name.as_str(), Some(target.replicas))));

    // While a copy is left that must go before its replacement comes, nothing is written.
    let is_purged =
        |work: &TrackedWork| is_purged_directly(binding, work.cluster()) && !targets.contains_key(work.cluster());
    let purging = index.works_of(&binding.key()).filter(|work| is_purged(work)).last();
    let hold = hold.or_else(|| purging.map(|work| Reason::Purging(work.cluster().to_owned())));

    let renderer = Renderer::new(snapshot, binding)?;
    let steps = targets.iter().map(|(cluster, replicas)| renderer.step(cluster, *replicas, hold.as_ref()));
    let mut steps = Needs::gather(steps)?;
    let is_divided = binding.spec.placement.as_ref().is_some_and(policy::Placement::is_divided);
    let mut delivery =
        Delivery { hold, is_rolling_out: renderer.staging.is_under_way(), is_divided, ..Delivery::default() };
    let mut current = BTreeSet::<Key>::new();
    for Step { cluster, action, .. } in &steps {
        let reason = match action {
            Action::Apply(manifest) => {
                let key = manifest.key.clone();
                match index.work(&key).filter(|_| manifest.is_stored) {
                    Some(work) => {
                        delivery.stored += 1;
                        delivery.applied += usize::from(work.is_applied());
                    }
                    None => delivery.unwritten += 1,
                }
                current.insert(key);
                delivery.lagging.extend(renderer.staging.lag(cluster).map(|why| (cluster.clone(), why)));
                None
            }
            Action::Blocked(reason) => Some(reason.clone()),
            Action::Keep { .. } | Action::Release(..) | Action::Remove(..) => None,
        };
        delivery.clusters.insert(cluster.clone(), reason);
    }

    let is_replaced = delivery.is_replacement_applied();
    let serves_in = |cluster: &str| {
        let mut renamed = index.works_of_in(&binding.key(), cluster).filter(|work| current.contains(&work.key));
        !waits_for_health(&binding.spec) || renamed.any(|work| work.is_applied() && work.observation().is_healthy())
    };
    let is_withdrawn =
        |work: &TrackedWork| renderer.staging.withdrawn(work.cluster()).is_some_and(|it| it.key == work.key);
    for work in index.works_of(&binding.key()).filter(|work| !work.terminating && !current.contains(&work.key)) {
        let cause = match delivery.clusters.get(work.cluster()) {
            _ if is_purged(work) => Cause::Purged { binding },
            Some(Some(_)) if is_withdrawn(work) => Cause::Withdrawn { binding },
            Some(None) => Cause::Renamed { binding, is_replaced: is_replaced && serves_in(work.cluster()) },
            Some(Some(_)) => Cause::Renamed { binding, is_replaced: false },
            None => Cause::Moved { binding, is_replaced, now: snapshot.now },
        };
        let action = removal::decide(index, snapshot.pass, work, cause);
        if let Action::Keep { why, .. } = &action {
            let reason = renderer.held_in(work.cluster()).unwrap_or(Reason::Leaving(*why));
            delivery.clusters.entry(work.cluster().to_owned()).or_default().get_or_insert(reason);
            if *why == Keep::JustDropped {
                let due = index.changed_at(binding) + removal::DROP_DELAY;
                plan.requeue_at = Some(plan.requeue_at.map_or(due, |earlier| earlier.min(due)));
            }
        }
        steps.push(Step::new(work.cluster(), action));
    }
    plan.clusters = steps;
    Ok(delivery)
}

impl Delivery {
    /// Says in `plan` how the stored `binding` stands once the steps are taken, and what comes next.
    pub fn conclude(
        mut self,
        snapshot: &Snapshot,
        binding: &Binding,
        placement: &Placement,
        trimmed_declaration: Option<String>,
        plan: &mut Plan,
    ) {
        let drops_dependencies = trimmed_declaration.is_some();
        if let Some(declaration) = trimmed_declaration
            && self.is_complete()
            && !snapshot.pass.is_unchangeable(&binding.key())
        {
            let mut updated = without_status(binding);
            updated.metadata.annotations.get_or_insert_default().insert(DEPENDENCIES.to_owned(), declaration);
            (plan.binding, plan.then) = (Some(BindingChange::Update(updated)), Then::PlanAgain);
            return;
        }
        // An old copy may be free to go as soon as the new Works are written.
        if self.unwritten > 0 && self.reasons().any(|reason| *reason == Reason::Leaving(Keep::Unreplaced)) {
            plan.then = Then::PlanAgain;
        }
        let outcome = &placement.decision.schedule.outcome;
        if matches!(outcome, Outcome::Failed(_) | Outcome::Skipped(Skipped::Suspended))
            && !is_scaled(binding, binding.spec.placement.as_ref())
        {
            for reason in self.clusters.values_mut() {
                reason.get_or_insert(Reason::Unscaled);
            }
        }
        for reason in self.reasons() {
            plan.report(snapshot.template(), reason);
        }
        let awaits_member =
            drops_dependencies || self.reasons().chain(self.lagging.values()).any(Reason::awaits_member);
        let Self { clusters, mut lagging, .. } = self;
        let with_lag = |(cluster, reason): (String, Option<Reason>)| {
            let reason = reason.or_else(|| lagging.remove(&cluster));
            (cluster, reason)
        };
        let clusters = clusters.into_iter().map(with_lag).collect();
        plan.progress = Some(Progress { clusters, awaits_member, ..Progress::of(binding) });
    }

    fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.hold.iter().chain(self.clusters.values().flatten())
    }

    /// Whether every cluster that can take the copy has been given it, and one has applied it.
    fn is_replacement_applied(&self) -> bool {
        // A held cluster has its copy, but not a larger share of the replicas.
        let is_awaited = |it: &Reason| it.is_temporary() && (self.is_divided || !matches!(it, Reason::Held(_)));
        let is_waiting = self.clusters.values().flatten().any(is_awaited);
        !is_waiting && self.unwritten == 0 && (self.clusters.is_empty() || self.applied > 0)
    }

    /// Whether no cluster is known to run anything but the latest version, and no rollback can bring another back.
    fn is_complete(&self) -> bool {
        let is_given = !self.is_rolling_out && self.lagging.is_empty() && self.reasons().next().is_none();
        is_given && self.unwritten == 0 && self.applied == self.stored
    }
}

fn is_purged_directly(binding: &Binding, cluster: &str) -> bool {
    let mut tasks = binding.spec.graceful_eviction_tasks.iter();
    tasks.any(|task| task.from_cluster == cluster && task.purge_mode.is_some_and(PurgeMode::is_direct))
}

/// Whether the clusters' shares are those of the binding's replica count, under this placement.
pub fn is_scaled(binding: &Binding, placement: Option<&policy::Placement>) -> bool {
    let wanted = i64::from(binding.spec.replicas);
    let mut shares = binding.spec.clusters.iter().map(|target| i64::from(target.replicas));
    match placement.is_some_and(policy::Placement::is_divided) {
        true => shares.sum::<i64>() == wanted,
        false => shares.all(|share| share == wanted),
    }
}
