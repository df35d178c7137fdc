//! One pass over one object's rollout: record a change, take a step, and store the result.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::keys::annotation::TEMPLATE_UID;
use navarch_api::rollout::{Part, Phase, RecordedPolicy, Requests, RolloutStatus, STATUS_VERSION, StagedRollout};
use navarch_api::{ObjectMeta, names};
use navarch_planner::rollout::{Activity, Baseline, RolloutPolicies, Situation, advance, begin, revise};
use navarch_runtime::{Key, Next, Precondition};
use serde_json::value::RawValue;

use super::capture::Capture;
use super::{Copies, Tracked};
use crate::hub::Hub;
use crate::templates::{StoredTemplate, TemplateKey};

/// Health that was reported before a restart may be old. The members get this long to correct it.
const WARM_UP: Duration = Duration::from_secs(5);
const LISTING_POLL: Duration = Duration::from_millis(500);

pub async fn reconcile(hub: Arc<Hub>, object: TemplateKey) -> anyhow::Result<Next> {
    let rollout = hub.rollouts.of(&object);
    if hub.templates.of_kind(&object.kind).is_none() && hub.will_list(&object.kind) {
        return Ok(if rollout.is_some() { Next::After(LISTING_POLL) } else { Next::Done });
    }
    if let Some(status) = rollout.as_ref().map(Tracked::status) {
        anyhow::ensure!(
            status.version <= STATUS_VERSION,
            "its rollout was written by a newer navarch; upgrade this one"
        );
        let led = hub.rollouts.leading_since.get().map_or(WARM_UP, |since| since.elapsed());
        if !status.clusters.is_empty() && led < WARM_UP {
            return Ok(Next::After(WARM_UP - led));
        }
    }
    let template = hub.templates.get(&object).filter(|template| !template.terminating);
    let pass = Pass { hub: &hub, object: &object, now: Timestamp::now() };
    let next = match (&template, rollout) {
        (Some(template), Some(rollout)) if rollout.0.recorded().is_some() => pass.follow(template, &rollout).await,
        (Some(template), blank) => pass.start(template, blank).await,
        (None, Some(rollout)) => pass.follow_deletion(&rollout).await,
        (None, None) => Ok(Next::Done),
    };
    next.inspect_err(|error| {
        let is_passing = error.downcast_ref::<navarch_runtime::Error>().is_some_and(|it| it.is_transient());
        if let Some(template) = template.filter(|_| !is_passing) {
            hub.events.warn(template.subject(), "RolloutStalled", format!("{error:#}"));
        }
    })
}

struct Pass<'a> {
    hub: &'a Hub,
    object: &'a TemplateKey,
    now: Timestamp,
}

impl Pass<'_> {
    /// `blank` is a rollout that was created by a pass that got no further.
    async fn start(&self, template: &StoredTemplate, blank: Option<Tracked>) -> anyhow::Result<Next> {
        let Some(policy) = self.govern(template, None, Activity::Settled) else {
            return self.end(blank.as_ref()).await;
        };
        let Some(capture) = self.capture(template).await? else { return Ok(Next::Done) };
        let _recording = self.hub.rollouts.recording.lock().await;
        let parts = capture.store(self.hub, None).await?;
        let rollout = match blank {
            Some(rollout) => rollout,
            None => self.create(&parts).await?,
        };
        let mut status = begin(parts, self.baseline(template, &policy));
        (status.template_uid, status.template_generation) = (template.facts.uid.clone(), template.facts.generation);
        self.step(&rollout, RolloutStatus { policy, ..status }).await
    }

    fn baseline(&self, template: &StoredTemplate, policy: &RecordedPolicy) -> Baseline {
        let copies = Copies::of(self.hub, self.object);
        let works = copies.works().filter(|work| !work.terminating && copies.placed.contains(work.cluster()));
        let manifests: Vec<_> = works.flat_map(|work| work.full().spec.workload.manifests).collect();
        let is_behind = manifests.iter().any(|manifest| {
            navarch_planner::template_generation(manifest).unwrap_or_default() != template.facts.generation
                || manifest["metadata"]["annotations"][TEMPLATE_UID] != template.facts.uid.as_str()
        });
        let is_staged_first = manifests.is_empty() && policy.spec.stage_first_delivery;
        if is_behind || is_staged_first { Baseline::Unknown } else { Baseline::Current }
    }

    async fn follow(&self, template: &StoredTemplate, rollout: &Tracked) -> anyhow::Result<Next> {
        let mut status = rollout.status().clone();
        let (copies, is_unbound) = (Copies::of(self.hub, self.object), self.hub.bindings_of(self.object).is_empty());
        let is_successor = status.template_uid != template.facts.uid && !status.policy.spec.stage_deletion;
        let is_nowhere = is_unbound && copies.works().next().is_none();
        let is_free = self.govern(template, Some(&status.policy), Activity::Changing).is_none();
        if is_successor || is_nowhere || is_free {
            return self.end(Some(rollout)).await;
        }
        // Without a binding it would seem to be placed nowhere, and every stage to be done.
        if self.hub.bindings_of(self.object).iter().all(|binding| binding.is_terminating()) {
            return Ok(Next::Done);
        }

        let (mut activity, mut _recording) = (Activity::Changing, None);
        if let Some(capture) = self.capture(template).await? {
            let parts = match capture.find_in(self.hub, rollout).await? {
                Some(parts) => parts,
                None => {
                    _recording = Some(self.hub.rollouts.recording.lock().await);
                    capture.store(self.hub, Some(rollout)).await?
                }
            };
            revise(&mut status, parts);
            (status.template_uid, status.template_generation) = (template.facts.uid.clone(), template.facts.generation);
            if status.phase == Phase::Complete {
                activity = Activity::Settled;
            }
        } else if status.latest().is_some_and(|latest| latest.is_deletion()) {
            return Ok(Next::Done);
        }
        match self.govern(template, Some(&status.policy), activity) {
            Some(policy) => self.step(rollout, RolloutStatus { policy, ..status }).await,
            None => self.end(Some(rollout)).await,
        }
    }

    async fn follow_deletion(&self, rollout: &Tracked) -> anyhow::Result<Next> {
        let namespace = crate::scoped::scope(&self.object.key);
        let policy =
            |status: &RolloutStatus| self.hub.rollouts.policy_index.read().govern_deletion(namespace, &status.policy);
        let has_copies = Copies::of(self.hub, self.object).works().next().is_some();
        let Some(policy) = rollout.0.recorded().and_then(policy).filter(|_| has_copies) else {
            return self.end(Some(rollout)).await;
        };
        let mut status = RolloutStatus { policy, ..rollout.status().clone() };
        revise(&mut status, Vec::new());
        self.step(rollout, status).await
    }

    fn govern(
        &self,
        template: &StoredTemplate,
        was: Option<&RecordedPolicy>,
        activity: Activity,
    ) -> Option<RecordedPolicy> {
        self.hub.rollouts.policy_index.read().govern(&template.facts, was, activity, self.now)
    }

    async fn capture(&self, template: &StoredTemplate) -> anyhow::Result<Option<Capture>> {
        let mut bindings = self.hub.bindings_of(self.object);
        bindings.retain(|binding| !binding.is_terminating());
        Capture::take(self.hub, template, &bindings).await
    }

    async fn step(&self, rollout: &Tracked, status: RolloutStatus) -> anyhow::Result<Next> {
        let (reports, fleet) = (rollout.reports(self.hub, &status), self.hub.fleet.read().clone());
        let requests = &rollout.0.spec;
        let advanced =
            advance(Situation { status: &status, requests, fleet: &fleet, reports: &reports, now: self.now });
        let observed_generation = rollout.0.metadata.generation.unwrap_or_default();
        let rollout = self.write(rollout, RolloutStatus { observed_generation, ..advanced.status }).await?;
        crate::pipeline::restore_dependencies(self.hub, &rollout).await?;
        let expiry = RolloutPolicies::expiry(&status.policy).filter(|expiry| *expiry > self.now);
        let wake = advanced.wake.into_iter().chain(expiry).min();
        Ok(wake.map_or(Next::Done, |wake| {
            Next::After(wake.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        }))
    }

    async fn create(&self, parts: &[Part]) -> anyhow::Result<Tracked> {
        let TemplateKey { kind, key: Key { namespace, name } } = self.object;
        let (cache, home) = (&self.hub.rollouts.cache, StagedRollout::home(namespace));
        let name = match names::binding_name(&kind.kind, name) {
            usual if cache.get(&Key::new(home, &usual)).is_none() => usual,
            _ => names::alternative_binding_name(&kind.group, &kind.kind, namespace, name),
        };
        let resource = parts.first().map(|part| part.resource.clone()).unwrap_or_default();
        let rollout = StagedRollout {
            metadata: ObjectMeta { namespace: Some(home.into()), name: Some(name), ..ObjectMeta::default() },
            spec: Requests { resource, ..Requests::default() },
            status: RolloutStatus::default(),
        };
        let stored = self.hub.client.create::<Box<RawValue>>(cache.resource(), home, &rollout).await;
        Ok(Tracked(cache.put(&stored.context("cannot create its StagedRollout")?)?))
    }

    async fn write(&self, rollout: &Tracked, status: RolloutStatus) -> anyhow::Result<Tracked> {
        if status == *rollout.status() {
            return Ok(rollout.clone());
        }
        let (cache, updated) = (&self.hub.rollouts.cache, StagedRollout { status, ..StagedRollout::clone(&rollout.0) });
        let stored =
            self.hub.client.replace::<Box<RawValue>>(&cache.resource().status_path(&rollout.key()), &updated).await;
        let stored = Tracked(cache.put(&stored.context("cannot write its StagedRollout's status")?)?);
        self.announce(rollout.status(), &stored);
        Ok(stored)
    }

    fn announce(&self, old: &RolloutStatus, rollout: &Tracked) {
        let new = rollout.status();
        if old.version == 0 || (old.revision, old.phase) == (new.revision, new.phase) {
            return;
        }
        let subject = self.hub.templates.get(self.object).map(|template| template.subject()).unwrap_or_else(|| {
            let uid = rollout.0.metadata.uid.as_deref().unwrap_or_default();
            crate::subject(self.hub.rollouts.cache.resource(), &rollout.key(), uid)
        });
        match new.phase {
            Phase::AwaitingApproval => self.hub.events.note(subject, "RolloutAwaitsApproval", &new.message),
            Phase::Failed => self.hub.events.warn(subject, "RolloutFailed", &new.message),
            Phase::RolledBack => self.hub.events.warn(subject, "RolledBack", &new.message),
            _ => {}
        }
        self.hub.metrics.rollouts.reached(new.phase);
    }

    /// Leaves the object to the pipeline alone, which then delivers or removes it everywhere.
    async fn end(&self, rollout: Option<&Tracked>) -> anyhow::Result<Next> {
        if let Some(rollout) = rollout {
            let uid = Precondition::Uid(rollout.0.metadata.uid.as_deref().unwrap_or_default());
            let deleted = self.hub.client.delete(self.hub.rollouts.cache.resource(), &rollout.key(), uid).await;
            deleted.context("cannot delete its StagedRollout")?;
        }
        Ok(Next::Done)
    }
}
