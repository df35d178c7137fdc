//! Gets the planner what it needs, and takes the steps that it plans. Nothing here decides anything.

use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use navarch_api::mask;
use navarch_api::policy::Policy;
use navarch_api::{Key, ObjectMeta, ObjectRef};
use navarch_planner::{Action, Event, Existence, Index, Need, Needs, Pass, Plan, Reason};
use navarch_runtime::{Client, Next, Recorder, aside};
use serde::Deserialize;

use crate::index::SharedIndex;
use crate::rules::Rules;
use crate::scoped::Scoped;
use crate::templates::Templates;
use crate::works::Works;

/// How many of one plan's Works are written at once.
const CONCURRENCY: usize = 64;

pub struct Executor {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub works: Arc<Works>,
    pub templates: Arc<Templates>,
    pub policies: Arc<Scoped<Policy>>,
    pub rules: Arc<Rules>,
    pub events: Arc<Recorder>,
}

/// A Work that the hub will not store, however often it is asked.
pub struct Rejection {
    pub work: Key,
    pub reason: Reason,
}

/// Randomness for a [`Pass`].
pub fn seed() -> u128 {
    uuid::Uuid::new_v4().as_u128()
}

impl Executor {
    /// Plans, and carries the plan out. For the Works that have no template to report a rejection on.
    pub async fn run(&self, planner: impl Fn(&Index, &Pass) -> Result<Plan, Needs>) -> anyhow::Result<Next> {
        let mut pass = Pass::new(seed());
        loop {
            let plan = self.with_answers(&mut pass, |pass| planner(&self.index.read(), pass)).await?;
            self.carry_out(&plan).await?;
            if !pass.advance(&self.index.read(), &plan) {
                return Ok(if plan.retry { Next::Retry } else { Next::Done });
            }
        }
    }

    /// Takes the plan's steps, of which a rejected one is an error, and records its Events.
    pub async fn carry_out(&self, plan: &Plan) -> anyhow::Result<()> {
        if let Some(Rejection { work, reason }) = self.take_steps(plan).await?.pop() {
            anyhow::bail!("cannot write Work {work}: {reason}");
        }
        self.announce(&plan.events);
        Ok(())
    }

    /// Calls `attempt` until it needs nothing more.
    pub async fn with_answers<T>(
        &self,
        pass: &mut Pass,
        attempt: impl Fn(&Pass) -> Result<T, Needs>,
    ) -> anyhow::Result<T> {
        loop {
            match attempt(pass) {
                Ok(planned) => return Ok(planned),
                Err(Needs(needs)) => {
                    for need in needs {
                        self.answer(pass, need).await?;
                    }
                }
            }
        }
    }

    /// Takes each cluster's step. One that fails stops no other.
    pub async fn take_steps(&self, plan: &Plan) -> anyhow::Result<Vec<Rejection>> {
        let steps: Vec<_> = plan.clusters.iter().map(|step| self.act(&step.action)).collect();
        let results: Vec<_> = stream::iter(steps).buffer_unordered(CONCURRENCY).collect().await;
        results.into_iter().filter_map(Result::transpose).collect()
    }

    pub fn announce(&self, events: &[Event]) {
        for Event { subject, is_warning, reason, message } in events {
            if *is_warning {
                self.events.warn(subject.clone(), reason, message);
            } else {
                self.events.note(subject.clone(), reason, message);
            }
        }
    }

    async fn act(&self, action: &Action) -> anyhow::Result<Option<Rejection>> {
        match action {
            Action::Apply(manifest) => {
                let Err(error) = self.works.write(manifest).await else { return Ok(None) };
                let work = manifest.work.key();
                if error.is_too_large() {
                    return Ok(Some(Rejection { work, reason: Reason::TooLarge }));
                }
                if error.is_transient() || error.is_not_found() {
                    return Err(error).with_context(|| format!("cannot write Work {work}"));
                }
                let message = match manifest.work.spec.workload.manifests.iter().any(mask::is_secret) {
                    true => mask::refusal(&error.to_string()),
                    false => error.to_string(),
                };
                let reason = Reason::WorkRejected(Box::new(work.clone()), message);
                return Ok(Some(Rejection { work, reason }));
            }
            Action::Blocked(_) => {}
            Action::Keep { work, terms, .. } => self.works.set_terms(work, *terms).await?,
            Action::Release(work, terms) | Action::Remove(work, terms) => self.works.delete(work, *terms).await?,
        }
        Ok(None)
    }

    async fn answer(&self, pass: &mut Pass, need: Need) -> anyhow::Result<()> {
        match need {
            Need::Rule(object, question) => {
                let answer = aside(self.rules.current().answer(&object.value, question)).await;
                pass.answer(&object, question, answer.map_err(Into::into));
            }
            Need::Lookup(object) => {
                let existence = self.look_up(&object).await.with_context(|| format!("cannot read {object}"))?;
                pass.found(object, existence);
            }
            Need::Policies { namespace, version } => {
                let cache = self.policies.cache(&Key::new(&namespace, ""));
                cache.catch_up(&self.client, &namespace, version).await.context("cannot list the policies")?;
                pass.listed_policies(namespace);
            }
        }
        Ok(())
    }

    async fn look_up(&self, object: &ObjectRef) -> Result<Existence, navarch_runtime::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }
        let discovery = self.templates.discovery();
        let Some(served) = discovery.preferred(&object.group, &object.kind) else {
            let is_complete = !discovery.served.is_empty() && discovery.unavailable.is_empty();
            return Ok(if is_complete { Existence::Absent } else { Existence::Unknown });
        };
        Ok(match self.client.get::<Head>(&served.resource, &object.key()).await? {
            Some(head) => Existence::Present { uid: head.metadata.uid.unwrap_or_default() },
            None => Existence::Absent,
        })
    }
}
