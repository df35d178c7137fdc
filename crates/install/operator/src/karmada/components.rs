//! The settings of each program of a hub.

use navarch_api::{Labels, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::workload::VolumeMount;
use super::{Gates, SecretRef, Workload};

/// Settings for each program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Components {
    /// Where the hub's objects are stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
    /// The hub's kube-apiserver.
    #[serde(default, skip_serializing_if = "is_default", rename = "karmadaAPIServer")]
    pub karmada_api_server: ApiServer,
    /// The hub's kube-controller-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_controller_manager: ControllerManager,
    /// navarch. Its image is the operator's, unless one that is not Karmada's is named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_controller_manager: ControllerManager,
    /// Accepted without effect: navarch serves the Cluster API.
    #[serde(default, skip_serializing_if = "is_default", rename = "karmadaAggregatedAPIServer")]
    pub karmada_aggregated_api_server: AggregatedApiServer,
    /// Accepted without effect: navarch schedules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_scheduler: Scheduler,
    /// Accepted without effect: navarch answers admission.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_webhook: Component,
    /// Accepted without effect: no such program is run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_descheduler: Option<Component>,
    /// Accepted without effect: no such program is run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_search: Option<Component>,
    /// Accepted without effect: no such program is run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_metrics_adapter: Option<Component>,
}

/// A program that takes flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    #[serde(flatten)]
    pub workload: Workload,
    /// Flags, without their dashes, that add to the usual ones or replace them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_args: Labels,
}

/// One of two ways to have etcd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    /// Run etcd as pods. This is the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local: Option<LocalEtcd>,
    /// Use an etcd that runs already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external: Option<ExternalEtcd>,
}

/// etcd as pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcd {
    #[serde(flatten)]
    pub workload: Workload,
    /// One of volumeClaim (a claim template), hostPath and emptyDir. The default is a claim of 5Gi.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "free_form")]
    pub volume_data: Map<String, Value>,
    /// Further names and addresses for the certificate that etcd shows its clients.
    #[serde(default, skip_serializing_if = "is_default", rename = "serverCertSANs")]
    pub server_cert_sans: Vec<String>,
    /// Further names and addresses for the certificate that etcd shows its peers.
    #[serde(default, skip_serializing_if = "is_default", rename = "peerCertSANs")]
    pub peer_cert_sans: Vec<String>,
}

/// An etcd that runs already.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalEtcd {
    /// Its client URLs, each starting with https://.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoints: Vec<String>,
    /// A Secret with its `ca.crt`, and a client's `tls.crt` and `tls.key`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: SecretRef,
}

/// The hub's kube-apiserver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiServer {
    #[serde(flatten)]
    pub component: Component,
    /// The range from which Services on the hub get addresses. The default is 10.96.0.0/12.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_subnet: String,
    /// ClusterIP, NodePort or LoadBalancer. The default is ClusterIP, or NodePort on a remote host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_type: String,
    /// Which implementation serves a Service of type LoadBalancer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancer_class: String,
    /// Annotations for the Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_annotations: Labels,
    /// Further names and addresses by which clients reach the hub.
    #[serde(default, skip_serializing_if = "is_default", rename = "certSANs")]
    pub cert_sans: Vec<String>,
    /// Kubernetes' feature gates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: Gates,
    /// Further volumes of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub extra_volumes: Vec<Value>,
    /// Where kube-apiserver sees those volumes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_volume_mounts: Vec<VolumeMount>,
    /// Further containers of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub sidecar_containers: Vec<Value>,
}

/// A program that runs controllers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerManager {
    #[serde(flatten)]
    pub component: Component,
    /// kube-controller-manager's controllers, in place of the usual ones. navarch always runs all of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controllers: Vec<String>,
    /// Kubernetes' feature gates. navarch has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: Gates,
}

/// Karmada's server of the Cluster API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AggregatedApiServer {
    #[serde(flatten)]
    pub component: Component,
    /// Further names for its certificate.
    #[serde(default, skip_serializing_if = "is_default", rename = "certSANs")]
    pub cert_sans: Vec<String>,
    /// Its feature gates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: Gates,
}

/// Karmada's scheduler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduler {
    #[serde(flatten)]
    pub component: Component,
    /// Its feature gates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: Gates,
}

pub(super) fn free_form(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object"})
}
