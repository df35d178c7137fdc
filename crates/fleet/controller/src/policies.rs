//! Looks after propagation policies themselves: their finalizer, and selectors that can match nothing.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::Gvk;
use navarch_api::policy::ResourceSelector;
use navarch_runtime::{Controller, Discovery, Health, Key, Next, Queue, drive, finalizers};
use tokio::sync::Notify;

use crate::executor::Executor;

pub struct Policies {
    executor: Arc<Executor>,
    queue: Arc<Queue<Key>>,
}

impl Policies {
    pub fn new(executor: Arc<Executor>, queue: Arc<Queue<Key>>) -> Arc<Self> {
        for cache in executor.policies.both() {
            let queue = queue.clone();
            cache.subscribe(move |key, _, _| queue.add(key.clone()));
        }
        Arc::new(Self { executor, queue })
    }

    /// `discovered` is notified when the hub serves other kinds or versions than it did.
    pub async fn run(self: Arc<Self>, health: &Health, discovered: &Notify) -> Infallible {
        let follow_discovery = async {
            loop {
                discovered.notified().await;
                self.executor.policies.values().iter().for_each(|policy| self.queue.add(policy.key()));
            }
        };
        tokio::select! {
            never = drive(Controller::named("policy"), health, &self.queue, 2, |key| self.clone().reconcile(key)) => never,
            never = follow_discovery => never,
        }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Executor { client, index, policies, templates, events, .. } = &*self.executor;
        let Some(policy) = policies.get(&key) else { return Ok(Next::Done) };
        let (cache, metadata) = (policies.cache(&key), &policy.metadata);
        if policy.is_terminating() {
            // The release of each claim makes the policy dirty.
            if !index.read().may_hold_claims(&policy) {
                let released = finalizers::release(client, cache, metadata, &[policy.finalizer()]).await;
                released.context("cannot remove the policy's finalizer")?;
            }
            return Ok(Next::Done);
        }
        let held = finalizers::hold(client, cache, metadata, policy.finalizer(), Some(policy.id_label())).await;
        held.context("cannot add the policy's finalizer")?;
        let discovery = templates.discovery();
        for problem in policy.spec.resource_selectors.iter().filter_map(|selector| wrong_version(&discovery, selector))
        {
            events.warn(policy.subject(), "SelectorMatchesNothing", problem);
        }
        Ok(Next::Done)
    }
}

fn wrong_version(discovery: &Discovery, selector: &ResourceSelector) -> Option<String> {
    let Gvk { group, version, kind } = Gvk::new(&selector.api_version, &selector.kind);
    let preferred = &discovery.preferred(&group, &kind)?.resource;
    (preferred.version != version).then(|| {
        format!(
            "the selector for {} {kind} matches nothing, because only the hub's preferred version is propagated; \
             set its apiVersion to {}",
            selector.api_version,
            preferred.api_version()
        )
    })
}
