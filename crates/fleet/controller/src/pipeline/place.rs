//! Schedules a binding and stores it, in one write.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::binding::{Binding, BindingStatus};
use navarch_api::keys::annotation::DEPENDENCIES;
use navarch_planner::{Outcome, Schedule, Share, Skipped};
use navarch_runtime::{Next, aside};

use super::echoes::Target;
use super::obstacle::Obstacle;
use super::{Pass, Urgency, dependencies, enqueue};
use crate::backlog::HEAD_START;
use crate::status::{self, Awaits};
use navarch_runtime::finalizers::{self, key_of};

/// A member's answer queues the template. This is for one that came just before the wait for it was noted.
const ANSWER_POLL: Duration = Duration::from_secs(10);

impl Pass<'_> {
    /// Stores `binding` in place of `stored`, and brings its Works in line unless `hold` says why not.
    pub(super) async fn place_and_deliver(
        &self,
        mut binding: Binding,
        stored: Option<Arc<Binding>>,
        mut hold: Option<Obstacle>,
    ) -> anyhow::Result<Next> {
        let (finalizer, id_label) = (binding.finalizer(), binding.id_label());
        finalizers::insert(&mut binding.metadata, finalizer);
        binding.metadata.labels.get_or_insert_default().entry(id_label.to_owned()).or_insert_with(finalizers::new_id);
        let mut trimmed = None;
        if hold.is_none() {
            match dependencies::declare(self, &mut binding).await {
                Ok(declaration) => trimmed = declaration,
                Err(obstacle) => hold = Some(obstacle),
            }
        }
        status::recall_scheduling(self.hub, &mut binding);
        let steered = self.steer(&mut binding, stored.as_deref(), hold.is_some());
        let (schedule, scheduling) = (&steered.schedule, std::mem::take(&mut binding.status));
        let hold = hold.or(steered.withheld.clone().map(Obstacle::Quota));
        // Such a binding records no decision, so the members need not wait for it.
        let early = match stored.as_deref().is_some_and(|stored| navarch_planner::only_follows_edit(stored, &binding)) {
            true => Some(self.deliver(&binding, hold.clone()).await),
            false => None,
        };
        if early.is_some() && !self.hub.is_busy() {
            aside(tokio::time::sleep(HEAD_START)).await;
        }
        let (is_routine, before) = (stored.is_none() || early.is_some(), stored.clone());
        let (key, written) = (key_of(&binding.metadata), self.store(binding, stored).await);
        // Quota that was promised and not taken is free for others.
        if self.hub.ledger.lock().redeem(&key) && written.is_err() {
            super::retry_unplaced(self.hub);
        }
        let mut binding = written?;
        self.announce(&steered);
        self.note_schedule(&binding, schedule, scheduling);

        let mut delivery = match early {
            Some(delivery) => delivery?,
            None => self.deliver(&binding, hold).await?,
        };
        if let Some(declaration) = trimmed.take_if(|_| delivery.is_complete(self.hub)) {
            let mut updated = Binding::clone(&binding);
            updated.metadata.annotations.get_or_insert_default().insert(DEPENDENCIES.to_owned(), declaration);
            binding = self.store(updated, Some(binding)).await?;
        }
        if matches!(schedule.outcome, Outcome::Failed(_) | Outcome::Skipped(Skipped::Suspended)) && !is_scaled(&binding)
        {
            delivery.fall_short(&Obstacle::Unscaled);
        }
        let was_missed = before.is_none() && self.hub.searches.load(Ordering::SeqCst) != self.searches;
        let is_finished = is_routine && !was_missed && delivery.is_plain() && self.is_at_rest(&binding, &steered);
        if !is_finished && before.is_none_or(|before| !Arc::ptr_eq(&before, &binding)) {
            // What was stored may be one step of several.
            enqueue(self.hub, self.key.clone(), Urgency::Recheck);
        }
        let next = self.report(delivery.obstacles());
        let awaits_member = trimmed.is_some() || delivery.obstacles().any(Obstacle::awaits_member);
        let awaits = if awaits_member { Awaits::Member } else { Awaits::Nothing };
        status::note_delivery(self.hub, &binding, delivery.into_messages(), awaits);
        let timer = steered.again.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        // Set apart from `next`, so that a retry's back-off delays no eviction.
        if let Some(pause) = timer.into_iter().chain(awaits_member.then_some(ANSWER_POLL)).min() {
            self.hub.queues.templates.add_after(self.key.clone(), pause);
        }
        Ok(next)
    }

    async fn store(&self, binding: Binding, stored: Option<Arc<Binding>>) -> anyhow::Result<Arc<Binding>> {
        let key = key_of(&binding.metadata);
        let (client, cache) = (&self.hub.client, self.hub.bindings.cache(&key));
        if let Some(stored) =
            stored.as_ref().filter(|it| (&it.metadata, &it.spec) == (&binding.metadata, &binding.spec))
        {
            return Ok(stored.clone());
        }
        let write = async {
            match stored {
                Some(_) => client.replace(&cache.resource().path(&key), &binding).await,
                None => client.create(cache.resource(), &key.namespace, &binding).await,
            }
        };
        let target = Target { hub: self.hub, template: self.key, cache, key: &key };
        let written = self.hub.binding_echoes.write(&key, target, write).await;
        let written = written.inspect_err(|error| {
            // The ledger holds a choice that was not stored.
            self.hub.queues.ledger.add(key.clone());
            if !error.is_transient() && !error.is_not_found() {
                self.hub.events.warn(
                    self.template.subject(),
                    "ApplyPolicyFailed",
                    format!("cannot write its binding: {error}"),
                );
            }
        });
        written.with_context(|| format!("cannot write binding {key}"))
    }

    fn note_schedule(&self, binding: &Binding, schedule: &Schedule, mut scheduling: BindingStatus) {
        if !matches!(schedule.outcome, Outcome::Skipped(_)) {
            scheduling.scheduler_observed_generation = binding.metadata.generation.unwrap_or_default();
        }
        let is_ours = !matches!(schedule.outcome, Outcome::Skipped(Skipped::OtherScheduler { .. }));
        status::note_scheduling(self.hub, binding, is_ours.then_some(scheduling));
    }

    /// Tells the template's owner of the obstacles that are faults, and returns whether to try again unprompted.
    pub(super) fn report<'a>(&self, obstacles: impl Iterator<Item = &'a Obstacle>) -> Next {
        let mut next = Next::Done;
        for obstacle in obstacles {
            if let Some(reason) = obstacle.event_reason() {
                self.hub.events.warn(self.template.subject(), reason, obstacle.to_string());
            }
            if obstacle.needs_retry() {
                next = Next::Retry;
            }
        }
        next
    }
}

/// Whether the clusters' shares are those of the binding's replica count.
fn is_scaled(binding: &Binding) -> bool {
    let (wanted, mut shares) =
        (i64::from(binding.spec.replicas), binding.spec.clusters.iter().map(|it| i64::from(it.replicas)));
    match Share::of(&binding.spec) {
        Share::Divided(_) => shares.sum::<i64>() == wanted,
        Share::Whole => shares.all(|share| share == wanted),
    }
}
