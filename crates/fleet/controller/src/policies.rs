//! Holds a propagation policy by its finalizer until its claims are released.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_runtime::{Controller, Health, Key, Next, Queue, drive, finalizers};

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

    pub async fn run(self: Arc<Self>, health: &Health) -> Infallible {
        drive(Controller::named("policy"), health, &self.queue, 2, |key| self.clone().reconcile(key)).await
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Executor { client, index, policies, .. } = &*self.executor;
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
        Ok(Next::Done)
    }
}
