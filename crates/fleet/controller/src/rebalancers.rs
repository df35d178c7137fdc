//! WorkloadRebalancer: asks each listed workload's binding for a fresh placement, once.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::rebalancer::{ObservedWorkload, Rebalancer, RebalancerStatus, WorkloadReference};
use navarch_api::{Gvk, ObjectRef, Time, kinds};
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Patch, Precondition, Queue, drive};
use serde_json::json;
use serde_json::value::RawValue;

use crate::index::SharedIndex;
use crate::scoped::{Scoped, typed};
use crate::time::now;

pub struct Rebalancers {
    client: Client,
    index: Arc<SharedIndex>,
    bindings: Arc<Scoped<Binding>>,
    pub cache: Cache<Rebalancer>,
    queue: Arc<Queue<Key>>,
}

impl Rebalancers {
    pub fn new(client: Client, index: Arc<SharedIndex>, bindings: Arc<Scoped<Binding>>) -> Arc<Self> {
        let (cache, queue) =
            (typed(&kinds::REBALANCER, |it: &mut Rebalancer| &mut it.metadata), Arc::<Queue<Key>>::default());
        let changed = queue.clone();
        cache.subscribe(move |key, _, _| changed.add(key.clone()));
        Arc::new(Self { client, index, bindings, cache, queue })
    }

    pub async fn run(self: Arc<Self>, health: &Health) -> Infallible {
        drive(Controller::named("rebalancer"), health, &self.queue, 1, |key| self.clone().reconcile(key)).await
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(rebalancer) = self.cache.get(&key) else { return Ok(Next::Done) };
        let status = &rebalancer.status;
        let (generation, resource) = (rebalancer.metadata.generation.unwrap_or_default(), self.cache.resource());
        if status.observed_generation != generation || status.finish_time.is_none() {
            let observed_workloads = self.trigger_all(&rebalancer).await?;
            let finish_time =
                status.finish_time.filter(|_| observed_workloads == status.observed_workloads).or(Some(now()));
            let status = RebalancerStatus { observed_workloads, observed_generation: generation, finish_time };
            let updated = Rebalancer { status, ..Rebalancer::clone(&rebalancer) };
            let stored = self.client.replace::<Box<RawValue>>(&resource.status_path(&key), &updated).await;
            self.cache.put(&stored.context("cannot write the WorkloadRebalancer's status")?)?;
            return Ok(Next::Done);
        }
        let Some((finished, ttl)) = status.finish_time.zip(rebalancer.spec.ttl_seconds_after_finished) else {
            return Ok(Next::Done);
        };
        let left = SignedDuration::from_secs(ttl.into()) - Timestamp::now().duration_since(finished.0);
        if left.is_positive() {
            return Ok(Next::After(left.unsigned_abs()));
        }
        let unchanged = Precondition::Version(rebalancer.metadata.resource_version.as_deref().unwrap_or_default());
        self.client.delete(resource, &key, unchanged).await.context("cannot delete the WorkloadRebalancer")?;
        Ok(Next::Done)
    }

    /// A result is final. One for a workload that is no longer listed stays only if it is a success.
    async fn trigger_all(&self, rebalancer: &Rebalancer) -> anyhow::Result<Vec<ObservedWorkload>> {
        let listed = &rebalancer.spec.workloads;
        let earlier = rebalancer.status.observed_workloads.iter().filter(|it| {
            it.result == ObservedWorkload::SUCCESSFUL
                || it.result == ObservedWorkload::FAILED && listed.contains(&it.workload)
        });
        let mut results: BTreeMap<_, _> = earlier.map(|it| (&it.workload, it.clone())).collect();
        let created = rebalancer.metadata.creation_timestamp.as_ref().map_or_else(now, |time| time.0.into());
        for workload in listed {
            if !results.contains_key(workload) {
                results.insert(workload, self.trigger(workload, created).await?);
            }
        }
        Ok(results.into_values().collect())
    }

    async fn trigger(&self, workload: &WorkloadReference, created: Time) -> anyhow::Result<ObservedWorkload> {
        let template =
            ObjectRef::new(Gvk::new(&workload.api_version, &workload.kind), &workload.namespace, &workload.name);
        let bindings: Vec<_> = self.index.read().bindings_of(&template).cloned().collect();
        for binding in &bindings {
            let last_placed = self.index.read().scheduling_of(binding).last_scheduled_time;
            // Times are whole seconds, and a request counts only if it is later than the last placement.
            let is_tie = last_placed == Some(created)
                && may_differ_afresh(binding)
                && binding.spec.reschedule_triggered_at != Some(created);
            let requested = Time(created.0.checked_add(SignedDuration::from_secs(is_tie.into())).unwrap_or(created.0));
            if binding.spec.reschedule_triggered_at < Some(requested) {
                let key = binding.key();
                let (cache, patch) = (self.bindings.cache(&key), json!({"spec": {"rescheduleTriggeredAt": requested}}));
                let stored =
                    self.client.patch::<Box<RawValue>>(&cache.resource().path(&key), Patch::Merge, &patch).await;
                cache.put(&stored.with_context(|| format!("cannot ask binding {key} to move"))?)?;
            }
        }
        let (result, reason) = match bindings.is_empty() {
            true => (ObservedWorkload::FAILED, ObservedWorkload::NO_BINDING),
            false => (ObservedWorkload::SUCCESSFUL, ""),
        };
        Ok(ObservedWorkload { workload: workload.clone(), result: result.into(), reason: reason.into() })
    }
}

/// For any other binding, a placement made in the same second is what a fresh one would give.
fn may_differ_afresh(binding: &Binding) -> bool {
    let spec = &binding.spec;
    spec.placement.as_ref().is_some_and(|it| it.is_divided() && spec.runs_pods() || it.cluster_affinities.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_divided_replicas_and_later_affinities_are_worth_a_later_request() {
        let check = |replicas: i32, placement: serde_json::Value| {
            let resource = json!({"apiVersion": "v1", "kind": "Any", "name": "any"});
            let spec = json!({"resource": resource, "replicas": replicas, "placement": placement});
            may_differ_afresh(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap())
        };
        let divided = json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}});
        assert!(check(3, divided.clone()));
        assert!(check(0, json!({"clusterAffinities": [{"affinityName": "a"}, {"affinityName": "b"}]})));
        assert!(!check(0, divided));
        assert!(!check(3, json!({})));
    }
}
