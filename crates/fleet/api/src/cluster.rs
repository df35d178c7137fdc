//! Cluster: a member of the fleet, how to reach it, and what it has room for.

mod access;
mod capacity;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::LimitedAccess;
pub use self::capacity::*;
use crate::condition::{self, Condition};
use crate::object;
use crate::taint::Taint;
use crate::{Labels, is_default, keys, kinds};

object! {
    /// A member of the fleet.
    pub struct Cluster {
        /// How to reach the cluster, and where it runs.
        pub spec: ClusterSpec,
        /// What was last seen of the cluster.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: ClusterStatus,
    }
    kind = |_| &kinds::CLUSTER;
}

impl Cluster {
    /// The Cluster as users see it, for Events and owner references.
    pub fn public_subject(&self) -> crate::Subject {
        crate::Subject { api_version: kinds::PUBLIC_CLUSTER.api_version(), ..self.subject() }
    }

    /// Never with limited rights, which an account that can impersonate could pass.
    pub fn has_tunnel(&self) -> bool {
        self.spec.sync_mode == ClusterSyncMode::Pull
            && self.annotation(keys::annotation::TUNNEL) == Some("true")
            && LimitedAccess::of(self).is_none()
    }

    /// Whether the proxy has a way to it: a tunnel, or the impersonator's token.
    pub fn has_proxy(&self) -> bool {
        self.has_tunnel() || self.spec.impersonator_secret_ref.is_some()
    }

    pub fn is_ready(&self) -> bool {
        condition::is_true(&self.status.conditions, keys::condition::READY)
    }
}

/// How to reach a cluster, and where it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Tells this cluster from all others: the UID of its kube-system namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: String,
    /// With Push the hub writes to the cluster. With Pull an agent in the cluster fetches its Works.
    #[serde(default)]
    #[schemars(!default)]
    pub sync_mode: ClusterSyncMode,
    /// The URL of the cluster's API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_endpoint: String,
    /// The Secret with the `token` and `caBundle` for that server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<LocalSecretReference>,
    /// The Secret with the `token` that the proxy uses to act as its caller.
    #[serde(default, skip_serializing_if = "is_default")]
    pub impersonator_secret_ref: Option<LocalSecretReference>,
    /// Trust the API server without checking its certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "insecureSkipTLSVerification")]
    pub insecure_skip_tls_verification: bool,
    /// An http, https or socks5 proxy through which the API server is reached.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "proxyURL")]
    pub proxy_url: String,
    /// Headers for that proxy. Commas separate several values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_header: Labels,
    /// Who hosts the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: String,
    /// The region that it runs in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub region: String,
    /// An older spelling of zones, into which it is moved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: String,
    /// The zones that it spans.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zones: Vec<String>,
    /// Keep away the workloads that do not tolerate them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Grades into which nodes are sorted by their free resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_models: Vec<ResourceModel>,
}

/// Which side opens the connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterSyncMode {
    #[default]
    Push,
    Pull,
}

/// Refers to a Secret on the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalSecretReference {
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
}

/// What was last seen of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The version of its API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes_version: String,
    /// The kinds that it serves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_enablements: Vec<ApiEnablement>,
    /// Ready says whether it answers, and CompleteAPIEnablements whether all its kinds could be listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// How many nodes it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_summary: Option<NodeSummary>,
    /// Its resources, summed over nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_summary: Option<ResourceSummary>,
    /// Actions that Remedy objects ask for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remedy_actions: Vec<String>,
    /// The free resources of each usable node.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "navarch.io/capacity")]
    pub capacity: Option<NodeCapacity>,
    /// The Deployments with pods that no node has had room for in five minutes.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "navarch.io/unschedulable")]
    pub unschedulable: Vec<Unschedulable>,
    /// What its ResourceQuotas leave, if the annotation navarch.io/count-quotas asks for that.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "navarch.io/quotas")]
    pub quotas: Option<QuotaRoom>,
    /// Whether its agent reports the drift of its copies. Only a Pull cluster has this.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "navarch.io/reportsDrift")]
    pub reports_drift: bool,
}

/// The kinds that a cluster serves in one API version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiEnablement {
    /// The API version, such as apps/v1.
    pub group_version: String,
    /// Its kinds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<ApiResource>,
}

/// A kind that a cluster serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiResource {
    /// The plural name, such as deployments.
    #[serde(default)]
    #[schemars(!default)]
    pub name: String,
    /// The kind, such as Deployment.
    pub kind: String,
}
