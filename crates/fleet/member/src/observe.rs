//! Publishes whether a delivery is applied, and what its objects say of themselves.
//!
//! News that ends a wait, such as an object turning healthy, is published at once. Anything else is given a moment to
//! be overtaken.

use std::sync::Arc;
use std::time::Duration;

use navarch_api::drift::Drift;
use navarch_api::observation::{DROPPED, Observation, Outcome};
use navarch_api::work::{ManifestStatus, ResourceHealth, Update};
use navarch_interpreter::{Layer, Operation};
use navarch_runtime::{Next, aside};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Member;
use crate::apply::is_ours;
use crate::delivery::{Delivery, Intent, LastAnswer};
use crate::late_writes::{IN_FLIGHT, POLL};
use crate::objects::key_in;
use crate::record::{Delivered, Record, identifier};

/// How long after a write an object that is not healthy yet has to become so, before that is published.
const HEALTH_GRACE: Duration = Duration::from_secs(2);
/// How long a failure has to last before it is published. A namespace that is still on its way takes less.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// The least time between two observations of an object that is not healthy.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two observations that differ only in the values and times of drifted fields.
const DRIFT_INTERVAL: Duration = Duration::from_secs(10);
const PROGRESS_DEADLINE: Duration = Duration::from_secs(600);

enum Seen {
    Unwatched,
    Absent,
    Object(Value),
}

impl Member {
    pub(crate) async fn observe(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let deliveries = &self.context.deliveries;
        let Some(delivery) = deliveries.get(&name).filter(|it| it.intent != Intent::Remove) else {
            return Ok(Next::Done);
        };
        let Some(record) = self.records.lock().get(&name).filter(|record| record.describes(&delivery)).cloned() else {
            return Ok(Next::Done);
        };
        // An answer tells whoever has placed a hold that no more writes will come.
        let is_late = |copy: &Delivered| copy.outcome_unknown.is_some_and(|since| since.elapsed() < IN_FLIGHT);
        if delivery.intent == Intent::Suspend && record.copies.iter().any(is_late) {
            return Ok(Next::After(POLL));
        }
        let earlier = deliveries.observation(&name);
        let (objects, next) = self.object_statuses(&delivery, &record, &earlier).await;
        let observation =
            Observation { generation: delivery.generation, outcome: outcome(&delivery, &record, &earlier), objects };
        let due = match record.published {
            Some(last) if differs_only_in_drifted_values(&observation, &earlier) => last + DRIFT_INTERVAL,
            _ => due(&record, &observation),
        };
        let wait = due.saturating_duration_since(Instant::now());
        if observation != earlier && !wait.is_zero() {
            return Ok(Next::After(wait));
        }
        if let Some(failure) = failure(&observation).filter(|message| Some(*message) != failure(&earlier)) {
            self.context.events.warn(delivery.subject.clone(), "SyncFailed", failure);
            // The member's message may quote the object, so it stays out of the log.
            tracing::warn!(work = %delivery.key, "the Work is not applied; its Applied condition says why");
        }
        if deliveries.publish(&delivery, observation)
            && let Some(record) = self.records.lock().get_mut(&name)
        {
            record.published = Some(Instant::now());
        }
        Ok(next)
    }

    async fn object_statuses(
        &self,
        delivery: &Delivery,
        record: &Record,
        earlier: &Observation,
    ) -> (Vec<ManifestStatus>, Next) {
        let (mut statuses, mut next) = (Vec::new(), Next::Done);
        for (ordinal, copy) in (0..).zip(&record.copies) {
            let identifier = identifier(ordinal, &copy.object, &copy.version);
            let earlier = earlier.objects.iter().find(|status| status.identifier == identifier);
            let (drift, is_deleted) = (copy.drift.clone(), copy.drift.as_deref().is_some_and(Drift::is_deleted));
            match self.look_up(delivery, copy, &mut next).await {
                Seen::Unwatched => statuses.extend(earlier.cloned()),
                Seen::Absent if is_deleted => {
                    statuses.push(ManifestStatus {
                        identifier,
                        status: None,
                        health: Some(ResourceHealth::Unhealthy),
                        drift,
                    });
                }
                Seen::Absent => statuses.extend(earlier.filter(|earlier| earlier.ending().is_some()).cloned()),
                Seen::Object(object) => {
                    // Someone has created it again, which the watch takes for a write of ours.
                    if is_deleted {
                        self.to_apply.add(delivery.key.name.clone());
                    }
                    let (mut status, health) = self.interpret(delivery, &object, earlier, &mut next).await;
                    let update = self.rules().update(&object).filter(|_| health == ResourceHealth::Unhealthy);
                    if let Some((status, update)) = status.as_mut().zip(update) {
                        note_update(status, update, earlier, record, &mut next);
                    }
                    statuses.push(ManifestStatus { identifier, status, health: Some(health), drift });
                }
            }
        }
        // This becomes the only lasting record of an object that has been dropped and not removed yet.
        for (object, version) in &record.dropped {
            statuses.push(ManifestStatus {
                identifier: identifier(DROPPED, object, version),
                status: None,
                health: None,
                drift: None,
            });
        }
        (statuses, next)
    }

    async fn look_up(&self, delivery: &Delivery, copy: &Delivered, next: &mut Next) -> Seen {
        let Some(cache) = self.objects.watched(&copy.gvk(), &copy.object.namespace).filter(|cache| cache.is_synced())
        else {
            return Seen::Unwatched;
        };
        let key = key_in(cache.resource(), &copy.object);
        let mut live = cache.get(&key);
        // A user's rule may look at any field.
        let is_custom = |operation| self.rules().layer(&copy.gvk(), operation).is_some_and(|it| it <= Layer::Webhook);
        if live.as_ref().is_some_and(|live| live.is_abridged)
            && [Operation::InterpretStatus, Operation::InterpretHealth].into_iter().any(is_custom)
        {
            let Ok(whole) = self.read(&cache, &key).await else {
                *next = Next::Retry;
                return Seen::Unwatched;
            };
            live = whole;
        }
        match live {
            Some(live) if is_ours(delivery, &live, copy.uid.as_deref()) => Seen::Object(live.value()),
            _ => Seen::Absent,
        }
    }

    /// A rule that fails keeps the last status, and leaves health unknown.
    async fn interpret(
        &self,
        delivery: &Delivery,
        object: &Value,
        earlier: Option<&ManifestStatus>,
        next: &mut Next,
    ) -> (Option<Value>, ResourceHealth) {
        let rules = self.rules();
        let mut failed = |reason, error: navarch_interpreter::Error| {
            self.context.events.warn(delivery.subject.clone(), reason, error.to_string());
            *next = Next::Retry;
        };
        let status = match aside(rules.status(object)).await {
            Ok(status) => status.filter(Value::is_object),
            Err(error) => {
                failed("ReflectStatusFailed", error);
                return (earlier.and_then(|earlier| earlier.status.clone()), ResourceHealth::Unknown);
            }
        };
        let health = match aside(rules.health(object)).await {
            Ok(true) => ResourceHealth::Healthy,
            Ok(false) => ResourceHealth::Unhealthy,
            Err(error) => {
                failed("InterpretHealthFailed", error);
                ResourceHealth::Unknown
            }
        };
        (status, health)
    }
}

/// Only a Deployment has a deadline of its own. Another kind is stuck once its status has stood still for as long.
fn note_update(
    status: &mut Value,
    mut update: Update,
    earlier: Option<&ManifestStatus>,
    record: &Record,
    next: &mut Next,
) {
    let before = earlier.filter(|it| it.identifier.kind != "Deployment").and_then(|it| it.status.as_ref());
    let was_stuck = Update::of(before).is_some_and(|it| it.stuck);
    status[Update::KEY] = json!(Update { stuck: was_stuck, ..update });
    let is_overdue = record.published.unwrap_or(record.changed).elapsed() >= PROGRESS_DEADLINE;
    update.stuck |= before == Some(&*status) && (was_stuck || is_overdue);
    status[Update::KEY] = json!(update);
    if !update.stuck && matches!(next, Next::Done) {
        *next = Next::After(PROGRESS_DEADLINE);
    }
}

/// What an earlier process applied stands until this one finds otherwise.
fn outcome(delivery: &Delivery, record: &Record, earlier: &Observation) -> Option<Outcome> {
    let stands = delivery.answer == LastAnswer::Confirmed && earlier.generation == delivery.generation;
    match &record.outcome {
        None | Some(Outcome::Applied { recreated: false }) if stands => earlier.outcome.clone(),
        own => own.clone(),
    }
}

fn failure(observation: &Observation) -> Option<&String> {
    match &observation.outcome {
        Some(Outcome::Failed { message, .. }) => Some(message),
        _ => None,
    }
}

/// A program that nobody knows for a controller may rewrite its own annotation every second.
fn differs_only_in_drifted_values(new: &Observation, old: &Observation) -> bool {
    let outline = |observation: &Observation| {
        let mut observation = observation.clone();
        for field in observation.objects.iter_mut().flat_map(|it| &mut it.drift).flat_map(|it| &mut it.fields) {
            (field.time, field.live) = (None, String::new());
        }
        observation
    };
    new.drifts().any(Drift::differs) && outline(new) == outline(old)
}

/// When a changed observation should be published.
fn due(record: &Record, observation: &Observation) -> Instant {
    match (&record.outcome, record.published) {
        (Some(Outcome::Failed { .. }), _) => record.changed + FAILURE_GRACE,
        (Some(Outcome::Applied { .. }), None) if !observation.is_healthy() => record.changed + HEALTH_GRACE,
        (Some(Outcome::Applied { .. }), Some(last)) if !observation.is_healthy() => last + PROGRESS_INTERVAL,
        _ => record.changed,
    }
}
