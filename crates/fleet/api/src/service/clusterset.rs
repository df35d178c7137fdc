//! ServiceExport and ServiceImport, the kinds of Kubernetes' Multi-Cluster Services API.
//!
//! Only `v1alpha1` is served, with the fields that later versions have added. A later version would become the preferred
//! one, which the policies that select these kinds do not name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::condition::Condition;
use crate::crds::{self, column, condition_column, message_column};
use crate::keys::condition::READY;
use crate::{Key, Labels, is_default, kinds, names, object};

pub const VALID: &str = "Valid";
pub const CONFLICT: &str = "Conflict";
const DERIVED_PREFIX: &str = "derived-";

/// The name of the Service that stands for an import. `None` if no Service can have that name.
pub fn derived_name(import: &str) -> Option<String> {
    Some(format!("{DERIVED_PREFIX}{import}")).filter(|name| names::is_dns_label(name))
}

/// The import that a Service of this name would stand for.
pub fn import_of(derived: &Key) -> Option<Key> {
    Some(Key::new(&derived.namespace, derived.name.strip_prefix(DERIVED_PREFIX)?))
}

object! {
    /// Offers the endpoints of the Service of the same name, in each cluster that this is propagated to.
    pub struct ServiceExport {
        /// What else to export.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spec: ServiceExportSpec,
        /// Whether the endpoints are exported.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: ServiceExportStatus,
    }
    kind = |_| &kinds::SERVICE_EXPORT;
}

/// What is exported besides the endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceExportSpec {
    /// Has no effect. Put the labels on the ServiceImport.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exported_labels: Labels,
    /// Has no effect. Put the annotations on the ServiceImport.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exported_annotations: Labels,
}

/// How an export stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceExportStatus {
    /// Valid says whether there is a Service to export, Ready whether it is exported, and Conflict whether its
    /// clusters and its import disagree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

object! {
    /// Gives the exported endpoints of a Service to each cluster that this is propagated to, as the Service derived-NAME.
    pub struct ServiceImport {
        /// How clients call the Service.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spec: ServiceImportSpec,
        /// Where its endpoints come from.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: ServiceImportStatus,
    }
    kind = |_| &kinds::SERVICE_IMPORT;
}

/// How clients call an imported Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceImportSpec {
    /// ClusterSetIP gives it one address in each cluster. With Headless, its name resolves to the endpoints.
    #[serde(rename = "type")]
    pub type_: ImportType,
    /// Its ports. Their names must be those of the exported Service's.
    pub ports: Vec<ImportPort>,
    /// In a member, the addresses of the derived Service there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2))]
    pub ips: Vec<String>,
    /// With both IPv4 and IPv6, it has an address of each where the cluster does.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2))]
    pub ip_families: Vec<String>,
    /// ClientIP or None, as for a Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_affinity: String,
    /// The settings of that affinity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_affinity_config: SessionAffinityConfig,
    /// Has no effect, since no imported endpoint is on a node of the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub internal_traffic_policy: String,
    /// Has no effect, since imported endpoints carry no hints.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traffic_distribution: String,
}

/// Whether an imported Service has an address of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImportType {
    #[default]
    #[serde(rename = "ClusterSetIP")]
    ClusterSetIp,
    Headless,
}

/// A port of an imported Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportPort {
    /// The name of the exported Service's port. Empty if that has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// TCP, UDP or SCTP. Empty means TCP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: String,
    /// The application protocol, as for a Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub app_protocol: String,
    /// The number that clients call.
    pub port: i32,
}

impl ImportPort {
    pub fn protocol(&self) -> &str {
        if self.protocol.is_empty() { "TCP" } else { &self.protocol }
    }
}

/// The settings of session affinity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionAffinityConfig {
    /// Those of ClientIP.
    #[serde(default, rename = "clientIP", skip_serializing_if = "is_default")]
    pub client_ip: ClientIpConfig,
}

/// The settings of affinity by the client's address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientIpConfig {
    /// How long a client stays with its endpoint. The default is three hours.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: Option<i32>,
}

/// How an import stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceImportStatus {
    /// The clusters that export the Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<ExportingCluster>,
    /// Ready says whether there is a derived Service, and a cluster that exports to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// A cluster that exports a Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExportingCluster {
    /// Its name.
    pub cluster: String,
}

pub(super) fn definitions() -> [Value; 2] {
    let [valid, ready, conflict] = [VALID, READY, CONFLICT].map(|it| condition_column(it, it));
    let export = [valid, ready.clone(), conflict, message_column(READY)];
    let import =
        [column("Type", "string", ".spec.type"), column("IP", "string", ".spec.ips"), ready, message_column(READY)];
    let mut both = [
        crds::of::<ServiceExport>(&kinds::SERVICE_EXPORT, &["svcex", "svcexport"], &export),
        crds::of::<ServiceImport>(&kinds::SERVICE_IMPORT, &["svcim", "svcimport"], &import),
    ];
    // They are templates, and not Karmada's own kinds.
    for names in both.iter_mut().filter_map(|crd| crd["spec"]["names"].as_object_mut()) {
        names.remove("categories");
    }
    both
}
