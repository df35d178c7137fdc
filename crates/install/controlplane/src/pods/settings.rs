//! What a user may choose about the pods of one workload.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, VolumeResourceRequirements};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::objects::container::quantities;
use crate::objects::strings;

/// Each `Value` is the Kubernetes type of the same name, and `null` leaves it to the workload's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// For the workload and its pods, as are the annotations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Flags without their dashes. Each replaces the default of that name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_args: BTreeMap<String, String>,
    /// Only for Kubernetes' own programs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub resources: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub affinity: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Without one, a workload of several replicas may lose one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption_budget: Option<Budget>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_volumes: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_volume_mounts: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sidecars: Vec<Value>,
}

/// A number of pods, or a percentage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Budget {
    MinAvailable(Value),
    MaxUnavailable(Value),
}

/// Where an etcd member keeps its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    /// The `spec` of each member's PersistentVolumeClaim.
    Claim(Value),
    /// A volume's `hostPath`. The members must be tied to their nodes.
    HostPath(Value),
    /// A volume's `emptyDir`. The data ends with the pod.
    EmptyDir(Value),
}

impl Default for Storage {
    fn default() -> Self {
        let resources = VolumeResourceRequirements { requests: Some(quantities(&[("storage", "5Gi")])), limits: None };
        Self::Claim(json!(PersistentVolumeClaimSpec {
            access_modes: Some(strings(["ReadWriteOnce"])),
            resources: Some(resources),
            ..Default::default()
        }))
    }
}
