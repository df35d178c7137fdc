//! The next step of one object's staged rollout.
//!
//! This only records: it has each change stored as a revision, and writes down which cluster is to have which. The
//! template's own plan delivers what is written down and nothing newer. So no change can slip past a gate, whenever
//! either is cut off.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::interpretation::RuleError;
use navarch_api::keys::annotation::TEMPLATE_UID;
use navarch_api::rollout::{Part, Phase, RecordedPolicy, Requests, RolloutStatus, STATUS_VERSION, StagedRollout};
use navarch_api::{Key, ObjectMeta, ObjectRef, names};

use super::copies::{Copies, reports};
use super::manifest::Renderer;
use super::revisions::{NewPart, Stop, capture};
use super::snapshot::Snapshot;
use crate::action::{Action, Plan, Step};
use crate::bind::attached;
use crate::index::Index;
use crate::pass::{Loaded, Needs, Pass};
use crate::reason::Reason;
use crate::rollout::{Activity, Baseline, RolloutPolicies, Situation, advance, begin, revise};
use crate::stamp::template_generation;
use crate::stored::{StoredPart, StoredTemplate};

#[derive(Default)]
pub struct RolloutPlan {
    /// After any change but a deletion, plan again in the same pass.
    pub change: Option<RolloutChange>,
    /// The Events, the timer, and the dependencies to deliver from their stored parts.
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
    /// Leaves the object to its own plan, which then delivers or removes it everywhere.
    Delete(Arc<StagedRollout>),
}

pub fn plan_rollout(index: &Index, object: &ObjectRef, pass: &Pass, now: Timestamp) -> Result<RolloutPlan, Needs> {
    if index.awaits_listing(&object.group_kind()) {
        return Ok(RolloutPlan::default());
    }
    let (planner, rollout) = (Planner { index, pass, object, now }, index.rollout_of(object));
    let template = pass.template.as_ref().filter(|template| !template.stored.terminating);
    let planned = match (template, rollout) {
        (_, Some(rollout)) if rollout.status.version > STATUS_VERSION => {
            Err(Stop::Failed(RuleError("its rollout was written by a newer navarch; upgrade this one".into())))
        }
        (Some(template), Some(rollout)) if rollout.recorded().is_some() => planner.follow(template, rollout),
        (Some(template), blank) => planner.start(template, blank),
        (None, Some(rollout)) => planner.follow_deletion(rollout),
        (None, None) => Ok(RolloutPlan::default()),
    };
    match planned {
        Ok(plan) => Ok(plan),
        Err(Stop::Needs(needs)) => Err(needs),
        Err(Stop::Failed(error)) => {
            let mut plan = Plan { retry: true, ..Plan::default() };
            if let Some(template) = template {
                plan.warn(template.stored.subject(), "RolloutStalled", error);
            }
            Ok(RolloutPlan { change: None, plan })
        }
    }
}

struct Planner<'a> {
    index: &'a Index,
    pass: &'a Pass,
    object: &'a ObjectRef,
    now: Timestamp,
}

impl Planner<'_> {
    /// `blank` is a rollout that has been created, and has no status yet.
    fn start(&self, template: &Loaded, blank: Option<&Arc<StagedRollout>>) -> Result<RolloutPlan, Stop> {
        let Some(policy) = self.govern(template, None, Activity::Settled) else {
            return Ok(blank.map(end).unwrap_or_default());
        };
        let Some(captured) = capture(self.index, self.pass, template, None)? else { return Ok(RolloutPlan::default()) };
        if !captured.unstored.is_empty() {
            return Ok(change(RolloutChange::StoreParts(captured.unstored)));
        }
        let Some(rollout) = blank else { return Ok(change(RolloutChange::Create(self.blank(&captured.parts)))) };
        let mut status = begin(captured.parts, self.baseline(&template.stored, &policy));
        record_template(&mut status, &template.stored);
        self.step(rollout, RolloutStatus { policy, ..status })
    }

    fn blank(&self, parts: &[Part]) -> StagedRollout {
        let ObjectRef { namespace, kind, group, name } = self.object;
        let mut key = Key::new(StagedRollout::home(namespace), names::binding_name(kind, name));
        if self.index.rollout(&key).is_some() {
            key.name = names::alternative_binding_name(group, kind, namespace, name);
        }
        let resource = parts.first().map(|part| part.resource.clone()).unwrap_or_default();
        StagedRollout {
            metadata: ObjectMeta { namespace: Some(key.namespace), name: Some(key.name), ..ObjectMeta::default() },
            spec: Requests { resource, ..Requests::default() },
            status: RolloutStatus::default(),
        }
    }

    fn baseline(&self, template: &StoredTemplate, policy: &RecordedPolicy) -> Baseline {
        let copies = Copies::of(self.index, self.object);
        let works = copies.placed.iter().filter_map(|cluster| copies.get(cluster));
        let manifests: Vec<_> = works.flat_map(|work| work.full().spec.workload.manifests).collect();
        let is_behind = manifests.iter().any(|manifest| {
            template_generation(manifest).unwrap_or_default() != template.facts.generation
                || manifest["metadata"]["annotations"][TEMPLATE_UID] != template.facts.uid.as_str()
        });
        let is_staged_first = manifests.is_empty() && policy.spec.stage_first_delivery;
        if is_behind || is_staged_first { Baseline::Unknown } else { Baseline::Current }
    }

    fn follow(&self, template: &Loaded, rollout: &Arc<StagedRollout>) -> Result<RolloutPlan, Stop> {
        let (index, mut status) = (self.index, rollout.status.clone());
        let is_successor = status.template_uid != template.stored.facts.uid && !status.policy.spec.stage_deletion;
        let is_nowhere = index.bindings_of(self.object).next().is_none() && !Copies::of(index, self.object).has_works();
        if is_successor || is_nowhere {
            return Ok(end(rollout));
        }
        // Without a binding it would seem to be placed nowhere, and every stage to be done.
        if index.bindings_of(self.object).all(|binding| binding.is_terminating()) {
            return Ok(RolloutPlan::default());
        }

        let mut activity = Activity::Changing;
        if let Some(captured) = capture(index, self.pass, template, Some(rollout))? {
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
        match self.govern(template, Some(&status.policy), activity) {
            Some(policy) => self.step(rollout, RolloutStatus { policy, ..status }),
            None => Ok(end(rollout)),
        }
    }

    fn follow_deletion(&self, rollout: &Arc<StagedRollout>) -> Result<RolloutPlan, Stop> {
        let (policies, key) = (self.index.rollout_policies(), self.object.key());
        let policy = rollout.recorded().and_then(|status| policies.govern_deletion(key.scope(), &status.policy));
        match policy {
            Some(policy) if Copies::of(self.index, self.object).has_works() => {
                let mut status = RolloutStatus { policy, ..rollout.status.clone() };
                revise(&mut status, Vec::new());
                self.step(rollout, status)
            }
            _ => Ok(end(rollout)),
        }
    }

    fn govern(&self, template: &Loaded, was: Option<&RecordedPolicy>, activity: Activity) -> Option<RecordedPolicy> {
        self.index.rollout_policies().govern(&template.stored.facts, was, activity, self.now)
    }

    fn step(&self, rollout: &StagedRollout, status: RolloutStatus) -> Result<RolloutPlan, Stop> {
        let (fleet, now, reports) = (self.index.fleet(), self.now, reports(self.index, rollout, &status));
        let advanced = advance(Situation { status: &status, requests: &rollout.spec, fleet, reports: &reports, now });
        let observed_generation = rollout.metadata.generation.unwrap_or_default();
        let next = RolloutStatus { observed_generation, ..advanced.status };
        if next != rollout.status {
            return Ok(self.update(rollout, next));
        }
        let mut plan = Plan::default();
        self.restore_dependencies(rollout, &mut plan)?;
        let expiry = RolloutPolicies::expiry(&status.policy).filter(|expiry| *expiry > now);
        plan.requeue_at = advanced.wake.into_iter().chain(expiry).min();
        Ok(RolloutPlan { change: None, plan })
    }

    fn update(&self, rollout: &StagedRollout, status: RolloutStatus) -> RolloutPlan {
        let (old, mut plan) = (&rollout.status, Plan::default());
        let adopts_parts = status.stored_parts().any(|name| old.stored_parts().all(|known| known != name));
        let is_news = old.version != 0 && (old.revision, old.phase) != (status.revision, status.phase);
        let enters = is_news.then_some(status.phase);
        let subject = self.index.template(self.object).map_or_else(|| rollout.subject(), |it| it.subject());
        match enters {
            Some(Phase::AwaitingApproval) => plan.note(subject, "RolloutAwaitsApproval", &status.message),
            Some(Phase::Failed) => plan.warn(subject, "RolloutFailed", &status.message),
            Some(Phase::RolledBack) => plan.warn(subject, "RolledBack", &status.message),
            _ => {}
        }
        let rollout = StagedRollout { metadata: rollout.metadata.clone(), spec: rollout.spec.clone(), status };
        RolloutPlan { change: Some(RolloutChange::UpdateStatus { rollout, adopts_parts, enters }), plan }
    }

    /// Delivers, from what is stored, the dependencies that a cluster's revision has and that no longer follow the
    /// workload by themselves. A generated ConfigMap, for one, is pruned from the hub as soon as its successor is there.
    fn restore_dependencies(&self, rollout: &StagedRollout, plan: &mut Plan) -> Result<(), Stop> {
        let index = self.index;
        for part in rollout.status.revisions.iter().flat_map(|revision| revision.dependencies()) {
            let object = rollout.locate(&part.resource);
            let Some(stored) = part.stored_as.as_ref().and_then(|name| index.part(name, &object)) else { continue };
            if !index.is_listed(&object.group_kind()) || self.is_followed_by(&object) {
                continue;
            }
            let copies = Copies::of(index, &object);
            let planned = plan.clusters.iter().filter(|step| delivers(step, &object));
            let planned: BTreeSet<_> = planned.map(|step| step.cluster.clone()).collect();
            for cluster in Copies::of(index, self.object).placed {
                if rollout.part_in(cluster, &object) == Some(part)
                    && copies.holding(cluster, part).is_none()
                    && !planned.contains(cluster)
                {
                    plan.clusters.extend(self.restore(stored, cluster)?);
                }
            }
        }
        Ok(())
    }

    fn is_followed_by(&self, dependency: &ObjectRef) -> bool {
        let Some(template) = self.index.template(dependency).filter(|it| !it.terminating) else { return false };
        self.index.parents_of(template).iter().any(|parent| parent.template() == *self.object)
    }

    fn restore(&self, part: &StoredPart, cluster: &str) -> Result<Option<Step>, Stop> {
        let Self { index, pass, now, .. } = *self;
        let parent = index.bindings_of(self.object).find(|binding| !binding.is_terminating());
        let (Some(parent), Some(namespace)) = (parent, index.namespace(&part.object.namespace)) else {
            return Ok(None);
        };
        let loaded = Loaded::new(Arc::new(StoredTemplate::new(part.content().object)));
        let snapshot =
            Snapshot { index, pass, reference: &part.object, loaded: &loaded, allowed: &namespace.allowed, now };
        // It is never stored. The Work names it, so that the template's next binding takes the Work over.
        let mut binding = attached(snapshot.facts());
        binding.spec.conflict_resolution = parent.spec.conflict_resolution;
        binding.spec.preserve_resources_on_deletion = parent.spec.preserve_resources_on_deletion;
        let step = Renderer::new(&snapshot, &binding)?.step(cluster, None, None)?;
        match step.action {
            Action::Blocked(Reason::Replacing | Reason::ClusterNotFound | Reason::NotAllowed(_)) => Ok(None),
            Action::Blocked(reason) => {
                Err(Stop::Failed(RuleError(format!("cannot restore {} in {cluster}: {reason}", part.object))))
            }
            _ => Ok(Some(step)),
        }
    }
}

/// Several revisions can name one part.
fn delivers(step: &Step, object: &ObjectRef) -> bool {
    let Action::Apply(manifest) = &step.action else { return false };
    manifest.model.spec.workload.manifests.iter().any(|manifest| ObjectRef::of(manifest) == *object)
}

fn record_template(status: &mut RolloutStatus, template: &StoredTemplate) {
    status.template_uid.clone_from(&template.facts.uid);
    status.template_generation = template.facts.generation;
}

fn change(change: RolloutChange) -> RolloutPlan {
    RolloutPlan { change: Some(change), plan: Plan::default() }
}

fn end(rollout: &Arc<StagedRollout>) -> RolloutPlan {
    change(RolloutChange::Delete(rollout.clone()))
}
