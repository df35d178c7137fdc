//! Components as pods: the Deployments, StatefulSets, Services and disruption budgets that run them, as JSON.
//!
//! Every container names its command, runs without root on a read-only root file system, and is given only the files
//! that its flags name.

mod etcd;
mod settings;
mod workload;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub use etcd::EtcdCluster;
pub use settings::{Budget, Settings, Storage};
pub use workload::{PKI_FOLDER, Probes, WORKLOAD_LABEL, Workload};

/// What the objects of several workloads have in common.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub pull_secrets: Vec<String>,
}

impl Site {
    /// `fields` is a JSON object with everything but the type and identity.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = api_version.into();
        fields["kind"] = kind.into();
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["namespace"] = self.namespace.as_str().into();
        for (label, value) in &self.labels {
            fields["metadata"]["labels"][label] = json!(value);
        }
        without_empty(fields)
    }
}

/// Drops what the API server would not store, so that a stored object compares equal to the one that was sent.
fn without_empty(value: Value) -> Value {
    let is_stored = |(name, value): &(String, Value)| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty() || !["annotations", "labels", "nodeSelector"].contains(&&**name),
        _ => true,
    };
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, without_empty(value))).filter(is_stored).collect()
        }
        Value::Array(items) => items.into_iter().map(without_empty).collect(),
        other => other,
    }
}
