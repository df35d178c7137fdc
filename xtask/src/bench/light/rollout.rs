//! Plays the Deployment controller of every light member: a new spec is first observed, and later ready.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_runtime::Key;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Member;
use super::discovery::Kind;
use super::object::Object;
use super::store::Store;
use crate::bench::workload;

/// The status of a generation with so many replicas.
type Status = fn(u64, usize) -> Value;

/// Each status, and how long after the change it is shown.
const STEPS: [(Duration, Status); 2] =
    [(Duration::from_millis(50), workload::starting), (Duration::from_secs(2), workload::rolled_out)];

/// A queue for each step. Its delay is fixed, so it is in the order of time, and holds only that delay's changes.
pub struct Rollouts([mpsc::UnboundedSender<Arc<Pending>>; 2]);

pub struct Rollout {
    pub kind: Arc<Kind>,
    pub key: Key,
    pub generation: u64,
    pub replicas: usize,
}

struct Pending {
    member: Arc<Member>,
    rollout: Rollout,
    began: Instant,
}

impl Rollouts {
    pub fn start(tasks: &mut JoinSet<Infallible>) -> Self {
        Self(STEPS.map(|(delay, status)| {
            let (sender, mut queue) = mpsc::unbounded_channel::<Arc<Pending>>();
            tasks.spawn(async move {
                while let Some(pending) = queue.recv().await {
                    tokio::time::sleep_until(pending.began + delay).await;
                    pending.rollout.show(&mut pending.member.store.lock(), status);
                }
                std::future::pending().await
            });
            sender
        }))
    }

    pub fn begin(&self, member: Arc<Member>, rollout: Rollout) {
        let pending = Arc::new(Pending { member, rollout, began: Instant::now() });
        for queue in &self.0 {
            // The receiver goes only with the fleet.
            let _ = queue.send(pending.clone());
        }
    }
}

impl Rollout {
    /// Does nothing if the Deployment is gone, or has a later spec.
    fn show(&self, store: &mut Store, status: Status) {
        let Some(json) = store.get(&self.kind, &self.key) else { return };
        if let Ok(mut deployment) = Object::parse(json)
            && deployment.generation() == self.generation
        {
            deployment.set("status", &status(self.generation, self.replicas));
            store.put(&self.kind, &self.key, &mut deployment);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::verbs::{Verb, write};
    use super::*;

    #[test]
    fn a_deployment_turns_ready_in_two_steps_unless_its_spec_has_changed() {
        let kind = Arc::new(Kind { api_version: "apps/v1".into(), name: "Deployment".into() });
        let (key, mut store) = (Key::new("shop", "web"), Store::default());
        let rollout = |generation| Rollout { kind: kind.clone(), key: key.clone(), generation, replicas: 3 };
        let step = |store: &mut Store, generation, step: usize| {
            rollout(generation).show(store, STEPS[step].1);
            let stored: Value = serde_json::from_slice(store.get(&kind, &key).unwrap()).unwrap();
            format!("{} {}", stored["status"]["observedGeneration"], stored["status"]["readyReplicas"])
        };

        write(&mut store, &kind, key.clone(), Verb::Apply, br#"{"spec": 1}"#).unwrap();
        assert_eq!(step(&mut store, 1, 0), "1 null");
        write(&mut store, &kind, key.clone(), Verb::Apply, br#"{"spec": 2}"#).unwrap();
        assert_eq!(step(&mut store, 1, 1), "1 null");
        assert_eq!(step(&mut store, 2, 0), "2 null");
        assert_eq!(step(&mut store, 2, 1), "2 3");
    }
}
