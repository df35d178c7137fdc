//! Claims, binds and schedules every template, as the controllers would: higher priorities first, and each placement
//! counting against the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use navarch_api::binding::{Binding, BindingSpec};
use navarch_api::keys::{annotation, label, reason};
use navarch_api::policy::Policy;
use navarch_interpreter::{Division, Layer};
use navarch_planner::annotation::TEMPLATE_DIGEST;
use navarch_planner::quota::{self, Allowance};
use navarch_planner::{
    Circumstances, Claim, Fleet, InFlight, MetadataChanges, Neighbours, Outcome, Reason, Request, Reservations,
    Schedule, Shape, Skipped, Template, Verdict,
};
use serde_json::Value;

use crate::snapshot::Source;
use crate::world::World;
use crate::{Id, LeftOut, Note, Placed, State, Story, assume};

/// One template on its way through the steps.
pub struct Draft {
    pub object: Value,
    pub template: Template,
    pub binding: Option<Binding>,
    /// Why the clusters keep the manifests that they have, if they do.
    pub frozen: Option<Note>,
    pub story: Story,
}

pub struct Placement {
    pub fleet: Fleet,
    pub drafts: BTreeMap<Id, Draft>,
    pub warnings: Vec<String>,
}

/// `bindings` is where things stand: the world's own, or the result of an earlier placement.
pub async fn place(world: &World<'_>, bindings: &BTreeMap<Id, Binding>) -> Placement {
    let mut drafts = BTreeMap::new();
    for (id, object) in world.templates() {
        drafts.insert(id.clone(), bind(world, id, object, bindings.get(id)).await);
    }
    let mut warnings = Vec::new();
    let fleet = assume::fleet(world, drafts.values().flat_map(|draft| &draft.binding), &mut warnings);
    let mut scheduler = Scheduler {
        world,
        fleet: &fleet,
        reservations: Default::default(),
        neighbours: Default::default(),
        counted: BTreeMap::new(),
    };
    bindings.values().for_each(|binding| scheduler.record(binding));
    let mut queue: Vec<_> = drafts.values_mut().collect();
    queue.sort_by_key(|draft| Reverse(priority(draft)));
    queue.into_iter().for_each(|draft| scheduler.schedule(draft));
    Placement { fleet, drafts, warnings }
}

fn priority(draft: &Draft) -> i32 {
    draft.binding.as_ref().and_then(|binding| binding.spec.schedule_priority.as_ref()).map_or(0, |it| it.priority)
}

async fn bind(world: &World<'_>, id: &Id, object: &Value, stored: Option<&Binding>) -> Draft {
    let mut object = object.clone();
    navarch_interpreter::forget_hub_choices(&mut object);
    let stored = stored.filter(|binding| adopt(&mut object, binding));
    let template = Template::of(&object);
    let claim = navarch_planner::claim(&template, &world.policies);
    let story = Story::new(id.clone(), template.gvk.api_version(), Note::of(&claim.why));
    let mut draft = Draft { object, template, binding: stored.cloned(), frozen: None, story };
    if let Some(skip) = world.skips.template(&draft.template) {
        draft.story.claim = Note::of(&skip);
        draft.freeze(State::Skipped, Note::of(&skip));
        return draft;
    }
    draft.story.policy = claim.policy.as_deref().map(Into::into);
    draft.story.warnings.extend(claim.released.iter().map(ToString::to_string));
    draft.follow(world, &claim).await;
    draft
}

/// Whether the binding is this object's. A file names neither its UID nor its claim, so it takes the binding's.
fn adopt(object: &mut Value, binding: &Binding) -> bool {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return false };
    let uid = binding.spec.resource.uid.as_str();
    let is_stored = metadata.contains_key("resourceVersion");
    if *metadata.entry("uid").or_insert(uid.into()) != uid && !uid.is_empty() {
        return false;
    }
    let copy = |key, value: Option<&str>| Some((key, Some(value.filter(|_| !is_stored)?.to_owned())));
    let labels = [label::POLICY_ID, label::CLUSTER_POLICY_ID];
    let annotations = [annotation::POLICY_NAMESPACE, annotation::POLICY_NAME, annotation::CLUSTER_POLICY_NAME];
    let claim = MetadataChanges {
        labels: labels.into_iter().filter_map(|key| copy(key, binding.label(key))).collect(),
        annotations: annotations.into_iter().filter_map(|key| copy(key, binding.annotation(key))).collect(),
    };
    claim.apply(object);
    true
}

impl Draft {
    async fn follow(&mut self, world: &World<'_>, claim: &Claim) {
        let activation = claim.activation(&self.template, self.binding.as_ref());
        // Overrides see the claim, and may rely on its having made the maps of labels and annotations.
        claim.template_changes(&self.template, activation).apply(&mut self.object);
        // A binding without a digest was written by hand or for a dependency, and has no terms to outgrow.
        let mut is_outdated = false;
        if let Some(binding) = self.binding.as_mut().filter(|it| it.annotation(TEMPLATE_DIGEST).is_some()) {
            claim.binding_changes(binding).apply_to(&mut binding.metadata);
            is_outdated = !self.template.is_bound_in(binding);
        }
        let Some(policy) = &claim.policy else {
            self.frozen = is_outdated.then(|| Note::new("Unclaimed", "it has changed, and no policy claims it"));
            return;
        };
        match (self.bound(world, policy).await, &self.binding) {
            (refreshed, Some(held)) if activation.is_held() && !is_outdated => {
                if refreshed.is_ok_and(|refreshed| refreshed.spec != held.spec) {
                    self.story.warn(format!("changes to its policy are held: {activation}"));
                }
            }
            _ if activation.is_held() => self.freeze(State::Waiting, Note::new("Lazy", activation)),
            (Ok(binding), _) => self.binding = Some(binding),
            (Err(why), _) => self.freeze(State::Failed, why),
        }
    }

    async fn bound(&mut self, world: &World<'_>, policy: &Policy) -> Result<Binding, Note> {
        if let Some(missing) = world.overrides.missing(policy).first() {
            let why = format!("its policy lists {missing} in dependentOverrides, and that does not exist");
            return Err(Note::new("MissingOverride", why));
        }
        let priority = world.priority(policy).unwrap_or_else(|class| {
            self.story.warn(format!("PriorityClass {class} was not found, so it is scheduled with no priority"));
            None
        });
        let shape = self.shape(world, policy).await.map_err(|error| Note::new("InterpreterFailed", error))?;
        Ok(navarch_planner::bind(&self.template, policy, shape, priority, self.binding.as_ref(), "planned"))
    }

    async fn shape(&mut self, world: &World<'_>, policy: &Policy) -> Result<Shape, navarch_interpreter::Error> {
        let division = match policy.spec.placement.is_divided() {
            _ if self.binding.as_ref().is_some_and(navarch_planner::standing::counts_by_rule_only) => {
                Division::ByRuleOnly
            }
            true => Division::Divided,
            false => Division::Other,
        };
        let answer = world.interpreter.shape(&self.object, division);
        let (replicas, requirements, components) = match (answer.await, self.binding.clone()) {
            (Ok(None), _) => return Ok(Shape::default()),
            (Ok(Some(shape)), _) => (shape.replicas, shape.requirements, shape.components),
            (Err(error), Some(Binding { spec, .. })) if error.layer == Layer::Webhook => {
                self.story.warn("a webhook counts its replicas and was not called; the count is its binding's");
                (spec.replicas, spec.replica_requirements, spec.components)
            }
            (Err(error), _) => return Err(error),
        };
        Ok(Shape { replicas: Some(replicas), requirements, components })
    }

    pub fn freeze(&mut self, state: State, why: Note) {
        self.story.set_state(state, Some(why.clone()));
        self.frozen = Some(why);
    }

    fn record(&mut self, schedule: &Schedule, verdicts: Vec<Verdict>) {
        let story = &mut self.story;
        match &schedule.outcome {
            // What holds an object back matters more than how its old binding fares.
            _ if story.why.is_some() => {}
            Outcome::Skipped(Skipped::NoPolicy) => {}
            Outcome::Placed(_) | Outcome::Unchanged => story.set_state(State::Scheduled, None),
            Outcome::Failed(failure) => story.set_state(State::Failed, Some(Note::new(failure.reason(), failure))),
            Outcome::Skipped(why) => story.set_state(State::Waiting, Some(Note::of(why))),
        }
        story.affinity_name.clone_from(&schedule.affinity_name);
        story.warnings.extend(schedule.passed_over.iter().map(ToString::to_string));
        for Verdict { cluster, replicas, why } in verdicts {
            let why = if let Reason::Rejected { rejection } = &why { Note::of(rejection) } else { Note::of(&why) };
            match replicas {
                Some(replicas) => story.clusters.push(Placed::new(&cluster, replicas, why)),
                None => story.left_out.push(LeftOut { name: cluster, why }),
            }
        }
        story.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

struct Scheduler<'a> {
    world: &'a World<'a>,
    fleet: &'a Fleet,
    reservations: Reservations,
    neighbours: Neighbours,
    /// The specs that count against quotas, for the namespaces that have any.
    counted: BTreeMap<Id, BindingSpec>,
}

impl Scheduler<'_> {
    fn schedule(&mut self, draft: &mut Draft) {
        let Some(mut binding) = draft.binding.take() else { return };
        let allowed = self.world.allowed(binding.namespace().unwrap_or_default());
        let Self { fleet, reservations, neighbours, .. } = &*self;
        let now = self.world.snapshot.taken;
        let request = Request { binding: &binding, fleet, reservations, neighbours, allowed: &allowed, now };
        let id = Id::referenced(&binding.spec.resource);
        // The status describes the copies as long as nothing has changed since the hub wrote it.
        let is_reported = binding.status.scheduler_observed_generation
            == binding.metadata.generation.unwrap_or_default()
            && self.world.bindings.get(&id).is_some_and(|stored| stored.spec == binding.spec);
        let allowance = self.allowance(&id);
        let circumstances = Circumstances {
            copies: is_reported.then_some(&binding.status.aggregated_status),
            is_undeliverable: draft.frozen.is_some(),
            is_needed_in: &|_| false,
            quota: allowance.as_ref().map(|allowance| (allowance, self.counted.get(&id))),
        };
        let steered = navarch_planner::steer(&request, &circumstances);
        draft.record(&steered.schedule, steered.verdicts(&request));
        let (moves, waits) =
            (steered.moves.iter().map(ToString::to_string), steered.waits.iter().map(ToString::to_string));
        draft.story.warnings.extend(moves.chain(waits).chain(tie(&request, &steered.schedule)));
        if let Some(exceeded) = &steered.withheld {
            draft.frozen = Some(Note::new(reason::QUOTA_EXCEEDED, exceeded));
        }
        steered.apply(&mut binding);
        self.record(&binding);
        let spec = &binding.spec;
        draft.story.replicas = spec.has_replicas().then_some(spec.replicas);
        draft.story.preserved = spec.preserve_resources_on_deletion;
        draft.binding = Some(binding);
    }

    fn allowance(&self, id: &Id) -> Option<Allowance> {
        let mut quotas = self.world.quotas.iter().filter(|it| it.namespace() == Some(&id.namespace)).peekable();
        let others = self.counted.iter().filter(|(other, _)| other.namespace == id.namespace && *other != id);
        quotas.peek().is_some().then(|| Allowance::new(quotas, others.map(|(_, spec)| quota::usage(spec))))
    }

    fn record(&mut self, binding: &Binding) {
        if self.world.quotas.iter().any(|quota| quota.namespace() == binding.namespace()) {
            self.counted.insert(Id::referenced(&binding.spec.resource), binding.spec.clone());
        }
        let flight = match self.world.snapshot.source {
            Source::Hub => navarch_planner::in_flight(binding, self.world.snapshot.taken),
            // The clock must not change a plan of files, so what they show as placed counts as running.
            Source::Files => {
                let given = self.world.bindings.get(&Id::referenced(&binding.spec.resource));
                InFlight::added(binding, given.map_or(&[], |given| &given.spec.clusters))
            }
        };
        self.reservations.insert(binding, flight);
        self.neighbours.insert(binding);
    }
}

/// Ties are broken by the template's UID, which only the hub can choose. This tries the other way.
fn tie(request: &Request, schedule: &Schedule) -> Option<String> {
    const UID_OF_THE_OTHER_PARITY: &str = "b";
    let mut binding = Some(request.binding)
        .filter(|it| {
            it.spec.resource.uid.is_empty() && schedule.is_scheduled() && !navarch_planner::is_steered(request)
        })?
        .clone();
    binding.spec.resource.uid = UID_OF_THE_OTHER_PARITY.into();
    let other = navarch_planner::schedule(&Request { binding: &binding, ..*request }).clusters;
    let shares: Vec<_> = other.iter().map(|it| format!("{}={}", it.name, it.replicas)).collect();
    (other != schedule.clusters)
        .then(|| format!("a tie is broken by the UID that the hub will give it, which may yield {}", shares.join(" ")))
}
