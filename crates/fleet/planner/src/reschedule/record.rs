//! What a binding remembers between steps, in its annotation `navarch.io/moves`.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::Binding;
use navarch_api::{Time, is_default};
use serde::{Deserialize, Serialize};

use crate::annotation::MOVES;

/// Starts the annotation's value. One with another prefix reads as empty.
const VERSION: &str = "v1:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// The replicas that clusters keep until the move under way ends.
    #[serde(skip_serializing_if = "is_default")]
    pub held: BTreeMap<String, i32>,
    /// The clusters that the move under way gives more to do.
    #[serde(skip_serializing_if = "is_default")]
    pub gained: BTreeSet<String>,
    /// Since when the copy in each cluster has been unhealthy, under application failover.
    #[serde(skip_serializing_if = "is_default")]
    pub unhealthy: BTreeMap<String, Time>,
    /// Until when each cluster gets no more replicas, because the workload did not run there.
    #[serde(rename = "shunned", skip_serializing_if = "is_default")]
    pub avoided: BTreeMap<String, Time>,
    /// Whether `away` has been kept, which it is while the policy asks for failback.
    #[serde(skip_serializing_if = "is_default")]
    pub failback: bool,
    /// The clusters that the workload might be in but for an outage or a taint. It stays out until they have recovered.
    #[serde(skip_serializing_if = "is_default")]
    pub away: BTreeMap<String, Away>,
    /// The clusters that the workload was driven from and is going back to. They win over all others.
    #[serde(skip_serializing_if = "is_default")]
    pub returning: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Away {
    /// Since when it has been fit for the workload, if it is.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Time>,
    /// Whether the workload was evicted from it.
    #[serde(skip_serializing_if = "is_default")]
    pub home: bool,
}

impl Record {
    pub fn of(binding: &Binding) -> Self {
        let json = binding.annotation(MOVES).and_then(|text| text.strip_prefix(VERSION));
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn store(&self, binding: &mut Binding) {
        let annotations = binding.metadata.annotations.get_or_insert_default();
        if is_default(self) {
            annotations.remove(MOVES);
        } else {
            annotations.insert(MOVES.into(), VERSION.to_owned() + &serde_json::to_string(self).expect("it serializes"));
        }
        binding.metadata.annotations.take_if(|annotations| annotations.is_empty());
    }

    pub fn is_moving(&self) -> bool {
        !(self.held.is_empty() && self.gained.is_empty() && self.returning.is_empty())
    }
}
