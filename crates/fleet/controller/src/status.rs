//! Writes what the members have observed to each binding and its template.
//!
//! Both are made from one summary of the index. The template's goes first, since that is what its owner waits for.

mod template;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingSpec, BindingStatus, ReasonCode};
use navarch_api::drift::Repair;
use navarch_planner::{by_cluster, has_status, has_verdict, status};
use navarch_runtime::{Class, Client, Key, Next, Queue, Rank, Recorder};
use parking_lot::Mutex;
use serde_json::value::RawValue;

pub use self::template::TemplateStatus;
use crate::index::SharedIndex;
use crate::queues::Task;
use crate::scoped::Scoped;
use crate::time::until;

pub struct Statuses {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub bindings: Arc<Scoped<Binding>>,
    pub template_status: Arc<TemplateStatus>,
    pub events: Arc<Recorder>,
    pub queue: Arc<Queue<Task>>,
    pub waits: Mutex<HashMap<Key, status::Wait>>,
}

/// Whose status is about to be written.
#[derive(PartialEq)]
enum Turn {
    Template,
    Binding,
}

struct Summary {
    binding: Arc<Binding>,
    status: BindingStatus,
    is_urgent: bool,
}

impl Statuses {
    pub async fn reconcile_template(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Summary { binding, status, is_urgent } = match self.summarize(&key, Turn::Template) {
            Ok(summary) => summary,
            Err(next) => return Ok(next),
        };
        if !has_status(&binding, &status) {
            let rank = Rank::new(&key.namespace, if is_urgent { Class::Delivery } else { Class::Report });
            self.queue.schedule(Task::BindingStatus(key), rank, Duration::ZERO);
        }
        self.template_status.update(&binding, &status.aggregated_status).await
    }

    pub async fn reconcile_binding(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Summary { binding, status, .. } = match self.summarize(&key, Turn::Binding) {
            Ok(summary) if !has_status(&summary.binding, &summary.status) => summary,
            // Whatever ends the wait makes the template's status dirty, which comes back here.
            _ => return Ok(Next::Done),
        };
        self.announce_refusals(&binding, &status);
        self.announce_repairs_and_holds(&binding, &status);
        // The server ignores the spec here, so only its required part is sent.
        let spec = BindingSpec { resource: binding.spec.resource.clone(), ..BindingSpec::default() };
        let (cache, updated) = (
            self.bindings.cache(&key),
            Binding { metadata: binding.metadata.clone(), spec, status: status.abridged() },
        );
        let stored = self.client.replace::<Box<RawValue>>(&cache.resource().status_path(&key), &updated).await;
        cache.put(&stored.context("cannot write the binding's status")?)?;
        Ok(Next::Done)
    }

    /// If nothing is to be written now, the error says when to look again.
    fn summarize(&self, key: &Key, turn: Turn) -> Result<Summary, Next> {
        let (index, now) = (self.index.read(), Timestamp::now());
        let Some(binding) = index.binding(key).filter(|binding| !binding.is_terminating()).cloned() else {
            self.waits.lock().remove(key);
            self.template_status.forget(key);
            return Err(Next::Done);
        };
        // The template's next plan makes the status dirty.
        if index.progress(&binding).is_none() {
            return Err(Next::Done);
        }
        let is_urgent = status::is_urgent(&index, &binding);
        // A wide binding's wait begins anew once its template's status is written, and would never end for its own.
        if turn == Turn::Template || !status::is_abridged(&index, &binding) {
            let mut wait = self.waits.lock().remove(key);
            let due = status::due(&index, &binding, &mut wait, now);
            self.waits.lock().extend(wait.map(|wait| (key.clone(), wait)));
            if now < due && !is_urgent {
                return Err(Next::After(until(due)));
            }
        }
        let status = status::summarize(&index, &binding, now).ok_or(Next::Done)?;
        Ok(Summary { binding, status, is_urgent })
    }

    fn announce_repairs_and_holds(&self, binding: &Binding, status: &BindingStatus) {
        let is_held = |item: &AggregatedStatusItem| item.reason == Some(ReasonCode::Held);
        if !status.aggregated_status.iter().any(|item| item.last_repair().is_some() || is_held(item)) {
            return;
        }
        let Some(template) = self.index.read().template(&binding.template()).map(|it| it.subject()) else { return };
        let stored = by_cluster::reports(&binding.status.aggregated_status);
        for item in &status.aggregated_status {
            let (cluster, before) = (&item.cluster_name, stored.get(item.cluster_name.as_str()));
            if let Some(repair) = item.last_repair().filter(|it| Some(*it) != before.and_then(|it| it.last_repair())) {
                self.events.warn(template.clone(), Repair::EVENT, repair.describe(cluster));
            }
            if is_held(item) && before.is_none_or(|before| before.applied_message != item.applied_message) {
                self.events.note(template.clone(), "Held", format!("{cluster}: {}", item.applied_message));
            }
        }
    }

    /// Tells the template's owner, who may not be allowed to read Works, of each new refusal by a member.
    fn announce_refusals(&self, binding: &Binding, status: &BindingStatus) {
        let Some(template) = self.index.read().template(&binding.template()).map(|it| it.subject()) else { return };
        for item in status.aggregated_status.iter().filter(|item| item.reason == Some(ReasonCode::ApplyFailed)) {
            if !has_verdict(binding, item) {
                let message = format!("{}: {}", item.cluster_name, item.applied_message);
                self.events.warn(template.clone(), "SyncFailed", message);
            }
        }
    }
}
