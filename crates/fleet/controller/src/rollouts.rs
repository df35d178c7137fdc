//! Staged rollouts: stores the revisions and the StagedRollouts that the planner asks for, and prunes unused revisions.

mod store;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::rollout::StagedRollout;
use navarch_planner::{Index, Pass, RolloutChange, RolloutPlan, event_subject, plan_rollout};
use navarch_runtime::{Cache, Controller, Health, Next, Precondition, Queue, drive};
use serde_json::value::RawValue;
use tokio::time::Instant;

pub use self::store::Store;
use crate::executor::{Executor, seed};
use crate::metrics::RolloutMetrics;
use crate::time::until;

const WORKERS: usize = 4;
/// Health that was checkpointed before a restart may be old. The members get this long to correct it.
const WARM_UP: Duration = Duration::from_secs(5);
/// A rollout that needs more writes than this goes back in the queue, and lets others have their turn.
const MAX_STEPS: usize = 8;

pub struct Rollouts {
    executor: Arc<Executor>,
    cache: Arc<Cache<StagedRollout>>,
    store: Arc<Store>,
    metrics: RolloutMetrics,
    /// Held from choosing stored parts until a rollout names them, and while one is pruned.
    adopting: tokio::sync::Mutex<()>,
}

impl Rollouts {
    /// Call this before the cache is listed.
    pub fn new(
        executor: Arc<Executor>,
        cache: Arc<Cache<StagedRollout>>,
        store: Arc<Store>,
        metrics: RolloutMetrics,
    ) -> Arc<Self> {
        let phases = metrics.clone();
        phases.reset();
        cache.subscribe(move |_, old, new| phases.moved(old.map(|it| it.status.phase), new.map(|it| it.status.phase)));
        Arc::new(Self { executor, cache, store, metrics, adopting: Default::default() })
    }

    pub async fn run(
        self: Arc<Self>,
        health: &Health,
        rollouts: &Arc<Queue<ObjectRef>>,
        revisions: &Arc<Queue<String>>,
    ) -> Infallible {
        let warm = Instant::now() + WARM_UP;
        let advance = |object| self.clone().reconcile(object, warm);
        let prune = |name| self.clone().prune(name);
        tokio::select! {
            never = drive(Controller::named("rollout"), health, rollouts, WORKERS, advance) => never,
            never = drive(Controller::named("revision"), health, revisions, 1, prune) => never,
        }
    }

    async fn reconcile(self: Arc<Self>, object: ObjectRef, warm: Instant) -> anyhow::Result<Next> {
        let index = &self.executor.index;
        let is_under_way = index.read().rollout_for(&object).is_some_and(|it| !it.status.clusters.is_empty());
        if is_under_way && Instant::now() < warm {
            return Ok(Next::After(warm - Instant::now()));
        }
        self.advance(&object).await.inspect_err(|error| {
            let is_transient = error.downcast_ref::<navarch_runtime::Error>().is_some_and(|it| it.is_transient());
            let subject = event_subject(&index.read(), &object);
            if let (Some(subject), false) = (subject, is_transient) {
                self.executor.events.warn(subject, "RolloutStalled", format!("{error:#}"));
            }
        })
    }

    async fn advance(&self, object: &ObjectRef) -> anyhow::Result<Next> {
        let executor = &self.executor;
        let mut pass = Pass::over(&executor.index.read(), object, seed());
        let mut adopting = None;
        for _ in 0..MAX_STEPS {
            let attempt = |pass: &Pass| {
                let set_gates = |index: &mut Index, plan: &RolloutPlan| {
                    plan.gates.iter().for_each(|it| index.set_gates(object, it))
                };
                executor.index.decide_and_commit(|index| plan_rollout(index, object, pass, Timestamp::now()), set_gates)
            };
            let RolloutPlan { change, plan, .. } = executor.with_answers(&mut pass, attempt).await?;
            // A part that was chosen without the lock may have been pruned since.
            if matches!(change, Some(RolloutChange::UpdateStatus { adopts_parts: true, .. })) && adopting.is_none() {
                adopting = Some(self.adopting.lock().await);
                continue;
            }
            if let Some(change) = &change {
                self.write(change).await?;
            }
            adopting = None;
            executor.carry_out(&plan, &pass).await?;
            match (change, plan.requeue_at) {
                (Some(RolloutChange::Delete(_)), _) => return Ok(Next::Done),
                (Some(_), _) => {}
                (None, _) if plan.retry => return Ok(Next::Retry),
                (None, wake) => return Ok(wake.map_or(Next::Done, |wake| Next::After(until(wake)))),
            }
        }
        Ok(Next::After(Duration::ZERO))
    }

    async fn write(&self, change: &RolloutChange) -> anyhow::Result<()> {
        let (client, resource) = (&self.executor.client, self.cache.resource());
        match change {
            RolloutChange::StoreParts(parts) => {
                for part in parts {
                    let stored = self.store.add(client, part).await;
                    stored.with_context(|| format!("cannot store a revision of {}", part.object))?;
                }
            }
            RolloutChange::Create(rollout) => {
                let stored = client.create::<Box<RawValue>>(resource, &rollout.key().namespace, rollout).await;
                self.cache.put(&stored.context("cannot create its StagedRollout")?)?;
            }
            RolloutChange::UpdateStatus { rollout, enters, .. } => {
                let stored = client.replace::<Box<RawValue>>(&resource.status_path(&rollout.key()), rollout).await;
                self.cache.put(&stored.context("cannot write its StagedRollout's status")?)?;
                if let Some(phase) = enters {
                    self.metrics.reached(*phase);
                }
            }
            RolloutChange::Delete(rollout) => {
                let uid = Precondition::Uid(rollout.metadata.uid.as_deref().unwrap_or_default());
                client.delete(resource, &rollout.key(), uid).await.context("cannot delete its StagedRollout")?;
            }
        }
        Ok(())
    }

    /// Deletes a part that no rollout names.
    async fn prune(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let _adopting = self.adopting.lock().await;
        let unused = self.executor.index.read().unused_part(&name).cloned();
        if let Some(part) = unused {
            self.store.delete(&self.executor.client, &part).await.context("cannot prune the revision")?;
        }
        Ok(Next::Done)
    }
}
