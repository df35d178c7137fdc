//! The next step of the staged rollout of one object or release.
//!
//! This only records: it has each change stored as a revision, and writes down which cluster is to have which. Each
//! template's own plan delivers what is written down and nothing newer. So no change can slip past a gate, whenever
//! either is cut off.

mod release;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::interpretation::RuleError;
use navarch_api::keys::annotation::TEMPLATE_UID;
use navarch_api::rollout::{
    LocalReference, Part, Phase, RELEASE_LABEL, RecordedPolicy, Requests, RolloutStatus, STATUS_VERSION, StagedRollout,
    is_release,
};
use navarch_api::{Key, ObjectMeta, ObjectRef, Subject, names};

use super::copies::Copies;
use super::restore::{Restorer, stored_part};
use super::revisions::{Capture, Capturer, NewPart, Stop, is_bound};
use super::survey::{Findings, Survey};
use crate::action::Plan;
use crate::index::Index;
use crate::pass::{Loaded, Needs, Pass};
use crate::rollout::{
    Activity, Baseline, Gates, RolloutPolicies, Situation, advance, begin, forget_runs, record_history, record_run,
    revise, spare_runs,
};
use crate::stamp::template_generation;
use crate::stored::StoredTemplate;

#[derive(Default)]
pub struct RolloutPlan {
    /// After any change but a deletion, plan again in the same pass.
    pub change: Option<RolloutChange>,
    /// Told to [`Index::set_gates`] under the lock that the plan was made under.
    pub gates: Option<Gates>,
    /// The Events, the timer, and the objects to deliver from their stored parts.
    pub plan: Plan,
}

pub enum RolloutChange {
    StoreParts(Vec<NewPart>),
    Create(StagedRollout),
    UpdateStatus {
        rollout: StagedRollout,
        /// Whether it names a part that it did not, which must not be pruned meanwhile.
        adopts_parts: bool,
        /// The phase that it enters.
        enters: Option<Phase>,
    },
    /// Leaves each object to its own plan, which then delivers or removes it everywhere.
    Delete(Arc<StagedRollout>),
}

/// `subject` is an object or a release.
pub fn plan_rollout(index: &Index, subject: &ObjectRef, pass: &Pass, now: Timestamp) -> Result<RolloutPlan, Needs> {
    if !is_release(subject) && index.awaits_listing(&subject.group_kind()) {
        return Ok(RolloutPlan::default());
    }
    let (planner, rollout) = (Planner { index, pass, subject, now }, index.rollout_for(subject));
    let template = pass.template.as_ref().filter(|template| !template.stored.terminating);
    let planned = match (template, rollout) {
        (_, Some(rollout)) if rollout.status.version > STATUS_VERSION => {
            Err(Stop::Failed(RuleError("its rollout was written by a newer navarch; upgrade this one".into())))
        }
        _ if is_release(subject) => planner.follow_release(rollout),
        (Some(template), Some(rollout)) if rollout.recorded().is_some() => planner.follow(template, rollout),
        (Some(template), blank) => planner.start(template, blank),
        (None, Some(rollout)) => planner.follow_deletion(rollout, rollout.status.clone()),
        (None, None) => Ok(RolloutPlan::default()),
    };
    let mut planned = match planned {
        Ok(planned) => planned,
        Err(Stop::Needs(needs)) => return Err(needs),
        Err(Stop::Failed(error)) => {
            let mut plan = Plan { retry: true, ..Plan::default() };
            if let Some(subject) = event_subject(index, subject) {
                plan.warn(subject, "RolloutStalled", error);
            }
            RolloutPlan { plan, ..RolloutPlan::default() }
        }
    };
    // What keeps a change from being recorded must hold up no failover.
    if let Some(rollout) = rollout.filter(|rollout| planned.gates.is_none() && rollout.recorded().is_some()) {
        planned.gates = Some(Survey::of(index, rollout, &rollout.status).findings().gates);
    }
    Ok(planned)
}

/// Where a rollout's Events go: to its object, or else to the StagedRollout.
pub fn event_subject(index: &Index, subject: &ObjectRef) -> Option<Subject> {
    index.template(subject).map(|template| template.subject()).or_else(|| Some(index.rollout_for(subject)?.subject()))
}

struct Planner<'a> {
    index: &'a Index,
    pass: &'a Pass,
    subject: &'a ObjectRef,
    now: Timestamp,
}

impl<'a> Planner<'a> {
    /// `blank` is a rollout that has been created, and has no status yet.
    fn start(&self, template: &'a Loaded, blank: Option<&Arc<StagedRollout>>) -> Result<RolloutPlan, Stop> {
        let is_in_release = self.index.rollout_of(self.subject).is_some_and(|holder| holder.is_release());
        let policy = self.govern(&template.stored, None, Activity::Settled).filter(|_| !is_in_release);
        let Some(policy) = policy else { return Ok(blank.map(end).unwrap_or_default()) };
        let Some(captured) = self.capture_object(template, None)? else { return Ok(RolloutPlan::default()) };
        if !captured.unstored.is_empty() {
            return Ok(change(RolloutChange::StoreParts(captured.unstored)));
        }
        let Some(rollout) = blank else {
            return Ok(self.create(captured.parts.first().map(|part| part.resource.clone()).unwrap_or_default()));
        };
        let mut status = begin(captured.parts, self.baseline(&[&template.stored], &policy));
        record_template(&mut status, &template.stored);
        self.step(rollout, RolloutStatus { policy, ..status }, None)
    }

    fn create(&self, resource: LocalReference) -> RolloutPlan {
        let ObjectRef { namespace, kind, group, name } = self.subject;
        let mut key = Key::new(StagedRollout::home(namespace), names::binding_name(kind, name));
        if self.index.rollout(&key).is_some() {
            key.name = names::alternative_binding_name(group, kind, namespace, name);
        }
        let labels = is_release(self.subject).then(|| [(RELEASE_LABEL.to_owned(), "true".to_owned())].into());
        change(RolloutChange::Create(StagedRollout {
            metadata: ObjectMeta {
                namespace: Some(key.namespace),
                name: Some(key.name),
                labels,
                ..ObjectMeta::default()
            },
            spec: Requests { resource, ..Requests::default() },
            status: RolloutStatus::default(),
        }))
    }

    fn capturer(&self, own: Option<&'a StagedRollout>) -> Capturer<'a> {
        Capturer { index: self.index, pass: self.pass, subject: self.subject, own }
    }

    /// `None` while no change would be delivered, or the template's plan has yet to see this one.
    fn capture_object(&self, template: &'a Loaded, own: Option<&'a StagedRollout>) -> Result<Option<Capture>, Stop> {
        if is_bound(self.index, &template.stored) { self.capturer(own).capture(&[template]) } else { Ok(None) }
    }

    fn baseline(&self, templates: &[&Arc<StoredTemplate>], policy: &RecordedPolicy) -> Baseline {
        let deliveries = Vec::from_iter(templates.iter().map(|template| self.delivered(template)));
        let is_staged_first = policy.spec.stage_first_delivery && deliveries.contains(&Delivered::Nowhere);
        if is_staged_first || deliveries.contains(&Delivered::Behind) { Baseline::Unknown } else { Baseline::Current }
    }

    fn delivered(&self, template: &StoredTemplate) -> Delivered {
        let copies = Copies::of(self.index, &template.reference());
        let works = Vec::from_iter(copies.placed.iter().filter_map(|cluster| copies.get(cluster)));
        let mut manifests = works.iter().flat_map(|work| work.full().spec.workload.manifests);
        let is_behind = manifests.any(|manifest| {
            template_generation(&manifest).unwrap_or_default() != template.facts.generation
                || manifest["metadata"]["annotations"][TEMPLATE_UID] != template.facts.uid.as_str()
        });
        // An earlier rollout may have kept it from the other clusters.
        let is_partial = works.len() < copies.placed.len() && works.iter().any(|work| work.part.is_some());
        match works.is_empty() {
            true => Delivered::Nowhere,
            false if is_behind || is_partial => Delivered::Behind,
            false => Delivered::Current,
        }
    }

    fn follow(&self, template: &'a Loaded, rollout: &'a Arc<StagedRollout>) -> Result<RolloutPlan, Stop> {
        let (index, mut status) = (self.index, rollout.status.clone());
        let is_successor = status.template_uid != template.stored.facts.uid && !status.policy.spec.stage_deletion;
        let is_nowhere =
            index.bindings_of(self.subject).next().is_none() && !Copies::of(index, self.subject).has_works();
        if is_successor || is_nowhere {
            return Ok(end(rollout));
        }
        // Without a binding it would seem to be placed nowhere, and every stage to be done.
        if index.bindings_of(self.subject).all(|binding| binding.is_terminating()) {
            return Ok(RolloutPlan::default());
        }

        let mut activity = Activity::Changing;
        if let Some(captured) = self.capture_object(template, Some(rollout))? {
            if !captured.unstored.is_empty() {
                return Ok(change(RolloutChange::StoreParts(captured.unstored)));
            }
            revise(&mut status, captured.parts);
            record_template(&mut status, &template.stored);
            if status.phase == Phase::Complete {
                activity = Activity::Settled;
            }
        } else if status.latest().is_some_and(|latest| latest.is_deletion()) {
            return Ok(RolloutPlan::default());
        }
        match self.govern(&template.stored, Some(&status.policy), activity) {
            Some(policy) => self.step(rollout, RolloutStatus { policy, ..status }, None),
            None => Ok(end(rollout)),
        }
    }

    fn follow_deletion(&self, rollout: &Arc<StagedRollout>, status: RolloutStatus) -> Result<RolloutPlan, Stop> {
        let (policies, key) = (self.index.rollout_policies(), self.subject.key());
        match rollout.recorded().and_then(|_| policies.govern_deletion(key.scope(), &status.policy)) {
            Some(policy) if rollout.members().any(|object| Copies::of(self.index, &object).has_works()) => {
                let mut status = RolloutStatus { policy, settling: None, ..status };
                revise(&mut status, Vec::new());
                self.step(rollout, status, None)
            }
            _ => Ok(end(rollout)),
        }
    }

    fn govern(
        &self,
        template: &StoredTemplate,
        was: Option<&RecordedPolicy>,
        activity: Activity,
    ) -> Option<RecordedPolicy> {
        self.index.rollout_policies().govern(self.subject, &template.facts, was, activity, self.now)
    }

    /// `wake` is when to look again, whatever the stages wait for.
    fn step(
        &self,
        rollout: &StagedRollout,
        status: RolloutStatus,
        wake: Option<Timestamp>,
    ) -> Result<RolloutPlan, Stop> {
        let Self { index, pass, now, .. } = *self;
        let survey = Survey::of(index, rollout, &status);
        let Findings { reports, notes, gates, runs } = survey.findings();
        let (requests, fleet) = (&rollout.spec, index.fleet());
        let advanced = advance(Situation { status: &status, requests, fleet, reports: &reports, notes: &notes, now });
        let mut next = advanced.status;
        runs.iter().for_each(|(run, cluster)| record_run(&mut next, run, cluster));
        spare_runs(&rollout.status, &mut next, survey.clusters.iter().copied());
        forget_runs(&mut next, |cluster| index.open_cluster(cluster).is_some());
        record_history(
            &rollout.status,
            &mut next,
            |part: &Part| Some(stored_part(index, rollout, part)?.content()),
            now,
        );
        if let Some(plan) = self.update(rollout, next) {
            return Ok(RolloutPlan { gates: Some(gates), ..plan });
        }
        let expiry = RolloutPolicies::expiry(&status.policy);
        let plan = Plan {
            clusters: Restorer { index, pass, rollout, now }.steps(&survey)?,
            requeue_at: [advanced.wake, wake, expiry].into_iter().flatten().filter(|moment| *moment > now).min(),
            ..Plan::default()
        };
        Ok(RolloutPlan { change: None, gates: Some(gates), plan })
    }

    /// `None` if that is stored already.
    fn update(&self, rollout: &StagedRollout, status: RolloutStatus) -> Option<RolloutPlan> {
        let (old, mut plan) = (&rollout.status, Plan::default());
        let observed_generation = rollout.metadata.generation.unwrap_or_default();
        let mut status = RolloutStatus { version: old.version, observed_generation, ..status };
        if status == *old && old.version != 0 {
            return None;
        }
        status.version = STATUS_VERSION;
        let known = BTreeSet::from_iter(old.stored_parts());
        let adopts_parts = status.stored_parts().any(|name| !known.contains(name));
        let is_news = old.revision != 0 && (old.revision, old.phase) != (status.revision, status.phase);
        let enters = is_news.then_some(status.phase);
        let subject = event_subject(self.index, self.subject).unwrap_or_else(|| rollout.subject());
        match enters {
            Some(Phase::AwaitingApproval) => plan.note(subject, "RolloutAwaitsApproval", &status.message),
            Some(Phase::Failed) => plan.warn(subject, "RolloutFailed", &status.message),
            Some(Phase::RolledBack) => plan.warn(subject, "RolledBack", &status.message),
            _ => {}
        }
        let rollout = StagedRollout { metadata: rollout.metadata.clone(), spec: rollout.spec.clone(), status };
        let change = Some(RolloutChange::UpdateStatus { rollout, adopts_parts, enters });
        Some(RolloutPlan { change, gates: None, plan })
    }
}

/// What the clusters have of an object that comes under a policy.
#[derive(PartialEq)]
enum Delivered {
    Nowhere,
    Behind,
    Current,
}

fn record_template(status: &mut RolloutStatus, template: &StoredTemplate) {
    status.template_uid.clone_from(&template.facts.uid);
    status.template_generation = template.facts.generation;
}

fn change(change: RolloutChange) -> RolloutPlan {
    RolloutPlan { change: Some(change), ..RolloutPlan::default() }
}

fn end(rollout: &Arc<StagedRollout>) -> RolloutPlan {
    change(RolloutChange::Delete(rollout.clone()))
}
