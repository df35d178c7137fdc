//! Runs the planner on a snapshot until it has nothing left to do, with members that do all they are asked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::interpretation::{Answer, Question, RuleError, Shape};
use navarch_api::work::ResourceHealth;
use navarch_api::{Key, ObjectRef};
use navarch_interpreter::Layer;
use navarch_planner::{
    Action, Dirty, DryRun, Existence, InFlight, Need, Needs, Outcome, Pass, Plan, StoredWork, plan_cluster_removal,
};
use serde_json::Value;

use crate::assume::Assumed;
use crate::findings::{Departure, Findings};
use crate::snapshot::Source;
use crate::tell::{Settled, tell};
use crate::world::World;
use crate::{definitions, quotas};

/// Far more passes than any template needs. It keeps a plan that never ends from hanging a command.
const MAX_PASSES: usize = 50;

/// After this many passes, a dependency waits until the rest of the queue is done. Each of its workloads makes it
/// dirty, and each of its passes reads them all.
const EAGER_PASSES: usize = 8;

pub async fn settle(world: &World<'_>) -> Settled {
    Trial::new(world).settle().await
}

pub struct Trial<'a> {
    world: &'a World<'a>,
    dry_run: DryRun,
    assumed: Assumed,
    /// One for each template that is planned. The other bindings only hold capacity and quota.
    findings: BTreeMap<ObjectRef, Findings>,
    /// Higher priorities first, so that they get the room.
    queue: BTreeSet<(Reverse<i32>, ObjectRef)>,
    priorities: BTreeMap<ObjectRef, i32>,
    is_first_delivery: bool,
    tells_quotas: bool,
    shows_manifests: bool,
}

impl<'a> Trial<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        Self::only(world, |_| true)
    }

    /// Plans, and tells of, only some of the templates. The others stay where their bindings have them.
    pub fn only(world: &'a World<'a>, is_planned: impl Fn(&ObjectRef) -> bool) -> Self {
        let (mut dry_run, assumed) = (world.dry_run(), Assumed::of(world));
        assumed.set_clusters(&mut dry_run.index);
        let planned = world.templates().map(|(id, _)| id).chain(&world.snapshot.deleted).filter(|id| is_planned(id));
        let findings: BTreeMap<_, _> = planned.map(|id| (id.clone(), Findings::default())).collect();
        for binding in world.all_bindings.iter().filter(|binding| findings.contains_key(&binding.template())) {
            if !world.snapshot.works_read.contains(&binding.key()) {
                dry_run.assume_works(binding, |_| true);
            }
        }
        Self {
            world,
            dry_run,
            assumed,
            findings,
            queue: BTreeSet::new(),
            priorities: BTreeMap::new(),
            is_first_delivery: false,
            tells_quotas: false,
            shows_manifests: true,
        }
    }

    /// Also tells of the quotas' ResourceQuotas, which belong to no template.
    pub fn with_quotas(self) -> Self {
        Self { tells_quotas: true, ..self }
    }

    /// Its stories tell where each template goes and what it leaves, but not what a cluster gets or what blocks that.
    /// The plans are the same, and cost less.
    pub fn without_manifests(self) -> Self {
        Self { shows_manifests: false, ..self }
    }

    /// For a caller that asks nothing more afterwards, which can spare the trial most of its Works.
    pub async fn settle_once(mut self) -> Settled {
        self.is_first_delivery = self.dry_run.is_first_delivery();
        self.settle().await
    }

    pub async fn settle(&mut self) -> Settled {
        self.follow_changes();
        for id in self.findings.keys().cloned().collect::<Vec<_>>() {
            self.enqueue(id, 0);
        }
        self.run(ResourceHealth::Unknown).await;
        self.finish_moves().await;
        let mut settled = tell(self.world, &self.dry_run.index, &mut self.findings);
        if self.tells_quotas {
            quotas::add_stories(self.world, &self.dry_run.index, &mut settled);
        }
        settled.warnings.extend(self.assumed.warning());
        settled
    }

    /// Takes clusters out of the fleet, with all that is in them. Settle again to see what follows.
    pub fn lose(&mut self, clusters: &[String]) {
        let DryRun { index, now } = &mut self.dry_run;
        for cluster in clusters {
            self.assumed.forget(cluster);
            index.set_cluster(cluster, None);
            for work in index.works_in(cluster).map(|work| work.key.clone()).collect::<Vec<_>>() {
                index.set_work(&work, None, *now);
            }
        }
    }

    pub fn is_ready(&self, cluster: &str) -> bool {
        self.dry_run.index.is_ready(cluster)
    }

    /// Each with its template, if a binding delivers it.
    pub fn copies_in(&self, cluster: &str) -> Vec<(ObjectRef, Option<ObjectRef>)> {
        let index = &self.dry_run.index;
        let template = |work: &StoredWork| Some(index.binding(work.binding.as_ref()?)?.template());
        let delivered = self.world.snapshot.works.iter().filter_map(|work| index.work(&work.key()));
        let delivered = delivered.filter(|work| work.cluster() == cluster);
        delivered.filter_map(|work| Some((work.object.clone()?, template(work)))).collect()
    }

    /// Empties a Cluster that is being deleted of what the templates' own plans have left there.
    pub fn remove_cluster(&mut self, cluster: &str) -> BTreeMap<ObjectRef, Departure> {
        let mut departures = BTreeMap::new();
        loop {
            let plan = plan_cluster_removal(&self.dry_run.index, cluster, &Pass::new(0), self.dry_run.now);
            self.dry_run.carry_out(&plan);
            for step in &plan.clusters {
                if let Action::Keep { work, .. } | Action::Release(work, _) | Action::Remove(work, _) = &step.action {
                    departures.extend(work.object.clone().zip(Departure::of(&step.action)));
                }
            }
            if plan.clusters.iter().all(|step| matches!(step.action, Action::Keep { .. })) {
                return departures;
            }
        }
    }

    async fn run(&mut self, health: ResourceHealth) {
        while let Some((_, id)) = self.queue.pop_first() {
            self.priorities.remove(&id);
            self.take_pass(&id).await;
            if id.is_crd() {
                definitions::serve(self.world, &mut self.dry_run.index, &id, &self.findings[&id]);
            }
            for work in self.follow_changes() {
                self.dry_run.answer(&work, health);
            }
            self.follow_changes();
        }
    }

    /// A move ends when its new copies are healthy. To show where it leads, they are taken to be.
    ///
    /// What runs no pods waits for the workloads, and what has no namespace for both, so this takes three rounds.
    async fn finish_moves(&mut self) {
        self.findings.values_mut().for_each(Findings::look_ahead);
        for _ in 0..3 {
            let index = &self.dry_run.index;
            let moving = self.findings.keys().flat_map(|id| index.bindings_of(id));
            let moving: Vec<_> = moving.filter(|binding| navarch_planner::is_moving(binding)).cloned().collect();
            for binding in moving {
                let works: Vec<_> = self.dry_run.index.works_of(&binding.key()).map(|work| work.key.clone()).collect();
                works.iter().for_each(|work| self.dry_run.answer(work, ResourceHealth::Healthy));
                self.enqueue(binding.template(), 0);
            }
            self.follow_changes();
            self.run(ResourceHealth::Healthy).await;
        }
    }

    async fn take_pass(&mut self, id: &ObjectRef) {
        let secrets = self.world.secrets;
        let pass = Pass::over(&self.dry_run.index, id, 0);
        let mut pass = if self.shows_manifests { pass.explaining() } else { pass.explaining_decisions() };
        // A snapshot has no policies on their way, so asking for them would only cost a plan.
        pass.listed_policies(id.namespace.clone());
        pass.listed_policies(String::new());
        loop {
            let step = if self.is_first_delivery { DryRun::step_first_delivery } else { DryRun::step };
            let mut plan = match step(&mut self.dry_run, id, &pass) {
                Ok(plan) => plan,
                Err(needs) => {
                    self.answer(id, needs, &mut pass).await;
                    continue;
                }
            };
            self.reserve_without_clock(id, &plan);
            let goes_on = pass.advance(&self.dry_run.index, &plan);
            if !goes_on && plan.requeue_at.is_some_and(|moment| moment <= self.dry_run.now) {
                self.enqueue(id.clone(), 0);
            }
            // A deleted workload's binding can wait for its dependencies to be planned.
            if plan.retry && plan.explanation.is_none() {
                self.enqueue(id.clone(), i32::MIN);
            }
            if !self.shows_manifests {
                plan.clusters.retain(|step| Departure::of(&step.action).is_some());
            }
            self.findings_of(id).record(plan, secrets);
            if !goes_on {
                return self.findings_of(id).passes += 1;
            }
        }
    }

    /// Queues the templates that are dirty, and returns the Works that ask something new of their members.
    fn follow_changes(&mut self) -> Vec<Key> {
        let mut works = Vec::new();
        for dirty in self.dry_run.index.take_dirty() {
            match dirty {
                Dirty::Template { template, priority, .. } => self.enqueue(template, priority),
                Dirty::Delivery { work, .. } => works.push(work),
                Dirty::Reservation(binding) if self.dry_run.index.binding(&binding).is_none() => {
                    self.dry_run.index.refresh_reservation(&binding, self.dry_run.now);
                }
                _ => {}
            }
        }
        works
    }

    fn enqueue(&mut self, id: ObjectRef, priority: i32) {
        let Some(passes) = self.findings.get(&id).map(|findings| findings.passes).filter(|it| *it < MAX_PASSES) else {
            return;
        };
        let is_dependency = || self.dry_run.index.bindings_of(&id).any(|it| !it.spec.required_by.is_empty());
        let priority = if passes >= EAGER_PASSES && is_dependency() { i32::MIN + 1 } else { priority };
        // A CRD takes no room, and decides where the objects of its kind can go.
        let priority = if id.is_crd() { i32::MAX } else { priority };
        let priority = *self.priorities.entry(id.clone()).or_insert(priority);
        self.queue.insert((Reverse(priority), id));
    }

    /// The clock must not change a plan of files, so what they show as placed counts as running.
    fn reserve_without_clock(&mut self, id: &ObjectRef, plan: &Plan) {
        let Some(placement) = plan.placement.as_ref().filter(|_| self.world.snapshot.source == Source::Files) else {
            return;
        };
        if matches!(placement.decision.schedule.outcome, Outcome::Placed(_)) {
            let given = self.world.bindings.get(id).map_or(&[][..], |given| &given.spec.clusters);
            self.dry_run.index.set_reservation(&placement.binding, InFlight::added(&placement.binding, given));
        }
    }

    async fn answer(&mut self, id: &ObjectRef, Needs(needs): Needs, pass: &mut Pass) {
        for need in needs {
            match need {
                Need::Rule(object, question) => {
                    let answer = self.ask(id, &object.value, question).await;
                    pass.answer(&object, question, answer);
                }
                Need::Lookup(object) => {
                    let existence = match self.dry_run.index.template(&object) {
                        Some(template) => Existence::Present { uid: template.facts.uid.clone() },
                        None => Existence::Absent,
                    };
                    pass.found(object, existence);
                }
                Need::Policies { namespace, .. } => pass.listed_policies(namespace),
            }
        }
    }

    async fn ask(&mut self, id: &ObjectRef, object: &Value, question: Question) -> Result<Answer, RuleError> {
        let answer = match self.world.interpreter.answer(object, question).await {
            Err(error) if error.layer == Layer::Webhook => {
                let stored = self.world.bindings.get(id).map(Arc::as_ref);
                let (answer, warning) = without_webhook(question, stored).ok_or(error)?;
                self.findings_of(id).warn(warning);
                answer
            }
            answer => answer?,
        };
        if let Answer::Shape(shape) = &answer
            && self.assumed.make_room_for(shape)
        {
            self.assumed.set_clusters(&mut self.dry_run.index);
        }
        Ok(answer)
    }

    fn findings_of(&mut self, id: &ObjectRef) -> &mut Findings {
        self.findings.get_mut(id).expect("only templates that have findings are queued")
    }
}

/// What stands in for the answer of a webhook, which only the controllers call, and the warning that says so.
fn without_webhook(question: Question, stored: Option<&Binding>) -> Option<(Answer, &'static str)> {
    match question {
        Question::Shape(_) => {
            let spec = stored?.spec.clone();
            let shape = Shape {
                replicas: Some(spec.replicas),
                requirements: spec.replica_requirements,
                components: spec.components,
            };
            Some((Answer::Shape(shape), "a webhook counts its replicas and was not called; the count is its binding's"))
        }
        Question::Dependencies => Some((
            Answer::Dependencies(stored.map(navarch_planner::listed_dependencies).unwrap_or_default()),
            "a webhook names its dependencies and was not called; those shown are its binding's",
        )),
        Question::ReviseReplicas(_) => Some((
            Answer::NoRule,
            "a webhook sets its replicas and was not called, so the manifests keep the template's",
        )),
        Question::Pods => {
            Some((Answer::NoRule, "a webhook counts its pods and was not called, so no quota counts them here"))
        }
        Question::Replicas => None,
    }
}
