//! One pass over one delivery: bring the member in line with it, and note the outcome for the next observation.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use navarch_api::ObjectRef;
use navarch_api::observation::Outcome;
use navarch_runtime::{Class, Next, Rank};
use serde_json::Value;
use tokio::time::Instant;

use crate::Member;
use crate::apply::{Change, Failure};
use crate::delivery::{Delivery, Intent};
use crate::record::Record;

impl Member {
    pub(crate) async fn execute(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some(delivery) = self.context.deliveries.get(&name) else {
            self.records.lock().remove(&name);
            self.undelivered.remove(&name);
            return Ok(Next::Done);
        };
        if !self.reachable.load(Ordering::SeqCst) {
            return Ok(Next::Done);
        }
        let mut manifests = (delivery.manifests)();
        let may_differ = delivery.intent != Intent::Remove && self.add_import_addresses(&mut manifests).await?;
        let earlier = self.records.lock().get(&name).cloned();
        let mut record = match earlier {
            Some(record) if record.describes(&delivery) && (!may_differ || record.is_of(&manifests)) => record,
            earlier => {
                let observed = self.context.deliveries.observation(&name);
                Box::new(Record::new(&delivery, &manifests, earlier.as_deref(), observed))
            }
        };
        record.follow_drift_rules(&delivery);
        if delivery.intent != Intent::Apply {
            self.undelivered.remove(&name);
        }
        let next = match (delivery.intent, record.backoff()) {
            (Intent::Remove, _) => return self.remove_all(&delivery, &record).await,
            (Intent::Suspend, _) => self.only_watch(&delivery, &manifests, &mut record).await,
            (Intent::Apply, Some(backoff)) => {
                self.only_compare(&delivery, &manifests, &mut record).await;
                Ok(Next::After(backoff))
            }
            (Intent::Apply, None) => self.apply_all(&delivery, manifests, &mut record).await,
        };
        self.records.lock().insert(name.clone(), record);
        self.to_observe.schedule(name, Rank::new(&delivery.namespace, Class::Status), Duration::ZERO);
        next
    }

    /// For when what they may have been refused for has arrived: a namespace, or a kind.
    pub fn retry_failures(&self) {
        for (name, record) in self.records.lock().iter() {
            if let Some(copy) = record.copies.iter().find(|copy| copy.failed) {
                self.to_apply.schedule(
                    name.clone(),
                    Rank::new(&copy.object.namespace, Class::Delivery),
                    Duration::ZERO,
                );
            }
        }
    }

    /// A suspended delivery writes nothing, but the status of its objects is still collected.
    async fn only_watch(&self, delivery: &Delivery, manifests: &[Value], record: &mut Record) -> anyhow::Result<Next> {
        let is_compared = self.only_compare(delivery, manifests, record).await;
        for copy in &record.copies {
            self.objects.watch(&copy.gvk(), &copy.object.namespace).await?;
        }
        if record.copies.iter().all(|copy| copy.applied) {
            record.conclude(Outcome::Applied { recreated: false });
        }
        Ok(if is_compared { Next::Done } else { Next::Retry })
    }

    async fn apply_all(&self, delivery: &Delivery, manifests: Vec<Value>, record: &mut Record) -> anyhow::Result<Next> {
        let was_applied = record.copies.iter().all(|copy| copy.applied);
        let (mut failures, mut change) = (Vec::new(), Change::None);
        for (manifest, copy) in manifests.into_iter().zip(&mut record.copies) {
            let result = self.apply(delivery, manifest, copy).await;
            copy.failed = result.is_err();
            if result.as_ref().is_err_and(Failure::is_inconclusive) {
                (copy.outcome_unknown, copy.settled) = (Some(Instant::now()), None);
            }
            match result {
                Ok(made) => change = change.max(made),
                Err(failure) => failures.push((copy.object.clone(), failure)),
            }
        }
        if change != Change::None {
            self.note_write(delivery, record, was_applied);
            self.note_repairs(delivery, record);
        }
        self.measure(delivery, &failures);
        if failures.is_empty() {
            let recreated = was_applied && change == Change::Created;
            if recreated || !record.outcome.as_ref().is_some_and(Outcome::is_applied) {
                record.conclude(Outcome::Applied { recreated });
            }
            return self.remove_dropped(delivery, record).await;
        }
        // A member that is briefly out of reach has not lost what was applied to it.
        let is_out_of_reach = was_applied && failures.iter().all(|(_, failure)| failure.is_transient());
        if !is_out_of_reach {
            let recreating = was_applied && failures.iter().all(|(_, failure)| matches!(failure, Failure::Create(_)));
            let messages = failures.iter().map(|(object, failure)| failure.describe(object));
            record.conclude(Outcome::Failed { recreating, message: messages.collect::<Vec<_>>().join("; ") });
        }
        Ok(Next::Retry)
    }

    fn note_write(&self, delivery: &Delivery, record: &mut Record, is_repair: bool) {
        if is_repair && record.count_repair() {
            let message = "something in the cluster keeps changing a field that the manifest sets, so repairs are \
                           slowed down; the copy's managedFields name it";
            self.context.events.warn(delivery.subject.clone(), "RepeatedDrift", message);
        }
        record.changed = Instant::now();
        if record.copies.iter().any(|copy| copy.object.is_crd()) {
            self.wrote_crd.notify_one();
        }
        if record.copies.iter().any(|copy| copy.object.is_namespace()) {
            self.retry_failures();
        }
    }

    fn measure(&self, delivery: &Delivery, failures: &[(ObjectRef, Failure)]) {
        // A namespace that the member had before is used as it is, and one that it keeps us from making is its own affair.
        let is_harmless = |(object, failure): &(ObjectRef, Failure)| {
            (matches!(failure, Failure::Foreign) || failure.lacks_right())
                && object.is_namespace()
                && !delivery.is_placed
        };
        let (metrics, name) = (&self.context.metrics, &delivery.key.name);
        if failures.is_empty() {
            if let Some(took) = self.undelivered.delivered(name, delivery.generation) {
                metrics.delivered(&self.name, took);
            }
        } else if failures.iter().all(is_harmless) {
            self.undelivered.remove(name);
        } else {
            self.undelivered.insert(name, delivery.generation);
            metrics.delivery_failed(&self.name);
        }
    }
}
