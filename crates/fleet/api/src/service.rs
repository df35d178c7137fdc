//! MultiClusterService: a Service whose endpoints in some clusters serve its clients in others.

pub mod clusterset;
pub mod endpoints;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::condition::Condition;
use crate::crds::{self, column, condition_column, message_column, wide};
use crate::keys::label;
use crate::policy::{ClusterAffinity, ConflictResolution, Placement, Policy, PropagationSpec};
use crate::{Gvk, Key, ObjectRef, is_default, kinds, object};

pub const CROSS_CLUSTER: &str = "CrossCluster";
pub const LOAD_BALANCER: &str = "LoadBalancer";
pub const SERVICE_APPLIED: &str = "ServiceApplied";
pub const DISPATCHED: &str = "EndpointSliceDispatched";

object! {
    /// Lets clients in some clusters reach the pods that the Service of the same name has in others.
    pub struct MultiClusterService {
        /// Which clusters provide the Service, and which call it.
        pub spec: MultiClusterServiceSpec,
        /// Whether the Service and its endpoints are in place.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: MultiClusterServiceStatus,
    }
    kind = |_| &kinds::MULTI_CLUSTER_SERVICE;
}

impl MultiClusterService {
    /// Whether it has the Service of its name delivered, and that Service's endpoints.
    pub fn is_in_force(&self) -> bool {
        self.spec.is_cross_cluster() && !self.is_terminating() && !is_api_server(&self.key())
    }

    /// The terms on which its Service is delivered.
    pub fn as_policy(&self) -> Option<Policy> {
        if !self.is_in_force() {
            return None;
        }
        let lists = [&self.spec.provider_clusters, &self.spec.consumer_clusters];
        let mut names = BTreeSet::new();
        if lists.iter().all(|list| !list.is_empty()) {
            names.extend(lists.into_iter().flatten().map(|cluster| cluster.name.clone()));
        }
        let affinity = ClusterAffinity { cluster_names: names.into_iter().collect(), ..ClusterAffinity::default() };
        let spec = PropagationSpec {
            placement: Placement { cluster_affinity: Some(affinity), ..Placement::default() },
            conflict_resolution: ConflictResolution::Overwrite,
            is_of_service: true,
            ..PropagationSpec::default()
        };
        Some(Policy { metadata: self.metadata.clone(), spec })
    }

    pub fn permanent_id(&self) -> Option<&str> {
        self.label(label::SERVICE_ID)
    }
}

/// The Service of this namespace and name.
pub fn service(key: &Key) -> ObjectRef {
    ObjectRef::new(Gvk::new("v1", "Service"), &key.namespace, &key.name)
}

/// Whether this is the Service by which each cluster's pods reach their own API server.
pub fn is_api_server(service: &Key) -> bool {
    service.namespace == "default" && service.name == "kubernetes"
}

/// Which clusters provide a Service, and which call it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiClusterServiceSpec {
    /// CrossCluster shares the endpoints between clusters. LoadBalancer is left to other controllers. It cannot be changed.
    pub types: Vec<String>,
    /// The ports that a load balancer exposes. CrossCluster shares all ports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<ExposurePort>,
    /// Has no effect. Use providerClusters and consumerClusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub range: ExposureRange,
    /// Has no effect. Use providerClusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_provision_clusters: Vec<String>,
    /// Has no effect. Use consumerClusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_consumption_clusters: Vec<String>,
    /// The clusters whose endpoints are shared. Empty means every cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_clusters: Vec<ClusterSelector>,
    /// The clusters that get those endpoints. Empty means every cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub consumer_clusters: Vec<ClusterSelector>,
}

impl MultiClusterServiceSpec {
    pub fn is_cross_cluster(&self) -> bool {
        self.types.iter().any(|it| it == CROSS_CLUSTER)
    }

    pub fn has_provider(&self, cluster: &str) -> bool {
        self.provider_clusters.is_empty() || self.provider_clusters.iter().any(|it| it.name == cluster)
    }
}

/// A port that a load balancer exposes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExposurePort {
    /// The name of the Service's port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Its number.
    pub port: i32,
}

/// Has no effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExposureRange {
    /// Has no effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
}

/// Names a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSelector {
    /// Its name. It need not have joined yet.
    pub name: String,
}

/// How a MultiClusterService stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiClusterServiceStatus {
    /// What another controller reports of its load balancer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancer: LoadBalancerStatus,
    /// ServiceApplied says whether the Service is delivered, and EndpointSliceDispatched whether its endpoints are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// How a load balancer stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancerStatus {
    /// Where it is reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress: Vec<LoadBalancerIngress>,
}

/// One address of a load balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancerIngress {
    /// Its IP address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ip: String,
    /// Its DNS name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: String,
    /// VIP or Proxy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ip_mode: String,
    /// How each port stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortStatus>,
}

/// How one port of a load balancer stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortStatus {
    /// Its number.
    pub port: i32,
    /// TCP, UDP or SCTP.
    pub protocol: String,
    /// What is wrong with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: String,
}

/// The CRDs of both ways to share a Service.
pub(crate) fn definitions() -> impl Iterator<Item = Value> {
    let columns = [
        column("Types", "string", ".spec.types"),
        condition_column("Applied", SERVICE_APPLIED),
        condition_column("Dispatched", DISPATCHED),
        wide("Providers", ".spec.providerClusters"),
        wide("Consumers", ".spec.consumerClusters"),
        message_column(DISPATCHED),
    ];
    let own = crds::of::<MultiClusterService>(&kinds::MULTI_CLUSTER_SERVICE, &["mcs"], &columns);
    [own].into_iter().chain(clusterset::definitions())
}
