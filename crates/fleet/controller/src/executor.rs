//! Gets the planner what it needs, and takes the steps that it plans. Nothing here decides anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use navarch_api::mask;
use navarch_api::policy::Policy;
use navarch_api::{Key, ObjectMeta, ObjectRef};
use navarch_planner::{Action, Event, Existence, Index, Manifest, Need, Needs, Pass, Plan, Reason, sharing};
use navarch_runtime::{Client, Error, Next, Recorder, aside};
use serde::Deserialize;

use crate::index::SharedIndex;
use crate::rules::Rules;
use crate::scoped::Scoped;
use crate::shared_works::SharedWorks;
use crate::templates::Templates;
use crate::works::Works;

/// How many of one plan's Works are written at once.
const CONCURRENCY: usize = 64;

pub struct Executor {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub works: Arc<Works>,
    pub shared_works: SharedWorks,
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

/// How one step has gone. An error is worth another try.
type Taken = anyhow::Result<Option<Rejection>>;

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
            self.carry_out(&plan, &pass).await?;
            if !pass.advance(&self.index.read(), &plan) {
                return Ok(if plan.retry { Next::Retry } else { Next::Done });
            }
        }
    }

    /// Takes the plan's steps, of which a rejected one is an error, and records its Events.
    pub async fn carry_out(&self, plan: &Plan, pass: &Pass) -> anyhow::Result<()> {
        if let Some(Rejection { work, reason }) = self.take_steps(plan, pass).await?.pop() {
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
    pub async fn take_steps(&self, plan: &Plan, pass: &Pass) -> anyhow::Result<Vec<Rejection>> {
        let mut by_name = BTreeMap::<&str, Vec<&Action>>::new();
        for action in plan.clusters.iter().map(|step| &step.action) {
            if let Some(work) = action.changed_work() {
                by_name.entry(&work.name).or_default().push(action);
            }
        }
        let turns = &self.shared_works.turns;
        let names: Vec<_> =
            by_name.into_iter().map(|(name, all)| turns.take(name, self.act_on(name, all, pass))).collect();
        let results: Vec<_> = stream::iter(names).buffer_unordered(CONCURRENCY).concat().await;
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

    /// Takes the steps of the Works of one name, in that name's turn.
    async fn act_on(&self, name: &str, actions: Vec<&Action>, pass: &Pass) -> Vec<Taken> {
        let (current, outdated): (Vec<_>, Vec<_>) = {
            let index = self.index.read();
            actions.into_iter().partition(|action| sharing::is_current(&index, action))
        };
        let (shared, own): (Vec<_>, Vec<_>) = current.into_iter().partition(|action| action.is_shared());
        let own: Vec<_> = own.into_iter().map(|action| self.act(action)).collect();
        let own = stream::iter(own).buffer_unordered(CONCURRENCY).collect::<Vec<_>>();
        let (mut taken, shared) = tokio::join!(own, self.act_on_shared(name, &shared, pass));
        taken.extend(shared);
        if !outdated.is_empty() {
            let message = format!("Work {name} has changed since it was planned");
            taken.push(Err(Error::Refused { code: 409, reason: "Conflict".into(), message }.into()));
        }
        taken
    }

    async fn act_on_shared(&self, name: &str, actions: &[&Action], pass: &Pass) -> Vec<Taken> {
        if actions.is_empty() {
            return Vec::new();
        }
        let Err(error) = self.shared_works.edit(name, actions, pass).await else { return Vec::new() };
        let rejected = |action: &&Action| match action {
            Action::Apply(manifest) => Some(rejection(manifest, error.clone())),
            _ => None,
        };
        match Vec::from_iter(actions.iter().filter_map(rejected)) {
            none if none.is_empty() => vec![Err(error).with_context(|| format!("cannot write SharedWork {name}"))],
            rejections => rejections,
        }
    }

    async fn act(&self, action: &Action) -> Taken {
        match action {
            Action::Apply(manifest) => {
                return self.works.write(manifest).await.map_or_else(|error| rejection(manifest, error), |()| Ok(None));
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

fn rejection(manifest: &Manifest, error: Error) -> Taken {
    let work = manifest.key.clone();
    if error.is_too_large() {
        return Ok(Some(Rejection { work, reason: Reason::TooLarge }));
    }
    if error.is_transient() || error.is_not_found() {
        return Err(error).with_context(|| format!("cannot write Work {work}"));
    }
    let message = match manifest.model.spec.workload.manifests.iter().any(mask::is_secret) {
        true => mask::refusal(&error.to_string()),
        false => error.to_string(),
    };
    let reason = Reason::WorkRejected(Box::new(work.clone()), message);
    Ok(Some(Rejection { work, reason }))
}
