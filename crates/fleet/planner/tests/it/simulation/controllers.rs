//! Stands in for the controllers and the members. Each turn takes one queued task, chosen at random.
//!
//! A pass takes one step in a turn, so edits, answers and other passes come between its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::work::{ResourceHealth, Work};
use navarch_api::{Digest, Key, ObjectRef};
use navarch_planner::{
    Action, BindingChange, Dirty, Pass, Plan, RolloutChange, Terms, Then, plan_cluster_removal, plan_orphans,
    plan_rollout, status,
};

use super::copies::Copies;
use super::mistakes::Mistakes;
use super::safety::Safety;
use crate::hub::{CLUSTERS, Hub};

/// Far more than a few templates need to settle.
const MAX_TURNS: usize = 5000;
const MAX_POLLS: usize = 20;
const POLL_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Healthy,
    Unhealthy,
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Template(ObjectRef),
    Orphans(Key),
    Cluster(String),
    Delivery(Key),
    Status(Key),
    Checkpoint(Key),
    Reservation(Key),
    Rollout(ObjectRef),
    Revision(String),
}

pub struct Controllers {
    pub hub: Hub,
    pub log: Vec<String>,
    /// Whether the next plan that writes is cut short by a restart.
    pub crashes: bool,
    /// Takes the members' place on a hub that has rollouts.
    pub copies: Copies,
    members: BTreeMap<&'static str, Member>,
    queue: BTreeSet<Task>,
    timers: BTreeMap<Task, Timestamp>,
    /// The passes that have another step to take.
    passes: BTreeMap<ObjectRef, Pass>,
    safety: Safety,
    mistakes: Mistakes,
    random: u64,
}

impl Controllers {
    pub fn new(seed: u64) -> Self {
        Self {
            hub: Hub::new(),
            log: Vec::new(),
            crashes: false,
            copies: Copies::default(),
            members: CLUSTERS.map(|name| (name, Member::Healthy)).into(),
            queue: BTreeSet::new(),
            timers: BTreeMap::new(),
            passes: BTreeMap::new(),
            safety: Safety::default(),
            mistakes: Mistakes::default(),
            random: seed,
        }
    }

    pub fn set_member(&mut self, cluster: &'static str, member: Member) {
        self.members.insert(cluster, member);
        self.queue.extend(self.hub.index().works_in(cluster).map(|work| Task::Delivery(work.key.clone())));
    }

    pub fn restart(&mut self) {
        self.queue.clear();
        self.timers.clear();
        self.passes.clear();
        self.hub.restart();
    }

    /// A few waits are polled for, since no change announces their end. This lets time pass until no poll writes.
    pub fn settle(&mut self) -> Result<(), String> {
        self.empty_queue()?;
        for _ in 0..MAX_POLLS {
            let next_poll = self.hub.dry_run.now + POLL_INTERVAL;
            if self.timers.values().all(|due| *due > next_poll) {
                return Ok(());
            }
            let logged = self.log.len();
            self.hub.dry_run.now = next_poll;
            self.empty_queue()?;
            if self.log.len() == logged {
                return Ok(());
            }
        }
        Err("it does not settle: every poll writes".into())
    }

    fn empty_queue(&mut self) -> Result<(), String> {
        self.take_turns(MAX_TURNS)?;
        if self.queue.is_empty() && self.passes.is_empty() {
            return Ok(());
        }
        Err(format!("it does not settle: {:?}", self.queue))
    }

    pub fn take_turns(&mut self, turns: usize) -> Result<(), String> {
        for _ in 0..turns {
            let Some(task) = self.next_task() else { break };
            match task {
                Task::Template(template) => self.take_step(template)?,
                Task::Orphans(binding) => self.remove_orphans(&binding)?,
                Task::Cluster(cluster) => self.empty_cluster(&cluster)?,
                Task::Delivery(work) => self.deliver(&work)?,
                Task::Status(binding) => self.write_status(&binding),
                Task::Rollout(subject) => self.advance_rollout(subject)?,
                Task::Revision(name) => self.hub.rollouts.prune(&mut self.hub.dry_run.index, &name),
                Task::Checkpoint(work) => self.write_checkpoint(&work),
                Task::Reservation(binding) => {
                    let expiry = self.hub.dry_run.index.refresh_reservation(&binding, self.hub.dry_run.now);
                    self.set_timer(Task::Reservation(binding), expiry);
                }
            }
        }
        Ok(())
    }

    fn next_task(&mut self) -> Option<Task> {
        for dirty in self.hub.dry_run.index.take_dirty() {
            self.queue.insert(match dirty {
                Dirty::Template { template, .. } => Task::Template(template),
                Dirty::Orphans(binding) => Task::Orphans(binding),
                Dirty::Cluster(cluster) => Task::Cluster(cluster),
                Dirty::Delivery { work, .. } => Task::Delivery(work),
                Dirty::Status(binding) => Task::Status(binding),
                Dirty::Checkpoint { work, .. } => Task::Checkpoint(work),
                Dirty::Reservation(binding) => Task::Reservation(binding),
                Dirty::Rollout(subject) => Task::Rollout(subject),
                Dirty::Revision(name) => Task::Revision(name),
                _ => continue,
            });
        }
        let now = self.hub.dry_run.now;
        self.queue.extend(self.timers.extract_if(.., |_, due| *due <= now).map(|(task, _)| task));
        let mut tasks = Vec::from_iter(self.queue.iter().cloned());
        tasks.extend(self.passes.keys().cloned().map(Task::Template));
        if tasks.is_empty() {
            return None;
        }
        let task = tasks.swap_remove(self.random_below(tasks.len()));
        // A template stays queued until a plan has seen its latest version.
        if !matches!(task, Task::Template(_)) {
            self.queue.remove(&task);
        }
        Some(task)
    }

    fn take_step(&mut self, template: ObjectRef) -> Result<(), String> {
        let task = Task::Template(template.clone());
        let mut pass = self.passes.remove(&template).unwrap_or_else(|| self.hub.new_pass(&template));
        let plan = self.hub.plan(&template, &mut pass);
        if pass.is_current(self.hub.index(), &template) {
            self.queue.remove(&task);
        }
        if plan.then == Then::Stop {
            self.hub.dry_run.index.planned(&template);
        }
        let stored = self.hub.index().template(&template);
        if plan.claim.as_ref().is_some_and(|claim| stored.is_none_or(|it| !Arc::ptr_eq(it, &claim.template))) {
            // The hub refuses the claim of an earlier version, and the controller tries again.
            self.queue.insert(task);
            return Ok(());
        }
        let writes = writes(&plan);
        self.log.extend(writes.iter().map(|write| format!("    {}: {write}", template.name)));
        self.check(&plan)?;
        if self.crashes && !writes.is_empty() {
            self.crash_during(&plan);
            return Ok(());
        }
        self.hub.dry_run.carry_out(&plan);
        if plan.then != Then::PlanAgain {
            self.set_timer(task.clone(), plan.requeue_at);
        }
        if plan.retry {
            self.set_timer(task, Some(self.hub.dry_run.now + POLL_INTERVAL));
        }
        if pass.advance(self.hub.index(), &plan) {
            self.passes.insert(template, pass);
        }
        Ok(())
    }

    /// A plan's Works are written in any order, and its binding after them all.
    fn crash_during(&mut self, plan: &Plan) {
        if self.random_below(3) == 0 {
            self.log.push("    restart after all of that".into());
            self.hub.dry_run.carry_out(plan);
        } else {
            let done = Vec::from_iter(plan.clusters.iter().filter(|_| self.random_below(2) == 0));
            self.log.push(format!("    restart after only {:?}", Vec::from_iter(done.iter().map(|it| &it.cluster))));
            done.iter().for_each(|step| self.hub.dry_run.act(&step.action));
        }
        self.crashes = false;
        self.restart();
    }

    /// Parts that have been stored are found again only by the same pass, so that goes on until a rollout names them.
    fn advance_rollout(&mut self, subject: ObjectRef) -> Result<(), String> {
        let (mut pass, now) = (self.hub.new_pass(&subject), self.hub.dry_run.now);
        loop {
            let planned = self.hub.with_answers(&mut pass, |index, pass| plan_rollout(index, &subject, pass, now));
            if let Some(event) = planned.plan.events.iter().find(|event| event.reason == "RolloutStalled") {
                return Err(event.message.clone());
            }
            planned.gates.iter().for_each(|gates| self.hub.dry_run.index.set_gates(&subject, gates));
            if let Some(RolloutChange::UpdateStatus { rollout, .. }) = &planned.change {
                self.log.push(format!("    {}: {}", subject.name, rollout.status.summary()));
            }
            planned.change.iter().for_each(|change| self.hub.rollouts.write(&mut self.hub.dry_run.index, change));
            self.log
                .extend(writes(&planned.plan).iter().map(|write| format!("    {} restores: {write}", subject.name)));
            self.hub.dry_run.carry_out(&planned.plan);
            if !matches!(planned.change, Some(RolloutChange::StoreParts(_))) {
                self.set_timer(Task::Rollout(subject), planned.plan.requeue_at);
                return Ok(());
            }
        }
    }

    fn remove_orphans(&mut self, binding: &Key) -> Result<(), String> {
        let plan = self.hub.with_answers(&mut Pass::new(0), |index, pass| plan_orphans(index, binding, pass));
        self.log.extend(writes(&plan).iter().map(|write| format!("    orphans of {binding}: {write}")));
        self.check(&plan)?;
        self.hub.dry_run.carry_out(&plan);
        self.set_timer(Task::Orphans(binding.clone()), plan.retry.then(|| self.hub.dry_run.now + POLL_INTERVAL));
        Ok(())
    }

    fn empty_cluster(&mut self, cluster: &str) -> Result<(), String> {
        if self.hub.index().open_cluster(cluster).is_none() {
            let plan = plan_cluster_removal(self.hub.index(), cluster, &Pass::new(0), self.hub.dry_run.now);
            self.log.extend(writes(&plan).iter().map(|write| format!("    removal of {cluster}: {write}")));
            self.check(&plan)?;
            self.hub.dry_run.carry_out(&plan);
        }
        Ok(())
    }

    fn check(&mut self, plan: &Plan) -> Result<(), String> {
        if self.hub.rollouts.is_used() {
            return Ok(());
        }
        self.safety.check(&self.hub, plan)?;
        self.mistakes.check(&self.hub, plan)
    }

    fn deliver(&mut self, key: &Key) -> Result<(), String> {
        let Some(work) = self.hub.index().work(key) else { return Ok(()) };
        let health = match self.members[work.cluster()] {
            Member::Healthy => ResourceHealth::Healthy,
            Member::Unhealthy => ResourceHealth::Unhealthy,
            Member::Silent => return Ok(()),
        };
        if self.hub.rollouts.is_used() {
            let goes_on = self.copies.deliver(&mut self.hub, key, &mut self.log)?;
            self.queue.extend(goes_on.then(|| Task::Delivery(key.clone())));
            return Ok(());
        }
        if !work.is_answered() {
            self.log.push(format!("    {} answers for {}", work.cluster(), key.name));
        }
        self.safety.note_answer(work);
        self.mistakes.note_answer(&self.hub, work, health)?;
        self.hub.dry_run.answer(key, health);
        Ok(())
    }

    fn write_status(&mut self, key: &Key) {
        let Some(binding) = self.hub.index().binding(key).filter(|it| !it.is_terminating()).cloned() else { return };
        let Some(status) = status::summarize(self.hub.index(), &binding, self.hub.dry_run.now) else { return };
        if status != binding.status {
            self.hub.edit_binding(&binding.template(), |binding| binding.status = status);
        }
    }

    fn write_checkpoint(&mut self, key: &Key) {
        let Some(work) = self.hub.index().work(key) else { return };
        if let Some(Work { status, .. }) = work.checkpoint(self.hub.dry_run.now.into()) {
            let updated = Work { status, ..work.full() };
            self.hub.dry_run.load_work(&updated);
        }
    }

    fn set_timer(&mut self, task: Task, due: Option<Timestamp>) {
        self.timers.remove(&task);
        self.timers.extend(due.map(|due| (task, due)));
    }

    fn random_below(&mut self, limit: usize) -> usize {
        self.random = u128::from_le_bytes(Digest::of_bytes(&self.random.to_le_bytes()).to_bytes()) as u64;
        (self.random % limit as u64) as usize
    }
}

/// A line for each write that the plan asks for.
pub fn writes(plan: &Plan) -> Vec<String> {
    let mut writes = Vec::from_iter(plan.claim.iter().map(|_| "claim".to_owned()));
    for step in &plan.clusters {
        let verb = match &step.action {
            Action::Apply(manifest) if !manifest.is_stored => "apply".to_owned(),
            Action::Keep { work, terms, .. } if Terms::of(work) != *terms => format!("set {terms:?}"),
            Action::Release(..) => "release".to_owned(),
            Action::Remove(..) => "remove".to_owned(),
            Action::Apply(_) | Action::Keep { .. } | Action::Blocked(_) => continue,
        };
        writes.push(format!("{verb} in {}", step.cluster));
    }
    writes.extend(plan.binding.iter().map(|change| match change {
        BindingChange::Create(binding) | BindingChange::Update(binding) => format!("bind {}", describe(binding)),
        BindingChange::Delete(_) => "delete the binding".to_owned(),
        BindingChange::Finalize { .. } => "finalize the binding".to_owned(),
    }));
    writes
}

fn describe(Binding { spec, .. }: &Binding) -> String {
    let mut words = Vec::from_iter(spec.clusters.iter().map(|it| format!("{}={}", it.name, it.replicas)));
    words.extend(spec.graceful_eviction_tasks.iter().map(|task| format!("evicting:{}", task.from_cluster)));
    words.extend(spec.required_by.iter().map(|parent| format!("for:{}", parent.name)));
    words.extend(spec.preserve_resources_on_deletion.then(|| "preserving".to_owned()));
    words.join(" ")
}
