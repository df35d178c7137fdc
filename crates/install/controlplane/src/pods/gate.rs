//! The ConfigMap that says what an etcd member without data may do.
//!
//! etcd reads its initial cluster only when its data folder is empty, and the kubelet reads the ConfigMap at each
//! start of the container. So the gate changes without a new pod, and never holds up a member that has data.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMapKeySelector, EnvVar, EnvVarSource};
use serde_json::Value;

use crate::objects::string_map;

const CLUSTER_ENTRY: &str = "v1.initial-cluster";
const STATE_ENTRY: &str = "v1.initial-cluster-state";
const CLUSTER_VARIABLE: &str = "INITIAL_CLUSTER";
/// No list of members, and neither is the unexpanded variable that a missing ConfigMap leaves.
const CLOSED: &str = "closed";
/// With this etcd 3.4 to 3.6 end, before they write anything, when they need the list and cannot parse it.
const REFUSAL: &str = "error setting up initial cluster";

/// Each text is a value of etcd's `--initial-cluster`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// It helps to found the cluster.
    Bootstrap(String),
    /// It does not start. Otherwise it could found an empty cluster, or vote as one that has forgotten its votes.
    Closed,
    /// It joins the running cluster, if the list has its name.
    Join(String),
}

impl Gate {
    pub fn read(config_map: &Value) -> Self {
        let data = &config_map["data"];
        match data[CLUSTER_ENTRY].as_str() {
            None | Some(CLOSED) => Self::Closed,
            Some(members) if data[STATE_ENTRY] == "existing" => Self::Join(members.to_owned()),
            Some(members) => Self::Bootstrap(members.to_owned()),
        }
    }

    pub fn data(&self) -> BTreeMap<String, String> {
        let (members, state) = match self {
            Self::Bootstrap(members) => (members.as_str(), "new"),
            Self::Closed => (CLOSED, "existing"),
            Self::Join(members) => (members.as_str(), "existing"),
        };
        string_map(&[(CLUSTER_ENTRY, members), (STATE_ENTRY, state)])
    }

    /// Whether the pods of a StatefulSet pass through a gate.
    pub fn guards(set: &Value) -> bool {
        let variables = set["spec"]["template"]["spec"]["containers"][0]["env"].as_array();
        variables.into_iter().flatten().any(|variable| variable["name"] == CLUSTER_VARIABLE)
    }

    /// Whether a container's status shows that it is down because it has no data and met a closed gate.
    pub fn has_stopped(status: &Value) -> bool {
        let latest = if status["state"]["waiting"].is_object() { &status["lastState"] } else { &status["state"] };
        latest["terminated"]["message"].as_str().is_some_and(|log| log.contains(REFUSAL))
    }

    /// The value of `--initial-cluster`, which the kubelet fills in.
    pub(super) fn flag() -> String {
        format!("$({CLUSTER_VARIABLE})")
    }

    pub(super) fn variables(config_map: &str) -> [EnvVar; 2] {
        [(CLUSTER_VARIABLE, CLUSTER_ENTRY), ("ETCD_INITIAL_CLUSTER_STATE", STATE_ENTRY)].map(|(name, entry)| {
            let entry = ConfigMapKeySelector { name: config_map.into(), key: entry.into(), optional: Some(true) };
            let source = EnvVarSource { config_map_key_ref: Some(entry), ..Default::default() };
            EnvVar { name: name.into(), value: None, value_from: Some(source) }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gate_reads_back_as_it_was_written() {
        for gate in [Gate::Bootstrap("a=https://a:1".into()), Gate::Closed, Gate::Join("a=https://a:1".into())] {
            assert_eq!(Gate::read(&json!({"data": gate.data()})), gate);
        }
        assert_eq!(Gate::read(&Value::Null), Gate::Closed);
    }

    #[test]
    fn only_the_latest_start_shows_that_a_member_has_no_data() {
        let refused = json!({"terminated": {"message": "error setting up initial cluster: URL scheme must be http"}});
        let crashed = json!({"terminated": {"message": "no space left on device"}});
        let (waiting, running) = (json!({"waiting": {}}), json!({"running": {}}));
        let stopped = |state: &Value, last: &Value| Gate::has_stopped(&json!({"state": state, "lastState": last}));
        assert!(stopped(&refused, &crashed) && stopped(&waiting, &refused));
        assert!(!stopped(&crashed, &refused) && !stopped(&running, &refused) && !stopped(&waiting, &crashed));
    }
}
