//! What a hub stores for staged rollouts.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::Key;
use navarch_api::rollout::{RolloutPolicy, StagedRollout};
use navarch_planner::{Index, RolloutChange, StoredPart};
use serde_json::{Value, json};

#[derive(Default)]
pub struct RolloutStore {
    policies: BTreeMap<Key, Arc<RolloutPolicy>>,
    rollouts: BTreeMap<Key, Arc<StagedRollout>>,
    parts: BTreeMap<String, Arc<StoredPart>>,
    written: u64,
}

impl RolloutStore {
    pub fn is_used(&self) -> bool {
        self.written > 0
    }

    pub fn load_into(&self, index: &mut Index) {
        self.policies.iter().for_each(|(key, policy)| index.set_rollout_policy(key, Some(policy.clone())));
        self.parts.iter().for_each(|(name, part)| index.set_part(name, Some(part.clone())));
        self.rollouts.iter().for_each(|(key, rollout)| index.set_rollout(key, Some(rollout.clone())));
    }

    pub fn set_policy(&mut self, index: &mut Index, key: Key, policy: Option<RolloutPolicy>) {
        self.written += 1;
        let policy = policy.map(Arc::new);
        self.policies.remove(&key);
        self.policies.extend(policy.clone().map(|policy| (key.clone(), policy)));
        index.set_rollout_policy(&key, policy);
    }

    /// It goes through JSON, as on a real hub.
    pub fn set_rollout(&mut self, index: &mut Index, rollout: &StagedRollout) {
        let rollout: Arc<StagedRollout> = Arc::new(serde_json::from_value(json!(rollout)).expect("it is read back"));
        self.rollouts.insert(rollout.key(), rollout.clone());
        index.set_rollout(&rollout.key(), Some(rollout));
    }

    pub fn write(&mut self, index: &mut Index, change: &RolloutChange) {
        match change {
            RolloutChange::StoreParts(parts) => {
                for part in parts {
                    self.written += 1;
                    let stored = StoredPart::decode(part.name.clone(), self.written, json!(part.content).to_string());
                    let stored = Arc::new(stored.expect("it is content"));
                    self.parts.insert(part.name.clone(), stored.clone());
                    index.set_part(&part.name, Some(stored));
                }
            }
            RolloutChange::Create(rollout) | RolloutChange::UpdateStatus { rollout, .. } => {
                self.set_rollout(index, rollout)
            }
            RolloutChange::Delete(rollout) => {
                self.rollouts.remove(&rollout.key());
                index.set_rollout(&rollout.key(), None);
            }
        }
    }

    pub fn content(&self, part: &str) -> Value {
        self.parts[part].content().object
    }

    pub fn prune(&mut self, index: &mut Index, name: &String) {
        if index.unused_part(name).is_some() {
            self.parts.remove(name);
            index.set_part(name, None);
        }
    }
}
