//! Runs the rules of a CronFederatedHPA that are due, and records when each is due next.
//!
//! The record is written last. A crash before that runs a rule again, which sets the same value.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::autoscaling::FederatedHpa;
use navarch_api::autoscaling::cron::{CronFederatedHpa, CronRule};
use navarch_planner::autoscale::cron::agenda;
use navarch_planner::autoscale::mistakes::cron_faults;
use navarch_runtime::{Error, FIELD_MANAGER, Key, Next, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Autoscaling, scale};
use crate::time::until;

/// Timers stand still while a machine sleeps, so the wall clock is read at least this often.
const RECHECK: Duration = Duration::from_secs(60);

/// An error is a run that has failed for good.
type Outcome = Result<(), String>;

impl Autoscaling {
    pub(super) async fn run_rules(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(cron) = self.crons.get(&key).filter(|it| !it.is_terminating()) else { return Ok(Next::Done) };
        let (mut agenda, events) = (agenda(&cron, Timestamp::now()), &self.executor.events);
        for (position, fault) in &agenda.broken {
            events.warn(cron.subject(), "StartRuleFailed", format!("spec.rules[{position}].{fault}"));
        }
        for due in agenda.due.clone() {
            let rule = &cron.spec.rules[due.rule];
            let outcome = match self.run_rule(&cron, rule).await {
                // The rule stays due, so that a webhook that is down for a moment does not cost a day's scaling.
                Err(error) if error.is_transient() || error.code().is_none_or(|code| code >= 500) => {
                    if !error.is_conflict() {
                        events.warn(cron.subject(), "ScaleFailed", format!("rule {} is retried: {error}", rule.name));
                    }
                    return Err(error).with_context(|| format!("cannot run rule {}", rule.name));
                }
                Err(error) => Err(scale::problem(&cron.target(), &error)),
                Ok(outcome) => outcome,
            };
            if let Err(problem) = &outcome {
                events.warn(cron.subject(), "ScaleFailed", format!("rule {}: {problem}", rule.name));
            }
            agenda.record(&cron, due, outcome, Timestamp::now());
        }
        let next = agenda.next();
        if agenda.status != cron.status {
            let updated = CronFederatedHpa { status: agenda.status, ..CronFederatedHpa::clone(&cron) };
            let path = self.crons.resource().status_path(&key);
            let stored = self.executor.client.replace::<Box<RawValue>>(&path, &updated).await;
            if let Err(error) = &stored
                && !error.is_conflict()
                && !error.is_not_found()
            {
                events.warn(cron.subject(), "UpdateStatusFailed", error.to_string());
            }
            self.crons.put(&stored.context("cannot write the CronFederatedHPA's status")?)?;
        }
        Ok(next.map_or(Next::Done, |next| Next::After(until(next).min(RECHECK))))
    }

    async fn run_rule(&self, cron: &CronFederatedHpa, rule: &CronRule) -> Result<Outcome, Error> {
        let (hub, target) = (&self.executor.client, cron.target());
        // It may have been stored under other rules.
        let mut alone = cron.clone();
        alone.spec.rules = vec![rule.clone()];
        if let Some(fault) = cron_faults(&alone).first() {
            return Ok(Err(fault.to_string().replace("spec.rules[0]", "the rule")));
        }
        let Some(replicas) = rule.target_replicas.filter(|_| !cron.sets_bounds()) else {
            return self.set_bounds(&target.key(), rule).await;
        };
        let discovery = self.executor.templates.discovery().refreshed(hub).await?;
        let resource = match scale::locate(&discovery, &target) {
            Ok(resource) => resource,
            Err(problem) => return Ok(Err(problem)),
        };
        scale::write(hub, &resource, &target.key(), None, replicas).await?;
        // A FederatedHPA keeps the count, as a HorizontalPodAutoscaler does, so that no apply drops it under load.
        if !self.autoscalers.in_namespace(&target.namespace).iter().any(|it| it.target() == target) {
            self.disown(&resource, &target.key(), Some("scale")).await?;
        }
        Ok(Ok(()))
    }

    async fn set_bounds(&self, key: &Key, rule: &CronRule) -> Result<Outcome, Error> {
        let (hub, resource) = (&self.executor.client, self.autoscalers.resource());
        let Some(FederatedHpa { metadata, spec, .. }) = hub.get(resource, key).await? else {
            return Ok(Err(format!("FederatedHPA {key} does not exist")));
        };
        let min = rule.target_min_replicas.unwrap_or(spec.min());
        let max = rule.target_max_replicas.unwrap_or(spec.max_replicas);
        // The controllers' own writes do not pass admission.
        if min > max {
            return Ok(Err(format!("minReplicas {min} would be above maxReplicas {max}; set both in the rule")));
        }
        if (min, max) != (spec.min(), spec.max_replicas) {
            let bounds = json!({"minReplicas": min, "maxReplicas": max});
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": bounds});
            hub.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &patch).await?;
        }
        self.disown(resource, key, None).await?;
        Ok(Ok(()))
    }

    /// A rule holds nothing, so its value must not conflict with the next server-side apply. The API server records
    /// the manager of every change, which only a further write can remove.
    async fn disown(&self, resource: &Resource, key: &Key, subresource: Option<&str>) -> Result<(), Error> {
        let hub = &self.executor.client;
        let Some(object) = hub.get::<Value>(resource, key).await? else { return Ok(()) };
        let metadata = &object["metadata"];
        let is_ours =
            |entry: &&Value| entry["manager"] == FIELD_MANAGER && entry["subresource"].as_str() == subresource;
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let (ours, others): (Vec<_>, Vec<_>) = entries.partition(is_ours);
        if ours.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": others}});
        match hub.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &patch).await {
            // The rule has done its work all the same.
            Err(error) if !error.is_transient() => {
                tracing::warn!(object = %key, %error, "cannot give up the fields that a rule has set");
                Ok(())
            }
            written => written.map(drop),
        }
    }
}
