//! Takes a template all the way in one reconcile: it carries out one plan after another, until the planner says stop.
//!
//! Each write's answer is in the index before the next plan is made, so a binding is born scheduled, a Work is written
//! once, and the echo of a write in a watch starts no second pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::keys::finalizer;
use navarch_api::{Key, ObjectRef, Subject};
use navarch_planner::{Action, BindingChange, ClaimChange, Index, Needs, Pass, Plan, Then, plan, plan_orphans};
use navarch_runtime::{Class, Error, Next, Precondition, Queue, Rank, aside, finalizers};
use serde_json::json;
use serde_json::value::RawValue;

use crate::executor::{Executor, seed};
use crate::metrics::Metrics;
use crate::queues::Task;
use crate::scoped::Scoped;
use crate::status::TemplateStatus;
use crate::time::until;

/// A binding that needs more steps than this has someone undoing its writes, and gets a backoff.
const MAX_STEPS: usize = 12;
/// How long the write that only records an edit waits on an idle hub, so as not to compete with its deliveries.
const HEAD_START: Duration = Duration::from_millis(60);

pub struct Pipeline {
    pub executor: Arc<Executor>,
    pub bindings: Arc<Scoped<Binding>>,
    pub template_status: Arc<TemplateStatus>,
    pub queue: Arc<Queue<Task>>,
    pub metrics: Metrics,
}

impl Pipeline {
    pub async fn reconcile(self: Arc<Self>, template: ObjectRef) -> anyhow::Result<Next> {
        let index = &self.executor.index;
        let mut pass = Pass::over(&index.read(), &template, seed());
        let (mut steps, mut next) = (0, Next::Done);
        while steps < MAX_STEPS {
            let plan = self.executor.with_answers(&mut pass, |pass| self.plan(&template, pass)).await?;
            let is_carried_out = self.carry_out(&plan, &mut pass).await.inspect_err(|_| self.cancel(&plan))?;
            steps = if matches!(plan.then, Then::NextBinding(_)) { 0 } else { steps + 1 };
            if !is_carried_out {
                continue;
            }
            self.conclude(&template, &plan);
            if plan.retry {
                next = Next::Retry;
            }
            if !pass.advance(&index.read(), &plan) {
                return Ok(next);
            }
        }
        Ok(Next::Retry)
    }

    pub async fn reconcile_orphans(self: Arc<Self>, binding: Key) -> anyhow::Result<Next> {
        self.executor.run(|index, pass| plan_orphans(index, &binding, pass)).await
    }

    pub async fn refresh_reservation(self: Arc<Self>, binding: Key) -> anyhow::Result<Next> {
        let expiry = self.executor.index.update(|index| index.refresh_reservation(&binding, Timestamp::now()));
        Ok(expiry.map_or(Next::Done, |expiry| Next::After(until(expiry))))
    }

    /// Templates are planned one at a time, and each plan's room is reserved before the next is made.
    fn plan(&self, template: &ObjectRef, pass: &Pass) -> Result<Plan, Needs> {
        let now = Timestamp::now();
        let reserve = |index: &mut Index, plan: &Plan| {
            if pass.is_current(index, template) {
                self.queue.mark_seen(&Task::Template(template.clone()));
            }
            index.reserve(plan, now);
            if plan.then == Then::Stop {
                index.planned(template);
            }
        };
        self.executor.index.decide_and_commit(|index| plan(index, template, pass, now), reserve)
    }

    /// Returns false if the hub rejected a Work. The pass then knows of that, and must plan again.
    async fn carry_out(&self, plan: &Plan, pass: &mut Pass) -> anyhow::Result<bool> {
        if let Some(claim) = &plan.claim {
            self.write_claim(claim).await?;
        }
        let rejections = self.executor.take_steps(plan, pass).await?;
        if !rejections.is_empty() {
            rejections.into_iter().for_each(|rejection| pass.work_rejected(rejection.work, rejection.reason));
            return Ok(false);
        }
        let Some(change) = &plan.binding else { return Ok(true) };
        let has_delivered = plan.clusters.iter().any(|step| matches!(&step.action, Action::Apply(it) if !it.is_stored));
        if has_delivered && self.queue.depth() == 0 {
            aside(tokio::time::sleep(HEAD_START)).await;
        }
        self.change_binding(change, pass).await?;
        Ok(true)
    }

    fn cancel(&self, plan: &Plan) {
        if let (Some(placement), Some(_)) = (&plan.placement, &plan.binding) {
            self.executor.index.update(|index| index.cancel_reservation(&placement.binding.key(), Timestamp::now()));
        }
    }

    fn conclude(&self, template: &ObjectRef, plan: &Plan) {
        self.executor.index.update(|index| index.record(plan));
        self.executor.announce(&plan.events);
        for step in plan.placement.iter().flat_map(|placement| &placement.decision.moves) {
            self.metrics.moved(step.reason());
        }
        // Set apart from the reconcile's result, so that a retry's backoff delays no eviction.
        if let Some(moment) = plan.requeue_at.filter(|_| plan.then != Then::PlanAgain) {
            let class = if self.executor.index.read().is_evicting(template) { Class::Eviction } else { Class::Recheck };
            self.queue.schedule(Task::Template(template.clone()), Rank::new(&template.namespace, class), until(moment));
        }
    }

    async fn write_claim(&self, ClaimChange { template, changes }: &ClaimChange) -> anyhow::Result<()> {
        let Executor { client, templates, .. } = &*self.executor;
        let written = templates.patch(client, template, json!({"metadata": changes})).await;
        let failure = "cannot record the policy's claim";
        written.inspect_err(|error| self.report(template.subject(), failure, error)).context(failure)
    }

    async fn change_binding(&self, change: &BindingChange, pass: &mut Pass) -> anyhow::Result<()> {
        let client = &self.executor.client;
        match change {
            BindingChange::Create(binding) | BindingChange::Update(binding) => {
                let (key, cache) = (binding.key(), self.bindings.cache(&binding.key()));
                let written: Result<Box<RawValue>, _> = match change {
                    BindingChange::Create(_) => client.create(cache.resource(), &key.namespace, binding).await,
                    _ => client.replace(&cache.resource().path(&key), binding).await,
                };
                let subject = binding.spec.resource.subject();
                let written = written.inspect_err(|error| self.report(subject, "cannot write its binding", error));
                let stored = cache.put(&written.with_context(|| format!("cannot write binding {key}"))?)?;
                if stored.metadata.resource_version == binding.metadata.resource_version {
                    pass.binding_unchanged(key);
                }
                Ok(())
            }
            BindingChange::Delete(binding) => {
                // A deletion that orphans removes the owner first, which this version would not show.
                let (key, version) = (binding.key(), binding.metadata.resource_version.as_deref());
                let unchanged = Precondition::Version(version.unwrap_or_default());
                let deleted = client.delete(self.bindings.cache(&key).resource(), &key, unchanged).await;
                deleted.with_context(|| format!("cannot delete binding {key}"))
            }
            BindingChange::Finalize { binding, clears_status } => {
                if *clears_status {
                    self.template_status.clear(binding).await;
                }
                let (key, ours) = (binding.key(), [binding.finalizer(), finalizer::DEPENDENCIES]);
                let released = finalizers::release(client, self.bindings.cache(&key), &binding.metadata, &ours).await;
                released.with_context(|| format!("cannot remove the finalizer of binding {key}"))
            }
        }
    }

    /// Tells the template's owner of a write that will go on failing.
    fn report(&self, template: Subject, failure: &str, error: &Error) {
        if !error.is_transient() && !error.is_not_found() {
            self.executor.events.warn(template, "ApplyPolicyFailed", format!("{failure}: {error}"));
        }
    }
}
