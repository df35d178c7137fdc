//! Components as pods: the Deployments, StatefulSets, Services and disruption budgets that run them.
//!
//! Hubs and tenants both render a [`Pod`]. A hub has a [`Workload`] for each program, whose container runs without
//! root on a read-only root file system, and is given only the files that its flags name.

mod etcd;
mod gate;
mod settings;
mod template;
mod workload;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{ClusterResourceScope, Metadata, NamespaceResourceScope};
use serde::Serialize;
use serde_json::{Value, json};

pub use etcd::{DATA_VOLUME, EtcdCluster, Seat};
pub use gate::Gate;
pub use settings::{Budget, Settings, Storage};
pub use template::{Container, ContainerOverrides, Order, Pod, PodOverrides};
pub use workload::{PKI_FOLDER, Probes, SECRET_MODE, WORKLOAD_LABEL, Workload};

/// What the objects of several workloads have in common.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub pull_secrets: Vec<String>,
}

impl Site {
    /// Gives `object` its name, the namespace and the common labels, and returns it as it is sent.
    pub fn object<K>(&self, name: &str, mut object: K) -> Value
    where
        K: Metadata<Ty = ObjectMeta, Scope = NamespaceResourceScope> + Serialize,
    {
        object.metadata_mut().namespace = Some(self.namespace.clone());
        self.identify(name, object.metadata_mut());
        without_empty(json!(object))
    }

    /// The same for a kind without namespaces.
    pub fn cluster_object<K>(&self, name: &str, mut object: K) -> Value
    where
        K: Metadata<Ty = ObjectMeta, Scope = ClusterResourceScope> + Serialize,
    {
        self.identify(name, object.metadata_mut());
        without_empty(json!(object))
    }

    /// The Namespace itself. Others may use it too, so it gets none of the labels.
    pub fn namespace_object(&self) -> Value {
        Self::default().cluster_object(&self.namespace, Namespace::default())
    }

    fn identify(&self, name: &str, metadata: &mut ObjectMeta) {
        metadata.name = Some(name.to_owned());
        metadata.labels.get_or_insert_default().extend(self.labels.clone());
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
